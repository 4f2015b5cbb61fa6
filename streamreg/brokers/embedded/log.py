"""A partition's messages, stored in batches. Every function runs in its caller's transaction."""

import zlib
from collections.abc import Iterator
from itertools import repeat
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from streamreg.brokers.embedded.database import FORMAT, now_ms
from streamreg.brokers.protocol import BrokerError, Topic
from streamreg.brokers.topics import Routed, check_exists
from streamreg.message import Headers, Message, Outgoing, Partition

BATCH_BYTES = 128 << 10
MESSAGE_OVERHEAD = 12  # a timestamp and two lengths
POSITION_MS = 30 * 86_400_000  # how long a group that commits nothing still holds its input


class _Body(msgspec.Struct, array_like=True):
    times: list[int]
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[Headers] = []  # left out if no message has any


_body = msgspec.msgpack.Decoder(_Body)


class Log(NamedTuple):
    id: int
    start: int
    end: int
    size: int
    clean_size: int  # after the latest compaction
    is_output: bool
    compacted: bool
    retention_ms: int
    retention_bytes: int
    segment_bytes: int
    tombstone_ms: int


def topics(db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT topic, count(*) FROM partitions GROUP BY topic"))


def describe(db: Connection, topic: str) -> Topic | None:
    count, first = db.execute(
        "SELECT count(*), min(id) FROM partitions WHERE topic = ?", (topic,)
    ).fetchone()
    return Topic(count, f"{first:x}") if count else None


def find(db: Connection, partition: Partition) -> Log:
    row = db.execute(
        "SELECT id, start, next, bytes, clean_bytes, is_output, compacted,"
        " retention_ms, retention_bytes, segment_bytes, tombstone_ms"
        " FROM partitions JOIN topics ON name = topic WHERE topic = ? AND number = ?",
        partition,
    ).fetchone()
    if row is None:
        check_exists(partition, topics(db))
    return Log(*row)


def read(db: Connection, partition: Partition, log: Log, position: int, want: int) -> list[Message]:
    """Whole batches from `position` on, until there are `want` messages or a few megabytes."""
    messages: list[Message] = []
    size = 0
    rows = db.execute(
        "SELECT next, checksum, body FROM batches WHERE log = ? AND next > ? ORDER BY next",
        (log.id, position),
    )
    for end, checksum, body in rows:
        if zlib.crc32(body) != checksum:
            raise BrokerError(
                f"{partition.topic}[{partition.number}] is damaged before offset {end}:"
                " restore the broker's file from a copy"
            )
        times, keys, values, headers = msgspec.structs.astuple(_body.decode(body))
        offsets = range(end - len(times), end)
        place = repeat(partition.topic), repeat(partition.number), offsets
        fields = zip(*place, times, keys, values, headers or repeat(()), strict=False)
        # Message(...) would run Python code for each one.
        batch = list(map(tuple.__new__, repeat(Message), fields))
        messages += batch[max(0, position - offsets.start) :]
        size += len(body)
        if len(messages) >= want or size >= 64 * BATCH_BYTES:
            break
    rows.close()
    return messages


def offset_at(db: Connection, partition: Partition, time: int) -> int:
    log = find(db, partition)
    position = log.start
    while messages := read(db, partition, log, position, 10_000):
        if found := next((message for message in messages if message.timestamp >= time), None):
            return found.offset
        position = messages[-1].offset + 1
    return log.end


def delete(db: Connection, topic: str) -> None:
    for table in "batches", "positions":
        logs = "SELECT id FROM partitions WHERE topic = ?"
        db.execute(f"DELETE FROM {table} WHERE log IN ({logs})", [topic])
    db.execute("DELETE FROM partitions WHERE topic = ?", [topic])
    db.execute("DELETE FROM topics WHERE name = ?", [topic])


def append(db: Connection, routed: Routed, *, is_output: bool) -> None:
    now = now_ms()
    for partition, messages in routed.items():
        log = find(db, partition)
        if log.compacted and any(message.key is None for message in messages):
            raise BrokerError(f"{partition.topic!r} is compacted, so each message needs a key")
        end, size = log.end, log.size
        # Compaction deletes whole rows, so there each message has its own.
        for batch in _batches(messages, 0 if log.compacted else BATCH_BYTES):
            _, values, keys, _, times, headers = zip(*batch, strict=True)
            columns: list[object] = [[now if t is None else t for t in times], keys, values]
            if any(headers):
                columns.append(headers)
                db.execute(f"PRAGMA user_version = {FORMAT}")
            body = msgspec.msgpack.encode(columns)
            key, tombstone = (keys[0], values[0] is None) if log.compacted else (None, False)
            end += len(batch)
            size += len(body)
            db.execute(
                "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (log.id, end, now, len(body), key, tombstone, zlib.crc32(body), body),
            )
        log = log._replace(end=end, size=size, is_output=log.is_output or is_output)
        log = _compact(db, log, now) if log.compacted else _expire(db, log, now)
        db.execute(
            "UPDATE partitions SET start = ?, next = ?, bytes = ?, clean_bytes = ?, is_output = ?"
            " WHERE id = ?",
            (log.start, log.end, log.size, log.clean_size, log.is_output, log.id),
        )


def _batches(messages: list[Outgoing], most_bytes: int) -> Iterator[list[Outgoing]]:
    first = size = 0
    for end, (_, value, key, _, _, _) in enumerate(messages, 1):
        size += len(value or b"") + len(key or b"") + MESSAGE_OVERHEAD
        if size > most_bytes or end == len(messages):
            yield messages[first:end]
            first, size = end, 0


def _compact(db: Connection, log: Log, now: int) -> Log:
    """Keep each key's latest message. Waiting for the log to double keeps the cost linear."""
    if log.size - log.clean_size < max(log.segment_bytes, log.clean_size):
        return log
    db.execute(
        "DELETE FROM batches WHERE log = :log AND ("
        " next NOT IN (SELECT max(next) FROM batches WHERE log = :log GROUP BY key)"
        " OR tombstone AND arrived <= :stale)",
        {"log": log.id, "stale": now - log.tombstone_ms},
    )
    (size,) = db.execute("SELECT total(bytes) FROM batches WHERE log = ?", (log.id,)).fetchone()
    return log._replace(size=int(size), clean_size=int(size))


def _expire(db: Connection, log: Log, now: int) -> Log:
    """Drop the oldest batches that are past a limit, but none that a group has yet to read."""
    (needed,) = db.execute(
        "SELECT min(next) FROM positions WHERE log = ? AND recorded > ?",
        (log.id, now - POSITION_MS),
    ).fetchone()
    # Input that no worker has started on may be a large file, sent ahead of its worker.
    by_size = log.retention_bytes >= 0 and (log.is_output or needed is not None)
    start, size = log.start, log.size
    rows = db.execute(
        "SELECT next, arrived, bytes FROM batches WHERE log = ? AND next <= ? ORDER BY next",
        (log.id, log.end if needed is None else needed),
    )
    for end, arrived, length in rows:
        too_old = 0 <= log.retention_ms < now - arrived
        if not (too_old or (by_size and size - length >= log.retention_bytes)):
            break
        start, size = end, size - length
    rows.close()
    if start > log.start:
        db.execute("DELETE FROM batches WHERE log = ? AND next <= ?", (log.id, start))
    return log._replace(start=start, size=size)
