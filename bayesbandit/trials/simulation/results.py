"""What is recorded of simulated trials: at each look, and at their end."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from bayesbandit.arms.quantities import Quantity
from bayesbandit.checks import Floats, Ints
from bayesbandit.trials.interim import InterimPosterior
from bayesbandit.trials.rules import TrueValues
from bayesbandit.trials.simulation import least_effective
from bayesbandit.trials.simulation.cohorts import Taken
from bayesbandit.trials.state import WORST, TrialState
from bayesbandit.trials.thresholds import SLACK, at_look

EXAMPLES = 12
EFFECTS = ("effect", "effect_lower", "effect_upper")
REACHED = ("enrolled", "outcomes", "events", "date")
"""The sums over the trials that reach a look. The others are over those that go on after it."""
OF_THE_WHOLE = ("size", "last_look", "reason", "selected")
"""The records that no endpoint has of its own."""
_TABLES = ("runs", "sums", "examples")


@dataclass
class Results:
    """What a block leaves. `runs` start with an axis of replicates, and the others with one of looks."""

    size: int
    runs: dict[str, Any] = field(default_factory=dict)
    sums: dict[str, Floats] = field(default_factory=dict)
    examples: dict[str, Floats] = field(default_factory=dict)
    moments: Any = None  # Of the metrics, as (block, measure, moment).

    def of(self, trials: slice) -> "Results":
        """With the records of these trials alone."""
        runs = {name: x[trials] for name, x in self.runs.items()}
        return replace(self, size=len(range(self.size)[trials]), runs=runs)

    def put(self, rows: Ints | slice, **columns: Any) -> None:
        for name, values in columns.items():
            if name not in self.runs:
                self.runs[name] = np.zeros((self.size, *values.shape[1:]), values.dtype)
            self.runs[name][rows] = values

    def with_parts(self, parts: "list[Results]") -> "Results":
        """A master protocol's holds those of its substudies too, under names that begin with their place."""
        for place, part in enumerate(parts):
            for table in _TABLES:
                getattr(self, table).update(
                    {f"{place}/{name}": x for name, x in getattr(part, table).items()}
                )
        return self

    def part(self, place: int | str | None) -> "Results":
        """That of one substudy or `endpoint_key`, or with None that of the whole trial."""
        wanted = "" if place is None else str(place)
        tables = (
            {
                name.rpartition("/")[2]: x
                for name, x in getattr(self, table).items()
                if name.rpartition("/")[0] == wanted
            }
            for table in _TABLES
        )
        return Results(self.size, *tables)

    def trace(self, taken: Taken, rows: Ints | None, dates: Floats | None) -> None:
        """One look. The first block gives the `rows` that it holds, of which the first are the examples."""
        (after, look, running, _), data = taken, taken.look.posterior.data
        going, design = ~after.over, data.model.design
        sums: dict[str, Any] = {
            "running": going.sum(),
            "shares": going @ after.shares,
            "squares": going @ after.shares**2,
        }
        held = slice(None) if len(running) == len(going) else running
        for name, counts in zip(REACHED, (data.patients, data.tally.count, data.events), strict=False):
            sums |= {} if counts is None else {name: counts[held].sum()}
        for name, value in (sums | ({} if dates is None else {"date": dates.sum()})).items():
            if name not in self.sums:
                self.sums[name] = np.zeros((design.looks.count, *np.shape(value)))
            self.sums[name][look.number] = value
        if rows is None or not len(shown := running[rows[running] < EXAMPLES]):
            return
        posterior, before = look.posterior.take(shown), look.before.take(shown)
        paths: dict[str, Any] = {"patients": data.patients[shown]}
        paths["shares"] = np.where(going[shown, None], after.shares[shown], np.nan)
        paths |= (
            {"toxicities": data.tally.total[shown]}
            if design.allocation.escalates
            else {"probability": posterior.tested(before)}
        )
        if not posterior.estimand.among_equals:
            paths |= dict(
                zip(EFFECTS, np.moveaxis(posterior.quick_effects(before.control), -1, 0), strict=True)
            )
        for name, values in paths.items():
            if name not in self.examples:
                shape = design.looks.count, min(EXAMPLES, self.size), len(design.arms)
                self.examples[name] = np.full(shape, np.nan)
            self.examples[name][look.number, rows[shown]] = values


