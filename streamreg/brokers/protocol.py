"""What streamreg needs of a broker. tests/brokers/test_contract.py holds every broker to it."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

from streamreg.errors import StreamregError
from streamreg.message import Message, Outgoing, Partition

MESSAGE_BYTES = 900_000  # key and value together; under Kafka's default limit of 1 MiB


class BrokerError(StreamregError):
    """Fix the address, the credentials, the permissions or the topic: waiting will not help."""


class Forbidden(BrokerError):
    """A permission is missing. Kafka says so also of a topic that does not exist."""


class Unavailable(BrokerError):
    """Wait and try again. After a commit, the outcome is unknown: restore."""


class Fenced(BrokerError):
    """Another worker may own the task now. Drop it."""


class OffsetGone(BrokerError):
    """The position is no longer in the topic. Go on only if the user says so."""

    def __init__(self, partition: Partition, position: int, start: int, end: int) -> None:
        super().__init__(
            f"the position in {partition.topic}[{partition.number}] is {position},"
            f" but the topic now holds offsets {start} to {end}"
        )
        self.partition, self.position, self.start, self.end = partition, position, start, end


class Bounds(NamedTuple):
    start: int
    end: int  # past the last offset in use, open transactions and markers included


class Topic(NamedTuple):
    partitions: int
    id: str  # a topic that is deleted and made again has another; on Kafka, since 2.8


class Retention(NamedTuple):
    ms: float  # after which a message may go for its age, or infinity
    is_whole: bool  # none goes sooner, for the topic's size or by compaction


class Sender(Protocol):
    """Sends in order, without duplicates, outside any transaction."""

    def send(self, messages: Iterable[Outgoing]) -> None:
        """Return once the broker has every message."""

    def close(self) -> None: ...


class Reader(Protocol):
    """Reads committed messages from fixed partitions, each in its own order."""

    def poll(self, timeout: float, limit: int) -> list[Message]:
        """At most `limit` messages, as soon as there are any."""

    def positions(self) -> Mapping[Partition, int]:
        """The next offset of each partition, past any markers and gaps that polls have skipped."""

    def pause(self, partitions: Collection[Partition]) -> None:
        """Fetch from all but these."""

    def close(self) -> None: ...


class Writer(Protocol):
    """The one way in which a task writes. After any error it is spent, and only closes."""

    def commit(self, messages: Iterable[Outgoing], positions: Mapping[Partition, int]) -> None:
        """Publish the messages and record the positions: all of it, or none."""

    def close(self) -> None: ...


class Membership(Protocol):
    """A worker's place in its group, which shares tasks out among the live members."""

    def owned(self) -> frozenset[int] | None:
        """The tasks held now, or None while the group is settling. Quick; call it every turn."""

    def claim(self, task: int) -> Writer:
        """Fence the task's earlier writers and settle their transactions."""

    def close(self) -> None: ...


class Broker(Protocol):
    def topics(self) -> Mapping[str, int]:
        """Each topic's number of partitions. On a large cluster this is slow."""

    def describe(self, topics: Collection[str]) -> Mapping[str, Topic]:
        """Those of these topics that exist. Nothing is asked about any other."""

    def create(
        self,
        topic: str,
        partitions: int = 1,
        *,
        compacted: bool = False,
        retention_ms: float | None = None,
    ) -> bool:
        """Create the topic if it is missing, and say whether it was.

        Raises if a topic that should be compacted exists and would delete by age instead. A new
        one is as after `retain` with any `retention_ms`, if the cluster allows that.
        """

    def retention(self, topic: str) -> Retention: ...

    def retain(self, topic: str, ms: float) -> None:
        """From now on, keep each message of a plain topic for so long, whatever its size."""

    def bounds(
        self, partitions: Collection[Partition], *, committed: bool = False
    ) -> Mapping[Partition, Bounds]:
        """With `committed`, each end stops short of any transaction that is still open."""

    def offsets_at(self, partitions: Collection[Partition], time: int) -> Mapping[Partition, int]:
        """The first offset whose timestamp is `time` or later, or else the committed end."""

    def message_bytes(self, topics: Collection[str]) -> int:
        """The most that a key and a value may have in all of these topics."""

    def members(self, group: str) -> int:
        """How many are in the group now."""

    def delete(self, topic: str) -> None: ...

    def delete_group(self, group: str) -> None:
        """With its positions. It has no members."""

    def sender(self) -> Sender: ...

    def reader(self, positions: Mapping[Partition, int]) -> Reader: ...

    def join(self, group: str, topic: str) -> Membership:
        """Join the group whose tasks are the partitions of `topic`."""

    def close(self) -> None: ...
