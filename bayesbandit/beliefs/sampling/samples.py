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
class Sample:
    cells: Ints
    points: Floats  # (cell or 1, point, coordinate)
    picks: Any  # (cell, draw), among the points
    effective: Floats
    pooled: Floats | None = None  # Draws of all the cells that are being fitted, in a random order.
    # Where each cell's points are a smooth image of a normal sample: `stencil`, given its last two arguments.
    stencils: Callable[[int, tuple[float, ...]], Stencil] | None = None
    of_means: bool = False  # The points are the `Means` themselves.

    def drawn(self) -> Floats:
        """(cell, draw, coordinate)."""
        return self.points[np.arange(len(self.cells))[:, None] % len(self.points), self.picks]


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
