"""Blocks on this machine's cores. A run starts in the calling thread, and spreads once that would pay.

Threads take turns on small NumPy calls, so processes are better. A fork starts in milliseconds, with the
models read and the kernels loaded. Where forking is unsafe, a new interpreter pays only for a long run.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import loky
import numpy as np

from bayesbandit import progress
from bayesbandit.running import remote
from bayesbandit.running.dispatch import Answer, Finished, Job, answered, completed
from bayesbandit.store.origins import is_users

# In seconds: how long a run is watched, and how much must be left of it to spread, and to start Python anew.
_WATCHED, _WORTH_SPREADING, _WORTH_INTERPRETERS = 0.03, 0.3, 12.0
_IDLE_SECONDS = 300
_USED_BY_BLOCKS = {"bayesbandit", "importlib", "numba", "numpy", "pymc", "pytensor", "scipy", "sklearn"}
_BROKEN_BY_FORK = {"jax", "polars", "tensorflow", "torch"}

_inherited: Job  # In a forked process.
_interpreters_started = -math.inf


def cores() -> int:
    """Those that this process may use, within any container's quota."""
    return int(loky.cpu_count())


class _Long(Exception):
    """The run has so many seconds left."""


def run(job: Job, workers: int) -> Finished:
    if workers > 1 and len(job.left) > 1:
        try:
            if getattr(job.work, "slow", False) and _can_fork():  # Even its first report may be far off.
                raise _Long(math.inf)
            yield from _here(job, watch=True)
            return
        except _Long as long:
            (seconds,) = long.args
        try:
            yield from _spread(job, min(workers, len(job.left)), seconds)
        except BrokenExecutor:
            warnings.warn("A worker process died, so the run goes on without any.", RuntimeWarning, 2)
        except Exception:  # An error of the work's own comes again below, with a traceback to debug.
            pass
        job.stopped[0] = False
    yield from _here(job, watch=False)


def _here(job: Job, watch: bool) -> Finished:
    before, start = 0.0, None  # The clock starts at the first progress, once kernels are loaded.

    def reported() -> None:
        nonlocal start
        job.show()
        if not watch or len(job.left) < 2 or not (done := before + job.done[place]):
            return
        start = start or (time.perf_counter(), done)
        spent, gained = time.perf_counter() - start[0], done - start[1]
        seconds = spent * (job.size - done) / gained if spent > _WATCHED and gained else 0.0
        if seconds > _WORTH_SPREADING and job.done[place] < job.blocks[place].size / 2:
            raise _Long(seconds)

    for place in list(job.left):
        yield job.finish(place, job.run(place, reported))
        before += job.blocks[place].size


def _spread(job: Job, workers: int, seconds: float) -> Finished:
    global _interpreters_started
    warm = time.monotonic() < _interpreters_started + _IDLE_SECONDS
    if _can_fork():
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of harmless threads.
            pool = ProcessPoolExecutor(
                workers, multiprocessing.get_context("fork"), _adopt, (job, os.getpid())
            )
            pool.submit(int)
        with pool:
            try:
                yield from completed(
                    job, lambda place, _: pool.submit(_run_inherited, place), lambda: workers
                )
            finally:
                job.stopped[0] = True
    elif (warm or seconds > _WORTH_INTERPRETERS) and _can_start_interpreters() and remote.travels(job.work):
        _interpreters_started = time.monotonic()
        interpreters = loky.get_reusable_executor(
            workers, timeout=_IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),)
        )
        try:
            yield from remote.run(job, interpreters)
        finally:
            if job.left:
                _interpreters_started = -math.inf
                interpreters.shutdown(kill_workers=True)
    else:
        with ThreadPoolExecutor(workers) as threads:
            yield from remote.run(job, threads)


def _can_start_interpreters() -> bool:
    """Not in another pool's worker, nor from two threads, which would share loky's one pool."""
    return threading.current_thread() is threading.main_thread() and not multiprocessing.parent_process()


def _can_fork() -> bool:
    """A lock that another thread holds at a fork stays held, so none may be in code that a block runs."""
    if sys.platform != "linux" or not _can_start_interpreters() or _BROKEN_BY_FORK & sys.modules.keys():
        return False
    modules = {
        (frame.f_globals.get("__name__") or "").partition(".")[0]
        for thread, innermost in sys._current_frames().items()
        if thread != threading.get_ident()
        for frame, _ in traceback.walk_stack(innermost)
    }
    return not any(module in _USED_BY_BLOCKS or is_users(module) for module in modules)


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


def _run_inherited(place: int) -> Answer:
    return answered(lambda: _inherited.run(place))
