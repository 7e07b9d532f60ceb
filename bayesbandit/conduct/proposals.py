"""A design put forward as an amendment: what differs, whether it can be had, and how it would behave."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.checks import brief
from bayesbandit.conduct import amendments, committee, layouts, patients, thresholds
from bayesbandit.conduct.covariates import read_covariates
from bayesbandit.conduct.loading import patient_ids
from bayesbandit.conduct.log import TrialLog, fresh_progress
from bayesbandit.conduct.progress import Progress
from bayesbandit.conduct.protocol import Protocol, keys_of, opened, pace_of, starting_rules
from bayesbandit.outcomes import Binary, Continuous
from bayesbandit.results.files import versions
from bayesbandit.tables import read_table
from bayesbandit.trials.design.plan import Plan
from bayesbandit.trials.interface import Design
from bayesbandit.trials.observed import terms as t
from bayesbandit.trials.observed.records import covariate_columns
from bayesbandit.trials.reviewing.review import lineup
from bayesbandit.trials.simulation.runs import chosen_scenarios, simulate

AMENDED, OVERRULED = "amended", "futility overruled"


@dataclass
class Proposal:
    """An amendment, from `Study.propose`: its `differences` and `cautions`, as sentences.

    `as_run` is the amended design with the thresholds that past looks really had.
    """

    differences: list[str]
    cautions: list[str]
    as_run: Design
    simulable: bool

    def simulate(self, replicates: int | None = None, seed: int | None = None, **options: Any) -> xr.DataTree:
        """Run the amended design from the first patient on, under its scenarios and any nulls that they lack.

        Parameters
        ----------
        replicates, seed, options
            As in `Design.simulate`.

        Returns
        -------
        DataTree
            Its operating characteristics, also with every non-binding stop overruled.
        """
        designs = {AMENDED: (design := next(iter(lineup(self.as_run, (), {}, drift=True).values())))}
        if (overruled := thresholds.binding_only(design)) is not design:
            designs[OVERRULED] = overruled
        return simulate(designs, replicates, seed, **options)


def proposed(
    log: TrialLog, design: Design, covariates: Any, subgroup: Any
) -> tuple[Proposal, amendments.Amendment, Protocol]:
    """Within the log's `reading` or `writing`. The amendment has no reason yet, and is not recorded."""
    former: Progress = log.state
    committee.refuse_ended(former)
    if (before := _measured(former.design)) != _measured(design):
        raise ValueError(f"endpoints and model.visits cannot be amended. They must stay {brief(before)}.")
    protocol = opened(design, _terms(former, design), former.seed, len(log))
    joins = _joins(former, protocol.design, subgroup)
    layout = layouts.layout_of(former.rules, protocol.rules, joins)
    for refusal in amendments.refusals(former, protocol.rules, layout):
        raise ValueError(refusal)
    if not (
        differences := list(
            t.differences(former.rules, former.protocol.terms, protocol.rules, protocol.terms)
        )
    ):
        raise ValueError("The design does not differ from the one in force in anything that binds the trial.")
    amendment = amendments.Amendment(
        reason="",
        differences=differences,
        terms=protocol.terms,
        former=keys_of(former.protocol.design),
        before=former.state.record(),
        layout=layout,
        reshared=[place for place, part in enumerate(layout) if _reallocates(former, protocol, place, part)],
        covariates=_covariates(former, protocol, covariates) or None,
        joins=joins or None,
        concurrently=_opens_concurrently(former, protocol.design),
    )
    log.advance(progress := fresh_progress(protocol), {})
    amendment.number = len(log)
    progress.apply(amendment)
    progress.state = amendment.planned(progress)[0]
    if passed := amendments.passed_look(progress, former):
        raise ValueError(passed)
    _check_data(progress)
    amendment.settled(progress)
    cautions, as_run = (
        list(_cautions(former, protocol.design)),
        _with_pooled_null(former, thresholds.as_run(former, protocol.design)),
    )
    try:
        as_run.check()
        chosen_scenarios(as_run, None)
    except ValueError as error:
        cautions.append(f"It cannot be simulated, so its type I error is not known. {error}")
        return Proposal(differences, cautions, as_run, False), amendment, protocol
    return Proposal(differences, cautions, as_run, True), amendment, protocol


