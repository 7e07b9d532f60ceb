"""Importance sampling block by block, where the posterior is a product once at most one parameter is fixed.

That is so when each arm has parameters of its own. One sample in a block's few coordinates then serves nearly
all cells, where a sample in all the coordinates would serve none. The shared parameter is put on a grid.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesbandit.beliefs.sampling.adaptation import Adapter
from bayesbandit.beliefs.sampling.grids import COARSEST, MARKS, MOST_AT_EDGE, explained, grid_axis
from bayesbandit.beliefs.sampling.mixture import DOF, student_points
from bayesbandit.beliefs.sampling.samples import Means, Sample, exponentiated, levels_of
from bayesbandit.beliefs.sampling.summaries import Summary
from bayesbandit.beliefs.sampling.target import log_prior
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.weights import draw_at_nodes
from bayesbandit.marginals.sampled import sobol_orders

_LARGEST_BLOCK, _PROBES, _PILOTS, _CELLS = 4, 48, 48, 16
_NODES, _MOST_EXPLAINED = 12, 0.5  # Steps so coarse would show in a comparison that the grid decides.
_ONE_WIDE_IN, _WIDER = 8, 4.0  # An arm with next to no data has mass far from where the other cells do.
_SIZES = {1: (2048, 6144, 20480, 65536), _NODES: (768, 2560, 8192)}  # Points at each node, round by round.
_STRETCH = 1.25  # Of each further round, for cells that lie off centre. They then need fewer points.


@dataclass
class Block:
    """Some coordinates, the `rows` of the summary and the `outputs` that they bear on, and a Student-t."""

    coordinates: Ints
    rows: Ints
    outputs: Ints
    centres: Any = None  # (node, coordinate)
    root: Any = None
    tables: dict[int, "Table"] = field(default_factory=dict)


@dataclass
class Table:
    """A block's points at every node, in order of their first mean."""

    points: Floats  # (node, point, coordinate)
    means: Floats  # (output, node, point)
    terms: Any  # (row + 1, node * point): each row's log density, and last the prior's over the proposal's.


@dataclass
class Weighing:
    """Of some cells on one table. The last three are (cell, node)."""

    table: Table
    weights: Any  # (cell, node, point)
    sums: Floats
    log_evidence: Floats
    effective: Floats


