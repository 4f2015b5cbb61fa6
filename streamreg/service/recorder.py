"""For `serve --record`: writes what callers were told, and their labels, to a job's input."""

import queue
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from streamreg.audit.job_state import TaskState
from streamreg.brokers.protocol import Broker
from streamreg.data.batch import field_of, with_field
from streamreg.data.column import name_of
from streamreg.errors import InputError, SettingsError
from streamreg.limits import KEY_LENGTH, MAGNITUDE
from streamreg.message import Outgoing
from streamreg.runtime.topics import count_tasks
from streamreg.settings import HEADER, KEY, TIMESTAMP
from streamreg.targets import Target, Undecided
from streamreg.targets.labels import MOMENT, NONE, read_label

Record = dict[str, Any]

_REMEMBERED = 100_000  # answers, for retries


class Entry(NamedTuple):
    """An answer, which may be given once its message has been written."""

    answer: Record
    message: Outgoing | None = None
    request: int = 0  # a hash
    written: Future[None] | None = None

    @property
    def is_answered(self) -> bool:
        """One that came before the first model has no more than its id."""
        return bool(self.answer.keys() - {"id"})


class Recorder:
    """Any thread may call it. One of its own writes, as many messages at a time as are waiting."""

    def __init__(self, broker: Broker, name: str) -> None:
        task = TaskState(broker, name, 0)
        self.settings = settings = task.settings
        roles = (settings.id, settings.key, settings.time)
        if not settings.id or settings.envelope or any((r or "").startswith(HEADER) for r in roles):
            raise SettingsError(
                "--record needs a job that has an --id, no --envelope and no role in a header"
            )
        self._id, labels = settings.id, task.label_topics()
        self._input = min({place.topic for place in task.positions} - set(labels))
        self._labels = labels[0] if labels else self._input
        is_by_key = settings.key and count_tasks(broker, name) > 1
        self._placed_by = settings.key if is_by_key and settings.key else settings.id
        self._room = broker.message_bytes([self._input, self._labels])
        self._broker, self._lock = broker, threading.Lock()
        self._entries = OrderedDict[str, Entry]()
        self._waiting = queue.SimpleQueue[Entry | None]()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def ask(self, record: Record, answer: Callable[[Record], Record]) -> Entry:
        """A request that comes again gets its first answer. A decision always gets an id."""
        settings, request = self.settings, hash(msgspec.json.encode(record, order="sorted"))
        if any(field_of(record, target) is not None for target in settings.target):
            raise InputError(f"a request cannot hold {settings.target[0]!r}: send that to /label")
        if not (name := self._name(record, self._id)):
            if not settings.decides:
                return Entry(answer(record))
            record = with_field(record, self._id, name := uuid.uuid4().hex)
        with self._lock:
            if (entry := self._entries.get(name)) and entry.request == request:
                found = entry.answer if entry.is_answered else answer(record) | entry.answer
                return self._remember(name, entry._replace(answer=found))
            found = answer(record := self._dated(record)) | {"id": field_of(record, self._id)}
            if settings.decides and settings.action and not self._name(record, settings.action):
                record = with_field(record, settings.action, found["action"])
                if settings.propensity:
                    record = with_field(record, settings.propensity, found["propensity"])
            return self._remember(name, Entry(found, self._message(self._input, record), request))

    def label(self, record: Record, target: Target | None) -> Entry:
        """The job counts a label that comes again as repeated, and does not learn it."""
        if not self._name(record, self._id):
            raise InputError(f"a label needs {self._id!r}, which --id names")
        labels = [field_of(record, name) for name in self.settings.target]
        read = [read_label(label) for label in labels]
        kinds = {kind for kind, _ in read}
        if any(abs(number) > MAGNITUDE for _, number in read):
            raise InputError(f"a label is beyond ±{MAGNITUDE}")
        is_implied = self.settings.label_on_expiry is not None and self._labels != self._input
        if NONE in kinds and not is_implied:
            raise InputError(f"a label needs {', '.join(map(repr, self.settings.target))}")
        is_settled = target and not (isinstance(target, Undecided) or MOMENT in target.takes)
        if target and is_settled and target.family == "number" and kinds - {NONE, *target.takes}:
            raise InputError(target.refusal(labels))
        message = self._message(self._labels, self._dated(record))
        return Entry({"id": field_of(record, self._id), "recorded": True}, message)

    def send(self, entries: Sequence[Entry]) -> list[Future[None]]:
        """Those that have not been written, and are not on their way."""
        with self._lock:
            return [self._sent(entry) for entry in entries if entry.message]

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(1.0)

    def _sent(self, entry: Entry) -> Future[None]:
        name = name_of(entry.answer["id"]) or ""
        latest = self._entries.get(name)
        is_kept = bool(latest and latest.message is entry.message)
        future = latest.written if latest and is_kept else None
        if not future or future.cancelled() or (future.done() and future.exception()):
            self._waiting.put(entry := entry._replace(written=(future := Future())))
            if is_kept:
                self._entries[name] = entry
        return future

    def _remember(self, name: str, entry: Entry) -> Entry:
        self._entries[name] = entry
        self._entries.move_to_end(name)
        if len(self._entries) > _REMEMBERED:
            self._entries.popitem(last=False)
        return entry

    def _name(self, record: Record, field: str) -> str | None:
        name = name_of(field_of(record, field))
        if name and len(name.encode()) > KEY_LENGTH:
            raise InputError(f"{field!r} is over {KEY_LENGTH} bytes long")
        return name

    def _dated(self, record: Record) -> Record:
        field = self.settings.time
        if not field or field == TIMESTAMP or name_of(field_of(record, field)):
            return record
        return with_field(record, field, datetime.fromtimestamp(time.time(), UTC).isoformat())

    def _message(self, topic: str, record: Record) -> Outgoing:
        """A label must reach the partition of its features."""
        field = KEY if KEY in (self._id, self.settings.key) else self._placed_by
        if not (key := self._name(record, field)):
            raise InputError(f"the record needs {field!r}, by which the job's input is laid out")
        value = msgspec.json.encode({name: own for name, own in record.items() if name != KEY})
        if len(value) + len(key.encode()) > self._room:
            raise InputError(f"the record is larger than the {self._room:,} bytes of a message")
        return Outgoing(topic, value, key.encode())

    def _write(self) -> None:
        sender = None
        while entry := self._waiting.get():
            entries = [entry]
            with suppress(queue.Empty):
                while entry := self._waiting.get_nowait():
                    entries.append(entry)
            # One whose caller has been told of a failure is dropped.
            due = [(e.message, e.written) for e in entries if e.message and e.written]
            due = [pair for pair in due if pair[1].set_running_or_notify_cancel()]
            try:
                sender = sender or self._broker.sender()
                sender.send([message for message, _ in due])
            except Exception as error:
                for _, future in due:
                    future.set_exception(error)
            else:
                for _, future in due:
                    future.set_result(None)
        if sender:
            sender.close()
