"""Several passes over a file, for models that gain from them."""

import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.configure import configure
from streamreg.errors import InputError, SettingsError
from streamreg.formats.source import Source
from streamreg.learners.base import LEARN
from streamreg.offline import folder
from streamreg.offline.folder import Folder
from streamreg.offline.run import File, Progress, Run, expected
from streamreg.pipeline.samples import Samples
from streamreg.pipeline.task import Task
from streamreg.state.store import DiskStore

PASSES = 5
_MOST_BYTES = 4 << 30


def fit(
    file: File,
    out: File,
    *,
    passes: int | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the weights and a state to go on from. The summary scores the first pass."""
    with closing(DiskStore()) as store:
        task = Task(configure(**options), store)
        refines = task.model.bank.learner.refines
        if passes is not None and (passes < 1 or not refines):
            raise SettingsError("--passes is at least 1, and only for --model bpm and sparse-bpm")
        if task.settings.delay:
            raise SettingsError("--delay is for replay: fit learns every label")
        if not overwrite:
            folder.require_unused(Path(out))
        rows = _LearnedRows()
        task.model.witness = rows.add if refines else None
        with (
            Source(file, expected(task), encoding, decimal) as source,
            closing(Folder(Path(out), (folder.WEIGHTS, folder.REJECTED))) as results,
        ):
            run = Run(task, source, results, stop or threading.Event(), progress)
            run.feed(lambda _: sys.maxsize)
            return run.finish(rows.refine(task, passes or PASSES))


class _LearnedRows:
    def __init__(self) -> None:
        self._spans: list[tuple[Ints, Floats, Floats]] = []
        self._bytes = 0

    def add(self, samples: Samples, phi: Floats) -> None:
        learned = samples.flags >= LEARN
        self._spans.append((samples.keys[learned], phi[learned], samples.targets[learned]))
        self._bytes += self._spans[-1][1].nbytes
        if self._bytes > _MOST_BYTES:
            raise InputError(f"fit holds at most {_MOST_BYTES >> 30} GiB of rows: use replay")

    def refine(self, task: Task, passes: int) -> dict[int, dict[str, float]]:
        """Each key's figures."""
        if not self._bytes:
            return {}
        all_keys, phis, all_targets = zip(*self._spans, strict=True)
        keys, targets, width = np.concatenate(all_keys), np.vstack(all_targets), phis[-1].shape[1]
        phi = np.vstack([np.pad(narrow, ((0, 0), (0, width - narrow.shape[1]))) for narrow in phis])
        order = np.argsort(keys, kind="stable")
        bank, figures = task.model.bank, {}
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            slot = task.model.keys.slot(key := int(keys[rows[0]]))
            arrays = bank.models, bank.shared, slot
            figures[key] = bank.learner.refine(*arrays, phi[rows], targets[rows], passes)
            task.model.keys.learned(np.array([slot]))
        return figures
