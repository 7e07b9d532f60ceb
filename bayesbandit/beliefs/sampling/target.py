"""One posterior as a density over a model's unconstrained points, (point, coordinate)."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, vectorize_graph
from pytensor.graph.traversal import explicit_graph_inputs, toposort

from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.programs import Program, depends_on, replaced, simplified
from bayesbandit.arms.space import space_of
from bayesbandit.beliefs.likelihood import (
    CONTEXT,
    KIND,
    OUTPUT,
    REPEATS,
    REWARD,
    Likelihood,
    merged,
    row_graph,
)
from bayesbandit.checks import Floats

_PIECE = 2**16


class Target:
    """The prior times the likelihood of `rows`, which are put in one order so that theirs cannot matter."""

    def __init__(self, model: RewardModel, rows: Floats) -> None:
        self.model, self.space = model, space_of(model)
        self.rows = merged(np.zeros(len(rows), dtype=np.int64), rows)[1]
        self._likelihood = Likelihood(model, 1, np.zeros(len(self.rows), dtype=np.int64), self.rows)
        self.kinds = tuple(np.unique(self.rows[:, KIND]).astype(int).tolist())

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """The log prior, with any evidence that the model holds, and the log likelihood."""
        parts = []
        for start in range(0, len(points), 8192):
            prior, usable = log_prior(self.model, points[None, start : start + 8192])
            parts.append(
                [prior[0], self._likelihood(self.space.values(usable), np.zeros(1, dtype=np.int64))[0]]
            )
        prior, likelihood = np.hstack(parts)
        return prior, likelihood

    def gradient(self) -> Callable[[Floats, float], Floats] | None:
        """Of the log prior plus a heat times the log likelihood, if the model has one."""
        program = gradient_program(self.model, self.kinds, batch=1)
        if program is None:
            return None
        rows = [self.rows[None, self.rows[:, KIND] == kind] for kind in self.kinds]
        step, space = max(_PIECE // max(len(self.rows), self.space.size), 16), self.space

        def at(points: Floats, heat: float) -> Floats:
            slopes = np.zeros(points.shape)
            for start in range(0, len(points), step):
                lead = (len(part := points[start : start + step]),)
                pieces = space.rounded(space.split(part, lead))
                results = iter(program(*pieces, np.array([heat]), *rows))
                for i, own in enumerate(space.split(slopes[start : start + step], lead)):
                    own[...] = 0.0 if i in space.discrete else next(results)
            return slopes

        return at


def log_prior(model: RewardModel, points: Floats) -> tuple[Floats, Floats]:
    """With the model's own evidence; and the points, with any that could break an index replaced."""
    space = space_of(model)
    safe = model.once("safe", lambda: np.nan_to_num(space.forward_draws(np.random.default_rng(0), 1)[0]))
    own, evidence, usable = space.log_prior(points, safe)
    return own + evidence, usable


def _posterior_graph(model: RewardModel, rows: dict[int, Variable], heat: Variable) -> Variable:
    """The log density of the space's `pieces`, given a matrix of rows for each kind."""
    space = space_of(model)
    values = dict(zip(model.inputs, space.value_graphs(), strict=False))
    total = sum(simplified(space.prior_graphs()))
    for kind, own in rows.items():
        reward, output, density = row_graph(model, kind)
        columns = {
            reward: own[:, REWARD],
            output: own[:, OUTPUT].astype("int64"),
            model.context: own[:, CONTEXT:],
        }
        (density,) = simplified(replaced([density], values))
        total += heat * (_over_rows(density, columns) * own[:, REPEATS]).sum()
    return total


def _over_rows(density: Variable, columns: dict[Variable, Variable]) -> Variable:
    """`vectorize_graph`, but with one index or product for all rows where a row meets the parameters.

    PyTensor would differentiate those row by row, into an array of rows by parameters.
    """
    known, swaps = dict(columns), {}

    def of_rows(variable: Variable) -> bool:
        return all(source in columns for source in explicit_graph_inputs([variable])) and depends_on(
            [variable], list(columns)
        )

    for node in toposort([density]):
        kind, whole = type(getattr(node.op, "core_op", node.op)).__name__, None
        by_row = [i for i, variable in enumerate(node.inputs) if depends_on([variable], list(columns))]
        if len(node.inputs) != 2 or len(by_row) != 1 or not of_rows(own := node.inputs[by_row[0]]):
            continue
        other = node.inputs[1 - by_row[0]]
        if kind == "Subtensor" and node.op.idx_list == (0,) and by_row == [1]:
            whole = other[vectorize_graph(pt.as_tensor(own), columns)]
        elif kind == "Dot" and own.ndim == other.ndim == 2 and own.type.shape[by_row[0]] == 1:
            flat = vectorize_graph(own.squeeze(by_row[0]), columns)
            whole = pt.expand_dims(pt.dot(flat, other.T if by_row[0] else other), 1 + by_row[0])
        if whole is not None:
            swaps[node.outputs[0]] = stand_in = node.outputs[0].type()
            known[stand_in] = whole
    return vectorize_graph(replaced([density], swaps)[0], known)


def gradient_program(model: RewardModel, kinds: tuple[int, ...], batch: int) -> Program | None:
    """Of the pieces, a heat and each kind's rows: the slopes, and with no `batch` axis also the density."""

    def build() -> Program | None:
        space, width = space_of(model), CONTEXT + (model.context.type.shape[0] or 0)
        rows, heat = {kind: pt.tensor(shape=(None, width)) for kind in kinds}, pt.scalar()
        wanted = [piece for i, piece in enumerate(space.pieces) if i not in space.discrete]
        try:
            density = _posterior_graph(model, rows, heat)
            slopes = pt.grad(density, wanted, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            return None
        outputs = [*slopes, *[density] * (not batch)]
        return Program([*space.pieces, heat, *rows.values()], outputs, batch) if wanted else None

    return model.once(("gradient", kinds, batch), build)
