"""What the beliefs of a model with no closed form share: they keep its data, and fit them afresh."""

import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.space import space_of
from bayesbandit.arms.structures import General, Structure
from bayesbandit.beliefs.base import (
    LARGEST_REWARD,
    Accuracy,
    Feedback,
    FitError,
    Inference,
    ModelBelief,
    check_range,
)
from bayesbandit.beliefs.likelihood import CONTEXT, all_rows
from bayesbandit.beliefs.records import Records
from bayesbandit.beliefs.sampling.adaptation import Adapter
from bayesbandit.beliefs.sampling.fitting import (
    HAMILTONIAN_POINTS,
    Fit,
    is_small,
    tempered,
    tempered_proposal,
)
from bayesbandit.beliefs.sampling.importance import Importance
from bayesbandit.beliefs.sampling.moves import MOST_FOR_MIXTURES
from bayesbandit.beliefs.sampling.proposals import Proposal
from bayesbandit.beliefs.sampling.samples import Means, Sample
from bayesbandit.beliefs.sampling.target import Target
from bayesbandit.beliefs.sampling.tempering import normalised
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.weights import resampled

MOST_PARAMETERS = 5000


class SampledBelief(ModelBelief):
    censorable = True

    def __init__(
        self,
        model: RewardModel,
        form: Structure,
        replicates: int,
        copies: int,
        rng: Random,
        accuracy: Accuracy,
    ) -> None:
        super().__init__(model, replicates, copies, accuracy)
        self.space, self.rng = space_of(model), rng
        self.reason = (
            form.reason if isinstance(form, General) else "a Gaussian fits this GLM's posterior poorly"
        )
        if (size := self.space.size) > MOST_PARAMETERS:
            raise ValueError(f"The model has {size:,} parameters, above the limit of {MOST_PARAMETERS:,}.")
        # Proposals that covered all the cells at an earlier look.
        self.earlier: dict[RewardModel, Proposal] = {} if accuracy.starts is None else accuracy.starts
        self.small = is_small(self.space)
        width = 0 if model.context_example is None else model.context_example.size
        self.records = Records(replicates * copies, CONTEXT + width)

    def check(self, feedback: Feedback) -> None:
        """Whether a reward is possible shows only in `update`, which refuses it before any change."""
        discrete = self.model.discrete
        check_range(feedback.rewards, -LARGEST_REWARD, 1e15 if discrete else LARGEST_REWARD, discrete)

    def rows_of(self, feedback: Feedback) -> tuple[Ints, Floats]:
        """Each row's cell, and the rows."""
        owners, outputs = self.locate(feedback)
        entries, rows = all_rows(self.model, feedback, outputs)
        return owners[entries], rows

    def seen(self, cells: Ints) -> tuple[Ints, Floats]:
        """The rows of `cells`, in order of their cell's position among them, which comes first."""
        return self.records.of(cells)

    def _located(self, cells: Ints) -> tuple[Ints, Ints, Floats]:
        """The same as places in a table of rows, which need not be a copy."""
        owners, rows = self.seen(cells)
        return owners, np.arange(len(rows)), rows

    def samples(
        self,
        cells: Ints,
        effective: int,
        draws: int,
        start: Proposal | None = None,
        means: Means | None = None,
    ) -> Iterator[Sample]:
        """Fit `cells` by the cheapest route that passes its check. Samples name their positions.

        A cell that no route can fit is left out.
        """
        (owners, places, rows), left = self._located(cells), list(range(len(cells)))

        def target_of(position: int) -> Target:
            return Target(self.model, rows[places[owners == position]])

        def careful() -> Proposal | None:
            return tempered_proposal(target_of(int(np.bincount(owners, minlength=1).argmax())), self.rng)

        if self.space.size <= 2 * MOST_FOR_MIXTURES and (self.small or len(cells) > 8):
            sampler = Importance(
                Adapter(self.model, owners, places, rows, len(cells), self.rng), effective, draws, means
            )
            yield from sampler.samples(*self._starts(sampler.adapter, start, careful))
            left, everyone = sampler.failed, len(cells) >= max(self.replicates * self.copies, 16)
            if self.accuracy.batched and sampler.covering and everyone:
                self.earlier[self.space.model] = sampler.covering
        for place in left:
            target, count = target_of(place), min(effective, HAMILTONIAN_POINTS * (1 + self.small))
            try:
                population, _ = tempered(target, self.rng, count)
            except FitError:
                continue
            rounds = [population.points.copy()]
            while len(rounds) * count < effective:
                population.mix(self.rng, 0.25, 12)
                rounds.append(population.points.copy())
            points = np.vstack(rounds)
            weights = normalised(-population.biases(points))
            reached = (1 - population.correlation) / (1 + abs(population.correlation)) / (weights @ weights)
            picks = resampled(weights, draws, self.rng)[None].astype(np.int32)
            yield Sample(np.array([place]), points[None], picks, np.array([reached]))

    def _starts(
        self, adapter: Adapter, given: Proposal | None, careful: Callable[[], Proposal | None]
    ) -> tuple[Proposal | None, Callable[[], Proposal | None] | None]:
        """A proposal to start from, and any more careful way to find one."""
        # Many different rows are explored by way of a few, for which those of an earlier look do as well.
        if given is None and not all(group.few for group in adapter.groups):
            given = self.earlier.get(self.space.model)
        if given is not None:
            return given, None
        if not self.space.labels and (
            explored := adapter.explored(4)
        ):  # That can lose a choice's narrow mode.
            return explored, careful
        return careful() or adapter.explored(4), None

    def described(self, health: list[dict[str, Any]]) -> list[Inference]:
        """From the health of each cell of a replicate."""
        return [Inference("particles", self.reason, own) for own in health for _ in range(self.model.outputs)]

    def take(self, rows: Ints) -> Self:
        twin = self._shallow(rows)
        twin.records, twin.rng = self.records.take(self.cells(rows)), copy.deepcopy(self.rng)
        twin.earlier = dict(self.earlier)
        return twin


class FittedBelief(ModelBelief):
    """For reading only: each cell of a `source` as a careful fit."""

    def __init__(self, source: SampledBelief, fits: list[Fit]) -> None:
        super().__init__(source.model, source.replicates, source.copies, source.accuracy)
        self.source, self.fits = source, fits
        for text in {fit.health.get("warning") for fit in fits} - {None}:
            warnings.warn(
                f"The posterior may be inaccurate: {text}. Reparametrise the model.", RuntimeWarning, 2
            )

    def check(self, feedback: Feedback) -> None:
        self.source.check(feedback)

    def update(self, feedback: Feedback) -> None:
        raise NotImplementedError

    def values(self, rng: Random, cells: Ints, count: int) -> Values:
        """Repeats of a point stay side by side, where an autocorrelation estimate sees them."""
        fits = (self.fits[cell] for cell in cells.tolist())
        points = [fit.points[resampled(fit.weights, count, rng)] for fit in fits]
        return self.source.space.values(np.array(points).reshape(len(cells), count, self.source.space.size))

    def inference(self, replicate: int = 0) -> list[Inference]:
        return self.source.described([self.fits[cell].health for cell in self.cells(np.array([replicate]))])

    def take(self, rows: Ints) -> Self:
        twin = self._shallow(rows)
        twin.fits = [self.fits[cell] for cell in self.cells(rows)]
        return twin
