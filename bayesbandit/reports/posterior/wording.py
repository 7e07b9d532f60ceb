"""Sentences about a posterior's findings that both its verdict and its sections use."""

import json
import math
from typing import Any

import pandas as pd
import xarray as xr

from bayesbandit.diagnostics import comparison, table
from bayesbandit.reports.toolkit.formatting import MISSING, listing, number, to_precision

MOST_ROWS = 20
UNBOUNDED = "Unbounded"
SENSITIVE_SHIFT = 0.1  # posterior sds

_CURVED = "a pattern along {feature} that the model misses"
# For each statistic: its name in a table, and what it means to find it too high and too low.
STATISTICS = {
    "mean": ("Mean", "a higher mean than predicted", "a lower mean than predicted"),
    "spread": (
        "Standard deviation",
        "more spread than predicted (overdispersion)",
        "less spread than predicted",
    ),
    "skew": ("Skewness", "more skew to the right than predicted", "more skew to the left than predicted"),
    "tails": ("Tail weight", "heavier tails than predicted", "lighter tails than predicted"),
    "extreme": ("Farthest value, in sds", "an outlier", "fewer extreme values than predicted"),
    "zeros": ("Share of zeros", "more zeros than predicted", "fewer zeros than predicted"),
    "events": ("Events over expected", "more events than predicted", "fewer events than predicted"),
    "hazard trend": (
        "Trend in hazard",
        "a hazard that rises against the model's",
        "a hazard that falls against the model's",
    ),
    "hazard bend": ("Bend in hazard", *["a hazard of another shape than the model's"] * 2),
    "trend": ("Trend along {feature}", _CURVED, _CURVED),
    "curve": ("Curve along {feature}", _CURVED, _CURVED),
    "wave": ("S-shape along {feature}", _CURVED, _CURVED),
    "changing spread": ("Spread along {feature}", *["a spread that changes with {feature}"] * 2),
}
_MENDS = {
    ("mean", "events"): "The prior may conflict with the data: check its centre and its scale.",
    (
        "spread",
    ): "Give the spread a parameter of its own (a negative binomial for counts), or check its prior.",
    ("tails", "extreme"): "Check the extreme values, or try other tails, such as a Student-t's.",
    ("skew",): "Try a distribution of another shape, or transform the rewards.",
    ("zeros",): "Try a zero-inflated or hurdle model.",
    ("hazard trend", "hazard bend"): "Try a hazard with a shape parameter, such as a Weibull or log-normal.",
    ("trend", "curve", "wave"): "Add the feature to the model, or a square or spline of it.",
    ("changing spread",): "Let the spread depend on the context.",
}


def beside(value: float, lower: float, upper: float) -> str:
    """`value` to the precision that suits a 95% interval."""
    if lower == -math.inf and upper == math.inf:
        return MISSING
    if not all(map(math.isfinite, (value, lower, upper))):
        return number(value)
    return to_precision(value, max(upper - lower, (value - upper) / 10, (lower - value) / 10) / 3)


def span(lower: float, upper: float) -> str:
    if lower == -math.inf and upper == math.inf:
        return UNBOUNDED
    return f"{beside(lower, lower, upper)} to {beside(upper, lower, upper)}"


def estimate(mean: float, lower: float, upper: float) -> str:
    if not math.isfinite(mean):
        return f"in the range {span(lower, upper)} (a 95% interval; it has no finite expectation)"
    return f"{beside(mean, lower, upper)} (95% interval {span(lower, upper)})"


