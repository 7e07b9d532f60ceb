"""Exact posteriors of mean rewards by quadrature and enumeration. Nothing here uses the library."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

FINENESS = 1  # 2 halves the step of every rule, to check that it has converged.


@dataclass(frozen=True)
class Case:
    """A problem and its exact answers. `list(context)` names the columns of `data` that are features."""

    arms: pm.Model | dict[str, pm.Model]
    data: pd.DataFrame  # arm, reward and perhaps censored, in an order that misleads a sequential sampler
    context: dict[str, float] | None
    prob_best: np.ndarray  # in the order of the arms
    tails: list[tuple[str, float, float]]  # arm, threshold, P(mean reward > threshold)


class Arm(NamedTuple):
    """An arm whose mean reward is a posterior mixture of normals at `means`, or of atoms where `sds` is 0."""

    model: pm.Model
    data: dict[str, np.ndarray]
    means: np.ndarray
    log_weights: np.ndarray
    sds: np.ndarray | float = 0.0

    def above(self, threshold, sd=0.0):
        """P(mean reward > an independent Normal(threshold, sd))."""
        return mixture_tail(self.log_weights, self.means, np.hypot(self.sds, sd), threshold)


def mixture_tail(log_weights, means, sds, threshold):
    return float(special.softmax(log_weights) @ stats.norm.cdf((means - threshold) / (sds + 1e-100)))


def line(low, high, points=100_000):
    """The nodes of the midpoint rule."""
    points *= FINENESS
    return low + (high - low) * (np.arange(points) + 0.5) / points


def plane(first, second, points=300_000):
    """A Fibonacci lattice on a rectangle. Unlike a grid, it also integrates a step along an axis well."""
    step, size = 1, 2
    while size < points * FINENESS**2:
        step, size = size, step + size
    unit = (np.outer([1, step], np.arange(size)) % size + 0.5) / size
    return [low + (high - low) * u for (low, high), u in zip((first, second), unit, strict=True)]


def regression(x, y, prior_sds, noise_sd):
    """The log evidence, posterior mean and covariance of normal regressions, batched over leading axes.

    The evidence omits what depends on `y` and `noise_sd` alone. A prior sd of 0 leaves a feature out.
    """
    prior_sds = np.asarray(prior_sds, dtype=float)
    scaled = x * prior_sds[..., None, :] / noise_sd
    precision = np.eye(x.shape[-1]) + scaled.swapaxes(-1, -2) @ scaled
    score, covariance = y @ scaled / noise_sd, np.linalg.inv(precision)
    mean = np.einsum("...ij,...j->...i", covariance, score)
    evidence = ((score * mean).sum(-1) - np.linalg.slogdet(precision)[1]) / 2
    return evidence, mean * prior_sds, covariance * prior_sds[..., None] * prior_sds[..., None, :]


def normal_update(mean, sd, average, error):
    """The log evidence, posterior mean and sd from a normal prior and an average with a standard error."""
    share = sd**2 / (sd**2 + error**2)
    evidence = stats.norm.logpdf(average, mean, np.hypot(sd, error))
    return evidence, mean + share * (average - mean), error * np.sqrt(share)


def table(rewards):
    """Rows from a mapping of arms to their rewards, one whole arm after another."""
    rows = [(arm, float(reward)) for arm, own in rewards.items() for reward in own]
    return pd.DataFrame(rows, columns=["arm", "reward"])


def duel(hard, rival, *thresholds, context=None):
    """Two independent arms, with the tails of the first. Either `rival` is one normal, or both are atoms."""
    if len(rival.means) == 1:
        wins = hard.above(rival.means[0], rival.sds)
    else:
        order = np.argsort(rival.means)
        below = np.r_[0, special.softmax(rival.log_weights)[order].cumsum()]
        wins = special.softmax(hard.log_weights) @ below[np.searchsorted(rival.means[order], hard.means)]
    arms = {"hard": hard, "rival": rival}
    rows = [pd.DataFrame({"arm": name} | (context or {}) | arm.data) for name, arm in arms.items()]
    models, tails = {name: arm.model for name, arm in arms.items()}, [hard.above(t) for t in thresholds]
    tails = [("hard", t, p) for t, p in zip(thresholds, tails, strict=True)]
    return Case(models, pd.concat(rows, ignore_index=True), context, np.array([wins, 1 - wins]), tails)


def joint(model, rewards, means, log_weights, tails):
    """Arms whose `means`, of shape (arm, node), are functions of shared parameters."""
    names, weights = list(rewards), special.softmax(log_weights)
    best = np.bincount(np.argmax(means, axis=0), weights, len(names))
    tails = [(arm, t, float(weights @ (means[names.index(arm)] > t))) for arm, t in tails]
    return Case(model, table(rewards), None, best, tails)


def curves(model, rewards, shapes, log_prior, tails):
    """Means of placebo + effect * shape, for one row of `shapes`; Normal(0, 2) priors and unit noise."""
    names, data = list(rewards), table(rewards)
    x = np.stack([np.ones_like(shapes), shapes], axis=-1)
    evidence, mean, covariance = regression(x[:, data.arm.map(names.index)], data.reward.values, [2, 2], 1)
    log_weights = log_prior + evidence
    weights, rises = special.softmax(log_weights), stats.norm.cdf(mean[:, 1] / covariance[:, 1, 1] ** 0.5)
    best = np.bincount(shapes.argmax(1), weights * rises, len(names))
    best += np.bincount(shapes.argmin(1), weights * (1 - rises), len(names))
    means = dict(zip(names, np.einsum("nai,ni->an", x, mean), strict=True))
    sds = dict(zip(names, np.einsum("nai,nij,naj->an", x, covariance, x) ** 0.5, strict=True))
    tails = [(arm, t, mixture_tail(log_weights, means[arm], sds[arm], t)) for arm, t in tails]
    return Case(model, table(rewards), None, best, tails)


def pooled(model, rewards, log_prior, centre, scale, cdf, span, tails, *, binary, cells=90):
    """Arms whose effects are independent given hyperparameters, which lie on nodes with `log_prior`.

    An effect is a logit if `binary`, and otherwise the mean of rewards with unit noise. `cdf` is its prior
    at an array (cell, node). Cells cover `span`, and are finer within a few `scale` of `centre`.
    """
    cells *= FINENESS
    near = np.clip(centre + scale * 0.6 * np.sinh(np.linspace(-3, 3, cells))[:, None], *span)
    edges = np.sort(np.vstack([near, np.linspace(*span, cells)[:, None] + 0 * near]), axis=0)
    prior, middle = np.diff(cdf(edges), axis=0).clip(0), (edges[1:] + edges[:-1]) / 2
    cumulant = np.logaddexp(0, middle) if binary else middle**2 / 2
    masses = [prior * np.exp(np.sum(y) * middle - len(y) * cumulant) + 1e-300 for y in rewards.values()]
    weights = special.softmax(log_prior + sum(np.log(mass.sum(0)) for mass in masses))
    kept = weights > 1e-7 * weights.max()
    masses = np.array([mass[:, kept] / mass[:, kept].sum(0) for mass in masses])
    weights, edges = weights[kept], edges[:, kept]
    # The chance that the greatest effect lies in a cell is shared by the rises in the arms' log CDFs.
    log_cdf = np.log(masses.cumsum(1))
    rises = np.diff(log_cdf, axis=1).clip(1e-300)
    best = (rises / rises.sum(0) * np.diff(np.exp(log_cdf.sum(0)), axis=0)).sum(1) @ weights

    def above(arm, threshold):
        beyond = edges[1:] - (special.logit(threshold) if binary else threshold)
        share = np.clip(beyond / (np.diff(edges, axis=0) + 1e-100), 0, 1)
        return float((masses[list(rewards).index(arm)] * share).sum(0) @ weights)

    return Case(model, table(rewards), None, best, [(arm, t, above(arm, t)) for arm, t in tails])
