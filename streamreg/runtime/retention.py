"""Keeps the commit log for as long as the input, since a rebuild needs both.

It only ever lengthens the log's life. Input whose retention it may not see counts as kept for ever.
"""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress

from streamreg.brokers.protocol import Broker, BrokerError, Unavailable
from streamreg.brokers.topics import keeping

log = logging.getLogger("streamreg.worker")

REVIEW_SECONDS = 10.0
_AFTER_FAILURE_SECONDS = 600.0  # the broker logs each refusal


def _longest(broker: Broker, sources: Collection[str]) -> float | None:
    """The longest, in milliseconds, or None if the broker will not say."""
    try:
        return max(broker.retention(topic).ms for topic in sources)
    except Unavailable:
        raise
    except BrokerError:
        return None


def at_first(broker: Broker, sources: Collection[str], output: str) -> float:
    """For a new log. An output has the retention that the user or the cluster gives such topics."""
    needed = _longest(broker, sources) if sources else 0
    return math.inf if needed is None else max(needed, _longest(broker, [output]) or 0)


class LogRetention:
    def __init__(self, broker: Broker, commits: str, sources: Collection[str]) -> None:
        self._broker, self._commits, self._sources = broker, commits, sources
        self._due = 0.0
        self._warned: str | None = None

    def review(self) -> None:
        """No failure here stops the job."""
        if time.monotonic() >= self._due:
            pause = _AFTER_FAILURE_SECONDS
            with suppress(Unavailable):
                known = _longest(self._broker, self._sources)
                if self._lengthen(known) and known is not None:
                    pause = REVIEW_SECONDS
            self._due = time.monotonic() + pause

    def _lengthen(self, known: float | None) -> bool:
        """Says whether the log now lasts long enough."""
        needed = math.inf if known is None else known
        try:
            kept = self._broker.retention(self._commits)
            if kept.ms < needed or not kept.is_whole:
                self._broker.retain(self._commits, ms := max(needed, kept.ms))
                log.info("%s is now kept %s, to last as the input does", self._commits, _spelt(ms))
        except BrokerError as error:
            doubt = ", for all that the worker can see without DescribeConfigs" * (known is None)
            warning = (
                f"{self._commits} may expire before the input, which is kept {_spelt(needed)}"
                f"{doubt}. `rebuild` and `verify` need it: give it"
                f" retention.ms={keeping(needed)['retention.ms']}, retention.bytes=-1 and"
                " cleanup.policy=delete, or give the worker AlterConfigs on it"
            )
            if warning != self._warned:
                self._warned = warning
                log.warning("%s (%s)", warning, error)
            return False
        return True


def _spelt(ms: float) -> str:
    return "for ever" if ms == math.inf else f"for {ms / 86_400_000:.4g} days"
