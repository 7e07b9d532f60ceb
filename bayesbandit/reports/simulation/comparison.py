"""The table and the report of a comparison of policies."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.checks import Floats
from bayesbandit.reports.simulation.plots import plot_allocation, plot_regret, plot_trace
from bayesbandit.reports.toolkit.formatting import counted, listing, number, with_error
from bayesbandit.reports.toolkit.page import Page


def _estimate(values: Floats) -> tuple[float, float]:
    """A mean over runs, and its Monte Carlo standard error."""
    return float(values.mean()), float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else np.nan


def summary(result: xr.DataTree) -> pd.DataFrame:
    """Tabulate a simulation of bandit policies.

    Parameters
    ----------
    result
        From `bb.simulate`.

    Returns
    -------
    DataFrame
        `policy`, `metric`, `arm`, `value` and `mcse`; and the `model`, where several were compared.
    """
    runs, rows = result["runs"], []
    regret, reward, pulls = (runs[name].to_numpy() for name in ("regret", "reward", "pulls"))
    excess = regret - regret[regret.mean(axis=1).argmin()]
    extras = {
        str(name): values.to_numpy()
        for name, values in runs.data_vars.items()
        if values.dims == ("policy", "replicate") and name not in ("regret", "reward", "recommended")
    }
    if "stopping_time" in extras:
        extras["stopped"] = np.isfinite(extras["stopping_time"]).astype(float)
    if "error" in extras:
        extras["wrong_claim"] = extras["error"] * extras["stopped"]
    for i, policy in enumerate(runs["policy"].to_numpy().tolist()):
        for metric, values in (("regret", regret), ("excess_regret", excess), ("reward", reward)):
            rows.append((policy, metric, None, *_estimate(values[i])))
        for metric, values in extras.items():
            if len(known := values[i][~np.isnan(values[i])]):
                rows.append((policy, metric, None, *_estimate(known)))
        for j, arm in enumerate(runs["arm"].to_numpy().tolist()):
            rows.append((policy, "pulls", arm, *_estimate(pulls[i, :, j])))
            if "recommended" in runs:
                rows.append(
                    (policy, "recommended", arm, *_estimate(runs["recommended"].to_numpy()[i] == arm))
                )
    table = pd.DataFrame(rows, columns=["policy", "metric", "arm", "value", "mcse"])
    if "model" in runs.coords:
        table.insert(1, "model", runs["model"].sel(policy=table["policy"].to_numpy()).to_numpy())
    return table


def _raced(result: xr.DataTree) -> str:
    """What the entrants differ in."""
    if "model" not in (runs := result["runs"]).coords:
        return "Policy"
    return "Model" if (runs["model"] == runs["policy"]).all() else "Policy, model"


def _ranked(result: xr.DataTree) -> pd.DataFrame:
    table = summary(result).query("metric not in ('pulls', 'recommended')")
    wide = table.pivot(index="policy", columns="metric", values=["value", "mcse"]).swaplevel(axis=1)
    return wide.loc[table["policy"].unique()].sort_values(("regret", "value"), kind="stable")


def standings(result: xr.DataTree) -> pd.DataFrame:
    """The policies from least regret to most, as text."""
    ranked = _ranked(result)
    headings = {"Regret": "regret", "Above the least": "excess_regret", "Total reward": "reward"}
    columns = {
        heading: list(map(with_error, ranked[metric, "value"], ranked[metric, "mcse"]))
        for heading, metric in headings.items()
    }
    return pd.DataFrame({_raced(result): ranked.index, **columns})


def searches(result: xr.DataTree) -> pd.DataFrame:
    """How each policy did at finding the best arm, as text."""
    ranked, runs = _ranked(result), result["runs"]
    headings = {
        "Stopped": "stopped",
        "Stopping time": "stopping_time",
        "Stopped and wrong": "wrong_claim",
        "Wrong, of all runs": "error",
        "Simple regret": "simple_regret",
    }
    columns = {
        heading: [
            "" if np.isnan(x) else with_error(x, se, percent=metric in ("stopped", "wrong_claim", "error"))
            for x, se in ranked[metric][["value", "mcse"]].to_numpy()
        ]
        for heading, metric in headings.items()
        if metric in ranked
    }
    if "least_stopping_time" in runs:
        bounds = runs["least_stopping_time"].sel(policy=list(ranked.index)).to_numpy()
        columns["Lower bound on the time"] = ["" if np.isnan(x) else number(x) for x in bounds]
    return pd.DataFrame({_raced(result): ranked.index, **columns})


def headline(result: xr.DataTree) -> str:
    ranked = _ranked(result)
    leader, regret = ranked.index[0], with_error(*ranked["regret"].iloc[0][["value", "mcse"]])
    if len(ranked) == 1:
        return f"{leader} has a regret of {regret}."
    excess = ranked["excess_regret"].iloc[1:]
    close = excess.index[~(excess["value"] > 1.96 * excess["mcse"])]
    doubt = f" These runs cannot tell it from {listing(close)}." if len(close) else ""
    return f"{leader} has the least regret, {regret}.{doubt}"


def page(result: xr.DataTree) -> Page:
    """The report of any result of `simulate`."""
    curves, specification = result["curves"], json.loads(result.attrs["specification"])
    sizes = {
        "arm": curves.sizes["arm"],
        "step": curves.sizes["step"],
        "run": result["runs"].sizes["replicate"],
    }
    raced = _raced(result)
    title = {"Policy": "policies", "Model": "models"}.get(raced, "policies and models")
    report = Page(
        f"Comparison of {title}", ", ".join(counted(n, noun) for noun, n in sizes.items()), result.attrs
    )
    report.verdict(
        headline(result),
        f"Regret is the expected reward lost against {result.attrs['regret_against']}. All met the same "
        "truths and the same noise.",
    )
    bound = ""
    if "lai_robbins" in curves:
        bound = (
            f" The dotted Lai-Robbins bound ends at {number(curves['lai_robbins'].to_numpy()[-1])}. "
            "It holds only in the long run, so a good policy may lie below it."
        )
    regret = report.section("Regret")
    if source := specification.get("truth_from"):
        regret.warning(f"The truths come from the prior of {source}, which favours that model.")
    regret.table(
        standings(result), "Means over runs at the last step, with Monte Carlo standard errors."
    ).figure(plot_regret(result), f"How regret builds up, and how it varies between runs.{bound}")
    if "stopping_time" in result["runs"]:
        report.section("Finding the best arm").table(
            searches(result),
            "A run that had not stopped by the last step names its leader then, and has no stopping time. "
            "No policy that keeps its error rate on every problem stops sooner, on average, than the bound.",
        )
    choices = report.section("Choices").figure(plot_allocation(result), "How often each arm is pulled.")
    if "epsilon" in curves:
        choices.figure(plot_trace(result), "The probability of exploring, for the policies that have one.")
    if "on_plan" in curves and float(curves["on_plan"].min()) < 1:
        choices.warning(
            "Some decisions fell outside an optimal plan, whose delay or horizon differs from the run's. "
            "Gittins indices made them."
        )
    setting = report.section("What was run")
    truth = specification["environment"]
    if isinstance(means := truth.get("means"), dict) and all(np.ndim(mean) == 0 for mean in means.values()):
        setting.table(pd.DataFrame({"Arm": list(means), "True mean": [f"{x:.12g}" for x in means.values()]}))
    setting.bullets(
        [
            f"Environment: {truth['kind']}; {specification['better']} rewards are better.",
            f"Delay: {specification['delay']}. Batch size: {specification['batch']}.",
        ]
    ).table(pd.DataFrame(specification["policies"].items(), columns=[raced, "Policy in full"]))
    if "models" not in specification:
        setting.models(specification["arms"])
    for name, arms in specification.get("models", {}).items():
        report.section(f"Model: {name}").models(arms)
    return report
