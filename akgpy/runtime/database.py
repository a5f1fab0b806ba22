"""The tuning database: an SQLite file with each trial, and with the decisions that have proved better.

Each record is a transaction of its own, so a kill loses none that was finished, and tuners can share a file.
"""

import contextlib
import functools
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from akgpy.errors import AkgError
from akgpy.fusion.steering import Steering

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"akgp")
_PATIENCE = 60  # seconds to wait for another writer
_COMMON = "workload TEXT NOT NULL, hardware TEXT NOT NULL, compiler TEXT NOT NULL, trace TEXT, steering TEXT"
_TABLES = (
    f"CREATE TABLE trials ({_COMMON}, status TEXT, share REAL, seconds REAL, note TEXT)",
    "CREATE INDEX trials_by_workload ON trials (workload)",
    f"CREATE TABLE winners ({_COMMON}, share REAL)",
    "CREATE INDEX winners_by_workload ON winners (workload)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_WHERE = "WHERE workload = ? AND hardware = ? AND compiler = ?"

Status = Literal["timed", "wrong", "failed", "crashed", "timed out"]


class Key(NamedTuple):
    """Digests of the three things that a record depends on."""

    workload: str
    hardware: str
    compiler: str


class Trial(NamedTuple):
    trace: Mapping[str, Any]
    steering: Steering
    status: Status
    share: float | None  # its time over that of the analytic plan, which took turns with it
    seconds: float | None  # of the analytic plan then
    note: str = ""


class Winner(NamedTuple):
    trace: Mapping[str, Any]
    steering: Steering
    share: float  # as it was when timed again


class Database:
    def __init__(self, path: object, *, writes: bool = False) -> None:
        if not isinstance(path, str | os.PathLike):
            raise AkgError(f"database must be the path of a file, not a {type(path).__name__}")
        self.name, self._writes = os.fsdecode(path), writes
        if not writes and not os.path.isfile(self.name):
            raise AkgError(f"{self.name}: there is no such tuning database; make one with akgpy tune")
        with self._errors():
            if writes and self._is_empty():
                with self._transaction():
                    for statement in _TABLES if self._is_empty() else ():
                        self._connection.execute(statement)
            self._has_tables = not self._is_empty()
            kind, version = (self._one(f"PRAGMA {name}") for name in ("application_id", "user_version"))
        if self._has_tables and (kind, version) != (_APPLICATION, FORMAT_VERSION):
            self.close()
            what = f"has the format version {version}" if kind == _APPLICATION else "is another program's"
            raise AkgError(
                f"{self.name}: this database {what}; this release reads akgpy's version {FORMAT_VERSION}"
            )

    @functools.cached_property
    def _connection(self) -> sqlite3.Connection:
        """A reader asks to write too, where it may: it must undo what a killed writer left half done."""
        address = f"{Path(self.name).absolute().as_uri()}?mode={'rwc' if self._writes else 'rw'}"
        return sqlite3.connect(address, timeout=_PATIENCE, isolation_level=None, uri=True)

    def close(self) -> None:
        if "_connection" in vars(self):
            self._connection.close()

    def _one(self, query: str, *values: object) -> Any:
        return self._connection.execute(query, values).fetchone()[0]

    def _is_empty(self) -> bool:
        return not self._one("SELECT count(*) FROM sqlite_master")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            self.close()
            cause = error if isinstance(error, sqlite3.Error) else f"a record is damaged ({error})"
            raise AkgError(f"{self.name}: the tuning database cannot be used: {cause}") from None

    def add(self, key: Key, record: Trial | Winner) -> None:
        values = (*key, json.dumps(record.trace), json.dumps(record.steering.to_dict()), *record[2:])
        table = "trials" if isinstance(record, Trial) else "winners"
        with self._errors():
            self._connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)

    def _records(self, table: str, key: Key) -> Iterator[tuple[Any, ...]]:
        query = f"SELECT * FROM {table} {_WHERE} ORDER BY rowid"
        for row in self._connection.execute(query, key).fetchall() if self._has_tables else ():
            trace, steering, *rest = row[len(key) :]
            yield json.loads(trace), Steering.from_dict(json.loads(steering)), *rest

    def trials(self, key: Key) -> list[Trial]:
        """In the order in which they ended."""
        with self._errors():
            trials = [Trial(*row) for row in self._records("trials", key)]
            if not all(isinstance(x.trace, dict) and (x.share is None or x.share > 0) for x in trials):
                raise ValueError("a trial has no trace, or no time")
            return trials

    def winner(self, key: Key) -> Winner | None:
        """The latest verdict stands. One without any steering withdraws the winner before it."""
        with self._errors():
            verdicts = [Winner(*row) for row in self._records("winners", key)]
        return verdicts[-1] if verdicts and verdicts[-1].steering else None

    def has_other_winners(self, key: Key) -> bool:
        """For other hardware, or from another release."""
        query = "SELECT count(*) FROM winners WHERE workload = ? AND (hardware != ? OR compiler != ?)"
        with self._errors():
            return self._has_tables and bool(self._one(query, *key))
