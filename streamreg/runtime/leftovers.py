"""The input that retention has left, in the order in which a new job would take it.

It needs no commit log. The same offsets always give the same order, so `verify` can go over it too.
"""

from collections.abc import Iterator, Mapping

from streamreg.message import Message
from streamreg.runtime.input import payload_bytes
from streamreg.runtime.partition_queue import LOOKAHEAD, Dating, PartitionQueue, interleave
from streamreg.runtime.topics import Cursor

_MESSAGES, _BYTES = 2000, 1 << 20  # in hand from each partition


def in_order(ends: Mapping[Cursor, int], dating: Dating | None) -> Iterator[list[Message]]:
    """Each cursor's messages up to its end. Features come before labels in `ends`."""
    queues = {cursor: PartitionQueue(0) for cursor in ends}
    for cursor, queue in queues.items():
        queue.end = ends[cursor]
    while any(queue.messages or queue.has_more for queue in queues.values()):
        for cursor, queue in queues.items():
            _top_up(queue, cursor)
        yield interleave([*queues.values()], dating, _MESSAGES * len(queues))


def _top_up(queue: PartitionQueue, cursor: Cursor) -> None:
    """By the messages alone, and not by how polls happen to cut them."""
    held = queue.messages
    size = payload_bytes(held)
    while queue.has_more and (len(held) <= LOOKAHEAD or (len(held) < _MESSAGES and size < _BYTES)):
        if (message := cursor.next()) and message.offset < queue.end:
            held.append(message)
            queue.fetched, size = message.offset + 1, size + len(message.value or b"")
        else:
            queue.fetched = queue.end
