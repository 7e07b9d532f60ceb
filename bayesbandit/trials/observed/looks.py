"""Looks at real patients: one at a time, or all that a data file has passed, in order of enrolment."""

from typing import Any

import numpy as np

from bayesbandit.kernels.random import Random
from bayesbandit.trials.decisions.evidence import Evidence
from bayesbandit.trials.decisions.rules import Rules
from bayesbandit.trials.decisions.standing import LABELS, REASONS, Standing
from bayesbandit.trials.designs.design import Design
from bayesbandit.trials.observed.records import Records

_LEAST_PREDICTIVE_DRAWS, _LEAST_REFITS = 20_000, 2000


def careful_rules(design: Design) -> Rules:
    """One real look can afford far more predictive draws than each simulated one."""
    if predictive := design.stopping.predictive:
        draws = max(
            predictive.draws, _LEAST_REFITS if Rules(design).predicts_by_refits else _LEAST_PREDICTIVE_DRAWS
        )
        design = design.changed(stopping={"predictive": predictive.given() | {"draws": draws}})
    return Rules(design)


def decision_of(design: Design, standing: Standing, number: int | None) -> dict[str, Any]:
    def name(arm: int) -> str | None:
        return design.arms[arm] if arm >= 0 else None

    return {
        "look": None if number is None else number + 1,
        "over": bool(standing.over[0]),
        "closed": bool(standing.closed[0]),
        "reason": REASONS[standing.reason[0]],
        "labels": {
            arm: LABELS[label] for arm, label in zip(design.arms, standing.labels[0], strict=True) if label
        },
        "declared_superior": [name(arm) for arm in np.flatnonzero(standing.claims[0].any(axis=1)).tolist()],
        "control": name(standing.control[0]),
        "selected": name(standing.selected[0]),
    }


def standing_record(standing: Standing) -> dict[str, Any]:
    """A real trial's, as JSON."""
    kept = {name: values[0].tolist() for name, values in vars(standing).items()}
    return kept | {"labels": [LABELS[x] for x in kept["labels"]], "reason": REASONS[kept["reason"]]}


def standing_from(rules: Rules, record: dict[str, Any]) -> Standing:
    standing = rules.start()
    for name in ("active", "claims", "control", "over", "closed", "selected", "shares"):
        getattr(standing, name)[0] = record[name]
    standing.labels[0] = list(map(LABELS.index, record["labels"]))
    standing.reason[0] = REASONS.index(record["reason"])
    standing.places = np.array(record["places"], dtype=np.int64).reshape(1, -1, len(rules.arms))
    return standing


def apply_look(
    rules: Rules, standing: Standing, number: int, evidence: Evidence, rng: Random
) -> dict[str, Any]:
    """Apply look `number` to `standing`, or the last if enrolment has closed. Gives what it saw and did."""
    design, knowledge, chances = rules.design, evidence.knowledge, evidence.tested(standing)
    predicted = {}
    if standing.closed[0]:
        rules.conclude(standing, evidence, rng)
    else:
        predicted = rules.look(standing, number, evidence, rng)
    return decision_of(design, standing, number) | {
        "patients": knowledge.patients[0].tolist(),
        "outcomes": knowledge.tally.count[0].astype(int).tolist(),
        "totals": knowledge.tally.total[0].tolist(),
        "probabilities": [None if np.isnan(p) else p for p in chances[0].tolist()],
        "predicted": {name: float(chance[0]) for name, chance in predicted.items()},
    }


def replayed_looks(
    rules: Rules, records: Records, count: int, seed: int
) -> tuple[list[dict[str, Any]], list[Standing]]:
    """The first `count` looks by outcomes, or those up to a stop, and where the trial stood after each.

    A look is `followed` if no later patient had an arm that it dropped. It is `tied` if its last patient
    and the next were enrolled at the same time, so that the order of the rows decided between them.
    """
    looks, standing, ledger = rules.design.looks, rules.start(), records.ledger
    taken, standings = [], []
    for number, size in enumerate(looks.schedule[:count]):
        if size > len(records) or standing.over[0]:
            break
        known = records.first(looks.planned[number], np.arange(len(records)) < size)
        rng = Random(np.random.SeedSequence(seed, spawn_key=(number,)))
        look = apply_look(rules, standing, number, known.evidence(rules, rng), rng)
        look["followed"] = not standing.labels[0, ledger.arm[0, len(known) :]].any()
        look["tied"] = bool(size < len(records) and ledger.entry[0, size - 1] == ledger.entry[0, size])
        taken.append(look)
        standings.append(standing.copy())
    return taken, standings
