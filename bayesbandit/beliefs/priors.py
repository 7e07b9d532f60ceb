"""Draws from a model's prior, given any observed variables and potentials that it holds."""

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.recognition import is_improper
from bayesbandit.arms.space import Space, space_of
from bayesbandit.beliefs.base import FitError
from bayesbandit.beliefs.sampling.moves import Population
from bayesbandit.beliefs.sampling.shapes import plain_shape
from bayesbandit.beliefs.sampling.tempering import anneal, normalised, widened
from bayesbandit.checks import Floats
from bayesbandit.kernels.weights import resampled

_POOL, _ROUNDS = 4000, 4


def prior_values(model: RewardModel, rng: np.random.Generator, count: int) -> Values:
    if not model.parameters:
        return {}
    space = space_of(model)
    if is_improper(model):  # A closed form decides alike at any level and unit, so 0 and 1 serve as a truth.
        return space.values(space.forward_draws(rng, count))
    return space.values(prior_sample(model, rng, count))


def prior_sample(model: RewardModel, rng: np.random.Generator, count: int) -> Floats:
    """(count, coordinate), in random order."""
    space = space_of(model)
    if space.improper and not model.evidence:
        raise ValueError(
            f"`{space.improper[0]}` has a flat prior, which only a closed form can start from, and censored "
            "rewards have none. Give it a proper one; for a stock model, state the prior's parameters."
        )
    if space.drawable and not model.evidence:
        return _representable_draws(space, rng, count)
    pool = model.once("prior pool", lambda: _tempered_draws(space))
    return pool[np.resize(rng.permutation(len(pool)), count)]


def _representable_draws(space: Space, rng: np.random.Generator, count: int) -> Floats:
    """A very vague prior gives some draws that overflow into NaN; those are drawn again."""
    points = _forward_draws(space, rng, count)
    for _ in range(200):
        failed = np.isnan(points).any(axis=1)
        if not failed.any():
            return points
        points[failed] = _forward_draws(space, rng, int(failed.sum()))
    raise ValueError("The model's prior cannot be drawn from; check its parameters (its draws are NaN).")


def _forward_draws(space: Space, rng: np.random.Generator, count: int) -> Floats:
    try:
        return space.forward_draws(rng, count)
    except ValueError as error:
        raise ValueError(f"The model's prior cannot be drawn from; check its parameters ({error}).") from None


def _tempered_draws(space: Space) -> Floats:
    model, rng = space.model, np.random.default_rng(0)
    start = _forward_draws(space, rng, 2 * _POOL)
    safe = np.nan_to_num(start[0])

    def target(points: Floats) -> tuple[Floats, Floats]:
        return space.log_prior(points, safe)[:2]

    # Where forward draws have no known density, they only show where to start.
    population = (
        Population(start, target, plain_shape(model), 0.0)
        if space.drawable
        else widened(start, target, space.labels, 2.0, rng)
    )
    population.shape = plain_shape(model)
    try:
        anneal(population, rng, _POOL, effort=2)
    except FitError:
        names = [variable.name for variable in model.evidence] or [
            p.name for p in model.parameters if p.reshaped
        ]
        raise FitError(
            f"The model's prior cannot be drawn from: almost no parameter values satisfy {names}."
        ) from None
    rounds = []
    for _ in range(_ROUNDS):
        population.mix(rng, 0.15, 24)
        rounds.append(population.points.copy())
    points = np.vstack(rounds)
    return points[resampled(normalised(-population.biases(points)), len(points), rng)]
