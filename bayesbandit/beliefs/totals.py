"""Rows that stand for many pulls: a reward that came `counts` times, or a total over so many `trials`.

Where a total is sufficient, the log likelihood is linear in the reward. So any rewards with that total and
that number teach the same, and the two whole numbers next to their mean serve, each with a weight.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bayesbandit.arms import Arms
from bayesbandit.arms.exposure import shared_exposure
from bayesbandit.arms.model import RewardModel
from bayesbandit.arms.totals import insufficiency, summed, trials_in_a_pull
from bayesbandit.beliefs.base import Feedback, check_range
from bayesbandit.beliefs.records import runs
from bayesbandit.checks import Floats, Ints, refuse_where
from bayesbandit.tables.order import ODDS, is_sorted

MOST_PULLS = 1e15  # Floats hold every whole number up to here.
MOST_LISTED = 1_000_000
_BOUNDED = ("bernoulli", "binomial")


def _by_row(arms: Arms, data: Feedback, of: Any) -> Any:
    """What `of` gives for the model of each row's arm: one value, or one for each output."""
    table = np.empty(len(arms))
    for model, own in arms.groups().items():
        table[own] = of(model)
    return table[data.arms]


def size_name(arms: Arms) -> str:
    """What the size of a total is called for these arms."""
    families = {model.family for model in arms.groups()}
    if in_context(arms):
        return "trials" if any("binomial" in x and "negative" not in x for x in families) else "exposure"
    return "exposure" if families == {"poisson"} else "trials"


def check_size_name(arms: Arms, numbers: Ints, name: str) -> None:
    """Only a Poisson count over an exposure is also a total of so many pulls."""
    usual, own = size_name(arms), in_context(arms)
    for number in np.unique(numbers).tolist():
        if (family := arms.models[number].family) == "poisson" or name == (usual if own else "trials"):
            continue
        fix = f"Give {usual}." if own or family in _BOUNDED else _EXPOSURE_FIXES.get(family, _NO_EXPOSURE)
        raise ValueError(f"The {family} reward of arm {arms.names[number]!r} takes no {name}. {fix}")


_NO_EXPOSURE = 'For a count, make its mean proportional to a feature of pm.Data("context", ...).'
_EXPOSURE_FIXES = {"exponential": "Give the total time as the reward, and the number of events as trials."}


def in_context(arms: Arms) -> bool:
    """Whether the models read each reward's exposure, or its number of trials, from the context."""
    return shared_exposure(arms.models) is not None


def informative(arms: Arms, data: Feedback) -> Feedback:
    """The rows that hold any pulls, each with its exposure where its model reads it."""
    if data.trials is None and data.counts is None:
        return data
    data = into_context(arms, data)
    return data.take(spans(arms, data) * data.repeats() > 0)


def into_context(arms: Arms, data: Feedback) -> Feedback:
    """Where the models read the exposure from the context, a total is an ordinary reward there."""
    if data.trials is None or data.context is None or (place := shared_exposure(arms.models)) is None:
        return data
    context, given = data.context.copy(), ~np.isnan(data.trials)
    context[given, place] = data.trials[given]
    assert arms.features is not None
    return replace(data, context=arms.features.checked(context), trials=None)


def spans(arms: Arms, data: Feedback) -> Floats:
    """How many pulls each reward adds up."""
    if data.trials is None:
        return np.ones(len(data))
    return np.where(np.isnan(data.trials), 1.0, data.trials / _by_row(arms, data, trials_in_a_pull))


def sizes(arms: Arms, data: Feedback) -> Floats:
    """The trials or the exposure behind each reward, also where none were given."""
    usual = _by_row(arms, data, trials_in_a_pull)
    return usual if data.trials is None else np.where(np.isnan(data.trials), usual, data.trials)


def check_totals(arms: Arms, data: Feedback) -> None:
    """Refuse counts and trials that cannot be, and totals that say less than their rewards would."""
    if data.counts is not None:
        wrong = (data.counts < 0) | (data.counts > MOST_PULLS) | (data.counts != np.rint(data.counts))
        refuse_where(wrong, "A count", data.counts, f"be a whole number from 0 to {MOST_PULLS:g}")
    if data.trials is None:
        return
    own = data.take(~np.isnan(data.trials) & (spans(arms, data) != 1))
    assert own.trials is not None
    name, real = size_name(arms), _by_row(arms, own, lambda model: model.family == "poisson") > 0
    wrong = (own.trials < 0) | (own.trials > MOST_PULLS)
    refuse_where(wrong, name, own.trials, f"lie from 0 to {MOST_PULLS:g}")
    refuse_where(~real & (own.trials != np.rint(own.trials)), name, own.trials, "be a whole number")
    for number in np.unique(own.arms).tolist():
        if fault := insufficiency(arms.models[number]):
            raise ValueError(
                f"A total over several trials is not sufficient for the model of arm {arms.names[number]!r}, "
                f"since {fault}. Give the rewards themselves, with a count for any that repeat."
            )
    if own.flags().any():
        raise ValueError("A total over several trials cannot be censored. Give censored times one by one.")
    refuse_where((own.trials == 0) & (own.rewards != 0), f"With no {name}, a total", own.rewards, "be 0")
    bounded = _by_row(arms, own, lambda model: model.family in _BOUNDED) > 0
    whole = _by_row(arms, own, lambda model: model.discrete) > 0
    check_range(own.rewards[whole], 0.0, np.where(bounded, own.trials, MOST_PULLS)[whole], True)


