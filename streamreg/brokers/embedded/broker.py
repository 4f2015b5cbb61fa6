"""The embedded broker, with its sender and its reader."""

import difflib
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from sqlite3 import Connection

from streamreg.brokers.embedded import log
from streamreg.brokers.embedded.database import Database
from streamreg.brokers.embedded.group import EmbeddedMembership, count_members, delete_group
from streamreg.brokers.properties import COMPACTED_TOPIC, SESSION_TIMEOUT_MS, integer
from streamreg.brokers.protocol import (
    MESSAGE_BYTES,
    Bounds,
    BrokerError,
    Membership,
    OffsetGone,
    Reader,
    Retention,
    Sender,
    Topic,
)
from streamreg.brokers.topics import (
    Router,
    check_name,
    check_new,
    keeping,
    not_compacted,
    partitions_of,
    retention_of,
)
from streamreg.message import Message, Outgoing, Partition

# Each property's default and least value. A retention of -1 keeps everything, as in Kafka.
PROPERTIES = {
    "retention.ms": (7 * 86_400_000, -1),
    "retention.bytes": (1 << 30, -1),
    "segment.bytes": (COMPACTED_TOPIC["segment.bytes"], 1),
    "delete.retention.ms": (COMPACTED_TOPIC["delete.retention.ms"], 0),
    "session.timeout.ms": (SESSION_TIMEOUT_MS, 100),
}
SHORTEST_NAP, LONGEST_NAP = 0.001, 0.025


class EmbeddedBroker:
    def __init__(self, path: str, properties: Mapping[str, str]) -> None:
        # Kafka's other properties are let be, so that one config file serves both brokers.
        for name in properties.keys() - PROPERTIES.keys():
            if near := difflib.get_close_matches(name, PROPERTIES, n=1, cutoff=0.85):
                raise BrokerError(f"there is no property {name!r}; the nearest is {near[0]!r}")
        self._settings = {name: integer(properties, name, *PROPERTIES[name]) for name in PROPERTIES}
        self._database = Database(path)

    def __repr__(self) -> str:
        return f"EmbeddedBroker({self._database.name!r})"

    def topics(self) -> Mapping[str, int]:
        if not self._database.exists():
            return {}
        with self._database.transaction() as db:
            return log.topics(db)

    def describe(self, topics: Collection[str]) -> Mapping[str, Topic]:
        for topic in topics:
            check_name(topic)
        if not self._database.exists():
            return {}
        with self._database.transaction() as db:
            return {topic: found for topic in topics if (found := log.describe(db, topic))}

    def create(
        self,
        topic: str,
        partitions: int = 1,
        *,
        compacted: bool = False,
        retention_ms: float | None = None,
    ) -> bool:
        check_new(topic, partitions)
        with self._database.transaction(write=True, create=True) as db:
            if row := db.execute("SELECT compacted FROM topics WHERE name = ?", [topic]).fetchone():
                if compacted and not row[0]:
                    raise not_compacted(topic)
                return False
            limits = ("retention.ms", "retention.bytes", "segment.bytes", "delete.retention.ms")
            settings = self._settings | ({} if retention_ms is None else keeping(retention_ms))
            db.execute(
                "INSERT INTO topics VALUES (?, ?, ?, ?, ?, ?)",
                (topic, compacted, *(settings[name] for name in limits)),
            )
            first = secrets.randbits(62)  # also the topic's id
            db.executemany(
                "INSERT INTO partitions (id, topic, number) VALUES (?, ?, ?)",
                [(first + number, topic, number) for number in range(partitions)],
            )
        return True

    def retention(self, topic: str) -> Retention:
        with self._database.transaction() as db:
            found = log.find(db, Partition(topic, 0))
        limits = found.retention_ms, found.retention_bytes
        return retention_of(*limits, deletes=not found.compacted, compacts=found.compacted)

    def retain(self, topic: str, ms: float) -> None:
        with self._database.transaction(write=True) as db:
            db.execute(
                "UPDATE topics SET retention_ms = ?, retention_bytes = ? WHERE name = ?",
                (*keeping(ms).values(), topic),
            )

    def bounds(
        self, partitions: Collection[Partition], *, committed: bool = False
    ) -> Mapping[Partition, Bounds]:
        """No reader sees an open transaction here, so `committed` changes nothing."""
        if not self._database.exists():
            for topic, _ in partitions:
                check_name(topic)
                raise BrokerError(f"there is no topic {topic!r}, nor any at {self._database.name}")
            return {}
        with self._database.transaction() as db:
            logs = {partition: log.find(db, partition) for partition in partitions}
        return {partition: Bounds(found.start, found.end) for partition, found in logs.items()}

    def offsets_at(self, partitions: Collection[Partition], time: int) -> Mapping[Partition, int]:
        with self._database.transaction() as db:
            return {partition: log.offset_at(db, partition, time) for partition in partitions}

    def message_bytes(self, topics: Collection[str]) -> int:
        return MESSAGE_BYTES

    def members(self, group: str) -> int:
        return count_members(self._database, group)

    def delete(self, topic: str) -> None:
        with self._database.transaction(write=True) as db:
            log.delete(db, topic)

    def delete_group(self, group: str) -> None:
        delete_group(self._database, group)

    def sender(self) -> Sender:
        return EmbeddedSender(self._database, Router(self))

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        self.bounds(positions)  # refuses a missing partition
        return EmbeddedReader(self._database, positions)

    def join(self, group: str, topic: str) -> Membership:
        tasks = len(partitions_of(self, topic))
        timeout_ms = self._settings["session.timeout.ms"]
        return EmbeddedMembership(self._database, Router(self), group, tasks, timeout_ms)

    def close(self) -> None:
        self._database.close()


