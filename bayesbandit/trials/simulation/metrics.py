"""Operating characteristics with their Monte Carlo errors, and the table that every result holds."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.checks import Floats, brief
from bayesbandit.trials.allocation import allocation_rule
from bayesbandit.trials.design.plan import Plan
from bayesbandit.trials.simulation import least_effective
from bayesbandit.trials.simulation.inference import WEIGHTINGS
from bayesbandit.trials.simulation.results import EFFECTS, Results, endpoint_key
from bayesbandit.trials.state import REASONS

COLUMNS = ["design", "scenario", "metric", "arm", "value", "mcse"]
TAGS = ("subgroup", "domain", "endpoint")
"""The further columns of a design that has such things."""
_EFFECT_KNOWN = "effect_known"
_IN_A_SUBSTUDY = {"familywise_error": "false_claim", "power": "true_claim"}

type Figure = tuple[str, str, float, float]
"""A metric, its arm or else "", its value and its Monte Carlo standard error."""

type Measure = tuple[str, str, Any]
"""A metric, its arm or else "", and each trial's part in it: for an rmse, in its square."""


def moments_of(values: Any) -> tuple[float, float, float]:
    """Over the trials in which it is defined: their number, the total, and the squares about the mean."""
    values = np.array(values, dtype=float)
    with np.errstate(invalid="ignore", over="ignore"):
        if np.isnan(total := values.sum()):
            total = (values := values[~np.isnan(values)]).sum()
        values -= total / max(len(values), 1)
        return len(values), total, values @ values


@np.errstate(all="ignore")
def pooled_means(moments: Floats) -> tuple[Floats, Floats]:
    """The means and their standard errors, from the `moments_of` each block, as (block, ..., moment)."""
    counts, totals, squares = np.moveaxis(moments, -1, 0)
    means = totals.sum(axis=0) / (count := counts.sum(axis=0))
    between = np.where(counts > 0, counts * (totals / counts - means) ** 2, 0.0)
    errors = np.sqrt((squares + between).sum(axis=0) / (count - 1) / count)
    return means, np.where((count > 1) & np.isfinite(means), errors, np.nan)


def mean_and_error(values: Any) -> tuple[float, float]:
    mean, error = pooled_means(np.array([moments_of(values)]))
    return float(mean), float(error)


def block_moments(design: Plan, found: Results) -> Floats:
    """(1, measure, moment). Each worker finds those of its own blocks."""
    return np.array([[moments_of(values) for _, _, values, _ in _tagged_measures(design, found)]])


def figures(design: Plan, found: Results) -> Iterator[tuple[Any, ...]]:
    """Every `Figure` of one design under one scenario, each with its tags last."""
    named = zip(_tagged_measures(design, found.of(slice(2))), *pooled_means(found.moments), strict=True)
    rows = ((metric, arm, mean, error, tags) for (metric, arm, _, tags), mean, error in named)
    for metric, arm, mean, error, tags in known(rows):
        if metric.endswith("rmse"):
            mean, error = mean**0.5, error / (2 * mean**0.5) if mean else 0.0
        yield metric, arm, mean, error, tags


