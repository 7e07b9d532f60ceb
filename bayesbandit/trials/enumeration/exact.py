"""Operating characteristics of binary designs of one or two arms, with no Monte Carlo error."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit import progress as display
from bayesbandit.checks import Floats
from bayesbandit.kernels.random import Random
from bayesbandit.outcomes import Binary
from bayesbandit.results.files import provenance
from bayesbandit.trials.design.plan import Plan
from bayesbandit.trials.enumeration.lattice import (
    MOST_PATIENTS,
    NEGLIGIBLE,
    Ending,
    Lattice,
    compared,
    lattice_of,
    states_at,
)
from bayesbandit.trials.master.rules import rules_for
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.engine import Trial
from bayesbandit.trials.simulation.metrics import known, measures, summary_group
from bayesbandit.trials.simulation.nulls import on_the_margin, values_at
from bayesbandit.trials.simulation.results import final_records
from bayesbandit.trials.simulation.runs import chosen_scenarios, specification
from bayesbandit.trials.truths.stated import Means

MOST_WORK = 1.5e9
RATES = np.arange(1, 100) / 100
"""Where the curve of type I error is worked out."""


def work(design: Plan) -> float:
    """About as many as the states that one pass may visit, with margins and long blocks weighted by cost."""
    schedule, stopping = design.looks.schedule, design.stopping
    if len(design.arms) == 1:
        return sum(schedule)
    margins = design.estimand.has_margin + bool(stopping.futility) + bool(stopping.relevance)
    margins += 2 * bool(stopping.equivalence)
    spreading = sum(states_at(size) * (later - size) * later**2 / size for size, later in pairwise(schedule))
    return sum(map(states_at, schedule)) * (1 + 5 * margins) + spreading / 2000


def obstacle(rules: Rules, scenarios: Sequence[str]) -> str | None:
    """Why the recursion cannot serve this design under these scenarios, if it cannot."""
    if (design := rules.design).divided:
        return f"the design has {'subgroups' if design.subgroups else 'domains'}"
    if design.composite:
        return f"the design has {'endpoints' if design.endpoints else 'model.visits'}"
    looks, allocation = design.looks, design.allocation
    reasons: dict[str, Any] = {
        f"arms names {len(design.arms)} arms, not {'two' if design.benchmark is None else 'one'}": (
            len(design.arms) != 1 + (design.benchmark is None)
        ),
        "stopping.scale names a variable of the model": rules.quantity.kind == "variable",
        "model is not a binary outcome with independent Beta priors": (
            not isinstance(rules.outcome, Binary) or not rules.summable
        ),
        f"looks.{looks.by} leaves the number of outcomes at a look to chance": not looks.outcomes,
        "looks.randomised makes outcomes lag": looks.planned != looks.schedule,
        'allocation.rule = "policy" may depend on more than the counts': allocation.rule == "policy",
        "allocation.rule escalates by the latest cohort": allocation.escalates,
        "allocation.block assigns by permuted blocks": allocation.block,
        "allocation balances covariates": allocation.restricted,
        **{f"stopping.{rule.key} {rule.inexact}": rule.inexact for rule in rules.stopping},
        "inference.least_effective rests on draws": design.inference.least_effective is not None,
        "inference needs each patient's record": design.inference.weighted
        or design.inference.rerandomisations,
    }
    for name in scenarios:
        scenario = design.scenarios[name]
        reasons[f"scenarios.{name} does not give fixed means"] = not scenario.planned_means
        for key in ("drift", "delay", "dropout"):
            reasons[f"scenarios.{name}.{key} is set"] = np.any(getattr(scenario, key))
    if found := next((reason for reason, holds in reasons.items() if holds), None):
        return found
    if looks.largest > MOST_PATIENTS:
        return f"looks reaches {looks.largest:,} patients, above the limit of {MOST_PATIENTS}"
    if work(design) > MOST_WORK:
        return f"looks needs the work of {work(design):.1e} states, above the limit of {MOST_WORK:.1e}"
    return None


def refuse_unless_exact(rules: Rules, scenarios: Sequence[str]) -> None:
    if reason := obstacle(rules, scenarios):
        raise ValueError(
            f"This design cannot be worked out exactly: {reason}. That takes one or two arms with a binary "
            "outcome, no lag, and rules that depend only on the counts. Simulate it instead."
        )


def stated_rates(rules: Rules, scenarios: Sequence[str]) -> Floats:
    """(scenario, arm)."""
    truths = [Means(rules, rules.design.scenarios[name]).start(1, Random(0)) for name in scenarios]
    return np.array([truth.table[0, truth.acting] for truth in truths]).reshape(-1, len(rules.arms))


def exact(design: Plan, scenarios: Sequence[str] | None = None, progress: bool | None = None) -> xr.DataTree:
    """The `summary` of a simulation with every mcse 0, and `curve`: type I error by the common rate.

    Where claims have a margin, that rate is the control's and the other arm lies on the margin. For a single
    arm it is the arm's own, wherever a claim would be false.
    """
    rules = rules_for(design)
    names = chosen_scenarios(design, scenarios) if design.scenarios or scenarios is not None else []
    refuse_unless_exact(rules, names)
    for name in names:
        Trial(rules, name)
    if design.benchmark is None:
        nulls = np.array([on_the_margin(rules, rate) for rate in RATES])
        possible = ((nulls >= 0) & (nulls <= 1)).all(axis=1)
    else:
        possible = rules.estimand.possible(values_at(rules, rules.quantity, nulls := RATES[:, None]), 0)[0]
    rates = np.vstack([stated_rates(rules, names), nulls[possible]])
    lattice, truths = lattice_of(rules, rates), values_at(rules, rules.quantity, rates)
    totals: dict[tuple[str, str, str], float] = defaultdict(float)
    with display.bar("Counting every trial", sum(map(states_at, design.looks.schedule)), progress) as advance:
        for ending in lattice.endings(advance):
            for name, own in zip(names, rates, strict=False):
                for metric, arm, part in _contributions(lattice, ending, own):
                    totals[name, metric, arm] += part
    rows = [
        (design.name, name, metric, arm, total**0.5 if metric.endswith("rmse") else total, 0.0)
        for (name, metric, arm), total in sorted(totals.items(), key=lambda item: names.index(item[0][0]))
    ]
    errors = lattice.judged(truths)[0][len(names) :]
    curve = xr.Dataset({"familywise_error": ("rate", errors)}, {"rate": RATES[possible]})
    result = xr.DataTree.from_dict({"summary": summary_group(rows), "curve": curve})
    result.attrs = provenance("exact", None, specification([(design.name, rules)]))
    return result


def _contributions(lattice: Lattice, ending: Ending, rates: Floats) -> list[tuple[str, str, float]]:
    """What these endings add to each metric's expectation; for rmse, to its square."""
    chance = ending.chance(rates)
    if not len(rows := np.flatnonzero(chance > NEGLIGIBLE)):
        return []
    final, chance = lattice.posterior(ending.patients[rows], ending.successes[rows]), chance[rows]
    if lattice.comparison:  # For its quantiles only.
        final.by_period[0] = compared(final.marginals, np.full(len(rows), np.nan))
    rules, state, means = lattice.rules, ending.state.take(rows), np.tile(rates, (len(rows), 1))
    runs = final_records(state, final, lambda quantity: values_at(rules, quantity, means), ending.number)
    runs |= {"closed_early": state.closed} if rules.design.stopping.predictive else {}
    return [
        (metric, arm, float(chance @ values)) for metric, arm, values in known(measures(rules.design, runs))
    ]
