"""A task's publications of its models, in steps where one is large, as after a rebuild.

Readers take models only with the seal that follows them. Until that has gone out, the changelog
notes which they are, so that a successor sends them again.
"""

import time
from collections.abc import Iterable

from streamreg.message import Outgoing, Partition
from streamreg.model.keys import part_name
from streamreg.runtime.changelog import Changelog, Unsealed
from streamreg.runtime.chunks import ChunkWriter
from streamreg.runtime.copartition import CopartitionCheck
from streamreg.runtime.model_topic import ModelPublisher, Seal, model_messages
from streamreg.runtime.steps import Steps, in_steps, needs_steps
from streamreg.runtime.topics import Topics

_WORK = "publication"


class Publications:
    def __init__(
        self, changelog: Changelog, topics: Topics, number: int, room: int, *, weighs: bool
    ) -> None:
        self._publisher = ModelPublisher(topics, number, room, weighs=weighs)
        self._changelog, self._topic = changelog, topics.models
        self._writer = ChunkWriter(Partition(topics.models, number), room)
        if changelog.unsealed == Unsealed():
            return
        changelog.bring_store_up_to_date()
        if not weighs:  # a model that may be merged needs its seal in the commit log
            self.start_over()
        else:
            changelog.backlog.add(_WORK, self._sending(self._unsealed()))

    def expect_changes(self) -> None:
        self._publisher.pending = True

    def start_over(self) -> None:
        self._changelog.backlog.drop(_WORK)
        self._publisher.start_over(self._changelog.task, self._changelog.unsealed.gone or ())

    def is_due(self, *, flush: bool) -> bool:
        return _WORK not in self._changelog.backlog and self._publisher.is_due(flush=flush)

    def publish(
        self, copartition: CopartitionCheck | None, *, flush: bool
    ) -> tuple[list[int], list[Outgoing]]:
        """The keys whose weights go out with the next commit, and what that must carry."""
        changelog = self._changelog
        if _WORK in changelog.backlog:
            return [], []
        task, sequence = changelog.task, changelog.head.sequence
        keys, messages = self._publisher.publish(task, sequence, copartition, flush=flush)
        models = [message for message in messages if message.topic == self._topic]
        if not needs_steps(len(message.value or b"") for message in models):
            changelog.unsealed = Unsealed()
            return keys, messages
        changelog.unsealed.keys = tuple(keys)
        changelog.backlog.add(_WORK, self._sending(models))
        return keys, [message for message in messages if message.topic != self._topic]

    def _sending(self, models: Iterable[Outgoing]) -> Steps:
        # The last seal goes first, lest compaction leave it with only some of its models.
        yield from in_steps([*self._writer.erase("seal"), *models])
        self._changelog.unsealed = Unsealed()

    def _unsealed(self) -> list[Outgoing]:
        """Without their weights, which have gone out once."""
        task, unsealed = self._changelog.task, self._changelog.unsealed
        names = map(part_name, unsealed.keys if unsealed.gone is None else task.model.keys.saved())
        parts = task.publication(()) | {n: task.store[n] for n in names if n in task.store}
        erased = [c for name in unsealed.gone or () for c in self._writer.erase(f"part/{name}")]
        seal = Seal(self._changelog.head.sequence, time.time(), task.model.revision)
        return erased + model_messages(self._writer, parts, seal)
