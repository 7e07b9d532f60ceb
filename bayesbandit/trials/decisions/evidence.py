"""What a look may know: the posterior, the counts, and the comparisons between arms."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.arms import Arms
from bayesbandit.beliefs import STUDY, Accuracy, Belief, Feedback, Tally, build_belief
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.marginals import Affine, Independent, Marginals, Sampled
from bayesbandit.trials.decisions.ordinal import quickened
from bayesbandit.trials.decisions.standing import Standing
from bayesbandit.trials.designs.design import Design


class Knowledge:
    """The outcomes so far of many replicates. Counts are (replicate, arm).

    `beliefs[0]` has seen them all. For concurrent controls, `beliefs[j]` has seen only the patients whose
    period, the number of looks that were over when they enrolled, is at least j.
    """

    def __init__(
        self,
        design: Design,
        arms: Arms,
        replicates: int,
        rng: Random,
        censored: bool = False,
        accuracy: Accuracy = STUDY,
    ) -> None:
        self.design, self.accuracy = design, accuracy
        concurrent = design.platform is not None and design.platform.controls == "concurrent"
        periods = sorted(set(design.openings)) if concurrent else [0]
        self.beliefs = {period: build_belief(arms, replicates, rng, censored, accuracy) for period in periods}
        self.tally = Tally.empty(replicates, len(arms))
        self.patients, self.lost = np.zeros((2, replicates, len(arms)), dtype=np.int64)

    @property
    def belief(self) -> Belief:
        return self.beliefs[0]

    @property
    def pending(self) -> Ints:
        return self.patients - self.lost - self.tally.count.astype(np.int64)

    def add(self, feedback: Feedback, periods: Ints | None = None) -> None:
        """Learn outcomes. `periods`, one for each, is needed only where arms open late."""
        for first, belief in self.beliefs.items():
            own = feedback.take(periods >= first) if first and periods is not None else feedback
            if len(own):
                belief.update(own)
        self.tally.add(feedback)

    def add_summaries(
        self, count: Any, total: Floats, squares: Floats | float = 0.0, period: int = 0
    ) -> None:
        """The same from sufficient statistics, for beliefs that keep only a tally."""
        for first, belief in self.beliefs.items():
            if period >= first:
                belief.tally.add_summaries(count, total, squares)  # type: ignore[attr-defined]
        self.tally.add_summaries(count, total, squares)

    def take(self, rows: Ints) -> "Knowledge":
        twin = copy.copy(self)
        twin.beliefs = {period: belief.take(rows) for period, belief in self.beliefs.items()}
        twin.tally, twin.patients, twin.lost = (
            Tally(self.tally.table[:, rows]),
            self.patients[rows],
            self.lost[rows],
        )
        return twin

    def refined(self) -> "Knowledge":
        """For reading only, with more effort spent on accuracy than a simulated look gets."""
        twin = copy.copy(self)
        twin.beliefs = {period: belief.refined() for period, belief in self.beliefs.items()}
        return twin

    def evidence(self, contexts: Floats | None = None, weights: Floats | None = None) -> "Evidence":
        """Mean rewards are averaged over `contexts`, (replicate, patient, feature), by `weights`."""

        def marginals(belief: Belief) -> Marginals:
            if contexts is None or contexts.shape[1] == 1:
                return belief.marginals(None if contexts is None else contexts[:, 0])
            return belief.averaged(contexts, weights)

        by_period = {period: marginals(belief) for period, belief in self.beliefs.items()}
        if self.accuracy.batched:
            by_period = {period: quickened(exact) for period, exact in by_period.items()}
        return Evidence(self.design, by_period, self, np.arange(len(self.patients)))


@dataclass
class Roster:
    """The patients behind a `Knowledge`, as (replicate, patient). Each row's first `enrolled` are real."""

    arms: Arms
    enrolled: Ints
    arm: Ints
    outcome: Floats  # NaN unless it has been seen
    censored: Bools
    pending: Bools
    contexts: Floats | None  # With features on a last axis, and each patient's own time.
    time: int | None  # The feature that holds it.
    follow_up: float


