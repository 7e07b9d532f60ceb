"""Logit and log-link models in simulated trials: Newton's method, and samples where that is poor."""

from typing import Self

import numpy as np

from bayesbandit import marginals
from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.structures import Regression
from bayesbandit.beliefs.base import Accuracy, Feedback, Inference, case_weights
from bayesbandit.beliefs.batched import BatchedBelief
from bayesbandit.beliefs.glm import check_outcomes, gaussian_inference, tolerance
from bayesbandit.beliefs.likelihood import CONTEXT, OUTPUT, REWARD
from bayesbandit.beliefs.linear import LinearBelief
from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels import linear
from bayesbandit.kernels.batch_glm import fit_batches, mean_and_gradient
from bayesbandit.kernels.random import Random
from bayesbandit.marginals import Marginals
from bayesbandit.marginals.combined import Stacked

MOST_COEFFICIENTS = 24
_CASES_AT_ONCE = 2**13


class BatchedGlm(BatchedBelief):
    """`gaussian` holds each cell's last fit, and `divergence` how far that is from its posterior."""

    def __init__(
        self,
        model: RewardModel,
        form: Regression,
        replicates: int,
        copies: int,
        rng: Random,
        accuracy: Accuracy,
    ) -> None:
        super().__init__(model, form, replicates, copies, rng, accuracy)
        self.form, self.gaussian = form, LinearBelief(model, form, replicates, copies)
        self.divergence, self.tolerance = np.zeros(replicates * copies), tolerance(form) / 2

    def check(self, feedback: Feedback) -> None:
        check_outcomes(self.form, feedback)

    def _refit(self) -> None:
        owners, rows = self.seen(np.arange(len(self.divergence)))
        roots, outputs = self.gaussian.roots, rows[:, OUTPUT].astype(np.int64)
        roots[~np.isfinite(self.divergence)] = np.eye(*roots.shape[1:])
        if len(rows):
            seen = Feedback(owners, outputs, rows[:, REWARD].copy(), rows[:, CONTEXT:])
            features = np.ascontiguousarray(self.gaussian.observed_features(seen, outputs))
            starts = np.searchsorted(owners, np.arange(len(roots) + 1))
            self.divergence = fit_batches(roots, self.form.link == "logit", starts, features, seen.rewards)

    def fade(self, factor: float, rows: Ints) -> None:
        super().fade(factor, rows)
        self.gaussian.fade(factor, rows)

    def marginals(self, context: Floats | None = None) -> Marginals:
        return self.averaged(np.zeros((1, 1, 0)) if context is None else context[:, None])

    def averaged(self, contexts: Floats, weights: Floats | None = None) -> Marginals:
        self._refit()
        poor = ~(self.divergence < self.tolerance).reshape(self.replicates, -1).all(axis=1)
        if poor.all():
            return super().averaged(contexts, weights)
        self.gaussian.roots[self.cells(np.flatnonzero(poor))] = np.eye(*self.gaussian.roots.shape[1:])
        quick = self._linearised(contexts, weights)
        if not poor.any():
            return quick
        sampled = self.tabled(np.flatnonzero(poor), contexts, weights)
        return Stacked(
            [quick, sampled], poor.astype(np.int64), np.where(poor, poor.cumsum() - 1, np.arange(len(poor)))
        )

    def _linearised(self, contexts: Floats, weights: Floats | None) -> Marginals:
        """The link of the average is expanded to first order about the posterior mean."""
        gaussian, size, cells = self.gaussian, self.form.size, np.arange(len(self.divergence))
        if self.model.context_example is None:
            contexts, weights = np.zeros((1, 1, 0)), None
        means = gaussian.coefficients(cells, np.zeros((len(cells), 1, size))).reshape(-1, self.copies, size)
        link, shares = marginals.LINKS[self.form.link], case_weights(contexts, weights)
        step, pieces = max(_CASES_AT_ONCE // contexts.shape[1], 1), []
        for start in range(0, self.replicates, step):
            rows = np.arange(start, min(start + step, self.replicates))
            cases, share = contexts[rows % len(contexts)], shares[rows % len(contexts)]
            features = np.ascontiguousarray(self.form.features(cases.reshape(share.size, cases.shape[2])))
            features = features.reshape(*share.shape, *features.shape[1:])
            pieces.append(
                mean_and_gradient(
                    features, np.ascontiguousarray(share), means[rows], self.form.link == "logit"
                )
            )
        tangents = np.concatenate(pieces).reshape(len(cells), self.model.outputs, 1 + size)
        level = link.predictor(np.clip(tangents[..., 0], 1e-300, link.most - 1e-16))
        tangents[..., 1:] /= link.slope(level)[..., None]
        tangents[..., 0] = level - np.einsum("cop,cp->co", tangents[..., 1:], means.reshape(-1, size))
        factors = np.empty((len(cells), self.model.outputs, size))
        centre, sd = (x.reshape(-1, self.arms) for x in linear.predict(gaussian.roots, 1, tangents, factors))
        if self.model.outputs > 1:
            return marginals.Correlated(centre, factors, self.form.link)
        return marginals.Linked(marginals.Normal(centre, sd), self.form.link)

    def inference(self, replicate: int = 0) -> list[Inference]:
        divergences = self.divergence[self.cells(np.array([replicate]))]
        if not (divergences < self.tolerance).all():
            return super().inference(replicate)
        return [
            gaussian_inference(self.form, x, self.tolerance) for x in divergences.repeat(self.model.outputs)
        ]

    def take(self, rows: Ints) -> Self:
        twin = super().take(rows)
        twin.gaussian, twin.divergence = self.gaussian.take(rows), self.divergence[self.cells(rows)]
        return twin
