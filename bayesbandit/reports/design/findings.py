"""A simulated design's figures, looked up and put into words."""

import copy
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.reports.doses import design as doses
from bayesbandit.reports.toolkit.formatting import MISSING, counted, listing, to_precision, with_error
from bayesbandit.reports.toolkit.intervals import wilson_interval
from bayesbandit.trials.interface import Design, designs_of
from bayesbandit.trials.master.unborrowed import NO_BORROWING
from bayesbandit.trials.reviewing.comparators import EQUAL
from bayesbandit.trials.reviewing.conflict import AS_DESIGNED
from bayesbandit.trials.reviewing.review import exposed_to_drift
from bayesbandit.trials.simulation.metrics import COLUMNS, TAGS

ERROR = "familywise_error"
HEADLINES = {ERROR: "Type I error", "power": "Power", "size": "Patients", "mean_outcome": "Mean outcome"}
_AMOUNTS = ("size", "mean_outcome", "duration", "patients", "events", "bias", "rmse", "interval_width")
_USUAL_ERROR = 0.05


def estimate(value: float, error: float, percent: bool) -> str:
    """Both down to the error's first significant figure."""
    if not 1e-12 * abs(value) < error < np.inf:
        return with_error(value, 0.0, percent)
    value, error, unit = (100 * value, 100 * error, "%") if percent else (value, error, "")
    return f"{to_precision(value, error, 1)} ± {to_precision(error, error, 1)}{unit}"


def tagged(summary: Any, tags: Mapping[str, str]) -> Any:
    """Which of its rows have these subgroup and domain, and no other."""
    same = (summary[key].to_numpy() == tags.get(key, "") for key in TAGS if key in summary)
    return np.all([np.ones(len(summary["value"]), dtype=bool), *same], axis=0)


class Figures:
    """A summary's figures by design, scenario, metric and arm: the whole trial's, or those with `tags`.

    The first endpoint gives those that only endpoints have.
    """

    def __init__(self, summary: Any, tags: Mapping[str, str] | None = None) -> None:
        first = next(filter(None, summary["endpoint"].to_numpy()), "") if "endpoint" in summary else ""
        self.figures: dict[tuple[str, ...], Any] = {}
        for own in [{"endpoint": first, **(tags or {})}] * bool(first) + [tags or {}]:
            rows = zip(*(summary[x].to_numpy()[tagged(summary, own)].tolist() for x in COLUMNS), strict=True)
            self.figures |= {row[:4]: row[4:] for row in rows}

    def figure(self, design: str, scenario: str, metric: str, arm: str = "") -> tuple[float, float]:
        return self.figures.get((design, scenario, metric, arm), (np.nan, np.nan))

    def value(self, design: str, scenario: str, metric: str, arm: str = "") -> float:
        return self.figure(design, scenario, metric, arm)[0]

    def rate(self, design: str, scenario: str, metric: str = ERROR) -> str:
        return f"{100 * self.value(design, scenario, metric):.1f}%"

    def text(self, design: str, scenario: str, metric: str, arm: str = "") -> str:
        return estimate(*self.figure(design, scenario, metric, arm), percent=not metric.endswith(_AMOUNTS))


