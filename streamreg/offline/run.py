"""A file through a Task: decoding, learning and encoding overlap, in bounded memory."""

import logging
import math
import os
import shlex
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from streamreg.errors import InputError
from streamreg.features.intake import HAS_TARGET, Intake
from streamreg.formats.header import Expected
from streamreg.formats.in_memory import FrameSource
from streamreg.formats.messages import Decoding
from streamreg.formats.source import STANDARD_INPUT, Input, Source
from streamreg.model.keys import part_name
from streamreg.model.model import Model
from streamreg.offline import folder, overlap
from streamreg.offline.bookmark import Bookmark
from streamreg.offline.disorder import Disorder
from streamreg.offline.folder import Folder
from streamreg.offline.overlap import Behind
from streamreg.pipeline.task import Task
from streamreg.pipeline.warnings import one_class
from streamreg.state import serialization

log = logging.getLogger(__name__)

File = str | os.PathLike[str]
Frame = Any  # of pandas or polars
Progress = Callable[[int, float | None], None]  # records so far, and the share of the input
_KEYS_AT_A_TIME, _LAST_KEYS_AT_A_TIME = 32, 256
CHECKPOINT_SECONDS = 2.0  # at least, from one to the next
WORK_PER_CHECKPOINT = 20  # as a multiple of the time that the last one took


def opened(file: File | Frame, task: Task, encoding: str | None, decimal: str | None) -> Input:
    if isinstance(file, str | os.PathLike):
        return Source(file, expected(task.model, task.warnings.unseen), encoding, decimal)
    return FrameSource(file, expected(task.model, task.warnings.unseen))


def path_of(file: File | Frame) -> Path:
    """What tells one unfinished run from another. A frame has no name, like standard input."""
    return Path(file if isinstance(file, str | os.PathLike) else STANDARD_INPUT)


def expected(model: Model, unseen: Mapping[str, str]) -> Expected:
    schema, settings = model.schema, model.settings
    known = [*model.vocabulary.kinds(), *schema.named_fields()]
    verbatim = [*filter(None, (settings.id, settings.key)), *settings.categorical, *settings.text]
    return Expected(
        settings.target[0],
        dict(unseen),
        known,
        verbatim,
        Decoding.of(schema),
        settings.time,
        schema.clock,
    )


def how_to_resume(out: File) -> str:
    quoted = shlex.quote(os.fspath(out))
    return f"go on with --resume {quoted} --out {quoted} --overwrite"


