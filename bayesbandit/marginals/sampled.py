"""Mean rewards known only through draws."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.weights import beating_shares, win_shares
from bayesbandit.marginals.base import Marginals, shortfalls

type Sampler = Callable[[Random, Ints, int], Floats]

_MOST_VALUES = 2**22


class Sampled(Marginals):
    """`sampler(rng, rows, draws)` gives (row, draw, arm). Summaries share one fixed set of `size` draws.

    A subclass defines it as a method: to hold its own bound method would keep it from being freed at once.
    """

    def __init__(self, sampler: Sampler | None, rows: Ints, arms: int, size: int) -> None:
        self._given, self.rows, self.arms, self.size = sampler, rows, arms, size

    def sampler(self, rng: Random, rows: Ints, draws: int) -> Floats:
        assert self._given is not None
        return self._given(rng, rows, draws)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.arms

    def take(self, rows: Ints) -> "Sampled":
        return Sampled(self._given, self.rows[rows], self.arms, self.size)

    def draw(self, rng: Random) -> Floats:
        return np.ascontiguousarray(self.sample(rng, 1)[:, 0])

    def sample(self, rng: Random, draws: int) -> Floats:
        with rng.undone_on_error():  # A model may refuse a context only once its parameters are drawn.
            return self.sampler(rng, self.rows, draws)

    def _fixed_draws(self, rows: Ints) -> Floats:
        return self.sampler(Random(0), self.rows[rows], self.size)

    @cached_property
    def _all_draws(self) -> Floats:
        return self._fixed_draws(np.arange(len(self.rows)))

    def _summarise(self, summary: Callable[[Floats, Ints], Floats]) -> Floats:
        """Apply `summary(draws, rows)` to as many rows at a time as fit in a few megabytes."""
        rows = np.arange(len(self.rows))
        pieces = min(-(-len(rows) * self.size * self.arms // _MOST_VALUES), len(rows))
        if pieces <= 1:
            return summary(self._all_draws, rows)
        return np.concatenate(
            [summary(self._fixed_draws(part), part) for part in np.array_split(rows, pieces)]
        )

    def mean(self) -> Floats:
        return self._summarise(lambda draws, _: draws.mean(axis=1))

    def variance(self) -> Floats:
        return self._summarise(lambda draws, _: draws.var(axis=1))

    def quantile(self, level: float | Floats) -> Floats:
        if not np.ndim(level):
            rank = round(float(level) * (self.size - 1))
            return self._summarise(lambda draws, _: np.partition(draws.mT, rank)[..., rank].copy())
        place = np.rint(np.broadcast_to(level, self.shape) * (self.size - 1)).astype(int)[:, None]
        return self._summarise(
            lambda draws, rows: np.take_along_axis(np.sort(draws, 1), place[rows], 1)[:, 0]
        )

    def prob_best(self, sign: float = 1.0, active: Bools | None = None) -> Floats:
        mask = self._mask(active)

        def shares(draws: Floats, rows: Ints) -> Floats:
            return win_shares(np.ascontiguousarray(draws.mT), sign, mask[rows])

        return self._summarise(shares)

    def prob_exceeds(
        self, reference: Ints, sign: float = 1.0, margin: float = 0.0, active: Bools | None = None
    ) -> Floats:
        def shares(draws: Floats, rows: Ints) -> Floats:
            return beating_shares(
                np.ascontiguousarray(draws.mT), reference[rows].astype(np.int64), sign, margin
            )

        return np.where(self._mask(active, without=reference), self._summarise(shares), np.nan)

    def prob_beyond(self, limit: float, sign: float = 1.0) -> Floats:
        limit -= getattr(self, "level", 0.0)
        return self._summarise(lambda draws, _: (draws > limit if sign > 0 else draws < limit).mean(axis=1))

    def expected_loss(self, sign: float = 1.0, active: Bools | None = None) -> Floats:
        mask = self._mask(active)
        return self._summarise(lambda draws, rows: shortfalls(draws, sign, mask[rows]))

    def prob_within(self, margin: float, active: Bools | None = None) -> Floats:
        mask = self._mask(active)[:, None]

        def shares(draws: Floats, rows: Ints) -> Floats:
            top = draws.max(axis=2, where=mask[rows], initial=-np.inf)
            return (top - draws.min(axis=2, where=mask[rows], initial=np.inf) < margin).mean(axis=1)

        return self._summarise(shares)

    def gap_quantiles(self, reference: Ints, levels: Sequence[float], ratio: bool = False) -> Floats:
        places = np.rint(np.asarray(levels) * (self.size - 1)).astype(int)

        def quantiles(draws: Floats, rows: Ints) -> Floats:
            draws = draws.mT + np.float64(getattr(self, "level", 0.0)) if ratio else draws.mT
            other = draws[np.arange(len(rows)), reference[rows], None]
            with np.errstate(all="ignore"):
                return np.sort(draws / other if ratio else draws - other)[..., places]

        return self._summarise(quantiles)


class Tabled(Sampled):
    """Draws that are held already: `level` plus `table`, which is (row, arm, draw), at these `rows`."""

    def __init__(self, table: Any, level: float, rows: Ints) -> None:
        super().__init__(None, rows, *table.shape[1:])
        self.table, self.level = table, level

    def take(self, rows: Ints) -> "Tabled":
        return Tabled(self.table, self.level, self.rows[rows])

    def sampler(self, rng: Random, rows: Ints, draws: int) -> Floats:
        size = self.size
        picks = rng.permutation(size)[None] if draws == size else rng.integers(size, size=(len(rows), draws))
        return self.table[rows[:, None], :, picks].astype(float) + self.level

    def _summarise(self, summary: Callable[[Floats, Ints], Floats]) -> Floats:
        """Of the table alone, a few rows at a time: comparisons do not need the level."""
        parts = np.array_split(
            np.arange(len(self.rows)),
            max(min(len(self.rows) * self.size * self.arms // 2**17, len(self.rows)), 1),
        )
        whole = (
            len(self.rows) == len(self.table) and (np.diff(self.rows) == 1).all()
        )  # Then no copy is needed.
        own = (slice(part[0], part[-1] + 1) if whole and len(part) else self.rows[part] for part in parts)
        return np.concatenate(
            [summary(self.table[at].mT, part) for at, part in zip(own, parts, strict=True)]
        ).astype(float)

    def mean(self) -> Floats:
        return super().mean() + self.level

    def quantile(self, level: float | Floats) -> Floats:
        return super().quantile(level) + self.level


def summary_draws(rows: int) -> int:
    """How many draws to summarise where more are cheap: many for one row, fewer in a simulation."""
    return 2**16 if rows == 1 else 2**12


@cache
def sobol(dimensions: int, size: int) -> Floats:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, rng=0).random(size) + 2.0**-31


@cache
def sobol_orders(count: int, draws: int) -> Ints:
    """Orders in which sorted samples pair up quasi-randomly. The first leaves its sample as it is."""
    places = (sobol(count, draws) * draws).astype(np.int64)
    return np.ascontiguousarray(places[np.argsort(places[:, 0])].T)
