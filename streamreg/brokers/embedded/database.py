"""The file: its format, its transactions and its errors."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamreg.brokers.protocol import BrokerError, Unavailable

APPLICATION_ID = int.from_bytes(b"SREG")
FORMAT = 2  # a file of format 1 becomes one of 2 with its first message that has headers
LOCK_SECONDS = 10.0

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE topics (
    name TEXT PRIMARY KEY, compacted INTEGER NOT NULL,
    retention_ms INTEGER NOT NULL, retention_bytes INTEGER NOT NULL,
    segment_bytes INTEGER NOT NULL, tombstone_ms INTEGER NOT NULL
);
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY, topic TEXT NOT NULL, number INTEGER NOT NULL,
    start INTEGER NOT NULL DEFAULT 0, next INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0, clean_bytes INTEGER NOT NULL DEFAULT 0,
    is_output INTEGER NOT NULL DEFAULT 0,
    UNIQUE (topic, number)
);
CREATE TABLE batches (
    log INTEGER NOT NULL, next INTEGER NOT NULL, arrived INTEGER NOT NULL,
    bytes INTEGER NOT NULL, key BLOB, tombstone INTEGER NOT NULL,
    checksum INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (log, next)
);
CREATE TABLE positions (
    log INTEGER NOT NULL, team TEXT NOT NULL, next INTEGER NOT NULL, recorded INTEGER NOT NULL,
    PRIMARY KEY (log, team)
) WITHOUT ROWID;
CREATE TABLE members (id TEXT PRIMARY KEY, team TEXT NOT NULL, timeout_ms INTEGER NOT NULL);
CREATE TABLE tasks (
    team TEXT NOT NULL, task INTEGER NOT NULL, owner TEXT NOT NULL, epoch INTEGER NOT NULL,
    PRIMARY KEY (team, task)
) WITHOUT ROWID
"""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Database:
    """One connection, which threads take in turn. Only `create` makes a missing file."""

    def __init__(self, path: str) -> None:
        self.name = path
        self.path = Path(path).expanduser().resolve()
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def exists(self) -> bool:
        with self._lock, self.errors():
            return self._open(create=False) is not None

    @contextmanager
    def transaction(
        self, *, write: bool = False, create: bool = False
    ) -> Iterator[sqlite3.Connection]:
        with self._lock, self.errors():
            connection = self._open(create)
            if connection is None:
                raise BrokerError(f"there is no embedded broker at {self.name}")
            with connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error) from error
        except OSError as error:
            raise BrokerError(f"cannot use {self.name}: {error.strerror}") from error

    def _explain(self, error: sqlite3.Error) -> BrokerError:
        match _code(error):
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                return Unavailable(f"{self.name} is locked: is a process that uses it suspended?")
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return Unavailable(f"cannot write {self.name} ({error}): free some disk space")
            case sqlite3.SQLITE_NOTADB:
                return self._foreign()
            case sqlite3.SQLITE_CORRUPT:
                return BrokerError(f"{self.name} is damaged ({error}): restore it from a copy")
            case _:
                return BrokerError(
                    f"cannot use {self.name} ({error}): check that it and its folder are writable"
                )

    def _foreign(self) -> BrokerError:
        return BrokerError(f"{self.name} is not a streamreg broker: choose another path")

    def _open(self, create: bool) -> sqlite3.Connection | None:
        if self._connection is None and (create or self.path.exists()):
            connection = sqlite3.connect(
                self.path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                if self._is_blank(connection):
                    if not create:
                        return None
                    self._lay_out(connection)
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute(f"PRAGMA journal_size_limit = {32 << 20}")
                self._connection = connection
            finally:
                if self._connection is None:
                    connection.close()
        return self._connection

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        """Raises if the file is anything but blank or ours."""
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == version == tables == 0:
            return True
        if application != APPLICATION_ID:
            raise self._foreign()
        if version > FORMAT:
            raise BrokerError(
                f"{self.name} has format {version}, and this release reads up to {FORMAT}:"
                " upgrade streamreg"
            )
        return False

    def _lay_out(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:  # SQLite does not wait for the lock that this change needs
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._is_blank(connection):  # another process may have got here first
                for statement in SCHEMA.split(";"):
                    connection.execute(statement)
