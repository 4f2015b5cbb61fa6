"""Keeps the commit log for as long as the input, since a rebuild needs both.

It only ever lengthens the log's life. Input whose retention it may not see counts as kept for ever.
"""

import logging
import math
import time
from collections.abc import Collection

from streamreg.brokers.protocol import Broker, BrokerError, Forbidden, Unavailable

log = logging.getLogger("streamreg.worker")

REVIEW_SECONDS = 10.0
_AFTER_REFUSAL_SECONDS = 600.0  # the broker logs each one


def longest(broker: Broker, topics: Collection[str]) -> float:
    """In milliseconds."""
    try:
        return max(broker.retention(topic).ms for topic in topics)
    except Forbidden:
        return math.inf


class LogRetention:
    def __init__(self, broker: Broker, commits: str, sources: Collection[str]) -> None:
        self._broker, self._commits, self._sources = broker, commits, sources
        self._due = 0.0
        self._warned: str | None = None

    def review(self) -> None:
        if time.monotonic() < self._due:
            return
        pause, hint = REVIEW_SECONDS, ""
        try:
            needed = max(self._broker.retention(topic).ms for topic in self._sources)
        except Forbidden:
            needed, pause = math.inf, _AFTER_REFUSAL_SECONDS
            hint = ", as far as the worker can tell without DescribeConfigs on it"
        try:
            self._lengthen(needed)
        except Unavailable:
            raise
        except BrokerError as error:
            pause, ms = _AFTER_REFUSAL_SECONDS, -1 if needed == math.inf else int(needed)
            warning = (
                f"{self._commits} may expire before the input, which is kept {_spelt(needed)}"
                f"{hint}. `rebuild` and `verify` need it: give it retention.ms={ms},"
                " retention.bytes=-1 and cleanup.policy=delete, or give the worker AlterConfigs"
            )
            if warning != self._warned:
                self._warned = warning
                log.warning("%s (%s)", warning, error)
        self._due = time.monotonic() + pause

    def _lengthen(self, needed: float) -> None:
        kept = self._broker.retention(self._commits)
        if kept.ms < needed or not kept.is_whole:
            self._broker.retain(self._commits, ms := max(needed, kept.ms))
            log.info("%s is now kept %s, to last as long as the input", self._commits, _spelt(ms))


def _spelt(ms: float) -> str:
    return "for ever" if ms == math.inf else f"for {ms / 86_400_000:.4g} days"
