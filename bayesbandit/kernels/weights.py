"""Weighing particles, and drawing from them."""

from typing import Any

import numpy as np

from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.kernels import kernel, vector_kernel
from bayesbandit.kernels.special import single_exp

_WHOLE_DRAW = 2.0**32


@kernel
def resample(cumulative: Floats, cells: Ints, offsets: Floats, draws: int) -> Ints:
    """(cell, draw) particle numbers by systematic resampling, from cumulative weights that end at 1."""
    picks = np.empty((len(cells), draws), np.int64)
    for n in range(len(cells)):
        weights, low = cumulative[cells[n]], 0
        for draw in range(draws):
            position, high = (draw + offsets[n]) / draws * weights[-1], len(weights) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if weights[middle] > position else (middle + 1, high)
            picks[n, draw] = low
    return picks


def resampled(weights: Floats, draws: int, rng: np.random.Generator) -> Ints:
    """The same for one set of weights."""
    return resample(np.cumsum(weights)[None], np.zeros(1, dtype=np.int64), rng.random(1), draws)[0]


@vector_kernel
def resample_all(weights: Any, cells: Ints, totals: Floats, offsets: Floats, picks: Any) -> None:
    """Fill `picks`, (one of `cells`, draw), with no search or branch: for about as many draws as weights.

    Each particle claims the next draw, and loses it to the next particle unless its weight reaches that far.
    """
    draws = picks.shape[1]
    claims, steps = np.empty(draws + 2, np.int32), np.empty(weights.shape[1], np.int64)
    for n, cell in enumerate(cells):
        claims[:] = 0
        own, scale, last = weights[cell], draws / totals[cell] * _WHOLE_DRAW, np.int32(0)
        for i in range(len(own)):  # A running sum is several times as quick in whole numbers.
            steps[i] = np.int64(own[i] * scale)
        reached = np.int64(offsets[n] * _WHOLE_DRAW)
        for i in range(len(own)):
            claims[min(np.uint64(reached >> 32), np.uint64(draws))] = i
            reached += steps[i]
        if reached >> 32 < draws:  # Rounding must not hand the last draw to a particle with no weight.
            claims[draws - 1] = 0
        for draw in range(draws):
            picks[n, draw] = last = max(last, claims[draw])


@vector_kernel
def draw_at_nodes(
    weights: Any,
    totals: Floats,
    means: Floats,
    targets: Ints,
    ends: Ints,
    order: Ints,
    offsets: Floats,
    flips: Ints,
    outputs: Ints,
    draws: Floats,
) -> None:
    """Fill these `outputs` of `draws`, (output, target, draw), from `means`, (one of them, node, point).

    `weights` is (cell, node, point). A cell fills its one of `targets`, if not negative, with a run of draws
    from each node between its `ends`. They take the node's quantiles in `order`, as in `gather_means`.
    """
    count = draws.shape[2]
    quantiles, chosen = np.empty(count, np.int32), np.empty(count, np.uint32)
    for cell, target in enumerate(targets):
        for node in range(weights.shape[1]):
            start, end = ends[target, node], ends[target, node + 1]
            if target < 0 or start == end:
                continue
            shift = max(int(np.log2(count / (end - start))) - 1, 0)
            picks = quantiles[: count >> shift].reshape(1, -1)
            resample_all(weights[cell], np.array([node]), totals[cell], offsets[cell, node:], picks)
            for draw in range(np.uint64(start), np.uint64(end)):
                chosen[draw] = quantiles[np.uint64((order[draw] ^ flips[cell]) >> shift)]
            for i, output in enumerate(outputs):
                source, own = means[i, node], draws[output, target]
                for draw in range(np.uint64(start), np.uint64(end)):
                    own[draw] = source[chosen[draw]]


