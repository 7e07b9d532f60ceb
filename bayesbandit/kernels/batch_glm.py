"""Logit and log-link regressions fitted to whole batches, and their means over many cases."""

import math

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels import vector_kernel

_MOST_STEPS = 12
_MOST_VARIANCE = 0.3  # Of a typical predictor. Beyond it, first-order corrections no longer serve.


@vector_kernel
def fit_batches(roots: Floats, logit: bool, starts: Ints, features: Floats, rewards: Floats) -> Floats:
    """Refit each of `roots` (see `kernels.linear`) to its rows, from `starts[i]` to `starts[i + 1]`.

    This is Newton's method with each log likelihood's slope and curvature averaged over its predictor's own
    uncertainty, to first order, which moves the mode to the mean.
    Returns each fit's Kullback-Leibler divergence, as its third derivatives give it; infinite if it failed.
    """
    size, longest = roots.shape[1], np.diff(starts).max()
    design, white, work = np.empty((size + 1, longest)), np.empty((size, longest)), np.empty((6, longest))
    mean, variance, earlier, bend, twist, scaled = work[0], work[1], work[2], work[3], work[4], work[5]
    divergences = np.full(len(roots), np.inf)
    for cell in range(len(roots)):
        root, first, n = roots[cell], starts[cell], starts[cell + 1] - starts[cell]
        for i in range(n):
            for j in range(size):
                design[j, i] = features[first + i, 1 + j]
        for step in range(_MOST_STEPS):
            for i in range(n):
                earlier[i], mean[i], variance[i] = mean[i], features[first + i, 0], 0.0
            _whiten(root, design, white, mean, variance, n)
            moved = spread = 0.0
            for i in range(n if step > 1 else 0):
                moved += bend[i] * (mean[i] - earlier[i]) ** 2
                spread += bend[i] * variance[i] ** 2
            if step > 1 and moved < 0.01:
                if spread < _MOST_VARIANCE * size:
                    divergences[cell] = _squared_skewness(white, twist, scaled, n) / 12
                break
            for i in range(n):
                half = min(variance[i], 1.0) / 2 if step else 0.0
                if logit:
                    rate = 1 / (1 + math.exp(-mean[i]))
                    slope = rate * (1 - rate)
                    twist[i] = slope * (1 - 2 * rate)
                    rate, bend[i] = rate + half * twist[i], slope * (1 + half * (1 - 6 * slope))
                else:
                    rate = bend[i] = twist[i] = math.exp(min(mean[i] + half, 100.0))
                design[size, i] = (
                    (rewards[first + i] - rate) / max(bend[i], 1e-100) + mean[i] - features[first + i, 0]
                )
            if not _factorise(root, design, bend, scaled, n):
                break
    return divergences


@vector_kernel
def _whiten(root: Floats, design: Floats, white: Floats, mean: Floats, variance: Floats, n: int) -> None:
    """Solves R'white = design, and adds each predictor's mean and variance."""
    size = len(root)
    for j in range(size):
        own, given, inverse, centre = white[j], design[j], 1 / root[j, j], root[j, size]
        for i in range(n):
            own[i] = given[i] * inverse
        for k in range(j):
            other, factor = white[k], root[k, j] * inverse
            for i in range(n):
                own[i] -= factor * other[i]
        for i in range(n):
            mean[i] += centre * own[i]
            variance[i] += own[i] * own[i]


@vector_kernel
def _factorise(root: Floats, design: Floats, weights: Floats, scaled: Floats, n: int) -> bool:
    """[R | z] of the standard normal prior and the weighted rows, by Cholesky; false if too much cancels."""
    size = len(root)
    for j in range(size):
        own = design[j]
        for i in range(n):
            scaled[i] = weights[i] * own[i]
        for k in range(j, size + 1):
            other, whole = design[k], 1.0 if k == j else 0.0
            for i in range(n):
                whole += scaled[i] * other[i]
            rest = whole
            for above in range(j):
                rest -= root[above, j] * root[above, k]
            if k == j and not rest > 1e-8 * whole:
                return False
            root[j, k] = math.sqrt(rest) if k == j else rest / root[j, j]
    return True


@vector_kernel
def _squared_skewness(white: Floats, twist: Floats, scaled: Floats, n: int) -> float:
    """The sum of squares of the log posterior's third derivatives, in whitened coordinates."""
    total = 0.0
    for a in range(len(white)):
        for b in range(a + 1):
            one, two = white[a], white[b]
            for i in range(n):
                scaled[i] = twist[i] * one[i] * two[i]
            for c in range(b + 1):
                three, entry = white[c], 0.0
                for i in range(n):
                    entry += scaled[i] * three[i]
                total += entry**2 * (1 if a == c else 3 if b in (a, c) else 6)
    return total


@vector_kernel
def mean_and_gradient(features: Floats, shares: Floats, coefficients: Floats, logit: bool) -> Floats:
    """(row, copy, output, 1 + size): the mean reward averaged over cases, and its gradient.

    `features` is (row, case, output, 1 + size), `shares` (row, case) and `coefficients` (row, copy, size).
    """
    rows, cases, outputs, width = features.shape
    result = np.zeros((rows, coefficients.shape[1], outputs, width))
    for row in range(rows):
        for copy in range(coefficients.shape[1]):
            for case in range(cases):
                for output in range(outputs):
                    predictor = features[row, case, output, 0]
                    for j in range(1, width):
                        predictor += features[row, case, output, j] * coefficients[row, copy, j - 1]
                    if logit:
                        rate = 1 / (1 + math.exp(-predictor))
                        slope = rate * (1 - rate)
                    else:
                        rate = slope = math.exp(predictor)
                    slope *= shares[row, case]
                    result[row, copy, output, 0] += shares[row, case] * rate
                    for j in range(1, width):
                        result[row, copy, output, j] += slope * features[row, case, output, j]
    return result
