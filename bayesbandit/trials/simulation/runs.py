"""Designs side by side under their scenarios, gathered into one result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit.checks import brief, suggestion, whole_number
from bayesbandit.parallel import blocks
from bayesbandit.results.files import provenance
from bayesbandit.trials.design.history import historical_priors
from bayesbandit.trials.design.plan import Plan
from bayesbandit.trials.design.sources import family_parameters, source_file
from bayesbandit.trials.master.rules import rules_for
from bayesbandit.trials.rules import Rules
from bayesbandit.trials.simulation.engine import Trial, Trials
from bayesbandit.trials.simulation.master import trial_of
from bayesbandit.trials.simulation.metrics import (
    TAGS,
    block_moments,
    endpoint_parts,
    figures,
    summary_group,
)
from bayesbandit.trials.simulation.results import REACHED, Results
from bayesbandit.trials.state import REASONS

MOST_ARM_RECORDS = 100_000_000
SUBSTUDY, ENDPOINT = "substudy_", "endpoint_"
_CELL = ("design", "scenario")

type Cell = tuple[str, str]


def simulate(
    designs: Mapping[str, Plan],
    replicates: int | None = None,
    seed: int | None = None,
    *,
    scenarios: Sequence[str] | None = None,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: blocks.Folder = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """Estimate the operating characteristics of designs, all from the same seeds.

    Parameters
    ----------
    designs
        A mapping from names to designs.
    replicates
        Trials for each scenario: by default 10,000, or 1,000 where trials are slow, as with a large model.
    scenarios
        The names of those to run; by default all of each design's own.
    seed, workers, executor, checkpoint, progress
        As in `bb.simulate`.

    Returns
    -------
    DataTree
        The groups `summary`; `runs`, a record of each trial; `looks`, averages at each analysis; and
        `examples`, the paths of the first few trials. With subgroups or domains, what is by arm is in
        `substudy_runs`, `substudy_looks` and `substudy_examples`.
    """
    seed = blocks.resolved_seed(seed, checkpoint)
    rules = rules_of(designs)
    trials = {
        (label, name): trial_of(own, name)
        for label, own in rules.items()
        for name in chosen_scenarios(own.design, scenarios)
    }
    if replicates is None:
        replicates = 10_000 if all(trial.quick for trial in trials.values()) else 1000
    replicates = whole_number("replicates", replicates, 1, blocks.MOST_REPLICATES)
    check_records(replicates, trials.values())
    results = run_cells(
        trials,
        lambda trial: blocks.split(replicates, trial.block_size, seed),
        lambda cell, done: pooled(done, replicates),
        (workers, executor, progress, checkpoint),
    )
    result = gathered({label: own.design for label, own in rules.items()}, results)
    result.attrs = provenance("design", seed, specification(rules.items()) | {"replicates": replicates})
    return result


def rules_of(designs: Mapping[str, Plan]) -> dict[str, Rules]:
    """Designs that are one object stay so."""
    made = {
        key: rules_for(design) for key, design in {id(design): design for design in designs.values()}.items()
    }
    return {label: made[id(design)] for label, design in designs.items()}


class MeasuredTrials(Trials):
    """Each block comes with the moments of its metrics."""

    def __call__(self, block: blocks.Block, report: blocks.Report) -> Results:
        found = super().__call__(block, report)
        return replace(found, moments=block_moments(self.trials[block.task].design, found))


def run_cells(
    trials: Mapping[Cell, Trial],
    parts: Callable[[Trial], list[blocks.Block]],
    merged: Callable[[Cell, Iterator[Results]], Results],
    options: tuple[int | None, Any, bool | None, blocks.Folder],
) -> dict[Cell, Results]:
    """All designs and scenarios as one run, so that no worker waits between them.

    Designs that are one object are simulated once. `options` are those of `run_blocks`.
    """
    firsts: dict[tuple[int, str], Cell] = {}
    twins = {cell: firsts.setdefault((id(trial.design), cell[1]), cell) for cell, trial in trials.items()}
    cells = list(firsts.values())
    work = MeasuredTrials([trials[cell] for cell in cells])
    todo = [replace(block, task=task) for task, trial in enumerate(work.trials) for block in parts(trial)]
    done = zip(todo, blocks.run_blocks(work, todo, "Simulating trials", *options, Results), strict=True)
    results = {
        cells[task]: merged(cells[task], (found for _, found in own))
        for task, own in groupby(done, lambda pair: pair[0].task)
    }
    return {cell: results[first] for cell, first in twins.items()}


def check_records(replicates: int, trials: Iterable[Trial]) -> None:
    records = replicates * sum(
        len(own.arms) * len(own.endpoints) for trial in trials for own in trial.rules.parts
    )
    if records > MOST_ARM_RECORDS:
        raise ValueError(
            f"replicates times scenarios, designs and arms is {records:,}, above the limit of "
            f"{MOST_ARM_RECORDS:,}. Run fewer at a time."
        )


def chosen_scenarios(design: Plan, names: Any) -> list[str]:
    if not design.scenarios:
        raise ValueError("The design has no scenario to simulate. Add [scenarios.NAME] with the true means.")
    if names is None:
        return list(design.scenarios)
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Iterable) or isinstance(names, Mapping) or not (names := list(names)):
        raise ValueError(f"scenarios must list names from the design, not {brief(names)}.")
    for name in names:
        if not isinstance(name, str) or name not in design.scenarios:
            raise ValueError(f"There is no scenario {brief(name)}. {suggestion(name, design.scenarios)}")
    return list(dict.fromkeys(names))


def specification(labelled: Iterable[tuple[str, Rules]]) -> dict[str, Any]:
    """What a result records of its designs: their keys, their models, and the text of their Python files."""
    record: dict[str, Any] = {"designs": {}, "models": {}, "priors": {}, "code": {}}
    for label, rules in labelled:
        design = rules.design
        record["designs"][label], record["models"][label] = design.given(), rules.arms.describe()
        record["priors"][label] = family_parameters(design)
        if design.endpoints:
            record["models"][label] = {
                f"{arm} ({own.name})": text
                for own in rules.endpoints
                for arm, text in own.arms.describe().items()
            }
            record["priors"][label] = {own.name: family_parameters(own.design) for own in rules.endpoints}
        if history := {name: asdict(prior) for name, prior in historical_priors(design.borrower).items()}:
            record.setdefault("history", {})[label] = history
        named = [design.utility, design.allocation.policy]
        for own in design.measures or [design]:
            named += [own.model.source, own.stopping.rule, *(x.source for x in own.scenarios.values())]
        for reference in named:
            if (path := source_file(design.folder, reference)) and path.is_file():
                record["code"][path.name] = path.read_text(encoding="utf-8", errors="replace")
    return record


def pooled(results: Iterable[Results], size: int) -> Results:
    """Blocks in order, as one of `size` trials. Each is let go as soon as it is read."""
    whole, moments, start = Results(size), [], 0
    for part in results:
        whole.put(slice(start, start := start + part.size), **part.runs)
        whole.sums = {name: whole.sums.get(name, 0) + x for name, x in part.sums.items()}
        whole.examples = whole.examples or part.examples
        moments.append(part.moments)
    return replace(whole, moments=np.concatenate(moments))


def gathered(designs: Mapping[str, Plan], results: Mapping[Cell, Results]) -> xr.DataTree:
    """Where designs or scenarios differ in their arms, looks, substudies or records, the gaps are NaN."""
    rows: list[tuple[Any, ...]] = []
    groups: dict[str, list[tuple[dict[str, str], xr.Dataset]]] = {}
    for cell, found in results.items():
        design, where = designs[cell[0]], dict(zip(_CELL, cell, strict=True))
        parts = [found.part(place) for place in range(len(design.substudies))]
        rows += [(*cell, *figure) for figure in figures(design, found)]
        for key, tags, endpoint, _ in endpoint_parts(design):
            runs = xr.Dataset(_runs(found.part(key)), {"arm": endpoint.arms})
            groups.setdefault(f"{ENDPOINT}runs", []).append((where | tags, runs))
        for name, dataset in _datasets(design, found.part(None)).items():
            groups.setdefault(name, []).append((where, dataset))
        for substudy, part in zip(design.substudies, parts, strict=True):
            for name, dataset in _datasets(substudy.design, part).items():
                groups.setdefault(SUBSTUDY + name, []).append((where | substudy.tags, dataset))
    tree = xr.DataTree.from_dict(
        {"summary": summary_group(rows)} | {name: _stacked(g) for name, g in groups.items()}
    )
    for name in groups.keys() & {"runs", f"{SUBSTUDY}runs"}:
        tree[name]["reason"].attrs = {
            "flag_values": np.arange(len(REASONS)),
            "flag_meanings": " ".join(REASONS),
        }
    return tree


def _runs(found: Results) -> dict[str, Any]:
    return {name: (("replicate", "arm")[: x.ndim], x) for name, x in found.runs.items()}


def _datasets(design: Plan, found: Results) -> dict[str, xr.Dataset]:
    """A master protocol as a whole has nothing by arm."""
    arms, running = {} if design.divided else {"arm": design.arms}, found.sums["running"]
    by_look, going = (
        {"look": np.arange(1, design.looks.count + 1)} | arms,
        np.where(running > 0, running, np.nan),
    )
    looks: dict[str, Any] = {"running": ("look", running / found.size)}
    if arms:
        shares = found.sums["shares"] / going[:, None]
        variance = found.sums["squares"] / going[:, None] - shares**2
        spread = np.sqrt(np.where(variance < 1e-12, 0, variance))  # Past rounding.
        looks |= {"shares": (("look", "arm"), shares), "shares_sd": (("look", "arm"), spread)}
    reached = np.append(found.size, going[:-1])
    looks |= {name: ("look", found.sums[name] / reached) for name in REACHED if name in found.sums}
    datasets = {"runs": xr.Dataset(_runs(found), arms), "looks": xr.Dataset(looks, by_look)}
    if found.examples:
        examples = {name: (("look", "example", "arm"), x) for name, x in found.examples.items()}
        numbers = np.arange(found.examples["shares"].shape[1])
        datasets["examples"] = xr.Dataset(examples, by_look | {"example": numbers})
    return datasets


def _stacked(cells: list[tuple[dict[str, str], xr.Dataset]]) -> xr.Dataset:
    """One array for each variable, with every label in the order in which it first appears."""
    outer = [dim for dim in (*_CELL, *TAGS) if any(dim in where for where, _ in cells)]
    labels: dict[Any, dict[Any, int]] = {}
    for where, dataset in cells:
        own = {dim: [where.get(dim, "")] for dim in outer}
        for dim, values in (own | {dim: index.tolist() for dim, index in dataset.indexes.items()}).items():
            for label in values:
                labels.setdefault(dim, {}).setdefault(label, len(labels[dim]))
    variables = {}
    for name in dict.fromkeys(name for _, dataset in cells for name in dataset.data_vars):
        pieces = [(where, dataset[name]) for where, dataset in cells if name in dataset]
        first = pieces[0][1]
        dims = (*outer, *first.dims)
        shape = tuple(len(labels[dim]) if dim in labels else first.sizes[dim] for dim in dims)
        whole = sum(piece.size for _, piece in pieces) == np.prod(shape)
        table = np.empty(shape, first.dtype) if whole else np.full(shape, np.nan)
        for where, piece in pieces:
            places = {
                dim: [labels[dim][label] for label in piece.indexes[dim]]
                for dim in piece.dims
                if dim in labels
            }
            target = table[tuple(labels[dim][where.get(dim, "")] for dim in outer)]
            if all(own == list(labels[dim].values()) for dim, own in places.items()):
                target[...] = piece.to_numpy()
            else:
                target[np.ix_(*(places.get(dim, range(n)) for dim, n in piece.sizes.items()))] = (
                    piece.to_numpy()
                )
        variables[name] = (dims, table)
    return xr.Dataset(variables, {dim: list(values) for dim, values in labels.items()})
