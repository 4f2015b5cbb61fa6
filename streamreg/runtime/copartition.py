"""The co-partition check: finds input whose partitioning splits a key or a join.

Each task publishes the hashes of the keys and ids that it has seen, and reads those of the others,
so the check holds whichever partitioner placed the input.
To bound memory a task keeps only its smallest hashes: all of them at first, then a fair sample,
and the same sample as any other task that sees the same values.

A few strays must not stop a job. A key that several tasks have seen is at home in the one that has
learned most of its samples, and only that one publishes its model.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import msgspec
import numpy as np

from streamreg.brokers.protocol import Broker
from streamreg.compiled import Ints
from streamreg.data.batch import Batch
from streamreg.errors import InputError
from streamreg.features.schema import names_in
from streamreg.message import Message, Outgoing, Partition
from streamreg.model.model import Model
from streamreg.pipeline.task import Task
from streamreg.runtime.chunks import ChunkAssembler, decompress, split
from streamreg.runtime.topics import Heartbeat, TopicReader

log = logging.getLogger("streamreg.worker")

SAMPLE = 100_000
_DELTAS = 256  # written between two whole samples; their keys are then used again
# A wrong partitioner splits most keys and ids, and scatters half or more of a split key's samples.
_FEW_STRAYS, _SPLIT_SHARE, _SCATTERED_SHARE = 16, 0.05, 0.2
_COUNTED_AT_A_TIME = 256
_NONE = np.empty(0, np.int64)


class CopartitionCheck:
    """Every task's sample, of keys and of ids. Throw it away after a failed commit."""

    def __init__(self, broker: Broker, topic: str, tasks: int) -> None:
        self._topic, self._room = topic, broker.message_bytes([topic])
        self._reader = TopicReader(broker, [Partition(topic, number) for number in range(tasks)])
        self._assemblers = [ChunkAssembler() for _ in range(tasks)]
        self._samples = {option: [_NONE] * tasks for option in ("key", "id")}
        self._writes: dict[tuple[str, int], int] = defaultdict(int)
        self._split_ids = _NONE
        self._holders: defaultdict[int, set[int]] = defaultdict(set)  # the tasks of each split key
        self._learned: list[dict[int, int]] = [{} for _ in range(tasks)]  # samples of those keys
        self._unsent: set[int] = set()  # tasks whose counts have changed
        self._homes: list[set[int]] = [set() for _ in range(tasks)]

    def add_batch(self, number: int, task: Task, batch: Batch) -> list[Outgoing]:
        """What to commit with this batch. Raises if too many ids are split."""
        outgoing = []
        for option in "key", "id":
            hashes = names_in(batch, getattr(task.settings, option))[0]
            if len(fresh := self._add(option, number, hashes[hashes != 0])):
                slot = self._writes[option, number] % _DELTAS
                self._writes[option, number] += 1
                value = (fresh if slot else self._samples[option][number]).astype("<i8").tobytes()
                outgoing += split(
                    Partition(self._topic, number), f"{option}/{slot}", value, self._room
                )
        return outgoing

    def at_home(self, number: int, model: Model, keys: list[int]) -> list[int]:
        """Those of these changed keys whose models this task may publish."""
        self._count(number, model, self._holders.keys() & keys)
        return [key for key in keys if key not in self._holders or self._home(key) == number]

    def count_samples(self, number: int, model: Model) -> list[Outgoing]:
        """What tells the others how much of each split key it has learned. Raises if too much."""
        own = (key for key, holders in self._holders.items() if number in holders)
        new = [key for key in own if key not in self._learned[number]]
        self._count(number, model, islice(new, _COUNTED_AT_A_TIME))
        self._judge_keys()
        if number not in self._unsent:
            return []
        self._unsent.remove(number)
        counts = msgspec.msgpack.encode(self._learned[number])
        return split(Partition(self._topic, number), "learned", counts, self._room)

    def newly_at_home(self, number: int) -> list[int]:
        """Split keys whose models may have been held back while their home was in doubt."""
        before, learned = self._homes[number], self._learned[number]
        self._homes[number] = {key for key, n in learned.items() if n and self._home(key) == number}
        return sorted(self._homes[number] - before)

    def check(self, heartbeat: Heartbeat, *, committed: bool) -> None:
        """Read what the other tasks have seen. Raises if any of it clashes."""
        self._read(self._reader.until(self._reader.ends(committed=committed), heartbeat))

    def close(self) -> None:
        self._reader.close()

    def _read(self, messages: Iterable[Message]) -> None:
        read = defaultdict(list)
        for message in messages:
            if (whole := self._assemblers[message.partition].add(message)) and whole[1]:
                option, value = whole[0].partition("/")[0], decompress(whole[1])
                if option == "learned":
                    learned = self._learned[message.partition]
                    for key, count in msgspec.msgpack.decode(value, type=dict[int, int]).items():
                        learned[key] = max(count, learned.get(key, 0))
                else:
                    read[option, message.partition].append(np.frombuffer(value, "<i8"))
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
                self._note_split(option, shared, sorted((number, other)))
        return fresh

    def _note_split(self, option: str, shared: Ints, partitions: list[int]) -> None:
        if option == "key":
            if not self._holders:
                log.warning(
                    "%s: only the one with most samples publishes its model",
                    _cause(option, partitions),
                )
            for key in shared.tolist():
                self._holders[key].update(partitions)
            return
        # Only those that the samples still hold, or strays would add up over a long stream.
        ids, samples = np.union1d(self._split_ids, shared), self._samples[option]
        self._split_ids = ids[sum(_contains(sample, ids).astype(int) for sample in samples) > 1]
        if len(self._split_ids) > _FEW_STRAYS and self._are_many(option, len(self._split_ids)):
            raise _refusal(option, partitions, "a join")
        log.warning(
            "%s: a label there is not joined to features in the other", _cause(option, partitions)
        )

    def _count(self, number: int, model: Model, keys: Iterable[int]) -> None:
        for key in keys:
            self._learned[number][key] = model.weights(key)["version"] if model.keys.has(key) else 0
            self._unsent.add(number)

    def _home(self, key: int) -> int | None:
        """None until each task that has seen the key has counted."""
        holders = sorted(self._holders.get(key, ()))
        if not all(key in self._learned[number] for number in holders):
            return None
        return max(holders, key=lambda number: self._learned[number][key], default=None)

    def _judge_keys(self) -> None:
        counts = [
            [self._learned[number][key] for number in holders]
            for key, holders in self._holders.items()
            if self._home(key) is not None
        ]
        total = sum(map(sum, counts))
        scattered = total - sum(map(max, counts)) > max(_FEW_STRAYS, _SCATTERED_SHARE * total)
        if scattered and self._are_many("key", len(self._holders)):
            raise _refusal("key", sorted(next(iter(self._holders.values()))), "a model")

    def _are_many(self, option: str, count: int) -> bool:
        """Whether so many split values are a large share of the sampled ones."""
        sizes = [len(sample) for sample in self._samples[option]]
        return count > _SPLIT_SHARE * sum(sizes) or count > max(sizes) / 2


def _cause(option: str, partitions: list[int]) -> str:
    return f"the same --{option} is in partitions {partitions[0]} and {partitions[1]}"


def _refusal(option: str, partitions: list[int], what: str) -> InputError:
    return InputError(
        f"{_cause(option, partitions)}, and not by a few strays, so --partitioned would split"
        f" {what}: have all producers use one message key and partitioner, or run under a new"
        " --name without --partitioned"
    )


def _contains(ordered: Ints, values: Ints) -> np.ndarray:
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values)
