"""The embedded broker."""

import difflib
from collections.abc import Collection, Iterable, Mapping

from streamreg.brokers.embedded import log
from streamreg.brokers.embedded.database import Database
from streamreg.brokers.embedded.group import EmbeddedMembership
from streamreg.brokers.embedded.reader import EmbeddedReader
from streamreg.brokers.properties import COMPACTED_TOPIC, SESSION_TIMEOUT_MS, integer
from streamreg.brokers.protocol import Bounds, BrokerError, Membership, Reader, Sender
from streamreg.brokers.topics import (
    Router,
    check_name,
    check_new,
    not_compacted,
    partitions_of,
)
from streamreg.message import Outgoing, Partition

# Each property's default and least value. A retention of -1 keeps everything, as in Kafka.
PROPERTIES = {
    "retention.ms": (7 * 86_400_000, -1),
    "retention.bytes": (1 << 30, -1),
    "segment.bytes": (COMPACTED_TOPIC["segment.bytes"], 1),
    "delete.retention.ms": (COMPACTED_TOPIC["delete.retention.ms"], 0),
    "session.timeout.ms": (SESSION_TIMEOUT_MS, 100),
}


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

    def create(self, topic: str, partitions: int = 1, *, compacted: bool = False) -> bool:
        check_new(topic, partitions)
        with self._database.transaction(write=True, create=True) as db:
            if row := db.execute("SELECT compacted FROM topics WHERE name = ?", [topic]).fetchone():
                if compacted and not row[0]:
                    raise not_compacted(topic)
                return False
            limits = ("retention.ms", "retention.bytes", "segment.bytes", "delete.retention.ms")
            db.execute(
                "INSERT INTO topics VALUES (?, ?, ?, ?, ?, ?)",
                (topic, compacted, *(self._settings[name] for name in limits)),
            )
            db.executemany(
                "INSERT INTO partitions (topic, number) VALUES (?, ?)",
                [(topic, number) for number in range(partitions)],
            )
        return True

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
