"""Blocks on this machine's cores. A run starts in the calling thread, and goes to processes once that pays.

A fork starts in milliseconds, with the models read and the kernels loaded. Where forking is unsafe, loky's
new interpreters pay only for a long run.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import loky
import numpy as np

from bayesbandit import progress
from bayesbandit.parallel import remote
from bayesbandit.parallel.dispatch import Answer, Finished, Job, answered, completed

# In seconds: how long a run is watched, and how much must be left of it to spread, and to start Python anew.
_WATCHED, _WORTH_SPREADING, _WORTH_INTERPRETERS = 0.03, 0.3, 12.0
_IDLE_SECONDS = 300
_HARMLESS_THREADS = {"IPython", "ipykernel", "loky", "multiprocessing", "rich", "tqdm"}
_BROKEN_BY_FORK = {"jax", "polars", "tensorflow", "torch"}

_inherited: Job  # In a forked process.
_interpreters_started = -math.inf


def cores() -> int:
    """Those that this process may use, within any container's quota."""
    return int(loky.cpu_count())


class _Long(Exception):
    """Enough of the run is left for processes to pay."""


def run(job: Job, workers: int) -> Finished:
    forks = _can_fork()
    try:
        yield from _here(job, _patience(job, forks) if workers > 1 else math.inf)
        return
    except _Long:
        pass
    try:
        yield from (_on_forks if forks else _on_interpreters)(job, min(workers, len(job.left)))
    except BrokenExecutor:
        warnings.warn("A worker process died, so the run goes on without any.", RuntimeWarning, 2)
        job.stopped[0] = False
        yield from _here(job, math.inf)


def _patience(job: Job, forks: bool) -> float:
    """The seconds of work that are sooner done here than by starting processes."""
    if forks:  # Even the first report of slow work may be far off.
        return 0.0 if getattr(job.work, "slow", False) else _WORTH_SPREADING
    if not _may_start_processes():
        return math.inf
    warm = time.monotonic() < _interpreters_started + _IDLE_SECONDS
    return _WORTH_SPREADING if warm else _WORTH_INTERPRETERS


def _here(job: Job, patience: float) -> Finished:
    before, start = 0.0, None  # The clock starts at the first progress, once kernels are loaded.

    def reported() -> None:
        nonlocal start
        job.show()
        if len(job.left) < 2 or job.done[place] >= job.blocks[place].size / 2:
            return
        if done := before + job.done[place]:
            start = start or (time.perf_counter(), done)
        spent, gained = (time.perf_counter() - start[0], done - start[1]) if start else (0.0, 0.0)
        if (spent * (job.size - done) / gained if spent > _WATCHED and gained else 0.0) >= patience:
            raise _Long

    for place in list(job.left):
        yield job.finish(place, job.run(place, reported))
        before += job.blocks[place].size


def _on_forks(job: Job, workers: int) -> Finished:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of harmless threads.
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (job, os.getpid()))
        pool.submit(int)
    with pool:
        try:
            yield from completed(job, lambda places, _: pool.submit(_run_inherited, places), lambda: workers)
        finally:
            job.stopped[0] = True


def _on_interpreters(job: Job, workers: int) -> Finished:
    global _interpreters_started
    if not remote.travels(job.work):
        yield from _here(job, math.inf)
        return
    _interpreters_started = time.monotonic()
    pool = loky.get_reusable_executor(
        workers, timeout=_IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),)
    )
    try:
        yield from remote.run(job, pool)
    finally:
        if job.left:
            _interpreters_started = -math.inf
            pool.shutdown(kill_workers=True)


def _may_start_processes() -> bool:
    """Not in another pool's worker, nor from two threads, which would share loky's one pool."""
    return threading.current_thread() is threading.main_thread() and not multiprocessing.parent_process()


def _can_fork() -> bool:
    """A lock that another thread holds at a fork stays held, so only those that serve a display may exist."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    homes = {getattr(getattr(x, "_target", None) or x, "__module__", "").partition(".")[0] for x in others}
    safe = sys.platform == "linux" and not _BROKEN_BY_FORK & sys.modules.keys() and homes <= _HARMLESS_THREADS
    return safe and _may_start_processes()


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow() -> None:
        while os.name != "posix" or os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def _adopt(job: Job, parent: int) -> None:
    global _inherited
    _inherited = job
    np.random.seed()  # noqa: NPY002 - or a user's np.random calls would repeat in every worker.
    progress.leave_to_parent()
    _serve(parent)


def _run_inherited(places: list[int]) -> Answer:
    return answered(_inherited.run, places)
