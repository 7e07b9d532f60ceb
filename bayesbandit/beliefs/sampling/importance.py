"""Importance sampling of many cells' posteriors at once.

Cells of one scenario have similar posteriors, so one sample serves most: with their data as weights on shared
rows, all their log weights are one matrix product. Each cell is judged by its own effective sample size, and
one that falls short gets a Student-t of its own, and then a mixture. With many parameters one sample serves
fewer, and `Separable`, `Nested` and `basket_samples` take their share before it grows large.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from bayesbandit.beliefs.likelihood import Likelihood
from bayesbandit.beliefs.sampling.adaptation import PROBES, Adapter, clipped
from bayesbandit.beliefs.sampling.baskets import basket_samples
from bayesbandit.beliefs.sampling.mixture import DOF, Pieces, student_points
from bayesbandit.beliefs.sampling.nested import BROAD, Nested
from bayesbandit.beliefs.sampling.proposals import Proposal
from bayesbandit.beliefs.sampling.samples import Means, Sample, levels_of, weighed
from bayesbandit.beliefs.sampling.separable import Separable
from bayesbandit.beliefs.sampling.shapes import Hierarchy
from bayesbandit.beliefs.sampling.summaries import Summary
from bayesbandit.beliefs.sampling.target import log_prior
from bayesbandit.beliefs.sampling.tempering import effective_share, normalised
from bayesbandit.checks import Floats, Ints

_MOST_SHARED, _PIECE = 2**17, 2**17
# Shares of the shared points that a typical cell finds effective: enough to go first, and to be tried at all.
_SHARING_PAYS, _SHARING_HELPS = 0.15, 0.06
_BASKETS_PAY = 0.03  # Their draws are dear, but so is a cell that is left alone with discrete parameters.
_STUCK = 0.006  # A share so small suggests that the proposal has shrunk before reaching the posteriors.
# Costs are in nominal seconds: of a cell that is served by Gaussians, and of laying out their grid.
_BY_GAUSSIANS, _LAYING_OUT = 5e-5, 0.08
_FEW_LEFT = 24  # Cells too few to pay for a grid of Gaussians.
_WITNESSES = 16  # Each cell's best shared points, which show a mode that its own Student-t has left.
_OWN_SIZES = (0.5, 1.6, 2.2, 4, 10, 25)  # Points for each effective draw wanted, try by try.


class _Shared:
    """A growing sample from one proposal, with the `Adapter.terms` of a summary at its points."""

    def __init__(self, adapter: Adapter, summary: Summary, proposal: Proposal, means: Means | None) -> None:
        self.adapter, self.summary, self.proposal, self.means = adapter, summary, proposal, means
        self.weights = np.column_stack([summary.weights, np.ones(len(summary.weights))]).astype(np.float32)
        self.efficiency = np.ones(len(summary.errors))  # Of each cell, as last measured.
        self.points, self.keys = np.zeros((0, adapter.space.size)), np.zeros(0)
        self.table, self.levels = np.zeros((self.weights.shape[1], 0), dtype=np.float32), np.zeros(0)
        self.cost_of_point = 1e-8 * (3 * adapter.space.size + len(summary.rows))

    def cost_alone(self, effective: int) -> float:
        """Of a cell that no cheaper route serves."""
        if self.adapter.space.discrete:
            return 0.02
        return (20 if self.adapter.shape.hierarchy else 3) * effective * self.cost_of_point

    def grow(self, size: int) -> None:
        if size <= len(self.points):
            return
        points, tables, keys = [self.points], [self.table], [self.keys]
        for start in range(len(self.points), size, 8192):
            points.append(self.proposal.draw(min(size - start, 8192), self.adapter.rng))
            terms, usable = self.adapter.terms(self.summary, points[-1], self.proposal)
            self.levels = self.levels if start else levels_of(terms)
            tables.append((terms - self.levels).astype(np.float32))
            keys.append(
                _contrast(self.means(usable)) if self.means else np.arange(start, start + terms.shape[1])
            )
        order = np.argsort(unsorted := np.concatenate(keys))
        self.points, self.keys = np.vstack(points).take(order, axis=0), unsorted[order]
        self.table = np.hstack(tables).take(order, axis=1)

    def weighed(self, places: Ints, effective: int, draws: int) -> tuple[Floats, Any]:
        """These cells' effective sample sizes, and the draws of those that reach `effective`."""
        step = max(_PIECE // len(self.points), len(self.table) // 2, 4)  # Each product reads the whole table.
        parts = [
            weighed(
                self.weights[places[start : start + step]] @ self.table, effective, draws, self.adapter.rng
            )
            for start in range(0, max(len(places), 1), step)
        ]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[2] for part in parts])

    def starts(self, places: Ints, hierarchy: Hierarchy | None) -> tuple[Pieces, Floats, Floats]:
        """A Student-t for each of these cells from its best points, its log volume, and the very best."""
        some, size = slice(None, None, max(len(self.points) // 2**14, 1)), self.points.shape[1]
        points, table = self.points[some], np.ascontiguousarray(self.table[:, some])
        points, units = hierarchy.residuals(points) if hierarchy else (points, np.zeros(len(points)))
        kept, fits, volumes, witnesses = min(48 * size, len(points)), [], [], []
        for part in np.array_split(self.weights[places], -(-len(places) // 16)):
            log_weights = part @ table
            best = np.argpartition(log_weights, (-kept, -_WITNESSES), axis=1)[:, -kept:]
            weights = clipped(np.take_along_axis(log_weights, best, 1).astype(float), 4 * size + 8)
            fits.append(
                Pieces.fitted(np.clip(points[best], -1e100, 1e100), weights, 1 / (weights**2).sum(axis=1))
            )
            volumes.append(fits[-1].log_volumes() + (weights * np.nan_to_num(units[best])).sum(axis=1))
            witnesses.append(np.clip(points[best[:, -_WITNESSES:]], -1e100, 1e100))
        return Pieces.joined(fits), np.concatenate(volumes), np.concatenate(witnesses)


@np.errstate(invalid="ignore")
def _contrast(means: Floats) -> Floats:
    return means[:, -1] - means[:, 0] if means.shape[1] > 1 else means[:, 0]


@dataclass
class Importance:
    """Gives `draws` of each cell that are worth `effective` independent ones, or lists the cell as `failed`.

    Draws that are wanted only for their `means` are stratified along those, and may lie on a grid.
    """

    adapter: Adapter
    effective: int
    draws: int
    means: Means | None = None

    def __post_init__(self) -> None:
        self.failed: list[int] = []
        self.covering: Proposal | None = None  # The proposal that was tuned to all the cells.

    def samples(
        self, start: Proposal | None, careful: Callable[[], Proposal | None] | None
    ) -> Iterator[Sample]:
        """A `careful` start, which is slower to find, takes the place of one that leads nowhere."""
        adapter, space, cells = self.adapter, self.adapter.space, np.arange(self.adapter.cells)
        proposal, efficiency = adapter.tuned(start, cells, 6)
        if careful and np.median(efficiency) < _STUCK and (other := careful()):
            proposal, efficiency = adapter.tuned(start := other, cells, 6)
        self.covering = proposal
        for turn in range(3):
            if turn:
                proposal = adapter.tuned(proposal, cells, 6)[0]
            if proposal is None:
                break
            summary = adapter.summary(cells, adapter.probes(proposal))
            shared, left = _Shared(adapter, summary, proposal, self.means), np.arange(len(cells))
            if not turn and self.means:
                left = yield from self._by_structure(shared, float(np.median(efficiency)), self.means)
            tried, alone = len(left), shared.cost_alone(self.effective)
            left = yield from self._from_shared(cells, left, shared, alone)
            cells, mostly = cells[left], 2 * len(left) < tried
            if not len(cells):
                return
            # Another shared sample must pay for its tuning, and the last must have served its share.
            if len(cells) * alone < 0.1 or not mostly or turn == 2:
                if not space.discrete:
                    cells = yield from self._apart(cells, left, shared)
                break
        for cell in cells.tolist():
            yield from self.alone(np.array([cell]), start)

    def _by_structure(
        self, shared: _Shared, efficiency: float, means: Means
    ) -> Generator[Sample, None, Ints]:
        """The routes that are quicker than a large shared sample, in turn. Returns the cells left."""
        adapter, summary, cells = self.adapter, shared.summary, np.arange(self.adapter.cells)
        if not adapter.space.discrete and np.isfinite(summary.errors).any():
            cells = yield from self._smooth(shared, efficiency, means)
        if len(cells) and efficiency < (_SHARING_PAYS if adapter.space.discrete else _BASKETS_PAY):
            cells = yield from basket_samples(adapter, summary, cells, self.effective, self.draws)
        return cells

    def _smooth(self, shared: _Shared, efficiency: float, means: Means) -> Generator[Sample, None, Ints]:
        """Block by block if the model separates; from a small shared sample; and then by Gaussians."""
        adapter, summary, proposal = self.adapter, shared.summary, shared.proposal
        cells = everyone = np.arange(adapter.cells)

        @cache
        def explored() -> tuple[Floats, Floats, Floats]:
            broad = proposal.draw(BROAD, adapter.rng)
            ratios = adapter.terms(summary, broad, proposal)[0]
            return broad, ratios, adapter.pooled_draws(summary, broad, ratios)

        if (plain := adapter.model.context_example is None) and efficiency < _SHARING_PAYS:
            # Comparing blocks averages over both samples, so each can be smaller.
            separable = Separable(adapter, summary, self.effective // 2, self.draws, means)
            if separable.fits(explored()[2]):
                cells = yield from separable.samples(cells)
                if len(cells) < _FEW_LEFT:
                    return cells
        # Averaging over contexts makes each shared point dearer.
        if efficiency >= (_SHARING_HELPS if plain else _SHARING_PAYS):
            by_gaussians = _BY_GAUSSIANS + 200 * shared.cost_of_point
            cells = yield from self._from_shared(everyone, cells, shared, by_gaussians)
            if len(cells) * shared.cost_alone(self.effective) < _LAYING_OUT:
                return cells
        broad, ratios, pooled = explored()
        nested = Nested(adapter, summary, self.effective, self.draws, proposal, pooled)
        return (yield from nested.samples(cells, broad, ratios, means))

    def _from_shared(
        self, cells: Ints, places: Ints, shared: _Shared, alone: float
    ) -> Generator[Sample, None, Ints]:
        """Double the sample while that pays, and serve the `cells` at these `places` from the least that will
        do. `alone` is what a cell costs otherwise. Returns the places left.
        """
        if not len(places):
            return places
        efficiency, left = shared.efficiency, np.isin(np.arange(len(cells)), places)
        usable, point = shared.summary.errors < self.adapter.most_error, shared.cost_of_point
        size = max(1 << int(2.5 * self.effective).bit_length(), len(shared.points))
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
                if 4 * usable[places].sum() < len(places):  # The cells still start from these points.
                    shared.grow(max(size, 2**14))
                return np.flatnonzero(left)
            size *= 2

    def _apart(self, cells: Ints, places: Ints, shared: _Shared) -> Generator[Sample, None, Ints]:
        """Each cell by a Student-t in the parametrisation that suits it better. Returns the cells left."""
        frames = [None, hierarchy] if (hierarchy := self.adapter.shape.hierarchy) else [None]
        starts, volumes, witnesses = zip(*(shared.starts(places, frame) for frame in frames), strict=True)
        left, informed = (
            [cells[:0]],
            bool(np.median(shared.efficiency[places]) * 2**14 > 8 * shared.points.shape[1]),
        )
        for number, (frame, pieces) in enumerate(zip(frames, starts, strict=True)):
            if len(own := np.flatnonzero(np.argmin(volumes, axis=0) == number)):
                left.append(
                    (
                        yield from self._by_students(
                            cells[own], pieces.take(own), witnesses[number][own], frame, informed
                        )
                    )
                )
        return np.sort(np.concatenate(left))

    def _by_students(
        self, cells: Ints, pieces: Pieces, witnesses: Floats, hierarchy: Hierarchy | None, informed: bool
    ) -> Generator[Sample, None, Ints]:
        """Refit each cell's piece and enlarge its sample until that will do. Returns the cells left."""
        adapter, rng, size, left = self.adapter, self.adapter.rng, self.adapter.space.size, [cells[:0]]
        for factor in _OWN_SIZES[informed:]:
            at = rng.integers(len(cells), size=PROBES)
            probes = pieces.centres[at] + 1.2 * np.matvec(
                pieces.roots[at], student_points(size, PROBES, DOF, rng)
            )
            summary = adapter.summary(cells, hierarchy.points(probes)[0] if hierarchy else probes)
            likelihood, count = adapter.likelihood(cells, summary), int(factor * self.effective)
            refits, again = [], []
            for part in np.array_split(
                np.arange(len(cells)), min(-(-len(cells) * count // 2**14), len(cells))
            ):
                held, points, log_weights = self._drawn(
                    pieces.take(part), witnesses[part], part, count, likelihood, hierarchy
                )
                reached, good, picks = weighed(log_weights, self.effective, self.draws, rng)
                if len(good):
                    yield Sample(cells[part[good]], points[good], picks, reached[good])
                possible = reached > 0
                left.append(cells[part[~possible]])
                if len(short := np.flatnonzero(possible & (reached < self.effective))):
                    wide = clipped(log_weights[short], 4 * size + 8)
                    refits.append(Pieces.fitted(held[short], wide, 1 / (wide**2).sum(axis=1)))
                    again.append(part[short])
            if not refits:
                return np.concatenate(left)
            kept = np.concatenate(again)
            cells, witnesses, pieces = cells[kept], witnesses[kept], Pieces.joined(refits)
        return np.concatenate([*left, cells])

    @np.errstate(invalid="ignore", over="ignore")
    def _drawn(
        self,
        pieces: Pieces,
        witnesses: Floats,
        places: Ints,
        count: int,
        likelihood: Likelihood,
        hierarchy: Hierarchy | None,
    ) -> tuple[Floats, Floats, Floats]:
        """Each piece's points, in its own parametrisation and in the model's, and their log weights.

        None has any weight if one of the `witnesses` would outweigh them all.
        """
        space = self.adapter.space
        noise = student_points(space.size, count, DOF, self.adapter.rng)
        points = held = np.hstack([pieces.centres[:, None] + noise @ pieces.roots.mT, witnesses])
        distances = (((witnesses - pieces.centres[:, None]) @ pieces.inverses.mT) ** 2).sum(axis=2)
        proposed = np.hstack([pieces.log_kernels((noise**2).sum(axis=1)), pieces.log_kernels(distances)])
        if hierarchy:
            points, volumes = hierarchy.points(held.reshape(-1, space.size))
            points, proposed = (
                points.reshape(held.shape),
                proposed - np.nan_to_num(volumes).reshape(proposed.shape),
            )
        prior, usable = log_prior(space.model, points)
        own, others = np.split(prior + likelihood(space.values(usable), places) - proposed, [count], axis=1)
        settled = effective_share(normalised(own)) * count >= self.effective
        own[settled & (others.max(axis=1) > own.max(axis=1) + np.log(count))] = -np.inf
        return held[:, :count], points[:, :count], own

    def alone(self, cell: Ints, start: Proposal | None) -> Iterator[Sample]:
        """From a mixture of the cell's own."""
        adapter = self.adapter
        proposal, (efficiency,) = adapter.tuned(start, cell, 8)
        if proposal is not None and efficiency > 0.01:
            likelihood = adapter.likelihood(cell, adapter.summary(cell, adapter.probes(proposal)))
            for size in (1.3, 4):
                points = proposal.draw(int(size * self.effective / efficiency), adapter.rng)
                prior, usable = log_prior(adapter.model, points[None])
                (posterior,) = prior + likelihood(adapter.space.values(usable), np.zeros(1, dtype=np.int64))
                log_weights = (posterior - proposal.log_density(points))[None]
                reached, good, picks = weighed(log_weights, self.effective, self.draws, adapter.rng)
                if len(good):
                    yield Sample(cell, points[None], picks, reached)
                    return
        self.failed.append(int(cell[0]))
