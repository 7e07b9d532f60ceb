"""Reading distributions and constants off a graph."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.tensor.random import basic

from bayesbandit.arms.analysis import varies_with
from bayesbandit.arms.programs import constant_value, replaced
from bayesbandit.checks import Floats


def distribution(rv: Variable) -> tuple[str, list[Variable]]:
    """The name and parameters of one of PyTensor's own distributions; a look-alike has no name."""
    op = rv.owner.op
    stock = type(op).__module__ in (
        basic.__name__,
        "pymc.distributions.continuous",
        "pymc.distributions.multivariate",
    )
    known = stock and isinstance(op, basic.RandomVariable)
    return (op.name, list(op.dist_params(rv.owner))) if known else ("", [])


def constant_or_none(graph: Variable) -> Floats | None:
    """The value of a graph that reads at most the shapes of its inputs."""
    inputs = [v for v in explicit_graph_inputs([graph]) if isinstance(v, pt.TensorVariable)]
    if varies_with([graph], inputs):
        return None
    zeros = {v: v.type.make_constant(np.zeros(v.type.shape, v.dtype)) for v in inputs}
    return np.asarray(constant_value(replaced([graph], zeros)[0]), float)
