"""A task's changelog: its state, on its partition of the state topic.

    part/NAME    the parts of the Task, as of the last checkpoint
    journal/I    the I-th commit since: its input, and the models whose weights it published
    lineage      where the Task came from, and its snapshots
    head         the positions in the input, and how many parts and entries there must be

A checkpoint, with the journal rerun on it, is the Task as of the head. No input topic is needed.
"""

import time
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence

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
from streamreg.runtime.topics import Heartbeat, Topics, count_tasks, read_all
from streamreg.settings import Runtime, Settings
from streamreg.state import deltas, serialization

SCHEMAS = "schemas"  # the part that has the writers' schemas
_KEY_BYTES = 32 << 20  # changed keys and new waiting records pile up, and a transaction must not
_STAGED_BYTES = 64 << 20
_ENTRY_BYTES = 200  # what an entry costs beyond its messages: a header, a key, a tombstone
# A successor may spend this long on the journal; longer only where checkpoints are slow too.
_RERUN_SECONDS, _LONGEST_RERUN_SECONDS, _BYTES_PER_RERUN_SECOND = 1.0, 20.0, 5e6


class ChangelogHead(msgspec.Struct):
    positions: list[tuple[str, int, int]] = []
    topic_ids: dict[str, str] = {}  # of the topics that the positions are in
    parts: int = 0
    entries: int = 0
    sequence: int = 0  # of the next commit in the commit log
    merged_version: int = -1  # of the last merged weights that this task published
    seen: Stretches = ()  # the times of the records so far


class JournalEntry(msgspec.Struct, array_like=True):
    labels: tuple[str, ...]
    messages: Sequence[Message]
    published: Sequence[int]
    schemas: Schemas = {}  # that its messages were the first to need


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
        self.head, self.lineage = ChangelogHead(), Lineage()
        self.positions: dict[Partition, int] = {}
        self.task: Task
        self.has_new_options = False
        self._partition = partition
        self._store = store
        self._is_stale = False  # the topic's checkpoint is of another format, or other options
        self._writer = ChunkWriter(partition, room)
        self._has_new_schemas = False
        self._unsent: dict[str, None] = {}  # parts that are newer in the store than in the topic
        self._saved_lineage = msgspec.msgpack.encode(self.lineage)
        self._replaced: Collection[str] = ()  # the parts of a Task that a rebuild has succeeded
        self._journal_bytes = 0
        self._rerun_seconds = 0.0

    @property
    def is_new(self) -> bool:
        return not self.head.parts

    @property
    def must_rewrite(self) -> bool:
        """Whether the next commit must hold every part."""
        return self.is_new or self._is_stale

    def restore(
        self,
        messages: Iterable[Message],
        settings: Settings | None,
        runtime: Runtime,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        """Fill the empty store from the state topic's messages, and rerun their journal."""
        rest = self._load_parts(messages)
        if not rest and not self._store:
            return
        if "head" not in rest:
            raise self._damaged("its head is missing")
        self.head = msgspec.json.decode(decompress(rest["head"]), type=ChangelogHead)
        if "lineage" in rest:
            self._saved_lineage = decompress(rest["lineage"])
            self.lineage = msgspec.msgpack.decode(self._saved_lineage, type=Lineage)
        if len(self._store) != self.head.parts:
            raise self._damaged(f"it has {len(self._store)} of {self.head.parts} parts")
        self.positions = {Partition(topic, n): offset for topic, n, offset in self.head.positions}
        # Only what is gone by the next checkpoint is erased, as after a migration.
        self._replaced = deltas.held(self._store)
        self.task = Task(None, self._store, Runtime(max_keys=runtime.max_keys))
        self.schemas = saved_schemas(self._store)
        for name in self._journal():
            if name not in rest:
                raise self._damaged(f"{name} is missing")
            entry = msgspec.msgpack.decode(decompress(rest.pop(name)), type=JournalEntry)
            self.process(entry.messages, entry.labels, entry.schemas)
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

    def replace(self, task: Task, seen: Stretches) -> Collection[str]:
        """Go on with a rebuilt Task. Returns the parts that only the old one had."""
        self.bring_store_up_to_date()
        task.checkpoint()
        self._replaced = sorted(set(self._store) - set(task.store) - {SCHEMAS})
        self.task, self._store, self.head.seen, self.head.merged_version = (
            task,
            task.store,
            seen,
            -1,
        )
        self._is_stale = self._has_new_schemas = True
        return self._replaced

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
        changed = bool(entry.messages or entry.published)
        self._journal_bytes += _entry_bytes(entry) if changed else 0
        if self.must_rewrite or (self._journal_bytes and (checkpoint or self._checkpoint_is_due())):
            saved = self._checkpoint()
        elif changed:
            self.head.entries += 1
            saved = self._writer.write(self._journal()[-1], msgspec.msgpack.encode(entry))
        else:
            saved = []
        self.positions.update(positions)
        self.head.positions = [(*place, offset) for place, offset in self.positions.items()]
        if (lineage := msgspec.msgpack.encode(self.lineage)) != self._saved_lineage:
            saved, self._saved_lineage = saved + self._writer.write("lineage", lineage), lineage
        return saved + self._writer.write("head", msgspec.json.encode(self.head))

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

    def _checkpoint(self) -> list[Outgoing]:
        self.bring_store_up_to_date()
        changed, self._unsent = self._unsent, {}
        gone = [f"part/{name}" for name in (*self._replaced, *changed) if name not in self._store]
        changed, self._replaced = {n: None for n in changed if n in self._store}, ()
        saved = [chunk for name in self._journal() + gone for chunk in self._writer.erase(name)]
        for name in list(self._store) if self.must_rewrite else changed:
            saved += self._writer.write(f"part/{name}", self._store[name])
        self.head.parts, self.head.entries = len(self._store), 0
        self._journal_bytes, self._rerun_seconds, self._is_stale = 0, 0.0, False
        return saved

    def _journal(self) -> list[str]:
        return [f"journal/{index}" for index in range(self.head.entries)]

    def _load_parts(self, messages: Iterable[Message]) -> dict[str, bytes]:
        """Store the parts and return the other values. Superseded ones are seldom expanded."""
        assembler, staged = ChunkAssembler(), 0
        latest: dict[str, bytes] = {}
        for name, packed, chunks in filter(None, map(assembler.add, messages)):
            self._writer.track(name, chunks)
            staged -= len(latest.pop(name, b""))
            if packed is not None:
                latest[name] = packed
                staged += len(packed)
            elif name.startswith("part/"):
                self._store.pop(name.removeprefix("part/"), None)
            if staged > _STAGED_BYTES:
                self._store_parts(latest)
                staged = 0
        for name in assembler.broken:
            raise self._damaged(f"{name} is incomplete or fails its checksum")
        self._store_parts(latest)
        return latest

    def _store_parts(self, latest: dict[str, bytes]) -> None:
        for name in [name for name in latest if name.startswith("part/")]:
            self._store[name.removeprefix("part/")] = decompress(latest.pop(name))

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