def readable(findings: xr.DataTree) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables of arms and contrasts, without the numbers that only stand in for a flat prior."""
    arms, contrasts = table(findings, "arms"), table(findings, "contrasts")
    models = json.loads(findings.attrs["specification"]).get("arms")
    arms["unbounded"] = comparison.unbounded(arms["lower"], arms["upper"], arms["count"], models)
    if len(names := arms["arm"][arms["unbounded"]]):
        arms.loc[arms["unbounded"], ["lower", "upper"]] = -math.inf, math.inf
        if len(arms) > 1:
            arms["expected_loss"] = arms["expected_loss_error"] = math.nan
            involved = contrasts["arm"].isin(names) | contrasts["other"].isin(names)
            contrasts.loc[involved, ["lower", "upper"]] = -math.inf, math.inf
    return arms, contrasts


def setting(findings: xr.DataTree) -> str:
    """Which rewards count, and which context the mean rewards refer to."""
    window = findings.attrs.get("forgetting")
    return f"{f'Only the rewards in {window} count. ' if window else ''}{_context(findings)}".strip()


def _context(findings: xr.DataTree) -> str:
    at = findings.attrs.get("mean_reward_at")
    if at is None or at == "seen":
        return "Mean rewards are averaged over the contexts observed." if at else ""
    values = listing(f"{name} = {value:g}" for name, value in json.loads(findings.attrs["context"]).items())
    return f"Mean rewards are at {'the' if at == 'given' else 'the placeholder'} context {values}."


def leading(arms: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The rows that a table has room for, and the sentence that says so if some are left out."""
    if len(arms) <= MOST_ROWS:
        return arms, ""
    return arms.nsmallest(
        MOST_ROWS, "rank"
    ), f" The {MOST_ROWS} likeliest best of {len(arms):,} arms are shown."


def failed_checks(findings: xr.DataTree) -> pd.DataFrame:
    """The clearest failure comes first."""
    checks = table(findings, "checks")
    return checks[checks["failed"]].sort_values("surprise", ascending=False) if len(checks) else checks


def symptom(check: Any) -> str:
    return STATISTICS[check.statistic][1 if check.high else 2].format(feature=check.feature)


def mends(failed: pd.DataFrame) -> list[str]:
    found = (mend for name in failed["statistic"] for names, mend in _MENDS.items() if name in names)
    return list(dict.fromkeys(found))[:3]


def misfit_concerns(findings: xr.DataTree) -> list[str]:
    failed = failed_checks(findings)
    if not len(failed):
        return []
    where: dict[str, dict[str, None]] = {}
    for check in failed.itertuples():
        where.setdefault(symptom(check), {}).update({check.arm: None} if check.position >= 0 else {})
    shown: dict[str, list[str]] = {}
    for what, arms in list(where.items())[:3]:
        shown.setdefault(listing(sorted(arms), 4) or "the arms taken together", []).append(what)
    sentences = [f"The rewards of {whose} show {listing(what)}." for whose, what in shown.items()]
    return ["The model looks misspecified.", *sentences, mends(failed)[0]]


def inference_concerns(findings: xr.DataTree) -> list[str]:
    warned: dict[str, list[str]] = {}
    for arm, how in json.loads(findings.attrs["inference"]).items():
        if warning := how["health"].get("warning"):
            warned.setdefault(warning, []).append(arm)
    sentences = [f"In fitting {listing(arms)}, {warning}." for warning, arms in warned.items()]
    audit = table(findings, "audit")
    if len(audit) and len(differing := audit["arm"][audit["outcome"] == "differs"]):
        sentences.append(f"An independent refit disagrees with the posterior of {listing(differing)}.")
    return sentences


def prior_concerns(findings: xr.DataTree) -> list[str]:
    """An influential prior may be just what was meant, so this is a remark and no alarm."""
    arms = table(findings, "arms")
    if "shift_weaker" not in arms:
        return []
    shifts = arms[["shift_weaker", "shift_stronger"]].abs().max(axis=1)[arms["count"] > 0]
    if not len(sensitive := shifts[shifts > SENSITIVE_SHIFT]):
        return []
    return [
        f"The prior matters for {listing(arms['arm'][sensitive.index])}: a modest change in its weight moves "
        f"the estimate by up to {number(sensitive.max(), 2)} posterior standard deviations."
    ]
