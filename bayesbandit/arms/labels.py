"""Whole-number priors with so few values that inference can keep every one of them."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import Variable
from pytensor.graph.traversal import explicit_graph_inputs

from bayesbandit.arms.analysis import varies_with
from bayesbandit.arms.programs import constant_value, replaced
from bayesbandit.checks import Floats, Ints

MOST_LABELS = 16


def constant_or_none(graph: Variable) -> Floats | None:
    """The value of a graph that reads at most the shapes of its inputs."""
    inputs = [v for v in explicit_graph_inputs([graph]) if isinstance(v, pt.TensorVariable)]
    if varies_with([graph], inputs):
        return None
    zeros = {v: v.type.make_constant(np.zeros(v.type.shape, v.dtype)) for v in inputs}
    return np.asarray(constant_value(replaced([graph], zeros)[0]), float)


def _span(rv: Variable) -> tuple[Floats | float, Floats | float]:
    """Bounds on each element, whatever the other parameters are."""
    op, inputs = rv.owner.op, rv.owner.inputs

    def bound(graph: Variable, otherwise: float) -> Floats | float:
        value = constant_or_none(graph)
        return otherwise if value is None else value

    if isinstance(op, TruncatedRV):
        low, high = _span(op.base_rv_op.make_node(*inputs[:-2]).default_output())
        return np.maximum(low, bound(inputs[-2], -np.inf)), np.minimum(high, bound(inputs[-1], np.inf))
    match op.name:
        case "bernoulli":
            return 0, 1
        case "categorical":
            return 0, bound(op.dist_params(rv.owner)[0].shape[-1], np.inf) - 1
        case "binomial" | "beta_binomial":
            return 0, bound(op.dist_params(rv.owner)[0], np.inf)
        case "hypergeometric":
            good, _, taken = op.dist_params(rv.owner)
            return 0, np.minimum(bound(good, np.inf), bound(taken, np.inf))
        case "discrete_uniform":
            low, high = op.dist_params(rv.owner)
            return bound(low, -np.inf), bound(high, np.inf)
        case "poisson" | "negative_binomial" | "geometric":
            return int(op.name == "geometric"), np.inf
    return -np.inf, np.inf


def small_supports(rv: Variable, shape: tuple[int, ...]) -> dict[int, Ints]:
    """The possible values of each element of the flattened variable that has few."""
    low, high = (np.broadcast_to(bound, shape).ravel() for bound in _span(rv))
    few = np.flatnonzero(high - low < MOST_LABELS).tolist()
    return {i: np.arange(int(low[i]), int(high[i]) + 1) for i in few}
