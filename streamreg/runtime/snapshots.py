"""Whole states on a topic: those that a worker keeps of its past, and those that a rebuild stages.

A worker takes one each hour, from a copy and a piece with each commit, so it never pauses for one.
It keeps a few, spaced the more widely the older they are.
"""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import count

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.errors import StateError
from streamreg.message import Outgoing, Partition
from streamreg.runtime.changelog import Changelog
from streamreg.runtime.chunks import ChunkAssembler, decompress, split
from streamreg.runtime.lineage import Mark, Snapshot
from streamreg.runtime.topics import Heartbeat, Topics, read_all
from streamreg.state.serialization import Store
from streamreg.state.store import DiskStore

INTERVAL_SECONDS = 3600.0
MOST, OLDEST_SECONDS = 8, 14 * 86400.0
_PIECE_BYTES = 2 << 20

_Piece = tuple[float, dict[str, bytes]]  # the snapshot's time, and some parts


def pieces(
    snapshot: Snapshot, store: Mapping[str, bytes], partition: Partition, room: int
) -> Generator[list[Outgoing], None, None]:
    """Counts them in `snapshot` as they go."""
    for parts in _grouped(store):
        value = msgspec.msgpack.encode((snapshot.time, parts))
        snapshot.pieces += 1
        yield split(partition, f"{snapshot.name}/{snapshot.pieces}", value, room)


def load(
    broker: Broker,
    partition: Partition,
    snapshot: Snapshot,
    store: Store,
    heartbeat: Heartbeat | None,
) -> None:
    assembler, wanted = ChunkAssembler(), snapshot.pieces
    with closing(
        read_all(broker, partition, first=snapshot.first, heartbeat=heartbeat)
    ) as messages:
        for name, packed, _ in filter(None, map(assembler.add, messages)):
            if packed and name.rpartition("/")[0] == snapshot.name:
                taken, parts = msgspec.msgpack.decode(decompress(packed), type=_Piece)
                if taken == snapshot.time:
                    store.update(parts)
                    if not (wanted := wanted - 1):
                        return
    raise StateError(f"{partition.topic} no longer has all of a snapshot")


class Keeper:
    """Takes the snapshots of one task."""

    def __init__(self, broker: Broker, topics: Topics, number: int, room: int) -> None:
        self._broker, self._room, self._began = broker, room, time.time()
        self._own, self._log = (Partition(t, number) for t in (topics.snapshots, topics.commits))
        self._taking: tuple[Snapshot, DiskStore, Iterator[list[Outgoing]]] | None = None

    @property
    def is_busy(self) -> bool:
        return self._taking is not None

    def go_on(self, changelog: Changelog, store: DiskStore) -> list[Outgoing]:
        """Between two commits: what goes with the next. The lineage lists it once it is whole."""
        if not self._taking and self._is_due(changelog):
            self._begin(changelog, store)
        if not self._taking:
            return []
        snapshot, _, rest = self._taking
        if not (piece := next(rest, [])):
            changelog.lineage.snapshots = thinned([*changelog.lineage.snapshots, snapshot])
            self.close()
        return piece

    def close(self) -> None:
        if self._taking:
            self._taking[1].close()
            self._taking = None

    def _is_due(self, changelog: Changelog) -> bool:
        """A state that was given cannot be learned again, so it has one at once."""
        kept, base = changelog.lineage.snapshots, changelog.lineage.base
        if not kept:
            return bool(
                base and (base.kind == "given" or time.time() - self._began >= INTERVAL_SECONDS)
            )
        has_read = kept[-1].read != sum(changelog.positions.values())
        return has_read and time.time() - kept[-1].time >= INTERVAL_SECONDS

    def _begin(self, changelog: Changelog, store: DiskStore) -> None:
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
        copy = store.copy()
        self._taking = snapshot, copy, pieces(snapshot, copy, self._own, self._room)


def thinned(kept: list[Snapshot]) -> list[Snapshot]:
    """Oldest first. The one to go is that which leaves the smallest gap for its age."""
    now = kept[-1].time
    kept = [s for s in kept[:-2] if now - s.time <= OLDEST_SECONDS] + kept[-2:]
    if len(kept) > MOST:
        ages = [now - snapshot.time + INTERVAL_SECONDS for snapshot in kept]
        del kept[min(range(1, len(kept) - 1), key=lambda n: ages[n - 1] / ages[n + 1])]
    return kept


def _grouped(store: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    parts, size = {}, 0
    for name in store:
        parts[name] = store[name]
        if (size := size + len(parts[name])) >= _PIECE_BYTES:
            yield parts
            parts, size = {}, 0
    yield parts
