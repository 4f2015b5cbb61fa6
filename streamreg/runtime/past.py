"""A job's input again, in the order of its commit log, and a Task that learns from it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.data.batch import Batch
from streamreg.errors import StreamregError
from streamreg.formats.framing import Schemas
from streamreg.formats.messages import Decoding, decode
from streamreg.message import Message, Partition
from streamreg.pipeline.results import Results
from streamreg.pipeline.task import Task
from streamreg.runtime import changelog, lineage
from streamreg.runtime.commit_log import Commit, OffsetRange, read_commits
from streamreg.runtime.input import payload_bytes
from streamreg.runtime.lineage import Base, Mark, Stretches
from streamreg.runtime.topics import Heartbeat, TopicReader, read_all
from streamreg.settings import Runtime, Settings
from streamreg.state.serialization import Store

_BATCH_BYTES = 2 << 20


class Difference(Exception):
    """What was published is not what the input gives."""


class Unverifiable(StreamregError):
    """Too little is left to go over again. That says nothing against the output."""


class Cursor:
    """Steps through the committed messages of one partition."""

    def __init__(
        self, broker: Broker, partition: Partition, first: int = 0, exists: bool = True
    ) -> None:
        self.name = f"{partition.topic}[{partition.number}]"
        bounds = broker.bounds([partition] * exists, committed=True)
        self.start, self.end = bounds.get(partition, (0, 0))
        self._broker, self.partition, self._first = broker, partition, first
        self._reader: TopicReader | None = None
        self._messages: Iterator[Message] = iter(())

    def seek(self, first: int) -> None:
        """Leave out the messages before this offset."""
        self._first = first

    def next(self) -> Message | None:
        """None if there is no more, not even in a transaction that is still being committed."""
        if message := next(self._messages, None):
            return message
        self._reader = self._reader or TopicReader(self._broker, [self.partition], self._first)
        self._messages = self._reader.until(self._reader.ends(committed=False))
        return next(self._messages, None)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None


class _InputCursor(Cursor):
    _last = -1
    _ahead: Message | None = None  # read, but past the last span

    def take_what_is_left(self, span: OffsetRange) -> list[Message]:
        messages: list[Message] = []
        while len(messages) < span.count and span.last >= self.start:
            message, self._ahead = self._ahead or self.next(), None
            if not message or message.offset > span.last:
                self._ahead = message
                break
            messages.append(message)
        return messages

    def take(self, span: OffsetRange) -> list[Message]:
        """The messages of a commit, which must follow on from those of the one before."""
        if span.first <= self._last:
            raise Difference(f"offset {span.first} of {self.name} was processed twice")
        if span.first < self.start:
            raise Unverifiable(
                f"retention has left too little: the worker read {self.name} from offset"
                f" {span.first}, and it now starts at {self.start}"
            )
        if len(messages := self.take_what_is_left(span)) < span.count:
            raise Unverifiable(
                f"compaction or deletion has left too little: {self.name} no longer has"
                f" all that the worker read at offsets {span.first} to {span.last}"
            )
        if messages[0].offset < span.first or messages[-1].offset < span.last:
            raise Difference(
                f"the worker skipped a record of {self.name} from offset {messages[0].offset}"
            )
        self._last = span.last
        return messages


class CommittedInput:
    """The messages of each commit in turn.

    With the `positions` at which the task began, it notices any that the worker passed over. If it
    is `lenient`, it gives what retention has left, and raises nothing.
    """

    def __init__(
        self,
        broker: Broker,
        topic_ids: Mapping[str, str],
        positions: Mapping[Partition, int] | None = None,
        lenient: bool = False,
    ) -> None:
        self.topic_ids = dict(topic_ids)  # as the worker knew them
        self._broker, self._positions, self._lenient = broker, positions, lenient
        self._cursors: dict[Partition, _InputCursor | None] = {}

    def take(self, commit: Commit) -> list[Message]:
        if commit.topic_ids.items() - self.topic_ids.items():
            self.close(commit.topic_ids)
            self.topic_ids |= commit.topic_ids
        taken = [iter(self._take(span)) for span in commit.spans]
        runs = zip(commit.runs[::2], commit.runs[1::2], strict=True)
        return [message for index, count in runs for message in islice(taken[index], count)]

    def close(self, topics: Mapping[str, str] | None = None) -> None:
        for partition in [p for p in self._cursors if topics is None or p.topic in topics]:
            if cursor := self._cursors.pop(partition):
                cursor.close()

    def _take(self, span: OffsetRange) -> list[Message]:
        if (partition := Partition(span.topic, span.partition)) not in self._cursors:
            first = span.first if self._positions is None else self._positions.get(partition, 0)
            now = self._broker.describe([span.topic]).get(span.topic)
            is_same = now and self.topic_ids.get(span.topic, now.id) == now.id
            self._cursors[partition] = (
                _InputCursor(self._broker, partition, first) if is_same else None
            )
        if cursor := self._cursors[partition]:
            return cursor.take_what_is_left(span) if self._lenient else cursor.take(span)
        if self._lenient:
            return []
        raise Unverifiable(f"too little is left: {span.topic} was deleted after it was read")


class Rerun:
    """Takes the input of one commit after another through a task, in as few batches as it can."""

    def __init__(
        self,
        task: Task,
        source: CommittedInput,
        schemas: Schemas,
        on_batch: Callable[[Batch, Results], object],
    ) -> None:
        self.task, self.source, self.schemas, self._on_batch = task, source, schemas, on_batch
        self._labels: tuple[str, ...] = ()
        self._pending: list[Message] = []
        self._pending_bytes = 0

    def follow(self, commit: Commit, options: tuple[Settings, Runtime] | None) -> None:
        """From here on, read the input as this commit did, and under these options if any."""
        if options or commit.schemas or commit.labels != self._labels:
            self.catch_up()
            self._labels, self.schemas = commit.labels, {**self.schemas, **commit.schemas}
        if options:
            self.task.adopt(*options)

    def take(self, commit: Commit) -> None:
        try:
            messages = self.source.take(commit)
        except (Difference, Unverifiable):
            self.catch_up()  # an earlier difference comes first
            raise
        self._pending += messages
        self._pending_bytes += payload_bytes(messages)
        if self._pending_bytes >= _BATCH_BYTES:
            self.catch_up()

    def catch_up(self) -> None:
        """Process all that has been taken."""
        messages, self._pending, self._pending_bytes = self._pending, [], 0
        decoding = Decoding.of(self.task.model.schema)
        for batch in decode(messages, self._labels, decoding, self.schemas) if messages else ():
            self._on_batch(batch, self.task.process(batch))


class Past:
    """A Task in `store`, as of `mark` in a task's commit log, that can go on from there."""

    def __init__(
        self,
        base: Base,
        skip: tuple[str, ...],
        store: Store,
        mark: Mark,
        seen: Stretches = (),
        max_keys: int | None = None,
    ) -> None:
        """The store is empty for a blank base."""
        self.base, self.skip, self.store, self.mark, self.seen = base, skip, store, mark, seen
        self.schemas = changelog.saved_schemas(store) if store else base.schemas
        settings, runtime = (
            (None, Runtime(max_keys=max_keys)) if store else (base.settings, base.runtime)
        )
        self.task = Task(settings, store, runtime)
        self.task.model.read_by(skip=skip)
        self.on_batch: Callable[[Batch, Results], object] = lambda *_: None

    def advance(
        self,
        broker: Broker,
        log: Partition,
        until: int | None = None,
        *,
        lenient: bool = False,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        """Through the commits before `until`, or else all that are committed by now."""
        end = broker.bounds([log], committed=True)[log].end
        stored = read_all(
            broker, log, first=self.mark.offset, committed=until is None, heartbeat=heartbeat
        )
        source = CommittedInput(broker, self.mark.topic_ids, None, lenient)
        rerun = Rerun(self.task, source, self.schemas, partial(self._note, heartbeat))
        sequence = self.mark.sequence
        with closing(stored), closing(source):
            for commit in read_commits(stored, None) if sequence != until else ():
                if commit.sequence > sequence and not lenient:
                    raise self._lost(log, sequence)
                if commit.sequence < sequence:
                    continue
                if until is not None and commit.sequence >= until:
                    break
                rerun.follow(commit, self._options_of(commit))
                rerun.take(commit)
                if (sequence := commit.sequence + 1) == until:  # or it would await an open one
                    break
            rerun.catch_up()
        self.schemas = rerun.schemas
        if until is not None and sequence < until and not lenient:
            raise self._lost(log, sequence)
        self.mark = Mark(sequence, end if until is None else self.mark.offset, source.topic_ids)

    def checkpoint(self) -> None:
        self.task.checkpoint()
        changelog.save_schemas(self.store, self.schemas)

    def _options_of(self, commit: Commit) -> tuple[Settings, Runtime] | None:
        if not commit.options or commit.sequence < self.base.options_from:
            return None
        settings, runtime = commit.options
        return msgspec.structs.replace(settings, skip=self.skip), runtime

    def _note(self, heartbeat: Heartbeat | None, batch: Batch, results: Results) -> None:
        self.seen = lineage.widened(self.seen, results.moments)
        self.on_batch(batch, results)
        if heartbeat:
            heartbeat()

    @staticmethod
    def _lost(log: Partition, sequence: int) -> Unverifiable:
        return Unverifiable(
            f"retention has left too little: {log.topic}[{log.number}] has lost commit {sequence},"
            " and with it the order of the input"
        )