@vector_kernel
def exponentiate(log_weights: Any, tops: Any, weights: Any) -> tuple[Floats, Floats]:
    """Fill `weights` with exp(`log_weights` - `tops`), tiny for NaN. Gives the sums, and of squares."""
    sums, squares, floor = np.empty(len(weights)), np.empty(len(weights)), np.float32(-40)
    for cell in range(len(weights)):
        logs, own, top = log_weights[cell], weights[cell], tops[cell]
        total = square = np.float32(0)
        for i in range(len(own)):
            gap = np.float32(logs[i] - top)
            own[i] = weight = single_exp(gap if gap > floor else floor)
            total, square = total + weight, square + weight * weight
        sums[cell], squares[cell] = total, square
    return sums, squares


@kernel
def gather_means(
    means: Floats, level: float, picks: Any, places: Ints, order: Ints, flips: Ints, table: Any
) -> None:
    """Fill the `places` of `table`, (cell, output, draw), from `means`, (output, cell or 1, point).

    `level` is taken off. Cell c takes its picks in the order of row c of `order`, whose rows repeat, with the
    bits in its `flips` turned over. That keeps Sobol points even, and rids them of a shared error.
    """
    chosen, own = np.empty(order.shape[1], np.uint32), means.shape[1] > 1
    near = np.empty(
        (len(means), means.shape[2]), np.float32
    )  # Read in order, so that no pick waits for memory.
    for n in range(len(picks)):
        turn, flip = order[places[n] % len(order)], flips[places[n]]
        for draw in range(len(turn)):
            chosen[draw] = picks[n, np.uint64(turn[draw] ^ flip)]
        for output in range(len(means)):
            source, target = near[output], table[places[n], output]
            for point in range(len(source) * (own or not n)):
                source[point] = means[output, n, point] - level
            for draw in range(len(turn)):
                target[draw] = source[chosen[draw]]


@vector_kernel
def win_shares(draws: Any, sign: float, active: Bools) -> Floats:
    """The share of `draws`, (row, arm, draw), in which each `active` arm is best. Tied arms share a draw."""
    shares, count = np.zeros(active.shape), draws.shape[2]
    top, tied, turn = np.empty(count, draws.dtype), np.empty(count, draws.dtype), draws.dtype.type(sign)
    for row in range(len(draws)):
        top[:], tied[:], arms = -np.inf, 0.0, np.flatnonzero(active[row])
        for arm in arms:
            for n in range(count):
                top[n] = max(top[n], turn * draws[row, arm, n])
        for arm in arms:
            for n in range(count):
                tied[n] += np.float32(turn * draws[row, arm, n] == top[n])
        for n in range(count):
            tied[n] = 1 / tied[n]
        for arm in arms:
            total = 0.0
            for n in range(count):
                total += tied[n] if turn * draws[row, arm, n] == top[n] else 0.0
            shares[row, arm] = total / count
    return shares


@vector_kernel
def beating_shares(draws: Any, reference: Ints, sign: float, margin: float) -> Floats:
    """The share of `draws`, (row, arm, draw), in which each arm beats `reference` by the `margin`."""
    shares, turn, least = np.empty(draws.shape[:2]), draws.dtype.type(sign), draws.dtype.type(margin)
    for row in range(len(draws)):
        for arm in range(draws.shape[1]):
            own, other, total = draws[row, arm], draws[row, reference[row]], np.int32(0)
            for n in range(len(own)):
                total += np.int32(turn * (own[n] - other[n]) > least)
            shares[row, arm] = total / len(own)
    return shares


@kernel
def order_by_owner(owners: Ints, count: int) -> tuple[Ints, Ints]:
    """A stable sort of numbers below `count`, and where each number's run starts."""
    starts = np.zeros(count + 1, np.int64)
    for owner in owners:
        starts[owner + 1] += 1
    starts = starts.cumsum()
    order, ends = np.empty(len(owners), np.int64), starts.copy()
    for n in range(len(owners)):
        order[ends[owners[n]]] = n
        ends[owners[n]] += 1
    return order, starts
