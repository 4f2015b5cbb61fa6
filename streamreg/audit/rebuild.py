"""Learns a job's history again, beside the job, and hands the result to whoever owns its tasks.

Until the one message that asks for that, it has changed nothing: see runtime/handover.py.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from streamreg.audit import requests
from streamreg.audit.compare import (
    RECENT_OFFSETS,
    Comparison,
    Losses,
    compare,
    compare_recent,
    rerun,
)
from streamreg.audit.job_state import TaskState, recent_losses
from streamreg.brokers.protocol import Broker, Sender
from streamreg.configure import reconfigure
from streamreg.data.batch import Batch
from streamreg.data.times import Clock, spelt
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.features.schema import stretch
from streamreg.pipeline.results import Results
from streamreg.runtime import handover, snapshots
from streamreg.runtime.job import Job
from streamreg.runtime.lineage import Base, Mark, Snapshot
from streamreg.runtime.past import Difference, Past, Unverifiable
from streamreg.runtime.topics import Topics, read_all
from streamreg.settings import Runtime, Settings

log = logging.getLogger("streamreg.rebuild")

_COMPARED = 2000  # samples
_CATCH_UPS, _CAUGHT_UP_SECONDS = 8, 1.0


@dataclass
class Outcome:
    settings: Settings
    revision: int
    comparison: Comparison | None = None  # the old model first. None if the target has changed
    policies: Sequence[tuple[Any, Any]] = ()  # each task's old and new `policy_value`
    records: int = 0
    skipped: int = 0
    has_taken_over: bool = False


class _Stopped(Exception):
    """Asked to stop before the request was sent."""


class Rebuild:
    """`options` are model options that replace the job's; those in `unset` go back to defaults."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        *,
        skip: Sequence[str] = (),
        unskip: Sequence[str] = (),
        unset: Collection[str] = (),
        from_earliest: bool = False,
        **options: Any,
    ) -> None:
        self._broker, self._name, self._topics = broker, name, Topics.of(name)
        self._tasks, self._from_earliest = TaskState.all_of(broker, name), from_earliest
        newest = max(self._tasks, key=lambda task: task.revision)
        self._old = newest.settings
        unskipped = msgspec.structs.replace(self._old, skip=())
        self._settings, self._runtime = reconfigure(unskipped, newest.runtime, unset, **options)
        self._skip = _skips(self._old, Clock.of(self._settings), skip, unskip)
        inputs = tuple({partition.topic: None for t in self._tasks for partition in t.positions})
        self._job = Job(
            name, inputs or ("unknown",), (), None, len(self._tasks) > 1, 1, False, None, Runtime()
        )
        self._job.require_usable(self._settings)
        roles = {(settings.key, settings.id) for settings in (self._old, self._settings)}
        if self._job.partitioned and len(roles) > 1:
            raise SettingsError(
                "the input of a --partitioned job is laid out by its --key and --id"
            )
        self.outcome = Outcome(
            msgspec.structs.replace(self._settings, skip=self._skip), newest.revision + 1
        )

    def run(
        self,
        *,
        dry_run: bool = False,
        show: Callable[[Outcome], object] = lambda outcome: None,
        progress: Callable[[int], object] = lambda records: None,
        stop: threading.Event | None = None,
    ) -> Outcome:
        """`show` is called once the comparison is known, before anything changes."""
        self._progress, self._stop = progress, stop or threading.Event()
        with suppress(_Stopped), ExitStack() as stack:
            losses = [Losses() for _ in self._tasks]
            pasts = [self._learn(*each, stack) for each in zip(self._tasks, losses, strict=True)]
            self._require_sound(pasts)
            if self._old.target[0] == self._settings.target[0]:
                self.outcome.comparison = self._compare(pasts, losses)
            if self._old.decides and self._settings.decides:
                self.outcome.policies = [
                    (old.summary["policy_value"], new.task.summary()["policy_value"])
                    for old, new in zip(self._tasks, pasts, strict=True)
                ]
            show(self.outcome)
            if not dry_run:
                self._hand_over(pasts)
        return self.outcome

    def _base(self, task: TaskState) -> Base:
        """The job's own, if only its skips change: its snapshots then serve."""
        if self._from_earliest:
            return task.what_is_left(self._settings, self._runtime)
        options = msgspec.structs.replace(task.settings, skip=()), task.runtime
        if options == (self._settings, self._runtime):
            return task.base
        if task.base.kind != "blank":
            raise Unverifiable(
                "the job began from a saved state, or from input that was incomplete"
            )
        return Base("blank", Mark(), self._settings, self._runtime, task.schemas, task.sequence)

    def _compare(self, pasts: list[Past], losses: list[Losses]) -> Comparison:
        """Sample by sample, if enough is left to run the old model again."""
        with suppress(Unverifiable):
            old = [rerun(self._broker, task) for task in self._tasks]
            if (comparison := compare([old, losses], _COMPARED)).samples:
                return comparison
        new = [recent_losses(past.task) for past in pasts]
        return compare_recent([[task.recent_losses for task in self._tasks], new])

    def _learn(self, task: TaskState, losses: Losses, stack: ExitStack) -> Past:
        def on_batch(batch: Batch, results: Results) -> None:
            losses.add(batch, results)
            self.outcome.records += batch.size
            self._progress(self.outcome.records)
            if self._stop.is_set():
                raise _Stopped

        try:
            read = sum(task.positions.values()) - RECENT_OFFSETS
            past = stack.enter_context(task.past(self._base(task), self._skip, read))
            past.on_batch = on_batch
            past.advance(self._broker, task.log, task.sequence)
        except (Difference, Unverifiable) as error:
            raise StateError(f"{error}. {self._what_is_left(task)}; nothing has changed") from None
        past.on_batch = lambda *_: None
        self.outcome.skipped += past.task.counts.get("skipped", 0)
        return past

    def _what_is_left(self, task: TaskState) -> str:
        firsts = []
        for partition in (p for p in task.positions if self._broker.describe([p.topic])):
            with closing(read_all(self._broker, partition)) as messages:
                first = next(messages, None)
            if first:
                firsts.append(first.timestamp / 1000)
        left = (
            f"The input that is left was written from {spelt(max(firsts))} on"
            if firsts
            else "No input is left"
        )
        if kept := task.snapshots_with_input():
            left += f"; snapshots allow a --skip of records that came after {spelt(kept[0].time)}"
        return f"{left}. --from-earliest learns a new model from all that is left"

    def _require_sound(self, pasts: list[Past]) -> None:
        """A mistake in the options must not cost a job its model."""
        best = max((past.task for past in pasts), key=lambda task: task.metrics.learned)
        best.require_sound()
        if not best.metrics.learned:
            raise InputError("the rebuilt model would have learned nothing; nothing has changed")
        before = sum(task.summary.get("skipped", 0) for task in self._tasks)
        is_added = set(self._skip) > set(self._old.skip) and self._old.time == self._settings.time
        if is_added and self.outcome.skipped == before and not self._from_earliest:
            seen = [each for past in pasts for each in past.seen]
            if max(stop for _, stop in best.model.schema.skips) <= max(stop for _, stop in seen):
                clock = (
                    f"by {self._settings.time!r}" if self._settings.time else "by the broker's time"
                )
                raise InputError(
                    f"--skip covers no record: {clock}, they are from {spelt(min(seen)[0])} to"
                    f" {spelt(max(seen)[1])}; nothing has changed"
                )

    def _hand_over(self, pasts: list[Past]) -> None:
        request = handover.Request(uuid.uuid4().hex, self.outcome.revision, [])
        with closing(self._broker.sender()) as sender:
            for task, past in zip(self._tasks, pasts, strict=True):
                name = f"{request.id}-{task.log.number}"
                request.states.append(self._stage(task, past, name, sender))
        if self._stop.is_set():
            raise _Stopped
        requests.send(self._broker, self._topics, request)
        log.info("the new model is ready, and the job is taking it over")
        if requests.see_through(self._broker, self._job, request, self._stop):
            self.outcome.has_taken_over = True
        else:
            log.info("the job's worker will go on with that, unless you `rebuild --withdraw` it")

    def _stage(self, task: TaskState, past: Past, name: str, sender: Sender) -> Snapshot:
        """Nearly up to date, so that the worker has little left to run."""
        for _ in range(_CATCH_UPS):
            began = time.monotonic()
            past.advance(self._broker, task.log)
            if time.monotonic() - began < _CAUGHT_UP_SECONDS:
                break
        past.checkpoint()
        place = handover.staging(self._topics)
        first = self._broker.bounds([place])[place].end
        state = Snapshot(name, first, 0, time.time(), past.mark, past.base, past.skip, past.seen)
        room = self._broker.message_bytes([place.topic])
        for step in snapshots.saving(state, past.store, place, room):
            if self._stop.is_set():
                raise _Stopped
            sender.send(step)
        return state


def _skips(
    old: Settings, clock: Clock, skip: Sequence[str], unskip: Sequence[str]
) -> tuple[str, ...]:
    by_stretch = {stretch(text, clock): text for text in (*skip, *old.skip)}
    for text in unskip:
        if text == "all":
            by_stretch = {stretch(text, clock): text for text in skip}
        elif by_stretch.pop(stretch(text, clock), None) is None:
            raise SettingsError(
                f"the job does not skip {text}, but {', '.join(old.skip) or 'nothing'}"
            )
    return tuple(by_stretch[key] for key in sorted(by_stretch))
