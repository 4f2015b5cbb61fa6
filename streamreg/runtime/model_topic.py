"""The models topic: all that a client needs to predict in its own process.

Each publication is some parts of a Task, under `part/NAME`, and then a `seal`. Models and their
weights go out about once a second, within a budget of traffic and of time.

One sample moves thousands of a large model's numbers, and the next moves many of the same. So where
samples are few, a publication waits a few seconds for enough of them, or for a pause in the input.
The activity of entities is of use only while it is fresh. It goes out whether or not anything was
learned, and waits for neither samples nor traffic, which stays in proportion to the input.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from streamreg.brokers.protocol import MESSAGE_BYTES, Broker
from streamreg.features.block import UNKEYED
from streamreg.message import Message, Outgoing, Partition
from streamreg.model.keys import part_name
from streamreg.model.model import Model
from streamreg.model.weights import merged
from streamreg.pipeline.task import Task
from streamreg.runtime.changelog import Changelog
from streamreg.runtime.chunks import ChunkAssembler, ChunkWriter, decompress
from streamreg.runtime.copartition import CopartitionCheck
from streamreg.runtime.outputs import forecast_messages, weights_messages
from streamreg.runtime.topics import Heartbeat, TopicReader, Topics, count_tasks

_BYTES_PER_SECOND = 1 << 20
_BYTES_PER_SAMPLE, _LONGEST_WAIT_SECONDS = 1 << 10, 5.0
_SHARE_OF_TIME, _SHARE_FOR_ACTIVITY = 0.05, 0.2
# A flush ignores the pace. Each commit takes this much of the time, but a second's worth of bytes.
_FLUSH_SECONDS = 8


class Seal(msgspec.Struct, frozen=True):
    sequence: int  # of its commit in the commit log
    time: float  # seconds since the epoch
    revision: int = 0


def model_messages(writer: ChunkWriter, parts: Mapping[str, bytes], seal: Seal) -> list[Outgoing]:
    chunks = [chunk for name, part in parts.items() for chunk in writer.write(f"part/{name}", part)]
    return chunks + writer.write("seal", msgspec.json.encode(seal))


class ModelFollower:
    """Keeps the latest published parts of each of a worker's tasks. Not thread-safe.

    `parts[task]` changes by whole publications only, and `seals[task]` describes the last.
    After an error, close it and make another.
    """

    def __init__(self, broker: Broker, name: str) -> None:
        tasks = range(count_tasks(broker, name))
        self.parts: list[dict[str, bytes]] = [{} for _ in tasks]
        self.seals: list[Seal | None] = [None for _ in tasks]
        self._staged: list[dict[str, bytes | None]] = [{} for _ in tasks]
        self._assemblers = [ChunkAssembler() for _ in tasks]
        self._reader = TopicReader(
            broker, [Partition(Topics.of(name).models, task) for task in tasks]
        )

    def poll(self, timeout: float) -> dict[int, set[str]]:
        """Read what has come, and return the names of the parts that changed, by task."""
        return self._apply(self._reader.poll(timeout))

    def catch_up(
        self, heartbeat: Heartbeat | None = None, *, committed: bool = True
    ) -> dict[int, set[str]]:
        """Like `poll`, for everything that is committed by now, or else for all that is sent."""
        return self._apply(self._reader.until(self._reader.ends(committed=committed), heartbeat))

    def close(self) -> None:
        self._reader.close()

    def _apply(self, messages: Iterable[Message]) -> dict[int, set[str]]:
        changed: dict[int, set[str]] = {}
        for message in messages:
            task = message.partition
            name, packed, _ = self._assemblers[task].add(message) or ("", None, 0)
            if packed and name == "seal":
                staged, self._staged[task] = self._staged[task], {}
                for part, content in staged.items():
                    if content:
                        self.parts[task][part] = decompress(content)
                    else:
                        self.parts[task].pop(part, None)
                self.seals[task] = msgspec.json.decode(decompress(packed), type=Seal)
                changed.setdefault(task, set()).update(staged)
            elif name.startswith("part/"):
                self._staged[task][name.removeprefix("part/")] = packed
        return changed


class ModelPublisher:
    """Publishes one task's changed models. `pending` says whether there may be any."""

    def __init__(
        self, topics: Topics, number: int, room: int = MESSAGE_BYTES, *, weighs: bool
    ) -> None:
        self.pending, self._number, self._room = True, number, room
        self._weights = Partition(topics.weights, number) if weighs else None
        self._forecasts = Partition(topics.forecasts, number)
        self._writer = ChunkWriter(Partition(topics.models, number), room)
        self._models_per_second, self._models_per_flush = 1, _FLUSH_SECONDS
        self._due = self._latest = 0.0  # the next goes out between these times,
        self._enough = 0  # as soon as so many samples have been learned
        self._moves = 0  # of the entities' activity, at the last one
        self._gone: Collection[str] | None = None

    def start_over(self, task: Task, gone: Collection[str]) -> None:
        """For a rebuilt Task. Every key's model goes out at once, lest a reader mix old and new."""
        task.model.keys.mark_unpublished(
            sorted(task.model.keys.saved()) if task.settings.key else [UNKEYED]
        )
        self.pending, self._due, self._latest, self._gone = True, 0.0, 0.0, gone

    def is_due(self, *, flush: bool) -> bool:
        return self.pending and (flush or time.monotonic() >= max(self._due, self._latest))

    def publish(
        self, task: Task, sequence: int, copartition: CopartitionCheck | None = None, *, flush: bool
    ) -> tuple[list[int], list[Outgoing]]:
        """The keys of the models that go out now, and their messages."""
        moves = task.model.activity.records if task.model.activity and task.metrics.learned else 0
        if moves or task.metrics.learned >= self._enough:
            self._latest = 0.0
        if not self.is_due(flush=flush):
            return [], []
        began = time.monotonic()
        limit = self._models_per_flush if flush else self._models_per_second
        keys = task.model.keys.take_unpublished(limit)
        self.pending = len(keys) == limit and task.settings.key is not None
        if copartition:
            keys = copartition.at_home(self._number, task.model, keys)
        if not keys and self._gone is None and moves == self._moves:
            return [], []
        self._moves = moves
        messages, parts = [], task.publication(keys)
        if self._gone is not None:
            messages = [chunk for n in self._gone for chunk in self._writer.erase(f"part/{n}")]
            names = map(part_name, task.model.keys.saved())
            parts, self._gone = parts | {n: task.store[n] for n in names if n not in parts}, None
        seal = Seal(sequence, time.time(), task.model.revision)
        messages += model_messages(self._writer, parts, seal)
        if self._weights:
            messages += weights_messages(
                [*map(task.model.weights, keys)], self._weights, self._room
            )
        messages += forecast_messages(task.model.forecasts(keys), self._forecasts, self._room)
        size = _size(messages)
        spent = time.monotonic() - began
        seconds = max(size / _BYTES_PER_SECOND, spent / _SHARE_OF_TIME)
        self._models_per_second = max(1, int(len(keys) / seconds))
        # A small first sample is followed at once by as many more as the second has room for.
        pause = min(seconds, spent / _SHARE_FOR_ACTIVITY) if moves else seconds
        self._due = began + (pause if self.pending else max(1.0, pause))
        # Waiting saves what would be sent again: all that keys share, and perhaps a key.
        shared = _size(m for m in messages if (m.key or b"").startswith(b"part/delta-"))
        again = shared + (size - shared) // max(len(keys), 1)
        fitting = _BYTES_PER_SECOND // max(again - shared, 1)
        self._models_per_flush = max(1, min(_FLUSH_SECONDS * self._models_per_second, fitting))
        self._enough = task.metrics.learned + again // _BYTES_PER_SAMPLE
        self._latest = 0.0 if self.pending else began + _LONGEST_WAIT_SECONDS
        return keys, messages


def _size(messages: Iterable[Outgoing]) -> int:
    return sum(len(message.value or b"") for message in messages)


def has_own_weights(model: Model, task: int, tasks: int) -> bool:
    """Without a key, a job has one series of weights: all tasks' merged, or else the first's."""
    return tasks == 1 or bool(model.settings.key) or not (task or model.learner.merges)


def merged_weights(partitions: Iterable[Mapping[str, bytes]]) -> dict[str, Any]:
    return merged([Model.open(dict(parts)) for parts in partitions])


def merge_models(
    follower: ModelFollower, changelog: Changelog, topics: Topics, room: int
) -> tuple[list[int], list[Outgoing]]:
    """The tasks' committed models as one weights message, if that has learned anything new.

    Each task's samples only grow, and the head remembers their sum, so versions rise.
    """
    head, revisions = changelog.head, {seal.revision for seal in follower.seals if seal}
    if revisions != {changelog.task.model.revision}:
        return [], []
    weights = merged_weights([parts for parts in follower.parts if parts])
    if weights["version"] <= head.merged_version:
        return [], []
    head.merged_version = weights["version"]
    sequences = [seal.sequence if seal else -1 for seal in follower.seals]
    return sequences, weights_messages([weights], Partition(topics.weights, 0), room)
