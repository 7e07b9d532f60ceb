"""A block of simulated trials, the loop over its looks, and its fast form: sufficient statistics."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.arms.quantities import Quantity
from bayesbandit.beliefs import SIMULATED_LOOKS
from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.counts import binomial, multinomials
from bayesbandit.kernels.random import Random
from bayesbandit.outcomes import Ordinal
from bayesbandit.trials.interim import InterimData, InterimPosterior
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.state import TrialState
from bayesbandit.trials.step import LookResult, step
from bayesbandit.trials.truths.base import ANYONE, Population, Truth


class Cohort(ABC):
    """`rows` numbers the replicates that are still held; `which` always counts among those."""

    rows: Ints
    interim: InterimData
    truth: Truth | None
    compactable = True  # Whether finished trials can be let go.

    @abstractmethod
    def advance(self, state: TrialState, number: int) -> tuple[TrialState, InterimPosterior]:
        """Enrol patients until look `number`, and give the state and the posterior that it meets."""

    @abstractmethod
    def followed_up(self, which: Ints, closed: Bools) -> InterimPosterior:
        """What these trials will know once their patients are followed up; some `closed` enrolment early."""

    def population(self, which: Ints) -> Population:
        return ANYONE

    def true_values(self, quantity: Quantity, which: Ints) -> Floats:
        assert self.truth is not None
        return self.truth.true_values(quantity, self.rows[which], self.population(which))

    def keep(self, which: Ints) -> None:
        self.rows, self.interim = self.rows[which], self.interim.take(which)


class Taken(NamedTuple):
    """One look at the trials that a cohort holds, of which those `running` had not ended before it."""

    after: TrialState
    look: LookResult
    running: Ints
    ending: Ints


def look_loop(
    rules: Rules,
    cohort: Cohort,
    rng: Random,
    last: Ints | None = None,
    start: tuple[TrialState, int] | None = None,
) -> Iterator[Taken]:
    """Each look in turn from any `start`, until every trial is over or has had its own `last` look."""
    (state, first), done = start or (rules.start(len(cohort.rows)), 0), np.zeros(len(cohort.rows), dtype=bool)
    for number in range(first, rules.design.looks.count):
        state, posterior = cohort.advance(state, number)
        state, look = step(rules, state, number, posterior, rng)
        ending = ~done & (state.over if last is None else state.over | (last[cohort.rows] == number))
        yield Taken(state, look, np.flatnonzero(~done), np.flatnonzero(ending))
        del posterior, look  # Their draws are large, and the next look's can take their place.
        done |= ending
        if done.all():
            return
        if cohort.compactable and done.any():
            going = np.flatnonzero(~done)
            cohort.keep(going)
            state, done = state.take(going), done[going]


@dataclass
class _Segment:
    """The patients up to number `end` since the last cut; arrays cover the whole block."""

    end: int
    period: int
    table: Floats  # The lost, the count and the outcomes' statistics, each (replicate, arm).


class Summaries(Cohort):
    """Draws each arm's sufficient statistics between the cuts at `outcomes` and `randomised`.

    That is exact where patients are assigned independently and their outcomes are identically distributed.
    """

    truth: Truth

    def __init__(self, rules: Rules, truth: Truth, replicates: int, rng: Random) -> None:
        self.truth, self.rng, self.looks = truth, rng, rules.design.looks
        self.rows, self.interim = (
            np.arange(replicates),
            InterimData(rules, replicates, rng, False, SIMULATED_LOOKS),
        )
        self.replicates, self.enrolled = replicates, 0
        self.cuts = deque(sorted({*self.looks.schedule, *self.looks.planned}))
        self.waiting: deque[_Segment] = deque()

    def advance(self, state: TrialState, number: int) -> tuple[TrialState, InterimPosterior]:
        seen, dropout = self.looks.schedule[number], self.truth.scenario.dropout
        while self.waiting and self.waiting[0].end <= seen:
            segment = self.waiting.popleft()
            _learn(self.interim, segment.table[:, self.rows], segment.period)
        while self.enrolled < self.looks.planned[number]:
            end = self.cuts.popleft()
            patients, self.enrolled = multinomials(self.rng.stream, end - self.enrolled, state.shares), end
            self.interim.patients += patients
            lost = binomial(self.rng.stream, patients, dropout) if np.any(dropout) else 0
            drawn = (lost, patients - lost, *self.truth.summaries(self.rows, patients - lost, self.rng))
            if end <= seen:
                _learn(self.interim, drawn, number)
            else:
                self.waiting.append(
                    _Segment(end, number, np.zeros((len(drawn), self.replicates, patients.shape[1])))
                )
                for plane, values in zip(self.waiting[-1].table, drawn, strict=True):
                    plane[self.rows] = values
        return state, self.interim.posterior()

    def followed_up(self, which: Ints, closed: Bools) -> InterimPosterior:
        interim = self.interim.take(which)
        for segment in self.waiting:
            _learn(interim, segment.table[:, self.rows[which]], segment.period)
        return interim.posterior()


def _learn(interim: InterimData, planes: Any, period: int) -> None:
    lost, count, *statistics = planes
    interim.lost += np.asarray(lost, dtype=np.int64)
    if isinstance(interim.model.outcome, Ordinal):
        interim.add_levels(np.stack(statistics, axis=-1), period)
    elif interim.model.summable:
        interim.add_summaries(count, statistics[0], statistics[1], period)
    else:  # Binary, with no closed form.
        interim.add_levels(np.stack([count - statistics[0], statistics[0]], axis=-1), period)