def overall_records(state: TrialState, final: InterimPosterior, number: int) -> dict[str, Any]:
    data = final.data
    return {
        "size": data.patients[final.rows].sum(axis=1),
        "outcomes": data.tally.count[final.rows].sum(axis=1).astype(np.int32),
        "outcome_sum": data.tally.total[final.rows].sum(axis=1),
        "last_look": np.full(len(final.rows), number + 1, dtype=np.int16),
        "reason": state.reason.astype(np.int8),
    }


def endpoint_key(endpoint: int, substudy: int | None = None) -> str:
    """What the names of an endpoint's records begin with."""
    return f"{substudy}/" * (substudy is not None) + f"endpoint {endpoint}"


def final_records(
    state: TrialState, final: InterimPosterior, true_values: TrueValues, number: int, determined: bool = True
) -> dict[str, Any]:
    """What every metric is made from, for trials that ended at look `number`."""
    rules, true_values = final.rules, cache(true_values)
    if final.endpoints[0] is final:
        return _records(state, final, true_values, number, determined) | _claims(rules, state, true_values)

    def truth(name: str, quantity: Quantity) -> Floats:
        return true_values(replace(quantity, outcome=name))

    each: dict[str, Any] = {}
    records: dict[str, Any] = {}
    for place, (own, posterior) in enumerate(zip(rules.endpoints, final.endpoints, strict=True)):
        held, values = state.of_endpoint(place), partial(truth, own.name)
        each[own.name] = found = _records(held, posterior, values, number, determined)
        found |= (
            _claims(own, held, values)
            if place in rules.combined.claiming and not rules.allocation.escalates
            else {}
        )
        records |= {
            f"{endpoint_key(place)}/{name}": x for name, x in found.items() if name not in OF_THE_WHOLE
        }
    first = each[rules.name]
    records |= {name: x for name, x in first.items() if name in OF_THE_WHOLE or rules.allocation.escalates}
    records |= {"patients": first["patients"], "dropped": state.dropped} | _claims(rules, state, true_values)
    if rules.utility is not None and rules.utility.of_means:
        records["true_utility"] = rules.utility.value({name: own["truth"] for name, own in each.items()})
        limits = {own.name: own.design for own in rules.endpoints if own.design.stopping.harm}
        records["acceptable"] = np.all(
            [np.ones_like(state.active)]
            + [
                x.sign * (each[name]["truth"] - at_look(x.stopping.harm.limit, -1)) >= -SLACK
                for name, x in limits.items()
            ],
            axis=0,
        )
    return records


def _claims(rules: Any, state: TrialState, true_values: TrueValues) -> dict[str, Any]:
    if rules.allocation.escalates:
        return {}
    false, true = rules.judged(state, true_values)
    return {
        "false_claim": false,
        "true_claim": true,
        "null": ~rules.possible(true_values)[1],
        "declared_superior": state.claims.any(axis=2),
    }


def _records(
    state: TrialState, final: InterimPosterior, true_values: TrueValues, number: int, determined: bool
) -> dict[str, Any]:
    data, model, estimand = final.data, final.data.model, final.estimand
    truth, summary, design = true_values(model.quantity), final.summary(), model.design
    worst, ends = state.labels == WORST, [summary.quantile(0.025), summary.quantile(0.975)]
    records = overall_records(state, final, number) | {
        "patients": data.patients[final.rows].astype(np.int32),
        "dropped": state.dropped,
        "selected": state.selected[:, None] == np.arange(truth.shape[1]),
        "truth": truth if model.summary == model.quantity else true_values(model.summary),
        "estimate": summary.mean(),
        "lower": ends[0],
        "upper": ends[1],
    }
    records |= least_effective.records(final, truth)
    if design.stopping.worst is not None:
        records["declared_worst"] = worst
    if (events := data.events) is not None:
        records["events"] = events[final.rows].astype(np.float32)
    if not estimand.among_equals:
        control = np.full(len(truth), -1 if design.control is None else design.reference)
        effects = final.quick_effects(control, ends if summary is final.marginals else None)
        records |= dict(zip(EFFECTS, np.moveaxis(effects, -1, 0), strict=True))
        known = determined & ~np.isnan(effects[..., 0])
        records["true_effect"] = np.where(known, estimand.true_effects(truth, design.reference), np.nan)
    return records
