"""A job's input again, in the order of its commit log, and a Task that learns from it."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.data.batch import Batch
from streamreg.errors import StreamregError
from streamreg.formats.framing import Schemas
from streamreg.formats.messages import Decoding, decode, event_times
from streamreg.message import Message, Partition
from streamreg.pipeline.results import Results
from streamreg.pipeline.task import Task
from streamreg.runtime import changelog, leftovers, lineage
from streamreg.runtime.commit_log import Commit, OffsetRange, read_commits
from streamreg.runtime.decided import Decided
from streamreg.runtime.input import payload_bytes
from streamreg.runtime.lineage import Base, Mark, Stretches
from streamreg.runtime.topics import Cursor, Heartbeat, Topics
from streamreg.settings import Runtime, Settings
from streamreg.state.serialization import Store

_BATCH_BYTES = 2 << 20


class Difference(Exception):
    """What was published is not what the input gives."""


class Unverifiable(StreamregError):
    """Too little is left to go over again. That says nothing against the output."""


class _InputCursor(Cursor):
    _last = -1
    _ahead: Message | None = None  # read, but past the last span

    def _take_what_is_left(self, span: OffsetRange) -> list[Message]:
        messages: list[Message] = []
        while len(messages) < span.count and span.last >= self.start:
            message, self._ahead = self._ahead or self.next(), None
            if not message or message.offset > span.last:
                self._ahead = message
                break
            messages.append(message)
        return messages

    def require_left(self, first: int) -> None:
        if first < self.start:
            raise Unverifiable(
                f"retention has left too little: the job read {self.name} from offset {first},"
                f" and it now starts at {self.start}"
            )

    def take(self, span: OffsetRange) -> list[Message]:
        """The messages of a commit, which must follow on from those of the one before."""
        if span.first <= self._last:
            raise Difference(f"offset {span.first} of {self.name} was processed twice")
        self.require_left(span.first)
        if len(messages := self._take_what_is_left(span)) < span.count:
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

    With the `positions` at which the task began, it notices any that the worker passed over.
    """

    def __init__(
        self,
        broker: Broker,
        topic_ids: Mapping[str, str],
        positions: Mapping[Partition, int] | None = None,
    ) -> None:
        self.topic_ids = dict(topic_ids)  # as the worker knew them
        self._broker, self._positions = broker, positions
        self._cursors: dict[Partition, _InputCursor] = {}

    def take(self, commit: Commit) -> list[Message]:
        if commit.topic_ids.items() - self.topic_ids.items():
            self.close(commit.topic_ids)
            self.topic_ids |= commit.topic_ids
        taken = [iter(self._take(span)) for span in commit.spans]
        runs = zip(commit.runs[::2], commit.runs[1::2], strict=True)
        return [message for index, count in runs for message in islice(taken[index], count)]

    def close(self, topics: Mapping[str, str] | None = None) -> None:
        for partition in [p for p in self._cursors if topics is None or p.topic in topics]:
            self._cursors.pop(partition).close()

    def _take(self, span: OffsetRange) -> list[Message]:
        if (partition := Partition(span.topic, span.partition)) not in self._cursors:
            first = span.first if self._positions is None else self._positions.get(partition, 0)
            _require_same(self._broker, span.topic, self.topic_ids)
            self._cursors[partition] = _InputCursor(self._broker, partition, first)
        return self._cursors[partition].take(span)


