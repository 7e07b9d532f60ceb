"""A Gaussian for each cell at each node of a grid, from its log density as a quadratic.

`terms` is (node, term, cell): a constant, the slopes, and then the upper triangle of the precision, by rows.
"""

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels import inline, kernel, vector_kernel
from bayesbandit.kernels.lanes import WIDTH, Lanes, load, root, store, where
from bayesbandit.kernels.special import exp_less


@kernel
def factorise(table: Floats, weights: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Of the quadratics `table @ weights`: the log density at the peak, the whitened slopes, and the Cholesky
    factor U, in the places of the terms.

    With them comes each determinant of U as (node, cell). It is infinite where a pivot is below its entry of
    `floors`, (node, coordinate), so that the quadratic has no peak to speak of.
    """
    (nodes, count, rows), cells = table.shape, weights.shape[1]
    terms, volumes = np.empty((nodes, count, cells)), np.empty((nodes, cells))
    own, held = np.empty((count, WIDTH)), np.empty((rows, WIDTH))
    for start in range(0, cells, WIDTH):
        for row in range(rows):
            store(held, row * WIDTH, load(weights, row * cells + start, cells - start))
        for node in range(nodes):
            for term in range(count):
                total = load(held, 0) * table[node, term, 0]
                for row in range(1, rows):
                    total = total + load(held, row * WIDTH) * table[node, term, np.uint64(row)]
                store(own, term * WIDTH, total)
            store(volumes, node * cells + start, _factorised(own, floors[node]), cells - start)
            for term in range(count):
                store(terms, (node * count + term) * cells + start, load(own, term * WIDTH), cells - start)
    return terms, volumes


@inline
def _factorised(own: Floats, floors: Floats) -> Lanes:
    """In place, for (term, lane). Returns the determinants."""
    size, volume = len(floors), 1.0
    row = 1 + size
    for i in range(size):
        pivot = load(own, row * WIDTH)
        pivot = where(floors[i] < pivot, root(pivot), np.inf)
        inverse = 1.0 / pivot
        volume = volume * pivot
        slope = load(own, (1 + i) * WIDTH) * inverse
        store(own, row * WIDTH, pivot)
        store(own, (1 + i) * WIDTH, slope)
        store(own, 0, load(own, 0) + slope * slope * 0.5)
        for j in range(1, size - i):
            entry = load(own, (row + j) * WIDTH) * inverse
            store(own, (row + j) * WIDTH, entry)
            store(own, (1 + i + j) * WIDTH, load(own, (1 + i + j) * WIDTH) - entry * slope)
        target = row + size - i
        for j in range(row + 1, row + size - i):
            for k in range(j, row + size - i):
                product = load(own, j * WIDTH) * load(own, k * WIDTH)
                store(own, target * WIDTH, load(own, target * WIDTH) - product)
                target += 1
        row += size - i
    return volume


@vector_kernel
def place(
    terms: Floats, cells: Ints, shares: Floats, units: Floats, centres: Floats, free: Ints, noise: Floats
) -> tuple[Floats, Floats]:
    """Points as (coordinate, one of `cells`, point), and the log density at the peak of each one's Gaussian.

    The rising `units` pick nodes by each cell's `shares`. The `free` coordinates get the standard `noise`,
    (one of `cells` or 1, free coordinate, point), and the others stay at the node's centre.
    """
    _, size, count = noise.shape
    points, peaks = np.empty((centres.shape[1], len(cells), count)), np.empty((len(cells), count))
    gaps, entries = np.empty((size, WIDTH)), np.empty(terms.shape[1])
    fixed = [i for i in range(len(points)) if i not in free]
    for n, cell in enumerate(cells):
        start, reached, noises = 0, 0.0, n % len(noise) * size * count
        for node in range(len(terms)):
            reached += shares[cell, node]
            if start == count or (units[start] >= reached and node < len(terms) - 1):
                continue
            end = count if node == len(terms) - 1 else np.searchsorted(units, reached)
            for term in range(len(entries)):
                entries[term] = terms[node, term, cell]
            for at in range(start, end, WIDTH):
                row, left = len(entries), end - at
                for i in range(size - 1, -1, -1):  # By back substitution.
                    row -= size - i
                    gap = load(noise, noises + i * count + at, left) + entries[np.uint64(1 + i)]
                    for j in range(size - 1, i, -1):
                        gap = gap - load(gaps, j * WIDTH) * entries[np.uint64(row + j - i)]
                    store(gaps, i * WIDTH, gap := gap * (1 / entries[np.uint64(row)]))
                    store(points, (free[i] * len(cells) + n) * count + at, gap + centres[node, free[i]], left)
                for i in fixed:
                    store(points, (i * len(cells) + n) * count + at, centres[node, i], left)
                store(peaks, n * count + at, entries[0], left)
            start = end
    return points, peaks


@vector_kernel
def mass_outside(
    log_masses: Floats, levels: Floats, points: Floats, centres: Floats, reaches: Floats
) -> Floats:
    """Each cell's sum of exp(`log_masses` - its level) at the `points` that are out of its reach.

    `log_masses` is (cell, point), and the last three start with an axis of coordinates.
    """
    (cells, count), totals, sums = log_masses.shape, np.zeros(len(log_masses)), np.empty(WIDTH)
    for cell in range(cells):
        store(sums, 0, 0.0)
        for start in range(0, count, WIDTH):
            left, beyond = count - start, 0.0
            for i in range(len(points)):
                gap = abs(load(points, i * count + start, left) - centres[i, cell])
                beyond = where(reaches[i, cell] < gap, 1.0, beyond)
            masses = exp_less(load(log_masses, cell * count + start, left) - levels[cell], 0.0)
            store(sums, 0, load(sums, 0) + where(beyond, masses, 0.0), left)
        totals[cell] = sums.sum()
    return totals


@vector_kernel
def bend(points: Floats, centre: Floats, widths: Floats, bends: Floats, volumes: bool) -> Floats:
    """`warps.Warp` in place, for (coordinate, point). Gives each Jacobian if `volumes` are wanted."""
    slopes = np.ones(points.shape[1] * volumes)
    for i in np.flatnonzero(bends):
        along, middle, width, own = points[i], centre[i], widths[i], bends[i]
        for n in range(len(slopes)):
            slopes[n] *= 1 + own * (along[n] - middle) / np.sqrt((along[n] - middle) ** 2 + width**2)
        for n in range(len(along)):
            along[n] += own * (np.sqrt((along[n] - middle) ** 2 + width**2) - width)
    return slopes
