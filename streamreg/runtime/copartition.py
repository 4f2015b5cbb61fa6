"""The co-partition check: finds input whose partitioning splits a key or a join.

Each task publishes the hashes of the keys and ids that it has seen, and reads those of the others,
so the check holds whichever partitioner placed the input.
To bound memory a task keeps only its smallest hashes: all of them at first, then a fair sample,
and the same sample as any other task that sees the same values.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streamreg.brokers.protocol import Broker
from streamreg.compiled import Ints
from streamreg.data.batch import Batch
from streamreg.errors import InputError
from streamreg.features.schema import names_in
from streamreg.message import Message, Outgoing, Partition
from streamreg.pipeline.task import Task
from streamreg.runtime.chunks import ChunkAssembler, decompress, split
from streamreg.runtime.topics import Heartbeat, TopicReader

log = logging.getLogger("streamreg.worker")

SAMPLE = 100_000
_DELTAS = 256  # written between two whole samples; their keys are then used again
# A producer's stray duplicate must not stop a worker for good; a wrong partitioner splits most ids.
_TOLERATED_IDS = 0.01
_NONE = np.empty(0, np.int64)


class CopartitionCheck:
    """Every task's sample, of keys and of ids. Throw it away after a failed commit."""

    def __init__(self, broker: Broker, topic: str, tasks: int) -> None:
        self._topic = topic
        self._reader = TopicReader(broker, [Partition(topic, number) for number in range(tasks)])
        self._assemblers = [ChunkAssembler() for _ in range(tasks)]
        self._samples = {option: [_NONE] * tasks for option in ("key", "id")}
        self._writes: dict[tuple[str, int], int] = defaultdict(int)
        self._split_ids: set[int] = set()

    def add_batch(self, number: int, task: Task, batch: Batch) -> list[Outgoing]:
        """What to commit with this batch. Raises if it belongs to another task."""
        outgoing = []
        for option in "key", "id":
            hashes = names_in(batch, getattr(task.settings, option))[0]
            if len(fresh := self._add(option, number, hashes[hashes != 0])):
                slot = self._writes[option, number] % _DELTAS
                self._writes[option, number] += 1
                value = (fresh if slot else self._samples[option][number]).astype("<i8").tobytes()
                outgoing += split(Partition(self._topic, number), f"{option}/{slot}", value)
        return outgoing

    def check(self, heartbeat: Heartbeat, *, committed: bool) -> None:
        """Read what the other tasks have seen. Raises if any of it clashes."""
        self._read(self._reader.until(self._reader.ends(committed=committed), heartbeat))

    def close(self) -> None:
        self._reader.close()

    def _read(self, messages: Iterable[Message]) -> None:
        read = defaultdict(list)
        for message in messages:
            if (whole := self._assemblers[message.partition].add(message)) and whole[1]:
                option = whole[0].partition("/")[0]
                read[option, message.partition].append(np.frombuffer(decompress(whole[1]), "<i8"))
        for (option, number), hashes in read.items():
            self._add(option, number, np.concatenate(hashes))

    def _add(self, option: str, number: int, hashes: Ints) -> Ints:
        """Put hashes into a task's sample, and return those that are new to it."""
        samples = self._samples[option]
        own = samples[number]
        if len(own) == SAMPLE:
            hashes = hashes[hashes < own[-1]]
        fresh = np.unique(hashes[~_contains(own, hashes)])[:SAMPLE]
        if not len(fresh):
            return fresh
        samples[number] = np.insert(own, np.searchsorted(own, fresh), fresh)[:SAMPLE]
        for other, theirs in enumerate(samples):
            if other != number and len(shared := fresh[_contains(theirs, fresh)]):
                self._refuse(option, shared, sorted((number, other)))
        return fresh

    def _refuse(self, option: str, shared: Ints, partitions: list[int]) -> None:
        cause = f"the same --{option} is in partitions {partitions[0]} and {partitions[1]}"
        if option == "id":
            self._split_ids.update(shared.tolist())
            if len(self._split_ids) <= _TOLERATED_IDS * max(map(len, self._samples[option])):
                log.warning("%s: a label there is not joined to features in the other", cause)
                return
        raise InputError(
            f"{cause}, so --partitioned would split {'a join' if option == 'id' else 'a model'}:"
            " have all producers use one message key and partitioner, or run under a new --name"
            " without --partitioned"
        )


def _contains(ordered: Ints, values: Ints) -> np.ndarray:
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values)