class EmbeddedSender:
    def __init__(self, database: Database, router: Router) -> None:
        self._database, self._router = database, router

    def send(self, messages: Iterable[Outgoing]) -> None:
        if routed := self._router.route(messages):
            with self._database.transaction(write=True) as db:
                log.append(db, routed, is_output=False)

    def close(self) -> None:
        """Each send is already on disk."""


class EmbeddedReader:
    def __init__(self, database: Database, positions: Mapping[Partition, int]) -> None:
        self._database = database
        self._positions = dict(positions)
        # The rest of a batch that a poll's limit cut short.
        self._held: dict[Partition, list[Message]] = {partition: [] for partition in positions}
        self._paused: frozenset[Partition] = frozenset()
        self._last_message = time.monotonic()

    def poll(self, timeout: float, limit: int) -> list[Message]:
        deadline = time.monotonic() + timeout
        while not (messages := self._fetch(limit)):
            now = time.monotonic()
            if now >= deadline:
                return []
            # SQLite cannot wake another process, so look often while the stream is lively.
            nap = min(max((now - self._last_message) / 20, SHORTEST_NAP), LONGEST_NAP)
            time.sleep(min(nap, deadline - now))
        self._last_message = time.monotonic()
        return messages

    def _fetch(self, limit: int) -> list[Message]:
        active = [partition for partition in self._held if partition not in self._paused]
        if not active:
            return []
        with self._database.transaction() as db:
            self._top_up(db, active, limit)
        messages: list[Message] = []
        for partition in active:
            room, held = limit - len(messages), self._held[partition]
            if room and held:
                messages += held[:room]
                self._positions[partition] = messages[-1].offset + 1
                del held[:room]
                self._held[partition] = self._held.pop(partition)  # the others go first next time
        return messages

    def _top_up(self, db: Connection, active: list[Partition], limit: int) -> None:
        """Hold an equal share of `limit` from each partition that has more."""
        unread = {}
        for partition in active:
            held, found = self._held[partition], log.find(db, partition)
            position = held[-1].offset + 1 if held else self._positions[partition]
            if found.start <= position < found.end:
                unread[partition] = found, position
            elif position != found.end and not held:
                raise OffsetGone(partition, position, found.start, found.end)
        for partition, (found, position) in unread.items():
            held = self._held[partition]
            if (wanted := limit // len(unread) + 1 - len(held)) > 0:
                held += log.read(db, partition, found, position, wanted)
            if not held:  # compaction has left a gap at the end
                self._positions[partition] = found.end

    def positions(self) -> Mapping[Partition, int]:
        return dict(self._positions)

    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused = frozenset(partitions)

    def close(self) -> None:
        self._held.clear()
