"""When a task's weights go out: about once a second, within a budget of traffic and of time."""

import time

from streamreg.message import Outgoing, Partition
from streamreg.pipeline.merge import merged_weights
from streamreg.pipeline.task import Task
from streamreg.runtime.chunks import Ledger
from streamreg.runtime.models import ModelFollower, Seal, model_messages
from streamreg.runtime.outputs import weights_messages
from streamreg.runtime.state import Head
from streamreg.runtime.topics import Topics

_BYTES_PER_SECOND = 1 << 20
_SHARE_OF_TIME = 0.05
_FLUSH_SECONDS = 8  # a flush ignores the pace, and takes this much of the budget in each commit


class Publisher:
    """Publishes one task's changed models. `pending` says whether there may be any."""

    def __init__(self, topics: Topics, number: int, *, merged: bool) -> None:
        self.pending = True
        self._weights = None if merged else Partition(topics.weights, number)
        self._ledger = Ledger(Partition(topics.models, number))
        self._models_per_second = 1
        self._due = 0.0

    def is_due(self, *, flush: bool) -> bool:
        return self.pending and (flush or time.monotonic() >= self._due)

    def publish(
        self, task: Task, sequence: int, *, flush: bool
    ) -> tuple[list[int], list[Outgoing]]:
        """The keys of the models that go out now, and their messages."""
        if not self.is_due(flush=flush):
            return [], []
        began = time.monotonic()
        limit = self._models_per_second * (_FLUSH_SECONDS if flush else 1)
        publication = task.publish(limit)
        keys = publication.keys
        self.pending = len(keys) == limit and task.settings.key is not None
        if not keys:
            return [], []
        messages = model_messages(self._ledger, task.model_parts(keys), Seal(sequence, time.time()))
        if self._weights:
            messages += weights_messages(publication.weights, self._weights)
        size = sum(len(message.value or b"") for message in messages)
        seconds = max(size / _BYTES_PER_SECOND, (time.monotonic() - began) / _SHARE_OF_TIME)
        self._models_per_second = max(1, int(len(keys) / seconds))
        # A small first sample is followed at once by as many more as the second has room for.
        self._due = began + (seconds if self.pending else max(1.0, seconds))
        return keys, messages


def merge(follower: ModelFollower, head: Head, topics: Topics) -> tuple[list[int], list[Outgoing]]:
    """The tasks' committed models as one weights message, if that has learned anything new.

    Each task's samples only grow, and the head remembers their sum, so versions rise.
    """
    if not any(follower.parts):
        return [], []
    weights = merged_weights([parts for parts in follower.parts if parts])
    if weights["version"] <= head.merged_version:
        return [], []
    head.merged_version = weights["version"]
    sequences = [seal.sequence if seal else -1 for seal in follower.seals]
    return sequences, weights_messages([weights], Partition(topics.weights, 0))
