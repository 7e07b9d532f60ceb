"""The plots of a design's report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from bayesbandit.reports.design.wording import capitalised
from bayesbandit.reports.toolkit import figures
from bayesbandit.trials.estimands import Estimand
from bayesbandit.trials.interface import Design
from bayesbandit.trials.reviewing.comparators import EQUAL
from bayesbandit.trials.state import REASONS

MOST_PANELS = 9


def scenarios_of(result: xr.DataTree, design: str) -> list[str]:
    """Those under which the design was run."""
    ran = result["runs"]["size"].sel(design=design).notnull().any("replicate")
    return ran["scenario"].to_numpy()[ran.to_numpy()].tolist()


def _cells(result: xr.DataTree, group: str, design: str) -> dict[str, xr.Dataset]:
    """The design's first few scenarios."""
    names = scenarios_of(result, design)[:MOST_PANELS]
    return {name: result[group].to_dataset().sel(design=design, scenario=name) for name in names}


def sample_sizes(result: xr.DataTree, labels: list[str]) -> Figure:
    """For each scenario and design, the share of trials that end with at most so many patients."""
    scenarios, sizes = list(_cells(result, "runs", labels[0])), result["runs"]["size"]
    figure, panels = figures.panels(len(scenarios), height=2.7, sharex=True, sharey=True)
    largest = float(sizes.max())
    for axes, scenario in zip(panels, scenarios, strict=True):
        for place, label in enumerate(labels):
            values, counts = np.unique(
                sizes.sel(design=label, scenario=scenario).dropna("replicate"), return_counts=True
            )
            ended = counts.cumsum() / counts.sum()
            own = figures.line(figures.rival(place))
            style = {"color": figures.MUTED, "linestyle": "--"} if label == EQUAL else own
            axes.step([0, *values], [0, *ended], where="post", linewidth=1.6, **style)
        figures.title(axes, scenario)
        axes.set(xlabel="Patients", xlim=(0, 1.03 * largest), ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels[::3]:
        axes.set_ylabel("Trials ended")
    figures.legend(figure, panels[0].lines, labels)
    return figure


def allocation(result: xr.DataTree, design: str) -> Figure:
    """For each scenario, each arm's share of new patients after each look: its mean and sd over trials."""
    cells = _cells(result, "looks", design)
    figure, panels = figures.panels(len(cells), height=2.7, sharex=True, sharey=True)
    arms = result["looks"]["arm"].to_numpy().tolist()
    for axes, (scenario, looks) in zip(panels, cells.items(), strict=True):
        marker = "o" if looks.sizes["look"] <= 25 else None
        for place, arm in enumerate(arms):
            mean, sd = (looks[name].sel(arm=arm).to_numpy() for name in ("shares", "shares_sd"))
            x, lower, upper = looks["look"].to_numpy(), np.maximum(mean - sd, 0), np.minimum(mean + sd, 1)
            if marker:  # Bars side by side, since one look has no room for a band.
                x = x + 0.3 * (place + 0.5 - len(arms) / 2) / len(arms)
                axes.vlines(x, lower, upper, figures.colour(place), linewidth=1.2, alpha=0.6)
            else:
                axes.fill_between(x, lower, upper, color=figures.colour(place), alpha=0.15, linewidth=0)
            axes.plot(x, mean, marker=marker, markersize=3.5, **figures.line(place))
        figures.title(axes, scenario)
        axes.set(xlabel="After analysis", xlim=(0.5, looks.sizes["look"] - 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    top = max(float((looks["shares"] + looks["shares_sd"]).fillna(0).max()) for looks in cells.values())
    panels[0].set_ylim(0, min(top + 0.08, 1.02))
    for axes in panels[::3]:
        axes.set_ylabel("Allocation probability")
    figures.legend(figure, panels[0].lines, arms)
    return figure


def trade_off(points: Mapping[tuple[str, str], Any], names: Mapping[str, str], better: str) -> Figure:
    """`points` has the mean outcome and the power, each with its error, by design and scenario."""
    scenarios = list(dict.fromkeys(scenario for _, scenario in points))
    width = figures.WIDTH if len(scenarios) > 1 else 6.0
    figure, panels = figures.panels(len(scenarios), height=2.9, width=width)
    handles = {}
    for axes, scenario in zip(panels, scenarios, strict=True):
        for place, label in enumerate(names):
            if (label, scenario) in points:
                (x, wide), (y, tall) = np.nan_to_num(points[label, scenario])
                colour = figures.MUTED if label == EQUAL else figures.colour(figures.rival(place))
                mark = "osD^v"[place % 5]
                handles[label] = axes.errorbar(x, y, 2 * tall, 2 * wide, mark, color=colour, elinewidth=1.2)[
                    0
                ]
        figures.title(axes, scenario)
        axes.margins(0.3)
        axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 1.002))
        axes.set_xlabel(f"Mean outcome ({better} is better)")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels[::3]:
        axes.set_ylabel("Power")
    figures.legend(figure, list(handles.values()), [names[label] for label in handles])
    return figure


def paths(result: xr.DataTree, label: str, design: Design, shown: list[tuple[str, int]]) -> Figure:
    """For each (scenario, trial) `shown`: the probabilities that its looks saw, above its arms' patients."""
    figure, panels = figures.panels(2 * len(shown), len(shown), height=2.3, sharex=True, sharey="row")
    looks = np.arange(1, design.looks.count + 1)
    dots: dict[str, Any] = {"marker": "o" if len(looks) <= 25 else None, "markersize": 3.5, "linewidth": 1.4}
    for upper, lower, (scenario, example) in zip(panels, panels[len(shown) :], shown, strict=False):
        where = {"design": label, "scenario": scenario}
        path = result["examples"].to_dataset().sel(where | {"example": example, "look": looks})
        for place, arm in enumerate(design.arms):
            for axes, name in ((upper, "probability"), (lower, "patients")):
                axes.plot(looks, path[name].sel(arm=arm), **dots | figures.line(place), clip_on=False)
        for threshold in (design.stopping.superiority, design.stopping.inferiority):
            if threshold is not None:
                edges, levels = np.append(looks, looks[-1] + 1) - 0.5, np.broadcast_to(threshold, len(looks))
                upper.stairs(levels, edges, baseline=None, color=figures.MUTED, linestyle=":")
        run = result["runs"].to_dataset().sel(where).isel(replicate=example)
        reason = REASONS[int(run["reason"])].replace("none", "no decision").capitalize()
        figures.title(upper, f"{scenario}, trial {example + 1}")
        figures.subtitle(lower, f"{reason} at analysis {int(run['last_look'])}")
        upper.set(ylim=(-0.03, 1.03), xlim=(0.5, len(looks) + 0.5))
        lower.set_xlabel("Analysis")
        lower.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    panels[0].set_ylabel("P(best)" if design.estimand.among_equals else f"P({design.estimand.claim})")
    panels[len(shown)].set(ylabel="Patients", ylim=(0, None))
    figures.legend(figure, panels[-1].lines, design.arms)
    return figure


def effect_axis(axes: Axes, estimand: Estimand, values: Any, sides: tuple[str, str], words: str) -> None:
    """An x axis that covers `values`, and says which way favours the comparator and which the arm."""
    marks = [estimand.no_effect, estimand.effect_at(estimand.margin)]
    ends = np.append(np.ravel(values), marks)
    low, high = (np.log(ends.clip(1e-6, 1e6)) if estimand.ratio else ends)[[ends.argmin(), ends.argmax()]]
    width = (high - low) or 1.0
    # Each side has room for its label.
    low, high = min(low - 0.06 * width, -0.4 * width), max(high + 0.06 * width, 0.4 * width)
    if estimand.ratio:
        axes.set_xscale("log")
        axes.set_xticks(_ratio_ticks(np.exp(low), np.exp(high)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(*(np.exp([low, high]) if estimand.ratio else (low, high)))
    axes.set_xlabel(figures.literal(capitalised(words), 80) + " (log scale)" * estimand.ratio)
    axes.axvline(marks[0], color=figures.INK, linewidth=0.9, zorder=1)
    if estimand.has_margin:
        axes.axvline(marks[1], color=figures.INK, linestyle=":", linewidth=1.2)
    left, right = (figures.literal(name, 18) for name in sides[:: int(estimand.sign)])
    for text, shift in (
        (f"\N{LEFTWARDS ARROW} Favours {left}", -1),
        (f"Favours {right} \N{RIGHTWARDS ARROW}", 1),
    ):
        place: Any = {
            "xycoords": axes.get_xaxis_transform(),
            "textcoords": "offset points",
            "in_layout": False,
        }
        side = "left" if shift > 0 else "right"
        axes.annotate(text, (marks[0], 1), (6 * shift, 3), ha=side, size=8.5, color=figures.MUTED, **place)
    axes.set_title(" ", fontsize=6)


def _ratio_ticks(low: float, high: float) -> list[float]:
    ticks: Any
    if high < 4 * low:
        ticks = MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
    else:
        steps = [1, 1.5, 2, 3, 5, 7] if high < 12 * low else [1, 2, 5] if high < 500 * low else [1]
        ticks = np.outer(10.0 ** np.arange(-12, 13, 1 if high < 1e8 * low else 3), steps).ravel()
    return [tick for tick in ticks if low <= tick <= high]


def estimates(design: Design, cells: Mapping[tuple[str, str], xr.Dataset]) -> Figure:
    """A row for each scenario and arm: its `effect` over the trials, beside its `true_effect`."""
    figure, (axes,) = figures.panels(height=1.05 + 0.3 * len(cells))
    ends, several = [], len({arm for _, arm in cells}) > 1
    for row, ((_, arm), runs) in enumerate(cells.items()):
        if len(found := runs["effect"].to_numpy()[np.isfinite(runs["effect"].to_numpy())]):
            figures.interval(axes, row, found, figures.colour(design.arms.index(arm)))
            ends += np.quantile(found, [0.025, 0.975], method="nearest").tolist()
        axes.plot(runs["true_effect"].median(), row, "x", color=figures.INK, markersize=7, zorder=3)
    figures.name_rows(axes, [f"{name}: {arm}" if several else name for name, arm in cells], 40)
    favoured = "the arm" if several else next(iter(cells))[1]
    effect_axis(
        axes, design.estimand, ends, (design.control or "the benchmark", favoured), design.estimand.words
    )
    return figure
