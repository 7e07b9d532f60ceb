"""Sparse matrices and their operations as dense ones, which PyTensor can batch."""

import math
import operator
from collections.abc import Callable
from typing import Any

import pytensor.sparse as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from scipy.sparse import issparse

_MOST_ENTRIES = 2**24
_FORMS: dict[str, Callable[..., Variable]] = {
    **dict.fromkeys(("Dot", "TrueDot", "StructuredDot"), pt.dot),
    **dict.fromkeys(("AddSparseSparse", "AddSparseDense"), operator.add),
    **dict.fromkeys(("MultiplySparseSparse", "MultiplySparseDense"), operator.mul),
    **dict.fromkeys(("DenseFromSparse", "SparseFromDense"), pt.identity),
    "Transpose": pt.transpose,
}


def is_sparse_op(op: Any) -> bool:
    return type(op).__module__.startswith(ps.__name__)


def _is_sparse(variable: Variable) -> bool:
    return isinstance(variable.type, ps.SparseTensorType)


def fits_dense(data: Any) -> bool:
    return issparse(data) and math.prod(data.shape) <= _MOST_ENTRIES


def dense_outputs(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Of a sparse operation, given dense `inputs` in place of its own."""
    op, kind = node.op, type(node.op).__name__
    if any(map(_is_sparse, inputs)):  # One was too large.
        return op.make_node(*_as_written(node, inputs)).outputs
    if kind in _FORMS:
        return [_FORMS[kind](*inputs)]
    if kind == "SpSum":
        return [inputs[0].sum(op.axis)]
    outputs = op.make_node(*_as_written(node, inputs)).outputs
    return [ps.dense_from_sparse(output) if _is_sparse(output) else output for output in outputs]


def _as_written(node: Apply, inputs: list[Variable]) -> list[Variable]:
    pairs = zip(node.inputs, inputs, strict=True)
    return [
        ps.SparseFromDense(old.format)(x) if _is_sparse(old) and not _is_sparse(x) else x for old, x in pairs
    ]
