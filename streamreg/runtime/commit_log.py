"""The commit log: the order of each commit's input, and the weights that it published.

`verify` and `rebuild` need it, since Kafka keeps no order across partitions. It has a topic of its
own, because compaction would erase it from the state topic.
"""

import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from importlib.metadata import version
from itertools import groupby
from operator import attrgetter

import msgspec

from streamreg.brokers.protocol import MESSAGE_BYTES, Broker
from streamreg.compiled.cache import processor
from streamreg.errors import StateError
from streamreg.formats.framing import Schemas
from streamreg.message import Message, Outgoing, Partition
from streamreg.runtime.chunks import ChunkAssembler, decompress, split
from streamreg.runtime.lineage import Base
from streamreg.runtime.topics import Heartbeat, read_all
from streamreg.settings import Runtime, Settings
from streamreg.state.serialization import Store


class OffsetRange(msgspec.Struct, array_like=True):
    """The messages that a commit took from one partition."""

    topic: str
    partition: int
    first: int
    last: int
    count: int = 0


class Origin(msgspec.Struct):
    """Where `verify` can begin: at a task's start, or where its state was migrated."""

    settings: Settings
    start_checksum: int | None  # of the saved state that it started from
    runtime: Runtime | None = None  # None in format 1
    # After a migration: how many parts of the state precede this commit, as `snapshot/NAME`; the
    # positions in the input; and those in the predictions, the rejections and the weights. After
    # the replay of a recording: just the positions in the input.
    parts: int = 0
    positions: Sequence[tuple[str, int, int]] = ()
    format: int = 0  # of the state, which says whose rules it followed. Noted from format 3 on


class Rebuilt(msgspec.Struct):
    """From this commit on, the task is the one that follows from this base with these skips."""

    id: str
    revision: int
    base: Base
    skip: tuple[str, ...]
    records: int  # that it had read


class Commit(msgspec.Struct, omit_defaults=True):
    """One entry of the log. Its fields are stored by name."""

    sequence: int
    build: str
    origin: Origin | None = None
    labels: tuple[str, ...] = ()
    spans: Sequence[OffsetRange] = ()
    runs: Sequence[int] = ()  # pairs: an index into the spans, and how many messages in a row
    published: Sequence[int] = ()
    merged: Sequence[int] = ()  # for merged weights, the sequence of each task's model, or -1
    options: tuple[Settings, Runtime] | None = None  # if they changed before this commit
    topic_ids: dict[str, str] = {}  # of the input, if they are new with this commit
    schemas: Schemas = {}  # likewise
    room: int = MESSAGE_BYTES  # in a message, to which its outputs were cut
    rebuilt: Rebuilt | None = None
    declined: tuple[str, str] | None = None  # a rebuild's id, and why it did not take over

    def to_messages(self, partition: Partition) -> list[Outgoing]:
        return split(partition, "note", msgspec.msgpack.encode(self), self.room)


def describe_order(messages: Sequence[Message]) -> tuple[list[OffsetRange], list[int]]:
    """The spans and runs of a commit."""
    indices: dict[tuple[str, int], int] = {}
    spans: list[OffsetRange] = []
    runs: list[int] = []
    for place, group in groupby(messages, attrgetter("topic", "partition")):
        run = list(group)
        if place not in indices:
            indices[place] = len(spans)
            spans.append(OffsetRange(place[0], place[1], run[0].offset, run[0].offset))
        span = spans[indices[place]]
        span.last, span.count = run[-1].offset, span.count + len(run)
        runs += indices[place], len(run)
    return spans, runs


def snapshot_messages(
    parts: Mapping[str, bytes], partition: Partition, room: int
) -> Iterator[Outgoing]:
    return (chunk for n in parts for chunk in split(partition, f"snapshot/{n}", parts[n], room))


def read_commits(
    broker: Broker,
    log: Partition,
    first: int = 0,
    *,
    committed: bool = True,
    snapshot: Store | None = None,
    heartbeat: Heartbeat | None = None,
) -> Generator[Commit, None, None]:
    """From the offset `first` to the end as it is now. A snapshot's parts go into `snapshot`."""
    assembler = ChunkAssembler()
    stored = read_all(broker, log, first=first, committed=committed, heartbeat=heartbeat)
    with closing(stored):
        for name, packed, _ in filter(None, map(assembler.add, stored)):
            if packed and name == "note":
                yield msgspec.msgpack.decode(decompress(packed), type=Commit)
            elif packed and snapshot is not None:
                snapshot[name.removeprefix("snapshot/")] = decompress(packed)
    if "note" in assembler.broken:
        raise StateError("the last entry of the commit log fails its checksum")


def checksum(parts: Mapping[str, bytes]) -> int:
    crc = 0
    for name in sorted(parts):
        crc = zlib.crc32(parts[name], crc)
    return crc


@cache
def build() -> str:
    """All that may change a result in its last bits: the releases and the processor."""
    releases = [f"{name} {version(name)}" for name in ("streamreg", "numba", "numpy")]
    return f"{', '.join(releases)} on {processor()}"
