"""Groups on the embedded broker.

A task's row names its owner and an epoch, which every claim and every change of owner raises.
A commit checks the epoch in the transaction that writes, so a former owner can write nothing.
"""

import os
import sqlite3
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import Connection

from streamreg.brokers.embedded import log
from streamreg.brokers.embedded.database import Database, is_busy, now_ms
from streamreg.brokers.protocol import Fenced
from streamreg.brokers.topics import Router
from streamreg.message import Outgoing, Partition

REVIEW_SECONDS = 0.05


def assign_tasks(tasks: int, owners: Mapping[int, str], members: list[str]) -> dict[int, str]:
    """Spread the tasks evenly over the members, moving as few as possible."""
    assigned = {task: owner for task, owner in owners.items() if owner in members and task < tasks}
    load = Counter(assigned.values())
    for task in range(tasks):
        idlest = min(members, key=load.__getitem__)
        if task not in assigned:
            assigned[task] = idlest
            load[idlest] += 1
    while True:
        idlest, busiest = min(members, key=load.__getitem__), max(members, key=load.__getitem__)
        if load[busiest] - load[idlest] <= 1:
            return assigned
        assigned[max(task for task, owner in assigned.items() if owner == busiest)] = idlest
        load.update({idlest: 1, busiest: -1})


def count_members(database: Database, group: str) -> int:
    """A frozen one counts, since it may thaw."""
    with database.transaction() as db:
        members = db.execute("SELECT id FROM members WHERE team = ?", (group,)).fetchall()
    return sum(
        _seconds_since_heartbeat(_file(database, member)) is not None for (member,) in members
    )


def delete_group(database: Database, group: str) -> None:
    with database.transaction(write=True) as db:
        for (member,) in db.execute("SELECT id FROM members WHERE team = ?", (group,)).fetchall():
            _file(database, member).unlink(missing_ok=True)
        for table in "members", "positions", "tasks":
            db.execute(f"DELETE FROM {table} WHERE team = ?", (group,))


def _file(database: Database, member: str) -> Path:
    return Path(f"{database.path}.member-{uuid.UUID(member).hex}")


class EmbeddedMembership:
    def __init__(
        self, database: Database, router: Router, group: str, tasks: int, timeout_ms: int
    ) -> None:
        self._database, self._router, self._group, self._tasks = database, router, group, tasks
        self._id = uuid.uuid4().hex
        self._owned: frozenset[int] = frozenset()
        self._next_review = 0.0
        with database.errors():
            self._session = Session(_file(database, self._id), timeout_ms / 1000)
        try:
            with database.transaction(write=True) as db:
                db.execute("INSERT INTO members VALUES (?, ?, ?)", (self._id, group, timeout_ms))
        except BaseException:
            self.close()
            raise

    def owned(self) -> frozenset[int] | None:
        if time.monotonic() >= self._next_review:
            with self._database.transaction() as db:
                owners = self._owners(db)
                live, dead = self._members(db)
            if dead or assign_tasks(self._tasks, owners, live) != owners:
                with self._database.transaction(write=True) as db:
                    owners = self._rebalance(db)
            self._owned = frozenset(task for task in owners if owners[task] == self._id)
            self._next_review = time.monotonic() + REVIEW_SECONDS
        return self._owned

    def claim(self, task: int) -> "EmbeddedWriter":
        self._next_review = 0.0
        with self._database.transaction(write=True) as db:
            own, values = "team = ? AND task = ? AND owner = ?", (self._group, task, self._id)
            db.execute(f"UPDATE tasks SET epoch = epoch + 1 WHERE {own}", values)
            epochs = db.execute(f"SELECT epoch FROM tasks WHERE {own}", values).fetchall()
        if not epochs:
            raise Fenced(f"this worker does not own task {task} of {self._group!r}")
        return EmbeddedWriter(self._database, self._router, self._group, task, epochs[0][0])

    def close(self) -> None:
        """Leaving is the same as dying, so it needs no write, which a full disk could refuse."""
        self._session.close()

    def _owners(self, db: Connection) -> dict[int, str]:
        return dict(db.execute("SELECT task, owner FROM tasks WHERE team = ?", (self._group,)))

    def _members(self, db: Connection) -> tuple[list[str], list[str]]:
        """The live and the dead, oldest first. A frozen member is neither."""
        live, dead = [], []
        for member, timeout_ms in db.execute(
            "SELECT id, timeout_ms FROM members WHERE team = ? ORDER BY rowid", (self._group,)
        ).fetchall():
            file = _file(self._database, member)
            seconds = 0.0 if member == self._id else _seconds_since_heartbeat(file)
            if seconds is None:
                dead.append(member)
            elif seconds * 1000 < timeout_ms:
                live.append(member)
        if self._id not in live:
            raise Fenced(f"this worker is no longer a member of {self._group!r}")
        return live, dead

    def _rebalance(self, db: Connection) -> dict[int, str]:
        live, dead = self._members(db)
        for member in dead:
            db.execute("DELETE FROM members WHERE id = ?", (member,))
            _file(self._database, member).unlink(missing_ok=True)
        owners = assign_tasks(self._tasks, self._owners(db), live)
        db.executemany(
            "INSERT INTO tasks VALUES (?, ?, ?, 0) ON CONFLICT (team, task) DO UPDATE"
            " SET owner = excluded.owner, epoch = epoch + 1 WHERE owner != excluded.owner",
            [(self._group, task, owner) for task, owner in owners.items()],
        )
        return owners


