"""What a look may know: the interim data, and the interim posterior with its comparisons between arms."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.arms.quantities import Quantity
from bayesbandit.beliefs import STUDY, Accuracy, Belief, Feedback, Tally
from bayesbandit.beliefs.quantities import posterior_of
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.shares import count_flags, counted_arms
from bayesbandit.marginals import Independent, Marginals
from bayesbandit.outcomes.ordinal import quickened
from bayesbandit.trials.data import Cutoff, PatientData
from bayesbandit.trials.estimands import SUMMARY, Estimand
from bayesbandit.trials.model import TrialModel
from bayesbandit.trials.schedule import Schedule
from bayesbandit.trials.state import TrialState


class InterimData:
    """The outcomes so far of many trials. Counts are (trial, arm).

    `beliefs[0]` has seen them all. For concurrent controls, `beliefs[j]` has seen only the patients whose
    period, the number of looks that were over when they enrolled, is at least j.
    """

    def __init__(
        self, model: TrialModel, trials: int, rng: Random, censored: bool = False, accuracy: Accuracy = STUDY
    ) -> None:
        self.model, self.accuracy, self.rng, design = model, accuracy, rng, model.design
        concurrent = design.platform is not None and design.platform.controls == "concurrent"
        periods = sorted(set(design.openings)) if concurrent else [0]
        self.beliefs = {first: model.belief(trials, rng, censored, accuracy) for first in periods}
        self.tally = Tally.empty(trials, len(model.arms))
        self.patients, self.lost, self.censored = np.zeros((3, trials, len(model.arms)), dtype=np.int64)

    @property
    def belief(self) -> Belief:
        return self.beliefs[0]

    @property
    def pending(self) -> Ints:
        return self.patients - self.lost - self.tally.count.astype(np.int64)

    @property
    def overall(self) -> Floats:
        """The outcomes of each whole trial."""
        return self.tally.count.sum(axis=1)

    @property
    def events(self) -> Floats | None:
        """Where the outcome has them."""
        if self.model.has_times:
            return self.tally.count - self.censored
        return self.tally.total if self.model.outcome.counts_events else None

    def learn(self, data: PatientData, rows: Ints, cutoff: Cutoff, since: Cutoff | None = None) -> Feedback:
        """Take in what the trials in `rows` came to know by `cutoff`, and give that."""
        model, start = self.model, np.zeros_like(rows) if since is None else since.enrolled
        self.patients += counted_arms(data.assigned.arm, rows, start, cutoff.enrolled, len(model.arms))
        seen = data.observed(cutoff, rows, since)
        feedback = model.feedback(data, seen, rows)
        if len(feedback) < len(seen.values):
            count_flags(self.lost, seen.owners, seen.arms, np.isnan(seen.values))
        if feedback.censored is not None:
            count_flags(self.censored, feedback.rows, feedback.arms, feedback.censored)
        self.tally.add(feedback)
        if joint := model.linked:  # What is known of a patient grows, so all is learned afresh.
            for first in self.beliefs:
                known = joint.feedback(model, data, rows, cutoff, first)
                self.beliefs[first] = joint.belief(len(rows), self.rng, self.accuracy, known)
            return feedback
        if not self.accuracy.batched and len(feedback):  # Real data.
            self.belief.check(feedback)
        for first in self.beliefs:
            own = (
                feedback.take(data.period[rows[feedback.rows], feedback.decided] >= first)
                if first
                else feedback
            )
            if len(own):
                self._update(first, own)
        return feedback

    def refine(self) -> None:
        """Spend more effort on accuracy, once nothing more is to be learned."""
        self.beliefs = {period: belief.refined() for period, belief in self.beliefs.items()}

    def _update(self, period: int, feedback: Feedback) -> None:
        self.beliefs[period].update(feedback)

    def add_summaries(
        self, count: Any, total: Floats, squares: Floats | float = 0.0, period: int = 0
    ) -> None:
        """Learn from sufficient statistics, for beliefs that keep only a tally."""
        for first, belief in self.beliefs.items():
            if period >= first:
                belief.tally.add_summaries(count, total, squares)  # type: ignore[attr-defined]
        self.tally.add_summaries(count, total, squares)

    def take(self, rows: Ints) -> "InterimData":
        twin = copy.copy(self)
        twin.beliefs = {period: belief.take(rows) for period, belief in self.beliefs.items()}
        twin.tally = Tally(self.tally.table.take(rows, axis=1))
        twin.patients, twin.lost, twin.censored = (
            x.take(rows, 0) for x in (self.patients, self.lost, self.censored)
        )
        return twin

    def posterior(self, contexts: Floats | None = None, weights: Floats | None = None) -> "InterimPosterior":
        """For a population with these `contexts`, (trial, patient, feature), and `weights`."""
        cases = contexts, weights
        by_period = {
            first: self.marginals(own, self.model.quantity, *cases) for first, own in self.beliefs.items()
        }
        return InterimPosterior(self.model.estimand, by_period, self, np.arange(len(self.patients)), cases)

    def marginals(self, belief: Belief, quantity: Quantity, *population: Any) -> Marginals:
        found = posterior_of(belief, quantity, *population)
        return quickened(found) if self.accuracy.batched else found

    def marginals_in(self, rows: Ints, quantity: Quantity, population: Any) -> Marginals:
        if len(rows) == len(self.patients):
            return self.marginals(self.belief, quantity, *population)
        return self.marginals(
            self.belief.take(rows), quantity, *(None if x is None else x[rows] for x in population)
        )

    def add_levels(self, counts: Ints, period: int = 0) -> None:
        """Learn how often each level of a binary or ordinal outcome came, as (trial, arm, level)."""
        trials, arms, levels = at = np.nonzero(counts)
        feedback = Feedback(trials, arms, levels.astype(float), weights=counts[at].astype(float))
        for first, belief in self.beliefs.items():
            if period >= first and len(feedback):
                belief.update(feedback)
        self.tally.add(feedback)

    def posterior_at(
        self, data: PatientData, rows: Ints, cutoff: Cutoff, schedule: Schedule | None = None
    ) -> "InterimPosterior":
        """Once it has learned up to `cutoff`. With a `schedule`, predictions can go on from it."""
        if window := self.model.design.allocation.window:
            owners, arms, followed = data.in_follow_up(cutoff, rows)
            self.belief.follow(owners, arms, np.clip(followed / window, 0, 1))  # type: ignore[attr-defined]
        posterior = self.posterior(*self.model.population(data, rows, cutoff.enrolled))
        posterior.source = data, rows, cutoff
        if schedule is not None and predicts_by_refits(self.model, schedule):
            posterior.snapshot = Snapshot(data.known_at(cutoff, rows), cutoff, schedule)
        return posterior


def predicts_by_refits(model: TrialModel, schedule: Schedule) -> bool:
    """Whether there are predictions, for which counts and totals do not suffice."""
    censors = schedule.timed or schedule.follow_up < np.inf
    return bool(model.design.stopping.predictive) and (censors or not model.summable)


class Snapshot(NamedTuple):
    """The patients behind some interim data, as they were known at its cut-off."""

    patients: PatientData
    cutoff: Cutoff
    schedule: Schedule


@dataclass
class InterimPosterior:
    """That of the trials in some `rows` of the interim `data`, until those next learn.

    Its marginals are those of the quantity on which the estimand compares arms.
    """

    estimand: Estimand
    by_period: dict[int, Marginals]
    data: InterimData
    rows: Ints
    population: tuple[Floats | None, Floats | None]  # Of all the data's trials.
    snapshot: Snapshot | None = None
    source: tuple[PatientData, Ints, Cutoff] | None = None  # Likewise, where they have single patients.

    @property
    def marginals(self) -> Marginals:
        return self.by_period[0]

    @property
    def rules(self) -> Any:
        return self.data.model

    @property
    def endpoints(self) -> "list[InterimPosterior]":
        """That of each. A design with no [endpoints] is its own only one."""
        return [self]

    @property
    def utility(self) -> Marginals | None:
        """Of each arm, where the endpoints have one."""
        return None

    @property
    def exact(self) -> bool:
        """Whether its probabilities are free of Monte Carlo error."""
        independent = all(isinstance(marginals, Independent) for marginals in self.by_period.values())
        return independent and all(how.exact for how in self.data.belief.inference())

    @property
    def complete(self) -> bool:
        """Whether a real trial has nothing more to learn of the patients enrolled."""
        at_risk = self.snapshot is not None and np.isinf(self.snapshot.patients.outcome.date).any()
        return not at_risk and not self.data.pending.any()

    def of(self, quantity: Quantity) -> Marginals:
        if quantity == self.data.model.quantity:
            return self.marginals
        return self.data.marginals_in(self.rows, quantity, self.population)

    def parts(self, state: TrialState) -> "list[InterimPosterior]":
        """That of each substudy. An ordinary trial is its own only one."""
        return [self]

    def summary(self) -> Marginals:
        """Of what is reported for each arm."""
        return self.of(self.data.model.summary)

    def take(self, rows: Ints) -> "InterimPosterior":
        """These rows, in rising order."""
        if len(rows) == len(self.rows):
            return self
        taken = {period: marginals.take(rows) for period, marginals in self.by_period.items()}
        return replace(self, by_period=taken, rows=self.rows[rows])

    def tested(self, state: TrialState) -> Floats:
        """What a look holds against its thresholds: P(better), or among equals P(best). Else NaN."""
        if self.estimand.among_equals:
            return np.where(state.active, self.prob_best(state.active), np.nan)
        return self.prob_better(state.control, state.active)

    def prob_best(self, active: Bools) -> Floats:
        return self.marginals.prob_best(self.estimand.sign, active)

    def prob_worst(self) -> Floats:
        """Among all arms, active or not."""
        return self.marginals.prob_best(-self.estimand.sign)

    def prob_within(self, margin: float, active: Bools) -> Floats:
        return self.marginals.prob_within(margin, active)

    def prob_better(self, control: Ints, active: Bools, margin: float | None = None) -> Floats:
        """P(an active arm's effect lies beyond `margin`), by default the design's own. NaN for other arms."""
        beyond = self.estimand.margin if margin is None else margin
        return self._concurrent(
            control, active, lambda x, own: self.estimand.prob_beyond(x, control, own, beyond)
        )

    def effects(self, control: Ints, levels: Any = SUMMARY) -> Floats:
        """(trial, arm, level): quantiles of each arm's effect. NaN for the control."""
        return self._of_effects(
            control, lambda marginals, _: self.estimand.effects(marginals, control, levels)
        )

    def quick_effects(self, control: Ints, ends: Any = None) -> Floats:
        """The same for a simulation, which may have the `ends` of the marginals' intervals already."""
        ends = ends if len(self.by_period) == 1 else None
        return self._of_effects(
            control, lambda marginals, _: self.estimand.quick_effects(marginals, control, ends)
        )

    def _of_effects(self, control: Ints, ask: Callable[[Marginals, Bools], Floats]) -> Floats:
        compared = np.arange(self.marginals.shape[1]) != control[:, None]
        return np.where(compared[..., None], self._concurrent(control, compared, ask), np.nan)

    def _concurrent(self, control: Ints, arms: Bools, ask: Callable[[Marginals, Bools], Floats]) -> Floats:
        """What `ask` gives for each of `arms`, from the patients enrolled since both sides were open."""
        if len(self.by_period) == 1:
            return ask(self.marginals, arms)
        openings = np.array(self.data.model.design.openings)
        together_since = np.maximum(openings, openings[control, None])
        found = ask(self.marginals, arms & (together_since == 0))
        for period, marginals in self.by_period.items():
            if period and (own := arms & (together_since == period)).any():
                found[own] = ask(marginals, own)[own]
        return found
