"""Kafka behind the protocol, whichever client talks to it."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from streamreg.brokers.kafka.client import Admin, Client, Producer
from streamreg.brokers.kafka.errors import OutOfRange, RefusedConfig
from streamreg.brokers.kafka.group import KafkaMembership
from streamreg.brokers.kafka.settings import REACH_SECONDS, KafkaSettings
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
    Unavailable,
)
from streamreg.brokers.topics import (
    Router,
    check_exists,
    check_name,
    check_new,
    keeping,
    not_compacted,
    partitions_of,
    retention_of,
)
from streamreg.message import Message, Outgoing, Partition

T = TypeVar("T")
_BATCH_OVERHEAD = 128  # bytes around one message's key and value


class KafkaBroker:
    def __init__(self, servers: str, client: str, properties: Mapping[str, str]) -> None:
        self._settings = KafkaSettings(servers, properties)
        self._client = _load(client, self._settings)
        self._lock = threading.RLock()
        self._admin: Admin | None = None
        self._widths: dict[str, int] = {}
        self._rooms: dict[str, int] = {}

    def __repr__(self) -> str:
        return f"KafkaBroker({self._settings.servers!r})"

    def topics(self) -> Mapping[str, int]:
        topics = self._ask(lambda admin: admin.topics())
        internal = ("__consumer_offsets", "__transaction_state", "__share_group_state")
        return {name: width for name, width in topics.items() if name not in internal}

    def describe(self, topics: Collection[str]) -> Mapping[str, Topic]:
        for topic in topics:
            check_name(topic)
        return self._ask(lambda admin: admin.describe(topics)) if topics else {}

    def create(
        self,
        topic: str,
        partitions: int = 1,
        *,
        compacted: bool = False,
        retention_ms: float | None = None,
    ) -> bool:
        check_new(topic, partitions)
        configs = self._settings.compacted_topics if compacted else [self._settings.plain_topic]
        if retention_ms is not None:
            configs = [_keeping(retention_ms), *configs]
        created = False
        # Looking first lets a user without the permission to create use topics made for them.
        if not self.describe([topic]):
            created = self._ask(lambda admin: _create(admin, topic, partitions, configs))
            self._ask(lambda admin: _await_leaders(admin, topic))
        if compacted and not created and "delete" in self._config(topic, "cleanup.policy"):
            raise not_compacted(topic)
        return created

    def retention(self, topic: str) -> Retention:
        config = self._ask(lambda admin: admin.config(topic))
        ms, size = (int(config.get(name) or -1) for name in ("retention.ms", "retention.bytes"))
        policy = config.get("cleanup.policy") or "delete"
        return retention_of(ms, size, deletes="delete" in policy, compacts="compact" in policy)

    def retain(self, topic: str, ms: float) -> None:
        self._ask(lambda admin: admin.alter(topic, _keeping(ms)))

    def bounds(
        self, partitions: Collection[Partition], *, committed: bool = False
    ) -> Mapping[Partition, Bounds]:
        def ask(admin: Admin) -> dict[Partition, Bounds]:
            for topic, number in partitions:
                if not 0 <= number < self._widths.get(topic, 0):
                    check_name(topic)
                    width = self._widths[topic] = _width(admin, topic)
                    check_exists(
                        Partition(topic, number), {topic: width} if width else self.topics()
                    )
            starts = admin.offsets(partitions, "start")
            ends = admin.offsets(partitions, "committed end" if committed else "end")
            return {p: Bounds(starts[p], ends[p]) for p in partitions}

        return self._ask(ask) if partitions else {}

    def offsets_at(self, partitions: Collection[Partition], time: int) -> Mapping[Partition, int]:
        bounds = self.bounds(partitions, committed=True)  # first, so that no message is passed over
        found = self._ask(lambda admin: admin.offsets(partitions, max(time, 0)))
        return {p: end if found[p] < 0 else min(found[p], end) for p, (_, end) in bounds.items()}

    def message_bytes(self, topics: Collection[str]) -> int:
        """Also keeps later producers' batches within that."""
        for topic in set(topics) - self._rooms.keys():
            try:
                most = self._config(topic, "max.message.bytes")
            except Unavailable:
                raise
            except BrokerError:  # whoever may write a topic need not be allowed to see its settings
                most = ""
            self._rooms[topic] = int(most) - _BATCH_OVERHEAD if most else MESSAGE_BYTES
        room = min(MESSAGE_BYTES, *map(self._rooms.__getitem__, topics))
        self._settings.batch_bytes = min(self._settings.batch_bytes, room)
        return room

    def members(self, group: str) -> int:
        return self._ask(lambda admin: admin.members(group))

    def delete(self, topic: str) -> None:
        self._ask(lambda admin: admin.delete(topic))
        self._widths.pop(topic, None)
        self._rooms.pop(topic, None)

    def delete_group(self, group: str) -> None:
        self._ask(lambda admin: admin.delete_group(group))

    def sender(self) -> Sender:
        return KafkaSender(self._client, Router(self))

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        return KafkaReader(self, self._client, positions)

    def join(self, group: str, topic: str) -> Membership:
        partitions_of(self, topic)
        return KafkaMembership(self._client, self._settings, Router(self), group, topic)

    def close(self) -> None:
        with self._lock:
            admin, self._admin = self._admin, None
            self._widths.clear()
            if admin is not None:
                admin.close()

    def _config(self, topic: str, name: str) -> str:
        return self._ask(lambda admin: admin.config(topic)).get(name) or ""

    def _ask(self, question: Callable[[Admin], T]) -> T:
        """Ride out a change of leader. A client that has failed is never asked again."""
        with self._lock:
            deadline = time.monotonic() + REACH_SECONDS - 0.5
            while True:
                try:
                    if self._admin is None:
                        self._admin = self._client.admin()
                    return question(self._admin)
                except Unavailable:
                    self.close()
                    if time.monotonic() >= deadline:
                        raise
                    time.sleep(0.05)


