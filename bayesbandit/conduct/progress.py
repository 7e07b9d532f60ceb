"""A trial as far as its records go, and what its rules call for next."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.conduct.protocol import Pace
from bayesbandit.kernels.random import Random
from bayesbandit.kernels.shares import drawn_arms
from bayesbandit.policies import Agent
from bayesbandit.store import Record, migrations
from bayesbandit.tables import folded
from bayesbandit.trials.decisions.ledger import Ledger, progress_of
from bayesbandit.trials.decisions.rules import Rules
from bayesbandit.trials.decisions.standing import Standing
from bayesbandit.trials.observed.looks import apply_look, standing_from, standing_record
from bayesbandit.trials.observed.records import Records


class Draw(NamedTuple):
    """A patient's arm, the chance of it, a policy's shares for all arms, and the standing that follows."""

    arm: str
    probability: float
    shares: list[float] | None
    standing: Standing


class Progress:
    """Changed only by `apply`. Past decisions are read from their records, and never worked out again."""

    def __init__(self, rules: Rules, pace: Pace, seed: int) -> None:
        self.rules, self.design, self.pace, self.seed = rules, rules.design, pace, seed
        shape = 1, self.design.looks.largest
        names = [name for name in rules.features if name != self.design.model.time]
        self.ledger = Ledger.blank(np.zeros(shape), {name: np.zeros(shape) for name in names})
        self.ledger.strata = np.zeros(shape, dtype=np.int64) if self.design.allocation.strata else None
        self.lost = np.zeros(shape[1], dtype=bool)
        self.standing = rules.start()
        self.enrolments: list[Record] = []
        self.places: dict[str, int] = {}  # Of each patient, by folded id.
        self.looks: list[Record] = []
        self.concluded = False  # Whether enrolment closed early, and the look that follows has been taken.
        self.records = 1
        self._strata: dict[tuple[str, ...], int] = {}
        self._agent: Agent | None = None

    def __len__(self) -> int:
        return len(self.enrolments)

    @property
    def finished(self) -> bool:
        return bool(self.standing.over[0]) and (self.concluded or not self.standing.closed[0])

    @property
    def resolved(self) -> Bools:
        """Who has an outcome, or is lost."""
        return np.isfinite(self.ledger.resolved[0, : len(self)])

    def apply(self, record: Record) -> None:
        """A field or a kind of record that this release does not know raises a TypeError or KeyError."""
        readers: dict[str, Any] = {
            "enrolment": self._enrolled,
            "outcome": self._resolved,
            "look": self._looked,
            migrations.KIND: lambda record, **header: None,
        }
        readers[record.kind](record, **record.body)
        self.records = record.number + 1

    def _enrolled(
        self,
        record: Record,
        patient: str,
        arm: str,
        probability: float,
        covariates: dict[str, Any],
        time: float | None,
        shares: list[float] | None = None,
    ) -> None:
        place, ledger = len(self), self.ledger
        if self.design.allocation.block:
            self.standing = self.assignment(covariates).standing
            stratum = self._strata.setdefault(self._stratum(covariates), len(self._strata))
            if ledger.strata is not None:
                ledger.strata[0, place] = stratum
        ledger.arm[0, place], ledger.chance[0, place] = self.design.arms.index(arm), probability
        ledger.entry[0, place], ledger.period[0, place] = place if time is None else time, len(self.looks)
        for name, column in ledger.covariates.items():
            column[0, place] = covariates[name]
        self.places[folded(patient)] = place
        self.enrolments.append(record)
        if self._agent is not None:
            self._tell(self._agent, place)

    def _resolved(
        self,
        record: Record,
        patient: str,
        outcome: float | None,
        censored: bool,
        lost: bool,
        reason: str | None,
    ) -> None:
        at, ledger = (0, self.places[folded(patient)]), self.ledger
        if censored or np.isfinite(ledger.resolved[at]):
            self._agent = None  # The policy may have learned what is now corrected, or need another belief.
        ledger.outcome[at], ledger.censored[at] = np.nan if outcome is None else outcome, censored
        self.lost[at[1]] = lost
        if outcome is None and not lost:
            ledger.resolved[at] = np.inf
        elif self.pace.timed:
            ledger.resolved[at] = ledger.entry[at] + (outcome or 0.0)
        else:
            ledger.resolved[at] = min(ledger.resolved[at], record.number)

    def _looked(
        self,
        record: Record,
        findings: dict[str, Any],
        standing: dict[str, Any],
        time: Any,
        versions: Any = None,
    ) -> None:
        self.concluded = bool(self.standing.closed[0])
        self.standing = standing_from(self.rules, standing)
        self.looks.append(record)
        if self._agent is not None:
            self._teach(self._agent, len(self.looks) - 1)

    def obstacle(self, time: float | None = None) -> str | None:
        """Why no patient can be enrolled now, if none can."""
        looks, number = self.design.looks, len(self.looks)
        if self.standing.over[0]:
            return f"Enrolment ended at look {number - self.concluded}."
        if len(self) >= looks.largest:
            return f"The trial has all its {looks.largest:,} patients."
        if looks.dates and time is not None and number and time < looks.dates[number - 1]:
            return f"The time {time:g} is before look {number}, which has been taken."
        if (time is not None and time > looks.dates[number]) if looks.dates else self.wait() is None:
            return f"Look {number + 1} is due. Take it before the next patient is enrolled."
        if not self.pace.calendar and len(self) >= looks.planned[number]:
            return f"The design enrols {len(self):,} patients before look {number + 1}. {self.wait()}"
        return None

    def wait(self, time: float | None = None) -> str | None:
        """What the next look still waits for, if anything."""
        looks, number, resolved = self.design.looks, len(self.looks), self.resolved
        if self.finished:
            return "The trial has had its last look."
        if self.standing.closed[0]:
            return _awaiting("The last look", ~resolved, self.enrolments)
        needed, name = looks.schedule[number], f"Look {number + 1}"
        if looks.dates:
            return None if time is not None and time >= needed else f"{name} is due at time {needed:g}."
        if self.pace.calendar:
            have = len(self._milestones())
            all_in = len(self) == looks.largest and resolved.all()
            if have >= needed or all_in:
                return None
            lost = f", counting {self.lost.sum():,} lost" if looks.outcomes and self.lost.any() else ""
            return f"{name} is due at {needed:,} {looks.by}; there are {have:,}{lost}."
        if len(self) < looks.planned[number]:
            return (
                f"{name} is due once {looks.planned[number]:,} patients are enrolled and the first "
                f"{needed:,} have an outcome."
            )
        return _awaiting(name, ~resolved[:needed], self.enrolments)

    def _milestones(self) -> Any:
        """When each outcome or event that counts towards a look came."""
        ledger, counts = self.ledger, self.resolved
        if self.design.looks.events:
            outcome, censored = ledger.outcome[0, : len(self)], ledger.censored[0, : len(self)]
            counts = outcome == 1 if self.rules.kind == "binary" else ~np.isnan(outcome) & ~censored
        return ledger.resolved[0, : len(self)][counts]

    def uniform(self) -> Floats:
        """The next patient's. A hash, so that none gives away another, and no library's stream matters."""
        digest = hashlib.sha256(f"{self.seed}:{len(self)}".encode()).digest()
        return np.array([[(int.from_bytes(digest[:8]) >> 11) / 2**53]])

    def assignment(self, covariates: dict[str, Any]) -> Draw:
        """That of the next patient."""
        place, rules, standing, uniform, shares = (
            len(self),
            self.rules,
            self.standing.copy(),
            self.uniform(),
            None,
        )
        if rules.policy is None:
            stratum = self._strata.get(self._stratum(covariates), len(self._strata))
            arms, chances = rules.assign(standing, uniform, np.array([[stratum]]))
        else:
            now = {self.design.model.time: progress_of(rules, np.array(place))} | covariates
            context = np.array([[now[name] for name in rules.features]], float) if rules.features else None
            shares = rules.policy_shares(standing, self.policy_agent(), context, burn_in=not self.looks)
            arms, chances = drawn_arms(shares, uniform)
        told = None if shares is None else shares[0].tolist()
        return Draw(self.design.arms[arms.item()], chances.item(), told, standing)

    def _stratum(self, covariates: dict[str, Any]) -> tuple[str, ...]:
        return tuple(folded(covariates[name]) for name in self.design.allocation.strata or ())

    def policy_agent(self) -> Agent:
        if self._agent is None:
            censored = bool(self.ledger.censored.any())
            agent, start = self.rules.agent(1, np.random.SeedSequence(self.seed), censored), 0
            for number in range(len(self.looks) + 1):
                stop = min(self.design.looks.planned[number], len(self))
                for place in range(start, stop):
                    self._tell(agent, place)
                if number < len(self.looks):
                    self._teach(agent, number)
                start = stop
            self._agent = agent
        return self._agent

    def _tell(self, agent: Agent, place: int) -> None:
        at = np.zeros(1, dtype=np.int64), np.array([place])
        agent.context = self.ledger.contexts(self.rules, at, progress_of(self.rules, at[1]))
        agent.commit(at[0], self.ledger.arm[at].astype(np.int64))

    def _teach(self, agent: Agent, number: int) -> None:
        """As in the simulation, a policy hears of outcomes only at the look that analyses them."""
        patients: Ints = np.arange(*[0, *self.design.looks.schedule][number : number + 2])
        patients = patients[~np.isnan(self.ledger.outcome[0, patients])]
        if len(patients):
            agent.learn(self.ledger.feedback(self.rules, 0 * patients, 0 * patients, patients))

    def look(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The findings of the look that is due, and the standing that follows, as they are recorded."""
        (number, known), standing, rng = self.due(), self.standing.copy(), self.look_rng()
        findings = apply_look(self.rules, standing, number, known.evidence(self.rules, rng), rng)
        return findings, standing_record(standing)

    def look_rng(self) -> Random:
        return Random(np.random.SeedSequence(self.seed, spawn_key=(1, len(self.looks))))

    def due(self) -> tuple[int, Records]:
        """The number of the look that is due, from 0, and the patients as it sees them."""
        looks, number = self.design.looks, len(self.looks)
        if self.standing.closed[0]:
            known, number = self.known(), looks.count - 1
        elif looks.dates:
            known = self.known(looks.dates[number] if self.pace.timed else np.inf)
        elif self.pace.calendar:
            dates = np.sort(self._milestones())
            known = self.known(
                dates[looks.schedule[number] - 1] if len(dates) >= looks.schedule[number] else None
            )
        else:
            known = self.known().first(len(self), np.arange(len(self)) < looks.schedule[number])
        return number, known

    def known(self, date: float | None = None) -> Records:
        """What was known at `date`, by default the latest: a time if outcomes are timed, or else a record."""
        everyone, ledger = Records(self.design.name, self.ledger, self.lost), self.ledger
        if date is None:
            latest = ledger.resolved.max(where=np.isfinite(ledger.resolved), initial=0.0)
            date = max(ledger.entry.max(), latest, *(look.body["time"] or 0.0 for look in self.looks))
        known = everyone.first(len(self), self.resolved & (ledger.resolved[0, : len(self)] <= date))
        if self.pace.timed:
            exposure = date - known.ledger.entry[0]
            running = np.isnan(known.ledger.outcome[0]) & ~known.lost & (exposure > 0)
            known.ledger.outcome[0, running], known.ledger.censored[0, running] = exposure[running], True
        return known


def _awaiting(look: str, missing: Bools, enrolments: list[Record]) -> str | None:
    if not missing.any():
        return None
    ids = [enrolments[place].body["patient"] for place in np.flatnonzero(missing)[:5]]
    more = f" and {missing.sum() - len(ids):,} more" if missing.sum() > len(ids) else ""
    return f"{look} waits for the outcome of {', '.join(ids)}{more}. Record each, or mark it lost."
