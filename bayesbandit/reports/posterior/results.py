"""The sections that say what a posterior holds, and how much of that is the prior's."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.diagnostics import table
from bayesbandit.diagnostics.reweighting import POWERS
from bayesbandit.reports.posterior import charts
from bayesbandit.reports.posterior.wording import beside, leading, prior_concerns, readable, setting, span
from bayesbandit.reports.toolkit.formatting import MISSING, number, probability, with_error
from bayesbandit.reports.toolkit.page import Page


def _is_flat(arm: Any) -> bool:
    """A flat prior is drawn as a stand-in that dwarfs any scale, or any posterior that has seen data."""
    width = arm.prior_upper - arm.prior_lower
    return arm.unbounded or not width < 1e15 or (arm.count > 0 and width > 1e8 * (arm.upper - arm.lower) > 0)


def _observed(arm: Any) -> str:
    return number(arm.observed_mean) if arm.unbounded else beside(arm.observed_mean, arm.lower, arm.upper)


def add_arms(page: Page, findings: xr.DataTree) -> None:
    everything, draws = readable(findings)[0], table(findings, "draws")
    draws = draws[draws["position"].isin(everything["position"][~everything["unbounded"]])]
    arms, cut = leading(everything)
    rows = [
        {"Arm": arm.arm, "Rewards": arm.count}
        | ({"Censored": arm.censored} if arms["censored"].any() else {})
        | ({"Observed mean": _observed(arm)} if arms["observed_mean"].notna().any() else {})
        | {
            "Prior 95% interval": "Flat" if _is_flat(arm) else span(arm.prior_lower, arm.prior_upper),
            "Posterior mean": beside(arm.mean, arm.lower, arm.upper),
            "Posterior 95% interval": span(arm.lower, arm.upper),
        }
        for arm in arms.itertuples()
    ]
    section = page.section("Prior and posterior").text(setting(findings))
    section.table(pd.DataFrame(rows), "Each arm's mean reward. Intervals are equal-tailed." + cut)
    if not len(draws):
        return
    some = (
        f" The {count} likeliest best arms are shown."
        if (count := draws["arm"].nunique()) < (~everything["unbounded"]).sum()
        else ""
    )
    section.figure(
        charts.prior_and_posterior(draws),
        "The density of each arm's mean reward before the data (grey) and after them (colour). A prior much "
        "wider than the posterior runs past the edges." + some,
    )


def add_comparison(page: Page, findings: xr.DataTree) -> None:
    arms, contrasts = readable(findings)
    arms, cut = leading(arms.sort_values("rank"))
    if len(arms) == 1:
        return
    section = page.section("Which arm is best").text(
        "P(best) is the posterior probability that an arm has the best mean reward. Its expected loss is the",
        "reward given up on each pull, on average, by choosing it rather than the truly best arm.",
    )
    rows = [
        {
            "Arm": arm.arm,
            "P(best)": probability(arm.prob_best, _places(arms)),
            "Expected loss": with_error(arm.expected_loss, arm.expected_loss_error),
        }
        for arm in arms.itertuples()
    ]
    caption = "Arms in order of P(best); ± is one Monte Carlo error."
    if (error := arms["prob_best_error"].max()) > 0:
        caption += f" That of P(best) is at most {number(error, 1)}."
    section.table(pd.DataFrame(rows), caption + cut, strong=[True])
    section.figure(
        charts.ranking(arms, table(findings, "draws")),
        "Mean rewards (median, with 50% and 95% intervals) and P(best).",
    )
    rows = [
        {
            "Arm": pair.arm,
            "Against": pair.other,
            "Difference in mean reward": beside(pair.difference, pair.lower, pair.upper),
            "95% interval": span(pair.lower, pair.upper),
            "P(better)": probability(pair.prob_better, _places(arms)),
        }
        for pair in contrasts.itertuples()
    ]
    section.table(pd.DataFrame(rows), "Contrasts: the first arm less the second.", grouped=True)


def add_prior(page: Page, findings: xr.DataTree) -> None:
    arms, cut = leading(table(findings, "arms"))
    section, columns = page.section("Prior sensitivity and prior effective sample size"), {"Arm": arms["arm"]}
    if "prior_size" in arms:
        section.text(
            "A prior's effective sample size is the number of pulls that would say as much about the arm's",
            "mean reward. It is exact for a conjugate family, and otherwise a simulated ratio of variances",
            "that leaves out what an arm borrows from other arms' data.",
        )
        share = 1 / (1 + arms["count"] / arms["prior_size"])
        columns["Prior worth, in pulls"] = [
            "known" if x == np.inf else f"{float(f'{x:.3g}'):,g}" if x >= 0 else MISSING
            for x in arms["prior_size"].mask(arms["prior_size"].between(0, 1e-9), 0.0)
        ]
        columns["Share of all information"] = [
            MISSING if np.isnan(x) else "<0.1%" if x < 0.001 else f"{x:.1%}" for x in share
        ]
    else:
        section.note(
            "The prior's effective sample size needs the model itself, which a saved posterior lacks."
        )
    caption = "The weight of the prior."
    if "shift_weaker" in arms:
        section.text(
            f"To test sensitivity, the prior is raised to the powers {POWERS['weaker']} (weaker) and",
            f"{POWERS['stronger']} (stronger).",
            "No power changes a flat prior, so judge one by its effective sample size."
            * bool(arms["flat_prior"].any()),
        )
        caption += " A shift is that of the posterior mean, in posterior standard deviations."
        for name in POWERS:
            columns[f"Shift, {name}"] = [
                MISSING if np.isnan(x) else f"{x:z.2f}" for x in arms[f"shift_{name}"]
            ]
        for name in POWERS if len(arms) > 1 else ():
            columns[f"P(best), {name}"] = [probability(x, 3) for x in arms[f"prob_best_{name}"]]
    section.table(pd.DataFrame(columns), caption + cut).note(*prior_concerns(findings))


def _places(arms: pd.DataFrame) -> int:
    """Four decimals where probabilities come from quadrature, and three where they come from draws."""
    return 4 if arms["exact"].all() else 3
