"""What streamreg needs of a Kafka client library.

Every call returns within the settings' time-out, and raises only the protocol's errors.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Protocol

from streamreg.brokers.protocol import Reader, Topic
from streamreg.brokers.topics import Routed
from streamreg.message import Partition

Edge = Literal["start", "end", "committed end"] | int  # or a timestamp
GroupMetadata = Any  # the client's own proof of membership: a member id and a generation
# Told all the tasks held after each change, or None once the member has been evicted.
OnAssignment = Callable[[frozenset[int] | None, GroupMetadata], None]


class Admin(Protocol):
    def topics(self) -> dict[str, int]: ...

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        """Leaves out a topic that is missing. Raises if one is forbidden."""

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> bool: ...

    def config(self, topic: str) -> dict[str, str | None]: ...

    def alter(self, topic: str, config: Mapping[str, str]) -> None:
        """The topic's other settings stay."""

    def offsets(self, partitions: Collection[Partition], edge: Edge) -> dict[Partition, int]:
        """−1 where no message is as late as the timestamp."""

    def members(self, group: str) -> int: ...

    def delete(self, topic: str) -> None: ...

    def delete_group(self, group: str) -> None: ...

    def close(self) -> None: ...


class Producer(Protocol):
    """Idempotent. With a transactional id, making one fences all earlier ones of that id."""

    def begin(self) -> None: ...

    def send(self, routed: Routed) -> None:
        """Return once the broker has acknowledged every message."""

    def send_offsets(self, positions: Mapping[Partition, int], member: GroupMetadata) -> None: ...

    def commit(self) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None:
        """Drop whatever is unsent."""


class Member(Protocol):
    """A consumer that is in a group, and fetches nothing."""

    def poll(self, timeout: float) -> None: ...

    def close(self) -> None: ...


class Client(Protocol):
    def admin(self) -> Admin: ...

    def producer(self, transactional_id: str | None) -> Producer: ...

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        """Its polls raise `OutOfRange`, and are silent about an outage."""

    def member(self, group: str, topic: str, on_assignment: OnAssignment) -> Member: ...
