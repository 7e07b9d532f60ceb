"""Many cells' rows, reduced to weights on a few that they share."""

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels import kernel, vector_kernel


@kernel
def sorted_by_kind(
    owners: Ints, places: Ints, rows: Floats, kind: int, output: int, outputs: int
) -> tuple[Ints, Floats, Ints]:
    """The `owners` and the `rows` at `places`, by their columns `kind` and `output`; and each run's start."""
    keys, most = np.empty(len(places), np.uint32), 0
    for n, place in enumerate(places.view(np.uint64)):
        keys[n] = rows[place, kind] * outputs + rows[place, output]
        most = max(most, keys[n])
    starts = np.zeros(most + 2, np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = starts.cumsum()
    own, table, ends = np.empty_like(owners), np.empty((len(places), rows.shape[1])), starts.astype(np.uint64)
    for n, place in enumerate(places.view(np.uint64)):
        target = ends[keys[n]]
        own[target], ends[keys[n]] = owners[n], target + np.uint64(1)
        for column in range(rows.shape[1]):
            table[target, column] = rows[place, column]
    return own, table, starts


@vector_kernel
def owner_sums(sums: Floats, owners: Ints, repeats: Floats, table: Floats) -> None:
    """Add each column of `table`, so many times over, to its owner's row of `sums`. Owners are in order."""
    start = 0
    for end in range(1, len(owners) + 1):
        if end == len(owners) or owners[end] != owners[start]:
            for j in range(len(table)):
                total = 0.0
                for n in range(np.uint64(start), np.uint64(end)):
                    total += repeats[n] * table[j, n]
                sums[owners[start], j] += total
            start = end


@kernel
def _last_below(rising: Floats, key: float) -> int:
    """By counting, which vector units do several times as fast as a search."""
    count = -1
    for i in range(len(rising)):
        count += rising[i] <= key
    return count


@kernel
def spread_over_nodes(
    owners: Ints, keys: Floats, repeats: Floats, nodes: Floats, cells: int
) -> tuple[Floats, Ints]:
    """Counts as (cell, node), with a key shared between the nodes beside it, and one key for each node."""
    counts, examples = np.zeros((cells, len(nodes))), np.zeros(len(nodes), np.int64)
    pages = np.full((-(-len(nodes) // 16), 16), np.inf)
    pages.ravel()[: len(nodes)] = nodes
    firsts = pages[:, 0].copy()
    for n, key in enumerate(keys):
        page = _last_below(firsts, key)
        low = 16 * page + _last_below(pages[page], key)
        if nodes[low] == keys[n]:
            counts[owners[n], low] += repeats[n]
            examples[low] = n
        else:
            share = (keys[n] - nodes[low]) / (nodes[low + 1] - nodes[low])
            counts[owners[n], low] += repeats[n] * (1 - share)
            counts[owners[n], low + 1] += repeats[n] * share
    return counts, examples


@kernel
def extreme_rows(rows: Floats) -> Ints:
    """Where each column is least and greatest. NumPy would copy the table for each."""
    places, ends = np.zeros((2, rows.shape[1]), np.int64), np.vstack((rows[:1], rows[:1]))
    for n in range(len(rows)):
        for column in range(rows.shape[1]):
            if rows[n, column] < ends[0, column]:
                places[0, column], ends[0, column] = n, rows[n, column]
            elif rows[n, column] > ends[1, column]:
                places[1, column], ends[1, column] = n, rows[n, column]
    return places


@vector_kernel
def skeleton(table: Floats, sums: Floats, mixing: Floats, tolerance: float, most: int) -> tuple[Ints, Ints]:
    """The fewest rows and points, up to `most`, that reproduce `sums`, which is `table @ mixing.T`.

    It is Gaussian elimination of `table`, (point, row), in place: each pivot is the largest entry of the
    point with most left.
    """
    rows, points, norms = np.zeros(most, np.int64), np.zeros(most, np.int64), np.zeros(len(table))
    pivots, mixed, count, least = np.zeros(table.shape[1]), np.zeros(len(mixing)), 0, 0.0
    while count < most:
        missed = 0.0
        for point in range(len(table)):
            own, own_sums, factor, norm = (
                table[point],
                sums[point],
                table[point, rows[max(count - 1, 0)]],
                0.0,
            )
            for row in range(len(own)):
                own[row] -= factor * pivots[row]
                norm += own[row] * own[row]
            for cell in range(len(own_sums)):
                own_sums[cell] -= factor * mixed[cell]
                missed += own_sums[cell] * own_sums[cell]
            norms[point] = norm
        point = int(norms.argmax())
        if count and (missed <= tolerance**2 * sums.size or norms[point] <= least):
            break
        rows[count], points[count], count = np.abs(table[point]).argmax(), point, count + 1
        least = max(least, 1e-15 * norms[point])
        if not norms[point] > 0:
            break
        scale = 1 / table[point, rows[count - 1]]
        pivots, mixed = table[point] * scale, sums[point] * scale
    return rows[:count], points[:count]
