"""Any model's posterior in simulated trials, whose data come in batches: each look fits all cells."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.structures import Structure
from bayesbandit.beliefs.averaging import SampleMeans
from bayesbandit.beliefs.base import Accuracy, Feedback, FitError, Inference, case_weights
from bayesbandit.beliefs.likelihood import CONTEXT, REPEATS, REWARD
from bayesbandit.beliefs.sampled import SampledBelief
from bayesbandit.beliefs.sampling.samples import Means, Sample
from bayesbandit.beliefs.sampling.summaries import Group
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.weights import gather_means
from bayesbandit.marginals import Marginals
from bayesbandit.marginals.sampled import Tabled, sobol_orders


class BatchedBelief(SampledBelief):
    """It keeps the data, and each question fits them afresh."""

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
        self.earlier.clear()

    def _located(self, cells: Ints) -> tuple[Ints, Ints, Floats]:
        return *self.records.located(cells), self.records.rows

    def _fitted(self, cells: Ints, draws: int, means: Means | None = None) -> Iterator[Sample]:
        # Comparing independent arms averages over both samples, so each can be smaller.
        effective = self.accuracy.particles // (1 if self.model.outputs > 1 else 2)
        self.effective[cells] = 0.0
        for sample in self.samples(cells, effective, draws, means=means):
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

    def tabled(
        self, rows: Ints, contexts: Floats | None, weights: Floats | None, cheaper: Iterable[RewardModel] = ()
    ) -> Tabled:
        """Draws of the mean rewards of these replicates, averaged over their `contexts`."""
        model, cells, draws = self.model, self.cells(rows), self.summary_size
        cases = (
            None
            if contexts is None or model.context_example is None
            else self._cases(rows, contexts, weights)
        )
        means_of = SampleMeans(model, cases, self.rng, cheaper)
        table, level = np.empty((len(cells), model.outputs, draws), dtype=np.float32), None
        order, flips = sobol_orders(self.copies, draws), self.rng.integers(draws, size=len(cells))
        for sample in self._fitted(cells, draws, means_of.typical):
            for part, means in means_of(sample):
                picks, means = sample.picks[part], np.ascontiguousarray(means.swapaxes(0, 1))
                if level is None:
                    level = float(np.nan_to_num(means[0, 0, picks[0, draws // 2]], posinf=0.0, neginf=0.0))
                # Shared points are in order already.
                if self.copies > 1 and (len(sample.points) > 1 or sample.image):
                    ranks = np.argsort(np.take_along_axis(means[0], picks, 1), axis=1)
                    picks = np.take_along_axis(picks, ranks, 1)
                gather_means(means, level, picks, sample.cells[part], order, flips, table)
        if np.isnan(table.min(initial=0.0)):
            raise ValueError(
                "The model's mean reward is NaN for some parameters. Define it with `mean_reward`."
            )
        return Tabled(table.reshape(len(rows), self.arms, draws), level or 0.0, np.arange(len(rows)))

    def _cases(self, rows: Ints, contexts: Floats, weights: Floats | None) -> Group:
        """Each cell's contexts as rows, with their weights."""
        own = rows.repeat(self.copies)
        shares = case_weights(contexts, weights)
        owners, places = np.nonzero(shares[own % len(shares)])
        table = np.zeros((len(owners), CONTEXT + contexts.shape[2]))
        table[:, REPEATS] = shares[own[owners] % len(shares), places]
        table[:, CONTEXT:] = contexts[own[owners] % len(contexts), places]
        return Group(owners, table, len(own))

    def inference(self, replicate: int = 0) -> list[Inference]:
        return self.described(
            [{"effective_draws": float(x)} for x in self.effective[self.cells(np.array([replicate]))]]
        )

    def take(self, rows: Ints) -> Self:
        twin = super().take(rows)
        twin.effective = self.effective[self.cells(rows)]
        return twin
