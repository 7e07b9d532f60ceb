"""Any model's posterior in simulated trials, whose data come in batches: each look fits all cells."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Self

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.structures import Structure
from bayesbandit.beliefs.averaging import means_at, summarised
from bayesbandit.beliefs.base import Accuracy, Feedback, FitError, Inference, case_weights
from bayesbandit.beliefs.likelihood import CONTEXT, REPEATS, REWARD
from bayesbandit.beliefs.sampled import SampledBelief
from bayesbandit.beliefs.sampling.importance import Sample
from bayesbandit.beliefs.sampling.summaries import Group
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.weights import gather_means
from bayesbandit.marginals import Marginals
from bayesbandit.marginals.sampled import Tabled, sobol

_PROBES = 96
_MEAN_TOLERANCE = 0.005  # In posterior sds.


class BatchedBelief(SampledBelief):
    """It keeps only the data. Each question fits them, so nothing is carried from look to look."""

    def __init__(
        self,
        model: RewardModel,
        form: Structure,
        replicates: int,
        copies: int,
        rng: Random,
        accuracy: Accuracy,
    ) -> None:
        super().__init__(model, form, replicates, copies, rng, accuracy)
        self.effective = np.zeros(replicates * copies)  # Of each cell's last fit.

    def update(self, feedback: Feedback) -> None:
        self.records.add(*self.rows_of(feedback))

    def fade(self, factor: float, rows: Ints) -> None:
        self.records.fade(factor, self.cells(rows), REPEATS, REPEATS)

    def _fitted(self, cells: Ints, draws: int, key: Any = None) -> Iterator[Sample]:
        # Comparing independent arms averages over both samples, so each can be smaller.
        effective = self.accuracy.particles // (1 if self.model.outputs > 1 else 2)
        self.effective[cells] = 0.0
        for sample in self.samples(cells, effective, draws, key=key):
            self.effective[cells[sample.cells]] = np.maximum(sample.effective, 1.0)
            yield sample
        if len(failed := cells[self.effective[cells] == 0]):
            raise FitError(
                f"The model cannot give the outcomes of {len(failed):,} simulated trials, such as "
                f"{self.seen(failed[:1])[1][:5, REWARD].tolist()}. Check the scenario against the model."
            )

    def values(self, rng: Random, cells: Ints, count: int) -> Values:
        distinct, places = np.unique(cells, return_inverse=True)
        draws = max(count * int(np.bincount(places).max()), self.accuracy.particles)
        points = np.empty((len(distinct), draws, self.space.size))
        for sample in self._fitted(distinct, draws):
            points[sample.cells] = sample.drawn()
        order = np.argsort(rng.random((len(cells), draws)), axis=1)[:, :count]
        return self.space.values(points[places[:, None], order])

    def marginals(self, context: Floats | None = None) -> Marginals:
        return self.tabled(np.arange(self.replicates), None if context is None else context[:, None], None)

    def averaged(self, contexts: Floats, weights: Floats | None = None) -> Marginals:
        return self.tabled(np.arange(self.replicates), contexts, weights)

    def tabled(self, rows: Ints, contexts: Floats | None, weights: Floats | None) -> Tabled:
        """Draws of the mean rewards of these replicates, averaged over their `contexts`."""
        model, cells, draws = self.model, self.cells(rows), self.summary_size
        cases = (
            None
            if contexts is None or model.context_example is None
            else self._cases(rows, contexts, weights)
        )
        example = None if cases is None else cases.rows[:1, CONTEXT:]

        def key(values: Values) -> Floats:
            means = model.mean(values, example)
            with np.errstate(invalid="ignore"):
                return means[:, -1] - means[:, 0] if model.outputs > 1 else means[:, 0]

        table, level = np.empty((len(cells), model.outputs, draws), dtype=np.float32), None
        order, flips = _pairings(self.copies, draws), self.rng.integers(draws, size=len(cells))
        for sample in self._fitted(cells, draws, key):
            for part, means in self._means(sample, cases):
                if (
                    np.isnan(means).any()
                    and np.isnan(np.take_along_axis(means, sample.picks[part, None], 2)).any()
                ):
                    raise ValueError(
                        "The model's mean reward is NaN for some parameters. Define it with `mean_reward`."
                    )
                level = float(means[0, 0, sample.picks[part][0, draws // 2]]) if level is None else level
                means = np.subtract(means, level if np.isfinite(level) else 0.0, order="C")
                gather_means(means, sample.picks[part], sample.cells[part], order, flips, table)
        return Tabled(
            table.reshape(len(rows), self.arms, draws),
            level if level and np.isfinite(level) else 0.0,
            np.arange(len(rows)),
        )

    def _cases(self, rows: Ints, contexts: Floats, weights: Floats | None) -> Group:
        """Each cell's contexts as rows, with their weights."""
        own = rows.repeat(self.copies)
        shares = case_weights(contexts, weights)
        owners, places = np.nonzero(shares[own % len(shares)])
        table = np.zeros((len(owners), CONTEXT + contexts.shape[2]))
        table[:, REPEATS] = shares[own[owners] % len(shares), places]
        table[:, CONTEXT:] = contexts[own[owners] % len(contexts), places]
        return Group(owners, table, len(own))

    def _means(self, sample: Sample, cases: Group | None) -> Iterator[tuple[slice, Floats]]:
        """For runs of the sample's cells, the mean rewards at its points, as (cell or 1, output, point)."""
        model, values = self.model, self.space.values(sample.points)
        if cases is None:
            yield slice(None), model.mean(values, None).mT
            return

        who, which = (
            self.rng.integers(len(sample.cells), size=_PROBES),
            self.rng.integers(sample.picks.shape[1], size=_PROBES),
        )
        probes = {name: x[who % len(x), sample.picks[who, which]] for name, x in values.items()}
        first = {name: x[0, sample.picks[0, :: sample.picks.shape[1] // 128]] for name, x in values.items()}
        own = cases.of(sample.cells)
        summary, passed = summarised(model, own, probes, first, _MEAN_TOLERANCE)
        count, step = sample.points.shape[1], 32 if len(sample.points) == 1 else 1
        for start in range(0, len(sample.cells), step):
            part = slice(start, start + step)
            if start == 0 or step == 1:
                held = {name: x[start] for name, x in values.items()}
                shared = np.concatenate(
                    [means_at(model, held, row[None]).mT for row in summary.rows]
                ).reshape(len(summary.rows), -1)
            with np.errstate(invalid="ignore"):
                means = (summary.weights[part] @ shared).reshape(-1, model.outputs, count)
            for place in np.flatnonzero(~passed[part]):
                rows = own.of(np.array([start + place])).rows
                pieces = np.array_split(rows, -(-len(rows) * count // 2**16))
                means[place] = sum(
                    np.tensordot(piece[:, REPEATS], means_at(model, held, piece), 1).T for piece in pieces
                )
            yield part, means

    def inference(self, replicate: int = 0) -> list[Inference]:
        return self.described(
            [{"effective_draws": float(x)} for x in self.effective[self.cells(np.array([replicate]))]]
        )

    def take(self, rows: Ints) -> Self:
        twin = super().take(rows)
        twin.effective = self.effective[self.cells(rows)]
        return twin


@cache
def _pairings(copies: int, draws: int) -> Ints:
    """An order for each copy's draws, such that draws which are in order of size pair up quasi-randomly."""
    return (
        np.arange(draws)[None]
        if copies == 1
        else np.ascontiguousarray((sobol(copies, draws).T * draws).astype(np.int64))
    )