@dataclass
class Evidence:
    """The posterior of the mean rewards in some `rows` of a `knowledge`, until that is next updated."""

    design: Design
    by_period: dict[int, Marginals]
    knowledge: Knowledge
    rows: Ints
    roster: Roster | None = None  # Where predictions need more than the counts.

    @property
    def marginals(self) -> Marginals:
        return self.by_period[0]

    @property
    def exact(self) -> bool:
        """Whether its probabilities are free of Monte Carlo error."""
        independent = all(isinstance(marginals, Independent) for marginals in self.by_period.values())
        return independent and all(how.exact for how in self.knowledge.belief.inference())

    def take(self, rows: Ints) -> "Evidence":
        """These rows, in rising order."""
        if len(rows) == len(self.rows):
            return self
        taken = {period: marginals.take(rows) for period, marginals in self.by_period.items()}
        return Evidence(self.design, taken, self.knowledge, self.rows[rows], self.roster)

    def prob_best(self, active: Bools) -> Floats:
        return self.marginals.prob_best(self.design.sign, active)

    def tested(self, standing: Standing) -> Floats:
        """What a look holds against its thresholds: P(better), or with no control P(best). NaN for others."""
        if self.design.control is None:
            return np.where(standing.active, self.prob_best(standing.active), np.nan)
        return np.where(standing.active, self.prob_better(standing.control, standing.active), np.nan)

    def prob_within(self, margin: float, active: Bools) -> Floats:
        return self.marginals.prob_within(margin, active)

    def prob_better(self, control: Ints, active: Bools, margin: float | None = None) -> Floats:
        """P(an arm beats its row's control by more than `margin`), by default the design's own.

        On the ratio scale, P(arm / control is on the better side of `margin`). NaN where it has no meaning.
        """
        margin = self.design.stopping.claim_margin if margin is None else margin
        if len(self.by_period) == 1:
            return self._beyond(self.marginals, control, active, margin)
        openings, chances = np.array(self.design.openings), np.full(active.shape, np.nan)
        together_since = np.maximum(openings, openings[control, None])
        for period, marginals in self.by_period.items():
            if (own := active & (together_since == period)).any():
                chances[own] = self._beyond(marginals, control, own, margin)[own]
        return chances

    def prob_equivalent(self, control: Ints, active: Bools, margin: float, least: float = 0.0) -> Floats:
        """It may be NaN where it is under `least`, which one end of the margin often shows alone."""
        mirrored = 1 / margin if self.design.stopping.scale == "ratio" else -margin
        beyond = self.prob_better(control, active, margin)
        possible = active & (np.maximum(beyond, 1 - beyond) >= least)
        return np.abs(self.prob_better(control, possible, mirrored) - beyond)

    def _beyond(self, marginals: Marginals, control: Ints, active: Bools, margin: float) -> Floats:
        sign, stopping = self.design.sign, self.design.stopping
        if stopping.scale != "ratio" or margin == 1:
            return marginals.prob_exceeds(control, sign, margin - stopping.no_effect, active)
        chances = np.empty(active.shape)
        for reference in np.unique(control):
            rows, factors = np.flatnonzero(control == reference), np.ones((1, active.shape[1]))
            factors[0, reference] = margin
            rescaled = _rescaled(marginals.take(rows), factors)
            chances[rows] = rescaled.prob_exceeds(control[rows], sign, 0.0, active[rows])
        return chances


def _rescaled(marginals: Marginals, factors: Floats) -> Marginals:
    if isinstance(marginals, Independent):
        return Affine(marginals, np.zeros_like(factors), factors)
    rows, arms = marginals.shape

    def sampler(rng: Random, which: Ints, draws: int) -> Floats:
        return marginals.take(which).sample(rng, draws) * factors

    return Sampled(sampler, np.arange(rows), arms, getattr(marginals, "size", 2**12))
