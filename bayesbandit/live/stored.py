"""A journal whose log is a store, so that it outlives its process and can be shared with others."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandit.live.events import KINDS, Added, Chose, Corrected, Event, Named, Reported
from bayesbandit.live.journal import Journal
from bayesbandit.live.records import READERS, body_of
from bayesbandit.live.settings import Arguments, ArmModels, Settings
from bayesbandit.live.snapshot import Snapshots, Unsupported
from bayesbandit.live.transitions import State, note_probabilities, random_text
from bayesbandit.policies import Lottery
from bayesbandit.results.model_fingerprints import model_fingerprint
from bayesbandit.store import Record, Store, StoreError
from bayesbandit.store.file import exists
from bayesbandit.store.log import StoredLog
from bayesbandit.store.values import pack_value

# A checkpoint is saved once the work since the last one exceeds both of these.
CHECKPOINT_SECONDS, CHECKPOINT_COSTS = 0.25, 5.0
_LARGEST_CHECKPOINT = 900_000_000


class StoredJournal(StoredLog[State], Journal):
    """Its state starts from a checkpoint where there is one, and again after any correction."""

    kinds = KINDS

    def __init__(self, store: Store, given: Arguments, strict: bool = True) -> None:
        super().__init__(store)
        self.arm_models = arm_models = ArmModels(store, given, strict)
        self.readers = READERS | {"add_arm": lambda **body: Added(arm_models.added(**body))}
        self.fresh_agent, self._snapshots = (
            arm_models.settings.fresh_agent,
            Snapshots(arm_models.settings.policy),
        )
        self._unsaved, self._saving = 0.0, 0.0  # Seconds of work that a replay would repeat, and of a save.

    @contextmanager
    def writing(self) -> Iterator[None]:
        with super().writing():
            started = time.perf_counter()
            yield
            self._unsaved += time.perf_counter() - started
            if self._unsaved > max(CHECKPOINT_SECONDS, CHECKPOINT_COSTS * self._saving):
                self._save()

    def _outdated(self, state: State) -> bool:
        return any(self.events(state.events, None, Corrected))

    def advance(self, state: State, corrections: Mapping[int, Any], stop: int | None = None) -> None:
        started = time.perf_counter()
        super().advance(state, corrections, stop)
        self._unsaved += time.perf_counter() - started

    def _starting_state(self) -> State:
        self._unsaved = 0.0
        if (state := self._restored()) is None:
            self.advance(state := State(self.fresh_agent()), self.corrections())
        return state

    def _take_back(self, count: int, random: str) -> None:
        self.forget_state()  # The transaction takes back the records.

    def _restored(self) -> State | None:
        count, saved = self.store.checkpoint(self._snapshots.stamp) or (0, b"")
        if not saved or any(self.events(count, None, Corrected)):
            return None
        arms = self.arm_models.settings.arms
        for _, event in self.events(1, count, Added, Named):
            if isinstance(event, Added):
                arms = arms.plus(event.arms)
            elif arms.features is not None:
                arms.features.names = event.features
        try:
            agent, ids, numbers, rest, reported = self._snapshots.read(saved, arms)
        except Unsupported:
            return None
        state = State(agent, count, dict(zip(ids.tolist(), numbers.tolist(), strict=True)), *rest)
        state.reported = {x[0]: Reported(*x) for x in reported}
        return state

    def _save(self) -> None:
        state, started = self.state, time.perf_counter()
        ids = np.fromiter(state.pending, np.int64)
        numbers = np.array([x if type(x) is int else x.number for x in state.pending.values()], np.int64)
        try:
            reported = [(x.decision, x.values, x.censored) for x in state.reported.values()]
            held = state.agent, ids, numbers, (state.learned, state.named), reported
            saved = self._snapshots.write(held, state.arms)
        except Unsupported:
            saved = b""
        if 0 < len(saved) < _LARGEST_CHECKPOINT:
            self.store.save_checkpoint(self._snapshots.stamp, saved)
        self._unsaved, self._saving = 0.0, time.perf_counter() - started

    def awaited(self, decision: int, state: State) -> Chose:
        if type(number := state.pending[decision]) is int:
            _, chose = next(self.events(number, number + 1))
            for each in range(chose.first, chose.first + len(chose.arms)):
                if each in state.pending:
                    state.pending[each] = chose
        return state.pending[decision]

    def _stamp(self, event: Event, record: Record) -> None:
        if type(event) is Chose:
            event.number = record.number

    def _body(self, event: Event) -> dict[str, Any]:
        if isinstance(event, Added):
            self.arm_models.offer(event.arms)
        return _body(event)

    def _append_decisions(self, state: State, event: Chose, lottery: Lottery) -> None:
        event.number, event.random = len(self), random_text(state.agent.rng)
        self._append(event)

    def decide(self, event: Chose, lottery: Lottery, rows: Any, chosen: Any) -> None:
        with self.all_or_nothing():
            note_probabilities(event, lottery, self.state.agent)
        super().decide(event, lottery, rows, chosen)

    def fill_probabilities(self, event: Chose | None = None) -> None:
        """Every stored decision has its probability."""


def _body(event: Event) -> dict[str, Any]:
    if isinstance(event, Added):
        (name,), (model,) = event.arms.names, event.arms.models
        return {"name": pack_value("the arm name", name), "model": model_fingerprint(model)}
    return body_of(event)


def replayed(path: str | os.PathLike[str], given: Arguments) -> tuple[Journal, Settings]:
    """A journal in memory that has been through the log at `path` with other models or another policy."""
    with closing(Store(path, create=False)) as store:
        old = StoredJournal(store, given, strict=False)
        journal = Journal(old.fresh_agent, [event for _, event in old.events()])
    try:
        journal.state  # noqa: B018
    except ValueError as error:
        raise ValueError(f"The log of {path} cannot be replayed with these settings. {error}") from None
    return journal, old.arm_models.settings


def opened(path: str | os.PathLike[str], given: Arguments, replay: Any = None) -> StoredJournal:
    """The journal at `path`, which is made if there is none: empty, or as a copy of the log at `replay`."""
    origin = None if replay is None else _study_at(replay)
    first = None
    if isinstance(path, str | os.PathLike) and not exists(path):
        first = _first_records(given, replay, origin)  # Unsuitable settings must leave no file behind.
    store = Store(path)
    try:
        if not store.refresh():
            first = first or _first_records(given, replay, origin)
            with store.transaction():
                for record in () if store.count else first:  # Another process may have come first.
                    store.append(*record)
        if origin is not None and store.header("bandit")["replayed"] != origin:
            raise StoreError(f"{store.path} exists, and is not a replay of {replay}. Name a new file.")
        journal = StoredJournal(store, given)
        with journal.reading():
            return journal
    except BaseException:
        store.close()
        raise


def saved(
    journal: Journal, settings: Settings, path: str | os.PathLike[str], earlier: dict[str, int]
) -> None:
    """Write a journal in memory as a new store, or bring up to date one that it wrote.

    `earlier` has the length of each such store by its study's id, and gains this one's.
    """
    journal.fill_probabilities()
    random, header = random_text(journal.state.agent.rng), settings.header(None)
    # Only the last decision's generator matters to what follows, and no other was kept.
    events = (replace(x, random=random) if isinstance(x, Chose) else x for _, x in journal.events())
    records = [("bandit", header), *((KINDS[type(event)], _body(event)) for event in events)]
    with closing(Store(path)) as store, store.transaction():
        study = store.header("bandit")["study"] if store.count else header["study"]
        if store.count != earlier.get(study, 0):
            raise StoreError(f"{store.path} holds records that this bandit did not save. Name a new file.")
        for record in records[store.count :]:
            store.append(*record)
    earlier[study] = len(records)


def _study_at(path: Any) -> str:
    with closing(Store(path, create=False)) as store:
        return store.header("bandit")["study"]


def _first_records(given: Arguments, replay: Any, origin: str | None) -> list[tuple[Any, ...]]:
    past: list[tuple[Any, ...]] = []
    if replay is None:
        settings = given.new_study(secrets.randbits(128))
        settings.fresh_agent()
    else:
        journal, settings = replayed(replay, given)
        with closing(Store(replay, create=False)) as old:
            for (_, event), record in zip(journal.events(), old.records(1), strict=False):
                past.append((record.kind, _body(event), record.recorded))
    return [("bandit", settings.header(origin)), *past]
