"""The model of one pull, written from the original's parameters and checked against its log density."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs

from bayesbandit.arms.components import log_density
from bayesbandit.arms.conversion.context import Context
from bayesbandit.arms.conversion.distributions import folded, shape_of
from bayesbandit.arms.conversion.lifting import TiedRowsError
from bayesbandit.arms.conversion.rows import Rows
from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.programs import Program, depends_on
from bayesbandit.arms.space import space_of
from bayesbandit.checks import Bools, Floats, Ints

_RESERVED = ("reward", "mean_reward", "context", "arm", "reward_range")
_PROBES, _MOST_ARMS = 6, 24


class Pulls(NamedTuple):
    """The model's own rows, as a bandit takes them."""

    arms: Ints
    rewards: Floats
    contexts: Floats | None
    censored: Bools | None


def runs_along(x: Variable, groups: Sequence[Rows]) -> bool:
    """Whether `x` has an entry for each row, and is not of that length by chance."""
    lengths, model = shape_of(x), groups[0].model
    for rows in (own for own in groups if not own.are_arms and not own.positions.keys().isdisjoint(lengths)):
        dims = model.named_vars_to_dims.get(rows.original.name, ())[rows.axis :][:1]
        given = [*rows.leaves, *graph_inputs([model.rvs_to_values[rows.original]])]
        if set(dims) & set(model.named_vars_to_dims.get(x.name, ())) or depends_on([x], given):
            return True
        arrays = (v.data for v in graph_inputs([x]) if isinstance(v, Constant) and v.type.ndim == 1)
        if any(np.array_equal(array, leaf.values[:, 0]) for array in arrays for leaf in rows.leaves.values()):
            return True
    return False


