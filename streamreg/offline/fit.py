"""Several passes over a file, for models that gain from them."""

import sys
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.configure import configure_job
from streamreg.errors import InputError, SettingsError
from streamreg.fork import require_polars_threads
from streamreg.learners.base import LEARN, Learned
from streamreg.learners.exact.copies import as_copies
from streamreg.model.model import Model
from streamreg.model.span import Span
from streamreg.offline import folder
from streamreg.offline.folder import Folder
from streamreg.offline.run import File, Frame, Progress, Run, opened, path_of
from streamreg.pipeline.task import Task
from streamreg.state.store import DiskStore

PASSES = 5
_MOST_BYTES = 4 << 30


def fit(
    file: File | Frame,
    out: File,
    *,
    passes: int | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    keep_order: bool = False,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the weights and a state to go on from. The summary scores the first pass."""
    require_polars_threads()
    settings, runtime = configure_job(**options)
    with closing(DiskStore()) as store:
        task = Task(settings, store, runtime)
        refines = task.model.learner.refines
        if passes is not None and (passes < 1 or not refines):
            raise SettingsError("--passes is at least 1, and only for --model bpm and sparse-bpm")
        if task.settings.delay:
            raise SettingsError("--delay is for replay: fit learns every label")
        if not overwrite:
            folder.require_unused(Path(out))
        rows = _LearnedRows()
        if refines:
            task.model.on_learning = partial(rows.add, task.model)
        stop = stop or threading.Event()
        with opened(file, task, encoding, decimal) as source:
            results = Folder(Path(out), (folder.WEIGHTS, folder.REJECTED), task, path_of(file))
            with Run(task, source, results, stop, progress, keep_order) as run:
                run.feed(lambda _: sys.maxsize)
                return run.finish(rows.refine(task, passes or PASSES, stop))


class _LearnedRows:
    def __init__(self) -> None:
        self._spans: list[tuple[Ints, Floats, Floats, Floats]] = []
        self._bytes = self._generation = 0

    def add(self, model: Model, span: Span) -> None:
        if model.keys.generation != self._generation:  # it has begun again, from its first samples
            self._spans, self._generation = [], model.keys.generation
        events, firsts = as_copies(span.events)
        keys = np.repeat(span.samples.block.heads["key"], np.diff(firsts, append=len(events.flags)))
        rows = model.learner.rows(events)[learned := events.flags >= LEARN]
        self._spans.append((keys[learned], rows, events.targets[learned], events.weights[learned]))
        self._bytes += rows.nbytes
        if self._bytes > _MOST_BYTES:
            raise InputError(f"fit holds at most {_MOST_BYTES >> 30} GiB of rows: use replay")

    def refine(self, task: Task, passes: int, stop: threading.Event) -> dict[int, dict[str, float]]:
        """Each key's figures."""
        if not self._bytes:
            return {}
        all_keys, phis, *rest = zip(*self._spans, strict=True)
        keys, targets, weights = map(np.concatenate, (all_keys, *rest))
        width = max(phi.shape[1] for phi in phis)
        phi = np.vstack([np.pad(narrow, ((0, 0), (0, width - narrow.shape[1]))) for narrow in phis])
        order = np.argsort(keys, kind="stable")
        figures = {}
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            if stop.is_set():
                break
            store, key = task.model.keys, int(keys[rows[0]])
            store.learned(np.array([slot := store.slot(key)]), lambda _: [])
            own = store.models, store.shared, slot
            learned = Learned(phi[rows], targets[rows], weights[rows])
            figures[key] = store.learner.refine(*own, learned, passes)
        return figures
