"""A task's changelog: its state, on its partition of the state topic.

    part/NAME    the parts of the Task, as of the last checkpoint; see part_copies.py
    journal/I    the I-th commit since: its input, and the models whose weights it published
    lineage      where the Task came from, and its snapshots
    unsealed     the models that are on their way to the models topic
    head         the positions in the input, and which parts and entries there must be

A checkpoint, with the journal rerun on it, is the Task as of the head. No input topic is needed.
That holds after every commit: a large checkpoint is staged in steps while the journal goes on, and
counts only from the commit whose head names it.
"""

import time
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from contextlib import closing
from itertools import chain, repeat
from typing import NamedTuple

import msgspec

from streamreg.brokers.protocol import MESSAGE_BYTES, Broker
from streamreg.data.batch import Batch
from streamreg.errors import StateError
from streamreg.formats.framing import Schemas
from streamreg.formats.messages import Decoding, decode
from streamreg.message import Message, Outgoing, Partition
from streamreg.pipeline.results import Results
from streamreg.pipeline.task import Task
from streamreg.runtime.chunks import ChunkAssembler, ChunkWriter, decompress
from streamreg.runtime.input import payload_bytes
from streamreg.runtime.lineage import Lineage, Stretches, widened
from streamreg.runtime.part_copies import PartCopies
from streamreg.runtime.steps import Backlog, Steps, in_steps, needs_steps
from streamreg.runtime.topics import Heartbeat, Topics, count_tasks, read_all
from streamreg.settings import Runtime, Settings
from streamreg.state import serialization
from streamreg.state.store import DiskStore

SCHEMAS = "schemas"  # the part that has the writers' schemas
_KEY_BYTES = 32 << 20  # changed keys and new waiting records pile up, and a transaction must not
_HELD_BYTES = 64 << 20  # of a topic's values in memory, as it is read
_WORK = "checkpoint"
_ENTRY_BYTES = 200  # what an entry costs beyond its messages: a header, a key, a tombstone
# A successor may spend this long on the journal; longer only where checkpoints are slow too.
_RERUN_SECONDS, _LONGEST_RERUN_SECONDS, _BYTES_PER_RERUN_SECOND = 1.0, 20.0, 5e6


class ChangelogHead(msgspec.Struct):
    positions: list[tuple[str, int, int]] = []
    topic_ids: dict[str, str] = {}  # of the topics that the positions are in
    labels: tuple[str, ...] | None = None  # those of the topics that hold labels
    parts: int = 0
    generations: tuple[int, int] = (0, 0)  # the first and last whose parts count
    first_entry: int = 0
    entries: int = 0  # past the last
    inherited: int = 0  # entries before this one were published by the Task that a rebuild replaced
    sequence: int = 0  # of the next commit in the commit log
    merged_version: int = -1  # of the last merged weights that this task published
    seen: Stretches = ()  # the times of the records so far


class JournalEntry(msgspec.Struct, array_like=True):
    labels: tuple[str, ...]
    messages: Sequence[Message]
    published: Sequence[int]
    schemas: Schemas = {}  # that its messages were the first to need


class Unsealed(msgspec.Struct):
    """What a successor must publish again, if this worker does not get to the end of it."""

    keys: tuple[int, ...] = ()
    gone: Sequence[str] | None = None  # after a rebuild: every model, and these parts' erasure


class _Cut(NamedTuple):
    """The point as of which a checkpoint is being staged."""

    parts: int
    entries: int
    journal_bytes: int
    rerun_seconds: float


class DamagedState(StateError):
    """Part of the state is missing from its topic."""


