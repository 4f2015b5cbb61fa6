"""A file through a Task: decoding, learning and encoding overlap, in bounded memory."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

from streamreg.errors import InputError
from streamreg.formats.header import Expected
from streamreg.formats.source import Source
from streamreg.offline import folder, overlap
from streamreg.offline.bookmark import Bookmark
from streamreg.offline.folder import Folder
from streamreg.pipeline.task import Task

log = logging.getLogger(__name__)

File = str | os.PathLike[str]
Progress = Callable[[int, float | None], None]  # records so far, and the share of the input
_KEYS_AT_A_TIME = 32


def expected(task: Task) -> Expected:
    schema = task.model.schema
    known = [*task.model.fields(), *schema.named_fields()]
    settings, unseen = task.settings, dict(task.warnings.unseen)
    verbatim = [*filter(None, (settings.id, settings.key)), *settings.categorical, *settings.text]
    return Expected(
        settings.target[0], unseen, known, verbatim, schema.wants, settings.time, schema.clock
    )


class Run:
    def __init__(
        self,
        task: Task,
        source: Source,
        into: Folder,
        stop: threading.Event,
        progress: Progress | None,
    ) -> None:
        self.task, self.source, self.folder = task, source, into
        self._stop, self._progress = stop, progress
        self._before = dict(task.counts)
        self._bookmark = Bookmark(task.store, source)
        self._first_reason: str | None = None

    def feed(self, next_report: Callable[[int], int]) -> None:
        """Weights go out after fixed numbers of records, so batching cannot change them."""
        task = self.task
        if skipped := self._bookmark.records:
            log.warning("skipping the %d records that the state has read already", skipped)
        batches = overlap.ahead(self._bookmark.unread(), self._stop)
        with closing(batches), overlap.behind() as later:
            for batch in batches:
                self._bookmark.move_past(batch)
                while batch.size:
                    due = next_report(task.counts["records"])
                    size = due - task.counts["records"]
                    results, batch = task.process(batch[:size]), batch[min(size, batch.size) :]
                    later(self.folder.add, results)
                    for notice in results.notices:
                        log.warning("%s", notice)
                    if results.rejections and not self._first_reason:
                        self._first_reason = results.rejections[0].reason
                    if task.counts["records"] == due:
                        weights = [
                            *map(task.model.weights, task.model.take_unpublished(_KEYS_AT_A_TIME))
                        ]
                        later(self.folder.report, weights, task.progress())
                if self._progress:
                    self._progress(self._new("records"), self.source.share_read)

    def finish(self, figures: dict[int, dict[str, float]] | None = None) -> dict[str, Any]:
        """`figures` are added to the keys' last weights."""
        task = self.task
        if not self._bookmark.records:
            log.warning("the input has no records")
        mistake = None if self._stop.is_set() else self._mistake()
        if mistake and not (task.metrics.learned or task.join or self._new("rejected")):
            self.folder.discard()  # nothing of worth, and it would block the next attempt
            raise mistake
        self._publish_all(figures or {})
        task.checkpoint()
        self._bookmark.save()
        self.folder.save(task.store)
        # Only after saving, so that a resumed backtest still gets these labels late.
        if task.settings.delay and self._has_samples and not task.metrics.learned:
            log.warning("no label came due before the end: --delay is longer than the input")
        task.release_delayed()
        self._publish_all({})
        self.folder.append(folder.HISTORY, [task.progress()])
        self.folder.finish(summary := task.summary())
        if mistake:
            raise mistake
        if self._first_reason:
            log.warning("see %s; the first rejection: %s", folder.REJECTED, self._first_reason)
        for notice in task.notices():
            log.warning("%s", notice)
        return summary

    @property
    def _has_samples(self) -> bool:
        return bool(self.task.metrics.learned or (self.task.join and self.task.join.size))

    def _mistake(self) -> InputError | None:
        """One that only the end of the input can show."""
        if self._new("rejected") == self._new("records") > 0:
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

    def _publish_all(self, figures: dict[int, dict[str, float]]) -> None:
        while keys := self.task.model.take_unpublished(256):
            messages = (self.task.model.weights(key) | figures.get(key, {}) for key in keys)
            self.folder.append(folder.WEIGHTS, messages)

    def _new(self, count: str) -> int:
        return self.task.counts[count] - self._before[count]
