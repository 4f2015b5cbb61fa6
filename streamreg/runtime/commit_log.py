"""What each commit notes for `verify`: the order of its input, and the weights it published.

Kafka keeps no order across partitions. The notes have a topic of their own, which expires like the
outputs, because compaction would erase them from the state topic.
"""

import platform
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from itertools import groupby
from operator import attrgetter

import llvmlite.binding
import msgspec

from streamreg.errors import StateError
from streamreg.message import Message, Outgoing, Partition
from streamreg.runtime.chunks import Assembler, expand, split
from streamreg.settings import Settings


class Span(msgspec.Struct, array_like=True):
    """The messages that a commit took from one partition."""

    topic: str
    partition: int
    first: int
    last: int
    count: int = 0


class Origin(msgspec.Struct):
    """How a task began."""

    settings: Settings
    start_checksum: int | None  # of the saved state that it started from


class Note(msgspec.Struct, omit_defaults=True):
    sequence: int
    build: str
    origin: Origin | None = None  # in the first note only
    labels: tuple[str, ...] = ()
    spans: Sequence[Span] = ()
    runs: Sequence[int] = ()  # pairs: an index into the spans, and how many messages in a row
    published: Sequence[int] = ()
    merged: Sequence[int] = ()  # for merged weights, the sequence of each task's model, or -1

    def written(self, partition: Partition) -> list[Outgoing]:
        return split(partition, "note", msgspec.msgpack.encode(self))


def describe_order(messages: Sequence[Message]) -> tuple[list[Span], list[int]]:
    """The spans and runs of a note."""
    indices: dict[tuple[str, int], int] = {}
    spans: list[Span] = []
    runs: list[int] = []
    for place, group in groupby(messages, attrgetter("topic", "partition")):
        run = list(group)
        if place not in indices:
            indices[place] = len(spans)
            spans.append(Span(place[0], place[1], run[0].offset, run[0].offset))
        span = spans[indices[place]]
        span.last, span.count = run[-1].offset, span.count + len(run)
        runs += indices[place], len(run)
    return spans, runs


def read_notes(messages: Iterable[Message]) -> Iterator[Note]:
    assembler = Assembler()
    for _, packed, _ in filter(None, map(assembler.add, messages)):
        if packed:
            yield msgspec.msgpack.decode(expand(packed), type=Note)
    if assembler.broken:
        raise StateError("the last note of the commits topic fails its checksum")


def checksum(parts: Mapping[str, bytes]) -> int:
    crc = 0
    for name in sorted(parts):
        crc = zlib.crc32(parts[name], crc)
    return crc


@cache
def build() -> str:
    """All that may change a result in its last bits: the releases and the processor."""
    releases = [f"{name} {version(name)}" for name in ("streamreg", "numba", "numpy")]
    return f"{', '.join(releases)} on {platform.machine()} {llvmlite.binding.get_host_cpu_name()}"
