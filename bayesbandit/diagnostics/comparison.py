"""Arms set against each other, from draws of their mean rewards as (draw, arm)."""

from typing import Any

import numpy as np

from bayesbandit.checks import Bools, Floats

INTERVAL = (0.025, 0.975)
_BATCHES = 20


def batch_error(draws: Floats) -> Floats:
    """The Monte Carlo error of the mean along the first axis, by batch means.

    Repeats of a particle and the neighbours in a chain fall in one batch, so they are not counted as new.
    """
    batches = np.array([part.mean(axis=0) for part in np.array_split(draws, min(_BATCHES, len(draws)))])
    return batches.std(axis=0, ddof=1) / np.sqrt(len(batches))


def unbounded(lower: Any, upper: Any, counts: Any, models: Any) -> Bools:
    """Which arms' intervals are those of a flat prior that the data do not yet narrow.

    Beliefs hold such a prior as a stand-in that dwarfs any scale. `models` are as a result describes them.
    """
    widths = np.asarray(upper) - np.asarray(lower)
    if "Flat(" not in str(models) and "Gamma(0.5, " not in str(models):
        return np.zeros(widths.shape, dtype=bool)
    narrowest = widths[widths > 0].min(initial=np.inf)
    untried = "Flat(" in str(models) and not np.any(counts)
    return (widths >= 1e15) | (widths > 1e7 * narrowest) | (untried & (widths > 1e3))


def wins(means: Floats, sign: float) -> Floats:
    """1 for the best arm of each draw; tied arms share it."""
    best = sign * means == (sign * means).max(axis=1, keepdims=True)
    return best / best.sum(axis=1, keepdims=True)


def losses(means: Floats, sign: float) -> Floats:
    """How far each arm falls short of the best one in the same draw."""
    return (sign * means).max(axis=1, keepdims=True) - sign * means


def disagreement(draws: Floats, reference: Floats) -> dict[str, Floats]:
    """How far the mean of `draws` lies from that of `reference`, in sds, and the ratio of their sds.

    They `differ` if either gap passes 10% by more than three and a half Monte Carlo errors. Both samples are
    first clipped to their central 98%, so that the moments exist under the heaviest tails.
    """
    limits = np.quantile(np.vstack([draws, reference]), [0.01, 0.99], axis=0, method="nearest")
    pair = [np.clip(x, *limits) - limits[0] for x in (draws, reference)]
    ours, theirs = (x.var(axis=0) + (1e-9 * limits[0]) ** 2 + 1e-300 for x in pair)
    sd = np.sqrt((ours + theirs) / 2)
    shift = (pair[0].mean(axis=0) - pair[1].mean(axis=0)) / sd
    shift_error = np.hypot(*map(batch_error, pair)) / sd
    ratio_error = np.hypot(*(batch_error((x - x.mean(axis=0)) ** 2) for x in pair)) / (2 * sd**2)
    widening = (np.sqrt(ours) - np.sqrt(theirs)) / sd
    return {
        "shift": shift,
        "shift_error": shift_error,
        "width_ratio": np.sqrt(ours / theirs),
        "width_ratio_error": np.sqrt(ours / theirs) * ratio_error,
        "differ": (np.abs(shift) > 0.1 + 3.5 * shift_error) | (np.abs(widening) > 0.1 + 3.5 * ratio_error),
    }
