"""A backtest: one pass over a file, with every prediction written."""

import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from streamreg.configure import configure_job
from streamreg.errors import SettingsError
from streamreg.fork import require_polars_threads
from streamreg.offline import folder
from streamreg.offline.folder import Folder
from streamreg.offline.run import File, Frame, Progress, Run, opened, path_of
from streamreg.pipeline.task import Task
from streamreg.state.file import read_state
from streamreg.state.store import DiskStore


def replay(
    file: File | Frame,
    out: File,
    *,
    resume: File | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    keep_order: bool = False,
    weights_every: int | None = None,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Run a file or a data frame through the pipeline, into the folder `out`, and summarise it.

    `options` are the model options, such as `target="y"`. With `resume` and none of them, the
    state's own apply. Setting `stop` ends the replay early, with everything saved. If `resume` is
    the folder `out`, its files are continued.
    """
    if weights_every is not None and weights_every < 1:
        raise SettingsError("--weights-every must be at least 1")
    require_polars_threads()
    settings, runtime = configure_job(**options)
    with closing(DiskStore()) as store:
        state = None
        if resume is not None:
            state = folder.state_to_resume(Path(resume), Path(out), path_of(file))
            read_state(state, store)
        task = Task(settings, store, runtime)
        if not overwrite:
            folder.require_unused(Path(out))
        with opened(file, task, encoding, decimal) as source:
            results = Folder(Path(out), folder.STREAMS, task, path_of(file), state)
            with Run(task, source, results, stop or threading.Event(), progress, keep_order) as run:
                run.keep_checkpoints()
                run.feed(_every(weights_every) if weights_every else ever_less_often)
                return run.finish()


def _every(interval: int) -> Callable[[int], int]:
    return lambda records: (records // interval + 1) * interval


def ever_less_often(records: int) -> int:
    """Sixteen times for each doubling of the stream, so that reports stay small."""
    return _every(max(32, (1 << records.bit_length()) // 32))(records)
