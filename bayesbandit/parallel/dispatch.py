"""What every way of running blocks shares: their progress, and keeping an executor fed."""

import mmap
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesbandit.parallel.memory import memory_kept

type Report = Callable[[float], None]
"""Told the share of a block that has just been done."""
type Work[T] = Callable[[Block, Report], T]
type Finished = Generator[tuple[int, Any]]
"""Each result with its block's place in the job, in any order."""

_TICK = 0.1
_TASK_SECONDS = 2.0  # Scheduling a task takes milliseconds, which a large cluster would wait for.


@dataclass(frozen=True)
class Block:
    number: int
    size: int
    seed: np.random.SeedSequence
    task: int = 0  # Which of several things the work is to do, such as the scenario.


@dataclass
class Answer:
    """The results of a task's blocks, with the warnings that another process could not show."""

    results: list[Any]
    seconds: float
    warned: list[tuple[str, type[Warning], str, int]] = field(default_factory=list)


class Job:
    """Blocks to run, and how far each has come. Threads and forked processes all write to `done`."""

    def __init__(self, work: Work[Any], blocks: list[Block], advance: Callable[[float], None]) -> None:
        self.work, self.blocks, self.size = work, blocks, sum(block.size for block in blocks)
        shared = np.frombuffer(mmap.mmap(-1, 8 * (len(blocks) + 1)))
        self.done, self.stopped = shared[1:], shared[:1]
        self.left = dict.fromkeys(range(len(blocks)))  # An ordered set.
        self._advance, self._shown, self._shown_at = advance, 0.0, 0.0

    def run(self, place: int, reported: Callable[[], None] = lambda: None) -> Any:
        def report(share: float) -> None:
            if self.stopped[0]:
                raise CancelledError
            self.done[place] += share * self.blocks[place].size
            reported()

        self.done[place] = 0
        report(0.0)
        return on_one_thread(self.work, self.blocks[place], report)

    def finish(self, place: int, result: Any) -> tuple[int, Any]:
        del self.left[place]
        self.done[place] = self.blocks[place].size
        self.show()
        return place, result

    def show(self) -> None:
        if not self.left or time.monotonic() > self._shown_at + _TICK:
            done = float(self.done.sum())
            self._advance(done - self._shown)
            self._shown, self._shown_at = done, time.monotonic()


def completed(job: Job, submit: Callable[[list[int], bool], Any], slots: Callable[[], int]) -> Finished:
    """Run what is left of `job` on an executor with so many `slots`. Quick blocks go several to a task.

    `submit(places, again)` gives the future of an `Answer`, or of None if the task must be sent again.
    Results are merged in order, so no block starts far ahead of the oldest that is still out.
    """
    places, sent, oldest, together = list(job.left), 0, 0, 1
    tasks: dict[int, tuple[list[int], Any]] = {}  # By their first place.
    ready: queue.SimpleQueue[int] = queue.SimpleQueue()
    registry: dict[Any, Any] = {}

    def send(own: list[int], again: bool) -> None:
        tasks[own[0]] = own, (future := submit(own, again))
        future.add_done_callback(lambda future: ready.put(own[0]))

    try:
        while job.left:
            while places[oldest] not in job.left:
                oldest += 1
            room = slots()
            while sent < min(len(places), oldest + 8 * room * together) and len(tasks) < 2 * room:
                # Tasks shrink towards the end, so that the workers finish together.
                count = max(min(together, (len(places) - sent) // (2 * room)), 1)
                send(places[sent : sent + count], False)
                sent += count
            try:
                own, future = tasks.pop(ready.get(timeout=_TICK))
            except queue.Empty:
                job.show()
                # A client that has lost its scheduler may cancel a future and tell no one.
                if tasks[places[oldest]][1].cancelled():
                    raise CancelledError("The executor cancelled the run.") from None
                continue
            if (answer := future.result()) is None:
                send(own, True)
                continue
            together = int(np.clip(_TASK_SECONDS * len(own) / (answer.seconds + 1e-9), 1, 4 * len(own)))
            for text, category, file, line in answer.warned:
                warnings.warn_explicit(text, category, file, line, registry=registry)
            yield from map(job.finish, own, answer.results)
    finally:
        for _, future in tasks.values():
            future.cancel()


class _Shared:
    """A change to the whole process, which lasts from the first thread's entry to the last one's exit."""

    def __init__(self, change: Callable[[], Any]) -> None:
        self.change, self.lock, self.stack, self.users = change, threading.Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        with self.lock:
            if not self.users:
                self.value = self.stack.enter_context(self.change())
            self.users += 1
        try:
            yield self.value
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.stack.close()


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """The search takes milliseconds, and only an import can add to what it finds."""
    return ThreadpoolController()


def _limited() -> Any:
    return _libraries(len(sys.modules)).limit(limits=1)


# The threads of BLAS would compete with the workers, and their number changes how sums round.
one_thread = _Shared(_limited)
keeping_memory = _Shared(memory_kept)
_recording = _Shared(lambda: warnings.catch_warnings(record=True))


def on_one_thread[T](work: Work[T], block: Block, report: Report) -> T:
    """OpenMP's limit holds only in the thread that sets it, and a block may import a library as it runs."""
    modules = len(sys.modules)

    def reported(share: float) -> None:
        nonlocal modules
        if modules != (modules := len(sys.modules)):
            limits.enter_context(_limited())
        report(share)

    with ExitStack() as limits:
        limits.enter_context(_limited())
        return work(block, reported)


def timed[T](run: Callable[[T], Any], blocks: list[T]) -> Answer:
    start = time.perf_counter()
    return Answer(list(map(run, blocks)), time.perf_counter() - start)


def answered[T](run: Callable[[T], Any], blocks: list[T]) -> Answer:
    """Run blocks for another process."""
    with one_thread(), keeping_memory(), _recording() as caught:
        answer, warned = timed(run, blocks), caught[:]
        del caught[: len(warned)]
    answer.warned = [(str(w.message), _built_in(w.category), w.filename, w.lineno) for w in warned]
    return answer


def _built_in(category: type[Warning]) -> type[Warning]:
    return next(kind for kind in category.__mro__ if kind.__module__ == "builtins")
