"""The sections of a design's report that test it: other designs, drift, sensitivity and computation."""

from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.reports.design import charts, wording
from bayesbandit.reports.design.findings import ERROR, Figures, Findings, drift_sentence, estimate, headlines
from bayesbandit.reports.toolkit.formatting import MISSING, counted, listing, number
from bayesbandit.reports.toolkit.page import Section
from bayesbandit.trials.reviewing.comparators import EQUAL
from bayesbandit.trials.reviewing.sensitivity import ACCRUAL, BACKGROUND, PRIOR
from bayesbandit.trials.simulation.metrics import mean_and_error

_METHODS = {
    "conjugate": "in closed form",
    "GLM": "by a checked Gaussian approximation",
    "Laplace": "by a checked Laplace approximation",
    "particles": "by Monte Carlo",
    "NUTS": "by NUTS",
}


def side_by_side(section: Section, findings: Findings) -> None:
    if target := findings.review.get("target"):
        section.text(
            f"Each design's thresholds were scaled until its familywise error was at most {100 * target:g}%",
            "over a grid of nulls and partial nulls, so their power can be compared. This report shows the",
            "designs with those thresholds. The designs meet the target at their worst nulls, named here, so",
            "their errors in this report's own scenarios can be lower, and unequal.",
        )
        section.bullets(
            f"{findings.short(label)}: {' '.join(said)}"
            for label, said in findings.review["calibrations"].items()
            if label in findings.designs
        )
    else:
        section.text(
            "The designs keep their thresholds as written, so their errors may differ, and one can gain",
            "power merely by erring more often. To compare them at one error rate, run again with --target.",
        )
    own = wording.sentences(findings.design)
    for label, design in findings.designs.items():
        differences = [
            sentence
            for topic, words in wording.sentences(design).items()
            for sentence in words
            if sentence not in own.get(topic, ())
        ]
        if label != EQUAL and differences:
            section.text(f"{label} differs in this:", *differences)
    shown = findings.effects[: charts.MOST_PANELS]
    rows, points = [], {}
    for label, scenario in (cell for cell in findings.cells if cell[1] in shown):
        columns = {metric: text for metric, text in headlines(findings.design).items() if metric != ERROR}
        rows.append(
            {"Scenario": scenario, "Design": findings.short(label)}
            | {"Worst error": findings.text(label, findings.worst(label), ERROR)}
            | {heading: findings.text(label, scenario, metric) for metric, heading in columns.items()}
            | (
                {}
                if findings.design.divided
                else {"On the best arm": _on_best_arm(findings, label, scenario)}
            )
        )
        points[label, scenario] = [findings.figure(label, scenario, key) for key in ("mean_outcome", "power")]
    section.table(
        pd.DataFrame(rows),
        "What a design gives future patients (power) and its own (their outcomes"
        + ", and the share of them on the truly best arm" * (not findings.design.divided)
        + "). The worst error is that in this report's scenarios.",
        grouped=True,
    )
    names = {
        label: f"{findings.short(label)} (error {findings.rate(label, findings.worst(label))})"
        for label in findings.designs
    }
    if findings.design.estimand.summary != "mean":
        return
    section.figure(
        charts.trade_off(points, names, findings.design.better),
        "Power against the benefit to the trial's own patients, with bars of two Monte Carlo errors.",
    )


def _on_best_arm(findings: Findings, label: str, scenario: str) -> str:
    design = findings.designs[label]
    runs = findings.result["runs"].to_dataset().sel(design=label, scenario=scenario, arm=design.arms)
    truth = (runs["true_utility"] if "true_utility" in runs else design.sign * runs["truth"]).to_numpy()
    share = (runs["patients"].to_numpy() * (truth == truth.max(axis=1, keepdims=True))).sum(axis=1)
    return estimate(*mean_and_error(share / np.maximum(runs["size"].to_numpy(), 1)), percent=True)


def drift(section: Section, findings: Findings) -> None:
    moving = findings.drift_pair(findings.label)[1]
    scenario = findings.design.drifting(moving) or findings.design.scenarios[moving]
    change = f"the truth moves steadily, by {wording.plain(scenario.drift)}"
    if (
        isinstance(means := scenario.fixed_means, list)
        and len(set(means)) == 1
        and isinstance(scenario.drift, float)
    ):
        change = f"every arm's mean moves steadily from {means[0]:.6g} to {means[0] + scenario.drift:.6g}"
    section.text(
        "Patients and care change while a trial runs. An arm that gets more of the later patients then looks",
        f"different from the others though it is not. Under {moving} no claim is true, and between the first",
        f"patient and the last {change}.",
    )
    raised = findings.drift_change(findings.label) > 0
    remedies = (
        "Calibration without drift does not protect against this. The remedies are to put time in the model, "
        "to decide by a re-randomisation test, to temper or bound the allocation, or to calibrate with this "
        "scenario among the design's own."
    )
    if findings.design.platform and findings.design.platform.controls == "all":
        remedies += " Above all, compare late arms with concurrent controls."
    (section.warning if raised else section.note)(
        f"{drift_sentence(findings, findings.label)}.", remedies * raised
    )
    rows = []
    for label in findings.designs:
        before, after = (findings.text(label, name, ERROR) for name in findings.drift_pair(label))
        effect = ("lowers it", "no clear change", "raises it")[findings.drift_change(label) + 1]
        rows.append({"Design": findings.short(label), "Stable": before, "With drift": after, "Drift": effect})
    section.table(pd.DataFrame(rows), "The type I error. Another drift would give other figures.")


