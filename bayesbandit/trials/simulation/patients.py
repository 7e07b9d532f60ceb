"""Simulated trials patient by patient: any model, covariates, drift, calendar time and censoring."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.beliefs import SIMULATED_LOOKS, SIMULATED_STEPS
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.random import Random, child_seed
from bayesbandit.kernels.shares import counted_arms, drawn_arms, marked
from bayesbandit.policies import Agent
from bayesbandit.trials.covariates import check_contexts
from bayesbandit.trials.decisions.evidence import Evidence, Knowledge
from bayesbandit.trials.decisions.ledger import Ledger, entry_dates, equal_weights, progress_of
from bayesbandit.trials.decisions.rules import Rules
from bayesbandit.trials.decisions.standing import Standing
from bayesbandit.trials.designs.scenarios import Scenario, drawn, levels
from bayesbandit.trials.simulation.cohorts import Cohort
from bayesbandit.trials.simulation.truths import Truth


@dataclass(frozen=True)
class Timing:
    calendar: bool = False  # Dates, not the design's counts, decide who is enrolled and seen at a look.
    censoring: bool = False  # The outcome is a time to an event, which may be censored.
    follow_up: float = math.inf


def new_ledger(rules: Rules, scenario: Scenario, replicates: int, rng: Random) -> Ledger:
    """Patients who have arrived, and are not yet assigned."""
    shape = (replicates, rules.design.looks.largest)
    entry = entry_dates(scenario.accrual, shape, rng) if scenario.accrual else np.broadcast_to(0.0, shape)
    covariates = {name: drawn(given, rng, shape) for name, given in scenario.covariates.items()}
    strata = None
    for name in rules.design.allocation.strata or ():
        values = np.asarray(levels(scenario.covariates[name]))
        strata = (0 if strata is None else strata) * len(values) + np.searchsorted(values, covariates[name])
    ledger = Ledger.blank(entry, covariates, strata)
    check_contexts(rules, ledger)
    return ledger


class Patients(Cohort):
    """Fills in a `ledger`. With no `truth`, its outcomes stand whatever the arm: a re-randomisation."""

    def __init__(
        self, rules: Rules, truth: Truth | None, ledger: Ledger, timing: Timing, seed: np.random.SeedSequence
    ) -> None:
        self.rules, self.truth, self.ledger, self.timing = rules, truth, ledger, timing
        self.rng, self.belief_rng = Random(child_seed(seed, 0)), Random(child_seed(seed, 1))
        self.looks, (replicates, self.size) = rules.design.looks, ledger.arm.shape
        self.uniforms = self.rng.random(ledger.arm.shape)
        self.rows = np.arange(replicates)
        self.knowledge = rules.knowledge(replicates, self.belief_rng, timing.censoring, SIMULATED_LOOKS)
        # These cover the whole block, like the ledger.
        self.enrolled, self.date = np.zeros(replicates, dtype=np.int64), np.zeros(replicates)
        self.learned = np.zeros(ledger.arm.shape, dtype=bool)
        self.settled = 0  # All patients before this one are learned, in every trial still held.
        self.agent: Agent | None = None
        if rules.policy is not None:
            self.agent = rules.agent(replicates, child_seed(seed, 2), timing.censoring, SIMULATED_STEPS)
            self.compactable = False  # A policy's own state cannot be cut down to some replicates.

    def advance(self, standing: Standing, number: int) -> Evidence:
        start, everyone = self.enrolled[self.rows], np.arange(len(self.rows))
        if self.timing.calendar:
            self._enrol_until_due(standing, number, start)
        else:
            self._enrol_as_planned(standing, number, start)
        enrolled = self.enrolled[self.rows]
        window, real = _window(start, enrolled)
        self.knowledge.patients += self._counted(self.ledger.arm[self.rows, window], real)
        if self.timing.calendar and self.timing.censoring:
            self.knowledge = self._censored_at(everyone, self.date[self.rows])
            return self._evidence(self.knowledge, everyone)
        window = slice(
            self.settled, int(enrolled.max()) if self.timing.calendar else self.looks.schedule[number]
        )
        due = ~self.learned[self.rows, window]
        if self.timing.calendar:
            due &= self.ledger.resolved[self.rows, window] <= self.date[self.rows, None]
        self._learn(self.knowledge, self.rows, window, due)
        self.learned[self.rows, window] |= due
        self.settled += int(np.append(self.learned[self.rows, window].all(axis=0), False).argmin())
        return self._evidence(self.knowledge, everyone)

    def _enrol_as_planned(self, standing: Standing, number: int, start: Ints) -> None:
        stop = min(self.looks.planned[number], self.size)
        self.enrolled[self.rows], self.date[self.rows] = stop, self.ledger.entry[self.rows, stop - 1]
        self._enrol(standing, number, start, self.enrolled[self.rows])

    def _enrol_until_due(self, standing: Standing, number: int, start: Ints) -> None:
        """The look's date may hang on outcomes, so patients are enrolled on trial until it is past."""
        ledger, rows = self.ledger, self.rows
        if self.looks.dates:
            self.date[rows] = self.looks.dates[number]
            self.enrolled[rows] = (ledger.entry[rows] <= self.looks.dates[number]).sum(axis=1)
            self._enrol(standing, number, start, self.enrolled[rows])
            return
        draft, reached, planned = standing.copy(), start, [0, *self.looks.planned]
        step, agent = planned[number + 1] - planned[number] + 16, self.agent
        if agent is not None:  # What its decisions change.
            self.agent = copy.copy(agent)
            self.agent.pending, self.agent.policy = agent.pending.copy(), copy.deepcopy(agent.policy)
        while True:
            stop = min(int(reached.max()) + step, self.size)
            self._enrol(draft, number, reached, np.full(len(rows), stop))
            date = np.maximum(self._due_date(number, stop), self.date[rows])
            if stop == self.size or (date < ledger.entry[rows, stop]).all():
                break
            reached, step = np.full(len(rows), stop), 2 * step
        self.date[rows] = date
        self.enrolled[rows] = (ledger.entry[rows, :stop] <= date[:, None]).sum(axis=1)
        self.agent = agent
        # Only the patients who really came use up places, or count as a policy's decisions.
        if self.rules.design.allocation.block or agent is not None:
            self._assign(standing, number, *_window(start, self.enrolled[rows]))

    def _due_date(self, number: int, stop: int) -> Floats:
        """When the first `stop` patients give the look its outcomes or events."""
        needed, at = self.looks.schedule[number], (self.rows, slice(stop))
        dates = resolved = self.ledger.resolved[at]
        if self.looks.events:
            events = ~self.ledger.censored[at] if self.timing.censoring else self.ledger.outcome[at] == 1
            dates = np.where(events, resolved, np.inf)
        due = (
            np.partition(dates, needed - 1)[:, needed - 1] if needed <= stop else np.full(len(dates), np.inf)
        )
        return np.minimum(due, resolved.max(axis=1)) if stop == self.size else due

    def _enrol(self, standing: Standing, number: int, start: Ints, stop: Ints) -> None:
        ledger, (window, real) = self.ledger, _window(start, stop)
        if not real.any():
            return
        at = self.rows, window
        arms, chances = self._assign(standing, number, window, real)
        columns: dict[str, Any] = {"arm": arms, "chance": chances, "period": number}
        if self.truth is not None:
            outcomes, censored, waits = self._outcomes(self.truth, window, arms)
            columns |= {"outcome": outcomes, "censored": censored, "resolved": ledger.entry[at] + waits}
        everyone = real.all()
        for name, values in columns.items():
            table = getattr(ledger, name)
            table[at] = values if everyone else np.where(real, values, table[at])

    def _assign(self, standing: Standing, number: int, window: slice, real: Bools) -> tuple[Ints, Floats]:
        at, agent = (self.rows, window), self.agent
        uniforms = self.uniforms[at]
        if agent is None:
            return self.rules.assign(
                standing, uniforms, None if self.ledger.strata is None else self.ledger.strata[at], real
            )
        arms, chances = np.empty(uniforms.shape, dtype=np.int64), np.empty(uniforms.shape)
        shares = standing.shares
        for column, patient in enumerate(range(window.start, window.stop)):
            progress, one = progress_of(self.rules, np.array(patient)), slice(column, column + 1)
            if not column or self.rules.features or not agent.policy.batches(agent):
                context = self.ledger.contexts(self.rules, (self.rows, patient), progress)
                shares = self.rules.policy_shares(standing, agent, context, burn_in=number == 0)
            arms[:, one], chances[:, one] = drawn_arms(shares, uniforms[:, one])
            agent.commit(self.rows, arms[:, column].copy())
        return arms, chances

    def _outcomes(
        self, truth: Truth, window: slice, arms: Ints
    ) -> tuple[Floats, Bools | bool, Floats | float]:
        """Outcomes, which of them are censored, and how long each takes to be known."""
        scenario, rng = truth.scenario, self.rng
        progress = progress_of(self.rules, np.arange(window.start, window.stop))
        covariates = {name: x[self.rows, window] for name, x in self.ledger.covariates.items()}
        outcomes, waits = truth.outcomes(self.rows, arms, progress, covariates, rng)
        if self.timing.censoring:
            limit: Floats | float = self.timing.follow_up
            if scenario.dropout:
                limit = np.minimum(limit, rng.exponential(-1 / math.log1p(-scenario.dropout), arms.shape))
            times = np.minimum(outcomes, limit)
            return times, outcomes > limit, np.nan_to_num(times)
        if scenario.dropout:
            outcomes = np.where(rng.random(arms.shape) < scenario.dropout, np.nan, outcomes)
        if waits is None and scenario.delay:
            waits = drawn(scenario.delay, rng, arms.shape)
        return outcomes, False, 0.0 if waits is None else waits

    def _counted(self, arms: Ints, among: Bools) -> Ints:
        return counted_arms(arms, among, len(self.rules.arms))

    def _learn(
        self, knowledge: Knowledge, rows: Ints, window: slice, due: Bools, dates: Floats | None = None
    ) -> None:
        """Teach `knowledge` of `rows` the outcomes that are `due`, censored at `dates` if given."""
        ledger, lost = self.ledger, due & np.isnan(self.ledger.outcome[rows, window])
        if lost.any():
            knowledge.lost += self._counted(ledger.arm[rows, window], lost)
        owners, patients = marked(due & ~lost, window.start)
        at = rows.take(owners), patients
        feedback = ledger.feedback(self.rules, owners, *at)
        if dates is not None:
            running = ledger.resolved[at] > dates[owners]
            feedback.rewards = np.where(running, dates[owners] - ledger.entry[at], feedback.rewards)
            feedback.censored = feedback.flags() | running
        if len(feedback):
            knowledge.add(feedback, ledger.period[at] if len(knowledge.beliefs) > 1 else None)
            if self.agent is not None and knowledge is self.knowledge:
                self.agent.learn(feedback)

    def _censored_at(self, which: Ints, dates: Floats) -> Knowledge:
        """Times that were censored at an earlier look have grown since, so learning starts afresh."""
        rows, knowledge = (
            self.rows[which],
            self.rules.knowledge(len(which), self.belief_rng, True, SIMULATED_LOOKS),
        )
        knowledge.patients = self.knowledge.patients[which]
        window, real = _window(np.zeros_like(rows), self.enrolled[rows])
        self._learn(knowledge, rows, window, real & (self.ledger.entry[rows, window] < dates[:, None]), dates)
        return knowledge

    def _evidence(self, knowledge: Knowledge, which: Ints, complete: bool = False) -> Evidence:
        rows = self.rows[which]
        evidence = knowledge.evidence(*self.ledger.population(self.rules, rows, self.enrolled[rows]))
        if self.rules.predicts_by_refits:
            known = self.learned[rows] | complete
            evidence.roster = self.ledger.roster(self.rules, rows, self.enrolled[rows], known)
        return evidence

    def followed_up(self, which: Ints) -> Evidence:
        rows = self.rows[which]
        if self.timing.calendar and self.timing.censoring:
            if self.timing.follow_up == math.inf:  # Follow-up with no end of its own ends with the trial.
                return self._evidence(self.knowledge.take(which), which)
            return self._evidence(self._censored_at(which, np.full(len(rows), np.inf)), which)
        knowledge = self.knowledge.take(which)
        window, real = _window(np.minimum(self.settled, self.enrolled[rows]), self.enrolled[rows])
        self._learn(knowledge, rows, window, real & ~self.learned[rows, window])
        return self._evidence(knowledge, which, complete=True)

    def true_means(self, which: Ints) -> Floats:
        assert self.truth is not None
        rows = self.rows[which]
        counts = np.maximum(self.enrolled[rows], 1)
        counts = counts[:1] if (counts == counts[0]).all() else counts
        common = self.rules.design.model.time is not None
        progress = progress_of(self.rules, counts[:, None] - 1 if common else np.arange(counts.max())[None])
        covariates = {name: x[rows, : counts.max()] for name, x in self.ledger.covariates.items()}
        return self.truth.means(rows, progress, covariates, equal_weights(counts))

    def duration(self, which: Ints, closed: Bools) -> Floats:
        """The date of the decision, which waits for every outcome where enrolment `closed` early."""
        rows = self.rows[which]
        if not closed.any():
            return self.date[rows]
        window, real = _window(np.zeros_like(rows), self.enrolled[rows])
        last = self.ledger.resolved[rows, window].max(axis=1, where=real, initial=0.0)
        return np.where(closed, np.maximum(last, self.date[rows]), self.date[rows])


class Recorded(Patients):
    """Patients whose arms and outcomes are already in the ledger: a real trial, taken look by look."""

    def _assign(self, standing: Standing, number: int, window: slice, real: Bools) -> tuple[Ints, Floats]:
        self.agent = None  # No choice is left for a policy to make.
        return self.ledger.arm[self.rows, window], self.ledger.chance[self.rows, window]


def _window(start: Ints, stop: Ints) -> tuple[slice, Bools]:
    """The columns that hold each row's patients from `start` to before `stop`, and which those are."""
    window = slice(int(start.min()), int(stop.max()))
    columns = np.arange(window.start, window.stop)
    if (start == window.start).all() and (stop == window.stop).all():
        return window, np.ones((len(start), len(columns)), dtype=bool)
    return window, (columns >= start[:, None]) & (columns < stop[:, None])
