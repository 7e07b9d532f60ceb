"""PyTensor graphs run over any leading batch axes, with nothing to compile, which would take seconds.

A long batch of small arrays is `fused`. Any other work is done by plain NumPy calls.
"""

import copy
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables
from scipy.sparse import issparse

from bayesbandit.arms.fusing import Fused, fused
from bayesbandit.arms.probits import probit_chances, probit_gaps
from bayesbandit.arms.steps import Step, numpy_step

_LEAST_FUSED, _LONG_ENOUGH = 128, 256
_broadcast = lru_cache(256)(np.broadcast_shapes)


class Program:
    """`outputs` as a function of `inputs`. Arguments have `batch` leading axes, which broadcast.

    An output keeps a length of 1 on an axis that it does not depend on.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], batch: int = 1) -> None:
        marker = pt.scalar()  # Makes every random variable depend on the batch, so that none is shared.
        self._inputs, self._batch = [*inputs, marker], batch
        self._dtypes = [variable.dtype for variable in inputs]
        self._graph = _simplified(outputs, marker)
        self._plans: dict[tuple[bool, ...], _Plan] = {}
        self._fused: dict[Any, Fused | None] = {}

    def __call__(
        self, *arguments: Any, rng: np.random.Generator | None = None, size: tuple[int, ...] = ()
    ) -> list[Any]:
        """A graph with random variables also needs `rng` and the batch's `size`."""
        batch = self._batch
        arrays = [*map(np.asarray, arguments, self._dtypes), np.zeros((1,) * batch if rng is None else size)]
        # PyTensor broadcasts only the axes that it knows to have length 1, so each pattern gets its own plan.
        pattern = tuple([length == 1 for array in arrays for length in array.shape[:batch]])
        if rng is None and batch and (found := self._run_fused(arrays[:-1], pattern)) is not None:
            return found
        if pattern not in self._plans:
            lengths = [1 if single else None for single in pattern]
            stand_ins = {
                v: pt.tensor(dtype=v.dtype, shape=(*lengths[i * batch : (i + 1) * batch], *v.type.shape))
                for i, v in enumerate(self._inputs)
            }
            batched = vectorize_graph(self._graph, stand_ins)
            self._plans[pattern] = _Plan(list(stand_ins.values()), batched, batch)
        results = zip(self._plans[pattern].run(arrays, rng), self._graph, strict=True)
        return [np.array(result, ndmin=batch + output.ndim, copy=None) for result, output in results]

    def _run_fused(self, arrays: list[Any], pattern: tuple[bool, ...]) -> list[Any] | None:
        batch, shapes = self._batch, [array.shape for array in arrays]
        lengths = _broadcast(*[shape[:batch] for shape in shapes])
        if math.prod(lengths) < _LEAST_FUSED:
            return None
        inner = max(range(batch), key=lambda axis: (min(lengths[axis], _LONG_ENOUGH), axis))
        if (key := (pattern, inner, *(shape[batch:] for shape in shapes))) not in self._fused:
            order = [*(axis for axis in range(batch) if axis != inner), inner]
            self._fused[key] = fused(self._inputs[:-1], self._graph, shapes, order)
        code = self._fused[key]
        return code(arrays, lengths) if code else None


