"""The observations that a belief without a closed form has to keep."""

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.forgetting import fade_records, strike_records
from bayesbandit.kernels.weights import order_by_owner

LEAST_WEIGHT = 1e-5  # A fading row is dropped below this, so that memory stays bounded.


class Records:
    """Rows of numbers for each cell, in order of arrival. A dropped row belongs to cell number `cells`."""

    def __init__(self, cells: int, width: int) -> None:
        self.cells = cells
        self.rows = np.empty((16, width))
        self._cells = np.empty(16, dtype=np.int64)
        self._size = 0

    def add(self, cells: Ints, rows: Floats) -> None:
        if self._size + len(cells) > len(self.rows):
            kept = np.flatnonzero(self._cells[: self._size] < self.cells)
            self._size, old = len(kept), (self.rows.take(kept, axis=0), self._cells[kept])
            self.rows = np.zeros((len(kept) + max(len(kept), len(cells)), self.rows.shape[1]))
            self._cells = np.zeros(len(self.rows), dtype=np.int64)
            self.rows[: len(kept)], self._cells[: len(kept)] = old
        start, self._size = self._size, self._size + len(cells)
        self.rows[start : self._size], self._cells[start : self._size] = rows, cells

    def forget_last(self, count: int) -> None:
        self._size -= count

    def fade(self, factor: float, cells: Ints, first: int, weight: int) -> Floats:
        """Scale columns `first` to `weight` of these cells' rows. Returns each cell's lost weight."""
        factors = np.ones(self.cells + 1)
        factors[cells] = factor
        return fade_records(self.rows, self._cells[: self._size], factors, first, weight, LEAST_WEIGHT)

    def remove(self, cells: Ints, rows: Floats, first: int = 0) -> Floats:
        """Drop, and return, the oldest rows that agree with these from column `first` on."""
        keys = np.arange(first, rows.shape[1])
        return self.rows[strike_records(self.rows, self._cells[: self._size], self.cells, cells, rows, keys)]

    def _sorted(self, cells: Ints) -> tuple[Ints, Ints]:
        """Where the rows of `cells` are, cell by cell, and how many each has."""
        order, starts = order_by_owner(self._cells[: self._size], self.cells + 1)
        counts = starts[cells + 1] - starts[cells]
        if len(cells) == self.cells and (np.diff(cells) == 1).all():
            return order[: starts[-2]], counts
        return order[runs(starts[cells], counts)], counts

    def places(self, cells: Ints) -> list[Ints]:
        """For each of `cells`, where its rows are."""
        places, counts = self._sorted(cells)
        return np.split(places, counts.cumsum())[:-1]

    def located(self, cells: Ints) -> tuple[Ints, Ints]:
        """For each row of `cells`, its cell's position among them, and where it is."""
        places, counts = self._sorted(cells)
        return np.repeat(np.arange(len(cells)), counts), places

    def of(self, cells: Ints) -> tuple[Ints, Floats]:
        """The same with the rows themselves."""
        owners, places = self.located(cells)
        return owners, self.rows.take(places, axis=0)

    def take(self, cells: Ints) -> "Records":
        taken = Records(len(cells), self.rows.shape[1])
        taken.add(*self.of(cells))
        return taken


def runs(starts: Ints, counts: Ints) -> Ints:
    """So many numbers from each start on, one run after another."""
    return np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
