"""A Gaussian process over a continuum, as an ordinary PyMC model of one pull."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomGeneratorType
from scipy import linalg

from bayesbandit.actions.points.search import covering
from bayesbandit.arms.programs import Program, frozen_data, replaced
from bayesbandit.arms.regression import MOST_COEFFICIENTS
from bayesbandit.arms.stock import _NOTHING, WEAK_MEANS, WEAK_SDS
from bayesbandit.checks import Floats, brief, one_of, positive_number, real_number, whole_number
from bayesbandit.marginals import LINKS

if TYPE_CHECKING:
    from bayesbandit.actions.points.spaces import Points

_USUAL_SIZE = 400
_SIGNAL = 5.0  # The sd of the process in noise sds, unless both are stated.
# The share of the prior variance, at the worst point, that a basis aims to miss and that it may miss.
_AIM, _ALLOWED = 1e-4, 0.05


def gaussian_process(
    space: "Points",
    cov: Any,
    mean: float | None,
    sd: float | None,
    noise_sd: float | None,
    link: str,
    size: int | None,
) -> pm.Model:
    """The mean reward is the inverse `link` of f, a process with a constant `mean` and covariance sd² `cov`.

    `cov` is any `pm.gp.cov` function of the point, with fixed parameters. The default is exponentiated
    quadratic, with a length scale of 0.15 of each coordinate's span for each dimension. Rewards are normal
    with `noise_sd` for the "identity" link, 0 or 1 for "logit" and "probit", and counts for "log".

    What is left out assumes no level or unit. For normal rewards the `mean` is flat, the noise is learned,
    and `sd` is 5 noise sds. Where only the noise is left out, `sd` is a first guess, which the data revise
    with the noise. Under the other links, the priors are as weak as those of `bb.arms.logistic`.

    f is written in a finite basis, so that memory and time do not grow with the data: f(x) = mean +
    sd k(x, Z) inv(L') w, where LL' = k(Z, Z) and w is standard normal. Knots Z are added where most variance
    is unexplained (a pivoted Cholesky factorisation) until under 0.01% is, or there are `size`, by default
    400. A basis that still misses over 5% somewhere is refused.
    """
    mean = None if mean is None else real_number("mean", mean)
    sd = None if sd is None else positive_number("sd", sd)
    noise_sd = None if noise_sd is None else positive_number("noise_sd", noise_sd)
    size = _USUAL_SIZE if size is None else whole_number("size", size, 1, MOST_COEFFICIENTS)
    link = one_of("link", link, LINKS)
    origin = np.zeros(space.width)
    if cov is None:  # Measured from the corner, since PyMC's distances lose digits far from 0.
        origin = space.low
        cov = pm.gp.cov.ExpQuad(space.width, ls=0.15 * space.dimensions * (space.high - space.low))
    sides = min(space.dimensions, 10)
    corners = np.resize(np.indices((2,) * sides).reshape(sides, -1), (space.dimensions, 2**sides)).T
    points = np.vstack([covering(space, 4096), space.from_cube(corners), space.grid(1)])
    knots, lower = _knots(cov, points - origin, size)
    whitening = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
    with pm.Model(model=None) as model:
        point = pm.Data("context", space.from_cube(np.full(space.dimensions, 0.5)))
        noise, spread = noise_sd, 1.0
        if link != "identity":
            level = pm.Normal("level", WEAK_MEANS[link], WEAK_SDS[link][0]) if mean is None else mean
            whitening *= sd or WEAK_SDS[link][1]
        else:
            level = pm.Flat("level") if mean is None else mean
            if noise_sd is None:
                shape, rate = (_NOTHING, _NOTHING) if sd is None else (1, (sd / _SIGNAL) ** 2)
                noise = spread = pm.Gamma("tau", shape, rate) ** -0.5
            whitening *= _SIGNAL if noise_sd is None else sd or _SIGNAL * noise_sd
        weights = pt.dot(whitening, pm.Normal("w", 0, spread, shape=len(knots)))
        f = level + pt.dot(cov((point - origin)[None, :], knots)[0], weights)
        if link == "identity":
            pm.Normal("reward", f, noise)
        elif link == "log":
            pm.Poisson("reward", pm.math.exp(f))
        else:
            pm.Bernoulli("reward", pm.math.sigmoid(f) if link == "logit" else pm.math.invprobit(f))
    return model


def _knots(cov: Any, points: Floats, most: int) -> tuple[Floats, Floats]:
    """Some of `points` that explain the process at all of them, and the Cholesky factor at those."""
    if not isinstance(cov, pm.gp.cov.BaseCovariance) or getattr(cov, "input_dim", points.shape[1]) != len(
        points.T
    ):
        raise ValueError(
            f"cov must be a covariance with input_dim {points.shape[1]}, such as "
            f"pm.gp.cov.Matern52({points.shape[1]}, ls=0.3), not {brief(cov)}."
        )
    knot = pt.tensor(shape=(1, points.shape[1]))
    graphs = [pt.as_tensor(cov(points, diag=True)), pt.as_tensor(cov(points, knot))[:, 0]]
    if any(isinstance(variable.type, RandomGeneratorType) for variable in ancestors(graphs)):
        raise ValueError(
            "cov has random parameters, but with_gp needs numbers. To learn them, write the basis in a model "
            "of your own."
        )
    column_at = Program([knot], replaced(graphs, frozen_data(graphs)), batch=0)
    left = np.array(column_at(points[:1])[0], dtype=float)
    if not np.isfinite(left).all() or (largest := left.max()) <= 0:
        raise ValueError("cov must give a finite variance above 0. Check its parameters.")
    factor, chosen = np.empty((most, len(points))), list[int]()
    while len(chosen) < most and left.max() > _AIM * largest:
        done, pivot = factor[: len(chosen)], int(left.argmax())
        column = column_at(points[pivot, None])[1] - done[:, pivot] @ done
        if not column[pivot] > left[pivot] / 2:
            raise ValueError(
                "cov is not that of a continuous function. Give white noise as noise_sd instead."
            )
        factor[len(chosen)] = column = column / np.sqrt(column[pivot])
        left -= column**2
        chosen.append(pivot)
    if left.max() > _ALLOWED * largest:
        raise ValueError(
            f"{most} basis functions miss {left.max() / largest:.0%} of the variance of cov. Use a longer "
            f"length scale, a smoother covariance, or a larger size, up to {MOST_COEFFICIENTS:,}."
        )
    return points[chosen], np.tril(factor[: len(chosen), chosen].T)
