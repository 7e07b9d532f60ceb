"""A real trial's data file, read by the design's [data] table into a ledger of one replicate."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbandit.beliefs import Feedback, build_belief
from bayesbandit.checks import Bools, Ints
from bayesbandit.kernels.random import Random
from bayesbandit.running.tabular import Rewards, read_outcomes
from bayesbandit.tables import Column, folded, read_table
from bayesbandit.tables.order import is_sorted
from bayesbandit.trials.covariates import check_contexts
from bayesbandit.trials.decisions.evidence import Evidence, Knowledge
from bayesbandit.trials.decisions.ledger import Ledger
from bayesbandit.trials.decisions.rules import Rules
from bayesbandit.trials.designs.sections import Data


@dataclass
class Records:
    """Patients are in order of enrolment: by the `enrolled` column, or else as the rows come."""

    name: str
    ledger: Ledger
    lost: Bools
    rewards: Rewards | None = None  # The outcomes in the order of their file, to name a row at fault.

    def __len__(self) -> int:
        return len(self.lost)

    @property
    def seen(self) -> Ints:
        """The patients who have an outcome."""
        return np.flatnonzero(~np.isnan(self.ledger.outcome[0]))

    def first(self, count: int, known: Bools) -> "Records":
        """A copy of the first `count` patients, of whom all but those `known` are pending."""
        ledger, known = self.ledger.take((slice(None), slice(count))), known[:count]
        ledger.outcome, ledger.censored = np.where(known, ledger.outcome, np.nan), ledger.censored & known
        return Records(self.name, ledger, self.lost[:count] & known)

    def feedback(self, rules: Rules, patients: Ints) -> Feedback:
        zeros = np.zeros_like(patients)
        return replace(self.ledger.feedback(rules, zeros, zeros, patients), decided=None)

    def knowledge(self, rules: Rules, rng: Random) -> Knowledge:
        knowledge, arms = rules.knowledge(1, rng, bool(self.ledger.censored.any())), self.ledger.arm[0]
        knowledge.patients[0] = np.bincount(arms, minlength=len(rules.arms))
        knowledge.lost[0] = np.bincount(arms[self.lost], minlength=len(rules.arms))
        if len(self.seen):
            knowledge.belief.check(self.feedback(rules, self.seen))
            knowledge.add(self.feedback(rules, self.seen), self.ledger.period[0, self.seen])
        return knowledge

    def evidence(self, rules: Rules, rng: Random) -> Evidence:
        """From every outcome, with mean rewards averaged over all patients enrolled."""
        everyone = rules, np.zeros(1, dtype=np.int64), np.array([len(self)])
        try:
            evidence = self.knowledge(rules, rng).refined().evidence(*self.ledger.population(*everyone))
            evidence.roster = self.ledger.roster(*everyone, self.lost | ~np.isnan(self.ledger.outcome))
            return evidence
        except ValueError:
            if self.rewards is not None:
                self.rewards.blame(rules.arms, build_belief(rules.arms, 1, Random(0)))
            raise


def read_records(rules: Rules, source: Any) -> Records:
    design, data = rules.design, rules.design.data
    covariates = covariate_columns(rules)
    strata = (design.allocation.strata or []) if design.inference.rerandomisations else []
    roles = {role: name for role in ("id", "event", "censored") if (name := getattr(data, role))}
    named = [data.arm, data.outcome, data.enrolled, data.lost, data.probability, *roles.values()]
    needed = list(filter(None, [*named, *covariates.values(), *strata]))
    lost = data.lost or unclaimed("lost", needed)
    table = read_table(
        source,
        needed,
        [lost],
        ignore=[*(data.ignore or ()), *(design.allocation.strata or ())],
        decimal=data.decimal,
        dates=data.dates,
        sheet=data.sheet,
    )
    if not len(table):
        raise ValueError(f"{table.name} has no patients. Give a row for each, with the arm and the outcome.")
    entry = table[data.enrolled].times() if data.enrolled else np.arange(float(len(table)))
    ledger = Ledger.blank(
        entry[None], {name: table[column].numbers()[None] for name, column in covariates.items()}
    )
    check_contexts(rules, ledger)
    arms = ledger.arm[0] = table[data.arm].choices(design.arms)
    ledger.outcome[0], ledger.censored[0], _ = read_outcomes(
        table, roles | {"reward": data.outcome}, data.numbers, rules.arms, arms, trial=True
    )
    missing = np.isnan(ledger.outcome[0])
    if not data.enrolled and (use := _use_of_order(rules)) and is_sorted(arms):
        raise ValueError(
            f"{table.name} is sorted by arm, but {use} needs the order of enrolment. Name the column of "
            "dates or numbers that gives it in data.enrolled."
        )
    if data.probability:
        ledger.chance[0] = chances = table[data.probability].numbers(binary=False)
        table[data.probability].refuse(
            (chances <= 0) | (chances > 1), "is not a chance above 0 and at most 1"
        )
    if strata:
        codes = np.column_stack([table[name].categories()[1] for name in strata])
        ledger.strata = np.unique(codes, axis=0, return_inverse=True)[1].reshape(1, -1)
    gone = says_lost(data, table[data.outcome]) | (table[lost].flags() if lost in table else False)
    if rules.kind == "time" and lost in table and not (data.event or data.censored or ledger.censored.any()):
        table[lost].refuse(
            table[lost].flags() & ~missing,
            "marks a patient as lost who has a time, which would count as an event. Name the column of flags "
            "in data.event or data.censored",
        )
    records = Records(table.name, ledger, missing & gone)
    rewards = Rewards(records.feedback(rules, np.arange(len(table))), ~missing, table[data.outcome])
    order = np.argsort(entry, kind="stable")
    records = Records(table.name, ledger.take((slice(None), order)), records.lost[order], rewards)
    # An arm that opens late shows in the data from its first patient on.
    records.ledger.period[0] = np.maximum.accumulate(rules.openings[records.ledger.arm[0]])
    looks, accrues = design.looks, any(scenario.accrual for scenario in design.scenarios.values())
    if data.enrolled and looks.outcomes and (looks.randomised or not accrues):  # The design says when.
        planned = np.searchsorted(looks.planned, np.arange(len(table)), side="right")
        records.ledger.period[0] = np.maximum(records.ledger.period[0], planned)
    return records


def _use_of_order(rules: Rules) -> str | None:
    """The setting, if any, whose result depends on who came before whom."""
    design = rules.design
    uses = {
        "model.time": design.model.time,
        "platform.controls": design.platform and design.platform.controls == "concurrent",
        "inference.rerandomisations": design.inference.rerandomisations,
    }
    return next((key for key, used in uses.items() if used), None)


def unclaimed(role: str, taken: Iterable[str | None]) -> str:
    """The name of a column that the design leaves unnamed: its role's, unless another column has that."""
    others = {folded(name) for name in taken if name}
    while folded(role) in others:
        role += "_"
    return role


def says_lost(data: Data, outcomes: Column) -> Bools:
    if "lost" not in (values := data.values or {}).values():
        return np.zeros(len(outcomes.blank), dtype=bool)
    return outcomes.outcomes({word: meaning == "lost" for word, meaning in values.items()}) == 1


def covariate_columns(rules: Rules) -> dict[str, str]:
    """The column of each feature of the model, other than its time."""
    given, features = (
        rules.design.data.covariates,
        [f for f in rules.features if f != rules.design.model.time],
    )
    if not features and (unused := set(given or ()) - set(rules.design.allocation.strata or ())):
        raise ValueError(
            f"data.covariates names {sorted(unused)}, but the model has none, so nothing would be adjusted. "
            'Use a model that reads them, such as family = "logistic" with features, or remove the key.'
        )
    if not features or given is None or (isinstance(given, list) and set(features) <= set(given)):
        return {name: name for name in features}
    if isinstance(given, dict) and set(given) <= set(features):
        return {name: given.get(name, name) for name in features}
    if isinstance(given, list) and len(given) == len(features):
        return dict(zip(features, given, strict=True))
    raise ValueError(
        f"data.covariates is {given}, but must give a column for each of the features {features}."
    )
