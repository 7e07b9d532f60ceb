"""Blocks on an executor or a Dask cluster. The work travels once to each worker, and a block is a seed."""

import json
import os
import pickle
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import cloudpickle

from bayesbandit.checks import brief
from bayesbandit.parallel.dispatch import (
    Answer,
    Finished,
    Job,
    Work,
    answered,
    completed,
    on_one_thread,
    timed,
)
from bayesbandit.results.files import versions
from bayesbandit.store.origins import is_users

type Parcel = tuple[str, bytes]
"""The sender's versions, and the pickled work."""

_SMALL, _UNKNOWN_SLOTS, _MOST_KEPT = 2**15, 256, 4
_PROCESS = secrets.token_hex(8)

_lock = threading.Lock()
_unpacked: dict[str, Work[Any]] = {}  # In a worker: the latest runs' work.


def run(job: Job, executor: Any) -> Finished:
    if not job.left:
        return
    if isinstance(executor, ThreadPoolExecutor):
        slots = executor._max_workers
        try:
            yield from completed(
                job, lambda places, _: executor.submit(timed, job.run, places), lambda: slots
            )
        finally:
            job.stopped[0] = True
        return
    parcel, key = (versions(), _pickled(job.work)), secrets.token_hex(8)
    task = partial(run_task, key, _process())
    if "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client):
        yield from _on_dask(job, executor, task, parcel)
        return
    slots = getattr(executor, "_max_workers", _UNKNOWN_SLOTS)

    def submit(places: list[int], again: bool) -> Any:
        """Which worker will take a block is unknown, so one that lacks the work asks for it."""
        enclosed = again or places[0] < slots or len(parcel[1]) < _SMALL
        return executor.submit(task, _listed(job, places), parcel if enclosed else None)

    yield from completed(job, submit, lambda: slots)


def _on_dask(job: Job, client: Any, task: Any, parcel: Parcel) -> Finished:
    # Unlike scattered data, a task's result comes back from the scheduler when its workers are lost.
    name = f"bayesbandit-{secrets.token_hex(8)}"
    shipped = client.submit(tuple, parcel, key=f"work-{name}")
    counted, threads = -1.0, 1

    def slots() -> int:
        nonlocal counted, threads
        if time.monotonic() > counted + 5:  # A cluster may grow.
            counted, threads = time.monotonic(), sum(client.nthreads().values())
        return max(threads, 4)

    def submit(places: list[int], again: bool) -> Any:
        return client.submit(task, _listed(job, places), shipped, key=(name, places[0]))

    yield from completed(job, submit, slots)


def _listed(job: Job, places: list[int]) -> bytes:
    """Sealed, or a scheduler would rebuild and search each block."""
    return pickle.dumps([job.blocks[place] for place in places])


def _process() -> tuple[str, int]:
    return _PROCESS, os.getpid()


def run_task(key: str, sender: tuple[str, int], blocks: bytes, parcel: Parcel | None) -> Answer | None:
    with _lock:
        if key not in _unpacked:
            if parcel is None:
                return None
            _unpacked[key] = _opened(parcel)
            if len(_unpacked) > _MOST_KEPT:
                del _unpacked[next(iter(_unpacked))]
        run = partial(on_one_thread, _unpacked[key], report=lambda share: None)
    return (timed if sender == _process() else answered)(run, pickle.loads(blocks))


def _opened(parcel: Parcel) -> Work[Any]:
    theirs, ours = json.loads(parcel[0]), json.loads(versions())
    if theirs["python"].split(".")[:2] != ours["python"].split(".")[:2]:
        raise ValueError(
            f"A worker has Python {ours['python']}, but the run was started with {theirs['python']}, and "
            "code travels as bytecode, which only one of them can run. Use the same Python on every worker."
        )
    for name in ("bayesbandit", "pymc", "pytensor", "numpy", "scipy", "numba"):
        if theirs[name] != ours[name]:
            raise ValueError(
                f"A worker has {name} {ours[name]}, but the run was started with {theirs[name]}, and their "
                "results could differ. Install the same versions on every worker."
            )
    try:
        return cloudpickle.loads(parcel[1])
    except ImportError as error:
        raise ValueError(f"A worker cannot import {error.name}. Install it on every worker.") from error


def _pickled(work: Work[Any]) -> bytes:
    """Code in the user's own files travels whole, since a worker may not have them."""
    with _lock, suppress(Exception), ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            if name not in registered and getattr(module, "__name__", None) == name and is_users(name):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(work))
    try:
        return bytes(cloudpickle.dumps(work))
    except Exception as error:
        raise ValueError(
            f"A model, policy or function cannot be sent to the executor: {error}. Open files, locks and "
            "connections inside the function that uses them, or leave executor out."
        ) from error


def travels(work: Work[Any]) -> bool:
    with suppress(ValueError):
        return bool(_pickled(work))
    return False


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('A scheduler needs the extra "dask": pip install "dask[distributed]".') from None
    try:
        if not address.strip():  # Dask would start a cluster of its own.
            raise ValueError
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {brief(address)}. Give the address that `dask scheduler` prints, "
            "such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield client