@dataclass
class Separable:
    """Gives `draws` of the means of each cell that it can, each block worth `effective` independent ones."""

    adapter: Adapter
    summary: Summary
    effective: int
    draws: int
    means: Means

    @np.errstate(all="ignore")
    def fits(self, pooled: Floats) -> bool:
        """Whether the model separates, from draws of all the cells' posteriors. If so, lay out the blocks."""
        if (found := _separated(self.adapter, self.summary, pooled, self.means)) is None:
            return False
        self.shared, self.blocks = found
        nodes, widths = np.zeros(1), np.ones(1)
        if self.shared:
            nodes, widths = grid_axis(np.quantile(pooled[:, self.shared], MARKS), _NODES)
        self.anchors, self.sizes = np.tile(np.median(pooled, axis=0), (len(nodes), 1)), _SIZES[len(nodes)]
        self.anchors[:, self.shared] = nodes[:, None]
        self.log_priors = log_prior(self.adapter.model, self.anchors)[0]
        self.log_nodes = self.log_priors + np.log(widths)
        self.stretch = 1.0
        pilots = self.adapter.rng.permutation(len(self.summary.errors))[:_PILOTS]
        try:
            for block in self.blocks:
                self._fit(block, pooled, np.ones(len(pooled)))
            # The pooled draws were weighted in all the coordinates at once, and so are rough.
            first = [self._weighed(block, pilots, 0) for block in self.blocks]
            shares = self._shares([own.log_evidence for own in first])
            for block, own in zip(self.blocks, first, strict=True):
                weights = np.einsum("cn,cnp->np", np.nan_to_num(shares / own.sums), own.weights)
                self._fit(block, own.table.points.reshape(weights.size, -1), weights.ravel())
        except np.linalg.LinAlgError:
            return False
        # Where cells differ in their numbers of patients, those that fall short are as often narrow.
        efficiencies = [self._weighed(block, pilots, 0).effective.max(axis=1) for block in self.blocks]
        self.stretch = _STRETCH if np.median(efficiencies) > self.sizes[0] / 6 else 1.0
        return True

    def _fit(self, block: Block, points: Floats, weights: Floats) -> None:
        """By a weighted regression on the shared parameter."""
        mean = (weights := weights / weights.sum()) @ points
        given, gaps = (points - mean)[:, self.shared], (points - mean)[:, block.coordinates]
        slopes = np.linalg.solve((given.T * weights) @ given, (given.T * weights) @ gaps)
        gaps -= given @ slopes
        block.centres = mean[block.coordinates] + (self.anchors - mean)[:, self.shared] @ slopes
        block.root, block.tables = np.linalg.cholesky((gaps.T * weights) @ gaps), {}

    def _table(self, block: Block, size: int, stretch: float) -> Table:
        def placed(noise: Floats, nodes: slice) -> Floats:
            points = self.anchors[nodes].T[..., None].repeat(size, axis=2)
            gaps = stretch * block.root @ noise.T
            points[block.coordinates] = block.centres[nodes].T[..., None] + gaps[:, None]
            return points.transpose(1, 2, 0)

        noise = student_points(len(block.coordinates), size, DOF, self.adapter.rng)
        noise[: size // _ONE_WIDE_IN] *= _WIDER
        if len(block.outputs):
            (middle,) = placed(noise, slice(len(self.anchors) // 2, len(self.anchors) // 2 + 1))
            noise = noise.take(np.argsort(self.means(middle)[:, block.outputs[0]]), axis=0)
        points, own = placed(noise, slice(None)), self.summary.at(block.rows)
        terms, usable = self.adapter.log_terms(own, points.reshape(-1, points.shape[2]))
        terms[-1] -= (self.log_priors[:, None] + _log_proposal(noise)).ravel()
        own.guard(terms, floored=True)
        means = self.means(usable).T[block.outputs].reshape(-1, *points.shape[:2])
        return Table(points, np.ascontiguousarray(means), (terms - levels_of(terms)).astype(np.float32))

    def _weighed(self, block: Block, cells: Ints, turn: int) -> Weighing:
        if turn not in block.tables:
            stretch = self.stretch**turn
            block.tables[turn] = self._table(block, int(self.sizes[turn] / stretch) // 64 * 64, stretch)
        table, shape = block.tables[turn], (len(cells), len(self.anchors))
        counts = np.ones((len(cells), len(table.terms)), dtype=np.float32)
        counts[:, :-1] = self.summary.weights[cells][:, block.rows]
        weights, *totals = exponentiated((counts @ table.terms).reshape(-1, table.points.shape[1]))
        tops, sums, effective = (x.reshape(shape) for x in totals)
        return Weighing(table, weights.reshape(*shape, -1), sums, tops + np.log(sums), effective)

    def _shares(self, log_evidence: list[Floats]) -> Floats:
        """Each cell's posterior on the nodes."""
        logs = sum(log_evidence) + self.log_nodes
        shares = np.exp(np.fmax(logs - np.fmax.reduce(logs, axis=1, keepdims=True), -np.inf))
        return shares / shares.sum(axis=1, keepdims=True)

    def samples(self, wanted: Ints) -> Generator[Sample, None, Ints]:
        """Returns the cells left."""
        due, served = wanted[self.summary.errors[wanted] < self.adapter.most_error], [wanted[:0]]
        for start in range(0, len(due), _CELLS):
            if sample := self._served(due[start : start + _CELLS]):
                served.append(sample.cells)
                yield sample
            if 2 * sum(map(len, served)) < start:
                break
        return np.setdiff1d(wanted, np.concatenate(served))

    @np.errstate(all="ignore")
    def _served(self, cells: Ints) -> Sample | None:
        """A block that falls short in a cell is weighed again on a larger table."""
        rng, rounds = self.adapter.rng, list[tuple[int, Ints, Weighing]]()
        evidence, sizes = np.zeros((2, len(self.blocks), len(cells), len(self.anchors)))
        reached, latest = np.zeros(evidence.shape[:2]), np.zeros(evidence.shape[:2], dtype=np.int64)
        for turn in range(len(self.sizes)):
            for number in np.flatnonzero((reached < self.effective).any(axis=1)).tolist():
                short = np.flatnonzero(reached[number] < self.effective)
                own = self._weighed(self.blocks[number], cells[short], turn)
                evidence[number, short], sizes[number, short] = own.log_evidence, own.effective
                latest[number, short] = len(rounds)
                rounds.append((number, short, own))
            shares = self._shares(list(evidence))
            reached = 1 / np.where(shares < 1e-9, 0, shares**2 / sizes).sum(axis=2)
        good = (reached >= self.effective).all(axis=0)
        if self.shared:
            good &= (shares[:, [0, -1]].sum(axis=1) < MOST_AT_EDGE) & ((shares**2).sum(axis=1) < COARSEST)
        if not (count := int(good.sum())):
            return None
        ends = np.zeros((count, len(self.anchors) + 1), dtype=np.int64)
        ends[:, 1:] = np.minimum(
            shares[good].cumsum(axis=1) * self.draws + rng.random((count, 1)), self.draws
        )
        ends[:, -1], orders = self.draws, sobol_orders(len(self.blocks) + 1, self.draws)[1:]
        means = np.empty((self.adapter.model.outputs, count, self.draws))
        for place, (number, short, own) in enumerate(rounds):
            targets = np.where(good & (latest[number] == place), good.cumsum() - 1, -1)[short]
            noise = orders[number], rng.random(own.sums.shape), rng.integers(self.draws, size=len(short))
            outputs = self.blocks[number].outputs
            draw_at_nodes(own.weights, own.sums, own.table.means, targets, ends, *noise, outputs, means)
        picks = np.tile(np.arange(self.draws, dtype=np.int32), (count, 1))
        return Sample(
            cells[good], means.transpose(1, 2, 0), picks, reached[:, good].min(axis=0), of_means=True
        )


def _log_proposal(noise: Floats) -> Floats:
    squares, size = np.einsum("pc,pc->p", noise, noise) / DOF, noise.shape[1]
    narrow, wide = ((1 + squares / x**2) ** (-(DOF + size) / 2) / x**size for x in (1.0, _WIDER))
    return np.log((_ONE_WIDE_IN - 1) * narrow + wide)


def _separated(
    adapter: Adapter, summary: Summary, pooled: Floats, means: Means
) -> tuple[list[int], list[Block]] | None:
    """Any shared coordinate, and the blocks. They are found by swapping coordinates between pairs of draws:
    those that bear on one row or one mean, or interact in the prior, belong together.
    """
    size, (first, second) = pooled.shape[1], np.split(pooled[: 2 * _PROBES], 2)
    swaps = np.vstack([np.zeros(size), np.eye(size)]) > 0
    points, rows = np.where(swaps[:, None], second, first).reshape(-1, size), len(summary.rows)
    terms = np.vstack([means(points).T, adapter.log_terms(summary, points)[0]]).reshape(-1, size + 1, _PROBES)
    bears = (terms[:-1, 1:] != terms[:-1, :1]).any(axis=2)  # (mean or row, coordinate)
    linked, (left, right) = bears.T @ bears, np.triu_indices(size, 1)
    both = log_prior(adapter.model, np.where((swaps[1 + left] | swaps[1 + right])[:, None], second, first))[0]
    alone = terms[-1, 1 + left] + terms[-1, 1 + right] - terms[-1, 0]
    linked[left, right] |= ~np.isclose(both, alone, rtol=1e-11, atol=1e-9).all(axis=1)
    for shared in [[], *([i] for i in range(size))]:
        free = np.setdiff1d(np.arange(size), shared)
        count, labels = connected_components(linked[np.ix_(free, free)], directed=False)
        if count < 2 or np.bincount(labels).max() > _LARGEST_BLOCK:
            continue
        # With one coordinate in each block, Gaussians are quicker.
        if shared and (count == len(free) or explained(pooled, shared, means(pooled)) > _MOST_EXPLAINED):
            return None
        of_outputs, of_rows = np.split(labels[bears[:, free].argmax(axis=1)], [len(bears) - rows])
        return shared, [
            Block(free[labels == k], np.flatnonzero(of_rows == k), np.flatnonzero(of_outputs == k))
            for k in range(count)
        ]
    return None
