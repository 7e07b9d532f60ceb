"""Arms with nothing to learn, such as a safe option of known worth."""

from typing import Self

import numpy as np

from bayesbandit.arms.model import RewardModel, Values
from bayesbandit.arms.structures import Known
from bayesbandit.beliefs.base import LARGEST_REWARD, Accuracy, Feedback, Inference, ModelBelief, check_range
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.marginals import Marginals, Normal


class KnownBelief(ModelBelief):
    censorable = True

    def __init__(
        self, model: RewardModel, form: Known, replicates: int, copies: int, rng: Random, accuracy: Accuracy
    ) -> None:
        super().__init__(model, replicates, copies, accuracy)

    def check(self, feedback: Feedback) -> None:
        model = self.model
        check_range(feedback.rewards, -LARGEST_REWARD, LARGEST_REWARD, model.discrete)
        context = None if model.context_example is None else feedback.context
        density = model.log_likelihoods(
            {}, self.locate(feedback)[1], feedback.rewards, context, feedback.censored
        )
        model.refuse_impossible(~np.isfinite(density[:, 0]), feedback.rewards)

    def update(self, feedback: Feedback) -> None:
        pass

    def fade(self, factor: float, rows: Ints) -> None:
        pass

    def remove(self, feedback: Feedback) -> list[int]:
        return []

    def values(self, rng: Random, cells: Ints, count: int) -> Values:
        return {}

    def marginals(self, context: Floats | None = None) -> Marginals:
        means = self.model.mean({}, None if self.model.context_example is None else context)
        centre = np.tile(means, (self.replicates if len(means) == 1 else 1, self.copies))
        return Normal(centre, np.zeros_like(centre))

    def averaged(self, contexts: Floats, weights: Floats | None = None) -> Marginals:
        return self.marginals() if self.model.context_example is None else super().averaged(contexts, weights)

    def inference(self, replicate: int = 0) -> list[Inference]:
        return [Inference("conjugate", "it has no parameters")] * self.arms

    def take(self, rows: Ints) -> Self:
        return self._shallow(rows)
