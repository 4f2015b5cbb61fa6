"""How a rebuilt state gets to the worker that owns the task, on the topic NAME.rebuilds.

The rebuild writes each task's state to partition 1, and then one request to partition 0. Until that
message, nothing has changed. After it, whoever owns a task makes its state ready in steps, and puts
it in place in one commit: see takeover.py. Each task answers each request in its commit log.
"""

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.message import Outgoing, Partition
from streamreg.runtime.chunks import ChunkAssembler, decompress, split
from streamreg.runtime.lineage import Snapshot
from streamreg.runtime.topics import Topics, read_all

WITHDRAWN = "the request was withdrawn"


class Request(msgspec.Struct):
    """One without states withdraws all the earlier ones."""

    id: str
    revision: int = 0
    states: list[Snapshot] = []  # by task

    def to_messages(self, topics: Topics, room: int) -> list[Outgoing]:
        return split(Partition(topics.rebuilds, 0), "request", msgspec.msgpack.encode(self), room)


def staging(topics: Topics) -> Partition:
    return Partition(topics.rebuilds, 1)


class Requests:
    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._broker, self._partition = broker, Partition(topics.rebuilds, 0)
        self._assembler, self._next = ChunkAssembler(), 0
        self._read: dict[int, Request] = {}

    def so_far(self) -> dict[int, Request]:
        """By offset."""
        start, end = self._broker.bounds([self._partition])[self._partition]
        if end > max(self._next, start):
            for message in read_all(self._broker, self._partition, first=self._next):
                if (whole := self._assembler.add(message)) and whole[1]:
                    request = msgspec.msgpack.decode(decompress(whole[1]), type=Request)
                    self._read[message.offset] = request
                self._next = message.offset + 1
        return self._read
