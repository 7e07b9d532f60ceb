"""Many cells' sums of a function over their own rows, as weights on a few rows that all cells share.

Equal rows are counted. Otherwise the function, as a table of rows by likely parameter values, has a low
numerical rank, so a skeleton of a few rows and points reproduces it (Goreinov, Tyrtyshnikov and Zamarashkin
1997). The weights are then sufficient statistics, found by evaluating each row at the skeleton's points.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesbandit.arms.model import Values
from bayesbandit.beliefs.likelihood import CONTEXT, KIND, OUTPUT, REPEATS, REWARD
from bayesbandit.beliefs.records import runs
from bayesbandit.beliefs.sampling.samples import IMPOSSIBLE
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.summaries import (
    extreme_rows,
    owner_sums,
    skeleton,
    sorted_by_kind,
    spread_over_nodes,
)

type Function = Callable[[Values, Floats], Floats]
"""Of parameter values and rows of one output and kind; it gives (row, point)."""

_FEW_ROWS, _MOST_NODES, _MOST_RANK = 16, 512, 100
_ROWS_TO_SPREAD = 80  # In a cell. Fewer are sooner evaluated one by one.
_TRAINING_ROWS = 4  # For each probe.
_TRAINING_CELLS, _CHECKS = 12, 6
_LEAST_FALL = 15.0  # Where a real row is this much less likely than at the probes, no cell has mass.
_EXACT, _FAILED = 1e-7, 5.0
_PIECE = 2**15


@dataclass
class Summary:
    rows: Floats
    weights: Floats  # (cell, row)
    errors: Floats  # How far each cell's sum is off, from one check point to another.
    floors: Floats | None = None  # Where a row is below its own, a skeleton may show false peaks.

    def of(self, cells: Ints) -> "Summary":
        return Summary(self.rows, self.weights[cells], self.errors[cells], self.floors)

    def at(self, rows: Ints) -> "Summary":
        floors = None if self.floors is None else self.floors[rows]
        return Summary(self.rows[rows], self.weights[:, rows], self.errors, floors)

    def guard(self, table: Floats, floored: bool) -> None:
        """Rid `table`, (row + 1, point), of infinities, and rule out points where a skeleton is blind."""
        broken = np.zeros(table.shape[1], dtype=bool)
        if floored and self.floors is not None and np.isfinite(self.floors).any():
            broken = (table[:-1] < self.floors[:, None]).any(axis=0)
        if not (fine := np.abs(table) < -IMPOSSIBLE).all():
            table[~fine] = IMPOSSIBLE
            broken |= ~fine[:-1][(self.weights < 0).any(axis=0)].all(axis=0)
        table[:-1, broken], table[-1, broken] = 0.0, IMPOSSIBLE

    @classmethod
    def joined(cls, parts: list["Summary"], cells: int, width: int) -> "Summary":
        rows = np.vstack([np.zeros((0, width)), *(part.rows for part in parts)])
        weights = np.hstack([np.zeros((cells, 0)), *(part.weights for part in parts)])
        errors = np.sqrt(sum((part.errors**2 for part in parts), np.zeros(cells)))
        floors = [np.full(len(part.rows), -np.inf) if part.floors is None else part.floors for part in parts]
        return cls(rows, weights, errors, np.concatenate([np.zeros(0), *floors]))


class Group:
    """The rows of one output and one kind, in order of their `owners`."""

    def __init__(self, owners: Ints, rows: Floats, cells: int) -> None:
        self.owners, self.rows, self.cells = owners, rows, cells

    def of(self, cells: Ints) -> "Group":
        """For some of the cells, which are in rising order."""
        if len(cells) == self.cells:
            return self
        starts, ends = np.searchsorted(self.owners, [cells, cells + 1])
        owners = np.repeat(np.arange(len(cells)), ends - starts)
        return Group(owners, self.rows.take(runs(starts, ends - starts), axis=0), len(cells))

    @cached_property
    def counted(self) -> tuple[Floats, Floats, bool] | None:
        """Shared rows, each cell's count of them, and whether that is exact. None if the rows are too varied.

        Where cells are long, rewards with no context are spread over the nearest two of a fine set of nodes.
        """
        plain, rows = self.rows.shape[1] == CONTEXT, self.rows
        if not len(rows):
            return rows, np.zeros((self.cells, 0)), True
        spreading_pays = plain and len(rows) > _ROWS_TO_SPREAD * self.cells
        if not spreading_pays and len(np.unique(_keys(rows[:4096]))) > _MOST_NODES:
            return None
        keys = np.ascontiguousarray(rows[:, REWARD]) if plain else _keys(rows)
        ordered = np.sort(keys)
        changes = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
        nodes = ordered[np.append(0, changes)]
        if not (exact := len(nodes) <= _MOST_NODES):
            if not spreading_pays:
                return None
            # Nodes crowd into the tails. An atom's neighbours are nodes too, since its density is no limit.
            ranks = (
                (len(nodes) - 1) * (1 + np.tanh(np.linspace(-1, 1, _MOST_NODES) * np.log(len(nodes)) / 2)) / 2
            )
            atoms = np.flatnonzero(np.diff(changes, prepend=0, append=len(keys)) > len(keys) / 200)
            places = np.concatenate([np.rint(ranks), atoms - 1, atoms, atoms + 1, [0, len(nodes) - 1]])
            nodes = nodes[np.unique(places.clip(0, len(nodes) - 1).astype(np.int64))]
        repeats = np.ascontiguousarray(rows[:, REPEATS])
        counts, examples = spread_over_nodes(self.owners, keys, repeats, nodes, self.cells)
        return rows[examples], counts, exact

    @property
    def few(self) -> bool:
        return self.counted is not None and len(self.counted[0]) <= _FEW_ROWS

    def thinned(self, most: int, rng: np.random.Generator) -> Summary:
        """About `most` rows in all, at their own weights: a wider posterior, in about the right place."""
        if self.few:
            return self.summary(lambda *_: np.zeros(0), {}, 0.0)
        kept = np.sort(rng.permutation(len(self.rows))[:most])
        weights = np.zeros((self.cells, len(kept)))
        weights[self.owners[kept], np.arange(len(kept))] = self.rows[kept, REPEATS]
        return Summary(self.rows[kept], weights, np.zeros(self.cells))

    def summary(self, function: Function, probes: Values, tolerance: float, relative: bool = True) -> Summary:
        """Accurate to about `tolerance` among points like the `probes`, of which the last few check it.

        A `relative` one is so up to a constant for each cell, which is all that a log likelihood needs.
        """
        found = self._summary(function, probes, tolerance, relative)
        failed = np.isfinite(found.errors) & (found.errors > _FAILED * tolerance)
        if 4 * failed.sum() > self.cells and len(found.rows) < _MOST_RANK:
            # One check point out in a tail fails many cells. It becomes one to learn from.
            turned = {name: np.roll(x, _CHECKS + 1, axis=0) for name, x in probes.items()}
            return self._summary(function, turned, tolerance, relative)
        return found

    def _summary(self, function: Function, probes: Values, tolerance: float, relative: bool) -> Summary:
        counted = self.counted
        if counted is not None and counted[2] and (self.few or len(counted[0]) * self.cells <= 400):
            return Summary(counted[0], counted[1], np.zeros(self.cells))
        rows, mixing = self._training(_TRAINING_ROWS * len(next(iter(probes.values()))))
        table = evaluated(function, probes, rows)
        usable = np.flatnonzero(np.isfinite(table).all(axis=0))
        if (
            len(usable) < 0.9 * table.shape[1]
        ):  # The rewards bound the parameters, which nothing smooth shows.
            if counted is not None:
                return Summary(*counted[:2], np.full(self.cells, 0.0 if counted[2] else np.inf))
            return replace(
                self.thinned(_MOST_RANK, np.random.default_rng(0)), errors=np.full(self.cells, np.inf)
            )
        base, fitted, checks = usable[0], usable[1:-_CHECKS], usable[-_CHECKS:]
        table = table - relative * (levels := table[:, [base]])
        # Far points have little weight, and need only the same relative accuracy.
        sizes = np.nan_to_num(np.abs(table).mean(axis=0), nan=np.inf)
        typical = np.median(np.unique(sizes[usable]))  # Many points may share an atom.
        scales = np.minimum(np.divide(2 * typical, sizes, out=np.ones(len(sizes)), where=sizes > 0), 1.0) ** 2
        across = table.T[fitted] * scales[fitted, None]
        kept, points = skeleton(across, across @ mixing.T, mixing, tolerance, _MOST_RANK)
        columns = np.concatenate([[base], fitted[points], checks])
        sums = self._sums(function, {name: x[columns] for name, x in probes.items()})
        sums, core = sums[:, 1:] - relative * sums[:, :1], table[kept][:, columns[1:]]
        weights = np.nan_to_num(sums[:, :-_CHECKS] @ np.linalg.inv(core[:, :-_CHECKS]), posinf=0, neginf=0)
        misses = (weights @ core[:, -_CHECKS:] - sums[:, -_CHECKS:]) * scales[checks]
        misses -= relative * misses.mean(axis=1, keepdims=True)
        errors = np.nan_to_num(np.sqrt((misses**2).mean(axis=1)), nan=np.inf)
        low, high = np.quantile(table[kept][:, usable] + relative * levels[kept], [0.05, 0.95], axis=1)
        reach = _LEAST_FALL + 3 * (high - low) if errors.max() > _EXACT else np.inf
        return Summary(rows[kept], weights, errors, low - reach)

    def _training(self, most: int) -> tuple[Floats, Floats]:
        """Rows to learn the skeleton from, and their weights in a few cells, by which it is judged."""
        if self.counted is not None:
            rows, counts, _ = self.counted
            return rows, counts[np.argsort(-np.bincount(self.owners))[: 2 * _TRAINING_CELLS]]
        places = np.arange(min(len(self.rows), most))
        _, owners = np.unique(self.owners[places], return_inverse=True)
        mixing = np.zeros((owners[-1] + 1, len(places)))
        mixing[owners, places] = self.rows[places, REPEATS]
        mixing *= np.sqrt(np.bincount(self.owners).max() / np.bincount(owners).max())
        extremes = np.unique(extreme_rows(self.rows))
        return self.rows[np.append(places, extremes)], np.pad(mixing, ((0, 0), (0, len(extremes))))

    @np.errstate(invalid="ignore")
    def _sums(self, function: Function, values: Values) -> Floats:
        """(cell, point)."""
        if self.counted is not None:
            return self.counted[1] @ evaluated(function, values, self.counted[0])
        sums = np.zeros((self.cells, len(next(iter(values.values())))))
        step = max(_PIECE // sums.shape[1], 1)
        for start in range(0, len(self.rows), step):
            rows = self.rows[start : start + step]
            table = np.require(function(values, rows).T, float, ["C", "W"])
            owner_sums(sums, self.owners[start : start + step], rows[:, REPEATS].copy(), table)
        return sums


def _keys(rows: Floats) -> Floats:
    """A random projection, which tells rows apart far faster than sorting them does."""
    keys, mix = np.zeros(len(rows)), 1 + np.random.default_rng(0).random(len(rows.T))
    for column in (REWARD, *range(CONTEXT, rows.shape[1])):
        keys += (rows[:, column] - rows[0, column]) * (mix[column] / (np.ptp(rows[:, column]) or 1))
    return keys


def grouped(owners: Ints, places: Ints, rows: Floats, cells: int, outputs: int) -> list[Group]:
    """Of the `rows` at these `places`, whose `owners` must be in order."""
    own, table, starts = sorted_by_kind(owners, places, rows, KIND, OUTPUT, outputs)
    return [Group(own[a:b], table[a:b], cells) for a, b in pairwise(starts.tolist()) if a < b]


def crossed(values: Values, rows: Floats) -> tuple[Values, Floats, bool]:
    """With axes that broadcast to (row, point) or, if True comes last, the reverse: the longer is last."""
    if len(rows) > len(next(iter(values.values()))):
        return {name: x[:, None] for name, x in values.items()}, np.asfortranarray(rows)[None], True
    return {name: x[None] for name, x in values.items()}, rows[:, None], False


def evaluated(function: Function, values: Values, rows: Floats, out: Floats | None = None) -> Floats:
    """(row, point), in pieces that stay in the processor's cache."""
    count = len(next(iter(values.values())))
    table, across = np.empty((len(rows), count)) if out is None else out, min(count, 4096)
    step = max(_PIECE // across, 1)
    for first in range(0, count, across):
        some = {name: x[first : first + across] for name, x in values.items()}
        for start in range(0, len(rows), step):
            table[start : start + step, first : first + across] = function(some, rows[start : start + step])
    return table