class Run:
    def __init__(
        self,
        task: Task,
        source: Input,
        into: Folder,
        stop: threading.Event,
        progress: Progress | None,
        keep_order: bool,
    ) -> None:
        self.task, self.source, self.folder = task, source, into
        self._stop, self._progress = stop, progress
        self._before = dict(task.counts)
        self._bookmark = Bookmark(task.store, source)
        # A recording and a table's changes are streams, whatever their times.
        is_stream = source.kind == "recording" or task.settings.envelope == "debezium"
        needs_order = bool(task.settings.time) and not (keep_order or is_stream)
        self._may_sort = needs_order and source.can_be_read_again
        self._disorder = Disorder() if needs_order and not self._may_sort else None
        self._first_reason: str | None = None
        self._checkpoint_due = math.inf
        self._has_saved_records = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self.folder.is_aside and not self._has_saved_records:
            self.folder.discard()
        if kind and issubclass(kind, OSError) and (self.folder.path / folder.STATE).exists():
            log.warning("%s", how_to_resume(self.folder.out))

    def keep_checkpoints(self) -> None:
        """From now on, so that a run which is killed at any point can be resumed."""
        if self.folder.is_continued:
            self._checkpoint_due = time.monotonic() + CHECKPOINT_SECONDS
        else:
            self._checkpoint()

    def feed(self, next_report: Callable[[int], int]) -> None:
        """Weights go out after fixed numbers of records, so batching cannot change them."""
        task = self.task
        if skipped := self._bookmark.records:
            log.warning("skipping the %d records that the state has read already", skipped)
        unread = self._bookmark.unread(task.model.schema, self._may_sort, self._stop)
        read = ((batch, task.read(batch)) for batch in unread)
        with closing(overlap.ahead(read, self._stop)) as batches, closing(Behind()) as writer:
            for batch, intake in batches:
                self._bookmark.move_past(batch)
                if self._disorder:
                    self._disorder.add(intake.moments, intake.status & HAS_TARGET != 0, intake.ids)
                first = task.counts["records"]
                while (done := task.counts["records"]) < first + batch.size:
                    due = next_report(done)
                    self._take(intake[done - first : due - first], writer)
                    if task.counts["records"] == due:
                        keys = task.model.keys.take_unpublished(_KEYS_AT_A_TIME)
                        writer.call(
                            self._write, self._report(keys) | {folder.HISTORY: [task.progress()]}
                        )
                if self._progress:
                    self._progress(self._new("records"), self._bookmark.share_read)
                if time.monotonic() >= self._checkpoint_due and not self._stop.is_set():
                    writer.wait()
                    self._checkpoint()
            writer.wait()

    def finish(self, figures: dict[int, dict[str, float]] | None = None) -> dict[str, Any]:
        """`figures` are added to the keys' last weights."""
        task = self.task
        if not (self._bookmark.records or self._stop.is_set()):
            log.warning("the input has no records")
        mistake = None if self._stop.is_set() else self._mistake()
        is_of_worth = task.metrics.learned or task.join or self._new("rejected")
        if mistake and (self.folder.is_aside or not is_of_worth):
            self.folder.discard()  # or it would be in the way of the next attempt
            raise mistake
        if self.folder.is_aside and not (task.counts["records"] or self._stop.is_set()):
            raise InputError(f"no record was read, so the results in {self.folder.out} stay")
        while not self._stop.is_set() and self._publish(figures or {}):
            if time.monotonic() >= self._checkpoint_due:
                self._checkpoint()
        task.model.keys.save()
        self._repack_narrow_keys()
        is_stopped = self._stop.is_set()
        self._checkpoint()
        # The rest comes after the state, so that a resumed backtest still gets these labels late,
        # and is cut off when the folder is continued.
        if task.settings.delay and self._has_samples and not (task.metrics.learned or is_stopped):
            log.warning("no label came due before the end: --delay is longer than the input")
        self.folder.add(task.release_delayed())
        while self._publish(figures or {}):
            if is_stopped := is_stopped or self._stop.is_set():
                break
        self.folder.append(folder.HISTORY, [task.progress()])
        summary = task.summary()
        remarks = {"stopped": is_stopped, "error": mistake and str(mistake)}
        remarks["sorted_by"] = self._bookmark.is_sorted and task.settings.time
        remarks["warning"] = (unsorted := self._unsorted()) or one_class(summary)
        summary |= {name: remark for name, remark in remarks.items() if remark}
        self.folder.finish(summary, is_whole=not (is_stopped or mistake))
        if mistake:
            raise mistake
        if self.folder.is_aside:
            log.warning("the earlier results stay, and this run's are in %s", self.folder.path)
        if self._first_reason:
            where = self.folder.rejections_are_in
            log.warning("see %s; the first rejection: %s", where, self._first_reason)
        for notice in filter(None, [*task.notices(), unsorted]):
            log.warning("%s", notice)
        return summary

    def _take(self, intake: Intake, writer: Behind) -> None:
        results = self.task.take(intake)
        writer.call(self.folder.add, results)
        results.tell(log)
        if results.rejections and not self._first_reason:
            self._first_reason = results.rejections[0].reason

    def _checkpoint(self) -> None:
        began = time.monotonic()
        self.task.checkpoint()
        self._bookmark.save()
        self.folder.save()
        self._has_saved_records = self._new("records") > 0
        now = time.monotonic()
        self._checkpoint_due = now + max(CHECKPOINT_SECONDS, WORK_PER_CHECKPOINT * (now - began))

    def _repack_narrow_keys(self) -> None:
        """A key that was saved before the model grew would show when the checkpoint fell."""
        model, store, full = self.task.model, self.task.store, None
        for key in model.keys.saved():
            if self._stop.is_set():
                return
            if serialization.array_bytes(store[name := part_name(key)]) != full:
                store[name] = part = model.keys.parts([key])[name]
                full = serialization.array_bytes(part)

    @property
    def _has_samples(self) -> bool:
        return bool(self.task.metrics.learned or (self.task.join and self.task.join.size))

    def _mistake(self) -> InputError | None:
        """One that only the end of the input can show."""
        if self._new("rejected") == self._bookmark.records > 0:
            return InputError(f"every record was rejected; the first: {self._first_reason}")
        if self._new("rejected") > self._new("predicted") and not self._has_samples:
            return InputError(
                f"nothing could be learned; the first rejection: {self._first_reason}"
            )
        try:
            self.task.require_sound()
        except InputError as error:
            return error
        return None

    def _unsorted(self) -> str | None:
        if not (self._disorder and self._disorder.level > 1):
            return None
        return (
            f"the rows are far from the order of {self.task.settings.time!r}, and a pipe cannot be"
            " sorted: the model has seen the future, so these scores are not a backtest's."
            " Name the file instead, or sort it first"
        )

    def _publish(self, figures: dict[int, dict[str, float]]) -> bool:
        """The weights of some keys that have changed. False if there are none."""
        keys = self.task.model.keys.take_unpublished(_LAST_KEYS_AT_A_TIME)
        report = self._report(keys)
        for key, weights in zip(keys, report[folder.WEIGHTS], strict=True):
            weights |= figures.get(key, {})
        self._write(report)
        return bool(keys)

    def _report(self, keys: list[int]) -> dict[str, list[dict[str, Any]]]:
        """By file."""
        model = self.task.model
        return {
            folder.WEIGHTS: [*map(model.weights, keys)],
            folder.FORECASTS: model.forecasts(keys),
        }

    def _write(self, report: dict[str, list[dict[str, Any]]]) -> None:
        for name, messages in report.items():
            self.folder.append(name, messages)

    def _new(self, count: str) -> int:
        return self.task.counts[count] - self._before[count]
