"""What is always shown beside a design: equal allocation, and scenarios in which any claim is false."""

import statistics
from contextlib import suppress
from typing import Any

from bayesbandit.trials.allocation import Allocation
from bayesbandit.trials.design.endpoints import correlations
from bayesbandit.trials.interface import Design
from bayesbandit.trials.master.rules import MasterRules, rules_for
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.engine import Trial
from bayesbandit.trials.simulation.master import trial_of
from bayesbandit.trials.simulation.mixed_nulls import MixedNulls
from bayesbandit.trials.simulation.nulls import Nulls, on_margin, possible_claims
from bayesbandit.trials.simulation.partial_nulls import PartialNulls

EQUAL, NO_VISITS = "equal allocation", "no early visits"


def with_equal_allocation(design: Design) -> dict[str, Design]:
    """The design, and the same with equal allocation: no control share, floor or cap. Both by label."""
    label = f"{EQUAL} (as written)" if design.name == EQUAL else design.name
    each = [own.design for own in design.substudies] or [design]
    if all(dict(own.allocation) == dict(Allocation()) for own in each):
        return {label: design, EQUAL: design}
    domains = {name: own.given() | {"allocation": None} for name, own in (design.domains or {}).items()}
    return {label: design, EQUAL: design.replace(allocation={"rule": "equal"}, domains=domains or None)}


def with_mixed_nulls(design: Design, drift: bool) -> Design:
    """A master protocol with any null that it lacks: no effect, that under `drift`, and a mixed one."""
    if not design.scenarios:
        return design
    rules, scenarios = MasterRules(design), design.given()["scenarios"]
    try:
        nulls = MixedNulls(rules)
    except ValueError:  # The first scenario is given by parameters.
        return design
    steady = [name for name, own in design.scenarios.items() if not own.drift]
    working = [_working(rules, name) for name in steady]
    first, last = {} if any(not any(own) for own in working) else {"no_effect": nulls.at()}, {}
    if len(nulls.each) > 1 and all(all(own) or not any(own) for own in working):
        mixed = [keys for name, keys in nulls.grid().items() if name.startswith("planned effect in")]
        last = {"mixed_null": mixed[-1]} if mixed else {}
    if drift and design.changes_with_time and len(steady) == len(scenarios) and (keys := nulls.drifting()):
        last["no_effect_with_drift"] = keys
    return _with_added(design, nulls, scenarios, first, last)


def with_partial_nulls(design: Design, drift: bool) -> Design:
    """A design with endpoints or visits, with no effect on any; on each in turn; on all but the visits; and
    under `drift`.
    """
    if not design.scenarios:
        return design
    rules, scenarios = rules_for(design), design.given()["scenarios"]
    try:
        nulls = PartialNulls(rules)
    except ValueError:  # A master protocol's first scenario is given by parameters.
        return design
    works = {
        name: {x for x in nulls.tested if possible_claims(trial_of(rules.measures[x], name))[1]}
        for name, own in design.scenarios.items()
    }
    first, last = {} if not all(works.values()) else {"no_effect": nulls.at()}, {}
    for name in nulls.tested if len(nulls.tested) > 1 else ():
        beside = nulls.worst_beside(name)
        if beside.keys() & set(nulls.tested):
            last[f"no_effect_on_{name}"] = nulls.joined(beside)
    if any(own.is_visit for own in rules.measures.values()):
        for name in [name for name, own in works.items() if own][:1]:
            last["effect_on_visits_only"] = nulls.joined({}, name)
    steady = not any(map(design.drifting, design.scenarios))
    if drift and steady and design.changes_with_time and (keys := nulls.drifting()):
        last["no_effect_with_drift"] = keys
    last = {name: keys for name, keys in last.items() if keys not in (*first.values(), *scenarios.values())}
    return _with_added(design, nulls, scenarios, first, last)


def _with_added(design: Design, nulls: Any, scenarios: dict[str, Any], *added: dict[str, Any]) -> Design:
    first, last = (
        {name + "_added" * (name in scenarios): keys for name, keys in own.items() if nulls.usable(keys)}
        for own in added
    )
    return design.replace(scenarios=first | scenarios | last)


def without_visits(design: Design) -> Design | None:
    """The same design on final outcomes alone, if each of its visits has the stock model."""
    keys = design.given()
    for name, own in (design.endpoint_designs or {"": design}).items():
        if own.role and own.role.visits:
            if own.model.family != "early_visit":
                return None
            binary = own.model.parameters.get("final", "binary") == "binary"
            (keys["endpoints"][name] if name else keys)["model"] = {
                "family": "beta_bernoulli" if binary else "normal"
            }
    if len(design.measures) <= len(design.endpoints or [None]) or (
        design.endpoints and keys.get("model", {}).get("visits")
    ):
        return None
    count = len(design.endpoints or [None])
    for name, scenario in keys.get("scenarios", {}).items():
        matrix = correlations(
            "", design.scenarios[name].correlation, [x.role.name for x in design.measures if x.role]
        )
        scenario |= {
            "visits": None,
            "correlation": matrix[:count, :count].tolist() if design.endpoints else None,
        }
    data = {key: x for key, x in keys.get("data", {}).items() if key not in ("visit", "visits")}
    with suppress(ValueError):  # A scenario gives the model's own parameters.
        twin = design.replace(**keys | {"data": data})
        twin.check()
        return twin
    return None


def _working(rules: MasterRules, name: str) -> list[bool]:
    """Whether a claim could be true in each substudy that compares anything, the unions apart."""
    each = zip(rules.design.substudies, rules.parts, strict=True)
    parts = [part for own, part in each if not (own.union or own.idle)]
    return [name not in part.design.scenarios or possible_claims(Trial(part, name))[1] for part in parts]


def with_nulls(design: Design) -> Design:
    """The design with a scenario of no effect and, if claims have a margin, one on it, where it has none."""
    if not design.scenarios:
        return design
    rules, scenarios = Rules(design), design.given()["scenarios"]
    first = next(iter(design.scenarios.values()))
    place = design.reference
    like_one = first.given() | {"same_as": design.arms[place]}
    added: dict[str, Any] = {}
    trials, estimand = [Trial(rules, name) for name in design.scenarios], rules.estimand
    if design.benchmark is None and not any(trial.null for trial in trials):
        added["no_effect"] = like_one
        if first.effects:
            added["no_effect"] = first.given() | {"effects": [estimand.no_effect] * len(design.arms)}
        elif (means := first.fixed_means) and not {"drift", "cure"} & first.by_arm().keys():
            level = means[place] if design.control else float(f"{statistics.fmean(means):.12g}")
            if rules.quantity.kind == "mean" or not {"sds", "shape"} & first.by_arm().keys():
                added["no_effect"] = first.given() | {"means": [level] * len(design.arms)}
    nulls = Nulls(rules)
    placeable = nulls.needs_placing and (nulls.levels or nulls.base)
    if placeable and not any(on_margin(trial, 1e-9).all() for trial in trials):
        added["on_margin" if estimand.has_margin else "no_effect"] = nulls.at()
    for name, keys in reversed(added.items()):
        while name in scenarios:
            name += "_added"
        try:
            Trial(rules.under(scenarios={name: keys}), name)
        except ValueError:  # The margin lies outside the outcome's range, or the arms' models differ.
            continue
        scenarios = {name: keys} | scenarios
    return design.replace(scenarios=scenarios)
