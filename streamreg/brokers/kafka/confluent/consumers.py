"""confluent-kafka's consumer, once as a reader and once as a member of a group."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamreg.brokers.kafka.client import OnAssignment
from streamreg.brokers.kafka.confluent.connection import Connector
from streamreg.brokers.kafka.errors import OutOfRange
from streamreg.brokers.protocol import BrokerError, Unavailable
from streamreg.message import Headers, Message, Partition

_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)
_MOST_MESSAGES = 1_000_000  # that one call of the client may ask for


class ConfluentReader:
    def __init__(self, connector: Connector, positions: Mapping[Partition, int]) -> None:
        self._connector = connector
        self._positions = dict(positions)
        self._doing = f"read {', '.join(sorted({repr(p.topic) for p in positions}))}"
        self._failure: BrokerError | None = None
        self._active: set[Partition] = set()
        config = {
            "group.id": "streamreg-reader",  # required, but never joined
            "enable.partition.eof": True,  # the only news of a gap at the end
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,  # by default a full queue stops fetching for 1 s
            "queued.max.messages.kbytes": 16 << 10,
        }
        self._consumer = connector.make(Consumer, _FIXED | config)
        self.pause(())

    def poll(self, timeout: float, limit: int) -> list[Message]:
        deadline = time.monotonic() + timeout
        limit = min(limit, _MOST_MESSAGES)
        messages: list[Message] = []
        with self._connector.errors(self._doing):
            while not messages:
                if self._failure is not None:
                    raise self._failure
                # Given a time-out, `consume` would wait until it had all that it was asked for.
                events = self._consumer.consume(limit, 0)
                if not events:
                    events = self._consumer.consume(1, max(0, deadline - time.monotonic()))
                    if not events:
                        break
                    if limit > 1:
                        events += self._consumer.consume(limit - 1, 0)
                messages = self._sort(events)
            for place in self._consumer.position(self._places(self._active)):
                self._advance(Partition(place.topic, place.partition), place.offset)
        return messages

    def _sort(self, events: list[Any]) -> list[Message]:
        new = tuple.__new__  # Message(...) would run Python code for each one
        messages = [
            new(
                Message,
                (
                    e.topic(),
                    e.partition(),
                    e.offset(),
                    e.timestamp()[1],
                    e.key(),
                    e.value(),
                    _headers(e),
                ),
            )
            for e in events
            if e.error() is None
        ]
        if len(messages) < len(events):
            for event in events:
                if (error := event.error()) is not None:
                    self._note(Partition(event.topic(), event.partition()), event.offset(), error)
        return messages

    def _note(self, partition: Partition, offset: int, error: KafkaError) -> None:
        """A failure waits for the next poll, so that the messages before it are not lost."""
        if error.code() == KafkaError._PARTITION_EOF:
            self._advance(partition, offset)
        elif error.code() in _OUT_OF_RANGE:
            self._failure = OutOfRange(partition)
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # a reader needs no group
            failure = self._connector.explain(self._doing, error)
            if not isinstance(failure, Unavailable):
                self._failure = failure

    def _advance(self, partition: Partition, position: int) -> None:
        self._positions[partition] = max(self._positions[partition], position)

    def positions(self) -> Mapping[Partition, int]:
        return dict(self._positions)

    def pause(self, partitions: Collection[Partition]) -> None:
        """By assignment, so that each partition goes on from exactly the position reported."""
        active = self._positions.keys() - set(partitions)
        with self._connector.errors(self._doing):
            if stopped := self._active - active:
                self._consumer.incremental_unassign(self._places(stopped))
            if started := active - self._active:
                self._consumer.incremental_assign(self._places(started))
        self._active = active

    def _places(self, partitions: Iterable[Partition]) -> list[TopicPartition]:
        return [TopicPartition(*p, max(0, self._positions[p])) for p in partitions]

    def close(self) -> None:
        self._consumer.close()


def _headers(event: Any) -> Headers:
    try:
        return tuple(event.headers() or ())
    except (SystemError, UnicodeError):  # a name that is not UTF-8
        return ()


class ConfluentMember:
    def __init__(
        self, connector: Connector, group: str, topic: str, on_assignment: OnAssignment
    ) -> None:
        self._errors, self._group, self._tell = connector.errors, group, on_assignment
        self._tasks: frozenset[int] = frozenset()
        config = {
            "group.id": group,
            "group.protocol": "classic",  # the one that kafka-python's members speak
            "partition.assignment.strategy": "cooperative-sticky",
        }
        self._consumer = connector.make(Consumer, _FIXED | config)
        self._consumer.subscribe([topic], self._assigned, self._revoked, self._lost)

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.incremental_assign([TopicPartition(p.topic, p.partition, -1) for p in places])
        consumer.pause(places)
        self._tasks |= {place.partition for place in places}
        self._tell(self._tasks, consumer.consumer_group_metadata())

    def _revoked(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._tasks -= {place.partition for place in places}
        self._tell(self._tasks, consumer.consumer_group_metadata())

    def _lost(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._tasks = frozenset()
        self._tell(None, None)

    def poll(self, timeout: float) -> None:
        with self._errors(f"join the group {self._group!r}"):
            event = self._consumer.poll(timeout)
            if event is not None and event.error():
                raise KafkaException(event.error())

    def close(self) -> None:
        with suppress(KafkaException):
            if not self._tasks:  # `close` alone would not tell the group, which would wait for it
                self._consumer.unsubscribe()
                self._consumer.poll(0.1)
            self._consumer.close()