def sensitivity(section: Section, findings: Findings) -> None:
    varied, review = Figures(findings.result["sensitivity"]), findings.review
    steady = [name for name in findings.effects if not findings.design.drifting(name)]
    basis = listing([*findings.steady[:1], *steady[:1]])
    section.text(
        f"One assumption is changed at a time, starting from {basis}, with the thresholds as they are.",
        "At another background level, the effects stay the same in log odds, log means or the like."
        * (BACKGROUND in review["variations"].values()),
        "A sceptical prior adds ten patients at the background level to every arm."
        * any(x.startswith("Sceptical") and "prior_sd" not in x for x in review["variations"]),
    )
    columns = {"Type I error": ("null", ERROR), "Power": ("effect", "power")}
    if findings.design.divided:
        columns["Type I error, mixed null"] = (
            "mixed" if any(x[1] == "mixed" for x in varied.figures) else "effect",
            ERROR,
        )
    columns |= {"Patients": ("effect" if steady else "null", "size")}
    columns |= {"Duration": ("effect" if steady else "null", "duration")}
    frame = pd.DataFrame(
        {"Assumption": topic or "None", "Change": label}
        | {heading: varied.text(label, *where) for heading, where in columns.items()}
        for label, topic in review["variations"].items()
    )
    section.table(
        frame.loc[:, (~frame.isin([MISSING, "0%"])).any() | (frame.columns == "Type I error")],
        f"From {counted(review['varied_replicates'], 'trial')} each."
        + " The type I error is under the null, and the rest under an effect." * bool(steady),
        grouped=True,
    )


def _prior_worth(findings: Findings, sizes: Any) -> str:
    sizes = np.where(np.less(sizes, 1e-9), 0.0, sizes)  # What is left of a flat prior's stand-in.
    worth = [
        "an unknown number of" if np.isnan(size) else f"{size:,.3g}" if size < 100 else number(size)
        for size in sizes
    ]
    if len(set(worth)) == 1:
        said = f"Each arm's prior is worth {worth[0]} patients"
    elif findings.design.divided:
        low, high = (worth[place] for place in (np.nanargmin(sizes), np.nanargmax(sizes)))
        said = f"An arm's prior in one substudy, before any borrowing, is worth {low} to {high} patients"
    else:
        pairs = (f"{size} for {arm}" for arm, size in zip(findings.design.arms, worth, strict=True))
        said = f"In patients, the prior is worth {listing(pairs, 100)}"
    return f"{said} (its effective sample size), in a trial of at most {findings.design.looks.largest:,}."


def prior_and_computation(section: Section, findings: Findings) -> None:
    record, names = findings.review["computation"], list(findings.design.endpoints or [""])
    for name, sizes in zip(
        names, np.split(np.array(findings.review["prior_sizes"]), len(names)), strict=True
    ):
        section.text(f"Endpoint {name}." * bool(name), _prior_worth(findings, sizes))
    if all(method == "conjugate" for method, _, _ in record["methods"]):
        section.text(
            "The posterior is known in closed form, so no MCMC is run, and there are no chains to diagnose."
        )
        return
    section.text(
        f"These are the methods behind the final posteriors of {counted(record['trials'], 'trial')}."
    )
    section.bullets(
        f"{share:.0%} were computed {_METHODS.get(method, method)}, since {reason}."
        for method, reason, share in record["methods"]
    )
    if record["diagnostics"]:
        rows = [
            [name.replace("_", " "), *(f"{value:,.4g}" for value in ends)]
            for name, ends in record["diagnostics"].items()
        ]
        section.table(
            pd.DataFrame(rows, columns=["Setting or diagnostic", "Least", "Most"]), "Over those trials."
        )
    for warning in record["warnings"]:
        section.warning(f"A posterior may be inaccurate: {warning}.")


def checklist(section: Section, findings: Findings) -> None:
    section.text(
        "The FDA's draft guidance on Bayesian methods (January 2026) asks this of a simulation report.",
        "Whether the scenarios are the right ones remains the sponsor's judgement.",
    )
    topics, design = set(findings.review.get("variations", {}).values()), findings.design
    timed = design.looks.planned != design.looks.schedule or any(s.accrual for s in design.scenarios.values())
    unvaried = "Not varied here. Add scenarios that do so."
    at_once = "The design takes every outcome to come at once, so accrual changes nothing."
    prior = "Prior and computation" if findings.review else "Not recorded in this run."
    rows = {
        "Familywise error": "Operating characteristics" if findings.nulls else "No null was simulated.",
        "Power": "Operating characteristics" if findings.effects else "No scenario has an effect. Add one.",
        "Bias and mean squared error (as its root)": "Estimates",
        "Coverage and width of intervals": "Estimates",
        "Scenarios over background rates": "Sensitivity" if BACKGROUND in topics else unvaried,
        "Scenarios over accrual": "Sensitivity" if ACCRUAL in topics else unvaried if timed else at_once,
        "Effective sample size of the prior": prior,
        "Sensitivity to the prior": (
            "Sensitivity"
            if PRIOR in topics
            else "Not varied here. Set a design with another prior beside this."
        ),
        "MCMC settings and diagnostics": prior,
        "Code": "To repeat this run",
    }
    section.table(pd.DataFrame(rows.items(), columns=["Item", "Section"]))
