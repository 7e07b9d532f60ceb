"""A user's PyMC model of one pull, checked and turned into functions of batched arrays."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import BernoulliRV

from bayesbandit.arms.components import log_density
from bayesbandit.arms.delay import Delay, log_survival
from bayesbandit.arms.elements import one_element
from bayesbandit.arms.keys import structural_key, transform_key
from bayesbandit.arms.lowering import plain_twin
from bayesbandit.arms.means import mean_of
from bayesbandit.arms.precision import double_precision
from bayesbandit.arms.probits import probit_density, probit_gaps
from bayesbandit.arms.programs import (
    Program,
    constant_value,
    depends_on,
    frozen_data,
    has_sampler,
    random_program,
    replaced,
)
from bayesbandit.arms.roles import arm_names, check_separable, read_outcomes, read_roles
from bayesbandit.arms.snapshot import Snapshot, snapshot
from bayesbandit.arms.tails import off_the_bound
from bayesbandit.checks import Bools, Floats, Ints, brief, refuse_where

# What an observation is: a reward; a bound below one; a wait with no report yet; or, from TIMED + y on,
# the wait after which a reward of y was reported.
SEEN, CENSORED, PENDING, TIMED = range(4)
MOST_PARAMETERS = 1_000_000
MOST_OUTPUTS_APART = 8  # Up to here each output has a program of its own, which is quicker to run.

type Values = dict[str, Any]
"""Each parameter's values on its natural scale, with leading batch axes."""


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    value: Variable  # what stands for it in the graphs of `RewardModel`
    prior: Variable  # its distribution, given the `value` of other parameters
    reshaped: bool  # whether a transform of the user's own changes that distribution

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class RewardModel:
    """Results have the arguments' batch axes, then one entry for each of the model's `outputs`.

    A model of one arm has one output; a joint model has one for each arm. A context is flat, and
    ends with any `spare` features. A pull with several `outcomes` has a `multiple.model.MultipleModel`.
    """

    def __init__(self, own: Snapshot, spare: int = 0) -> None:
        self._snapshot, self.text, self.single = own, own.text, own.single
        source = self.source = own.model
        roles = self.roles = read_roles(source)
        reward, context, mean, delay = roles.reward, roles.context, roles.mean, roles.delay
        self.coords = {name: list(labels) for name, labels in source.coords.items() if labels is not None}
        self.dims = dict(source.named_vars_to_dims)
        self.context_dims = () if context is None else self.dims.get(context.name, ())
        self.outcomes = tuple(rv.name.rpartition("::")[2] for rv in roles.outcomes)
        drawn = [reward, delay, *roles.outcomes]
        self.free = [rv for rv in source.free_RVs if rv not in drawn]
        self.evidence = [*source.observed_RVs, *source.potentials]

        self._frozen = frozen_data([*source.named_vars.values(), *source.rvs_to_values.values()])
        self.context_example = None if context is None else np.array(context.get_value())
        self.context = pt.vector("context")
        self._stand_ins: dict[Variable, Variable] = dict(self._frozen)
        for rv in source.observed_RVs:
            self._stand_ins[rv] = self.frozen([source.rvs_to_values[rv]])[0]
        self.parameters = [self._parameter(rv) for rv in self.free]  # They read at most the context's shape.
        self.size = sum(parameter.size for parameter in self.parameters)
        if self.size > MOST_PARAMETERS:
            raise ValueError(
                f"The model has {self.size:,} parameters, above the limit of {MOST_PARAMETERS:,}."
            )
        example = self.context_example
        if spare:
            self.context_example = np.append([] if example is None else example, np.zeros(spare))
        if self.context_example is not None:
            self.context = pt.vector("context", shape=(self.context_example.size,))
        if context is not None and example is not None:
            flat = self.context[: example.size] if spare else self.context
            shaped = flat if example.ndim == 1 else flat.reshape(example.shape)
            self._stand_ins[context] = shaped.astype(context.dtype)
        self.inputs = [*(parameter.value for parameter in self.parameters), self.context]

        self.reward = self._with_stand_ins(reward)
        self.discrete = not reward.dtype.startswith("float")
        self.arm_names = arm_names(source, roles, self._shape(reward))
        self.outputs = len(self.arm_names or [None])
        self.has_utility = mean is not None
        self.reward_range = roles.reward_range
        self.mean_graph = self._mean_graph(mean)
        self.delay = None if delay is None else self._delay(delay, reward)
        wanted = [v for v in source.deterministics if v is not mean and not depends_on([v], drawn)]
        self.named_graphs = {variable.name: self._with_stand_ins(variable) for variable in wanted}
        self._check_inputs()
        self._built: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._snapshot,)

    def __deepcopy__(self, memo: Any) -> "RewardModel":
        return self

    def once[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` gives, worked out once for this model."""
        if key not in self._built:
            with self._lock, double_precision():
                if key not in self._built:
                    self._built[key] = build()
        return self._built[key]

    @property
    def family(self) -> str:
        """The name of the reward's distribution."""
        op = self.reward.owner.op
        return getattr(op, "name", None) or type(op).__name__.removesuffix("RV").lower()

    def outcome_graphs(self) -> list[Variable]:
        """All that one pull draws."""
        return [self.reward]

    def refuse_impossible(self, impossible: Bools, rewards: Floats, kinds: Floats | None = None) -> None:
        """Name the first of `rewards` that has no finite density."""
        if impossible.any():
            what = "A reward or its delay" if self.delay else "A reward"
            ends = "" if self.discrete else " A continuous one may exclude its ends, as Beta does 0 and 1."
            fix = f"Check it, or use another distribution than {self.family}.{ends}"
            refuse_where(impossible, what, rewards, "be possible under the model", fix)

    def frozen(self, graph: Sequence[Variable]) -> list[Variable]:
        return replaced(graph, self._frozen)

    def _with_stand_ins(self, variable: Variable) -> Variable:
        return replaced([variable], self._stand_ins)[0]

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        return tuple(int(length) for length in constant_value(self.frozen([variable.shape])[0]))

    def _parameter(self, rv: Variable) -> Parameter:
        shape, prior = self._shape(rv), self._with_stand_ins(rv)
        self._stand_ins[rv] = value = pt.TensorType(rv.dtype, shape)(rv.name)
        return Parameter(rv.name, shape, value, prior, not isinstance(transform_key(self.source, rv), bool))

    def _delay(self, delay: Variable, reward: Variable) -> Delay:
        outcome = pt.tensor(dtype=reward.dtype, shape=self._shape(reward))
        own = delay in self.source.free_RVs
        graph = replaced([delay], self._stand_ins | {reward: outcome})[0] if own else None
        return Delay(delay.name, self.reward, graph, outcome, self.inputs)

    def _check_inputs(self) -> None:
        """A density that takes data from a closure would follow a later pm.set_data."""
        priors = [p.prior for p in self.parameters]
        for rv in [*self.outcome_graphs(), *priors, *self.frozen(self.source.observed_RVs)]:
            if isinstance(rv.owner.op, CustomDistRV | CustomSymbolicDistRV):
                with suppress(NotImplementedError):
                    for data in frozen_data([pm.logp(rv, rv.type(), warn_rvs=False)]):
                        raise ValueError(
                            f"The logp of a pm.CustomDist reads `{data.name}`, which is not among its "
                            "arguments. Pass it as one."
                        )

    def _mean_graph(self, mean: Variable | None) -> Variable:
        if mean is None:
            if (graph := self._outcome_graph()) is None:
                raise ValueError(
                    f"No mean is known for this `reward` ({self.family}). Say what to "
                    'maximise with pm.Deterministic("mean_reward", ...).'
                )
        elif math.prod(self._shape(mean)) != self.outputs:
            raise ValueError(
                f"`mean_reward` has shape {self._shape(mean)}, but it must hold one number for each arm "
                f"of its model ({self.outputs})."
            )
        else:
            graph = self._with_stand_ins(mean)
        return self.by_output(graph)

    def _outcome_graph(self) -> Variable | None:
        return mean_of(off_the_bound(self.reward), self._shape(self.roles.reward))

    def by_output(self, graph: Variable) -> Variable:
        """A scalar, or a vector over arms, as a float vector of length `outputs`."""
        return pt.atleast_1d(graph.astype("float64")) + np.zeros(self.outputs)

    def run(
        self,
        name: Hashable,
        graph: Callable[[], Sequence[Variable]],
        values: Values,
        context: Floats | None,
        rng: np.random.Generator | None = None,
    ) -> list[Any]:
        """Evaluate a graph of `inputs`, which is built once under `name`; a random one needs `rng`."""
        arguments, size = self._arguments(values, context)
        maker = Program if rng is None else random_program
        program = self.once((name, len(size)), lambda: maker(self.inputs, graph(), len(size)))
        results = call_with_context(program, arguments, rng=rng, size=size)
        return [
            x if x.shape[: len(size)] == size else np.broadcast_to(x, size + x.shape[len(size) :])
            for x in results
        ]

    def _arguments(self, values: Values, context: Floats | None) -> tuple[list[Any], tuple[int, ...]]:
        arguments = [np.asarray(values[parameter.name]) for parameter in self.parameters]
        leads = [x.shape[: x.ndim - len(p.shape)] for x, p in zip(arguments, self.parameters, strict=True)]
        if context is None:
            context = np.zeros((1,) * len(leads[0] if leads else (1,)) + (0,))
        return [*arguments, context], np.broadcast_shapes(*leads, context.shape[:-1])

    def mean(self, values: Values, context: Floats | None = None) -> Floats:
        """What policies maximise."""
        return self.run("mean", lambda: [self.mean_graph], values, context)[0]

    def outcome_mean(self, values: Values, context: Floats | None = None) -> Floats | None:
        """The mean of `reward` itself, whatever `mean_reward` says; None if none is known."""
        if not self.has_utility:
            return self.mean(values, context)
        if (graph := self.once("outcome graph", self._outcome_graph)) is None:
            return None
        return self.run("outcome's mean", lambda: [self.by_output(graph)], values, context)[0]

    def simulate(
        self, values: Values, context: Floats | None, rng: np.random.Generator, output: int | None = None
    ) -> Floats:
        """A reward from each output, or with no axis for them from one `output`."""
        if not has_sampler(self.reward):
            raise ValueError("`reward` cannot be simulated. Give its pm.CustomDist a random= or a dist=.")
        if output is not None and self.outputs <= MOST_OUTPUTS_APART:
            own = self.once(("element", output), lambda: one_element(self.reward, output))
            if own is not None:
                return self.run(("simulate", output), lambda: [own.astype("float64")], values, context, rng)[
                    0
                ]
        every = self.run("simulate", lambda: [self.by_output(self.reward)], values, context, rng)[0]
        return every if output is None else every[..., output]

    def deterministics(self, values: Values, context: Floats | None) -> Values:
        """The model's other named quantities; with no context, those that need none."""
        known = {
            name: graph
            for name, graph in self.named_graphs.items()
            if context is not None or not depends_on([graph], [self.context])
        }
        results = self.run(("named", *known), lambda: list(known.values()), values, context) if known else []
        return dict(zip(known, results, strict=True))

    def output_graph(self, reward: Variable, kind: int, output: Any) -> Variable:
        """`density_graph` of one output, as far as possible without the work of the others."""
        op = self.reward.owner.op
        gaps = probit_gaps(op.dist_params(self.reward.owner)[0]) if op.name == "categorical" else None
        if gaps is not None and kind == SEEN:
            own_gaps = gaps if gaps.ndim == 1 else gaps[0 if gaps.type.broadcastable[0] else output]
            return probit_density(own_gaps, reward.astype("int64"))
        own = one_element(self.reward, output) if kind < PENDING else None
        density = self.density_graph(reward, kind, rv=own)
        return density[output] if density.ndim else density

    def density_graph(
        self, reward: Variable, kind: int, masses: bool = True, rv: Variable | None = None
    ) -> Variable:
        """The log probability under each output of one observation of a `kind`, which `reward` measures.

        Without `masses`, densities are added to point masses as in PyMC, which only identifies a model.
        """
        if self.delay is not None and kind >= PENDING:
            return (
                self.delay.unreported(reward)
                if kind == PENDING
                else self.delay.reported(kind - TIMED, reward)
            )
        rv = self.reward if rv is None else rv
        value = reward.astype(rv.dtype)
        if kind == SEEN and (logit := _bernoulli_logit(rv)) is not None:
            # PyMC's own graph works out both outcomes and checks the chance: five times the cost.
            return pt.switch(pt.eq(value, 0) | pt.eq(value, 1), 0.0, -np.inf) - pt.softplus(
                (1 - 2 * value) * logit
            )
        value = pt.broadcast_to(value, (self.outputs,)) if rv.ndim else value
        if kind == CENSORED or not masses:
            density = (log_survival if kind == CENSORED else pm.logp)(rv, value)
        else:
            density = log_density(rv, value, (self.outputs,) * rv.ndim, self.inputs[:-1])
        if self.discrete and self.reward.dtype != "int64":  # 256 must not pass for 0.
            return pt.switch(pt.eq(value, reward), density, -np.inf)
        return density

    def log_likelihood(
        self, values: Values, rewards: Floats, context: Floats | None, output: int = 0, kind: int = SEEN
    ) -> Floats:
        """The log density of `rewards`, all from one output; it has no axis of outputs."""
        arguments, size = self._arguments(values, context)

        def build() -> Program:
            reward = pt.scalar("reward")
            return Program([*self.inputs, reward], [self.output_graph(reward, kind, output)], len(size))

        program = self.once(("density", output, kind, len(size)), build)
        return call_with_context(program, [*arguments, rewards])[0]

    def log_likelihoods(
        self, values: Values, outputs: Ints, rewards: Floats, context: Floats | None, censored: Any
    ) -> Floats:
        """(observation, draw), for values with one batch axis and observations of any output."""
        spread = {name: value[None] for name, value in values.items()}
        result = np.empty((len(rewards), max((len(value) for value in values.values()), default=1)))
        kinds = 2 * outputs + (0 if censored is None else censored)
        for kind in np.unique(kinds).tolist():
            rows = np.flatnonzero(kinds == kind)
            for part in np.array_split(rows, -(-len(rows) * result.shape[1] // 2**18)):
                at = np.zeros((1, 1, 0)) if context is None else context[part, None]
                result[part] = self.log_likelihood(spread, rewards[part, None], at, kind // 2, kind % 2)
        return result

    def check_censoring(self) -> None:
        name = self.reward.owner.op.name
        try:
            if name in ("bernoulli", "categorical"):
                raise NotImplementedError
            self.once("censoring", lambda: self.density_graph(pt.scalar(), CENSORED))
        except NotImplementedError:
            raise ValueError(
                f"A {name} reward cannot be censored: censored= is for a time to an event, and needs a "
                "distribution function that PyMC knows."
            ) from None


def _bernoulli_logit(reward: Variable) -> Variable | None:
    if type(reward.owner.op) is not BernoulliRV:
        return None
    node = reward.owner.op.dist_params(reward.owner)[0].owner
    if node is None or node.op != pt.sigmoid or (reward.ndim and all(node.inputs[0].type.broadcastable)):
        return None
    return node.inputs[0]


def call_with_context(program: Callable[..., list[Any]], arguments: list[Any], **options: Any) -> list[Any]:
    """Run a program, and refuse by name a context that is out of range as an index."""
    try:
        return program(*arguments, **options)
    except IndexError as error:
        raise ValueError(
            f"The model uses the context as an index, and it is out of range: {error}."
        ) from None


_MODELS: dict[Hashable, RewardModel] = {}
_MOST_MODELS_KEPT = 256


def read_model(source: Any) -> RewardModel:
    """The same object for models that are written alike, so that they share all work."""
    if not isinstance(source, pm.Model):
        hint = " Call it to get its model." if callable(source) else ""
        raise ValueError(f"An arm must be a pm.Model, not {brief(source)}.{hint}")
    check_separable(source)
    source = plain_twin(source)
    # A submodel also takes names and labels from its parent, which its key would miss.
    return _shared(structural_key(source) if source.isroot else None, lambda: snapshot(source))


def _restored(own: Snapshot) -> RewardModel:
    own.register_densities()
    return _shared(None if own.single else structural_key(own.model), lambda: own)


def _shared(key: Hashable | None, taken: Callable[[], Snapshot]) -> RewardModel:
    model = _MODELS.pop(key, None)
    if model is None:
        from bayesbandit.arms.multiple.model import MultipleModel  # It builds on this module.

        with double_precision():
            own = taken()
            model = (MultipleModel if read_outcomes(own.model) else RewardModel)(own)
    if key is not None:
        _MODELS[key] = model
    if len(_MODELS) > _MOST_MODELS_KEPT:
        del _MODELS[next(iter(_MODELS))]
    return model
