"""Following a worker's topics and its latest models. It joins no group and commits no position."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.errors import StateError, StreamregError
from streamreg.message import Message, Partition
from streamreg.model import saving
from streamreg.model.keys import key_score, part_name
from streamreg.model.model import Model
from streamreg.runtime.chunks import ChunkAssembler, decompress
from streamreg.runtime.topics import count_tasks
from streamreg.state.store import DiskStore
from streamreg.views.outputs import KeyScore, KeyScores, key_name
from streamreg.views.run import key_hash

log = logging.getLogger("streamreg.views.live.follower")

_POLL_SECONDS, _CHECK_SECONDS = 0.2, 1.0
_POLL_MESSAGES = 200
_LEAST_OFFSETS = 50  # of each partition


class TopicFollower:
    """Hands `take` each message once, from `recent` offsets back, or else from the start.

    It reads in a thread that outlasts any outage.
    It calls `forget` if the topics were deleted and made again. `fault` says why it cannot read.
    """

    def __init__(
        self,
        broker: Broker,
        name: str,
        topics: Sequence[str],
        recent: int | None,
        take: Callable[[list[Message]], None],
        forget: Callable[[], None],
    ) -> None:
        self.fault, self.has_caught_up = "", threading.Event()
        self._broker, self._name, self._topics, self._recent = broker, name, topics, recent
        self._take, self._forget = take, forget
        self._positions: dict[Partition, int] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow()
            except StreamregError as error:
                if not self.fault:
                    log.warning("waiting to read %s: %s", self._topics[0], error)
                self.fault = str(error)
                self._closed.wait(_CHECK_SECONDS)

    def _follow(self) -> None:
        starts, due = self._starts(), 0.0
        ends = self._broker.bounds(starts, committed=True)
        with closing(self._broker.reader(starts)) as reader:
            while not self._closed.is_set():
                if time.monotonic() >= due:  # polls are silent about an outage, and this is not
                    bounds = self._broker.bounds(starts)
                    if any(self._positions.get(p, 0) > end for p, (_, end) in bounds.items()):
                        return
                    due = time.monotonic() + _CHECK_SECONDS
                messages = reader.poll(_POLL_SECONDS, _POLL_MESSAGES)
                self._take(messages)
                self.fault = ""
                self._positions |= {Partition(m.topic, m.partition): m.offset + 1 for m in messages}
                if all(at >= ends[p].end for p, at in reader.positions().items()):
                    self.has_caught_up.set()

    def _starts(self) -> dict[Partition, int]:
        tasks = count_tasks(self._broker, self._name)
        bounds = self._broker.bounds([Partition(t, n) for t in self._topics for n in range(tasks)])
        if any(p not in bounds or at > bounds[p].end for p, at in self._positions.items()):
            self._positions = {}
            self._forget()
        back = max(self._recent // tasks, _LEAST_OFFSETS) if self._recent else None
        return {
            partition: max(start, end - back if back else 0, self._positions.get(partition, 0))
            for partition, (start, end) in bounds.items()
        }


class DiskModelFollower:
    """A worker's latest models, from its models topic. They wait on disk: there may be millions.

    Unlike a ModelFollower, it waits for no seal, which after compaction follows every key.
    That is safe because a task's shared part is published ahead of the keys that need it.
    """

    def __init__(self) -> None:
        self.scores = KeyScores()
        self._store = DiskStore()
        self._assemblers = defaultdict[int, ChunkAssembler](ChunkAssembler)

    def add(self, message: Message) -> None:
        name, packed, _ = self._assemblers[message.partition].add(message) or ("", None, 0)
        if not name.startswith("part/"):
            return
        if not packed:  # a key that a rebuild has left without a model
            self._store.pop(f"{message.partition}/{name}", None)
            return
        self._store[f"{message.partition}/{name}"] = packed
        if name.removeprefix("part/") not in saving.PARTS:
            literal, version, loss = key_score(decompress(packed))
            if version and (key := key_name(msgspec.json.decode(literal))):
                self.scores.add(KeyScore(key, version, loss / version))

    def model_of(self, key: str) -> Model | None:
        """From the first task that has the key."""
        for task in sorted(self._assemblers):
            names = {n: f"{task}/part/{n}" for n in (*saving.PARTS, part_name(key_hash(key)))}
            parts = {n: decompress(self._store[s]) for n, s in names.items() if s in self._store}
            if saving.PART in parts and part_name(key_hash(key)) in parts:
                with suppress(StateError):  # half of a publication has come
                    return Model.open(parts)
        return None

    def close(self) -> None:
        self._store.close()
