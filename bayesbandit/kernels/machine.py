"""An interpreter of scalar instructions, each run over a few hundred numbers that stay in the fastest cache.

It is compiled once, and so makes any model nearly as quick as compiling that model would.
"""

import math

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels import kernel
from bayesbandit.kernels.lanes import WIDTH, floor, load, root, store, where
from bayesbandit.kernels.special import exp_less, log, log1p, positive_erfcx, positive_gammaln

RUN = 256  # The numbers in a register.
REGISTER = -1  # Its axes: it holds one run, wherever that lies.
SPARE = 3 * WIDTH  # At the heap's start, for operands that are the same all along a run.
ADD, SUBTRACT, MULTIPLY, MULTIPLY_ADD, DIVIDE, MAXIMUM, LESS, AT_MOST, EQUAL, SELECT = range(10)
ABS, SQRT, FLOOR, EXP, MULTIPLY_EXP, EXPM1, SIGMOID, LOG, LOG1P, GAMMALN, ERFCX = range(10, 21)
REQUIRE, OUTPUT = 21, 22


@kernel
def run(
    code: Ints, stages: Ints, axes: Ints, offsets: Ints, lengths: Ints, heap: Floats, out: Floats
) -> bool:
    """Returns whether every `REQUIRE` held.

    A row of `code` is an operation, its target and three operands. Those are slots, each of which starts at
    its one of `offsets` and runs over its `axes`: a bit for each of `lengths`, the last being innermost.
    A row of `stages` is some axes, and where the code that runs over them starts and ends. Each slot of the
    `heap` must be followed by `WIDTH` numbers that may be overwritten.
    """
    count = len(lengths)
    strides, sizes = np.zeros((count, 1 << count), np.int64), np.ones(1 << count, np.int64)
    for axis in range(count - 1, -1, -1):
        for mask in range(1 << count):
            if mask >> axis & 1:
                strides[axis, mask] = sizes[mask]
                sizes[mask] *= lengths[axis]
    position = np.zeros(len(sizes) + 1, np.int64)  # Of the present run, within a slot of such axes.
    for own, first, last in stages:
        inner = 0
        while own >> inner > 1:
            inner += 1
        length = lengths[inner] if own else 1
        # A row's last run spills into the next row, and so goes first.
        for start in range((length - 1) // RUN * RUN, -1, -RUN):
            for row in range(0, sizes[own], length):
                for mask in range(len(sizes)):
                    position[mask] = start * strides[inner, mask]
                for axis in range(inner):
                    if own >> axis & 1:
                        index = row // strides[axis, own] % lengths[axis]
                        for mask in range(len(sizes)):
                            position[mask] += index * strides[axis, mask]
                size = min(RUN, length - start)
                for step in range(np.uint64(first), np.uint64(last)):
                    operation, target = code[step, 0], np.uint64(code[step, 1])
                    t = offsets[target] + position[axes[target]]
                    a, da = _operand(code[step, 2], 0, axes, offsets, position, inner, heap)
                    b, db = _operand(code[step, 3], 1, axes, offsets, position, inner, heap)
                    c, dc = _operand(code[step, 4], 2, axes, offsets, position, inner, heap)
                    if operation == OUTPUT:
                        for i in range(0, size, WIDTH):
                            store(out, t + i, load(heap, a + (i & da)), size - i)
                    elif operation == REQUIRE:
                        for i in range(size):
                            if heap[a + (i & da)] == 0:
                                return False
                    else:
                        _apply(operation, heap, t, a, b, c, da, db, dc, size)
    return True


@kernel
def _operand(
    slot: int, spare: int, axes: Ints, offsets: Ints, position: Ints, inner: int, heap: Floats
) -> tuple[int, int]:
    """Where it starts, and a mask for the steps along it: 0 if it is the same all along the run."""
    own = axes[np.uint64(slot)]
    start = offsets[np.uint64(slot)] + position[own]
    if own >> inner & 1:
        return start, -1
    store(heap, spare * WIDTH, heap[np.uint64(start)])
    return spare * WIDTH, 0


@kernel
def _apply(
    operation: int, x: Floats, t: int, a: int, b: int, c: int, da: int, db: int, dc: int, size: int
) -> None:
    """The compiler lifts the choice of operation out of no loop so large, so each has its own."""
    run = range(0, size, WIDTH)
    if operation == ADD:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) + load(x, b + (i & db)))
    elif operation == SUBTRACT:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) - load(x, b + (i & db)))
    elif operation == MULTIPLY:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) * load(x, b + (i & db)))
    elif operation == MULTIPLY_ADD:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) * load(x, b + (i & db)) + load(x, c + (i & dc)))
    elif operation == DIVIDE:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) / load(x, b + (i & db)))
    elif operation == MAXIMUM:
        for i in run:
            left, right = load(x, a + (i & da)), load(x, b + (i & db))
            store(x, t + i, where(right < left, left, where(left == left, right, left)))
    elif operation == LESS:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) < load(x, b + (i & db)))
    elif operation == AT_MOST:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) <= load(x, b + (i & db)))
    elif operation == EQUAL:
        for i in run:
            store(x, t + i, load(x, a + (i & da)) == load(x, b + (i & db)))
    elif operation == SELECT:
        for i in run:
            store(x, t + i, where(load(x, a + (i & da)), load(x, b + (i & db)), load(x, c + (i & dc))))
    elif operation == ABS:
        for i in run:
            store(x, t + i, abs(load(x, a + i)))
    elif operation == SQRT:
        for i in run:
            store(x, t + i, root(load(x, a + i)))
    elif operation == FLOOR:
        for i in run:
            store(x, t + i, floor(load(x, a + i)))
    elif operation == EXP:
        for i in run:
            store(x, t + i, exp_less(load(x, a + i), 0.0))
    elif operation == MULTIPLY_EXP:
        for i in run:
            store(x, t + i, exp_less(load(x, a + (i & da)) * load(x, b + (i & db)), 0.0))
    elif operation == SIGMOID:
        for i in run:
            store(x, t + i, 1.0 / (1.0 + exp_less(0.0 - load(x, a + i), 0.0)))
    elif operation == EXPM1:
        for i in run:
            store(x, t + i, exp_less(load(x, a + i), 1.0))
    elif operation == LOG:
        for i in run:
            store(x, t + i, log(load(x, a + i)))
    elif operation == LOG1P:
        for i in run:
            store(x, t + i, log1p(load(x, a + i)))
    elif operation == ERFCX:
        for i in run:
            store(x, t + i, positive_erfcx(load(x, a + i)))
    else:
        for i in run:
            store(x, t + i, positive_gammaln(load(x, a + i)))
        given, beyond = x[a : a + size], False
        for i in range(size):
            beyond |= (given[np.uint64(i)] < 1e-300) | (given[np.uint64(i)] > 1e30)
        for i in range(size * beyond):
            if (given[i] < 1e-300) | (given[i] > 1e30):
                x[t + i] = math.lgamma(given[i])
