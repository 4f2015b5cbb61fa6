"""Whole states on a topic: those that a worker keeps of its past, and those that a rebuild stages.

A worker takes one each hour, from a copy and in steps, so it never pauses for one.
It keeps a few, spaced the more widely the older they are.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import count

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.errors import StateError
from streamreg.message import Outgoing, Partition
from streamreg.runtime import steps
from streamreg.runtime.changelog import Changelog
from streamreg.runtime.chunks import ChunkAssembler, decompress, split
from streamreg.runtime.lineage import Lineage, Mark, Snapshot
from streamreg.runtime.steps import Steps, in_steps
from streamreg.runtime.topics import Heartbeat, Topics, read_all
from streamreg.state.serialization import Store
from streamreg.state.store import DiskStore

INTERVAL_SECONDS = 3600.0
MOST, OLDEST_SECONDS = 8, 14 * 86400.0
_PIECE_BYTES = 2 << 20
_WORK = "snapshot"

_Piece = tuple[float, dict[str, bytes]]  # the snapshot's time, and some parts


def saving(
    snapshot: Snapshot, store: Mapping[str, bytes], partition: Partition, room: int
) -> Steps:
    """Counts its pieces in `snapshot` as they go."""

    def chunks() -> Iterator[Outgoing]:
        for parts in _grouped(store):
            value = msgspec.msgpack.encode((snapshot.time, parts))
            snapshot.pieces += 1
            yield from split(partition, f"{snapshot.name}/{snapshot.pieces}", value, room)

    return in_steps(chunks())


def loading(
    broker: Broker,
    partition: Partition,
    snapshot: Snapshot,
    store: Store,
    heartbeat: Heartbeat | None = None,
) -> Steps:
    """They send nothing, but a quota may slow reading too."""
    assembler, wanted, size = ChunkAssembler(), snapshot.pieces, 0
    with closing(
        read_all(broker, partition, first=snapshot.first, heartbeat=heartbeat)
    ) as messages:
        for message in messages:
            name, packed, _ = assembler.add(message) or ("", None, 0)
            if packed and name.rpartition("/")[0] == snapshot.name:
                taken, parts = msgspec.msgpack.decode(decompress(packed), type=_Piece)
                if taken == snapshot.time:
                    store.update(parts)
                    if not (wanted := wanted - 1):
                        return
            if (size := size + len(message.value or b"")) >= steps.STEP_BYTES:
                size = 0
                yield []
    raise StateError(f"{partition.topic} no longer has all of a snapshot")


class Keeper:
    """Takes the snapshots of one task."""

    def __init__(self, broker: Broker, topics: Topics, number: int) -> None:
        self._broker, self._began = broker, time.time()
        self._own, self._log = (Partition(t, number) for t in (topics.snapshots, topics.commits))

    def review(self, changelog: Changelog, store: DiskStore) -> None:
        """Between two commits: begin one if it is due. The lineage lists it once it is whole."""
        if _WORK in changelog.backlog or not self._is_due(changelog):
            return
        head, lineage = changelog.head, changelog.lineage
        assert lineage.base
        changelog.bring_store_up_to_date()
        ends = self._broker.bounds([self._own, self._log], committed=True)
        # Names are used again, so that compaction removes the snapshots that were dropped.
        name = next(n for n in map(str, count()) if all(n != s.name for s in lineage.snapshots))
        mark = Mark(head.sequence, ends[self._log].end, dict(head.topic_ids))
        skip, read = changelog.task.settings.skip, head.positions
        snapshot = Snapshot(
            name, ends[self._own].end, 0, time.time(), mark, lineage.base, skip, head.seen, read
        )
        changelog.backlog.add(_WORK, self._take(snapshot, store.copy(), lineage))

    def _is_due(self, changelog: Changelog) -> bool:
        """A state that was given cannot be learned again, so it has one at once."""
        kept, base = changelog.lineage.snapshots, changelog.lineage.base
        if not kept:
            return bool(
                base and (base.kind == "given" or time.time() - self._began >= INTERVAL_SECONDS)
            )
        has_read = kept[-1].read != sum(changelog.positions.values())
        return has_read and time.time() - kept[-1].time >= INTERVAL_SECONDS

    def _take(self, snapshot: Snapshot, copy: DiskStore, lineage: Lineage) -> Steps:
        with closing(copy):
            room = self._broker.message_bytes([self._own.topic])
            yield from saving(snapshot, copy, self._own, room)
        lineage.snapshots = thinned([*lineage.snapshots, snapshot])


def thinned(kept: list[Snapshot]) -> list[Snapshot]:
    """Oldest first. The one to go is that which leaves the smallest gap for its age."""
    now, base = kept[-1].time, kept[-1].base
    # No input gives the state that was given, so its snapshot is the only way back to the start.
    first = next((s for s in kept if s.base == base and base.kind == "given"), None)
    kept = [s for s in kept[:-2] if s is first or now - s.time <= OLDEST_SECONDS] + kept[-2:]
    if len(kept) > MOST:
        ages = [now - snapshot.time + INTERVAL_SECONDS for snapshot in kept]
        others = [n for n in range(1, len(kept) - 1) if kept[n] is not first]
        del kept[min(others, key=lambda n: ages[n - 1] / ages[n + 1])]
    return kept


def _grouped(store: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    parts, size = {}, 0
    for name in store:
        parts[name] = store[name]
        if (size := size + len(parts[name])) >= _PIECE_BYTES:
            yield parts
            parts, size = {}, 0
    yield parts