class Findings(Figures):
    """The first design is the one reported on."""

    def __init__(self, result: xr.DataTree) -> None:
        super().__init__(result["summary"])
        self.designs = designs_of(result)
        first = next(iter(next(iter(self.designs.values())).endpoints or ()), None)
        self.whole, self.result = result, result if first is None else _with_runs_of(result, first)
        self.record = json.loads(result.attrs["specification"])
        self.review = self.record.get("review", {})
        self.label, self.design = next(iter(self.designs.items()))
        self.already_equal = self.label != EQUAL and self.designs.get(EQUAL) == self.design
        if self.already_equal:  # The result holds it under both labels.
            del self.designs[EQUAL]
        self.scenarios = list(dict.fromkeys(key[1] for key in self.figures))
        self.cells = [
            (d, s) for s in self.scenarios for d in self.designs if (d, s, "size", "") in self.figures
        ]
        own = [name for label, name in self.cells if label == self.label]
        self.effects = [name for name in own if name not in self.nulls]
        self.drifting = [name for name in self.nulls if self.design.drifting(name)]
        self.steady = [name for name in self.nulls if name not in self.drifting]
        if not self.steady:
            self.drifting = []

    def of_tags(self, tags: Mapping[str, str]) -> Figures:
        return Figures(self.result["summary"], tags)

    def of_endpoint(self, name: str) -> "Findings":
        """As if it were the only one, in trials that all of them decided."""
        twin, summary = copy.copy(self), self.whole["summary"].to_dataset()
        twin.result = _with_runs_of(self.whole, name)
        twin.result["summary"] = summary.isel(row=(summary["endpoint"] == name)).drop_vars("endpoint")
        twin.figures = Figures(twin.result["summary"]).figures
        twin.designs = {label: own.endpoint_designs[name] for label, own in self.designs.items()}
        twin.design = twin.designs[self.label]
        return twin

    def truths(self, scenario: str) -> np.ndarray:
        """(trial, arm)."""
        label = next(design for design, name in self.cells if name == scenario)
        return (
            self.result["runs"]["truth"]
            .sel(design=label, scenario=scenario, arm=self.designs[label].arms)
            .to_numpy()
        )

    @cached_property
    def nulls(self) -> list[str]:
        """The scenarios in which no claim could be true."""
        estimand, sign, found = self.design.estimand, self.design.sign, []
        for scenario in (name for label, name in self.cells if label == self.label):
            if "null" in self.result["runs"]:
                found += [scenario] * bool(
                    self.result["runs"]["null"].sel(design=self.label, scenario=scenario).all()
                )
                continue
            truths = self.truths(scenario)  # An earlier release's result.
            if self.design.control is None:
                second, first = np.sort(sign * truths, axis=1)[:, -2:].T
                lead = first - second
            else:
                place = self.design.arms.index(self.design.control)
                bar = estimand.bar(truths[:, place])
                lead = (sign * np.delete(truths, place, axis=1)).max(axis=1) - sign * bar
            found += [scenario] * bool((lead <= 1e-12 * np.abs(truths).max()).all())
        return found

    def worst(self, design: str, among: list[str] | None = None) -> str:
        """Where the design's familywise error is largest; by default, outside the test of drift."""
        own = [scenario for label, scenario in self.cells if label == design]
        chosen = [name for name in own if (name in among if among else name not in self.drifting)]
        return max(chosen or own, key=lambda scenario: self.value(design, scenario, ERROR))

    def conflicts(self) -> list[tuple[dict[str, str], list[float], Figures]]:
        """Of the trial, or of each substudy with historical controls: its tags, true means and figures."""
        each = self.review.get("conflict", {}).get("levels", [])
        return [(tags, levels, Figures(self.result["conflict"], tags)) for tags, levels in each]

    def worst_conflict(self) -> tuple[str, float, float, float] | None:
        """Where prior-data conflict most raises the type I error, if it does: the true mean, and that."""
        raised = []
        for tags, levels, tried in self.conflicts():
            metric, own = "false_claim" if tags else ERROR, Figures(self.result["summary"], tags)
            found = [
                (level, *tried.figure(AS_DESIGNED, f"null {k}", metric)) for k, level in enumerate(levels)
            ]
            peak = max(found, key=lambda x: np.nan_to_num(x[1]))
            usual, error = own.figure(self.label, self.worst(self.label), metric)
            if peak[1] - usual > 2.5 * np.hypot(peak[2], error):
                raised.append((f" in {', '.join(tags.values())}" * bool(tags), *peak))
        return max(raised, key=lambda x: x[2], default=None)

    def drift_pair(self, design: str) -> tuple[str, str]:
        """The worst null with drift, and the null without that is most like it."""
        moving = self.worst(design, self.drifting)
        each = [own.scenarios for own in self.design.endpoint_designs.values() or [self.design]]
        alike = [name for name in self.steady if all(own[name].means == own[moving].means for own in each)]
        return self.worst(design, alike or self.steady), moving

    def drift_change(self, design: str) -> int:
        """1 if drift raises the error by over two and a half standard errors, -1 if it lowers it so, or 0."""
        (before, one), (after, other) = (self.figure(design, name, ERROR) for name in self.drift_pair(design))
        return int(np.sign(after - before)) * bool(abs(after - before) > 2.5 * np.hypot(one, other))

    def table(self, columns: Mapping[str, str], by_arm: bool = False) -> pd.DataFrame:
        """Each metric of `columns` under its heading. By arm, for the first design only."""
        rows = []
        for design, scenario in self.cells:
            for arm in (self.design.arms if design == self.label else []) if by_arm else [""]:
                names = {"Arm": arm} if by_arm else {"Design": self.short(design)}
                texts = {
                    heading: self.text(design, scenario, metric, arm) for metric, heading in columns.items()
                }
                rows.append({"Scenario": scenario} | names | texts)
        frame = pd.DataFrame(rows)
        return frame.loc[:, (frame != MISSING).any()]

    def add_utilities(self, frame: pd.DataFrame) -> None:
        """To a `table` by arm, if the design has any."""
        if "true_utility" in self.result["runs"]:
            cells = zip(frame["Scenario"], frame["Arm"], strict=True)
            values = (self.value(self.label, name, "true_utility", arm) for name, arm in cells)
            frame.insert(2, "True utility", [f"{round(x, 10):z,.4g}" for x in values])

    def short(self, design: str) -> str:
        alone = self.designs.keys() <= {self.label, EQUAL, NO_BORROWING}
        return "this design" if design == self.label and alone else design