class Writer:
    """`reward` and `mean` read the original's parameters and the `context`."""

    def __init__(
        self,
        groups: Sequence[Rows],
        reward: Variable,
        mean: Variable | None,
        context: Context,
        coords: Mapping[str, Any],
        names: Mapping[str, str],
    ) -> None:
        self.groups, self.reward, self.mean, self.context, self.coords = groups, reward, mean, context, coords
        source = self.source = groups[0].model
        self.own = list(dict.fromkeys(rows.original for rows in groups))
        others = [v for v in (*source.observed_RVs, *source.potentials) if v not in self.own]
        self.beside = [v for v in others if self._holds_own_rows(v)]
        self.prior = [v for v in others if v not in self.beside]
        taken = {*_RESERVED, *coords, *context.coords}
        for name in ("delay", "conversion_delay"):  # It keeps its meaning, unless it is a mere parameter.
            if (delay := source.named_vars.get(name)) not in source.free_RVs or depends_on(self.own, [delay]):
                taken.add(name)
            elif depends_on([delay], self.own) or runs_along(delay, groups):
                raise ValueError(
                    f"`{name}` runs along the rows. Declare it as that of one pull, or rename it."
                )
        self.names = {name: names.get(name, name) for name in source.named_vars}
        for name, new in self.names.items():
            while new.rpartition("::")[2] in taken or (new != name and new in source.named_vars):
                self.names[name] = new = f"{new}_"

    def _holds_own_rows(self, term: Variable) -> bool:
        """As a second outcome does, or the censored rows where those are written apart."""
        if term in self.source.observed_RVs:
            return (
                runs_along(term, self.groups) or depends_on([term], self.own) or "cens" in term.name.lower()
            )
        leaves = [x for rows in self.groups if not rows.are_arms for x in rows.leaves]
        given = [v for v in graph_inputs([self.source.rvs_to_values[rv] for rv in self.own]) if v.name]
        if set(ancestors([term], self.source.free_RVs)) & {*self.own, *leaves, *given}:
            raise TiedRowsError(
                f"The potential `{term.name}` adds to the likelihood of the rows, which a new pull would "
                "lack. Write it into the reward's distribution, as with pm.Censored or pm.CustomDist."
            )
        return "cens" in term.name.lower()

    def model(self, beside: bool, own: bool) -> pm.Model:
        """Its prior may hold the observed variables `beside` the reward's, and the reward's `own` rows."""
        source = self.source
        evidence = [
            *self.prior,
            *self.beside * beside,
            *(v for v in self.own * own if v in source.observed_RVs),
        ]
        roots = [self.reward, *([] if self.mean is None else [self.mean]), *evidence]
        absent = [v for v in (*self.own, *self.beside) if v not in evidence]
        unseen = [v for v in absent if v in source.observed_RVs and v not in self.own]
        known = {v: folded([source.rvs_to_values[v]])[0] for v in unseen}
        needed = set(ancestors(roots, unseen))
        # What only the rows that are left out would inform goes with them.
        absent += set(ancestors(unseen)).intersection(source.free_RVs) - needed
        spare = [
            v
            for v in (*source.free_RVs, *source.deterministics)
            if v not in needed and v.name != "mean_reward" and not v.name.endswith("_unobserved")
            if not depends_on([v], [*self.own, *absent]) and not runs_along(v, self.groups)
        ]
        lacking = [v for v in source.free_RVs if v not in needed and v not in spare]
        kept = needed.union(v for v in spare if not depends_on([v], lacking))
        variables = [
            v
            for v in source.named_vars.values()
            if v in evidence or (v in kept and v not in (*source.data_vars, *source.observed_RVs))
            if v not in source.deterministics or not (v.name == "mean_reward" or runs_along(v, self.groups))
        ]
        with pm.Model(model=None) as twin:
            for dim, labels in {**self.context.coords, **self.coords}.items():
                twin.add_coord(dim, labels)
            if self.context.names:
                dim = "feature_" if "feature" in (*source.coords, *source.named_vars) else "feature"
                twin.add_coord(dim, self.context.names)
                data = pm.Data("context", self.context.example, dims=dim, shape=self.context.example.shape)
                known[self.context.vector] = data
            made = folded([*variables, *roots[: 1 + (self.mean is not None)]], known)
            for old, new in zip(variables, made, strict=False):
                self._register(twin, old, new)
            dims = ("arm",) * self.reward.ndim or None
            twin.register_rv(made[len(variables)], "reward", dims=dims, default_transform=None)
            if self.mean is not None:
                pm.Deterministic("mean_reward", made[-1])
        return twin

    def _register(self, twin: pm.Model, old: Variable, new: Variable) -> None:
        source, name = self.source, self.names[old.name]
        if old in source.potentials:
            pm.Potential(name, new.copy())
        elif old in source.observed_RVs:
            twin.register_rv(new, name, observed=folded([source.rvs_to_values[old]])[0].data)
        elif old in source.free_RVs:
            transform = source.rvs_to_transforms[old]
            twin.register_rv(
                new, name, dims=self._dims(twin, old), transform=transform, default_transform=None
            )
        else:
            pm.Deterministic(name, new, dims=self._dims(twin, old))

    def _dims(self, twin: pm.Model, old: Variable) -> list[str] | None:
        dims = list(self.source.named_vars_to_dims.get(old.name, ()))
        if len(dims) != old.ndim or None in dims:
            return None
        for place, dim in enumerate(dims):
            labels = self.source.coords.get(dim)
            while dims[place] in twin.coords and twin.coords[dims[place]] != labels:
                dims[place] += "_"
            if dims[place] not in twin.coords:
                twin.add_coord(dims[place], labels, length=None if labels else shape_of(old)[place])
        return dims or None

    def confirm(self, model: RewardModel, pulls: Pulls, single: bool) -> None:
        """Hold each row's log density, at points from all over the prior, against the original's."""
        source, rng, values = self.source, np.random.default_rng(0), {}
        if model.parameters:
            space = space_of(model)
            points = np.nan_to_num(space.forward_draws(rng, 3 * _PROBES))
            for i in set(range(len(space.pieces))).difference(space.discrete):
                near = space.split(points[_PROBES:], (2 * _PROBES,))[i]
                scales = np.repeat([1.0, 0.01], _PROBES).reshape(-1, *[1] * (near.ndim - 1))
                near[...] = scales * rng.standard_normal(near.shape)
            values = space.values(points)
        free = [rv for rv in source.free_RVs if self.names[rv.name] in values]
        blanks = {rv: pt.tensor(dtype=rv.dtype, shape=shape_of(rv)) for rv in free}
        arguments, parts = [values[self.names[rv.name]] for rv in free], []
        for rows in self.groups:
            given = {rv: folded([source.rvs_to_values[rv]])[0] for rv in source.observed_RVs}
            observed = given.pop(rows.original)
            (rv,) = folded([rows.original], blanks | given)
            density = log_density(rv, observed, shape_of(observed), list(blanks.values()))
            density = density if rows.column is None else pt.take(density, rows.column, 1 - rows.axis)
            parts.append(Program(list(blanks.values()), [density.ravel()])(*arguments)[0].T)
        theirs = np.vstack([np.broadcast_to(x, (len(x), max(y.shape[1] for y in parts))) for x in parts])
        # Each arm takes a program of its own, so of very many only some are checked.
        arms = np.unique(pulls.arms)
        some = np.flatnonzero(
            np.isin(pulls.arms, arms[np.linspace(0, len(arms) - 1, _MOST_ARMS).astype(int)])
        )
        ours = model.log_likelihoods(values, *(None if x is None else x[some] for x in pulls))  # type: ignore[arg-type]
        theirs = theirs[some]
        tolerance = 1e-3 if single else 1e-6
        with np.errstate(invalid="ignore"):
            agree = np.isclose(ours, theirs, tolerance, tolerance) | ~(ours > -15) & ~(theirs > -15) & (
                model.discrete | ~np.isfinite(ours + theirs)
            )
        # At a prior's far end a scale may round to 0, and two ways of writing one density then part.
        overflows = ~agree & ~(np.isfinite(ours) & np.isfinite(theirs))
        agree |= overflows & (overflows.any(axis=0).mean() < 0.1)
        if not agree.all():
            row = some[np.argwhere(~agree)[0, 0]]
            raise ValueError(
                f"`{self.own[0].name}` could not be written for one pull: the log density of row {row} then "
                "differs from the model's own. Its rows may depend on each other."
            )