def _load(client: str, settings: KafkaSettings) -> Client:
    if client == "kafka-python":
        from streamreg.brokers.kafka.pure.client import PureClient

        return PureClient(settings)
    try:
        from streamreg.brokers.kafka.confluent.client import ConfluentClient
    except ModuleNotFoundError as error:
        raise BrokerError(
            "the client 'confluent' is not installed: pip install 'streamreg[fast]'"
        ) from error
    return ConfluentClient(settings)


def _create(admin: Admin, topic: str, partitions: int, configs: list[dict[str, str]]) -> bool:
    """With the first of the settings that the cluster's policy allows."""
    for config in configs[:-1]:
        with suppress(RefusedConfig):
            return admin.create(topic, partitions, config)
    return admin.create(topic, partitions, configs[-1])


def _keeping(ms: float) -> dict[str, str]:
    return {name: str(value) for name, value in keeping(ms).items()} | {"cleanup.policy": "delete"}


def _width(admin: Admin, topic: str) -> int:
    return sum(found.partitions for found in admin.describe([topic]).values())


def _await_leaders(admin: Admin, topic: str) -> None:
    """The controller answers a creation before the brokers have heard of it."""
    if not (width := _width(admin, topic)):
        raise Unavailable(f"Kafka has created {topic!r}, but does not show it yet")
    admin.offsets([Partition(topic, number) for number in range(width)], "end")


class KafkaSender:
    def __init__(self, client: Client, router: Router) -> None:
        self._client, self._router = client, router
        self._producer: Producer | None = None

    def send(self, messages: Iterable[Outgoing]) -> None:
        if routed := self._router.route(messages):
            if self._producer is None:
                self._producer = self._client.producer(None)
            try:
                self._producer.send(routed)
            except BaseException:
                self.close()  # or what is still queued would go out with a later send
                raise

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.close()


class KafkaReader:
    """Turns a position out of range into OffsetGone, at every poll, with the bounds."""

    def __init__(
        self, broker: KafkaBroker, client: Client, positions: Mapping[Partition, int]
    ) -> None:
        self._broker = broker
        bounds = broker.bounds(positions)
        self._gone = next(
            (p for p, at in positions.items() if not bounds[p].start <= at <= bounds[p].end), None
        )
        self._reader = client.reader(positions)

    def poll(self, timeout: float, limit: int) -> list[Message]:
        if self._gone is None:
            try:
                return self._reader.poll(timeout, limit)
            except OutOfRange as error:
                self._gone = error.partition
        bounds = self._broker.bounds([self._gone])[self._gone]
        raise OffsetGone(self._gone, self.positions()[self._gone], *bounds)

    def positions(self) -> Mapping[Partition, int]:
        return self._reader.positions()

    def pause(self, partitions: Collection[Partition]) -> None:
        self._reader.pause(partitions)

    def close(self) -> None:
        self._reader.close()
