"""One-pull models in the styles that PyMC's users write, each with contexts and rewards that suit it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from scipy import sparse


@dataclass
class Style:
    body: Callable[[], Any]
    reward: float = 1.0
    context: Any = None
    method: str | None = None
    coords: dict[str, Any] = field(default_factory=dict)

    def model(self):
        with pm.Model(coords=self.coords) as model:
            self.body()
        return model


STYLES: dict[str, Style] = {}
RING = sparse.csr_matrix(np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0))


def cases(*quick):
    """The names of all styles, of which the rest are slow checks."""
    return [pytest.param(n, marks=() if n in quick else pytest.mark.validation) for n in STYLES]


def style(*given, **named):
    def register(body):
        STYLES[body.__name__] = Style(body, *given, **named)
        return body

    return register


def features(count, dtype=float):
    return pm.Data("context", np.zeros(count, dtype))


@style(method="conjugate")
def beta_by_mean():
    pm.Bernoulli("reward", pm.Beta("p", mu=0.3, sigma=0.1))


@style(method="conjugate")
def binomial_with_a_price():
    p = pm.Beta("p", 1.1, 3.3)
    pm.Deterministic("mean_reward", 7.3 * p - 0.1)
    pm.Binomial("reward", 10, p)


@style(method="conjugate")
def poisson_rate():
    pm.Poisson("reward", pm.Gamma("rate", 2.1, 0.3))


@style(method="conjugate")
def waiting_time():
    pm.Exponential("reward", pm.Gamma("rate", 3, 7))


@style(method="conjugate")
def normal_inverse_gamma():
    variance = pm.InverseGamma("variance", 2.2, 0.7)
    pm.Normal("reward", pm.Normal("m", 140.1, pt.sqrt(variance / 0.01)), pt.sqrt(variance))


@style(method="conjugate")
def valued_categories():
    p = pm.Dirichlet("p", [0.3, 1.1, 2])
    pm.Deterministic("mean_reward", p @ np.array([0, 0.1, 0.7]))
    pm.Categorical("reward", p)


@style(context=[0.5, -1], method="conjugate")
def correlated_slopes():
    w = pm.MvNormal("w", [0.1, 0], cov=np.array([[1.1, 0.3], [0.3, 0.7]]))
    pm.Normal("reward", pm.math.dot(features(2), w), 0.3)


@style(context=[0.5, -1], method="GLM")
def probit():
    pm.Bernoulli("reward", pm.math.invprobit(features(2) @ pm.Normal("w", 0, 0.7, shape=2)))


@style(context=[0.5, -1], method="conjugate")
def branch_on_the_context():
    x, w = features(2), pm.Normal("w", shape=2)
    pm.Normal("reward", pytensor.ifelse(x[0] > 0, w[0] * x[1], w[1] - x[1]), 1)


@style()
def branch_on_a_parameter():
    m, s = pm.Normal("m"), pm.HalfNormal("s")
    centre, spread = pytensor.ifelse(m > 0, [m, s], [2 * m, 1 + s])
    pm.Normal("reward", centre, spread)


@style()
def median_of_parameters():
    pm.Normal("reward", pt.median(pm.Normal("w", shape=4)) + pt.median(pm.Normal("v", shape=3)), 1)


@style(context=[3, -1, 0.5], method="conjugate")
def median_of_the_context():
    pm.Normal("reward", pm.Normal("w") * pt.median(features(3)), 1)


@style(context=[3, -1, 0.5])
def order_statistics():
    terms = features(3) * pm.Normal("w", shape=3)
    pm.Normal(
        "reward",
        terms.max() + terms[terms.argmin()] + terms.sort()[1] + terms[terms.argsort()[0]],
        1 + terms.std(),
    )


@style(context=[1.3], method="conjugate")
def interpolated_curve():
    pm.Normal("reward", pt.interp(features(1)[0], np.arange(4.0), pm.Normal("knots", shape=4)), 1)


@style(context=[1.3], method="conjugate")
def binned_by_search():
    pm.Normal("reward", pm.Normal("w", shape=4)[pt.searchsorted(np.arange(3.0), features(1)[0])], 1)


@style(context=[2, 1], method="GLM")
def site_effects():
    x = features(2, int)
    pm.Bernoulli("reward", logit_p=pm.Normal("site", shape=3)[x[0]] + 0.3 * pm.Normal("w") * x[1])


@style(context=[2], method="conjugate")
def one_hot():
    pm.Normal("reward", pt.extra_ops.to_one_hot(features(1, int), 3)[0] @ pm.Normal("w", shape=3), 1)


@style(context=[1, 0], method="conjugate")
def flags():
    x, w = features(2, bool), pm.Normal("w", shape=2)
    pm.Normal("reward", pt.where(x[0] & ~x[1], w[0], w[1]), 1)


@style(context=[1, 2, 0.5])
def masked():
    x = features(3)
    pm.Normal("reward", pt.exp(pm.Normal("w", shape=3))[x > 0.7].sum(), 1)


@style(context=[1, 2, 0.5])
def carry_over_by_scan():
    decay = pm.Beta("decay", 2, 2)
    stock = pytensor.scan(
        lambda spend, last, decay: spend + 0.9 * decay * last,
        sequences=[features(3)],
        outputs_info=[pt.zeros(())],
        non_sequences=[decay],
        return_updates=False,
    )
    pm.Normal("reward", stock[-1], 1)


@style(context=[1, 2, 0.5])
def carry_over_by_convolution():
    weights = pm.Beta("decay", 2, 2) ** pt.arange(3)
    pm.Normal("reward", pt.signal.convolve1d(features(3), weights, mode="valid")[0], 1)


@style(method="conjugate")
def inner_graph():
    x = pt.scalar()
    pm.Normal("reward", OpFromGraph([x], [0.3 * x + 1.1])(pm.Normal("m")), 1)


@pytensor.wrap_py([pt.dscalar], [pt.dscalar])
def saturating(x):
    return np.asarray(np.tanh(x))


@style()
def wrapped_function():
    pm.Normal("reward", saturating(pm.Normal("m").astype("float64")), 1)


@style()
def sparse_design():
    pm.Normal("reward", ps.structured_dot(RING, pm.Normal("w", shape=(4, 1)))[0, 0], 1)


@style(context=[1, 0, 0, 2])
def sparse_data():
    smoothed = ps.dot(pm.Data("ring", RING), pm.Normal("w", shape=4))
    pm.Normal("reward", features(4) @ smoothed, 1)


@style()
def sparse_algebra():
    ring = ps.as_sparse_variable(RING)
    weights = (ring * pm.Uniform("rho", -0.4, 0.4) + ring).T
    pm.Normal(
        "reward",
        ps.dot(weights, pm.Normal("w", shape=4))[0] + ps.sp_sum(weights) + weights.toarray()[0, 1],
        1,
    )


@style(context=2)
def spatial_prior():
    field = pm.CAR("field", mu=np.zeros(4), W=RING, alpha=0.5, tau=1.0)
    pm.Poisson("reward", pt.exp(field[pm.Data("context", np.array(0))]))


@style(context=[[0.4]], method="conjugate")
def hsgp():
    gp = pm.gp.HSGP(m=[8], L=[3.0], cov_func=pm.gp.cov.ExpQuad(1, ls=0.7))
    pm.Normal("reward", gp.prior("f", X=pm.Data("context", np.zeros((1, 1))))[0], 0.5)


@style(coords={"arm": ["a", "b", "c"]})
def gp_over_doses():
    gp = pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, ls=pm.Gamma("length", 4, 2)))
    pm.Normal("reward", gp.prior("f", X=np.arange(3.0)[:, None]), 1, dims="arm")


@style(coords={"arm": ["a", "b", "c"]})
def sum_to_zero():
    effect = pm.ZeroSumNormal("effect", sigma=pm.HalfNormal("s"), dims="arm")
    pm.NegativeBinomial("reward", mu=pt.exp(pm.Normal("level") + effect), alpha=3, dims="arm")


@style(coords={"arm": ["a", "b", "c"]})
def monotone_doses():
    steps = pt.concatenate([pt.zeros(1), pm.Dirichlet("steps", np.ones(2)).cumsum()])
    pm.Bernoulli("reward", logit_p=pm.Normal("level") + pm.Normal("top") * steps, dims="arm")


@style(context=[0.5, -1], coords={"effect": ["level", "slope"]})
def lkj_slopes():
    chol, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    pm.Deterministic("covariance", chol @ chol.T, dims=("effect", "effect"))
    pm.Normal("reward", features(2) @ (chol @ pm.Normal("z", dims="effect")), 1)


@style(context=[0.5, -1])
def linear_algebra():
    matrix = pt.diag(pm.Gamma("d", 3, 1, shape=2)) + 0.1
    x = features(2)
    centre = x @ pt.linalg.solve(matrix, x) + pt.log(pt.linalg.det(matrix)) + pt.linalg.inv(matrix).trace()
    pm.Normal("reward", centre + pt.linalg.norm(matrix) + pt.einsum("i,ij,j->", x, matrix, x), 1)


@style(context=[0.5, -1])
def small_network():
    hidden = pt.tanh(features(2) @ pm.Normal("w", shape=(2, 3)))
    pm.Categorical("reward", pt.special.softmax(pt.roll(hidden, 1) + pt.tile(pm.Normal("b"), 3)))


@style()
def robust():
    pm.StudentT("reward", nu=pm.Gamma("nu", 2, 0.1), mu=pm.Normal("m"), sigma=pm.HalfCauchy("s", 1))


@style()
def truncated_prior():
    pm.Gamma("reward", mu=pm.Truncated("m", pm.Gamma.dist(2, 1), lower=0.3, upper=5), sigma=1)


@style()
def censored_count():
    rate = pm.Deterministic("mean_reward", pm.LogNormal("rate"))
    pm.Censored("reward", pm.Poisson.dist(rate), lower=None, upper=5)


@style(reward=2.5)
def pareto_with_a_mean():
    pm.Pareto("reward", 1 + pm.Gamma("excess", 2, 1), 1)


@style()
def ordinal():
    cuts = pm.Normal("cuts", [-1, 1], 1, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    pm.OrderedLogistic("reward", eta=pm.Normal("eta"), cutpoints=cuts)


@style()
def change_point():
    rates = pm.Exponential("rates", 1, shape=2)
    pm.Poisson("reward", pm.math.switch(pm.DiscreteUniform("when", 0, 9) > 3, rates[0], rates[1]))


@style()
def autoregressive():
    path = pm.AR("path", rho=[0.6], sigma=0.5, init_dist=pm.Normal.dist(), steps=3)
    pm.Normal("reward", path[-1], 1)


@style()
def earlier_data_with_gaps():
    m = pm.Normal("m")
    pm.Normal("earlier", m, 1, observed=np.ma.masked_invalid([0.3, np.nan, 1.1]))
    pm.Normal("reward", m, 1)


@style()
def custom_density():
    m = pm.Deterministic("mean_reward", pm.Normal("m"))
    pm.CustomDist(
        "reward",
        m,
        logp=lambda y, m: -abs(y - m) - np.log(2),
        random=lambda m, rng, size: rng.laplace(m, size=size),
    )


@style()
def custom_by_graph():
    m = pm.Normal("m")
    pm.Deterministic("mean_reward", pt.exp(m + 0.125))
    pm.CustomDist("reward", m, dist=lambda m, size: pt.exp(pm.Normal.dist(m, 0.5, size=size)))


@style(coords={"mg/kg": [0.5, 1], "copy": ["x", "y"], "sample": ["s"]}, method="conjugate")
def awkward_names():
    total = pm.Normal("draw", dims="mg/kg").sum() + pm.Normal("chain", dims=("copy", "sample")).sum()
    pm.Normal(
        "reward",
        total + pm.Normal("arm") + pm.Normal("mg_kg") + pm.Normal("draw_") + pm.Normal("observation"),
        1,
    )


_LABELS = {
    "day": pd.date_range("2024-03-01", periods=2),
    "zoned": pd.date_range("2024-03-01", periods=2, tz="UTC"),
    "date": pd.date_range("2024-03-01", periods=2).date,
    "month": pd.period_range("2024-03", periods=2, freq="M"),
    "lag": pd.to_timedelta([1, 2], "D"),
    "cell": pd.MultiIndex.from_tuples([("f", 1), ("m", 2)]),
    "band": pd.cut([1, 9], [0, 5, 10]),
    "level": pd.Categorical(["low", "high"]),
    "mixed": ["none", 3],
    "flag": [False, True],
    "point": np.eye(2),
    "stamp": np.array(["2024-03-01", "2024-03-02"], "datetime64[ns]"),
    "unknown": [None, "x"],
}


@style(coords=_LABELS, method="conjugate")
def awkward_labels():
    pm.Normal("reward", sum(pm.Normal(f"by_{dim}", dims=dim).sum() for dim in _LABELS), 1)


def _labelled_arms_and_features(dim):
    def body():
        x = pm.Data("context", np.zeros(2), dims="feature")
        pm.Normal(
            "reward", pm.Normal("level", dims="arm") + x @ pm.Normal("w", dims="feature"), 1, dims="arm"
        )

    return Style(body, context=[1, 2], coords=dict.fromkeys(["arm", "feature"], _LABELS[dim]))


STYLES |= {f"labelled_by_{dim}": _labelled_arms_and_features(dim) for dim in _LABELS}


@style(context=[0.5, -1], method="conjugate")
def in_submodels():
    with pm.Model("patient"):
        x = features(2)
    with pm.Model("response"), pm.Model("primary"):
        centre = x @ pm.Normal("w", shape=2)
        pm.Normal("reward", centre, 1)
    with pm.Model("value"):
        pm.Deterministic("mean_reward", 1 - centre)
