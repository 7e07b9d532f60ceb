"""One real trial: enrol, record, look, steer, export, audit."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
import xarray as xr

from bayesbandit.checks import flag, real_number, whole_number
from bayesbandit.conduct import committee, dates, flow, kits, loading, patients, stretches, summaries
from bayesbandit.conduct.amendments import Amendment
from bayesbandit.conduct.audit import audited
from bayesbandit.conduct.events import Enrolment, Event, Look, Mistake
from bayesbandit.conduct.forecast import forecast
from bayesbandit.conduct.log import TrialLog, author, fresh_progress
from bayesbandit.conduct.progress import Progress
from bayesbandit.conduct.proposals import Proposal, proposed
from bayesbandit.conduct.protocol import DifferenceError, header_of, opened, starting_rules
from bayesbandit.results.files import versions
from bayesbandit.store import Store, StoreError, migrations
from bayesbandit.trials.design.sources import forget_files
from bayesbandit.trials.interface import Design, load
from bayesbandit.trials.observed.terms import adopt, code_difference, code_of

type DesignOrPath = Design | str | os.PathLike[str]

_MOST_FUTURES = 1_000_000


class Assignment(NamedTuple):
    """`new` is False where the patient had been enrolled before.

    With domains, `arm` maps each to an arm, or to None where the patient is not randomised.
    """

    patient: str
    arm: Any
    new: bool


class Study:
    """A real trial, kept in a store that `Study.start` makes.

    Every call returns only once its records are on the disk, and processes may share the store.

    Parameters
    ----------
    design
        The Design in force, or the path of its file.
    store
        The store's path.
    by
        Who makes the records; by default the variable BAYESBANDIT_USER, or else the account's name.
    """

    def __init__(self, design: DesignOrPath, store: str | os.PathLike[str], *, by: str | None = None) -> None:
        self.by, design = author(by), _read_afresh(design, check=False)
        self._store = Store(store, create=False)
        terms = migrations.header(self._store, "trial")
        seed, since = int(terms["seed"]), 0
        for record in self._store.records(1, None, Amendment.kind):
            terms, since = record.body["terms"], record.number
        self._since = since
        try:
            self._log = TrialLog(self._store, opened(design, terms, seed, since))
        except DifferenceError as error:
            self._refuse(str(error))
        if migrations.outdated(terms):
            self._migrate()
        self._code = code_of(self._log.protocol.rules)

    def __repr__(self) -> str:
        return f"Study({self.design.name!r})"

    @property
    def design(self) -> Design:
        """The one in force, with what it leaves unstated filled in from the store."""
        return self._log.protocol.design

    def _migrate(self) -> None:
        protocol = self._log.protocol
        if callable(self.design.stopping.rule):  # Its looks tell more of it than its description did.
            for check in audited(fresh_progress(protocol), self._log.events()):
                if check.fault and check.kind == Look.kind:
                    self._refuse(f"stopping.rule does not give {check.subject}. {check.fault.rstrip('.')}")
        protocol.terms = migrations.keep(self._store, "trial", protocol.terms)
        self._refuse(adopt(self.design, protocol.rules, protocol.terms))

    def _refuse(self, difference: str | None) -> None:
        if difference:
            how = f"amended, in record {self._since}, to" if self._since else "started with"
            raise StoreError(
                f"{self._store.path} was {how} another design: {difference}. Open it with the design in "
                "force; its rules change only by amend. To see what this design makes of its data, export "
                "them and use analyze."
            )

    @contextmanager
    def _same_code(self) -> Iterator[None]:
        """A notebook may change a global under an open study. What the code changes itself is its own."""
        self._refuse(code_difference(self._log.protocol.rules, self._code))
        try:
            yield
        finally:
            self._code = code_of(self._log.protocol.rules)

    @classmethod
    def start(
        cls,
        design: DesignOrPath,
        store: str | os.PathLike[str],
        seed: int | None = None,
        *,
        by: str | None = None,
    ) -> Self:
        """Bind a new store to a design.

        Parameters
        ----------
        design, store, by
            As in `Study`.
        seed
            Leave it out: whoever knows it can foresee assignments.

        Returns
        -------
        Study
            The trial, with no patients yet.
        """
        rules = starting_rules(design := _read_afresh(design, check=True))
        header, file = header_of(design, rules, seed) | {"by": author(by)}, Store(store)
        with file.transaction():
            if file.count:
                raise StoreError(f"{Path(store)} already holds a study. Name a new file.")
            file.append("trial", header)
        file.close()
        return cls(design, store, by=by)

    def close(self) -> None:
        """Close the store's file. The trial goes on when it is next opened."""
        self._log.close()

    def _record(self, *events: Event) -> bool:
        self._log.record(self.by, *events)
        return bool(events)

    def enrol(
        self,
        patient: str | int,
        covariates: Mapping[str, Any] | None = None,
        *,
        time: float | None = None,
        subgroup: str | None = None,
        ineligible: Sequence[str] = (),
        confirm: bool = False,
    ) -> Assignment | kits.Kit:
        """Randomise a patient. Enrolling the same patient again shows the same arm, which is recorded.

        Parameters
        ----------
        patient
            An id of your choosing.
        covariates
            The value of each covariate and stratum, by name.
        time
            Since the trial began, in the design's units. Looks by date and times to an event need it.
        subgroup
            The patient's, unless it is among the covariates.
        ineligible
            The optional domains to leave out.
        confirm
            Accept an implausible time, which otherwise raises a `Query`.

        Returns
        -------
        Assignment
            Or in a `blinded` design a `Kit`, which has a code in place of the arm.
        """
        with self._log.writing() as progress, self._same_code():
            given = covariates, time, subgroup, ineligible, flag("confirm", confirm)
            self._record(event := patients.enrolment(progress, patient, *given))
            own = progress.patient(event.patient).enrolment
        new = isinstance(event, Enrolment)
        return kits.Kit(own.patient, own.kit, new) if own.kit else Assignment(own.patient, own.arm, new)

    def unblind(self, patient: str | int, *, reason: str) -> Assignment:
        """In an emergency: record the reason, and then show one patient's arm.

        Parameters
        ----------
        patient
            The patient's id, or a kit code to show only that domain.
        reason
            Why, for the closed report.

        Returns
        -------
        Assignment
            The patient and the arm.
        """
        reason = patients.stated_reason(reason, "An unblinding")
        with self._log.writing() as progress:
            found = kits.holder(progress, patients.patient_id(patient))
            event, arm = kits.unblinding(*found or (patients.enrolled(progress, patient), ""), reason)
            self._record(event)
        return Assignment(event.patient, arm, False)

    def kit_list(self, per_arm: int | None = None) -> pd.DataFrame:
        """The pharmacy's list. That it was made is recorded.

        Parameters
        ----------
        per_arm
            The kits of each arm; by default enough for the whole trial.

        Returns
        -------
        DataFrame
            Each `kit`, its `arm`, its `order` of use there, and any `patient` who has it.
        """
        with self._log.writing() as progress:
            event, table = kits.pharmacy_list(progress, per_arm)
            self._record(event)
        return table

    def record(
        self,
        patient: str | int,
        outcome: Any = None,
        *,
        censored: bool | str | Sequence[str] = False,
        lost: bool | str | Sequence[str] = False,
        confirm: bool = False,
    ) -> bool:
        """Record a patient's outcome, or that it is lost.

        Parameters
        ----------
        patient
            The patient's id.
        outcome
            Text is read as a cell of a data file is. With several endpoints or early visits, a mapping of any
            of their names to values.
        censored, lost
            Whether it is so or, among several outcomes, the names of those that are.
        confirm
            As in `enrol`.

        Returns
        -------
        bool
            False if just that had been recorded before.
        """
        if outcome is None and not lost:
            raise ValueError("Give the outcome, or say that it is lost.")
        with self._log.writing() as progress:
            return self._resolve(progress, patient, (outcome, censored, lost), None, confirm)

    def _resolve(
        self, progress: Progress, patient: Any, given: Any, reason: str | None, confirm: bool
    ) -> bool:
        parts = patients.typed_outcomes(progress, patients.enrolled(progress, patient), *given)
        confirm = flag("confirm", confirm)
        return self._record(
            *(x for said in parts for x in patients.resolution(progress, said, reason, confirm))
        )

    def correct(
        self,
        patient: str | int,
        outcome: Any = None,
        *,
        reason: str,
        censored: bool | str | Sequence[str] = False,
        lost: bool | str | Sequence[str] = False,
        covariates: Mapping[str, Any] | None = None,
        time: float | None = None,
        confirm: bool = False,
    ) -> bool:
        """Replace a patient's outcome or enrolment details by a new record.

        With nothing to put in their place, the outcome is pending again. Later looks see the correction.
        Those already taken stand, as do the patient's arm and the stratum in which it was drawn.

        Parameters
        ----------
        patient, outcome, censored, lost
            As in `record`.
        reason
            Why, for the closed report.
        covariates, time, confirm
            As in `enrol`.

        Returns
        -------
        bool
            False if nothing changed.
        """
        reason, changed = patients.stated_reason(reason, "A correction"), False
        with self._log.writing() as progress:
            if enrolment := covariates is not None or time is not None:
                own, given = patients.enrolled(progress, patient), (covariates or {}, time, reason)
                changed = self._record(*patients.revision(progress, own, *given, flag("confirm", confirm)))
            if not enrolment or outcome is not None or lost or censored:
                changed |= self._resolve(progress, patient, (outcome, censored, lost), reason, confirm)
        return changed

    def withdraw(
        self,
        patient: str | int,
        *,
        reason: str,
        time: float | None = None,
        followed: bool = False,
        confirm: bool = False,
    ) -> None:
        """Record that a patient has left. What is known stands, and what is pending is lost.

        Parameters
        ----------
        patient
            The patient's id.
        reason
            Why, for the closed report.
        time
            Since the trial began. A time to an event is censored there.
        followed
            The patient has left only the treatment, and the outcome is awaited.
        confirm
            As in `enrol`.
        """
        given = patients.stated_reason(reason, "A withdrawal"), time, flag("followed", followed)
        with self._log.writing() as progress:
            own = patients.enrolled(progress, patient)
            self._record(*patients.withdrawal(progress, own, *given, flag("confirm", confirm)))

    def mark_mistaken(self, patient: str | int, *, reason: str) -> None:
        """Record that a patient was enrolled in error. They keep their arm, and the outcome is awaited.

        Parameters
        ----------
        patient
            The patient's id.
        reason
            Why, for the closed report.
        """
        reason = patients.stated_reason(reason, "A mistaken enrolment")
        with self._log.writing() as progress:
            if (own := patients.enrolled(progress, patient)).mistake:
                raise ValueError(f"{own.id} is already marked as mistaken, in record {own.mistake.number}.")
            self._record(Mistake(own.id, reason))

    def load(
        self, data: Any, *, reason: str | None = None, preview: bool = False, confirm: bool = False
    ) -> pd.DataFrame:
        """Record the outcomes of a data file, all of them or none.

        Parameters
        ----------
        data
            A path or a DataFrame. A patient who is not enrolled is refused.
        reason
            Makes a correction of each outcome that conflicts with the store, which is otherwise refused.
        preview
            Record nothing.
        confirm
            As in `enrol`.

        Returns
        -------
        DataFrame
            Each row's `status`, with what the store and the file say.
        """
        if flag("preview", preview):
            with self._log.reading() as progress:
                return loading.compared(progress, data)[0]
        reason = None if reason is None else patients.stated_reason(reason, "A correction")
        with self._log.writing() as progress:
            table, events = loading.loaded(progress, data, reason, flag("confirm", confirm))
            self._record(*events)
        return table

    def look(self, *, time: float | None = None, confirm: bool = False) -> dict[str, Any]:
        """Take the interim or final analysis that is due, and apply its rules.

        Parameters
        ----------
        time
            Since the trial began. A look by date needs it.
        confirm
            As in `enrol`.

        Returns
        -------
        dict
            Its findings, which are by arm: counts, probabilities and the decision.
        """
        time = None if time is None else real_number("time", time, 0)
        with self._log.writing() as progress, self._same_code():
            if wait := progress.wait(time):
                raise ValueError(f"No look is due. {wait}")
            dates.confirmed(dates.of_look(progress, time), flag("confirm", confirm))
            findings, standing = progress.look(time)
            self._record(Look(findings, standing, time, json.loads(versions())))
        return findings

    def unscheduled_look(
        self, *, reason: str, time: float | None = None, confirm: bool = False
    ) -> dict[str, Any]:
        """The committee's analysis of every outcome so far. It is recorded, and changes nothing.

        Parameters
        ----------
        reason
            Why, for the closed report.
        time, confirm
            As in `look`.

        Returns
        -------
        dict
            Its findings by arm, and what the rules of the next planned look `would` decide.
        """
        time = None if time is None else real_number("time", time, 0)
        event = committee.UnscheduledLook(patients.stated_reason(reason, "An unscheduled look"), time)
        with self._log.writing() as progress, self._same_code():
            dates.confirmed(dates.of_look(progress, time), flag("confirm", confirm))
            self._record(event.taken(progress))
        return event.findings or {}

    def _steer(self, event: committee.Steering) -> None:
        patients.stated_reason(event.reason, "A step of the committee")
        with self._log.writing() as progress, self._same_code():
            self._record(event.settled(progress))

    def close_arm(
        self, arm: str, *, reason: str, subgroup: str | None = None, domain: str | None = None
    ) -> None:
        """Give this arm to no more patients. Those who had it are followed up.

        Parameters
        ----------
        arm
            Its name. A dose is closed with all above it.
        reason
            Why, for the closed report.
        subgroup
            Close it only there.
        domain
            Needed where several have an arm of this name.
        """
        self._steer(committee.CloseArm(arm, subgroup, domain, reason=reason))

    def reopen_arm(
        self, arm: str, *, reason: str, subgroup: str | None = None, domain: str | None = None
    ) -> None:
        """Overrule a non-binding stop for futility, even one that ended the trial, or undo `close_arm`.

        Parameters
        ----------
        arm, reason, subgroup, domain
            As in `close_arm`.
        """
        self._steer(committee.ReopenArm(arm, subgroup, domain, reason=reason))

    def stop(self, *, reason: str) -> None:
        """End the trial for good, with no further claim. Outcomes can still be recorded.

        Parameters
        ----------
        reason
            Why, for the closed report.
        """
        self._steer(committee.Stop(reason=reason))

    def pause(self, *, reason: str) -> None:
        """Enrol no one until `resume`. Outcomes and looks go on.

        Parameters
        ----------
        reason
            Why, for the closed report.
        """
        self._switch(committee.Pause(patients.stated_reason(reason, "A pause")))

    def resume(self, *, reason: str) -> None:
        """End a pause in enrolment.

        Parameters
        ----------
        reason
            Why, for the closed report.
        """
        self._switch(committee.Resume(patients.stated_reason(reason, "Resuming")))

    def _switch(self, event: committee.Pause) -> None:
        with self._log.writing() as progress:
            event.check(progress)
            self._record(event)

    def propose(
        self, design: DesignOrPath, *, covariates: Any = None, subgroup: str | None = None
    ) -> Proposal:
        """What `amend` would do, or its refusal, with nothing recorded.

        Parameters
        ----------
        design, covariates, subgroup
            As in `amend`.

        Returns
        -------
        Proposal
            It can `simulate` itself.
        """
        with self._log.reading(), self._same_code():
            return proposed(self._log, _read_afresh(design, check=True), covariates, subgroup)[0]

    def amend(
        self, design: DesignOrPath, *, reason: str, covariates: Any = None, subgroup: str | None = None
    ) -> Proposal:
        """Run the rest of the trial by another design, with which alone the store opens from now on.

        Parameters
        ----------
        design
            The amended Design, or the path of its file.
        reason
            Why, for the closed report.
        covariates
            Any that its model newly reads, for the patients so far: a table with their ids, or a mapping of
            ids to mappings.
        subgroup
            The one that a trial with no subgroups becomes.

        Returns
        -------
        Proposal
            What was changed.
        """
        reason, design = patients.stated_reason(reason, "An amendment"), _read_afresh(design, check=True)
        with self._log.reading():
            with self._log.writing(), self._same_code():
                proposal, amendment, protocol = proposed(self._log, design, covariates, subgroup)
                amendment.reason, amendment.seal = reason, stretches.seal(self._log)
                TrialLog(self._store, protocol).record(self.by, amendment)
            self._log.adopt(protocol)
            self._since, self._code = protocol.since, code_of(protocol.rules)
        return proposal

    def status(self) -> dict[str, Any]:
        """What anyone may know. Nothing in it is by arm.

        Returns
        -------
        dict
            The `state`, the counts of patients, the `looks` taken, and what comes `next`.
        """
        with self._log.reading() as progress:
            return summaries.status(progress)

    def accrual(self) -> pd.DataFrame:
        """Accrual against plan. Nothing in it is by arm.

        Returns
        -------
        DataFrame
            The `patients` by each `time`, in the `series` "enrolled" and "planned".
        """
        with self._log.reading() as progress:
            return flow.accrual(progress, self._began)

    @property
    def _began(self) -> str:
        return next(iter(self._store.records(0, 1))).recorded

    def patients(self) -> pd.DataFrame:
        """The data, with corrections made. A patient still at risk is censored at the latest time heard of.

        Returns
        -------
        DataFrame
            A row for each patient, as `analyze` reads it. The last two columns hold the trial's terms and
            looks, so that `analyze` gives what `analysis` does.
        """
        with self._log.reading() as progress:
            return summaries.patients(progress)

    def log(self) -> pd.DataFrame:
        """The audit trail.

        Returns
        -------
        DataFrame
            A row for each record after the first, which holds the seed.
        """
        with self._log.reading():
            return summaries.log(self._store.records(1))

    def history(self) -> pd.DataFrame:
        """The departures from the plan.

        Returns
        -------
        DataFrame
            For each, the `change` and its `reason`, when it was `recorded`, and `by` whom.
        """
        with self._log.reading() as progress:
            return summaries.history(progress)

    def audit(self, earlier: Sequence[DesignOrPath] = ()) -> pd.DataFrame:
        """Work out every assignment, look and step again, under the rules then in force.

        Parameters
        ----------
        earlier
            The designs whose code an amendment replaced, since the store keeps no code. Without them, those
            records count as confirmed if they were so at the amendment and are unchanged since.

        Returns
        -------
        DataFrame
            For each record, whether it is `confirmed`, any `fault`, and whether it was `replayed`.
        """
        listed = [earlier] if isinstance(earlier, Design | str | os.PathLike) else earlier
        with self._log.reading(), self._same_code():
            return stretches.audit(self._log, [_read_afresh(own, check=False) for own in listed])

    def forecast(self, replicates: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Simulate the rest of the trial from the present posterior.

        Parameters
        ----------
        replicates
            The trials to simulate; by default 100 to 4,000, as the model allows.
        seed
            That of the simulation alone.

        Returns
        -------
        DataFrame
            The probability of each conclusion, and the patients and time still needed, with Monte Carlo
            errors.
        """
        replicates = None if replicates is None else whole_number("replicates", replicates, 1, _MOST_FUTURES)
        with self._log.reading() as progress, self._same_code():
            return forecast(progress, self._began, replicates, whole_number("seed", seed))

    def analysis(self, replicates: int | None = None) -> xr.DataTree:
        """The result behind the monitoring committee's closed report.

        Parameters
        ----------
        replicates
            As in `forecast`; 0 leaves the forecast out.

        Returns
        -------
        DataTree
            The recorded decisions, and estimates from every outcome so far.
        """
        replicates = None if replicates is None else whole_number("replicates", replicates, 0, _MOST_FUTURES)
        with self._log.reading() as progress, self._same_code():
            return summaries.analysis(progress, self._store.path.name, self._began, replicates)


def _read_afresh(design: DesignOrPath, check: bool) -> Design:
    """What its Python files import or read may have changed, and a run may have changed their globals."""
    forget_files()
    return design if isinstance(design, Design) else load(design, check=check)
