"""The patients of a block of simulated trials, and the fast form of them: sufficient statistics."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.beliefs import SIMULATED_LOOKS
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.counts import binomial, multinomials
from bayesbandit.kernels.random import Random
from bayesbandit.trials.decisions.evidence import Evidence, Knowledge
from bayesbandit.trials.decisions.rules import Rules
from bayesbandit.trials.decisions.standing import Standing
from bayesbandit.trials.simulation.truths import Truth


class Cohort(ABC):
    """`rows` numbers the replicates that are still held; `which` always counts among those."""

    rows: Ints
    knowledge: Knowledge
    compactable = True  # Whether finished trials can be let go.

    @abstractmethod
    def advance(self, standing: Standing, number: int) -> Evidence:
        """Enrol patients until look `number`, and give what is known at it."""

    @abstractmethod
    def followed_up(self, which: Ints) -> Evidence:
        """What these trials will know once every patient enrolled so far has been followed up."""

    @abstractmethod
    def true_means(self, which: Ints) -> Floats: ...

    def keep(self, which: Ints) -> None:
        self.rows, self.knowledge = self.rows[which], self.knowledge.take(which)


@dataclass
class _Segment:
    """The patients up to number `end` since the last cut; arrays cover the whole block."""

    end: int
    period: int
    table: Floats  # (lost, count, total, squares), each (replicate, arm)


class Summaries(Cohort):
    """Draws each arm's count, total and squares between the cuts at `outcomes` and `randomised`.

    That is exact where patients are assigned independently and their outcomes are identically distributed.
    """

    def __init__(self, rules: Rules, truth: Truth, replicates: int, rng: Random) -> None:
        self.truth, self.rng, self.looks = truth, rng, rules.design.looks
        self.rows, self.knowledge = (
            np.arange(replicates),
            rules.knowledge(replicates, rng, accuracy=SIMULATED_LOOKS),
        )
        self.replicates, self.enrolled = replicates, 0
        self.cuts = deque(sorted({*self.looks.schedule, *self.looks.planned}))
        self.waiting: deque[_Segment] = deque()

    def advance(self, standing: Standing, number: int) -> Evidence:
        seen, dropout = self.looks.schedule[number], self.truth.scenario.dropout
        while self.waiting and self.waiting[0].end <= seen:
            segment = self.waiting.popleft()
            _learn(self.knowledge, segment.table[:, self.rows], segment.period)
        while self.enrolled < self.looks.planned[number]:
            end = self.cuts.popleft()
            patients, self.enrolled = multinomials(self.rng.stream, end - self.enrolled, standing.shares), end
            self.knowledge.patients += patients
            lost = binomial(self.rng.stream, patients, dropout) if dropout else 0
            drawn = (lost, patients - lost, *self.truth.summaries(self.rows, patients - lost, self.rng))
            if end <= seen:
                _learn(self.knowledge, drawn, number)
            else:
                self.waiting.append(_Segment(end, number, np.zeros((4, self.replicates, patients.shape[1]))))
                for plane, values in zip(self.waiting[-1].table, drawn, strict=True):
                    plane[self.rows] = values
        return self.knowledge.evidence()

    def followed_up(self, which: Ints) -> Evidence:
        knowledge = self.knowledge.take(which)
        for segment in self.waiting:
            _learn(knowledge, segment.table[:, self.rows[which]], segment.period)
        return knowledge.evidence()

    def true_means(self, which: Ints) -> Floats:
        return self.truth.means(self.rows[which], np.zeros((1, 1)), {}, np.ones((1, 1)))


def _learn(knowledge: Knowledge, planes: Any, period: int) -> None:
    lost, count, total, squares = planes
    knowledge.lost += np.asarray(lost, dtype=np.int64)
    knowledge.add_summaries(count, total, squares, period)
