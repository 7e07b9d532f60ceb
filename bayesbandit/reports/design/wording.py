"""A design and its scenarios in plain sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesbandit.reports.design.priors import stock_model
from bayesbandit.reports.toolkit.formatting import counted, listing
from bayesbandit.trials.decisions.sources import family_parameters
from bayesbandit.trials.designs.design import Design, unstated_scales
from bayesbandit.trials.designs.fields import interim_and_final
from bayesbandit.trials.designs.scenarios import Scenario


def plain(value: Any) -> str:
    """A setting as it was typed, with lists and tables in words."""
    if isinstance(value, dict):
        return ", ".join(
            f"{key} ({plain(x)})" if isinstance(x, list | dict) else f"{key} {plain(x)}"
            for key, x in value.items()
        )
    if isinstance(value, list):
        return ", ".join(f"({plain(x)})" if isinstance(x, list) else plain(x) for x in value)
    return f"{value:,.8g}" if isinstance(value, int | float) and not isinstance(value, bool) else str(value)


def _series(values: list[Any]) -> str:
    texts = list(map(plain, values))
    if len(values) > 6 and np.ptp(np.diff(values)) < 1e-9 * abs(values[1] - values[0]):
        return f"{texts[0]}, {texts[1]}, ... {texts[-1]}"
    return listing(texts, 30)


def threshold(setting: Any) -> str:
    if not isinstance(setting, list) or len(set(setting)) == 1:
        return plain(setting[0] if isinstance(setting, list) else setting)
    if len(setting) > 2 and (ends := interim_and_final(setting)):
        return f"{plain(ends[1])} at the last look ({plain(ends[0])} at those before it)"
    return f"{_series(setting)} (look by look)"


def _bar(setting: Any) -> str:
    """A threshold of superiority, which 1 switches off."""
    ends = interim_and_final(setting)
    return (
        f"{plain(ends[1])}, at the last look only" if ends and ends[0] == 1 != ends[1] else threshold(setting)
    )


def sentences(design: Design) -> dict[str, list[str]]:
    """Under the headings Arms, Model, Looks, Allocation and Decisions."""
    topics = {
        "Arms": _arms,
        "Model": _model,
        "Looks": _looks,
        "Allocation": _allocation,
        "Decisions": _decisions,
    }
    return {heading: list(filter(None, words(design))) for heading, words in topics.items()}


def _arms(design: Design) -> Iterator[str]:
    others = [arm for arm in design.arms if arm != design.control]
    if design.control is None:
        yield f"The trial compares {counted(len(others), 'arm')}, {listing(others, 100)}, with no control."
    else:
        yield f"The trial compares {listing(others, 100)} with the control, {design.control}."
    yield f"A {design.better} mean outcome is better."
    if design.platform:
        yield from (f"{arm} opens at look {look}." for arm, look in design.platform.opens.items())
        if design.platform.controls == "concurrent":
            yield "An arm is compared with the control on the patients enrolled since both were open."
        else:
            yield "An arm is compared with all controls, even those enrolled before it opened."


def _model(design: Design) -> Iterator[str]:
    model = design.model
    if missing := unstated_scales(model):
        yield f"Each arm has the stock model {model.family}, with {listing(missing)} still to be set."
    elif model.family:
        yield from stock_model(model.family, family_parameters(design), plain)
    else:
        named = isinstance(model.source, str) and ".py:" in model.source
        yield f"Outcomes are analysed with {f'the PyMC model {model.source}' if named else 'a PyMC model'}."
    if model.scaled:
        yield f"The design does not state {listing(model.scaled)}, which the prior takes from the plan."
    if model.time:
        yield f"The model's feature {model.time} runs from 0 at the first patient to 1 at the last."


def _looks(design: Design) -> Iterator[str]:
    looks, times = design.looks, _series(design.looks.schedule)
    when = {
        "outcomes": f"when {times} patients have an outcome",
        "dates": f"at dates {times}",
        "events": f"after {times} events",
    }
    yield f"There {'is one look' if looks.count == 1 else f'are {looks.count:,} looks'}, {when[looks.by]}."
    if looks.randomised and looks.randomised != looks.outcomes:
        yield f"By then {_series(looks.randomised)} have been randomised."
    yield f"The trial has at most {looks.largest:,} patients. Final estimates use all who were randomised."


def _allocation(design: Design) -> Iterator[str]:
    plan = design.allocation
    tempered = "" if plan.power == 1 else f", raised to the power {threshold(plan.power)}"
    gittins = f"those that the Gittins rule (discount {plan.discount:g}) expects to give until the next look"
    target = "its standard deviation (Neyman)" if plan.target == "neyman" else "the root of its success rate"
    shares = {
        "thompson": f"follow each arm's posterior probability of being the best{tempered}",
        "flgi": f"are {gittins}",
        "controlled_flgi": f"are {gittins}, except that the control keeps an equal share",
        "crdp": f"give the arm that dynamic programming favours a chance of {plan.randomisation:g}",
        "play_the_winner": f"follow a play-the-winner urn that starts with {plan.urn:g} of each arm",
        "dbcd": (
            f"steer each arm towards a share in proportion to {target}, by a biased coin of strength "
            f"{plan.gamma:g}"
        ),
        "policy": f"follow the policy {plan.policy}{f' with {plain(plan.options)}' if plan.options else ''}",
    }
    apart = ", apart from the control's" if plan.control_share not in (None, "match") else ""
    if plan.adaptive:
        yield f"Patients are randomised in equal shares until the first look{apart}."
        yield f"From each look on, the shares {shares[plan.rule]}."
    elif plan.ratios:
        yield f"Patients are randomised in the fixed ratio {' : '.join(map(plain, plan.ratios))}."
    else:
        yield f"Patients are randomised in equal shares{apart} among the arms still open."
    if plan.block:
        within = f" within each stratum of {listing(plan.strata)}" if plan.strata else ""
        yield f"Assignments come in permuted blocks of {plan.block}{within}."
    if plan.control_share == "match":
        yield "The control has the weight of the most favoured other arm."
    elif plan.control_share == "sqrt":
        yield "With k other arms open, the control's share is fixed at √k / (√k + k)."
    elif plan.control_share:
        yield f"The control's share is fixed at {100 * plan.control_share:g}%."
    limits = [f"less than {100 * plan.floor:g}%"] * (plan.floor > 0) + [f"more than {100 * plan.cap:g}%"] * (
        plan.cap < 1
    )
    if limits:
        yield f"No {'other ' * bool(apart)}open arm gets {' or '.join(limits)} of new patients."


def _decisions(design: Design) -> Iterator[str]:
    stopping = design.stopping
    rules = list(_without_control(design) if design.control is None else _with_control(design))
    if predictive := stopping.predictive:
        test = "the predictive probability of passing the last look's test"
        if predictive.success is not None:
            rules.append(
                f"Enrolment closes if {test} with the patients so far exceeds "
                f"{threshold(predictive.success)}."
            )
        if predictive.futility is not None:
            rules.append(
                f"The trial stops for futility if {test} at full size is below "
                f"{threshold(predictive.futility)}."
            )
    if stopping.keep:
        rules.append(
            f"Only the likeliest best arms go on, at most {threshold(stopping.keep)} besides any control."
        )
    if stopping.rule is not None:
        rules.append("A rule of the design's own, written in Python, may label arms too.")
    yield from rules or ["There is no stopping rule, so every trial runs to its last look."]
    if stopping.select != "winner":
        choices = {"best": "the open arm most likely to be best", "control": "the control"}
        choice = choices.get(str(stopping.select), f"the first open arm of {plain(stopping.select)}")
        yield f"A trial with no winner selects {choice}."


def _without_control(design: Design) -> Iterator[str]:
    stopping = design.stopping
    if stopping.inferiority is not None:
        yield (
            "An arm is dropped if its probability of being the best is below "
            f"{threshold(stopping.inferiority)}."
        )
        yield "An arm that outlasts all others wins."
    if stopping.superiority is not None:
        yield (
            "An arm wins, and the trial stops, if its probability of being the best exceeds "
            f"{_bar(stopping.superiority)}."
        )
    if rule := stopping.equivalence:
        yield (
            f"The trial stops for equivalence if the probability that all open arms lie within "
            f"{threshold(rule.margin)} of each other exceeds {threshold(rule.probability)}."
        )


def beating(design: Design, margin: Any = None) -> str:
    """What an arm does when a claim about it is true."""
    margin = design.stopping.claim_margin if margin is None else margin
    if margin == design.stopping.no_effect:
        return "is better than the control"
    if design.stopping.scale == "ratio":
        return f"has a mean {'above' if design.sign > 0 else 'below'} {threshold(margin)} times the control's"
    if not isinstance(margin, list) and margin < 0:
        return f"is not worse than the control by {plain(-margin)} or more"
    return f"beats the control by more than {threshold(margin)}"


def _with_control(design: Design) -> Iterator[str]:
    stopping = design.stopping
    if stopping.superiority is not None:
        yield (
            f"An arm is declared {claim(design)} if the probability that it {beating(design)} exceeds "
            f"{_bar(stopping.superiority)}."
        )
        yield {
            "stop": "The trial then stops.",
            "continue": "It then graduates, and the other arms go on.",
            "promote": (
                "The likeliest best of such arms then replaces the control, and wins if it outlasts the rest."
            ),
        }[stopping.on_superiority]
    if stopping.inferiority is not None:
        yield (
            f"An arm is dropped as inferior if the probability that it {beating(design)} is below "
            f"{threshold(stopping.inferiority)}."
        )
    if rule := stopping.equivalence:
        within = f"{'a factor of ' * (stopping.scale == 'ratio')}{threshold(rule.margin)}"
        yield (
            f"An arm is dropped as equivalent if the probability that it lies within {within} of the control "
            f"exceeds {threshold(rule.probability)}."
        )
    if futility := stopping.futility:
        least = np.round(1 - np.array(futility.probability), 12).tolist()
        yield (
            f"An arm is dropped as futile if the probability that it {beating(design, futility.margin)} "
            "is below "
            f"{threshold(least)}."
        )


def claim(design: Design) -> str:
    lenient = (
        design.sign * (design.stopping.claim_margin - 1)
        if design.stopping.scale == "ratio"
        else design.stopping.claim_margin
    )
    return "non-inferior" if lenient < 0 else "superior"


def circumstances(scenario: Scenario) -> str:
    """All that a scenario says besides fixed means."""
    keys = scenario.given()
    if scenario.fixed_means and not scenario.same_as:
        del keys["means"]
    words = {"same_as": "every arm as", "follow_up": "follow-up", "sds": "standard deviation"}
    return "; ".join(f"{words.get(key, key)} {plain(value)}" for key, value in keys.items())