def _with_runs_of(result: xr.DataTree, endpoint: str) -> xr.DataTree:
    """With this endpoint's records among those of the trials, where they have none of that name."""
    result, group = result.copy(), "substudy_runs" if "substudy_runs" in result.children else "runs"
    own = result["endpoint_runs"].to_dataset().sel(endpoint=endpoint, drop=True)
    whole = result[group].to_dataset()
    if "truth" in whole:  # An escalation keeps its toxicity there.
        whole = whole.drop_vars(whole.keys() & own.keys())
    result[group] = own.assign(whole.data_vars)
    return result


def headlines(design: Design) -> dict[str, str]:
    """The mean of censored times says little, so for those the events take its place."""
    if design.allocation.escalates:
        return doses.HEADLINES
    if design.estimand.summary == "mean":
        return HEADLINES | {"mean_outcome": f"Mean {next(iter(design.endpoints or ['outcome']))}"}
    return {metric: text for metric, text in HEADLINES.items() if metric != "mean_outcome"} | {
        "events": "Events"
    }


def overview(findings: Findings) -> pd.DataFrame:
    """The table that a terminal shows too."""
    if findings.design.allocation.escalates:
        return doses.overview(findings)
    frame = findings.table(headlines(findings.design) | {"duration": "Duration"})
    frame.loc[frame["Scenario"].isin(findings.nulls) & (frame["Power"] == "0%"), "Power"] = MISSING
    return frame


def drift_sentence(findings: Findings, design: str) -> str:
    before, after = (findings.rate(design, name) for name in findings.drift_pair(design))
    return {
        1: f"Drift raises the type I error from {before} to {after}",
        -1: f"Drift lowers the type I error from {before} to {after}",
        0: f"Under drift the type I error is {after}, against {before} without: within simulation error",
    }[findings.drift_change(design)]


def cautions(findings: Findings) -> list[str]:
    if findings.design.allocation.escalates:
        return doses.cautions(findings)
    said, trials = [], findings.record["replicates"]
    error = findings.value(findings.label, findings.worst(findings.label), ERROR)
    lower, upper = wilson_interval(error, trials)
    if lower > _USUAL_ERROR:
        said.append("That error is above 5%. If the trial must hold a usual level, calibrate its thresholds.")
    elif upper > _USUAL_ERROR:
        said.append(
            f"From {counted(trials, 'trial')} that error could be anywhere from {lower:.1%} to {upper:.1%}, "
            "so it may be above 5%. Run more trials, or calibrate the thresholds."
        )
    if findings.drifting and findings.drift_change(findings.label) > 0:
        said.append(
            "The error depends on outcomes staying stable over the trial. If they may not, see the remedies "
            "under Drift."
        )
    if peak := findings.worst_conflict():
        said.append(
            f"If the control's true mean is {peak[1]:.6g}, the historical prior raises the type I "
            f"error{peak[0]} to {estimate(*peak[2:], percent=True)}. See Historical controls."
        )
    return said


def verdict(findings: Findings) -> list[str]:
    """A headline, and then a paragraph for each design and one on any calibration."""
    if findings.design.allocation.escalates:
        return doses.verdict(findings)
    label, added = findings.label, findings.review.get("added", ())
    effects = [name for name in findings.effects if name not in added]  # An added null's are extreme.
    error, where = findings.rate(label, findings.worst(label)), " without drift" * bool(findings.drifting)
    headline = f"The largest type I error in these scenarios{where} is about {error}"
    if effects:
        ranked = sorted(effects, key=lambda scenario: findings.value(label, scenario, "power"))
        low, high = (findings.rate(label, ranked[end], "power") for end in (0, -1))
        power = f"{low} under {listing(ranked)}" if low == high else f"from {low} to {high}, by scenario"
        headline += f", and the power is {power}"
    if findings.drifting:
        headline += f". {drift_sentence(findings, label)}"
    paragraphs = [f"{headline}."]
    for design in findings.designs:
        worst, name = findings.worst(design), findings.short(design)
        parts = [
            f"With {name}, the type I error peaks at {findings.text(design, worst, ERROR)} under {worst}."
        ]
        for scenario in (name for name in effects[:2] if (design, name) in findings.cells):
            parts.append(
                f"Under {scenario} the power is {findings.text(design, scenario, 'power')}, with "
                f"{findings.value(design, scenario, 'size'):,.0f} patients on average."
            )
        paragraphs.append(" ".join(parts))
    if findings.already_equal and len(findings.design.arms) > 1:
        paragraphs.append("The design already has equal allocation, so that is not set beside it.")
    if target := findings.review.get("target"):
        paragraphs.append(f"Every design was first calibrated to a worst-case error of {100 * target:g}%.")
    if not findings.drifting and not any(findings.design.drifting(name) for name in findings.nulls):
        exposed = [findings.short(name) for name, own in findings.designs.items() if exposed_to_drift(own)]
        if exposed:
            paragraphs.append(f"Drift was not tested, though it can raise the error of {listing(exposed)}.")
    return paragraphs
