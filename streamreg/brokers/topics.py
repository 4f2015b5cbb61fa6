"""The rules for topics and messages, which are the same on every broker."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count

from streamreg.brokers.protocol import (
    MESSAGE_BYTES,
    Broker,
    BrokerError,
    Retention,
    Topic,
    Unavailable,
)
from streamreg.errors import suggestion
from streamreg.message import Outgoing, Partition

MOST_PARTITIONS = 10_000
_NAME = re.compile(r"[a-zA-Z0-9._-]{1,249}")

Routed = Mapping[Partition, list[Outgoing]]


def partitions_of(broker: Broker, topic: str) -> list[Partition]:
    """Raises, with the nearest name, if the topic is missing."""
    return [Partition(topic, n) for n in range(existing(broker, [topic])[topic].partitions)]


def existing(broker: Broker, topics: Collection[str]) -> Mapping[str, Topic]:
    """Raises, with the nearest name, if any of the topics is missing."""
    found = broker.describe(topics)
    for topic in topics:
        if topic not in found:
            broker.bounds([Partition(topic, 0)])  # names the cause, unless it has just been made
            check_exists(Partition(topic, 0), broker.topics())
            raise Unavailable(f"the topic {topic!r} is being created or deleted")
    return found


def check_name(topic: str) -> None:
    if not _NAME.fullmatch(topic) or topic in (".", ".."):
        raise BrokerError(
            f"{topic[:260]!r} is not a topic's name: use 1 to 249 of a-z, A-Z, 0-9, '.', '_', '-'"
        )


def check_new(topic: str, partitions: int) -> None:
    check_name(topic)
    if not 1 <= partitions <= MOST_PARTITIONS:
        raise BrokerError(f"a topic has 1 to {MOST_PARTITIONS:,} partitions, not {partitions}")


def check_exists(partition: Partition, topics: Mapping[str, int]) -> None:
    topic, number = partition
    if topic not in topics:
        check_name(topic)
        hint = suggestion(topic, topics) or "; the broker shows no topics at all"
        raise BrokerError(f"there is no topic {topic!r}{hint}")
    if not 0 <= number < topics[topic]:
        raise BrokerError(f"{topic!r} has no partition {number}: it has {topics[topic]}")


def keeping(ms: float) -> dict[str, int]:
    """The properties of a topic that keeps each message for so long."""
    return {"retention.ms": -1 if ms == math.inf else int(ms), "retention.bytes": -1}


def retention_of(ms: int, size: int, *, deletes: bool, compacts: bool) -> Retention:
    """From a topic's retention.ms, retention.bytes and cleanup.policy."""
    return Retention(ms if deletes and ms >= 0 else math.inf, size < 0 and not compacts)


def not_compacted(topic: str) -> BrokerError:
    return BrokerError(
        f"the topic {topic!r} exists and deletes old messages, but must keep them:"
        " use another name, or on Kafka set its cleanup.policy to compact"
    )


class Router:
    """Checks messages and sorts them by partition, so that a bad one stops all before any goes.

    Keys are placed as Kafka's Java client places them. Messages without one take turns.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._known: dict[str, int] = {}
        self._rooms: dict[str, int] = {}
        self._turns: defaultdict[str, count[int]] = defaultdict(count)

    def route(self, messages: Iterable[Outgoing]) -> Routed:
        routed = defaultdict(list)
        for message in messages:
            topic, value, key, number, timestamp, _ = message
            room = self._rooms.get(topic) or self._room(topic)
            if (size := len(value or b"") + len(key or b"")) > room:
                raise BrokerError(
                    f"a message for {topic!r} has {size:,} bytes; the limit is {room:,}"
                    + ", by the topic's max.message.bytes" * (room < MESSAGE_BYTES)
                )
            if timestamp is not None and not 0 <= timestamp < 1 << 63:
                raise BrokerError(
                    f"a message for {topic!r} has the time {timestamp},"
                    " which is not a count of milliseconds since 1970"
                )
            if value is None and key is None:
                raise BrokerError(f"a tombstone for {topic!r} needs a key")
            if number is None:
                if (width := self._known[topic]) == 1:
                    number = 0
                else:
                    number = (next(self._turns[topic]) if key is None else _hash(key)) % width
            routed[topic, number].append(message)
        for topic, number in routed:
            if not 0 <= number < self._known.get(topic, 0):
                self._width(Partition(topic, number))
        return {Partition(*place): batch for place, batch in routed.items()}

    def _room(self, topic: str) -> int:
        self._width(Partition(topic, 0))
        return self._rooms.setdefault(topic, self._broker.message_bytes([topic]))

    def _width(self, partition: Partition) -> int:
        self._known[partition.topic] = len(partitions_of(self._broker, partition.topic))
        check_exists(partition, self._known)
        return self._known[partition.topic]


@functools.lru_cache(maxsize=1 << 14)
def _hash(key: bytes) -> int:
    from kafka.partitioner.default import murmur2

    return murmur2(key) & 0x7FFFFFFF
