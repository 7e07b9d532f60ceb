"""An append-only, checksummed list of JSON records. docs/live.md states the format."""

import json
import os
import sqlite3
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from bayesbandit.checks import brief

APPLICATION_ID = 0x4242_4E44  # "BBND"
FORMAT_VERSION = 1
PATIENCE_SECONDS = 600.0
_OWNER_ONLY = 0o600
_PAGE = 4096  # Records read under one lock.
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE records (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, recorded TEXT NOT NULL, "
    "body TEXT NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE checkpoint (number INTEGER NOT NULL, stamp TEXT NOT NULL, state BLOB NOT NULL, "
    "checksum INTEGER NOT NULL)",
    *(
        f"CREATE TRIGGER no_{change} BEFORE {change} ON records "
        "BEGIN SELECT RAISE(ABORT, 'The log is append-only.'); END"
        for change in ("update", "delete")
    ),
)
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_FAULTS = {
    sqlite3.SQLITE_FULL: "the disk is full. Free some space and try again",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only. Both must be writable",
    sqlite3.SQLITE_CANTOPEN: "its folder is missing or read-only, or the file is not yours to open",
    sqlite3.SQLITE_IOERR: "the disk failed or is full. Check it and try again",
    sqlite3.SQLITE_BUSY: "another program keeps it locked. Close that program and try again",
    sqlite3.SQLITE_TOOBIG: "the record would exceed 1 GB. Split the call into smaller ones",
}


class StoreError(ValueError):
    """The file cannot be used or written. It is as it was before the call."""


class ReadOnlyError(StoreError):
    """The file can be read, but not written."""


class Record(NamedTuple):
    number: int
    kind: str
    recorded: str
    body: dict[str, Any]


def exists(path: str | os.PathLike[str]) -> bool:
    """False also where the path cannot be looked at, as in a folder that is not the user's."""
    return os.access(Path(path).expanduser(), os.F_OK)


