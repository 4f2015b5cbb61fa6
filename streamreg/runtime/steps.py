"""Long work in steps, each with a commit of its own, so that the input goes on between them.

A transaction must end within a minute, and a broker's quota may allow only a few megabytes in it.
"""

import time
from collections.abc import Generator, Iterable
from itertools import accumulate

from streamreg.message import Outgoing

STEP_BYTES = 1 << 20
MESSAGE_OVERHEAD = 100  # a key and a record's header

# What each commit is to carry. What the generator changes on the way is committed with that.
Steps = Generator[list[Outgoing], None, None]


def needs_steps(sizes: Iterable[int]) -> bool:
    """Whether values of these sizes are too much to go with another commit."""
    return any(total > 2 * STEP_BYTES for total in accumulate(n + MESSAGE_OVERHEAD for n in sizes))


def in_steps(chunks: Iterable[Outgoing]) -> Steps:
    step, size = list[Outgoing](), 0
    for chunk in chunks:
        own = MESSAGE_OVERHEAD + len(chunk.value or b"")
        # A value is erased in one commit, since what is left of it would look like damage.
        may_cut = chunk.value is not None or (chunk.key or b"").endswith(b"#0")
        if step and may_cut and size + own > STEP_BYTES:
            yield step
            step, size = [], 0
        step.append(chunk)
        size += own
    if step:
        yield step


class Backlog:
    """A task's unfinished work, by name. Each takes a step in turn."""

    def __init__(self) -> None:
        self.last_step = 0.0
        self._work: dict[str, Steps] = {}

    def __bool__(self) -> bool:
        return bool(self._work)

    def __contains__(self, name: str) -> bool:
        return name in self._work

    def add(self, name: str, steps: Steps) -> None:
        self._work[name] = steps

    def step(self) -> list[Outgoing]:
        name, self.last_step = next(iter(self._work)), time.monotonic()
        if (step := next(self._work[name], None)) is None:
            del self._work[name]
            return []
        self._work[name] = self._work.pop(name)
        return step

    def drop(self, name: str) -> None:
        if steps := self._work.pop(name, None):
            steps.close()

    def close(self) -> None:
        while self._work:
            self._work.popitem()[1].close()
