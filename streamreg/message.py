"""What travels through a broker."""

from typing import NamedTuple

Headers = tuple[tuple[str, bytes | None], ...]


class Partition(NamedTuple):
    topic: str
    number: int


class Message(NamedTuple):
    """A committed message, as read."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds since the epoch
    key: bytes | None
    value: bytes | None  # None is a tombstone
    headers: Headers = ()


class Outgoing(NamedTuple):
    """A message to send. Without a partition, its key's murmur2 hash picks one."""

    topic: str
    value: bytes | None
    key: bytes | None = None
    partition: int | None = None
    timestamp: int | None = None
    headers: Headers = ()
