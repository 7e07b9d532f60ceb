"""Working in 64 bits, whatever precision a model was written in."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, FunctionGraph, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Cast
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from bayesbandit.arms.dense import dense_outputs, fits_dense, is_sparse_op

_lock = threading.Lock()
_outer: list[str] = []  # The setting that each open `double_precision` found.


@contextmanager
def double_precision() -> Iterator[None]:
    """Graphs built inside use float64. The setting is global, so only the last thread out restores it."""
    with _lock:
        _outer.append(pytensor.config.floatX)
        pytensor.config.floatX = "float64"
    try:
        yield
    finally:
        with _lock:
            pytensor.config.floatX = _outer.pop()


def is_single(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", None) in ("float32", "float16")


def own_data(data: Any, widen: bool) -> Any:
    """A copy, since a constant may be a view of the user's array. It is dense unless that would be huge."""
    data = data.toarray() if fits_dense(data) else data
    return data.astype("float64" if widen and data.dtype.kind == "f" else data.dtype)


def retyped(
    outputs: Sequence[Variable], replacements: Mapping[Variable, Variable], widen: bool
) -> dict[Variable, Variable]:
    """Each variable's copy in a graph whose `replacements` may have wider types.

    With `widen`, every float of the copy has 64 bits.
    """
    new = dict(replacements)
    for leaf in graph_inputs(outputs):
        if isinstance(leaf, Constant) and hasattr(leaf.data, "astype"):
            data = own_data(leaf.data, widen)
            kind = leaf.type.clone(dtype=data.dtype.name)
            kind = pt.TensorType(data.dtype.name, data.shape) if fits_dense(leaf.data) else kind
            new[leaf] = kind.make_constant(data, leaf.name)
    for node in toposort(outputs):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        narrow = widen and (any(map(is_single, node.outputs)) or isinstance(node.op, HasInnerGraph))
        if is_sparse_op(node.op):
            made = dense_outputs(node, inputs)
        elif narrow or [old.type for old in node.inputs] != [variable.type for variable in inputs]:
            made = _remade(node, inputs, widen)
        else:
            made = node.clone_with_new_inputs(inputs).outputs
        new.update(zip(node.outputs, made, strict=True))
    return new


def _remade(node: Apply, inputs: list[Variable], widen: bool) -> list[Variable]:
    op = node.op
    if isinstance(op, Elemwise) and widen and is_single(node.outputs[0]):
        if isinstance(op.scalar_op, Cast):
            return [inputs[0].astype("float64").copy()]
        if all(x.dtype != "float64" for x in inputs):  # The log of a small integer is narrow.
            inputs = [variable.astype("float64") for variable in inputs]
    try:
        made = _wider_op(op, inputs, widen).make_node(*inputs).outputs
    except (TypeError, ValueError):  # An operation of fixed types is given what it was written for.
        pairs = zip(node.inputs, inputs, strict=True)
        made = node.clone_with_new_inputs(
            [x if x.type == old.type else x.astype(old.dtype) for old, x in pairs]
        ).outputs
    return [variable.astype("float64") if widen and is_single(variable) else variable for variable in made]


def _wider_op(op: Any, inputs: list[Variable], widen: bool) -> Any:
    if isinstance(op, Blockwise):
        return Blockwise(_wider_op(op.core_op, inputs, widen), signature=op.signature)
    if isinstance(op, OpFromGraph):
        dtypes = [getattr(variable.type, "dtype", None) for variable in inputs]
        return op.clone_with_inner_graph(FunctionGraph(*_inner_graph(op, dtypes, widen), clone=False))
    if isinstance(op, Scan) and widen:
        dtypes = ["float64" if is_single(variable) else None for variable in op.inner_inputs]
        return Scan(*_inner_graph(op, dtypes, widen), op.info, name=op.name)
    narrow = [name for name in ("dtype", "acc_dtype") if widen and getattr(op, name, None) == "float32"]
    if type(op) is pt.basic.MakeVector:
        return pt.basic.MakeVector(pytensor.scalar.upcast(*(variable.dtype for variable in inputs)))
    if narrow:
        op = copy.copy(op)
        vars(op).update(dict.fromkeys(narrow, "float64"))
    return op


def _inner_graph(op: Any, dtypes: list[str | None], widen: bool) -> tuple[list[Variable], list[Variable]]:
    blanks = [variable.type() for variable in op.inner_inputs]
    outputs = op.fgraph.bind(blanks)
    wider = [
        blank if dtype is None else blank.type.clone(dtype=dtype)()
        for blank, dtype in zip(blanks, dtypes, strict=True)
    ]
    new = retyped(outputs, dict(zip(blanks, wider, strict=True)), widen)
    return wider, [new.get(output, output) for output in outputs]