class EmbeddedWriter:
    def __init__(
        self, database: Database, router: Router, group: str, task: int, epoch: int
    ) -> None:
        self._database, self._router = database, router
        self._group, self._task, self._epoch = group, task, epoch
        self._spent = False

    def commit(self, messages: Iterable[Outgoing], positions: Mapping[Partition, int]) -> None:
        if self._spent:
            raise Fenced(f"the writer of task {self._task} is spent: claim the task again")
        self._spent = True
        routed = self._router.route(messages)
        with self._database.transaction(write=True) as db:
            epoch = db.execute(
                "SELECT epoch FROM tasks WHERE team = ? AND task = ?", (self._group, self._task)
            ).fetchone()
            if epoch != (self._epoch,):
                raise Fenced(f"task {self._task} of {self._group!r} has passed to another worker")
            for partition, position in positions.items():
                db.execute(
                    "REPLACE INTO positions VALUES (?, ?, ?, ?)",
                    (log.find(db, partition).id, self._group, position, now_ms()),
                )
            log.append(db, routed, is_output=True)
        self._spent = False

    def close(self) -> None:
        self._spent = True


class Session:
    """Shows that a member lives: it holds a lock on an empty file, and keeps touching that file.

    The system frees the lock the moment the process dies. A frozen process keeps the lock, but its
    file grows stale. The lock is SQLite's, which works on every platform and between threads.
    """

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._lock = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._lock.execute("PRAGMA journal_mode = OFF")
        self._lock.execute("BEGIN EXCLUSIVE")
        self._closed = threading.Event()
        threading.Thread(target=self._heartbeat, args=(timeout / 6,), daemon=True).start()

    def _heartbeat(self, interval: float) -> None:
        while not self._closed.wait(interval):
            with suppress(OSError):  # the others then take over, and commits are fenced
                os.utime(self._path)

    def close(self) -> None:
        self._closed.set()
        self._lock.close()
        self._path.unlink(missing_ok=True)


def _seconds_since_heartbeat(path: Path) -> float | None:
    """Seconds since the member's last sign of life, or None if it is dead."""
    try:
        touched = path.stat().st_mtime
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except FileNotFoundError:
        return None
    except sqlite3.OperationalError as error:
        if is_busy(error):
            return time.time() - touched
    return None
