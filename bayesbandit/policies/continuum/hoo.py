"""Hierarchical optimistic optimisation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.actions.points import Points
from bayesbandit.beliefs import Feedback
from bayesbandit.checks import Floats, Ints, flag, real_number, whole_number
from bayesbandit.kernels.random import Random
from bayesbandit.policies.continuum import kernels
from bayesbandit.policies.continuum.base import CellPolicy
from bayesbandit.policies.continuum.kernels import CENTRE, CONFIDENCE, SCALE, SEEN, TOTAL
from bayesbandit.policies.kernels import noise_sd
from bayesbandit.policies.lotteries import Lottery, Procedure
from bayesbandit.policies.policy import setting
from bayesbandit.policies.view import View

_MOST_HALVINGS = 30  # Of one coordinate.
_DRIFT = 0.1  # How far, in scales, the rewards' mean or sd may move before stored B-values follow.


@dataclass
class HOO(CellPolicy):
    """Optimism down a tree of ever smaller cells, which grows by one at each decision (Bubeck et al. 2011).

    A cell at depth h, with T of the n pulls, has U = mean + scale (sqrt(2 log n / T) + nu rho^h) and
    B = min(U, the greater B of its halves). A cell outside the tree has an infinite B. Each decision follows
    the greater B until it leaves the tree, and plays the centre of that cell. Cells are halved along each of
    the d dimensions in turn, and `rho` defaults to 2^(-1/d), which suits a Lipschitz mean. On a simplex, the
    dimensions are the fractions that each part takes of what is left. `scale` defaults to the sd of all
    rewards so far; the paper's is 1, for rewards from 0 to 1. That sd falls as play settles, which would end
    the search for a second peak, so it is kept to at least `floor` times the greatest that it has been. For a
    mean that is known to have one peak, `floor=0` costs less.

    That takes time in proportion to n at each decision. With a horizon, unless `truncated=False`, n is the
    horizon and the tree stops at depth ceil((log(n) / 2 + log nu) / log(1 / rho)), so a decision updates one
    path only. An estimated scale is then renewed when it has moved by 10%. Past the horizon, n doubles.

    Pending pulls count towards T, and a cell that has only those takes the overall mean. Data from elsewhere
    count, and grow the tree, as decisions do. The formulas agree with PyXAB's; the paper could not be opened.
    """

    nu: float = setting(2.0, real_number, 1e-100, 1e100)
    rho: float | None = setting(None, real_number, 1e-9, 1 - 1e-9)
    scale: float | None = setting(None, real_number, 1e-100, 1e100)
    horizon: int | None = setting(None, whole_number, 1)
    truncated: bool = setting(True, flag)
    floor: float = setting(0.7, real_number, 0, 1)

    def _diameters(self, space: Points, planned: int | None) -> Floats:
        """nu rho^h at each depth that the tree may have."""
        rho, deepest = self.rho or 2 ** (-1 / space.dimensions), _MOST_HALVINGS * space.dimensions
        if planned:
            depth = (math.log(planned) / 2 + math.log(self.nu)) / -math.log(rho)
            deepest = min(max(math.ceil(depth - 1e-9), 1), deepest)
        return self.nu * rho ** np.arange(deepest + 1)

    def floats(self, arms: Any, horizon: int) -> int:
        depths = len(self._diameters(arms, (self.horizon or horizon) if self.truncated else None))
        return 16 * min(horizon, 2**depths)

    def start(self, agent: View) -> None:
        super().start(agent)
        self._planned = (self.horizon or agent.horizon) if self.truncated else None
        self._widths = self._diameters(agent.of(Points), self._planned)
        self._links = np.zeros((agent.replicates, 16, 4), dtype=np.int64)
        self._sums, self._rule = np.zeros((agent.replicates, 16, 4)), np.zeros((agent.replicates, 3))
        self._sizes, self._swept = np.ones(agent.replicates, dtype=np.int64), False
        self._widest = np.zeros(agent.replicates)

    def centre_and_scale(self, agent: View) -> tuple[Floats, Floats]:
        centre, scale = super().centre_and_scale(agent)
        return centre, np.maximum(scale, self.floor * self._widest)

    def learn(self, agent: View, feedback: Feedback) -> None:
        if self.scale is None:
            self._widest = np.maximum(self._widest, noise_sd(agent.tally.table)[:, 0])
        super().learn(agent, feedback)

    def _tree(self) -> tuple[Ints, Floats, Ints, Floats, Floats]:
        return self._links, self._sums, self._sizes, self._rule, self._widths

    def count(self, agent: View, rows: Ints, points: Floats, amounts: Floats, decided: Ints | None) -> None:
        space, steps = agent.of(Points), decided
        if steps is None:  # The agent has counted a new decision already.
            steps = agent.step - (amounts[:, 2] > 0).astype(np.int64)
            if (needed := int(self._sizes.max() + np.bincount(rows).max())) > self._links.shape[1]:
                room = ((0, 0), (0, needed), (0, 0))
                self._links, self._sums = np.pad(self._links, room), np.pad(self._sums, room)
        unit = np.ascontiguousarray(space.to_cube(points))
        kernels.credit(*self._tree(), rows, unit, amounts, steps, decided is None)
        self._swept = False
        if self._planned:
            self._renew(agent)

    def _renew(self, agent: View) -> None:
        """Sweep the truncated trees whose rule has changed."""
        assert self._planned
        if agent.step > self._planned:
            self._planned *= 2
            self._widths = self._diameters(agent.of(Points), self._planned)
        rule = np.empty_like(self._rule)
        rule[:, CENTRE], rule[:, SCALE] = self.centre_and_scale(agent)
        rule[:, CONFIDENCE] = 2 * math.log(max(self._planned, 2))
        change = np.abs(rule - self._rule)
        stale = (change[:, :CONFIDENCE].max(axis=1) > _DRIFT * rule[:, SCALE]) | (change[:, CONFIDENCE] > 0)
        if stale.any():
            self._rule[stale] = rule[stale]
            kernels.sweep(*self._tree(), np.flatnonzero(stale))

    def propose(self, agent: View) -> Lottery:
        if not (self._planned or self._swept):
            self._rule[:, CENTRE], self._rule[:, SCALE] = self.centre_and_scale(agent)
            self._rule[:, CONFIDENCE] = 2 * np.log(np.maximum(agent.pulls()[:, 0], 1))
            kernels.sweep(*self._tree(), np.arange(agent.replicates))
            self._swept = True
        space, deepest = agent.of(Points), len(self._widths) - 1

        def run(rng: Random) -> Floats:
            unit = rng.random((agent.replicates, space.dimensions))
            return space.from_cube(kernels.descend(self._links, self._sums, deepest, unit)[0])

        def chance(points: Floats) -> Floats:
            unit = np.ascontiguousarray(space.to_cube(points))
            centres, chances = kernels.descend(self._links, self._sums, deepest, unit)
            return chances * (space.from_cube(centres) == points).all(axis=1)

        return Procedure(agent.replicates, run, chance)

    def best_points(self, agent: View) -> Floats:
        """Follow the half with the better mean less one standard error, as far as there are rewards."""
        space, sums = agent.of(Points), self._sums
        rows, scale = np.arange(agent.replicates), self.centre_and_scale(agent)[1]
        unit, nodes = np.full((agent.replicates, space.dimensions), 0.5), np.zeros_like(rows)
        for depth in range(len(self._widths) - 1):
            halves = self._links[rows, nodes, :2]
            seen, total = (sums[rows[:, None], halves, field] for field in (SEEN, TOTAL))
            known, counts = (halves > 0) & (seen > 0), np.maximum(seen, 1)
            side = np.where(known, total / counts - scale[rows, None] / np.sqrt(counts), -np.inf).argmax(
                axis=1
            )
            onwards = known.any(axis=1)
            rows, side = rows[onwards], side[onwards]
            nodes = halves[onwards, side]
            unit[rows, depth % space.dimensions] += (side - 0.5) * 0.5 ** (1 + depth // space.dimensions)
        return space.from_cube(unit)
