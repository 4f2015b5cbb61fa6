"""A job's own topics: their names, and reading them. Task t writes to partition t of each."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from streamreg.brokers.protocol import Broker, BrokerError, Forbidden, OffsetGone, Unavailable
from streamreg.errors import suggestion
from streamreg.message import Message, Partition
from streamreg.runtime import retention

_COMPACTED = ("models", "claims", "snapshots", "state")
_ON_DEMAND = ("scored", "forecasts")
_POLL_SECONDS = 0.1
_POLL_MESSAGES = 2000
_LEAST_ROOM = 16_000

# Called between the polls of a long read, which it may end by raising.
Heartbeat = Callable[[], object]


class Topics(NamedTuple):
    predictions: str
    weights: str
    rejected: str
    status: str
    alerts: str
    scored: str  # made when --scored first needs it
    forecasts: str  # and this one when --horizon does
    commits: str
    snapshots: str
    rebuilds: str  # of two partitions, whatever the tasks
    models: str
    claims: str  # for the co-partition check
    state: str  # last, so that a worker whose state topic exists has all the others

    @classmethod
    def of(cls, name: str) -> "Topics":
        return cls(*(f"{name}.{suffix}" for suffix in cls._fields))

    def used(self, tasks: int, asked: Collection[str] = ()) -> dict[str, str]:
        """By suffix. A worker asks about no others, since it may have no permission on them."""
        is_used = {"claims": tasks > 1} | {s: getattr(self, s) in asked for s in _ON_DEMAND}
        return {suffix: t for suffix, t in self._asdict().items() if is_used.get(suffix, True)}

    def existing(self, broker: Broker, among: Collection[str]) -> dict[str, int]:
        """With their partitions. One that a job may lack is left out if it is forbidden."""
        optional = {self.claims, self.scored, self.forecasts}.intersection(among)
        found = dict(broker.describe(set(among) - optional))
        for topic in optional:
            with suppress(Forbidden):
                found |= broker.describe([topic])
        return {name: topic.partitions for name, topic in found.items()}

    def create(self, broker: Broker, tasks: int, sources: Collection[str] = ()) -> None:
        needed = self.used(tasks)
        counts = {name: t.partitions for name, t in broker.describe(needed.values()).items()}
        for suffix, topic in needed.items():
            wanted, why = (2, "") if suffix == "rebuilds" else (tasks, ", one for each task")
            if counts.get(topic, wanted) < wanted:
                raise BrokerError(
                    f"{topic} needs {wanted} partitions{why}, and has {counts[topic]}"
                )
            is_new_log = topic == self.commits and topic not in counts
            ms = retention.at_first(broker, sources, self.predictions) if is_new_log else None
            broker.create(topic, wanted, compacted=suffix in _COMPACTED, retention_ms=ms)

    def room(self, broker: Broker, tasks: int, asked: Collection[str] = ()) -> int:
        """The most bytes that a message may have in all that are used."""
        for topic in (used := self.used(tasks, asked).values()):
            if broker.message_bytes([topic]) < _LEAST_ROOM:
                raise BrokerError(f"raise the max.message.bytes of {topic} to 16,384 or more")
        return broker.message_bytes(used)


def count_tasks(broker: Broker, name: str) -> int:
    """How many tasks a worker that has run before has."""
    state = Topics.of(name).state
    if not (found := broker.describe([state])):
        workers = [t.removesuffix(".state") for t in broker.topics() if t.endswith(".state")]
        raise BrokerError(f"no worker named {name!r} has run here{suggestion(name, workers)}")
    return found[state].partitions


class TopicReader:
    """Follows some partitions from their first message, or from `first` if that is later."""

    def __init__(self, broker: Broker, partitions: Collection[Partition], first: int = 0) -> None:
        self._broker = broker
        self._partitions = partitions
        bounds = broker.bounds(partitions)
        self._reader = broker.reader({p: max(b.start, first) for p, b in bounds.items()})

    def poll(self, timeout: float) -> list[Message]:
        try:
            return self._reader.poll(timeout, _POLL_MESSAGES)
        except OffsetGone as gone:
            raise Unavailable(f"{gone.partition.topic} was trimmed while it was read") from gone

    def ends(self, *, committed: bool = True) -> dict[Partition, int]:
        bounds = self._broker.bounds(self._partitions, committed=committed)
        return {partition: end for partition, (_, end) in bounds.items()}

    def until(
        self, ends: dict[Partition, int], heartbeat: Heartbeat | None = None
    ) -> Iterator[Message]:
        """Messages up to `ends` at least. Markers use up offsets, so only positions can tell."""
        while any(self._reader.positions()[partition] < end for partition, end in ends.items()):
            if heartbeat:
                heartbeat()
            messages = self.poll(_POLL_SECONDS)
            if not messages and any(self._reader.positions()[p] < end for p, end in ends.items()):
                self.ends()  # polls are silent about an outage, and this is not
            yield from messages

    def close(self) -> None:
        self._reader.close()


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


def read_all(
    broker: Broker,
    partition: Partition,
    *,
    first: int = 0,
    committed: bool = True,
    heartbeat: Heartbeat | None = None,
) -> Generator[Message, None, None]:
    """A partition as it is now, ending between two transactions."""
    with closing(TopicReader(broker, [partition], first)) as reader:
        ends = reader.ends(committed=committed)
        end = ends[partition]
        yield from (message for message in reader.until(ends, heartbeat) if message.offset < end)