class Changelog:
    """A Task, and the messages that keep the state topic in step with it."""

    def __init__(
        self,
        partition: Partition,
        store: MutableMapping[str, bytes],
        room: int = MESSAGE_BYTES,
    ) -> None:
        self.schemas: Schemas = {}
        self.head, self.lineage, self.unsealed = ChangelogHead(), Lineage(), Unsealed()
        self.backlog = Backlog()
        self.is_held = False  # a takeover needs the journal, so no checkpoint may begin
        self.positions: dict[Partition, int] = {}
        self.task: Task
        self.has_new_options = False
        self._partition = partition
        self._store = store
        self._is_stale = False  # the topic's checkpoint is of another format, or other options
        self._writer = ChunkWriter(partition, room)
        self._copies = PartCopies(self._writer)
        self._cut: _Cut | None = None
        self._has_new_schemas = False
        self._unsent: dict[str, None] = {}  # parts that are newer in the store than in the topic
        self._saved_notes = self._notes()
        self._journal_bytes = 0
        self._rerun_seconds = 0.0

    @property
    def is_new(self) -> bool:
        return not self.head.parts

    @property
    def must_rewrite(self) -> bool:
        """Whether the next commit must hold every part."""
        return self.is_new or self._is_stale

    @property
    def is_busy(self) -> bool:
        """Whether a checkpoint is being staged, or what it left stale is being erased."""
        return _WORK in self.backlog

    def restore(
        self,
        messages: Iterable[Message],
        settings: Settings | None,
        runtime: Runtime,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        """Fill the empty store from the state topic's messages, and rerun their journal."""
        with closing(DiskStore()) as spilled:
            values, broken = self._read(messages, spilled)
            self._load(values, broken)
            if self.is_new:
                return
            self.task = Task(None, self._store, Runtime(max_keys=runtime.max_keys))
            self.schemas = saved_schemas(self._store)
            for index, name in enumerate(self._journal(), self.head.first_entry):
                entry = msgspec.msgpack.decode(decompress(values[name]), type=JournalEntry)
                self.process(entry.messages, entry.labels, entry.schemas)
                if index >= self.head.inherited:
                    self.task.model.keys.mark_published(entry.published)
                self._journal_bytes += _entry_bytes(entry)
                if heartbeat:
                    heartbeat()
        # Only now, since the journal ran under the options that the state has.
        self.has_new_options = self.task.adopt(settings, runtime)
        self._is_stale = self.has_new_options or self.task.stored_format < serialization.FORMAT

    def process(
        self, messages: Sequence[Message], labels: Collection[str], schemas: Schemas
    ) -> list[tuple[Batch, Results]]:
        began = time.perf_counter()
        if schemas:
            self.schemas, self._has_new_schemas = {**self.schemas, **schemas}, True
        batches = decode(messages, labels, Decoding.of(self.task.model.schema), self.schemas)
        results = [(batch, self.task.process(batch)) for batch in batches]
        for _, each in results:
            self.head.seen = widened(self.head.seen, each.moments)
        self._rerun_seconds += time.perf_counter() - began
        return results

    def opening(self) -> Steps:
        """The commits that must come before the first with a head, if that `must_rewrite`."""
        if not self.must_rewrite:
            return
        while self.is_busy:
            yield self.backlog.step()
        self.bring_store_up_to_date()
        if self.needs_staging(self._store):
            yield from self.stage(self._store)
            self._unsent, self._is_stale = {}, False
            self._sweep(self._switch(whole=True))

    def needs_staging(self, store: Mapping[str, bytes]) -> bool:
        """Whether one commit is too little to put all these parts in the place of the topic's."""
        return needs_steps(chain(repeat(0, len(self._copies.names)), map(len, store.values())))

    def stage(self, store: Mapping[str, bytes]) -> Steps:
        """A whole state as of now. The store must stay as it is until the last step."""
        return self._stage(store, len(store))

    def abandon(self) -> None:
        """Give up the state that a takeover has staged, if any."""
        if self.is_held and not self.is_busy:
            self._cut = None
            self._sweep(self._copies.abandon())
        self.is_held = False

    def replace(self, task: Task, seen: Stretches) -> None:
        """Go on with a rebuilt Task. The next commit holds it, unless it has been staged."""
        self.bring_store_up_to_date()
        replaced, self.task, self._store = set(self._store), task, task.store
        self.head.seen, self.head.merged_version = seen, -1
        self._unsent, self._has_new_schemas, self.is_held = {}, True, False
        if self._cut:
            self.head.inherited = self.head.entries
            self._sweep(self._switch(whole=True))
        else:
            self._is_stale = True
        self.bring_store_up_to_date()
        gone = replaced.union(self.unsealed.gone or ()).difference(self._store)
        self.unsealed = Unsealed(gone=sorted(gone))

    def bring_store_up_to_date(self) -> None:
        """The topic follows at the next checkpoint."""
        self._unsent |= dict.fromkeys(self.task.checkpoint(incremental=True))
        if self._has_new_schemas:
            save_schemas(self._store, self.schemas)
            self._unsent[SCHEMAS], self._has_new_schemas = None, False

    def save(
        self, entry: JournalEntry, positions: Mapping[Partition, int], *, checkpoint: bool = False
    ) -> list[Outgoing]:
        """What to commit so that the topic holds the Task as it is after `entry`."""
        size = _entry_bytes(entry) if entry.messages or entry.published else 0
        self._journal_bytes += size
        is_free = self._journal_bytes and not (self.is_held or self.is_busy)
        if self.must_rewrite or (is_free and (checkpoint or self._checkpoint_is_due())):
            saved = self._checkpoint(entry, size)
        else:
            saved = self._append(entry) if size else []
        self.positions.update(positions)
        self.head.positions = [(*place, offset) for place, offset in self.positions.items()]
        for name, note in (notes := self._notes()).items():
            saved += self._writer.write(name, note) if note != self._saved_notes[name] else []
        self._saved_notes = notes
        return saved + self._writer.write("head", msgspec.json.encode(self.head))

    def _notes(self) -> dict[str, bytes]:
        notes = {"lineage": self.lineage, "unsealed": self.unsealed}
        return {name: msgspec.msgpack.encode(note) for name, note in notes.items()}

    def _append(self, entry: JournalEntry) -> list[Outgoing]:
        self.head.entries += 1
        return self._writer.write(f"journal/{self.head.entries - 1}", msgspec.msgpack.encode(entry))

    def _checkpoint_is_due(self) -> bool:
        unsaved = self.task.unsaved_bytes
        patience = min(
            max(_RERUN_SECONDS, unsaved / _BYTES_PER_RERUN_SECOND), _LONGEST_RERUN_SECONDS
        )
        return (
            self._journal_bytes >= unsaved
            or self._rerun_seconds >= patience
            or self.task.piled_up_bytes >= _KEY_BYTES
        )

    def _checkpoint(self, entry: JournalEntry, size: int) -> list[Outgoing]:
        """In the place of the entry, unless it is much larger than that `size`."""
        self.bring_store_up_to_date()
        store, (unsent, self._unsent) = self._store, (self._unsent, {})
        names = dict.fromkeys([*self._copies.names, *store]) if self.must_rewrite else unsent
        parts = {name: store[name] for name in names if name in store}
        gone = [name for name in names if name not in parts]
        if not self.must_rewrite and needs_steps([-size, *map(len, parts.values())]):
            saved = self._append(entry) if size else []
            self.backlog.add(_WORK, self._complete(self._stage(parts, len(store)), gone))
            return saved
        head, saved = self.head, [c for name in self._journal() for c in self._writer.erase(name)]
        head.parts, head.first_entry, head.entries, head.inherited = len(store), 0, 0, 0
        self._journal_bytes, self._rerun_seconds, self._is_stale = 0, 0.0, False
        return saved + self._copies.erase(gone) + self._copies.overwrite(parts, head.generations[1])

    def _stage(self, parts: Mapping[str, bytes], count: int) -> Steps:
        self._cut = _Cut(count, self.head.entries, self._journal_bytes, self._rerun_seconds)
        return in_steps(self._copies.stage(parts, self.head.generations[1] + 1))

    def _complete(self, staging: Steps, gone: Collection[str]) -> Steps:
        yield from staging
        stale = self._switch(whole=False)
        yield self._copies.erase(gone)
        yield from self._erasing(stale)

    def _switch(self, *, whole: bool) -> list[str]:
        """Make the head name what was staged. Returns the keys that this leaves stale."""
        head, cut, self._cut = self.head, self._cut, None
        assert cut
        stale = self._journal()[: cut.entries - head.first_entry] + self._copies.switch(whole=whole)
        first, last = head.generations
        head.generations = last + 1 if whole else first, last + 1
        head.parts, head.first_entry = cut.parts, cut.entries
        self._journal_bytes -= cut.journal_bytes
        self._rerun_seconds -= cut.rerun_seconds
        return stale

    def _sweep(self, stale: Collection[str]) -> None:
        if stale:
            self.backlog.add(_WORK, self._erasing(stale))

    def _erasing(self, keys: Iterable[str]) -> Steps:
        return in_steps(chain.from_iterable(map(self._writer.erase, keys)))

    def _journal(self) -> list[str]:
        return [f"journal/{index}" for index in range(self.head.first_entry, self.head.entries)]

    def _read(
        self, messages: Iterable[Message], spilled: DiskStore
    ) -> tuple[Mapping[str, bytes], list[str]]:
        """The latest values, still compressed, and the names of those that are not whole."""
        assembler, held = ChunkAssembler(), 0
        latest: dict[str, bytes] = {}
        for name, packed, chunks in filter(None, map(assembler.add, messages)):
            self._writer.track(name, chunks)
            held -= len(latest.pop(name, b""))
            if packed is None:
                spilled.pop(name, None)
                continue
            latest[name] = packed
            if (held := held + len(packed)) > _HELD_BYTES:
                spilled.update(latest)
                latest, held = {}, 0
        for name in assembler.broken:
            self._writer.track(name, assembler.chunks_of(name))
        return ChainMap(latest, spilled), assembler.broken

    def _load(self, values: Mapping[str, bytes], broken: Collection[str]) -> None:
        """Take what the head names. All else was staged in vain, or is yet to be erased."""
        keys = dict.fromkeys([*values, *broken])
        if "head" in values:
            self.head = msgspec.json.decode(decompress(values["head"]), type=ChangelogHead)
        elif not all(key.startswith("part.1/") for key in keys):
            raise self._damaged("its head is missing")
        first, last = self.head.generations
        parts = self._copies.choose(keys, range(first, last + 1))
        notes = [name for name in ("head", *self._saved_notes) if name in keys]
        for key in (*parts.values(), *self._journal(), *notes):
            if key in broken:
                raise self._damaged(f"{key} is incomplete or fails its checksum")
            if keys.pop(key, "missing"):
                raise self._damaged(f"{key} is missing")
        if len(parts) != self.head.parts:
            raise self._damaged(f"it has {len(parts)} of {self.head.parts} parts")
        self._store.update((name, decompress(values[key])) for name, key in parts.items())
        self._saved_notes |= {n: decompress(values[n]) for n in self._saved_notes if n in values}
        self.lineage = msgspec.msgpack.decode(self._saved_notes["lineage"], type=Lineage)
        self.unsealed = msgspec.msgpack.decode(self._saved_notes["unsealed"], type=Unsealed)
        self.positions = {Partition(topic, n): offset for topic, n, offset in self.head.positions}
        self._sweep(keys)

    def _damaged(self, cause: str) -> DamagedState:
        topic, number = self._partition
        return DamagedState(
            f"the state in {topic}[{number}] is damaged: {cause}; learn it again under a new --name"
        )


def saved_schemas(store: Mapping[str, bytes]) -> Schemas:
    saved = serialization.unpack(store[SCHEMAS])[0] if SCHEMAS in store else {}
    return msgspec.convert(saved, Schemas)


def save_schemas(store: MutableMapping[str, bytes], schemas: Schemas) -> None:
    store[SCHEMAS] = serialization.pack(schemas, {})


def restore_live(
    broker: Broker,
    name: str,
    store: MutableMapping[str, bytes],
    task: int = 0,
) -> Changelog:
    """A worker's state as of its last commit, in the empty `store`. The worker is not disturbed."""
    if not 0 <= task < (tasks := count_tasks(broker, name)):
        raise StateError(f"{name!r} has tasks 0 to {tasks - 1}, not {task}")
    partition = Partition(Topics.of(name).state, task)
    for attempts_left in reversed(range(3)):
        changelog = Changelog(partition, store)
        try:
            changelog.restore(read_all(broker, partition), None, Runtime())
            break
        except DamagedState:  # or compaction dropped what the worker replaced during the read
            if not attempts_left:
                raise
            store.clear()
    if changelog.is_new:
        raise StateError(f"{name!r} has committed no state yet")
    return changelog


def _entry_bytes(entry: JournalEntry) -> int:
    return _ENTRY_BYTES + payload_bytes(entry.messages) + 9 * len(entry.published)
