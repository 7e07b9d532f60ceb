"""Comparisons of finite mixtures, as weighted sums of comparisons between their components.

The `variables` of mixtures are (plane, component, row, arm), with the weights as a last plane. A point mass
is a normal variable whose sd is 0.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from bayesbandit.checks import Bools, Floats
from bayesbandit.kernels import quadrature as q

_MOST_COMBINATIONS = 512  # More cost as much as tabulating each row's distribution functions.
_NEGLIGIBLE = 1e-9
_POINT_WIDTH = 1e-10  # Relative to its place. Equal points get equal widths, and so share a tie evenly.


def alike(pieces: Sequence[Floats]) -> Sequence[Floats]:
    """If any of these `variables` are mixtures, all as mixtures of equally many components."""
    count = max((piece.shape[1] for piece in pieces if piece.ndim == 4), default=0)
    if not count:
        return pieces
    padded = []
    for piece in pieces:
        mixed = piece if piece.ndim == 4 else np.concatenate([piece, np.ones_like(piece[:1])])[:, None]
        padded.append(mixed.take(np.arange(count), axis=1, mode="clip"))
        padded[-1][-1, mixed.shape[1] :] = 0.0
    return padded


def _points(variables: Floats) -> tuple[Bools, Floats]:
    """Which variables are point masses, and where."""
    is_point = (variables[q.BASE] == q.NORMAL) & (variables[q.B] == 0)
    return is_point, variables[q.SHIFT] + variables[q.SCALE] * variables[q.A]


def over_components(
    compare: Callable[[Floats, Bools, float], Floats], variables: Floats, mask: Bools, margin: float
) -> Floats:
    """`compare` averaged over each arm's component. Rows are NaN if there are too many combinations."""
    is_point, places = _points(variables)
    if is_point.any():
        at = places[is_point]
        widths = np.maximum(_POINT_WIDTH * np.maximum(np.abs(at), margin), 1e-100)
        for plane, value in ((q.A, at), (q.B, widths), (q.SHIFT, 0.0), (q.SCALE, 1.0)):
            variables[plane][is_point] = value
    weights = np.where(mask, variables[-1], np.arange(variables.shape[1])[:, None, None] == 0)
    options = [np.flatnonzero(own) for own in (weights > _NEGLIGIBLE).any(axis=1).T]
    if math.prod(map(len, options)) > _MOST_COMBINATIONS:
        return np.where(mask, np.nan, 0.0)
    chances, counted = np.zeros(mask.shape), np.zeros(len(mask))
    for combination in itertools.product(*options):
        weight = math.prod(weights[k, :, arm] for arm, k in enumerate(combination)) + np.zeros(len(mask))
        if len(rows := np.flatnonzero(weight > _NEGLIGIBLE)):
            some = rows if len(rows) < len(mask) else slice(None)
            chosen = np.stack([variables[:-1, k, some, arm] for arm, k in enumerate(combination)], axis=-1)
            chances[some] += weight[some, None] * compare(chosen, mask[some], margin)
            counted[some] += weight[some]
    return chances / counted[:, None]


def chance_of_tie(pairs: Floats, gap: float) -> Floats:
    """For mixtures of two arms, the probability that the first is exactly `gap` above the second."""
    is_point, places = _points(pairs)
    if not is_point.any():
        return np.zeros(pairs.shape[2])
    masses = pairs[-1] * is_point
    tied = np.isclose(places[:, None, :, 0], places[None, :, :, 1] + gap, rtol=1e-13, atol=0)
    return (tied * masses[:, None, :, 0] * masses[None, :, :, 1]).sum(axis=(0, 1))
