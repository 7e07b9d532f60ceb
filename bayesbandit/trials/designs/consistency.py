"""The checks that span a design's tables, and need no model."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandit.checks import brief, suggestion
from bayesbandit.trials.designs.fields import MOST_ARMS, at_look
from bayesbandit.trials.designs.scenarios import MOST_SDS, Scenario, levels

if TYPE_CHECKING:
    from bayesbandit.trials.designs.design import Design

SLACK = 2.5e-8
"""How far a probability must pass a threshold, so that quadrature never decides an exact tie."""

_MOST_STRATA = 1000


def check_design(design: "Design") -> None:
    if not 2 <= len(design.arms) <= MOST_ARMS:
        raise ValueError(f"arms must name from 2 to {MOST_ARMS} arms, not {len(design.arms)}.")
    for place, arm in enumerate(design.arms):
        if arm in design.arms[:place]:
            raise ValueError(f"arms names {arm!r} twice. Give each arm its own name.")
    if design.control is None:
        _without_control(design)
    else:
        design.arm_number(design.control, "control")
    _stopping(design)
    _platform(design)
    _allocation(design)
    for name, scenario in design.scenarios.items():
        _scenario(design, f"scenarios.{name}", scenario)
    _length("model.noise_sd", design.model.parameters.get("noise_sd"), len(design.arms), "arm")


def _length(key: str, values: Any, count: int, each: str) -> None:
    if isinstance(values, list) and len(values) != count:
        raise ValueError(f"{key} has {len(values)} values, but there are {count} {each}s. Give one for each.")


def _without_control(design: "Design") -> None:
    stopping, allocation = design.stopping, design.allocation
    needs = {
        "stopping.futility": stopping.futility,
        "stopping.on_superiority": stopping.on_superiority != "stop",
        "stopping.margin": stopping.margin is not None,
        "stopping.scale": stopping.scale == "ratio",
        "stopping.select": stopping.select == "control",
        "allocation.control_share": allocation.control_share,
        'allocation.rule = "controlled_flgi"': allocation.rule == "controlled_flgi",
        "platform": design.platform,
        "inference.rerandomisations": design.inference.rerandomisations,
    }
    for key, used in needs.items():
        if used:
            raise ValueError(f'{key} needs a control. Add control = "{design.arms[0]}", or remove it.')
    count = len(design.arms)
    if (highest := np.max(stopping.inferiority or 0)) > 1 / count + SLACK:
        raise ValueError(
            f"stopping.inferiority is {highest:g}, which all {count} arms could be below at once. With no "
            f"control, keep it at most 1/{count}."
        )
    if np.min(stopping.keep or 2) < 2:
        raise ValueError(
            'stopping.keep must be at least 2 with no control. To pick one, set select = "best".'
        )


def _stopping(design: "Design") -> None:
    stopping, looks = design.stopping, design.looks.count
    for key, values in stopping.by_look().items():
        _length(f"stopping.{key}", values, looks, "look")
    if stopping.superiority is not None and stopping.inferiority is not None:
        for look in range(looks):
            high, low = at_look(stopping.superiority, look), at_look(stopping.inferiority, look)
            if low > high:
                raise ValueError(
                    f"stopping.inferiority is {low:g} at look {look + 1}, above superiority ({high:g}). "
                    "It is the low threshold, such as 0.01."
                )
    if stopping.scale == "ratio":
        margins: dict[str, Any] = {"margin": stopping.margin} | stopping.by_look()
        for key, least in (("margin", 0), ("futility.margin", 0), ("equivalence.margin", 1)):
            if margins.get(key) is not None and np.min(margins[key]) <= least:
                raise ValueError(
                    f"stopping.{key} is a ratio, so it must be above {least}, not {margins[key]}."
                )
    for arm in stopping.select if isinstance(stopping.select, list) else ():
        design.arm_number(arm, "stopping.select")
    if stopping.predictive:
        if stopping.superiority is None:
            raise ValueError("stopping.predictive needs superiority, whose last value is the test to pass.")
        if len({scenario.follow_up for scenario in design.scenarios.values()}) > 1:
            raise ValueError(
                "stopping.predictive censors times at follow_up. Give all scenarios the same follow_up."
            )
        if (design.data.censored or design.data.event) and not design.looks.outcomes:
            raise ValueError(
                "stopping.predictive needs looks.outcomes where times are censored. Use futility."
            )
        if design.platform:
            raise ValueError("stopping.predictive cannot be used with arms that open late. Remove one.")
    rerandomisations, level = design.inference.rerandomisations, design.inference.level
    if rerandomisations and (rerandomisations + 1) * level < 1 - SLACK:
        raise ValueError(
            f"inference.rerandomisations is {rerandomisations}, too few to ever reject at level {level:g}."
        )


def _platform(design: "Design") -> None:
    for arm, look in design.platform.opens.items() if design.platform else ():
        design.arm_number(arm, "platform.opens")
        if arm == design.control or look >= design.looks.count:
            raise ValueError(
                f"platform.opens cannot open {arm!r} at look {look}: the control is there from the start, "
                f"and other arms open before the last look ({design.looks.count})."
            )
    if design.openings.count(0) < 2:
        raise ValueError("platform.opens leaves the control alone at the start. Open another arm with it.")


def _allocation(design: "Design") -> None:
    allocation, count, looks = design.allocation, len(design.arms), design.looks
    _length("allocation.power", allocation.power, looks.count, "look")
    _length("allocation.ratios", allocation.ratios, count, "arm")
    for arms in {count, design.openings.count(0)}:
        fixed = allocation.control_share
        if fixed == "sqrt" or allocation.rule == "controlled_flgi":
            fixed = 1 / (1 + math.sqrt(arms - 1)) if fixed == "sqrt" else 1 / arms
        free, room = (arms - 1, 1 - fixed) if isinstance(fixed, float) else (arms, 1.0)
        left = f"{free} arm{'s share' if free > 1 else ' has'} {room:.4g} of the patients"
        if allocation.floor * free > room + SLACK:
            most = math.floor(room / free * 1e4 + 1e-6) / 1e4
            raise ValueError(f"allocation.floor is {allocation.floor:g}, but {left}. Use {most:g} or less.")
        if allocation.cap * free < room - SLACK:
            least = math.ceil(room / free * 1e4 - 1e-6) / 1e4
            raise ValueError(f"allocation.cap is {allocation.cap:g}, but {left}. Use {least:g} or more.")
    if allocation.block:
        ratios = np.array(allocation.ratios or [1] * count)
        places = allocation.block * ratios / ratios.sum()
        if not np.allclose(places, np.rint(places), rtol=1e-9, atol=0):
            raise ValueError(
                f"allocation.block is {allocation.block}, which does not divide among the arms as "
                f"{':'.join(f'{ratio:g}' for ratio in ratios)}. Use a multiple of their sum."
            )
    if allocation.rule == "crdp" and (count != 2 or looks.planned != list(range(1, looks.count + 1))):
        raise ValueError(
            'allocation.rule = "crdp" plans for two arms and a look after every patient. Write '
            f"outcomes = {{ every = 1, to = {looks.largest} }}, with no randomised."
        )


def _scenario(design: "Design", key: str, scenario: Scenario) -> None:
    by_arm = {name: getattr(scenario, name) for name in ("means", "sds", "shape", "probabilities", "drift")}
    for name, values in (by_arm | {"resample.arms": scenario.resample and scenario.resample.arms}).items():
        _length(f"{key}.{name}", values, len(design.arms), "arm")
    mu = design.model.parameters.get("mu")
    if scenario.sds and isinstance(mu, int | float) and abs(mu) > MOST_SDS * np.max(scenario.sds):
        raise ValueError(f"model.mu is {mu:g}, over {MOST_SDS:g} of {key}.sds from 0. Put it near the means.")
    if scenario.same_as is not None:
        design.arm_number(scenario.same_as, f"{key}.same_as")
    if not design.looks.outcomes and scenario.accrual is None:
        raise ValueError(f"{key}.accrual is missing, and looks by {design.looks.by} need it.")
    if design.looks.randomised and scenario.delayed:
        raise ValueError(
            f"{key} has a delay, but looks.randomised already says how far outcomes lag. Remove one."
        )
    strata = 1
    for name in design.allocation.strata or ():
        if name not in scenario.covariates:
            hint = suggestion(name, scenario.covariates) if scenario.covariates else "Add it."
            raise ValueError(f"{key}.covariates lacks {name!r}, which allocation.strata names. {hint}")
        if (values := levels(scenario.covariates[name])) is None:
            raise ValueError(
                f"{key}.covariates.{name} makes strata, so it must be bernoulli, categorical or values, not "
                f"{brief(scenario.covariates[name])}."
            )
        strata *= len(values)
    if strata > _MOST_STRATA:
        raise ValueError(f"allocation.strata makes {strata:,} strata, above the limit of {_MOST_STRATA:,}.")
