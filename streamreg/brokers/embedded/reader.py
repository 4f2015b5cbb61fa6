"""Reading from the embedded broker."""

import time
from collections.abc import Collection, Mapping

from streamreg.brokers.embedded import log
from streamreg.brokers.embedded.database import Database
from streamreg.brokers.protocol import OffsetGone
from streamreg.message import Message, Partition

SHORTEST_NAP, LONGEST_NAP = 0.001, 0.025


class EmbeddedReader:
    def __init__(self, database: Database, positions: Mapping[Partition, int]) -> None:
        self._database = database
        self._positions = dict(positions)
        # The rest of a batch that a poll's limit cut short.
        self._held: dict[Partition, list[Message]] = {partition: [] for partition in positions}
        self._paused: frozenset[Partition] = frozenset()
        self._last_message = time.monotonic()

    def poll(self, timeout: float, limit: int) -> list[Message]:
        deadline = time.monotonic() + timeout
        while not (messages := self._fetch(limit)):
            now = time.monotonic()
            if now >= deadline:
                return []
            # SQLite cannot wake another process, so look often while the stream is lively.
            nap = min(max((now - self._last_message) / 20, SHORTEST_NAP), LONGEST_NAP)
            time.sleep(min(nap, deadline - now))
        self._last_message = time.monotonic()
        return messages

    def _fetch(self, limit: int) -> list[Message]:
        active = [partition for partition in self._held if partition not in self._paused]
        if not active:
            return []
        with self._database.transaction() as db:
            for partition in active:
                if self._held[partition]:
                    continue
                found, position = log.find(db, partition), self._positions[partition]
                if not found.start <= position <= found.end:
                    raise OffsetGone(partition, position, found.start, found.end)
                if position < found.end:
                    share = limit // len(active) + 1
                    self._held[partition] = log.read(db, partition, found, position, share)
                    if not self._held[partition]:  # compaction has left a gap at the end
                        self._positions[partition] = found.end
        messages: list[Message] = []
        for partition in active:
            room, held = limit - len(messages), self._held[partition]
            if room and held:
                messages += held[:room]
                self._positions[partition] = messages[-1].offset + 1
                del held[:room]
                self._held[partition] = self._held.pop(partition)  # the others go first next time
        return messages

    def positions(self) -> Mapping[Partition, int]:
        return dict(self._positions)

    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused = frozenset(partitions)

    def close(self) -> None:
        self._held.clear()
