"""A private copy of a user's model, which nothing done to the original can reach."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob import abstract
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs, toposort

from bayesbandit.arms.precision import is_single, own_data, retyped


@dataclass(frozen=True)
class Snapshot:
    model: pm.Model
    text: str  # The original in words.
    single: bool  # Whether the original was written in float32.
    # PyMC keeps the functions of a pm.CustomDist in registries, which a pickle of the model leaves behind.
    densities: list[tuple[str, type, Any]]

    def register_densities(self) -> None:
        for registry, kind, function in self.densities:
            getattr(abstract, registry).register(kind, function)


def snapshot(source: pm.Model) -> Snapshot:
    """With data of its own, floats of 64 bits, and integer data widened before any sum can wrap round."""
    roots = [*source.named_vars.values(), *map(source.rvs_to_values.get, source.observed_RVs)]
    roots += source.dim_lengths.values() if source.isroot else []
    single = any(map(is_single, [*source.basic_RVs, *source.data_vars]))
    shared = {leaf: _own(leaf, single) for leaf in graph_inputs(roots) if isinstance(leaf, SharedVariable)}
    whole = {old: own.astype("int64") for old, own in shared.items() if _is_whole_context(old)}
    new = retyped(roots, shared | whole, single) | shared

    twin = pm.Model(source.prefix, model=None)
    twin._coords = {dim: labels and tuple(map(_hashable, labels)) for dim, labels in source.coords.items()}
    twin._dim_lengths = {dim: new.get(length, length) for dim, length in source.dim_lengths.items()}
    data = {v.name: v for v in source.root.data_vars if v in new}  # A submodel may read its parent's.
    for name, variable in {**data, **source.named_vars}.items():
        twin.named_vars[name] = own = new.get(variable, variable)
        own.name = name
        if name in source.root.named_vars_to_dims:
            twin.named_vars_to_dims[name] = source.root.named_vars_to_dims[name]
    for role in ("free_RVs", "observed_RVs", "potentials", "deterministics"):
        getattr(twin, role).extend(new.get(variable, variable) for variable in getattr(source, role))
    twin.data_vars.extend(new[variable] for variable in data.values())
    for rv in source.basic_RVs:
        given = source.rvs_to_values[rv]
        value = new.get(given, given) if rv in source.observed_RVs else None
        transform = source.rvs_to_transforms[rv]
        twin.create_value_var(new[rv], transform=transform, default_transform=None, value_var=value)
    return Snapshot(twin, _text(source), single, _custom_densities(roots))


def _own(shared: SharedVariable, single: bool) -> Variable:
    value = shared.get_value()
    value = own_data(value, single) if hasattr(value, "astype") else value
    if isinstance(value, np.ndarray):
        return pytensor.shared(value, shared.name, shape=shared.type.shape)
    return pytensor.shared(value, shared.name)


def _is_whole_context(shared: SharedVariable) -> bool:
    return str(shared.name).rpartition("::")[2] == "context" and "int" in getattr(shared.type, "dtype", "")


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, np.array(label, object))) if isinstance(label, list | np.ndarray) else label


def _text(source: pm.Model) -> str:
    try:
        return source.str_repr().replace("Gamma(1e-100,", "Gamma(0,")  # A stock prior with no scale.
    except AttributeError:  # PyMC cannot print a potential that is a constant.
        return "\n".join(rv.str_repr() for rv in source.basic_RVs)


def _custom_densities(roots: list[Variable]) -> list[tuple[str, type, Any]]:
    kinds = [type(n.op) for n in toposort(roots) if isinstance(n.op, CustomDistRV | CustomSymbolicDistRV)]
    return [
        (name, kind, registry[kind])
        for kind in kinds
        for name in ("_logprob", "_logcdf")
        if kind in (registry := getattr(abstract, name).registry)
    ]
