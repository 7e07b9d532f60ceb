"""Replicates in fixed blocks with their own seeds, so that no result depends on who ran which."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from bayesbandit import progress
from bayesbandit.checks import brief, whole_number
from bayesbandit.parallel import local, remote
from bayesbandit.parallel.checkpoints import Checkpoint, Folder, recorded_seed
from bayesbandit.parallel.dispatch import Block, Job, Report, Work, keeping_memory, one_thread
from bayesbandit.parallel.packing import Packing, unpacked

__all__ = ["MOST_REPLICATES", "Block", "Folder", "Report", "resolved_seed", "run_blocks", "split"]

MOST_REPLICATES = 100_000_000


def resolved_seed(seed: Any, checkpoint: Folder = None) -> int:
    """The given seed, or that of the run in `checkpoint`, or else a fresh one, which can be recorded."""
    recorded = None if checkpoint is None else recorded_seed(checkpoint)
    if seed is None:
        return secrets.randbits(63) if recorded is None else recorded
    return whole_number("seed", seed)


def split(replicates: int, size: int, seed: int) -> list[Block]:
    return [
        Block(number, min(size, replicates - start), np.random.SeedSequence(seed, spawn_key=(number,)))
        for number, start in enumerate(range(0, replicates, size))
    ]


def run_blocks[T](
    work: Work[T],
    blocks: list[Block],
    description: str,
    workers: int | None = None,
    executor: Any = None,
    show_progress: bool | None = None,
    checkpoint: Folder = None,
    result_type: type[T] | None = None,
) -> Iterator[T]:
    """Each block's result, in order: from `workers` cores (default: all), or from `executor`.

    In a `checkpoint` folder, blocks are saved as they finish and never run twice. A result is then an array,
    or a dataclass of `result_type` that holds arrays, numbers and dicts of those.
    """
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ValueError(
            "executor must be a dask.distributed client or have a submit method, as in concurrent.futures, "
            f"not {brief(executor)}."
        )
    cores = local.cores() if workers is None else whole_number("workers", workers, 1)
    saved = None if checkpoint is None else Checkpoint(checkpoint, work)
    packs = saved is not None or (executor is not None and result_type is not None)
    places = [place for place, block in enumerate(blocks) if saved is None or block not in saved]
    if len(places) < len(blocks):
        description += " (resumed)"
    with (
        progress.bar(description, sum(block.size for block in blocks), show_progress) as advance,
        one_thread(),
        keeping_memory(),
    ):
        job = Job(Packing(work) if packs else work, [blocks[place] for place in places], advance)
        wanted = set(places)
        advance(sum(block.size for block in blocks) - job.size)
        early: dict[int, Any] = {}
        with closing(local.run(job, cores) if executor is None else remote.run(job, executor)) as finished:
            for place, block in enumerate(blocks):
                if saved is not None and place not in wanted:
                    if (kept := saved.load(block)) is None:  # Its file is damaged.
                        kept = Packing(work)(block, lambda share: None)
                        saved.save(block, kept)
                    early[place] = kept
                while place not in early:
                    number, result = next(finished)
                    early[places[number]] = result
                    if saved is not None:
                        saved.save(job.blocks[number], result)
                yield unpacked(early.pop(place), result_type) if packs else early.pop(place)
