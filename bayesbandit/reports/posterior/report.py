"""The report on a posterior: its verdict, and its sections for use in any page."""

import json

import pandas as pd
import xarray as xr

from bayesbandit.diagnostics import diagnose, table
from bayesbandit.reports.posterior import checks, results
from bayesbandit.reports.posterior.wording import (
    estimate,
    inference_concerns,
    misfit_concerns,
    prior_concerns,
    readable,
    setting,
)
from bayesbandit.reports.toolkit.formatting import counted, listing, probability
from bayesbandit.reports.toolkit.page import Page

CLEAR_LEAD = 0.95


def findings_of(result: xr.DataTree) -> xr.DataTree:
    """From what `bandit.posterior()` or `bandit.diagnose()` returned."""
    return result if getattr(result, "attrs", {}).get("kind") == "diagnosis" else diagnose(result)


def page(result: xr.DataTree) -> Page:
    findings = findings_of(result)
    arms = table(findings, "arms")
    better = json.loads(findings.attrs["specification"])["better"]
    subtitle = f"{counted(len(arms), 'arm')}, {counted(arms['count'].sum(), 'reward')}; {better} is better"
    report = Page("Posterior report", subtitle, findings.attrs)
    headline, *paragraphs = verdict(findings)
    clear = len(arms) > 1 and arms["count"].any() and arms["prob_best"].max() >= CLEAR_LEAD
    report.verdict(
        headline, *paragraphs, tone="warning" if concerns(findings) else "good" if clear else "neutral"
    )
    add_sections(report, findings)
    return report


def add_sections(page: Page, findings: xr.DataTree) -> None:
    """All that follows the verdict."""
    results.add_arms(page, findings)
    results.add_comparison(page, findings)
    checks.add_predictive_checks(page, findings)
    checks.add_cross_validation(page, findings)
    results.add_prior(page, findings)
    checks.add_inference(page, findings)


def concerns(findings: xr.DataTree) -> list[str]:
    """Sentences on whatever makes the results untrustworthy. A sound model, well fitted, has none."""
    return misfit_concerns(findings) + inference_concerns(findings)


def verdict(findings: xr.DataTree) -> list[str]:
    """A headline, and then paragraphs."""
    result, detail = _result(findings)
    prior = prior_concerns(findings)
    if misfit := misfit_concerns(findings):
        headline = "The model does not fit the data, so its results may mislead."
    elif inference_concerns(findings):
        headline = "The posterior may be inaccurate, so its results may mislead."
    else:
        passed = "The model passes its predictive checks." if "checks" in findings.children else ""
        if "audit" in findings.children and (table(findings, "audit")["outcome"] == "agrees").all():
            passed += " An independent refit agrees with the approximate posterior."
        return list(filter(None, [result, detail, " ".join([passed, *prior]).strip()]))
    doubts = [" ".join(misfit), " ".join(inference_concerns(findings) + prior)]
    return list(filter(None, [headline, *doubts, f"Taken at face value: {result} {detail}"]))


def _too_early(arms: pd.DataFrame, at: str) -> tuple[str, str]:
    unknown, known = arms[arms["unbounded"]], arms[~arms["unbounded"]]
    details = []
    if len(known):
        leader = known.iloc[0]
        details.append(
            f"{leader['arm']} {'leads the rest, and ' * (len(known) > 1)}has a mean reward that is "
            f"{estimate(leader['mean'], leader['lower'], leader['upper'])}. {at}".strip()
        )
    if len(unseen := unknown["arm"][unknown["count"] == 0].sort_index()):
        details.append(f"There are no rewards yet from {listing(unseen)}.")
    details.append("Under a flat prior, an arm's mean may be anything until its own rewards bound it.")
    clear = "No arm is clearly best yet: too" if len(arms) > 1 else "Too"
    return f"{clear} little is known of {listing(unknown['arm'].sort_index())}.", " ".join(details)


def _result(findings: xr.DataTree) -> tuple[str, str]:
    arms, contrasts = readable(findings)
    arms = arms.sort_values("rank")
    leader, at = arms.iloc[0], setting(findings)
    mean = estimate(leader["mean"], leader["lower"], leader["upper"])
    if not arms["count"].any():
        return "No rewards have been observed yet.", f"This report describes the prior alone. {at}".strip()
    if arms["unbounded"].any():
        return _too_early(arms, at)
    if len(arms) == 1:
        return (
            f"The mean reward of {leader['arm']} is {mean}.",
            f"There is no other arm to compare. {at}".strip(),
        )
    chance = probability(leader["prob_best"], 4 if leader["exact"] else 3)
    if leader["prob_best"] >= CLEAR_LEAD:
        headline = f"The best arm is very probably {leader['arm']}: P(best) is {chance}."
    else:
        headline = f"No arm is clearly best yet: {leader['arm']} leads, with a P(best) of {chance}."
    gap = contrasts.iloc[0]
    detail = (
        f"Its mean reward is {mean}. The difference from {gap['other']}"
        f"{', the next likeliest,' if len(arms) > 2 else ''} is "
        f"{estimate(gap['difference'], gap['lower'], gap['upper'])}."
    )
    unseen = arms["arm"][arms["count"] == 0]
    empty = f"There are no rewards yet from {listing(unseen)}." if len(unseen) else ""
    return headline, " ".join(filter(None, [detail, at, empty]))
