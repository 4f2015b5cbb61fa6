"""Reading some of a worker's topics in a thread that outlasts any outage."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from streamreg.brokers.protocol import Broker
from streamreg.errors import StreamregError
from streamreg.message import Message, Partition
from streamreg.runtime.topics import count_tasks

log = logging.getLogger(__name__)

_POLL_SECONDS, _CHECK_SECONDS = 0.2, 1.0
_POLL_MESSAGES = 200
_LEAST_OFFSETS = 50  # of each partition


class Follower:
    """Hands `take` each message once, from `recent` offsets back, or else from the start.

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
        self.fault = ""
        self._broker, self._name, self._topics, self._recent = broker, name, topics, recent
        self._take, self._forget = take, forget
        self._positions: dict[Partition, int] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_on, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _keep_on(self) -> None:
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
