"""All that a design's report shows: other designs beside it, a test under drift, and its sensitivity."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, cast

import xarray as xr

from bayesbandit.checks import brief, whole_number
from bayesbandit.parallel import blocks
from bayesbandit.trials.calibration.files import rebase
from bayesbandit.trials.calibration.search import calibrate, scaled
from bayesbandit.trials.interface import Design
from bayesbandit.trials.master.rules import rules_for
from bayesbandit.trials.master.unborrowed import NO_BORROWING, without_borrowing
from bayesbandit.trials.reviewing.comparators import (
    EQUAL,
    NO_VISITS,
    with_equal_allocation,
    with_mixed_nulls,
    with_nulls,
    with_partial_nulls,
    without_visits,
)
from bayesbandit.trials.reviewing.conflict import conflict_designs
from bayesbandit.trials.reviewing.sensitivity import computation, prior_sizes, variations
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.engine import Trial
from bayesbandit.trials.simulation.nulls import Nulls, possible_claims
from bayesbandit.trials.simulation.runs import simulate

MOST_DESIGNS = 12


def review(
    design: Design,
    replicates: int | None = None,
    seed: int | None = None,
    *,
    versus: Sequence[Design] = (),
    target: float | None = None,
    levels: Sequence[float] | None = None,
    drift: bool = True,
    sensitivity: bool = True,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: blocks.Folder = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """Run all that a design's report shows: the design and its comparators, with any nulls that it lacks.

    Parameters
    ----------
    design
        The design, under whose scenarios all run. Equal allocation is set beside it.
    versus
        Up to 11 other designs with the same arms, comparator, scale and margin.
    target, levels
        With a `target`, every design is first calibrated to that type I error, as in `calibrate`.
    drift
        Whether to add a null with a time trend, where allocation adapts or arms open late.
    sensitivity
        Whether to vary the background level, the accrual and the prior, on a quarter of the replicates.
    replicates, seed, workers, executor, checkpoint, progress
        As in `bb.trials.simulate`.

    Returns
    -------
    DataTree
        That of `simulate`, with the group `sensitivity` and, with historical controls, `conflict`.
    """
    seed = blocks.resolved_seed(seed, checkpoint)
    if replicates is not None:
        whole_number("replicates", replicates, 1, blocks.MOST_REPLICATES)
    if levels is not None and target is None:
        raise ValueError("levels says where a target must hold. Give a target, or leave levels out.")
    options: dict[str, Any] = {"workers": workers, "executor": executor, "progress": progress}
    options["checkpoint"] = checkpoint
    record: dict[str, Any] = {"drift": bool(drift), "target": target, "factors": {}, "calibrations": {}}
    if target is not None:
        done: dict[int, Any] = {}
        for label, own in lineup(design, versus, {}, drift=False).items():
            if id(own) not in done:
                done[id(own)] = calibrate(own, target, levels=levels, seed=seed, **options)
            record["factors"][label] = done[id(own)].factor
            record["calibrations"][label] = done[id(own)].sentences()[1:]
    designs = lineup(design, versus, record["factors"], drift)
    result = simulate(designs, replicates, seed, **options)
    rules = rules_for(first := next(iter(designs.values())))
    record["added"] = [name for name in first.scenarios if name not in design.scenarios]
    if compares := not design.allocation.escalates:
        record |= {"prior_sizes": prior_sizes(rules), "computation": computation(rules, seed)}
    if compares and sensitivity and (varied := variations(first, rules)):
        record["varied_replicates"] = -(-result["runs"].sizes["replicate"] // 4)
        record["variations"] = {label: topic for label, (topic, _) in varied.items()}
        others = {label: own for label, (_, own) in varied.items()}
        result["sensitivity"] = simulate(others, record["varied_replicates"], seed, **options)[
            "summary"
        ].copy()
    others, levels_tried = conflict_designs(first)
    if others:
        record["conflict"] = levels_tried | {"replicates": -(-result["runs"].sizes["replicate"] // 4)}
        result["conflict"] = simulate(others, record["conflict"]["replicates"], seed, **options)[
            "summary"
        ].copy()
    result.attrs["specification"] = json.dumps(json.loads(result.attrs["specification"]) | {"review": record})
    return result


def lineup(
    design: Design, versus: Sequence[Design], factors: Mapping[str, float], drift: bool
) -> dict[str, Design]:
    """The designs of a review by label, each with its thresholds scaled by any of `factors`."""
    versus = [versus] if isinstance(versus, Design) else list(versus)
    for own in (design, *versus):
        if not isinstance(own, Design):
            raise ValueError(f"Give designs, as from bb.trials.load, not {brief(own)}.")
    if len(versus) >= MOST_DESIGNS:
        raise ValueError(f"versus holds {len(versus)} designs, above the limit of {MOST_DESIGNS - 1}.")
    compares = not design.allocation.escalates  # Finding a dose has no null, and nobody would randomise.
    if compares and design.composite:
        design = with_partial_nulls(design, drift)
    elif compares:
        design = with_mixed_nulls(design, drift) if design.divided else with_nulls(design)
    if (
        compares
        and drift
        and not (design.divided or design.composite)
        and design.scenarios
        and any(map(exposed_to_drift, (design, *versus)))
    ):
        design = _with_drift(design)
    designs = with_equal_allocation(design) if compares else {design.name: design}
    equal = {EQUAL: designs.pop(EQUAL)} if compares else {}
    if design.divided and (alone := without_borrowing(rules_for(design))):
        designs.setdefault(NO_BORROWING, cast(Design, alone.design))
    if compares and (plain := without_visits(design)):
        designs.setdefault(NO_VISITS, plain)
    for other in versus:
        label, count = other.name, 1
        while label in (*designs, EQUAL):
            count += 1
            label = f"{other.name} ({count})"
        designs[label] = _under_scenarios_of(design, other)
    designs |= equal
    # Designs that are one object stay so, and are simulated once.
    twins = {
        id(designs[label]): scaled(designs[label], factor)
        for label, factor in factors.items()
        if label in designs
    }
    return {label: twins.get(id(own), own) for label, own in designs.items()}


def exposed_to_drift(design: Design) -> bool:
    """Whether arms may differ in when their patients enrol, for other reasons than being dropped."""
    return design.changes_with_time


def _with_drift(design: Design) -> Design:
    rules, scenarios, name = Rules(design), design.given()["scenarios"], "no_effect_with_drift"
    for own, scenario in design.scenarios.items():
        if scenario.drift and not possible_claims(Trial(rules, own))[1]:
            return design
    while name in scenarios:
        name += "_added"
    keys = Nulls(rules).drifting()
    return design.replace(scenarios=scenarios | {name: keys}) if keys else design


def _same_question(design: Design, other: Design) -> None:
    def question(own: Design) -> dict[str, Any]:
        estimand = rules_for(own).estimand
        margin = {"stopping.scale": estimand.scale.name, "stopping.margin": estimand.margin}
        return {
            "arms": own.arms,
            "control": own.control,
            "benchmark": own.benchmark,
            "better": own.better,
            "endpoints": list(own.endpoints or ()),
            "allocation.target": own.allocation.target if own.allocation.escalates else None,
        } | margin

    for (key, ours), theirs in zip(question(design).items(), question(other).values(), strict=True):
        if ours != theirs:
            raise ValueError(
                f"{other.name!r} has {key} = {theirs!r}, and {design.name!r} has {ours!r}. Designs set side "
                "by side must ask the same question."
            )


def _under_scenarios_of(design: Design, other: Design) -> Design:
    keys = {"scenarios": design.given().get("scenarios", {})}
    rebase(keys, design.folder, other.folder)

    try:
        twin = other.replace(**keys)
        twin.check()
    except ValueError as error:
        _same_question(design, other)
        raise ValueError(f"{other.name!r} cannot run the scenarios of {design.name!r}: {error}") from None
    _same_question(design, twin)
    return twin
