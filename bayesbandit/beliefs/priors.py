"""Draws from a model's prior, given any observed variables and potentials that it holds."""

import warnings

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.recognition import is_improper
from bayesbandit.arms.space import Space, space_of
from bayesbandit.beliefs import smc
from bayesbandit.beliefs.base import FitError
from bayesbandit.beliefs.proposals import StudentFit
from bayesbandit.checks import Floats, Ints

_LEAST_POOL = 8000
_MOST_STAGES = 300


def prior_values(model: RewardModel, rng: np.random.Generator, count: int) -> Values:
    if not model.parameters:
        return {}
    space = space_of(model)
    if is_improper(model):  # A closed form decides alike at any level and unit, so 0 and 1 serve as a truth.
        return space.values(space.forward_draws(rng, count))
    return space.values(prior_points(space, rng, count))


def prior_points(space: Space, rng: np.random.Generator, count: int) -> Floats:
    """(count, coordinate), in random order."""
    model = space.model
    if space.improper and not model.evidence:
        raise ValueError(
            f"`{space.improper[0]}` has a flat prior, which only a closed form can start from. "
            "Give it a proper one; for a stock model, state the prior's parameters."
        )
    try:
        if space.drawable and not model.evidence:
            return _representable_draws(space, rng, count)
        start = space.forward_draws(rng, max(count, _LEAST_POOL))[None]
    except ValueError as error:
        raise ValueError(f"The model's prior cannot be drawn from; check its parameters ({error}).") from None
    safe = np.nan_to_num(start[0, 0])

    def target(points: Floats, cells: Ints) -> tuple[Floats, Floats]:
        return space.log_prior(points, safe)[:2]

    # Where forward draws have no known density, they only show where to start.
    start, densities = (start, target) if space.drawable else widened(start, target, 2.0, rng)
    result = smc.anneal(start, np.zeros(start.shape[:2]), densities, rng, _MOST_STAGES)
    if not result.finished[0]:
        names = [variable.name for variable in model.evidence] or [
            p.name for p in model.parameters if p.reshaped
        ]
        raise FitError(f"The model's prior cannot be drawn from: almost no parameter values satisfy {names}.")
    if not result.mixed[0]:
        warnings.warn(
            "The prior may be inaccurate: its draws mixed poorly. Reparametrise the model.", RuntimeWarning, 2
        )
    return rng.permutation(result.points[0])[:count]


def _representable_draws(space: Space, rng: np.random.Generator, count: int) -> Floats:
    """A very vague prior gives some draws that overflow into NaN; those are drawn again."""
    points = space.forward_draws(rng, count)
    for _ in range(200):
        failed = np.isnan(points).any(axis=1)
        if not failed.any():
            return points
        points[failed] = space.forward_draws(rng, int(failed.sum()))
    raise ValueError("its draws are NaN")


def widened(
    draws: Floats, target: smc.Densities, inflation: float, rng: np.random.Generator
) -> tuple[Floats, smc.Densities]:
    """Points from a Student-t that covers `draws`, and the densities that lead from it to `target`."""
    usable = np.where(np.isfinite(draws), draws, rng.standard_normal(draws.shape))
    wide = StudentFit(usable, dof=4.0, inflation=inflation)

    def densities(points: Floats, cells: Ints) -> tuple[Floats, Floats]:
        (base, factor), own = target(points, cells), wide.log_density(points)
        return own, base + factor - own

    return wide.place(wide.noise(draws.shape, rng)), densities