def _measured(design: Plan) -> list[list[str]]:
    return [list(design.endpoints or ()), [x.role.name for x in design.measures if x.role and x.role.visit]]


def _terms(former: Progress, design: Design) -> dict[str, Any]:
    """What neither design states stays as the trial had it."""
    old, before = former.protocol.terms, former.protocol.given
    late = [name for name in old.get("optional", ()) if name in (design.domains or ())]
    for name, domain in (design.domains or {}).items() if len(former) and former.design.domains else ():
        late += [name] * (name not in (former.design.domains or ()) and domain.levels == domain.arms)
    if len(former) and design.domains and not former.design.domains:
        joined = _joined_domain(former, design)
        late += [name for name, own in design.domains.items() if name != joined and own.levels == own.arms]
    places = dict(zip(former.rules.arms.names, old["arms"], strict=True))
    inherited = old | {"stated": t.stated_keys(before), "optional": late}
    inherited["arms"] = [places.get(arm, old["arms"][-1]) for arm in design.arms] or old["arms"]
    inherited["boundaries"] = thresholds.respent_boundaries(former, design)
    settled = t.as_begun(design, inherited)
    rules = starting_rules(settled, begun=design.model.family == before.model.family)
    if (design.allocation.policy, design.allocation.options) == (
        before.allocation.policy,
        before.allocation.options,
    ):
        t.settle_policy(rules, old)
    same_pace = not design.scenarios and design.looks.by == before.looks.by
    terms = t.terms_of(settled, rules, design) | {"pace": pace_of(rules) | (old["pace"] if same_pace else {})}
    if old["prior"] == t.FORMER_SOURCE and terms["prior"] is None:
        terms["prior"] = t.FORMER_SOURCE
    stated = [
        key
        for key in t.stated_keys(design)
        if key in old.get("stated", ()) or t.held(old, key) != t.held(terms, key)
    ]
    terms |= {"stated": stated, "optional": late, "boundaries": inherited["boundaries"]}
    terms |= {"used": thresholds.used(former), "versions": json.loads(versions())}
    return json.loads(json.dumps(terms))


def _joined_domain(former: Progress, design: Design) -> str:
    for name, domain in (design.domains or {}).items():
        if set(former.design.arms) <= set(domain.arms):
            return name
    raise ValueError(f"One of the domains must go on with the trial's arms, {brief(former.design.arms)}.")


def _joins(former: Progress, design: Design, subgroup: Any) -> dict[str, str]:
    joins, old = {}, former.design
    if design.subgroups and not old.subgroups:
        if subgroup is None and len(former):
            raise ValueError(
                f"Name the subgroup to which all {len(former):,} patients so far belong, and which the trial "
                f"so far becomes: one of {brief(design.subgroups.names)}."
            )
        names = design.subgroups.names
        joins["subgroup"] = names[0] if subgroup is None else committee.chosen("subgroup", subgroup, names)
    elif subgroup is not None:
        raise ValueError("subgroup is for a trial that gains its first subgroups. Leave it out.")
    for key in (key for key in ("subgroups", "domains") if getattr(old, key) and not getattr(design, key)):
        raise ValueError(f"The amended design lacks the {key}. Keep them, and close their arms instead.")
    return joins | ({"domain": _joined_domain(former, design)} if design.domains and not old.domains else {})


def _reallocates(former: Progress, protocol: Protocol, place: int, part: dict[str, Any]) -> bool:
    if part.get("before") != part["arms"]:
        return True
    old, new = former.rules.parts[part["source"]].design, protocol.rules.parts[place].design
    return t.allocation_of(old) != t.allocation_of(new)


def _opens_concurrently(former: Progress, design: Design) -> bool:
    """Whether arms open now, and must not be compared with the controls enrolled since the last look."""
    taken, before = len(former.looks), dict(zip(former.design.arms, former.design.openings, strict=True))
    if not design.platform or design.platform.controls != "concurrent" or not taken:
        return False
    now = [arm for arm, look in design.platform.opens.items() if look == taken and before.get(arm) != taken]
    if not now or all(patient.period < taken for patient in former.patients):
        return False
    if taken in before.values():
        raise ValueError(
            f"platform.opens cannot open {now[0]!r} after look {taken}, where another arm opened before the "
            f"latest patients came: they would not be concurrent with it. Open it after look {taken + 1}."
        )
    return True


