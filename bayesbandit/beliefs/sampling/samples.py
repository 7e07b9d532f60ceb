"""Equally weighted draws of many cells, and how they come from weighted points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.beliefs.sampling.stencils import Stencil
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.weights import exponentiate, resample_all

IMPOSSIBLE, POSSIBLE = -1e30, -1e20  # Unlike -inf, the first can be multiplied by a count of 0.

type Means = Callable[[Floats], Floats]
"""Of points: the mean rewards that the draws are wanted for, as (point, output)."""


@dataclass
class Image:
    """Each cell's points as a smooth image of one normal sample, which are placed only if they are needed."""

    stencil: Callable[[int, tuple[float, ...]], Stencil]  # `stencils.stencil`, given its last two arguments.
    placed: Callable[[Ints], Floats]  # All the points of some of a sample's cells.


@dataclass
class Sample:
    cells: Ints
    points: Floats  # (cell or 1, point, coordinate)
    picks: Any  # (cell, draw), among the points
    effective: Floats
    pooled: Floats | None = None  # Draws of all the cells that are being fitted, in a random order.
    image: Image | None = None  # With one, `points` has only those of the smallest stencil.
    of_means: bool = False  # The points are the `Means` themselves.

    def drawn(self) -> Floats:
        """(cell, draw, coordinate)."""
        return self.points[np.arange(len(self.cells))[:, None] % len(self.points), self.picks]


def pieces(cells: Ints, points: int) -> list[Ints]:
    """Of cells with so many `points` each, few enough to stay in the processor's cache."""
    step = max(2**15 // points, 1)
    return [cells[start : start + step] for start in range(0, len(cells), step)]


def levels_of(terms: Floats) -> Floats:
    """Of each row. Single precision is enough for what is left once they are taken out."""
    middle = np.median(terms[:, ::16], axis=1, keepdims=True)
    return np.where(middle > POSSIBLE, middle, 0.0)


@np.errstate(invalid="ignore", over="ignore")
def exponentiated(log_weights: Any) -> tuple[Any, Any, Floats, Floats]:
    """Each row's weights over its largest, the log of that, their sum, and its effective sample size.

    NaN means impossible.
    """
    top, weights = np.fmax.reduce(log_weights, axis=1), np.empty(log_weights.shape, dtype=np.float32)
    sums, squares = exponentiate(np.ascontiguousarray(log_weights), top, weights)
    return weights, top, sums, np.where((top > POSSIBLE) & (top < np.inf), sums**2 / squares, 0.0)


def weighed(
    log_weights: Any, effective: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Ints, Any]:
    """Each row's effective sample size, the rows where that reaches `effective`, and their draws."""
    weights, _, sums, reached = exponentiated(log_weights)
    good = np.flatnonzero(reached >= effective)
    picks = np.empty((len(good), draws), dtype=np.int32)
    resample_all(weights, good, sums, rng.random(len(good)), picks)
    return reached, good, picks