class _Plan:
    """A graph as a list of NumPy calls that read and write numbered slots."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], batch: int) -> None:
        slots = {variable: slot for slot, variable in enumerate(inputs)}
        self.values: list[Any] = [None] * len(slots)
        self.generators: list[int] = []

        def slot(variable: Variable) -> int:
            if variable not in slots:
                slots[variable] = len(self.values)
                # A copy, since PyTensor may later lock the array that a constant is a view of.
                self.values.append(copy.copy(variable.data) if isinstance(variable, Constant) else None)
                if variable.owner is None and isinstance(variable.type, RandomGeneratorType):
                    self.generators.append(slots[variable])
                elif variable.owner is None and not isinstance(variable, Constant):
                    raise ValueError(f"The model reads `{variable}`, which has no value. Make it pm.Data.")
            return slots[variable]

        self.steps: list[tuple[Step, list[int], list[int], list[int]]] = []
        for node in toposort(outputs):
            step = numpy_step(node, batch)
            sources, targets = list(map(slot, node.inputs)), list(map(slot, node.outputs))
            if isinstance(node.op, DimShuffle) and isinstance(node.inputs[0], Constant):
                self.values[targets[0]] = step(self.values[sources[0]])
            else:
                self.steps.append((step, sources, targets, []))
        self.results = list(map(slot, outputs))
        last_reader = {source: spent for _, sources, _, spent in self.steps for source in sources}
        for source in last_reader.keys() - self.results:
            last_reader[source].append(source)

    def run(self, arrays: list[Any], rng: np.random.Generator | None) -> list[Any]:
        values = arrays + self.values[len(arrays) :]
        for slot in self.generators:
            if rng is None:
                raise ValueError(
                    "The model uses a random variable that is not its own: one of another model, a bare "
                    ".dist(), or a pm.Minibatch. Declare it in this model by name, and give data whole."
                )
            values[slot] = rng
        with np.errstate(all="ignore"):
            for step, sources, targets, spent in self.steps:
                result = step(*[values[source] for source in sources])
                for source in spent:  # Freed at once, so that the next step reuses warm memory.
                    values[source] = None
                if len(targets) == 1:
                    values[targets[0]] = result
                else:
                    for target, part in zip(targets, result, strict=True):
                        values[target] = part
        return [values[slot] for slot in self.results]


def random_program(inputs: Sequence[Variable], outputs: Sequence[Variable], batch: int) -> Step:
    """A `Program` with random variables. Draws that loop, as in rejection sampling, are compiled."""
    if all(
        isinstance(node.op, RandomVariable) and len(node.inputs) > 2  # The batch enters by a parameter.
        for node in toposort(inlined(outputs))
        if _is_random(node)
    ):
        return Program(inputs, outputs, batch)
    draw, lock = pm.compile(inputs, outputs, on_unused_input="ignore"), threading.Lock()
    generators = [shared for shared in draw.get_shared() if isinstance(shared.type, RandomGeneratorType)]

    def one_by_one(*arguments: Any, rng: np.random.Generator, size: tuple[int, ...]) -> list[Any]:
        arrays = [
            np.broadcast_to(argument, size + argument.shape[batch:]).astype(variable.dtype)
            for argument, variable in zip(arguments, inputs, strict=True)
        ]
        with lock:
            reseed_rngs(generators, int(rng.integers(2**62)))
            draws = [draw(*(array[index] for array in arrays)) for index in np.ndindex(size)]
        return [np.reshape(column, size + np.shape(column[0])) for column in zip(*draws, strict=True)]

    return one_by_one


def _is_random(node: Apply) -> bool:
    return any(isinstance(variable.type, RandomGeneratorType) for variable in node.inputs)


def has_sampler(rv: Variable) -> bool:
    """False for a `pm.CustomDist` that was given a density only."""
    sampler = getattr(rv.owner.op, "_random_fn", None)
    return not getattr(sampler, "__qualname__", "").startswith("default_not_implemented")


def constant_value(variable: Variable) -> Any:
    return variable.data if isinstance(variable, Constant) else Program([], [variable], batch=0)()[0]


def frozen_data(graph: Sequence[Variable]) -> dict[Variable, Variable]:
    """A constant for each piece of shared data in the graph, with its present value."""
    return {
        shared: _constant(shared)
        for shared in graph_inputs(graph)
        if isinstance(shared, SharedVariable) and not isinstance(shared.type, RandomGeneratorType)
    }


def _constant(shared: SharedVariable) -> Variable:
    value = shared.get_value()
    return shared.type.make_constant(value) if issparse(value) else pt.constant(value, dtype=shared.dtype)


def depends_on(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> bool:
    return not set(inputs).isdisjoint(ancestors(outputs))


def _rebuilt(
    outputs: Sequence[Variable],
    change: Callable[[Apply, list[Variable]], Any],
    start: Mapping[Variable, Variable] | None = None,
) -> list[Variable]:
    """A copy of the graph in which `change(node, new inputs)` may give other outputs for a node."""
    new = dict(start or {})
    for node in list(toposort(outputs, blockers=list(new))):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        changed = change(node, inputs) or node.clone_with_new_inputs(inputs).outputs
        for old, variable in zip(node.outputs, changed, strict=True):
            new.setdefault(old, variable)
    return [new.get(output, output) for output in outputs]


def inlined(outputs: Sequence[Variable]) -> list[Variable]:
    """A copy of the graph with every inner graph written out."""

    def inline(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        return inlined(node.op.fgraph.bind(inputs)) if isinstance(node.op, OpFromGraph) else None

    return _rebuilt(outputs, inline)


def replaced(outputs: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """A copy of the graph that stops at the replaced variables."""
    return _rebuilt(outputs, lambda node, inputs: None, replacements)


def _indices_clipped(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """In a branch that is not taken, an index may be out of range. Any other node is kept as it is."""
    if isinstance(node.op, Subtensor | AdvancedSubtensor):
        array, indices = inputs[0], unflatten_index_variables(inputs[1:], node.op.idx_list)
        if all(isinstance(index, slice) or index.type.dtype != "bool" for index in indices):
            lengths = zip(indices, array.shape, strict=False)
            clipped = (i if isinstance(i, slice) else pt.clip(i, -n, n - 1) for i, n in lengths)
            return [array[tuple(clipped)]]
    return node.outputs if inputs == node.inputs else None


def _all_hold(conditions: Variable) -> Variable:
    """Without the vector that PyMC makes of them, which would be as large as the batch several times over."""
    node = conditions.owner
    if (
        node
        and isinstance(node.op, All)
        and (made := node.inputs[0].owner)
        and isinstance(made.op, MakeVector)
    ):
        return reduce(pt.and_, map(_all_hold, made.inputs), pt.constant(True))
    return pt.all(conditions)


def simplified(outputs: Sequence[Variable]) -> list[Variable]:
    """A graph with no random variables, made stable and lean before it is differentiated or batched."""
    return _simplified(outputs, pt.scalar())


def _simplified(outputs: Sequence[Variable], marker: Variable) -> list[Variable]:
    def plain(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, CheckParameterValue):  # Impossible parameters have no density.
            value, holds = inputs[0], reduce(pt.and_, map(_all_hold, inputs[1:]), pt.constant(True))
            usable = node.op.can_be_replaced_by_ninf
            return [pt.switch(holds, value, np.array(-np.inf, value.dtype)) if usable else value]
        if node.op == pt.exp and (gaps := probit_gaps(pt.exp(inputs[0]))) is not None:
            return [probit_chances(gaps)]
        if type(node.op).__name__ == "IfElse":  # The rows of a batch may take different branches.
            condition, count = inputs[0], len(node.outputs)
            if all(isinstance(leaf, Constant) for leaf in graph_inputs([condition])):
                return inputs[1 : 1 + count] if constant_value(condition) else inputs[1 + count :]
            drawn = {v: v for v in ancestors(inputs) if v.owner and _is_random(v.owner)}  # Not to draw twice.
            branches = _rebuilt(inputs[1:], _indices_clipped, drawn)
            return [pt.switch(condition, *branches[i::count]) for i in range(count)]
        return None

    def mark(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, RandomVariable) and len(inputs) > 2:
            return node.op.make_node(
                *inputs[:2], inputs[2] + marker.astype(inputs[2].dtype), *inputs[3:]
            ).outputs
        if isinstance(node.op, ScalarFromTensor) and inputs[0].owner and _is_random(inputs[0].owner):
            return [node.op(inputs[0].copy())]  # PyTensor cannot batch a draw that is an index as it stands.
        return None

    graph = _rebuilt(inlined(outputs), plain)
    # One turns a product of single numbers into a slow scatter; the other lets an index run past a slice.
    harmful = ["dot_diag_to_elemwise", "local_subtensor_merge_integer"]
    graph = rewrite_graph(graph, ("ShapeOpt", "canonicalize", "stabilize"), exclude=harmful)
    return _rebuilt(inlined(graph), mark)
