"""Importance sampling of many cells' posteriors at once.

Cells of one scenario have similar posteriors, so one sample serves most: with their data as weights on shared
rows, all their log weights are one matrix product. Each cell is judged by its own effective sample size, and
one that falls short gets a Student-t of its own, and then a mixture.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.arms.model import Values
from bayesbandit.beliefs.likelihood import Likelihood
from bayesbandit.beliefs.sampling.adaptation import MOST_ERROR, POSSIBLE, PROBES, Adapter, clipped
from bayesbandit.beliefs.sampling.mixture import DOF, Pieces, student_points
from bayesbandit.beliefs.sampling.proposals import Proposal
from bayesbandit.beliefs.sampling.shapes import Hierarchy
from bayesbandit.beliefs.sampling.summaries import Summary
from bayesbandit.beliefs.sampling.target import log_prior
from bayesbandit.beliefs.sampling.tempering import effective_share, normalised
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.weights import resample_all, resampled, sums_and_squares

_MOST_SHARED, _PIECE = 2**17, 2**17
_OWN_SIZES = (0.5, 1.6, 2.2, 4, 10, 25)  # Points for each effective draw wanted, try by try.


@dataclass
class Sample:
    """Equally weighted draws of some `cells`."""

    cells: Ints
    points: Floats  # (cell or 1, point, coordinate)
    picks: Any  # (cell, draw), among the points
    effective: Floats

    def drawn(self) -> Floats:
        """(cell, draw, coordinate)."""
        return self.points[np.arange(len(self.cells))[:, None] % len(self.points), self.picks]


class _Shared:
    """A growing sample from one proposal, with the `Adapter.terms` of a summary at its points."""

    def __init__(self, adapter: Adapter, summary: Summary, proposal: Proposal, key: Any) -> None:
        self.adapter, self.summary, self.proposal, self.key = adapter, summary, proposal, key
        self.weights = np.column_stack([summary.weights, np.ones(len(summary.weights))]).astype(np.float32)
        self.efficiency = np.ones(len(summary.errors))  # Of each cell, as last measured.
        self.points, self.keys = np.zeros((0, adapter.space.size)), np.zeros(0)
        self.table, self.levels = np.zeros((self.weights.shape[1], 0), dtype=np.float32), np.zeros(0)

    def grow(self, size: int) -> None:
        points, tables, keys = [self.points], [self.table], [self.keys]
        for start in range(len(self.points), size, 8192):
            points.append(self.proposal.draw(min(size - start, 8192), self.adapter.rng))
            terms, values = self.adapter.terms(self.summary, points[-1], self.proposal)
            if not start:  # Single precision is enough for what is left once each row's level is taken out.
                middle = np.median(terms[:, ::16], axis=1, keepdims=True)
                self.levels = np.where(middle > POSSIBLE, middle, 0.0)
            tables.append((terms - self.levels).astype(np.float32))
            keys.append(self.key(values) if self.key else np.arange(start, start + terms.shape[1]))
        order = np.argsort(unsorted := np.concatenate(keys))
        self.points, self.keys = np.vstack(points).take(order, axis=0), unsorted[order]
        self.table = np.hstack(tables).take(order, axis=1)

    def weighed(self, places: Ints, effective: int, draws: int) -> tuple[Floats, Any]:
        """These cells' effective sample sizes, and the draws of those that reach `effective`."""
        reached, picks, served = np.zeros(len(places)), np.empty((len(places), draws), dtype=np.int32), 0
        step, rng = max(_PIECE // len(self.points), 4), self.adapter.rng
        for start in range(0, len(places), step):
            own = self.weights[places[start : start + step]] @ self.table
            own -= (top := own.max(axis=1, keepdims=True))
            sums, squares = sums_and_squares(np.exp(np.maximum(own, -40, out=own), out=own))
            reached[start : start + step] = sizes = sums**2 / squares * (top[:, 0] > POSSIBLE)
            good = np.flatnonzero(sizes >= effective)
            resample_all(own, good, sums, rng.random(len(good)), picks[served : served + len(good)])
            served += len(good)
        return reached, picks[:served]

    def starts(self, places: Ints, hierarchy: Hierarchy | None) -> tuple[Pieces, Floats]:
        """A Student-t for each of these cells, from its best points, and the log volume that it takes up."""
        some, size = slice(None, None, max(len(self.points) // 2**14, 1)), self.points.shape[1]
        points, table = self.points[some], np.ascontiguousarray(self.table[:, some])
        points, units = hierarchy.residuals(points) if hierarchy else (points, np.zeros(len(points)))
        kept, fits, volumes = min(48 * size, len(points)), [], []
        for part in np.array_split(self.weights[places], -(-len(places) // 16)):
            log_weights = part @ table
            best = np.argpartition(log_weights, -kept, axis=1)[:, -kept:]
            weights = clipped(np.take_along_axis(log_weights, best, 1).astype(float), 4 * size + 8)
            fits.append(
                Pieces.fitted(np.clip(points[best], -1e100, 1e100), weights, 1 / (weights**2).sum(axis=1))
            )
            volumes.append(fits[-1].log_volumes() + (weights * np.nan_to_num(units[best])).sum(axis=1))
        return Pieces.joined(fits), np.concatenate(volumes)


@dataclass
class Importance:
    """Gives `draws` of each cell that are worth `effective` independent ones, or lists the cell as `failed`.

    Shared points are put in order of any `key`, so that the draws are stratified along it.
    """

    adapter: Adapter
    effective: int
    draws: int
    key: Callable[[Values], Floats] | None = None

    def __post_init__(self) -> None:
        self.failed: list[int] = []

    def samples(self, start: Proposal | None = None) -> Iterator[Sample]:
        adapter, space = self.adapter, self.adapter.space
        proposal = start = start or adapter.explored(4)
        cells = np.arange(adapter.cells)
        for turn in range(3):
            if (proposal := adapter.tuned(proposal, cells, 6)[0]) is None:
                break
            summary = adapter.summary(
                [g.of(cells) for g in adapter.groups], len(cells), adapter.probes(proposal)
            )
            shared = _Shared(adapter, summary, proposal, self.key)
            # In nominal seconds: what a point costs, and what a cell does if shared points fail it.
            point = 1e-8 * (3 * space.size + len(summary.rows))
            alone = (
                0.02 if space.discrete else (20 if adapter.shape.hierarchy else 3) * self.effective * point
            )
            left = yield from self._from_shared(cells, shared, point, alone)
            cells, mostly = cells[left], 2 * len(left) < len(cells)
            if not len(cells):
                return
            # Another shared sample must pay for its tuning, and the last must have served its share.
            if len(cells) * alone < 0.1 or not mostly or turn == 2:
                if not space.discrete:
                    cells = yield from self._apart(cells, left, shared)
                break
        for cell in cells.tolist():
            yield from self.alone(np.array([cell]), start)

    def _from_shared(
        self, cells: Ints, shared: _Shared, point: float, alone: float
    ) -> Generator[Sample, None, Ints]:
        """Double the sample while that pays, and serve each cell from the least that will do.

        Returns the places of the cells left.
        """
        efficiency, left = shared.efficiency, np.ones(len(cells), dtype=bool)
        usable, size = shared.summary.errors < MOST_ERROR, 1 << int(2.5 * self.effective).bit_length()
        while True:
            shared.grow(size)
            due = np.flatnonzero(left & usable & (efficiency * size >= self.effective))
            reached, picks = shared.weighed(due, self.effective, self.draws)
            efficiency[due], served = reached / size, reached >= self.effective
            left[due[served]] = False
            if served.any():
                yield Sample(cells[due[served]], shared.points[None], picks, reached[served])
            # Further doublings pay if the cells that they will serve would cost more alone.
            sizes, waiting = size * 2 ** np.arange(1, 6), efficiency[left & usable]
            gains = (waiting * sizes[:, None] >= self.effective).sum(axis=1) * (alone - 2e-9 * sizes)
            if 2 * size > _MOST_SHARED or not (gains > 2 * point * (sizes - size)).any():
                if 4 * usable.sum() < len(cells):  # The cells still start from these points.
                    shared.grow(max(size, 2**14))
                return np.flatnonzero(left)
            size *= 2

    def _apart(self, cells: Ints, places: Ints, shared: _Shared) -> Generator[Sample, None, Ints]:
        """Each cell by a Student-t in the parametrisation that suits it better. Returns the cells left."""
        frames = [None, hierarchy] if (hierarchy := self.adapter.shape.hierarchy) else [None]
        starts, volumes = zip(*(shared.starts(places, frame) for frame in frames), strict=True)
        left, informed = (
            [cells[:0]],
            bool(np.median(shared.efficiency[places]) * 2**14 > 8 * shared.points.shape[1]),
        )
        for number, (frame, pieces) in enumerate(zip(frames, starts, strict=True)):
            if len(own := np.flatnonzero(np.argmin(volumes, axis=0) == number)):
                left.append((yield from self._by_students(cells[own], pieces.take(own), frame, informed)))
        return np.sort(np.concatenate(left))

    def _by_students(
        self, cells: Ints, pieces: Pieces, hierarchy: Hierarchy | None, informed: bool
    ) -> Generator[Sample, None, Ints]:
        """Refit each cell's piece and enlarge its sample until that will do. Returns the cells left."""
        adapter, rng, size, left = self.adapter, self.adapter.rng, self.adapter.space.size, [cells[:0]]
        for factor in _OWN_SIZES[informed:]:
            at, groups = rng.integers(len(cells), size=PROBES), [group.of(cells) for group in adapter.groups]
            probes = pieces.centres[at] + 1.2 * np.matvec(
                pieces.roots[at], student_points(size, PROBES, DOF, rng)
            )
            summary = adapter.summary(
                groups, len(cells), hierarchy.points(probes)[0] if hierarchy else probes
            )
            likelihood, count = adapter.likelihood(groups, summary), int(factor * self.effective)
            refits, again = [], []
            for part in np.array_split(
                np.arange(len(cells)), min(-(-len(cells) * count // 2**14), len(cells))
            ):
                held, points, log_weights = self._drawn(pieces.take(part), part, count, likelihood, hierarchy)
                possible = np.isfinite(log_weights.max(axis=1))
                weights = normalised(np.where(possible[:, None], log_weights, 0.0))
                reached = possible * count * effective_share(weights)
                if len(good := np.flatnonzero(reached >= self.effective)):
                    picks = np.empty((len(good), self.draws), dtype=np.int32)
                    resample_all(
                        weights.astype(np.float32), good, np.ones(len(part)), rng.random(len(good)), picks
                    )
                    yield Sample(cells[part[good]], points[good], picks, reached[good])
                left.append(cells[part[~possible]])
                if len(short := np.flatnonzero(possible & (reached < self.effective))):
                    wide = clipped(log_weights[short], 4 * size + 8)
                    refits.append(Pieces.fitted(held[short], wide, 1 / (wide**2).sum(axis=1)))
                    again.append(cells[part[short]])
            if not refits:
                return np.concatenate(left)
            cells, pieces = np.concatenate(again), Pieces.joined(refits)
        return np.concatenate([*left, cells])

    def _drawn(
        self, pieces: Pieces, places: Ints, count: int, likelihood: Likelihood, hierarchy: Hierarchy | None
    ) -> tuple[Floats, Floats, Floats]:
        """Each piece's points, in its own parametrisation and in the model's, and their log weights."""
        space = self.adapter.space
        noise = student_points(space.size, count, DOF, self.adapter.rng)
        points = held = pieces.centres[:, None] + noise @ pieces.roots.mT
        proposed = pieces.log_kernels((noise**2).sum(axis=1))
        if hierarchy:
            points, volumes = hierarchy.points(held.reshape(-1, space.size))
            points, proposed = (
                points.reshape(held.shape),
                proposed - np.nan_to_num(volumes).reshape(-1, count),
            )
        prior, usable = log_prior(space.model, points)
        return held, points, prior + likelihood(space.values(usable), places) - proposed

    def alone(self, cell: Ints, start: Proposal | None) -> Iterator[Sample]:
        """From a mixture of the cell's own."""
        adapter = self.adapter
        proposal, (efficiency,) = adapter.tuned(start, cell, 8)
        if proposal is not None and efficiency > 0.01:
            groups = [group.of(cell) for group in adapter.groups]
            likelihood = adapter.likelihood(groups, adapter.summary(groups, 1, adapter.probes(proposal)))
            for size in (1.3, 4):
                points = proposal.draw(int(size * self.effective / efficiency), adapter.rng)
                prior, usable = log_prior(adapter.model, points[None])
                (posterior,) = prior + likelihood(adapter.space.values(usable), np.zeros(1, dtype=np.int64))
                weights = normalised(posterior - proposal.log_density(points))
                if (reached := len(points) * effective_share(weights)) >= self.effective:
                    picks = resampled(weights, self.draws, adapter.rng)[None].astype(np.int32)
                    yield Sample(cell, points[None], picks, np.array([reached]))
                    return
        self.failed.append(int(cell[0]))
