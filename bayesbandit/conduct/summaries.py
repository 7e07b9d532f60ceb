"""A trial's records as a status, as tables and as an analysis."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.conduct import flow
from bayesbandit.conduct.committee import Steering
from bayesbandit.conduct.covariates import covariate_names
from bayesbandit.conduct.events import Entry, as_text
from bayesbandit.conduct.forecast import forecast
from bayesbandit.conduct.progress import Progress
from bayesbandit.store import Record, migrations
from bayesbandit.trials.data import PatientData
from bayesbandit.trials.observed import exports, terms
from bayesbandit.trials.observed.analysis import as_recorded
from bayesbandit.trials.observed.measurements import flag_columns, spellings, unclaimed, wide_columns
from bayesbandit.trials.observed.records import covariate_columns
from bayesbandit.trials.rules import Rules


def status(progress: Progress) -> dict[str, Any]:
    lost, now = int(progress.lost.sum()), progress.state
    state = "finished" if progress.finished else "following up" if now.over[0] else "running"
    state = "paused" if progress.paused and state == "running" else state
    due = f"Look {progress.due + 1} is due."
    return {
        "name": progress.design.name,
        "state": state,
        "enrolled": len(progress),
        "largest": progress.design.looks.largest,
        "outcomes": int(progress.resolved.sum()) - lost,
        "pending": int((~progress.resolved).sum()),
        "lost": lost,
        "withdrawn": sum(patient.withdrawal is not None for patient in progress.patients),
        "looks": [
            {
                "look": (found := look.findings)["look"],
                "recorded": look.recorded,
                "patients": sum(found["patients"]),
                "outcomes": sum(found["outcomes"]),
            }
            for look in progress.looks
        ],
        "next": progress.wait() or due,
    } | progress.by_subgroup()


def _minutes(progress: Progress) -> exports.Minutes:
    looks = [look.body() for look in progress.looks]
    last = progress.looks[-1].number if looks else 0
    since = [
        "The design has been amended."
        if entry.kind == "amendment"
        else f"The committee has {entry.change.partition(',')[0]} {entry.subject}."
        for event, entry in progress.history
        if isinstance(event, Steering) and event.number > last
    ]
    periods = np.searchsorted([x.period for x in progress.patients], np.arange(len(looks)), "right").tolist()
    steered = {str(count): standing for count, standing in progress.steered.items()}
    told = status(progress)["next"], progress.schedule.calendar
    return exports.Minutes(looks, *told, steered, list(dict.fromkeys(since[::-1]))[::-1], periods)


def patients(progress: Progress) -> pd.DataFrame:
    data, known, count = progress.design.data, progress.known().known(), len(progress)
    kept = {name: progress.protocol.terms[name] for name in terms.FIELDS if name in progress.protocol.terms}
    rows, rules = [patient.enrolment for patient in progress.patients], progress.rules
    words = {name: list(spellings(rules, own).numbers.values()) for name, own in rules.measures.items()}
    spelled = any(words.values()) and all(
        np.isin(own.value[~np.isnan(own.value)], np.array(words[name], float)).all()
        for name, own in known.measurements.items()
        if words[name]
    )
    names = covariate_columns(progress.rules)
    covariates = {
        names.get(name, name): [row.covariates.get(name) for row in rows]
        for name in covariate_names(progress.rules)
    }
    roles = ("id", "enrolled", "probability", "outcome", "censored", "lost", "at_risk", "follow_up")
    notes = {
        "kit": [as_text(own.enrolment.kit) for own in progress.patients],
        "withdrawal": [own.withdrawal and own.withdrawal.reason for own in progress.patients],
        "enrolled_in_error": [own.mistake and own.mistake.reason for own in progress.patients],
    }
    assigned = progress.columns(data.arm)
    taken = [*(getattr(data, role, None) for role in (*roles, "event")), *covariates, *assigned]
    taken += wide_columns(rules).values()
    column = {role: getattr(data, role, None) or unclaimed(role, taken) for role in roles}
    return pd.DataFrame(
        {
            column["id"]: [row.patient for row in rows],
            column["enrolled"]: [i + 1 if row.time is None else row.time for i, row in enumerate(rows)],
            **assigned,
            column["probability"]: known.assigned.probability[0],
            **covariates,
            **{
                name: cells
                for own in rules.measures.values()
                for name, cells in _measured(progress, own, known, column, spelled).items()
            },
            **(
                {}
                if known.followed is None
                else {column["follow_up"]: pd.Series(known.followed[0]).mask(progress.resolved)}
            ),
            **({column["lost"]: progress.lost} if data.lost or not rules.design.endpoints else {}),
            **{unclaimed(name, taken): reasons for name, reasons in notes.items() if any(reasons)},
            exports.SEQUENCE: range(1, count + 1),
            exports.RECORD: exports.record_cells(kept, _minutes(progress), known, spelled),
        }
    )


def _measured(
    progress: Progress, own: Rules, known: PatientData, usual: dict[str, str], spelled: bool
) -> dict[str, Any]:
    """The columns of one endpoint or visit."""
    rules, seen = progress.rules, known.measurements[own.name]
    data, values, timed = (
        spellings(rules, own),
        pd.Series(seen.value[0]),
        progress.schedule.of(own.name).timed,
    )
    named, shared = usual | flag_columns(rules, own), rules.design.data.lost
    named |= {role: x for role in ("censored", "lost") if (x := getattr(data, role)) and x != shared}
    columns = {wide_columns(rules)[own.name]: values.map(data.spelling) if spelled else values}
    if data.event:
        columns[data.event] = (~seen.censored[0] + 0.0 * values).astype("Int64")
    if not rules.design.composite or own.has_times or data.censored or seen.censored.any():
        columns[named["censored"]] = seen.censored[0]
    recorded = progress.data.measurements[own.name]
    if timed:
        columns[named["at_risk"]] = np.isinf(recorded.ended[0, : len(progress)])
    return columns | (
        {named["lost"]: recorded.lost[0, : len(progress)]} if named["lost"] != usual["lost"] else {}
    )


def log(records: Iterable[Record]) -> pd.DataFrame:
    rows = []
    for record in records:
        row = {"record": record.number, "recorded": record.recorded, "kind": record.kind}
        body = {} if record.kind == migrations.KIND else dict(record.body)
        if "record" in body:
            body = {"corrects": body.pop("record")} | (body.pop("replacement") or {}) | body
        body |= {key: exports.without_places(body[key]) for key in ("standing", "before") if key in body}
        body.pop("terms", None)  # Its fingerprints would overflow a spreadsheet's cell.
        for name, value in body.items():
            row[name] = (
                (json.dumps(value, ensure_ascii=False) if value else None)
                if isinstance(value, dict | list) and name != "shares"
                else value
            )
        rows.append(row)
    return pd.DataFrame(rows, columns=None if rows else ["record", "recorded", "kind"])


def history(progress: Progress) -> pd.DataFrame:
    rows = [(event.number, event.recorded, event.by, *entry) for event, entry in progress.history]
    return pd.DataFrame(rows, columns=["record", "recorded", "by", *Entry._fields])


def analysis(progress: Progress, name: str, began: str, replicates: int | None) -> xr.DataTree:
    if not len(progress):
        raise ValueError("No patient is enrolled yet, so there is nothing to report by arm.")
    records = progress.known()
    records.name = name
    result = as_recorded(progress.protocol.design, progress.rules, records, _minutes(progress), 0)
    if progress.unscheduled:
        result.attrs["unscheduled"] = json.dumps({own.number: own.findings for own in progress.unscheduled})
    if replicates != 0 and not progress.finished:
        try:
            result["forecast"] = xr.DataTree(flow.group(forecast(progress, began, replicates, 0)))
        except ValueError as error:  # A flat prior, say, predicts nothing. The rest of the report stands.
            result.attrs["no_forecast"] = str(error)
    return flow.with_conduct(result, progress, history(progress), began)
