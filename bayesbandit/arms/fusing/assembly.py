"""Recorded scalars as the machine's code, and running that on arrays.

Work is staged by the batch axes that it varies along, so what needs only the parameters is done once for all
rows. A scalar that only its own stage reads lives in a register, which is reused once it is spent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Variable

from bayesbandit.arms.fusing.tape import CONSTANT, MOST_SCALARS, Scalar, Tape, UnfusableError
from bayesbandit.arms.fusing.unrolling import unrolled
from bayesbandit.checks import Ints
from bayesbandit.kernels import machine as m
from bayesbandit.kernels.lanes import WIDTH

_MOST_LAYOUTS = 64
_AFTER_PRODUCT = {m.ADD: m.MULTIPLY_ADD, m.EXP: m.MULTIPLY_EXP}  # One instruction for both.


def fused(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    shapes: Sequence[tuple[int, ...]],
    order: Sequence[int],
) -> "Fused | None":
    """For arrays of `shapes`, or any with the same lengths of 1. Batch axes are nested in `order`."""
    tape, batch = Tape(), len(order)
    if sum(math.prod(shape[batch:]) for shape in shapes) > MOST_SCALARS:
        return None
    axes = [sum(1 << bit for bit, axis in enumerate(order) if shape[axis] != 1) for shape in shapes]
    given = [np.empty(shape[batch:], dtype=object) for shape in shapes]
    for array, own in zip(given, axes, strict=True):
        array.flat = np.array([tape.input(own) for _ in range(array.size)])
    try:
        results = unrolled(tape, dict(zip(inputs, given, strict=True)), outputs)
    except (UnfusableError, RecursionError):
        return None
    return Fused(tape, given, axes, results, [output.dtype for output in outputs], order)


class Fused:
    """Slots are numbered in this order: constants, inputs, outputs, and then those for the work."""

    def __init__(
        self,
        tape: Tape,
        given: list[Any],
        axes: list[int],
        results: list[Any],
        dtypes: list[str],
        order: Sequence[int],
    ) -> None:
        self.order, self.dtypes, batch = order, dtypes, len(order)
        spans = [int(np.bitwise_or.reduce([0, *(x.axes for x in array.flat)])) for array in results]
        stores = [
            [Scalar(tape, m.OUTPUT, (x,), own) for x in array.flat]
            for array, own in zip(results, spans, strict=True)
        ]
        scalars = list(_operands_first([*dict.fromkeys(tape.requirements), *chain(*stores)]))
        constants = [x for x in scalars if x.operation == CONSTANT]
        self.constants, self.slots = np.array([x.value for x in constants]), list[int]()  # Each one's axes.
        places = {x: self._add(0) for x in constants}
        self.inputs, self.outputs, needed = [], [], set(scalars)
        for number, (array, own) in enumerate(zip(given, axes, strict=True)):
            if not needed.isdisjoint(array.flat):
                turn = (*range(batch, batch + array.ndim), *order)
                self.inputs.append((number, turn, (len(self.slots), array.shape, own)))
                places |= {x: self._add(own) for x in array.flat}
        self.given = len(self.slots)
        for array, own, held in zip(results, spans, stores, strict=True):
            back = (*(array.ndim + np.argsort(order)).tolist(), *range(array.ndim))
            self.outputs.append((back, (len(self.slots), array.shape, own)))
            places |= {x: self._add(own) for x in held}
        self.in_out = slice(self.given, len(self.slots))
        self._assemble([x for x in scalars if x.operands], places)
        self._layouts: dict[tuple[int, ...], _Layout] = {}

    def _add(self, axes: int) -> int:
        self.slots.append(axes)
        return len(self.slots) - 1

    def _assemble(self, scalars: list[Scalar], places: dict[Scalar, int]) -> None:
        readers = Counter(operand for x in scalars for operand in x.operands)
        shared = {operand for x in scalars for operand in x.operands if operand.axes != x.axes}
        steps: dict[int, list[tuple[int, Scalar, tuple[Scalar, ...]]]] = defaultdict(list)
        merged = set()
        for x in scalars:
            operation, operands = x.operation, x.operands
            for product, *others in (operands, operands[::-1]) if operation in _AFTER_PRODUCT else ():
                if product.operation == m.MULTIPLY and readers[product] == 1 and product not in shared:
                    operation, operands = _AFTER_PRODUCT[operation], (*product.operands, *others)
                    merged.add(product)
                    break
            steps[x.axes].append((operation, x, operands))
        code, stages, free = list[tuple[int, ...]](), [], list[int]()
        for axes in sorted(steps):
            start = len(code)
            for operation, x, operands in (step for step in steps[axes] if step[1] not in merged):
                if x in shared:
                    places[x] = self._add(axes)
                elif x not in places:
                    places[x] = free.pop() if free else self._add(m.REGISTER)
                code.append((operation, places[x], *[places[operand] for operand in operands * 3][:3]))
                for operand in operands:
                    readers[operand] -= 1
                    if self.slots[places[operand]] == m.REGISTER and not readers[operand]:
                        free.append(places[operand])
            stages.append((axes, start, len(code)))
        self.code, self.stages, self.axes = (
            np.array(code, np.int64).reshape(-1, 5),
            np.array(stages, np.int64).reshape(-1, 3),
            np.array(self.slots, np.int64),
        )

    def _layout(self, lengths: tuple[int, ...]) -> "_Layout":
        sizes = [1]
        for length in lengths:
            sizes += [size * length for size in sizes]
        exact = np.array([*sizes, m.RUN])[self.axes]
        # What is given lies packed. The rest keeps to the cache's lines, with room for a run to spill.
        taken = exact + WIDTH + 7 & -8
        taken[: self.given], taken[self.in_out] = exact[: self.given], 0
        offsets = m.SPARE + taken.cumsum() - taken
        offsets[self.given :] = offsets[self.given :] + 7 & -8
        offsets[self.in_out] = exact[self.in_out].cumsum() - exact[self.in_out]

        def part(slot: int, core: tuple[int, ...], axes: int) -> tuple[slice, tuple[int, ...]]:
            shape = (*core, *(length if axes >> bit & 1 else 1 for bit, length in enumerate(lengths)))
            start = int(offsets[slot]) if all(core) else 0
            return slice(start, start + math.prod(shape)), shape

        return _Layout(
            np.array(lengths),
            offsets,
            m.SPARE + int(taken.sum()) + 2 * WIDTH,
            int(exact[self.in_out].sum()),
            [(number, turn, *part(*where)) for number, turn, where in self.inputs],
            [(back, *part(*where)) for back, where in self.outputs],
        )

    def __call__(self, arrays: Sequence[Any], batch: Sequence[int]) -> list[Any] | None:
        """None if an index is out of range or an assertion fails."""
        if (layout := self._layouts.get(lengths := tuple([batch[axis] for axis in self.order]))) is None:
            if len(self._layouts) > _MOST_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[lengths] = self._layout(lengths)
        heap, out = np.empty(layout.heap_size + 8), np.empty(layout.out_size)
        heap = heap[-heap.ctypes.data // 8 % 8 :]  # From the start of a line of the cache.
        heap[m.SPARE : m.SPARE + len(self.constants)] = self.constants
        for number, turn, part, shape in layout.inputs:
            heap[part].reshape(shape)[...] = arrays[number].transpose(turn)
        if not m.run(self.code, self.stages, self.axes, layout.offsets, layout.lengths, heap, out):
            return None
        return [
            out[part].reshape(shape).transpose(back).astype(dtype, copy=False)
            for (back, part, shape), dtype in zip(layout.outputs, self.dtypes, strict=True)
        ]


class _Layout(NamedTuple):
    """Where everything lies, for one set of batch `lengths`."""

    lengths: Ints
    offsets: Ints
    heap_size: int
    out_size: int
    inputs: list[tuple[Any, ...]]
    outputs: list[tuple[Any, ...]]


def _operands_first(roots: list[Scalar]) -> Iterator[Scalar]:
    """Depth first, which keeps few registers in use."""
    seen, stack = set(), [(root, False) for root in reversed(roots)]
    while stack:
        x, ready = stack.pop()
        if ready:
            yield x
        elif x not in seen:
            seen.add(x)
            stack += [(x, True), *((operand, False) for operand in reversed(x.operands))]
