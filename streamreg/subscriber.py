"""Committed messages out of topics."""

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from streamreg.brokers import connect, partitions_of
from streamreg.brokers.protocol import Broker
from streamreg.formats.json_records import parse
from streamreg.formats.messages import rows_of
from streamreg.message import Message
from streamreg.runtime.input import InputReader
from streamreg.runtime.partition_queue import Dating

_POLL_SECONDS = 0.2


def subscribe(
    topic: str,
    broker: str | None = None,
    *,
    from_start: bool = False,
    until_idle: bool = False,
    stop: threading.Event | None = None,
    client: str | None = None,
    properties: Mapping[str, object] | None = None,
) -> Iterator[dict[str, Any]]:
    """Each committed record of the topic, from the first `next` on or `from_start`.

    `until_idle` reads from the start and stops at the end.
    """
    with closing(connect(broker, client=client, properties=properties)) as connected:
        for messages in follow(connected, [topic], from_start, until_idle, stop):
            yield from map(parse, rows_in(messages))


def follow(
    broker: Broker,
    topics: Sequence[str],
    from_start: bool,
    until_idle: bool,
    stop: threading.Event | None,
    dating: Dating | None = None,
) -> Generator[list[Message], None, None]:
    """Messages in the order that a worker would take them. A missing topic raises at once."""
    partitions = [partition for topic in topics for partition in partitions_of(broker, topic)]
    bounds = broker.bounds(partitions, committed=True)
    starts = {p: bounds[p].start if from_start or until_idle else bounds[p].end for p in partitions}

    def polls() -> Generator[list[Message], None, None]:
        with closing(InputReader(broker, {0: starts}, dating)) as reader:
            while not (stop and stop.is_set()) and not (until_idle and reader.is_drained()):
                yield reader.poll(_POLL_SECONDS)[0]

    return polls()


def rows_in(messages: Sequence[Message]) -> Iterator[bytes]:
    """Each record on one line. Tombstones hold none."""
    for message in messages:
        if message.value and b"\n" in message.value:
            yield from (row.replace(b"\n", b" ").strip() for row in rows_of(message.value))
        elif message.value:
            yield message.value
