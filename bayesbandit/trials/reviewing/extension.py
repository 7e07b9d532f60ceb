"""More replicates for a finished run, with the result that one longer run would have given."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit.checks import brief, whole_number
from bayesbandit.parallel import blocks
from bayesbandit.results.files import provenance
from bayesbandit.trials.design.plan import Plan
from bayesbandit.trials.interface import Design
from bayesbandit.trials.reviewing.review import lineup
from bayesbandit.trials.simulation.engine import Trial
from bayesbandit.trials.simulation.master import trial_of
from bayesbandit.trials.simulation.metrics import TAGS, block_moments, endpoint_parts
from bayesbandit.trials.simulation.results import REACHED, Results
from bayesbandit.trials.simulation.runs import (
    ENDPOINT,
    SUBSTUDY,
    Cell,
    check_records,
    gathered,
    pooled,
    rules_of,
    run_cells,
    specification,
)

_AFRESH = "Start a new run instead."


def extend(
    result: xr.DataTree,
    replicates: int,
    design: Design | Mapping[str, Design],
    *,
    versus: Sequence[Design] = (),
    workers: int | None = None,
    executor: Any = None,
    checkpoint: blocks.Folder = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """Add replicates to a finished run. Its last block of trials is run again, and must come out the same.

    Parameters
    ----------
    result
        From `review` or `simulate`.
    replicates
        How many more trials in each scenario.
    design, versus
        What the run was given, since no code is ever taken from a result.
    workers, executor, checkpoint, progress
        As in `bb.simulate`.

    Returns
    -------
    DataTree
        The result of one longer run with the same seed, except that `sensitivity` stays as it was.
    """
    if not isinstance(result, xr.DataTree) or result.attrs.get("kind") != "design":
        raise ValueError(f"Only the result of simulating a design can be extended, not {brief(result)}.")
    record, seed = json.loads(result.attrs["specification"]), int(result.attrs["seed"])
    before = record["replicates"]
    total = whole_number(
        "replicates", before + whole_number("replicates", replicates, 1), 1, blocks.MOST_REPLICATES
    )
    rules = rules_of(_designs(record, design, versus))
    designs = {label: own.design for label, own in rules.items()}
    now = json.loads(provenance("design", seed, specification(rules.items()))["specification"])
    for key, words in (("designs", "settings"), ("models", "models"), ("code", "Python files")):
        if now[key] != record[key]:
            raise ValueError(f"The run was made with other designs: their {words} differ. {_AFRESH}")
    summary = result["summary"]
    cells = dict.fromkeys(
        zip(summary["design"].to_numpy().tolist(), summary["scenario"].to_numpy().tolist(), strict=True)
    )
    trials = {(label, name): trial_of(rules[label], name) for label, name in cells}
    check_records(total, trials.values())

    def parts(trial: Trial) -> list[blocks.Block]:
        last = blocks.split(before, trial.block_size, seed)[-1]
        return [last, *blocks.split(total, trial.block_size, seed)[last.number :]]

    def merged(cell: Cell, done: Iterator[Results]) -> Results:
        last, own, where = next(done), designs[cell[0]], {"design": cell[0], "scenario": cell[1]}
        parts = [
            _without(last.part(place), result, SUBSTUDY, where | dict.fromkeys(TAGS, "") | x.tags, x.design)
            for place, x in enumerate(own.substudies)
        ]
        kept = _without(last.part(None), result, "", where, own).with_parts(parts)
        for key, tags, endpoint, _ in endpoint_parts(own):
            saved = _group(result, f"{ENDPOINT}runs", where | dict.fromkeys(TAGS, "") | tags, endpoint)
            kept.runs |= {f"{key}/{name}": x for name, x in _earlier(last.part(key), saved, where).items()}
        step = trials[cell].block_size
        earlier = [block_moments(own, kept.of(slice(at, at + step))) for at in range(0, kept.size, step)]
        return pooled(chain([replace(kept, moments=np.concatenate(earlier))] if earlier else [], done), total)

    results = run_cells(trials, parts, merged, (workers, executor, progress, checkpoint))
    longer = gathered(designs, results)
    longer.attrs = provenance("design", seed, record | {"replicates": total})
    for group in result.children.keys() - longer.children.keys():  # A review's smaller runs.
        longer[group] = result[group].copy()
    return longer


def _designs(record: Mapping[str, Any], design: Any, versus: Sequence[Design]) -> Mapping[str, Design]:
    if "review" in record:
        return lineup(design, versus, record["review"]["factors"], record["review"]["drift"])
    designs = design if isinstance(design, Mapping) else {next(iter(record["designs"])): design}
    if not all(isinstance(own, Design) for own in designs.values()):
        raise ValueError(f"design must be the design or designs of the run, not {brief(design)}.")
    return designs


def _group(result: xr.DataTree, name: str, where: dict[str, Any], design: Plan) -> xr.Dataset:
    whole = result[name].to_dataset()
    return whole.sel(
        {dim: labels for dim, labels in (where | {"arm": design.arms}).items() if dim in whole.dims}
    )


def _earlier(last: Results, runs: xr.Dataset, where: dict[str, Any]) -> dict[str, Any]:
    """The saved records before the `last` block, which must have come out the same again."""
    kept, size = {}, runs.sizes["replicate"] - last.size
    for key, again in last.runs.items():
        saved = runs[key].to_numpy().astype(again.dtype) if key in runs else None
        if saved is None or not np.allclose(saved[size:], again, rtol=1e-7, atol=0, equal_nan=True):
            raise ValueError(
                f"The saved trials of {where['design']!r} under {where['scenario']!r} can no longer be "
                f"repeated: a data file, a rule or the software has changed. {_AFRESH}"
            )
        kept[key] = saved[:size]
    return kept


def _without(last: Results, result: xr.DataTree, prefix: str, where: dict[str, Any], design: Plan) -> Results:
    """The saved trials of one design or substudy and one scenario, less those of their `last` block."""
    runs, looks = (_group(result, prefix + kind, where, design) for kind in ("runs", "looks"))
    size, count = runs.sizes["replicate"], design.looks.count
    kept = replace(last, size=size - last.size, runs=_earlier(last, runs, where))
    running = np.rint(looks["running"].to_numpy()[:count] * size)
    mean = sd = np.zeros((count, 0))
    if not design.divided:
        mean, sd = (np.nan_to_num(looks[name].to_numpy()[:count]) for name in ("shares", "shares_sd"))
    sums = {
        "running": running,
        "shares": mean * running[:, None],
        "squares": (mean**2 + sd**2) * running[:, None],
    }
    reached = np.append(size, running[:-1])
    sums |= {
        key: np.nan_to_num(looks[key].to_numpy()[:count]) * reached for key in REACHED if key in last.sums
    }
    kept.sums = {key: value - last.sums[key] for key, value in sums.items()}
    examples = {} if design.divided else _group(result, f"{prefix}examples", where, design)
    kept.examples = {str(key): values.to_numpy()[:count] for key, values in examples.items()}
    return kept
