"""A model's parameters as one unconstrained vector, with the prior's density there."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorConstant

from bayesbandit.arms.labels import small_supports
from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.programs import Program, constant_value, has_sampler, random_program, replaced
from bayesbandit.checks import Floats
from bayesbandit.kernels.flat_priors import SCALELESS

_FARTHEST = 700.0  # On a log or logit scale, floats end here.
_FEW_ROWS, _PIECE = 8, 2**16  # More historical rows than a few are weighed against the points in pieces.


class Space:
    """Points have any batch axes, then `size` coordinates.

    A whole-number parameter is its coordinate rounded, so that one kind of move serves all parameters.
    `labels` maps each such coordinate that has only a few possible values to those values.
    """

    def __init__(self, model: RewardModel) -> None:
        self.model = model
        source = model.source
        self._transforms = [source.rvs_to_transforms.get(rv) for rv in model.free]
        self._forward = [
            p.value if transform is None else transform.forward(p.value, *p.prior.owner.inputs)
            for p, transform in zip(model.parameters, self._transforms, strict=True)
        ]
        zeros = {p.value: pt.zeros(p.shape, p.value.dtype) for p in model.parameters}
        self._shapes = [tuple(constant_value(x.shape).tolist()) for x in replaced(self._forward, zeros)]
        self._ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self._shapes)])
        self.size = int(self._ends[-1])
        self.pieces = [
            pt.tensor(dtype=p.value.dtype, shape=shape)
            for p, shape in zip(model.parameters, self._shapes, strict=True)
        ]
        self.discrete = [i for i, piece in enumerate(self.pieces) if not piece.dtype.startswith("float")]
        self.labels = {
            int(self._ends[index]) + element: support
            for index in self.discrete
            for element, support in small_supports(model.parameters[index].prior, self._shapes[index]).items()
        }
        self.improper = [p.name for p in model.parameters if _is_flat(p.prior)]
        self._undrawn = {*self.improper, *(p.name for p in model.parameters if not has_sampler(p.prior))}
        self.drawable = not self._undrawn and not any(p.reshaped for p in model.parameters)
        held = graph_inputs(
            model.frozen([*model.evidence, *map(source.rvs_to_values.get, source.observed_RVs)])
        )
        rows = max((max(v.data.shape, default=1) for v in held if isinstance(v, TensorConstant)), default=1)
        self._at_once = max(_PIECE // max(rows, 1), 8) if rows > _FEW_ROWS else None

    def in_pieces(self, graph: list[Variable]) -> list[Variable]:
        """A graph of the source model's value variables as one of `pieces`."""
        values = [self.model.source.rvs_to_values[rv] for rv in self.model.free]
        return replaced(self.model.frozen(graph), dict(zip(values, self.pieces, strict=True)))

    def value_graphs(self) -> list[Variable]:
        return self.in_pieces(self.model.source.replace_rvs_by_values(self.model.free))

    def prior_graphs(self, jacobian: bool = True) -> list[Variable]:
        """The log density of each parameter, and then of each piece of evidence that the model holds."""
        terms = self.model.source.logp([*self.model.free, *self.model.evidence], jacobian=jacobian, sum=False)
        return self.in_pieces([term.sum() for term in terms])

    def split(self, points: Any, lead: tuple[int, ...] = ()) -> list[Any]:
        """An array or a graph of points as the pieces that belong to each parameter."""
        spans = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        return [points[..., start:end].reshape(lead + shape) for start, end, shape in spans]

    def _run(self, name: Any, graph: Any, points: Floats) -> list[Any]:
        lead = points.shape[:-1]
        if name in ("prior", "terms") and self._at_once and math.prod(lead) > self._at_once:
            flat = points.reshape(-1, self.size)
            parts = np.array_split(flat, -(-len(flat) // self._at_once))
            results = [[x + np.zeros(len(p)) for x in self._run(name, graph, p)] for p in parts]
            return [np.concatenate(pieces).reshape(lead) for pieces in zip(*results, strict=True)]
        program = self.model.once((name, len(lead)), lambda: Program(self.pieces, graph(), len(lead)))
        pieces = self.split(points, lead)
        for index in self.discrete:
            pieces[index] = np.rint(np.clip(pieces[index], -1e15, 1e15))
        return program(*pieces)

    def values(self, points: Floats) -> Values:
        names = (parameter.name for parameter in self.model.parameters)
        return dict(zip(names, self._run("values", self.value_graphs, points), strict=True))

    def points(self, values: Values, rng: np.random.Generator | None = None) -> Floats:
        """The inverse of `values`; with `rng`, whole numbers are spread over what rounds to them."""
        pieces = self.model.run("points", lambda: self._forward, values, None)
        lead = pieces[0].shape[: pieces[0].ndim - len(self._shapes[0])]
        flat = [piece.reshape(*lead, -1).astype(float) for piece in pieces]
        if rng is not None:
            for index in self.discrete:
                flat[index] += rng.uniform(-0.5, 0.5, flat[index].shape)
        return np.nan_to_num(np.concatenate(flat, axis=-1), nan=np.nan, posinf=_FARTHEST, neginf=-_FARTHEST)

    def log_prior(self, points: Floats, safe: Floats | None = None) -> tuple[Floats, Floats, Floats]:
        """The log density of the parameters, that of the model's own evidence, and the points used.

        A whole number outside its range could break an index, so such a point is swapped for `safe`.
        """
        outside = np.zeros(points.shape[:-1], dtype=bool)
        for index in self.discrete if safe is not None else []:
            term = self._run(("prior", index), lambda i=index: [self.prior_graphs()[i]], points)[0]
            outside |= ~np.isfinite(term)
            points = np.where(outside[..., None], np.asarray(safe), points)

        def totals() -> list[Variable]:
            terms, count = self.prior_graphs(), len(self.pieces)
            return [sum(terms[:count]), sum(terms[count:], pt.constant(0.0, dtype="float64"))]

        own, evidence = (finite_or_impossible(term) for term in self._run("prior", totals, points))
        return np.where(outside, -np.inf, own), evidence + np.zeros(outside.shape), points

    def log_prior_terms(self, values: Values) -> Values:
        """Each term of the prior's log density on the natural scale, by name."""
        names = [variable.name for variable in (*self.model.free, *self.model.evidence)]
        points = self.points(values)
        terms = self._run("terms", lambda: self.prior_graphs(jacobian=False), points)
        return {
            name: np.broadcast_to(term, points.shape[:-1]) for name, term in zip(names, terms, strict=True)
        }

    def forward_draws(self, rng: np.random.Generator, count: int) -> Floats:
        """Points drawn as PyMC would, blind to evidence; priors with no sampler give standard draws.

        They are draws from the parameters' own density only where `drawable`, and may be NaN elsewhere.
        """
        model = self.model

        def build() -> Any:
            draws: dict[Variable, Variable] = {}
            for p in model.parameters:
                standard = pm.Normal.dist(shape=p.shape)
                positive = p.prior.owner.op.name in ("half_flat", "gamma")
                stand_in = pt.exp(standard) if positive else standard
                draws[p.value] = stand_in if p.name in self._undrawn else replaced([p.prior], draws)[0]
            return random_program([], list(draws.values()), 1)

        draws = model.once("forward", build)(rng=rng, size=(count,))
        values = {
            p.name: np.broadcast_to(x, (count, *p.shape))
            for p, x in zip(model.parameters, draws, strict=True)
        }
        return self.points(values, rng)


def _is_flat(prior: Variable) -> bool:
    op = prior.owner.op
    if op.name != "gamma":
        return op.name in ("flat", "half_flat")
    scale = op.dist_params(prior.owner)[1]
    fixed = all(isinstance(source, TensorConstant) for source in graph_inputs([scale]))
    return fixed and bool((constant_value(scale) > 1 / SCALELESS).any())


def space_of(model: RewardModel) -> Space:
    return model.once("space", lambda: Space(model))


def finite_or_impossible(log_density: Floats) -> Floats:
    return np.where(np.isfinite(log_density), log_density, -np.inf)