def as_pulls(arms: Arms, data: Feedback) -> Feedback:
    """Single rewards that teach what `data` do, with `counts` and `weights`, and their rows as `lots`.

    Those that only stand in for unknown rewards keep their `trials`.
    """
    if data.trials is None and data.counts is None:
        return data
    pulls, whole = spans(arms, data), _by_row(arms, data, lambda model: model.discrete) > 0
    means = np.divide(data.rewards, pulls, out=np.zeros(len(data)), where=pulls > 0)
    # The tolerance keeps a total of nothing but successes from passing the greatest reward by rounding.
    nearest = np.rint(means)
    even = ~whole | (pulls == 1) | (np.abs(means - nearest) <= 4e-16 * nearest)
    low = np.where(even, np.where(whole & (pulls != 1), nearest, means), np.floor(means))
    above = np.where(even, 0.0, np.clip(data.rewards - low * pulls, 0, pulls))
    counts = (np.column_stack([pulls - above, above]) * data.repeats()[:, None]).ravel()
    kept = np.flatnonzero(counts > 0)
    lots, own = kept // 2, data.take(kept // 2)
    unknown = ((pulls != 1) & (_by_row(arms, data, lambda model: model.family != "bernoulli") > 0))[lots]
    return replace(
        own,
        rewards=low[lots] + kept % 2,
        counts=counts[kept],
        weights=counts[kept] * own.powers(),
        lots=lots,
        trials=np.where(unknown, own.trials, np.nan) if own.trials is not None and unknown.any() else None,
    )


def periods(data: Feedback) -> Ints:
    """Numbers the rows so that those whose pulls were made side by side share a number.

    Such rows stand together, with one total for each arm or one count for each arm and reward. Counts so
    small that their pulls might really have come in that order are left apart.
    """
    totals = np.zeros(len(data), dtype=bool) if data.trials is None else ~np.isnan(data.trials)
    keys = zip(data.arms.tolist(), np.where(totals, np.inf, data.rewards).tolist(), strict=True)
    starts, seen = np.zeros(len(data), dtype=bool), set[Any]()
    for row, key in enumerate(keys):
        if key in seen or not row:
            starts[row], seen = True, set()
        seen.add(key)
    first, numbers = np.flatnonzero(starts), starts.cumsum() - 1
    pulls = data.repeats() * (1 if data.trials is None else np.where(totals, data.trials, 1))
    orders = special.gammaln(np.add.reduceat(pulls, first) + 1) - special.gammaln(np.bincount(numbers) + 1)
    orders -= np.add.reduceat(special.gammaln(pulls + 1), first)
    return (starts | (orders <= np.log(ODDS))[numbers]).cumsum()


def sorted_by_arm(data: Feedback) -> bool:
    """Whether the pulls, and not only the rows, stand arm by arm as pulls in order of time hardly would."""
    if (data.trials is None and data.counts is None) or not len(data):
        return is_sorted(data.arms)
    pulls = data.repeats() * (1 if data.trials is None else np.nan_to_num(data.trials, nan=1.0))
    enough = np.ceil(np.clip(pulls, 1, 20)).astype(np.int64)
    return is_sorted(data.arms.repeat(enough)) and bool(np.ptp(periods(data)))


def lot_sizes(pulls: Feedback) -> tuple[Floats, Floats]:
    """For each entry, the pulls of its lot and those of all later lots. Part of a pull counts as one."""
    assert pulls.lots is not None
    lots = np.unique(pulls.lots, return_inverse=True)[1]
    sizes = np.bincount(lots, np.ceil(pulls.repeats()))
    return sizes[lots], (sizes[::-1].cumsum()[::-1] - sizes)[lots]


def one_by_one(pulls: Feedback, last: float = np.inf) -> Feedback:
    """An entry for each pull, or for each of the `last` ones. The rewards of a lot are mixed evenly."""
    (sizes, later), copies = lot_sizes(pulls), np.ceil(pulls.repeats())
    share = np.clip((last - later) / sizes, 0, 1)
    made = np.minimum(np.ceil(share * copies) + (share > 0), copies).astype(np.int64)
    source, back = np.repeat(np.arange(len(pulls)), made), runs(0 * made, made)
    ages = later[source] + (back + 0.5) / copies[source] * sizes[source]
    source = source[np.argsort(-ages, kind="stable")][-int(min(last, len(source))) :]
    weights = (pulls.powers() / copies)[source]
    return replace(
        pulls.take(source), counts=None, lots=None, weights=weights if (weights != 1).any() else None
    )


def listed(data: Feedback, most: float = MOST_LISTED) -> Feedback:
    """Each row as often as it is counted, with its number in `lots`.

    Past about `most` entries there are fewer copies of each, whose `counts` make up the rest.
    """
    if data.counts is None:
        return data
    copies = np.ceil(data.counts * min(most / max(data.counts.sum(), 1), 1)).astype(np.int64)
    source = np.repeat(np.arange(len(data)), copies)
    counts = data.counts[source] / copies[source]
    return replace(data.take(source), counts=counts if (counts != 1).any() else None, lots=source)


def as_given(model: RewardModel, data: Feedback) -> tuple[RewardModel, Floats | None]:
    """The model of these rewards as they stand, totals or not, and the contexts that it reads.

    `data` holds only arms of `model`, and a joint model's by the numbers of its outputs.
    """
    context = None if model.context_example is None else data.context
    if data.trials is None:
        return model, context
    pulls = np.nan_to_num(data.trials / trials_in_a_pull(model)[data.arms % model.outputs], nan=1.0)
    if (pulls == 1).all():
        return model, context
    return summed(model), np.column_stack([pulls] if context is None else [context, pulls])