def _covariates(former: Progress, protocol: Protocol, source: Any) -> dict[str, dict[str, Any]]:
    """What the amended model reads of the patients so far, and their records lack."""
    rules, data = protocol.rules, protocol.design.data
    lacking = {
        x.id: [name for name in rules.covariates if name not in x.enrolment.covariates]
        for x in former.patients
    }
    names = list({name: 0 for own in lacking.values() for name in own})
    if source is not None and not names:
        raise ValueError(
            "The amended design needs no more covariates of the patients so far. Leave them out."
        )
    if source is not None and not isinstance(source, Mapping):
        columns = {name: x for name, x in covariate_columns(rules).items() if name in names}
        reading: dict[str, Any] = {"decimal": data.decimal, "sheet": data.sheet, "ignore": data.ignore}
        table = read_table(source, [*filter(None, [data.id]), *columns.values()], **reading)
        ids, readers = patient_ids(table, data.id), {x: rules.reader(x).arms.features for x in columns}
        codes = {name: own.read(name, table[columns[name]]) for name, own in readers.items() if own}
        shown = {x: rules.categories[x].labels(y) if x in rules.categories else y for x, y in codes.items()}
        source = dict(zip(ids, pd.DataFrame(shown).to_dict("records"), strict=True))
    given = {patients.enrolled(former, name).id: own for name, own in (source or {}).items()}
    found: dict[str, Any] = {}
    for patient, own in lacking.items():
        values = read_covariates(rules, given.get(patient, {}), former.strata) if own else {}
        if missing := [name for name in own if name not in values]:
            raise ValueError(
                f"The amended model reads {', '.join(missing)}, which {patient} was enrolled without. Give "
                "the covariates of the patients so far: a table with their ids."
            )
        found |= {patient: {name: values[name] for name in own}} if own else {}
    return found


def _check_data(progress: Progress) -> None:
    try:
        if len(progress):
            progress.rules.check_covariates(progress.data.take(np.s_[:, : len(progress)]))
            patients.check_outcomes(progress, [x for own in progress.patients for x in own.outcomes.values()])
    except ValueError as error:
        raise ValueError(f"The amended model cannot take the trial's data so far. {error}") from None


def _cautions(former: Progress, design: Design) -> Iterator[str]:
    added = [arm for arm in design.arms if arm not in former.design.arms] if not former.design.domains else []
    unplanned = [arm for arm in added if design.control and not design.openings[design.arms.index(arm)]]
    if unplanned and len(former) and design.model.time is None:
        fix = f"platform.opens = {{ {json.dumps(unplanned[0])} = {max(len(former.looks), 1)} }}"
        yield (
            f"{unplanned[0]!r} will be compared with every control, including those enrolled before it "
            f"opened, and is simulated as open from the start. For concurrent controls only, set {fix}."
        )
    if former.looks or former.unscheduled:
        yield "The simulated error rates hold only if the amendment was not chosen in view of results by arm."


def _with_pooled_null(former: Progress, design: Design) -> Design:
    """A design with no scenario gets one in which all arms are like the patients so far, taken together."""
    if design.scenarios:
        return design
    outcome, own = former.rules.outcome, former.data.outcome
    values, events = own.value[0, (seen := ~np.isnan(own.value[0]))], (~own.censored[0, seen]).sum()
    mean = (
        (values.sum() + 1) / (len(values) + 2)
        if isinstance(outcome, Binary)
        else values.sum() / max(events, 1)
    )
    scenario = {"baseline": float(f"{mean:.3g}")}
    if isinstance(outcome, Continuous) and len(values) > 1:
        scenario["sds"] = float(f"{values.std(ddof=1):.3g}")
    if not design.looks.outcomes:
        scenario["accrual"] = len(former) / former.latest if former.dated and former.latest else 1.0
    with suppress(ValueError):
        (twin := design.replace(scenarios={"pooled": scenario})).check()
        return twin
    return design
