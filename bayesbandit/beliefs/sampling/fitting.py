"""One posterior from its data alone, by independent runs that must agree, with more effort until they do."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.space import Space
from bayesbandit.beliefs.base import FitError
from bayesbandit.beliefs.priors import prior_sample
from bayesbandit.beliefs.sampling.adaptation import Adapter
from bayesbandit.beliefs.sampling.importance import Importance
from bayesbandit.beliefs.sampling.moves import MOST_FOR_MIXTURES, Population
from bayesbandit.beliefs.sampling.proposals import Proposal, fitted
from bayesbandit.beliefs.sampling.shapes import Shape, plain_shape
from bayesbandit.beliefs.sampling.target import Target
from bayesbandit.beliefs.sampling.tempering import anneal, around_peak, normalised, widened
from bayesbandit.checks import Floats

EFFECTIVE_DRAWS = 20_000  # A probability is then good to 0.0035.
HAMILTONIAN_POINTS, _TEMPERED_POINTS = 512, 1500
_UNSETTLED = 0.15  # A `Population.climb` that is more than chance.
_EFFORTS = (1, 2, 4)
_LEAST_EFFICIENCY = 0.04
_CHEAP_ROWS, _MANY_ROWS = 700, 2500


@dataclass
class Fit:
    """Weighted points. Any that depend on each other lie side by side, where batch means see that."""

    points: Floats
    weights: Floats
    health: dict[str, Any] = field(default_factory=dict)


def is_small(space: Space) -> bool:
    """Whether importance sampling suits the number of continuous parameters."""
    return space.size - len(space.labels) <= MOST_FOR_MIXTURES


def shape_of(target: Target) -> Shape:
    gradient = None if is_small(target.space) else target.gradient()
    return replace(plain_shape(target.model), gradient=gradient)


def tempered(
    target: Target, rng: np.random.Generator, count: int, effort: int = 1
) -> tuple[Population, float]:
    """From the prior, or another start where few of its draws can give the data; and the log evidence."""
    draws, free, labels = (
        prior_sample(target.model, rng, 4 * count),
        target.space.continuous,
        target.space.labels,
    )
    population = first = Population(draws, target, shape_of(target), 0.0)
    near_zero = draws.copy()  # Draws from a vague prior may all overflow.
    near_zero[:, free] = rng.standard_normal((len(draws), len(free)))
    for points, inflation in ((draws, 2), (draws, 8), (draws, 32), (near_zero, 1), (near_zero, 0.01)):
        if _survivors(population) < 20:
            population = max(population, widened(points, target, labels, inflation, rng), key=_survivors)
    evidence = anneal(population, rng, count, effort)
    if population.climb > _UNSETTLED and len(free):
        # Under vague priors a scale can fall by orders of magnitude at one heat, and leave the points behind.
        other = widened(around_peak(population, free, rng), target, labels, 1.5, rng)
        with suppress(FitError):
            if (found := anneal(other, rng, count, effort)) > evidence + 1:
                population, evidence = other, found
    if population is not first:
        wide, population = population, Population(population.points, target, first.shape, 1.0)
        population.bias, population.correlation = wide.bias, wide.correlation
    return population, evidence


def _survivors(population: Population) -> int:
    return int(np.isfinite(population.base + population.factor).sum())


def fit(model: RewardModel, rows: Floats, rng: np.random.Generator) -> Fit:
    target = Target(model, rows)
    if not len(target.rows) and target.space.drawable and not model.evidence:
        points = prior_sample(model, rng, EFFECTIVE_DRAWS)
        return Fit(points, np.full(len(points), 1 / len(points)), {"effective_draws": len(points)})
    return (_by_importance(target, rng) if is_small(target.space) else None) or by_chains(target, rng)


def _by_importance(target: Target, rng: np.random.Generator) -> Fit | None:
    """Each run gives a proposal, and a run that lost a mode shows as one whose evidence is too small.

    Runs are added until they agree or, pooled, find no more evidence than before. None if no mixture fits.
    """
    places = np.arange(len(target.rows))
    adapter = Adapter(target.model, 0 * places, places, target.rows, 1, rng)
    count, proposals, found = int(np.clip(10**7 // (len(target.rows) + 1), 400, 4000)), [], -np.inf
    for effort in _EFFORTS:
        proposals += _runs(target, adapter, effort, rng)
        if not proposals:
            continue
        points = np.vstack([proposal.draw(count, rng) for proposal in proposals])
        posterior, each = (
            sum(target(points)),
            np.array([proposal.log_density(points) for proposal in proposals]),
        )
        own = [part[i] for i, part in enumerate(np.split(posterior - each, len(proposals), axis=1))]
        log_weights = posterior - special.logsumexp(each, axis=0) + np.log(len(each))
        (evidence, error), runs = _evidence(log_weights), np.array([_evidence(x) for x in own])
        gap = (np.abs(runs[:, 0] - evidence) - 3 * np.minimum(np.hypot(runs[:, 1], error), 0.05)).max()
        settled, found = (gap < 0.01 and len(runs) > 1) or evidence < found + 0.01 + 3 * error, evidence
        if settled:
            break
    if not np.isfinite(found) or not settled:
        return None
    health = {"runs": len(proposals), "evidence_gap": float(np.ptp(runs[:, 0]))}
    if len(target.rows) > _MANY_ROWS:
        mixture = fitted(points, normalised(log_weights), plain_shape(target.model), 12, rng)
        sampler = Importance(adapter, EFFECTIVE_DRAWS, 2 * EFFECTIVE_DRAWS)
        for sample in sampler.alone(np.zeros(1, dtype=np.int64), mixture):
            kept, repeats = np.unique(sample.picks, return_counts=True)
            order, health["effective_draws"] = rng.permutation(len(kept)), float(sample.effective[0])
            return Fit(sample.points[0, kept[order]], repeats[order] / repeats.sum(), health)
    return _measured(target, points, log_weights, health, rng)


def _runs(target: Target, adapter: Adapter, effort: int, rng: np.random.Generator) -> list[Proposal]:
    """By two methods, where the data are few enough for both: they do not lose the same modes."""
    tempers = len(target.rows) <= _CHEAP_ROWS * effort**2
    found = [
        adapter.tuned(adapter.explored(8), np.zeros(1, dtype=np.int64), 8)[0]
        for _ in range(effort + (not tempers))
    ]
    found += [tempered_proposal(target, rng, effort)] if tempers else []
    return [proposal for proposal in found if proposal is not None]


def tempered_proposal(target: Target, rng: np.random.Generator, effort: int = 1) -> Proposal | None:
    try:
        points = tempered(target, rng, _TEMPERED_POINTS * effort, effort)[0].points
    except FitError:
        return None
    # Its bias has kept rare labels' values, and a proposal should too.
    return fitted(points, np.full(len(points), 1 / len(points)), plain_shape(target.model), 10, rng)


def _evidence(log_weights: Floats) -> tuple[float, float]:
    """The log of the mean weight, and its standard error."""
    weights = np.nan_to_num(normalised(log_weights))
    error = np.sqrt(max(float(weights @ weights) - 1 / len(weights), 0.0))
    return float(special.logsumexp(log_weights) - np.log(len(weights))), float(error)


def _measured(
    target: Target, points: Floats, log_weights: Floats, health: dict[str, Any], rng: np.random.Generator
) -> Fit | None:
    """Refit one mixture to the weighted points, and draw from it until enough of its draws count."""
    expected, error = _evidence(log_weights)
    for _ in range(3):
        ceiling = np.partition(log_weights, -20)[-20]
        weights = normalised(np.minimum(log_weights, ceiling) if np.isfinite(ceiling) else log_weights)
        mixture, points, log_weights = (
            fitted(points, weights, plain_shape(target.model), 14, rng),
            points[:0],
            log_weights[:0],
        )
        count, effective = EFFECTIVE_DRAWS // 2, 0.0
        while effective < EFFECTIVE_DRAWS and effective >= _LEAST_EFFICIENCY * len(points):
            new = mixture.draw(count, rng)
            points, log_weights = (
                np.vstack([points, new]),
                np.append(log_weights, sum(target(new)) - mixture.log_density(new)),
            )
            weights = np.nan_to_num(normalised(log_weights), nan=1.0)
            effective = 1 / float(weights @ weights)
            count = int(min(max(1.05 * EFFECTIVE_DRAWS / effective - 1, 0.1), 4) * len(points))
        evidence, own = _evidence(log_weights)
        if effective >= EFFECTIVE_DRAWS and evidence > expected - 0.01 - 3 * np.hypot(error, own):
            order = rng.permutation(len(points))
            order = order[weights[order] > 1e-4 / len(points)]
            return Fit(
                points[order],
                weights[order] / weights[order].sum(),
                health | {"effective_draws": float(effective)},
            )
    return None


class _Chains:
    """A tempered population, whose points then run on as Markov chains."""

    def __init__(self, target: Target, rng: np.random.Generator, effort: int) -> None:
        count = HAMILTONIAN_POINTS if shape_of(target).gradient else _TEMPERED_POINTS
        self.population, self.evidence = tempered(target, rng, count * effort, effort)
        self.rounds: list[Floats] = []
        self.correlations: list[float] = []

    def run(self, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """On to this many draws. Gives them chain by chain, with their weights."""
        population = self.population
        while len(self.rounds) * len(population.points) < draws:
            population.mix(rng, 0.3, 6)
            self.rounds.append(population.points.copy())
            self.correlations.append(population.correlation)
        points = np.stack(self.rounds, axis=1).reshape(-1, population.points.shape[1])
        return points, normalised(-population.biases(points))


def by_chains(target: Target, rng: np.random.Generator) -> Fit:
    """Two independent sets of chains, which must agree in their evidence and at every coordinate's quartiles.

    A small gap gets longer chains. A large one is a lost mode, and gets new, larger populations.
    """
    afresh, runs = True, list[_Chains]()
    for effort in _EFFORTS:
        runs = [_Chains(target, rng, effort) for _ in range(2)] if afresh else runs
        samples = [run.run(EFFECTIVE_DRAWS * effort // 2, rng) for run in runs]
        points, weights = map(np.concatenate, zip(*samples, strict=True))
        quartiles = np.quantile(points[:: len(points) // 2000], [0.25, 0.5, 0.75], axis=0)
        first, second = (np.array([w @ (x <= level) for level in quartiles]) for x, w in samples)
        gaps, evidences = np.abs(first - second), np.array([run.evidence for run in runs])
        afresh = gaps.max() > 0.12 or np.ptp(evidences) > 2
        if agreed := gaps.max() < 0.045 and not afresh:
            break
    correlation = min(float(np.mean([run.correlations for run in runs])), 0.999)
    # For n effective draws in all, two halves' shares below a median differ with a variance of 1 / n.
    by_gaps = 1 / max((gaps**2).mean(), gaps.max() ** 2 / 12, 1e-12)
    health: dict[str, Any] = {
        "effective_draws": float(
            min(by_gaps, (1 - correlation) / (1 + correlation) * 4 / (weights @ weights))
        ),
        "chains": 2 * len(runs[0].population.points),
        "runs": 2,
        "evidence_gap": float(np.ptp(evidences)),
    }
    if not agreed:
        health["warning"] = "independent runs still disagreed at the greatest effort"
    if afresh:
        weights *= np.repeat(special.softmax(evidences), len(weights) // 2)
    return Fit(points, weights / weights.sum(), health)