def known(rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """Measures or figures, less those of an effect whose true value no trial knows."""
    unknown = False
    for row in rows:
        if row[0] == _EFFECT_KNOWN:
            unknown = not np.any(row[2])
        elif not (unknown and row[0].startswith("effect_")):
            yield row


def _tagged_measures(design: Plan, found: Results) -> Iterator[tuple[str, str, Any, dict[str, str]]]:
    """Of the whole trial, its substudies and its endpoints. Which they are does not depend on the data."""
    for measure in measures(design, found.part(None).runs):
        yield *measure, {}
    runs = [found.part(place).runs for place in range(len(design.substudies))]
    for own, records in zip(design.substudies, runs, strict=True):
        shown = ["", *np.compress(own.eligible, own.design.arms)]
        for metric, arm, values in measures(own.design, records):
            if arm in shown:
                yield _IN_A_SUBSTUDY.get(metric, metric), arm, values, own.tags
    # With subgroups and domains, claims are also counted within each of those.
    for key in TAGS[:2] if design.subgroups and design.domains else ():
        for name, places in families(design, key).items():
            for metric in _IN_A_SUBSTUDY.values():
                yield metric, "", np.any([runs[x][metric] for x in places], axis=0), {key: name}
    # An endpoint's claims are those that its own test would make.
    for key, tags, endpoint, arms in endpoint_parts(design):
        for metric, arm, values in measures(endpoint, found.part(key).runs):
            if arm in ("", *arms) and metric != "patients":
                yield _IN_A_SUBSTUDY.get(metric, metric), arm, values, tags


def measures(design: Plan, runs: Mapping[str, Any]) -> Iterator[Measure]:
    """Of one design or part under one scenario. They are to be sifted by `known`."""
    whole = {name: runs[name] for name in ("size", "outcome_sum") if name in runs}
    if "reason" in runs:
        whole |= {f"stopped_{why}": runs["reason"] == REASONS.index(why) for why in stopping_reasons(design)}
        whole |= {"reached_max": runs["reason"] == 0} | allocation_rule(design).measures(runs)
    whole |= {metric: runs[name] for metric, name in _IN_A_SUBSTUDY.items() if name in runs}
    whole |= {
        name: runs[name] for name in ("duration", "reversed", "closed_early", "imbalance") if name in runs
    }
    whole |= {"events": runs["events"].sum(axis=1, dtype=float)} if "events" in runs else {}
    whole |= {"events": runs["all_events"]} if "all_events" in runs else {}
    if "outcomes" in runs:
        whole["mean_outcome"] = runs["outcome_sum"] / np.where(runs["outcomes"] > 0, runs["outcomes"], np.nan)
    for metric, values in whole.items():
        yield metric, "", values
    for key, values in least_effective.measures(runs, design.arms).items():
        yield *key, values
    for number, arm in enumerate(() if design.divided else design.arms):
        own = {name: values[:, number] for name, values in runs.items() if values.ndim == 2}
        for metric in ("patients", "events", "declared_superior", "declared_worst", "dropped", "selected"):
            if metric in own:
                yield metric, arm, own[metric]
        if "true_utility" in own:
            yield "true_utility", arm, own["true_utility"]
        if "estimate" not in own:  # Each endpoint has its own.
            continue
        estimated = _estimated(runs, own)
        for prefix in ("", *(f"{name}_" for name in WEIGHTINGS if f"{name}_estimate" in own)):
            errors = [
                (own[prefix + name] - own["truth"])[estimated] for name in ("estimate", "lower", "upper")
            ]
            yield from _accuracy(prefix, arm, *errors)
            yield f"{prefix}interval_width", arm, errors[2] - errors[1]
        if "effect" in own:
            yield _EFFECT_KNOWN, arm, ~np.isnan(own["true_effect"])
            control = {name: values[:, design.reference] for name, values in runs.items() if values.ndim == 2}
            both = estimated & (design.control is None or _estimated(runs, control))
            on_scale: Any = np.log if design.estimand.ratio else np.positive
            with np.errstate(all="ignore"):
                errors = [(on_scale(own[name]) - on_scale(own["true_effect"]))[both] for name in EFFECTS]
                yield from list(_accuracy("effect_", arm, *errors))
        if "p_value" in own and arm != design.control:
            yield "rerandomisation_rejected", arm, own["p_value"] <= design.inference.level + 1e-12


def stopping_reasons(design: Plan) -> tuple[str, ...]:
    """Escalation tests nothing. Its stop for toxicity is a metric of the rule."""
    return ("futility",) * bool(design.endpoints) if design.allocation.escalates else REASONS[1:]


def endpoint_parts(design: Plan) -> Iterator[tuple[str, dict[str, str], Plan, list[str]]]:
    """For each endpoint in each substudy: the key of its records, its tags, its design, and its arms."""
    for number, (name, whole) in enumerate(design.endpoint_designs.items()):
        if not whole.divided:
            yield endpoint_key(number), {"endpoint": name}, whole, whole.arms
        for place, own in enumerate(whole.substudies):
            arms = np.compress(own.eligible, own.design.arms).tolist()
            yield endpoint_key(number, place), own.tags | {"endpoint": name}, own.design, arms


def families(design: Plan, key: str) -> dict[str, list[int]]:
    """The places of the substudies of each subgroup, or of each domain."""
    found: dict[str, list[int]] = {}
    for place, own in enumerate(design.substudies):
        found.setdefault(own.tags[key], []).append(place)
    return found


def _accuracy(prefix: str, arm: str, error: Any, lower: Any, upper: Any) -> Iterator[Measure]:
    """From the errors of an estimate and of its interval's ends."""
    yield f"{prefix}bias", arm, error
    yield f"{prefix}rmse", arm, error**2
    yield f"{prefix}coverage", arm, (lower <= 0) & (upper >= 0)


def _estimated(runs: Mapping[str, Any], own: Mapping[str, Any]) -> Any:
    """The trials that count: under a flat prior, an arm that had no patients has no estimate."""
    if (tried := own["patients"] > 0).all():
        return tried
    if not len(widths := (runs["upper"] - runs["lower"])[runs["patients"] > 0]):
        return np.isfinite(own["estimate"])
    flat = ~np.isfinite(own["estimate"]) | (own["upper"] - own["lower"] > 1e6 * np.median(widths))
    return tried | ~flat


def summary_group(rows: Iterable[tuple[Any, ...]]) -> xr.Dataset:
    """Rows of `COLUMNS`, and then any mapping of `TAGS`, as a result's "summary" group."""
    named = [
        dict(zip(COLUMNS, row, strict=False), **(row[-1] if row[len(COLUMNS) :] else {})) for row in rows
    ]
    return xr.Dataset(
        {
            name: (
                "row",
                np.array([row.get(name, "") for row in named], float if name in COLUMNS[4:] else object),
            )
            for name in _columns(set().union(*named))
        }
    )


def _columns(present: Any) -> list[str]:
    return [*COLUMNS[:2], *(tag for tag in TAGS if tag in present), *COLUMNS[2:]]


def summary(result: xr.DataTree) -> pd.DataFrame:
    """Tabulate a trial's result.

    Parameters
    ----------
    result
        From `simulate`, `exact`, `review` or `analyze`.

    Returns
    -------
    DataFrame
        The `value` and `mcse` of each `design`, `scenario`, `metric` and `arm`; also by `subgroup`, `domain`
        or `endpoint` where the design has them. A label is empty in a row about the whole.
    """
    if not isinstance(result, xr.DataTree) or "summary" not in result.children:
        raise ValueError(f"summary takes the result of a design's simulate or analyze, not {brief(result)}.")
    return pd.DataFrame(
        {name: result["summary"][name].to_numpy() for name in _columns(result["summary"].data_vars)}
    )
