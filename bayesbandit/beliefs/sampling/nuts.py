"""A posterior by nutpie's NUTS, which audits the other methods. The gradient is interpreted, not compiled."""

import warnings
from dataclasses import dataclass

import numpy as np

from bayesbandit.beliefs.base import FitError
from bayesbandit.beliefs.likelihood import KIND
from bayesbandit.beliefs.sampling.mixture import Pieces
from bayesbandit.beliefs.sampling.target import Target, gradient_program
from bayesbandit.checks import Floats
from bayesbandit.progress import status

CHAINS = 4


@dataclass
class Chains:
    points: Floats  # (chain, draw, coordinate)
    divergences: int
    r_hat: float  # the largest over coordinates
    effective_draws: float  # the smallest

    @property
    def trusted(self) -> bool:
        return self.r_hat < 1.05 and self.divergences <= 0.02 * self.points[..., 0].size


def run_nuts(target: Target, near: Floats, draws: int, seed: int, careful: bool = False) -> Chains | None:
    """`draws` in all; None if the model has no gradient. The points `near` only say how to start."""
    import nutpie
    from arviz_stats.base import array_stats
    from nutpie.compiled_pyfunc import from_pyfunc

    if (program := gradient_program(target.model, target.kinds, batch=0)) is None:
        return None
    space, rows = (
        target.space,
        [np.asfortranarray(target.rows[target.rows[:, KIND] == kind]) for kind in target.kinds],
    )
    inner = np.clip(near, *np.quantile(near, [0.001, 0.999], axis=0))
    frame = Pieces.fitted(inner, np.ones((1, len(near))), np.array([len(near)]))
    centre, root = frame.centres[0], frame.roots[0]

    def density(standard: Floats) -> tuple[float, Floats]:
        *slopes, value = program(*space.split(centre + root @ standard), 1.0, *rows)
        return float(value), np.concatenate([np.ravel(slope) for slope in slopes]) @ root

    model = from_pyfunc(
        space.size,
        lambda: density,
        lambda *_: lambda standard: {"standard": standard.copy()},
        [np.dtype(float)],
        [(space.size,)],
        ["standard"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, space.size),
    )
    options = {"chains": CHAINS, "cores": 1, "tune": 150, "target_accept": 0.9, "maxdepth": 7}
    options |= {"tune": 600, "target_accept": 0.98, "maxdepth": 10} if careful else {}
    try:
        with warnings.catch_warnings(action="ignore"), status("Auditing by NUTS"):
            trace = nutpie.sample(
                model, draws=-(-draws // CHAINS), seed=seed, progress_bar=False, save_warmup=False, **options
            )
    except RuntimeError as error:
        raise FitError(f"NUTS could not fit the model to these data: {error}") from None
    points, axes = (
        centre + trace["posterior"]["standard"].to_numpy() @ root.T,
        {"chain_axis": 0, "draw_axis": 1},
    )
    return Chains(
        points,
        int(trace["sample_stats"]["diverging"].sum()),
        float(np.max(array_stats.rhat(points, **axes))),
        float(np.min(array_stats.ess(points, **axes))),
    )
