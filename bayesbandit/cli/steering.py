"""`bayesbandit trial ...`: amendments, and the monitoring committee's steps."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayesbandit.cli.common import DesignFile, Seed, Workers
from bayesbandit.cli.outputs import Force, check_out, write_files
from bayesbandit.cli.trial import By, Confirm, Reason, StoreFile, Time, say, say_status, study_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Arm = Annotated[str, typer.Argument(metavar="ARM", help="The arm's name.")]
Subgroup = Annotated[str | None, typer.Option(help="In this subgroup only; by default in all.")]
Domain = Annotated[str | None, typer.Option(help="The arm's, if several domains have that name.")]

_METRICS = {"familywise_error": "Type I error", "power": "Power", "size": "Patients"}
_OF_DOSES = {
    "correct_selection": "Correct selection",
    "overdose_selected": "Overdose selected",
    "size": "Patients",
}


def amend(
    file: DesignFile,
    store: StoreFile,
    amended: Annotated[Path, typer.Argument(metavar="AMENDED", help="The design for the rest of the trial.")],
    reason: Annotated[str | None, typer.Option(help="Kept in the log. Only --preview needs none.")] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Compare and simulate, and record nothing.")
    ] = False,
    covariates: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Those that the model now reads, of the patients so far."),
    ] = None,
    subgroup: Annotated[
        str | None,
        typer.Option(help="That of all patients so far, in a trial that gains its first subgroups."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the simulation's report there.")
    ] = None,
    replicates: Annotated[
        int | None, typer.Option(help="Trials in each scenario: 10,000, or 1,000 if they are slow.")
    ] = None,
    seed: Seed = None,
    workers: Workers = None,
    force: Force = False,
    by: By = None,
) -> None:
    """Show what an amended design changes, simulate it from the start, and adopt it."""
    if not preview and not (reason or "").strip():
        raise ValueError("An amendment needs its --reason. To see it without recording it, add --preview.")
    if out is not None:
        check_out(out, force, file, store, amended)

    from bayesbandit import trials
    from bayesbandit.reports.design import page
    from bayesbandit.reports.toolkit import terminal

    study = study_of(file, store, by)
    proposal = study.propose(amended, covariates=covariates, subgroup=subgroup)
    terminal.show("What differs", style="bold")
    say(*proposal.differences, "")
    cautions = proposal.cautions
    if proposal.simulable:
        result = proposal.simulate(replicates, seed, workers=workers)
        caption = (
            f"{result['runs'].sizes['replicate']:,} trials a scenario, seed {result.attrs['seed']}; ± one "
            "Monte Carlo error. Past looks have the thresholds that they had."
        )
        rows = _figures(result, _OF_DOSES if study.design.allocation.escalates else _METRICS)
        terminal.show(terminal.table(rows, "The amended design, simulated from the start", caption))
        if out is not None:
            write_files(out, force, result, trials.summary(result), page(result))
    terminal.show(*cautions, style="yellow")
    if preview:
        return say("This was a preview, and nothing was recorded.")
    study.amend(amended, reason=reason or "", covariates=covariates, subgroup=subgroup)
    return say(
        f"The amendment is recorded. From now on, give {amended} as the design.", study.status()["next"]
    )


def _figures(result: "xr.DataTree", metrics: dict[str, str]) -> "pd.DataFrame":
    from bayesbandit import trials
    from bayesbandit.reports.toolkit.formatting import with_error

    rows = trials.summary(result).fillna("")
    whole = (rows.reindex(columns=["arm", "subgroup", "domain", "endpoint"], fill_value="") == "").all(axis=1)
    rows = rows[whole & rows["metric"].isin(list(metrics))]
    texts = [
        f"{x.value:,.1f}" if x.metric == "size" else with_error(x.value, x.mcse or 0, percent=True)
        for x in rows.itertuples()
    ]
    table = rows.assign(text=texts).pivot_table("text", ["design", "scenario"], "metric", "first", sort=False)
    table = (
        table[list(metrics)].rename(columns=metrics).rename_axis(index=["Design", "Scenario"]).reset_index()
    )
    return table if table["Design"].nunique() > 1 else table.drop(columns="Design")


def close_arm(
    file: DesignFile,
    store: StoreFile,
    arm: Arm,
    reason: Reason,
    subgroup: Subgroup = None,
    domain: Domain = None,
    by: By = None,
) -> None:
    """Give an arm to no more patients."""
    study = study_of(file, store, by)
    study.close_arm(arm, reason=reason, subgroup=subgroup, domain=domain)
    say("The arm is closed. Its patients are still followed up.", study.status()["next"])


def reopen_arm(
    file: DesignFile,
    store: StoreFile,
    arm: Arm,
    reason: Reason,
    subgroup: Subgroup = None,
    domain: Domain = None,
    by: By = None,
) -> None:
    """Overrule a non-binding stop for futility, or undo close-arm."""
    study = study_of(file, store, by)
    study.reopen_arm(arm, reason=reason, subgroup=subgroup, domain=domain)
    say("The arm is reopened.", study.status()["next"])


def pause(file: DesignFile, store: StoreFile, reason: Reason, by: By = None) -> None:
    """Enrol no one until resume. Outcomes and looks go on."""
    (study := study_of(file, store, by)).pause(reason=reason)
    say_status(study)


def resume(file: DesignFile, store: StoreFile, reason: Reason, by: By = None) -> None:
    """Enrol again after a pause."""
    (study := study_of(file, store, by)).resume(reason=reason)
    say_status(study)


def stop(file: DesignFile, store: StoreFile, reason: Reason, by: By = None) -> None:
    """End the trial for good. Outcomes can still be recorded."""
    (study := study_of(file, store, by)).stop(reason=reason)
    say_status(study)


def unscheduled_look(
    file: DesignFile,
    store: StoreFile,
    reason: Reason,
    time: Time = None,
    confirm: Confirm = False,
    by: By = None,
) -> None:
    """Analyse every outcome so far, and change nothing."""
    study_of(file, store, by).unscheduled_look(reason=reason, time=time, confirm=confirm)
    say("The unscheduled look is recorded, and has changed nothing. The closed report has what it found.")


COMMANDS = (amend, close_arm, reopen_arm, pause, resume, stop, unscheduled_look)
