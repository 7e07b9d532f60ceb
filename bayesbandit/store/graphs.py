"""What a PyMC model, or a piece of its graph, is made of."""

import sys
from types import FunctionType
from typing import Any

import numpy as np

from bayesbandit.store.origins import is_users, module_of


def graph_parts(thing: Any) -> tuple[Any, ...] | None:
    """Without the serial numbers and tracebacks that PyTensor adds; None for anything else."""
    if "pymc" not in sys.modules:
        return None
    import pymc as pm
    from pytensor.compile import Function, SharedVariable
    from pytensor.graph import Apply, Op, Variable

    if isinstance(thing, pm.Model):
        roles = thing.free_RVs, thing.observed_RVs, thing.potentials, thing.deterministics
        observed = tuple(thing.rvs_to_values[rv] for rv in thing.observed_RVs)
        labels = tuple(thing.coords.items()), tuple(thing.named_vars_to_dims.items())
        return (
            tuple(thing.named_vars.items()),
            roles,
            observed,
            tuple(thing.rvs_to_transforms.items()),
            labels,
        )
    if isinstance(thing, Variable):
        value = thing.get_value(borrow=True) if isinstance(thing, SharedVariable) else vars(thing).get("data")
        kind = str(thing.type) if hasattr(thing.type, "dtype") else type(thing.type)
        return thing.name, kind, thing.owner, thing.index, value
    if isinstance(thing, Apply):
        return thing.op, tuple(thing.inputs)
    if isinstance(thing, Function):
        return tuple(thing.maker.fgraph.inputs), tuple(thing.maker.fgraph.outputs)
    if isinstance(thing, Op):
        settings = tuple(getattr(thing, name) for name in getattr(thing, "__props__", ()))
        inner = getattr(thing, "inner_inputs", ()), getattr(thing, "inner_outputs", ())
        # A custom distribution or a wrapped function keeps the user's code on its Op or in PyMC's registry.
        members = [*vars(thing).values(), *vars(type(thing)).values()]
        registries = (getattr(pm.logprob.abstract, name).registry for name in ("_logprob", "_logcdf"))
        members += [registry.get(type(thing)) for registry in registries]
        functions = tuple(x for x in members if isinstance(x, FunctionType | staticmethod))
        plain = tuple(x for x in vars(thing).values() if isinstance(x, int | float | str | np.ndarray))
        own = tuple(vars(thing).items()) if is_users(module_of(type(thing))) else ()
        return type(thing), settings, tuple(map(tuple, inner)), functions, plain, own
    return None
