"""Posteriors near the one at hand, by importance weights: without one observation, or with another prior."""

import numpy as np
from scipy import special

from bayesbandit.beliefs.sampling.tempering import effective_share, normalised
from bayesbandit.checks import Floats

POWERS = {"weaker": 0.8, "stronger": 1.25}
_EVEN_WEIGHTS = 0.8  # Weights with this effective share have no tail to smooth.
_USABLE_WEIGHTS = 0.1


def leave_one_out(log_likelihood: Floats) -> tuple[Floats, Floats, Floats]:
    """For each row of (observation, draw): its log predictive density given the others, its share of the
    effective number of parameters, and its Pareto k (Vehtari, Gelman and Gabry 2017).

    k is 0 where the weights are too even to need smoothing, and infinite where a draw rules the row out.
    """
    from arviz_stats.base import array_stats

    least = log_likelihood.min(axis=1)
    possible = np.isfinite(least)
    weights = np.exp(least[:, None] - log_likelihood)
    total = weights.sum(axis=1)
    elpd = least - np.log(total / weights.shape[1])
    k = np.where(possible, 0.0, np.inf)
    for row in np.flatnonzero(possible & (effective_share(weights / total[:, None]) < _EVEN_WEIGHTS)):
        try:
            smoothed, k[row] = array_stats.psislw(log_likelihood[row])
        except ValueError:  # Too few draws, or too few different ones, to fit a tail.
            k[row] = np.inf
        else:
            elpd[row] = special.logsumexp(smoothed + log_likelihood[row]) - special.logsumexp(smoothed)
    most = log_likelihood.max(axis=1)
    fitted = most + np.log(np.exp(log_likelihood - most[:, None]).mean(axis=1))
    return elpd, fitted - elpd, k


def power_scaled_mean(values: Floats, log_prior: Floats, power: float) -> Floats:
    """The posterior mean of (draw, arm) `values` with the prior raised to `power` (Kallioinen et al. 2024).

    `log_prior` has one column, or one for each arm. The result is NaN where too few draws carry the weight.
    """
    weights = normalised((power - 1) * log_prior.T)
    return np.where(effective_share(weights) > _USABLE_WEIGHTS, (weights.T * values).sum(axis=0), np.nan)
