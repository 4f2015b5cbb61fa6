"""How many messages to take at a time.

A batch costs a fixed time, for its commits, and a time for each message. Small batches answer
sooner, but only large ones can catch up. So a slow batch is made smaller only where that is seen to
cost no throughput: a fixed cost, however large, never shrinks it.
"""

from typing import NamedTuple

MOST_MESSAGES, MOST_BYTES = 50_000, 8 << 20  # which keep a transaction short
_SECONDS = 0.5
_FIRST_LIMIT = 64  # for each task, since all of them commit whether or not they get any
_UNLIKE = 1.5  # sizes this far apart can be compared
_WORTHWHILE = 1.1  # the gain in throughput that justifies the larger of the two


class _Timing(NamedTuple):
    """Of a batch's mean commit, since each task that has messages in it pays the fixed cost."""

    messages: float
    seconds: float

    @property
    def rate(self) -> float:
        return self.messages / self.seconds


class BatchSize:
    def __init__(self, tasks: int = 1) -> None:
        self.limit = min(_FIRST_LIMIT * tasks, MOST_MESSAGES)
        self._last: _Timing | None = None
        self._unlike: _Timing | None = None  # the latest batch of quite another size

    def observe(
        self, messages: int, size: int, seconds: float, *, commits: int = 1, behind: bool
    ) -> None:
        """Set `limit` after a batch of `size` bytes. `behind` is whether it left a backlog."""
        timing = _Timing(messages / commits, max(seconds, 1e-6) / commits)
        if self._last and not 1 / _UNLIKE < timing.messages / self._last.messages < _UNLIKE:
            self._unlike = self._last
        self._last = timing
        if seconds > _SECONDS and not self._larger_pays(timing):
            wanted = messages / 2
        else:
            fits = min(timing.rate * _SECONDS, 8 * self.limit)
            wanted = max(fits, 2 * (self.limit if behind else messages))
        self.limit = int(min(wanted, MOST_MESSAGES))
        self.fit(messages, size)

    def fit(self, messages: int, size: int) -> None:
        """Lower `limit` to what memory allows for messages like these."""
        self.limit = max(1, min(self.limit, messages * MOST_BYTES // size))

    def _larger_pays(self, timing: _Timing) -> bool:
        if self._unlike is None or timing.messages == 1:
            return True
        smaller, larger = sorted((self._unlike, timing))
        return larger.rate > _WORTHWHILE * smaller.rate
