"""The models topic: all that a client needs to predict in its own process.

Each publication is some parts of a Task, under `part/NAME`, and then a `seal`.
"""

from collections.abc import Iterable, Mapping

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.message import Message, Outgoing, Partition
from streamreg.runtime.chunks import Assembler, Ledger, expand
from streamreg.runtime.tail import Pulse, Tail
from streamreg.runtime.topics import Topics, count_tasks


class Seal(msgspec.Struct, frozen=True):
    sequence: int  # of the commit's note
    time: float  # seconds since the epoch


def model_messages(ledger: Ledger, parts: Mapping[str, bytes], seal: Seal) -> list[Outgoing]:
    chunks = [chunk for name, part in parts.items() for chunk in ledger.write(f"part/{name}", part)]
    return chunks + ledger.write("seal", msgspec.json.encode(seal))


class ModelFollower:
    """Keeps the latest published parts of each of a worker's tasks. Not thread-safe.

    `parts[task]` changes by whole publications only, and `seals[task]` describes the last.
    After an error, close it and make another.
    """

    def __init__(self, broker: Broker, name: str) -> None:
        tasks = range(count_tasks(broker, name))
        self.parts: list[dict[str, bytes]] = [{} for _ in tasks]
        self.seals: list[Seal | None] = [None for _ in tasks]
        self._staged: list[dict[str, bytes]] = [{} for _ in tasks]
        self._assemblers = [Assembler() for _ in tasks]
        self._tail = Tail(broker, [Partition(Topics.of(name).models, task) for task in tasks])

    def poll(self, timeout: float) -> dict[int, set[str]]:
        """Read what has come, and return the names of the parts that changed, by task."""
        return self._apply(self._tail.poll(timeout))

    def catch_up(
        self, pulse: Pulse | None = None, *, committed: bool = True
    ) -> dict[int, set[str]]:
        """Like `poll`, for everything that is committed by now, or else for all that is sent."""
        return self._apply(self._tail.until(self._tail.ends(committed=committed), pulse))

    def close(self) -> None:
        self._tail.close()

    def _apply(self, messages: Iterable[Message]) -> dict[int, set[str]]:
        changed: dict[int, set[str]] = {}
        for message in messages:
            task = message.partition
            name, packed, _ = self._assemblers[task].add(message) or ("", None, 0)
            if packed and name == "seal":
                staged, self._staged[task] = self._staged[task], {}
                self.parts[task].update({name: expand(part) for name, part in staged.items()})
                self.seals[task] = msgspec.json.decode(expand(packed), type=Seal)
                changed.setdefault(task, set()).update(staged)
            elif packed:
                self._staged[task][name.removeprefix("part/")] = packed
        return changed