class Store:
    """Records are numbered from 0. One thread at a time may use this object.

    SQLite's rollback journal is used rather than its quicker write-ahead log, which keeps the latest
    records in a second file and loses them if the first is copied alone or a process forks.
    """

    def __init__(self, path: str | os.PathLike[str], create: bool = True) -> None:
        if not isinstance(path, str | os.PathLike) or str(path) in ("", ":memory:"):
            raise ValueError(f"A store must be the path of a file, not {brief(path)}.")
        self.path = Path(path).expanduser().absolute()
        if not create and not (exists(self.path) and self.path.is_file() and self.path.stat().st_size):
            raise StoreError(f"There is no store {path}.")
        self.count, self._checksum = 0, 0  # Of the records that this object has seen.
        # Lies beside a store until its first record is safe, to tell it from one that has lost its contents.
        self._unborn = Path(f"{self.path}-new")
        if exists(self.path):
            self._peek()
        else:
            with suppress(OSError):  # Connecting fails too, and says why.
                self._unborn.touch(_OWNER_ONLY)
                # It will hold the seed. SQLite gives a journal the permissions of its database.
                Path(os.path.realpath(self.path)).touch(_OWNER_ONLY, exist_ok=False)
        try:
            self._connection = sqlite3.connect(
                self.path, timeout=0.05, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._explained(error) from None
        weakref.finalize(
            self, self._connection.close
        ).atexit = False  # A user's own exit handler may still record something.
        # EXTRA also syncs the folder, and fullfsync makes macOS flush the drive.
        for setting in ("synchronous = EXTRA", "fullfsync = ON", "trusted_schema = OFF"):
            self._run(f"PRAGMA {setting}")
        if self._run("PRAGMA page_count") != [(0,)]:
            self._verify()

    def __reduce__(self) -> Any:
        raise StoreError(f"An open store cannot be copied or pickled. Open {self.path} again instead.")

    def close(self) -> None:
        self._connection.close()

    def damaged(self, sign: object) -> StoreError:
        return StoreError(
            f"{self.path} is damaged ({sign}), and was left as it is. Restore it from a backup."
        )

    def too_new(self, sign: object) -> StoreError:
        return StoreError(f"{self.path} was written by a newer release ({sign}). Upgrade bayesbandit.")

    def _foreign(self) -> StoreError:
        return StoreError(
            f"{self.path} is not a bayesbandit store, and was left as it is. Name another file."
        )

    def _explained(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0)
        if isinstance(error, sqlite3.ProgrammingError):
            return StoreError(f"The store {self.path} is closed. Open it again.")
        if code == sqlite3.SQLITE_NOTADB:
            return self._foreign()
        if code == sqlite3.SQLITE_READONLY_DBMOVED:
            return StoreError(f"{self.path} was moved or deleted while open. Nothing was recorded.")
        fault = _FAULTS.get(sqlite3.SQLITE_TOOBIG if isinstance(error, sqlite3.DataError) else code & 0xFF)
        if fault is None:
            return self.damaged(error)
        unwritable = code & 0xFF in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
        return (ReadOnlyError if unwritable else StoreError)(
            f"Cannot use the store {self.path}: {fault}. Nothing was recorded."
        )

    def _run(self, statement: str, *values: Any) -> list[Any]:
        # Short waits keep Ctrl-C working, and give each of several writers its turn.
        started = time.monotonic()
        while True:
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() - started > PATIENCE_SECONDS:
                    raise self._explained(error) from None
                time.sleep(0.001)

    def _peek(self) -> None:
        """Refuse another program's file before a real connection could tidy up its journal."""
        if self.path.is_file() and not self.path.stat().st_size:
            # The size is read again, since another process may have just finished making the store.
            if exists(self._unborn) or self.path.stat().st_size:
                return
            raise StoreError(
                f"{self.path} is empty, so it is damaged or not a bayesbandit store, and was left as it is. "
                "Restore it from a backup or, to begin a new study, delete it."
            )
        if not self.path.is_file() or self.path.stat().st_size < 512:
            raise self._foreign()
        # An error proves nothing here, since a writer may be at work or have been killed.
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{self.path.as_uri()}?immutable=1", uri=True)) as look,
        ):
            self._check_format(look.execute)

    def _check_format(self, run: Any) -> None:
        (application,), (version,) = run("PRAGMA application_id"), run("PRAGMA user_version")
        if application != (APPLICATION_ID,):
            raise self._foreign()
        if version[0] > FORMAT_VERSION:
            raise self.too_new(f"format {version[0]}, and this one reads up to {FORMAT_VERSION}")

    def _verify(self) -> None:
        self._check_format(self._run)
        if (verdict := self._run("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self.damaged(verdict.splitlines()[-1])
        number, running, crc32 = -1, 0, zlib.crc32
        query = "SELECT CAST(kind || recorded || body AS BLOB), checksum FROM records WHERE number > ? "
        # Pages start small, since a record may hold a large batch.
        size = 1
        while page := self._run(query + "ORDER BY number LIMIT ?", number, size):
            for text, checksum in page:
                number, running = number + 1, crc32(text or b"", running)
                if running != checksum:
                    raise self.damaged(f"record {number} fails its checksum")
            size = min(2 * size, _PAGE, 1 + 2**24 // len(page[-1][0]))
        self.count, self._checksum = number + 1, running
        if not self.count:
            raise self.damaged("it has no records")
        self._born()

    def _born(self) -> None:
        with suppress(OSError):
            self._unborn.unlink()

    def refresh(self) -> int:
        """Learn of what others have appended, and give the number of records."""
        if not self.count and not self._run("SELECT 1 FROM sqlite_master"):
            return 0
        if not self.count:
            self._verify()
        rows = self._run("SELECT checksum FROM records WHERE number >= ? ORDER BY number", self.count - 1)
        if not rows or rows[0][0] != self._checksum:
            raise StoreError(f"{self.path} was overwritten while open. Open it again.")
        self.count, self._checksum = self.count + len(rows) - 1, rows[-1][0]
        return self.count

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Sole use of the refreshed file. What is appended is on the disk at the end, or none of it is."""
        before = self.count, self._checksum
        try:
            self._run("BEGIN IMMEDIATE")
            self.refresh()
            yield
            self._run("COMMIT")
        except BaseException:
            self.count, self._checksum = before
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise
        if self.count and not before[0]:
            self._born()

    def append(self, kind: str, body: dict[str, Any], recorded: str | None = None) -> int:
        """Add a record, inside a transaction, and give its number."""
        if not self.count:
            for statement in _SCHEMA:
                self._run(statement)
        recorded, text = recorded or datetime.now(UTC).isoformat(timespec="microseconds"), _to_json(body)
        checksum = zlib.crc32(f"{kind}{recorded}{text}".encode(), self._checksum)
        self._run("INSERT INTO records VALUES (?, ?, ?, ?, ?)", self.count, kind, recorded, text, checksum)
        self.count, self._checksum = self.count + 1, checksum
        return self.count - 1

    def records(self, start: int = 0, stop: int | None = None, *kinds: str) -> Iterator[Record]:
        """Those from `start` and before `stop`, of the given kinds or else of all."""
        stop = self.count if stop is None else stop
        among = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        query = f"SELECT number, kind, recorded, body FROM records WHERE number >= ? AND number < ? {among}"
        for first in range(start, stop, _PAGE):
            rows = self._run(f"{query} ORDER BY number", first, min(first + _PAGE, stop), *kinds)
            try:
                bodies = json.loads(f"[{','.join(row[3] for row in rows)}]")
            except (ValueError, TypeError):
                raise self.damaged(f"a record from {first} on is not JSON") from None
            for (number, kind, recorded, _), body in zip(rows, bodies, strict=True):
                yield Record(number, kind, recorded, body)

    def header(self, kind: str) -> dict[str, Any]:
        """The body of the first record, whose kind says what sort of study this is."""
        first = next(self.records(0, 1))
        if first.kind != kind:
            raise StoreError(f"{self.path} is the store of a {first.kind}, not of a {kind}.")
        return first.body

    def checkpoint(self, stamp: str) -> tuple[int, bytes] | None:
        """The saved state and the number of records that it covers, if it is whole and has this stamp."""
        query = "SELECT number, CAST(state AS BLOB), checksum FROM checkpoint WHERE stamp = ? AND number <= ?"
        for number, state, checksum in self._run(query, stamp, self.count):
            if zlib.crc32(state, number) == checksum:
                return number, state
        return None

    def save_checkpoint(self, stamp: str, state: bytes) -> None:
        """Replace the saved state, inside a transaction, by one that covers all records."""
        self._run("DELETE FROM checkpoint")
        checksum = zlib.crc32(state, self.count)
        self._run("INSERT INTO checkpoint VALUES (?, ?, ?, ?)", self.count, stamp, state, checksum)