def _require_same(broker: Broker, topic: str, ids: Mapping[str, str]) -> None:
    now = broker.describe([topic]).get(topic)
    if not now or ids.get(topic, now.id) != now.id:
        raise Unverifiable(f"too little is left: {topic} was deleted after it was read")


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
        self.decided: Decided | None = None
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

    def take(self, commit: Commit) -> bool:
        """Says whether that made up a batch."""
        try:
            messages = self.source.take(commit)
        except (Difference, Unverifiable):
            self.catch_up()  # an earlier difference comes first
            raise
        return self.add(messages)

    def add(self, messages: list[Message]) -> bool:
        self._pending += messages
        self._pending_bytes += payload_bytes(messages)
        if is_full := self._pending_bytes >= _BATCH_BYTES:
            self.catch_up()
        return is_full

    def catch_up(self) -> None:
        """Process all that has been taken."""
        messages, self._pending, self._pending_bytes = self._pending, [], 0
        decoding = Decoding.of(self.task.model.schema)
        for batch in decode(messages, self._labels, decoding, self.schemas) if messages else ():
            intake = self.task.read(batch)
            if self.decided:
                self.decided.recall(intake)
            self._on_batch(batch, self.task.take(intake))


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
        """The store is empty at the start of a base that was not given."""
        self.base, self.skip, self.store, self.mark, self.seen = base, skip, store, mark, seen
        self.schemas = changelog.saved_schemas(store) if store else base.schemas
        settings, runtime = (
            (None, Runtime(max_keys=max_keys)) if store else (base.settings, base.runtime)
        )
        self._left = () if store else base.left  # yet to be read
        self.task = Task(settings, store, runtime)
        self.task.model.read_by(skip=skip)
        self.on_batch: Callable[[Batch, Results], object] = lambda *_: None

    def advance(
        self,
        broker: Broker,
        log: Partition,
        until: int | None = None,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        """Through the commits before `until`, or else all that are committed by now."""
        for _ in self.walk(broker, log, until, heartbeat):
            pass

    def walk(
        self, broker: Broker, log: Partition, until: int | None, heartbeat: Heartbeat | None
    ) -> Generator[None, None, None]:
        """As `advance`, with a pause after each full batch."""
        source = CommittedInput(broker, self.mark.topic_ids)
        rerun = Rerun(self.task, source, self.schemas, partial(self._note, heartbeat))
        if not self.task.settings.decides:
            yield from self._walk(broker, log, until, heartbeat, rerun)
            return
        predictions = Partition(Topics.of(log.topic.rpartition(".")[0]).predictions, log.number)
        with closing(Decided(broker, predictions, self.mark.decided)) as rerun.decided:
            yield from self._walk(broker, log, until, heartbeat, rerun)
            if rerun.decided.has_lost and self.base.kind != "left":
                raise Unverifiable(
                    f"retention has left too little: {predictions.topic} has lost decisions,"
                    " without which their rewards say nothing"
                )
            self.mark.decided = rerun.decided.position

    def _walk(
        self,
        broker: Broker,
        log: Partition,
        until: int | None,
        heartbeat: Heartbeat | None,
        rerun: Rerun,
    ) -> Generator[None, None, None]:
        source = rerun.source
        if self._left:
            rerun.follow(Commit(self.mark.sequence, "", labels=self.base.labels), None)
            yield from (None for messages in self._leftovers(broker) if rerun.add(messages))
        end, sequence = broker.bounds([log], committed=True)[log].end, self.mark.sequence
        commits = read_commits(
            broker, log, self.mark.offset, committed=until is None, heartbeat=heartbeat
        )
        with closing(commits), closing(source):
            for commit in commits if sequence != until else ():
                if commit.sequence > sequence:
                    raise self._lost(log, sequence)
                if commit.sequence < sequence:
                    continue
                rerun.follow(commit, self._options_of(commit))
                if rerun.take(commit):
                    yield
                if (sequence := commit.sequence + 1) == until:  # or it would await an open one
                    break
            rerun.catch_up()
        self.schemas = rerun.schemas
        if until is not None and sequence < until:
            raise self._lost(log, sequence)
        self.mark = Mark(sequence, end if until is None else self.mark.offset, source.topic_ids)

    def checkpoint(self) -> None:
        self.task.checkpoint()
        changelog.save_schemas(self.store, self.schemas)

    def _leftovers(self, broker: Broker) -> Iterator[list[Message]]:
        (left, self._left), ends = (self._left, ()), dict[Cursor, int]()
        with ExitStack() as stack:
            for topic, number, first, end in left:
                _require_same(broker, topic, self.mark.topic_ids)
                cursor = _InputCursor(broker, Partition(topic, number), first)
                stack.enter_context(closing(cursor)).require_left(first)
                ends[cursor] = end
            dating = partial(event_times, schema=self.task.model.schema, schemas=self.schemas)
            is_dated = self.task.settings.time and len(ends) > 1
            yield from leftovers.in_order(ends, dating if is_dated else None)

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
