"""A backtest that leaves no files: its results are objects, and show themselves in a notebook."""

import html
import shutil
import tempfile
import threading
import weakref
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from streamreg.configure import configure_job
from streamreg.data import frames
from streamreg.fork import require_polars_threads
from streamreg.offline import folder
from streamreg.offline.folder import Folder
from streamreg.offline.replay import ever_less_often
from streamreg.offline.run import File, Frame, Run, opened, path_of
from streamreg.pipeline.results import Rejection, Results
from streamreg.pipeline.table import as_table
from streamreg.pipeline.task import Task
from streamreg.saved_model import SavedModel, load
from streamreg.state.store import DiskStore

_NAME = "backtest"
_FRAME = '<iframe sandbox="allow-scripts" style="width:100%;height:900px;border:0" srcdoc="{}">'


def backtest(frame: Frame | File, *, keep_order: bool = False, **options: Any) -> "Backtest":
    """Predict each row of a data frame and then learn it, just as `replay` and a worker would.

    `options` are the model options, such as `target="y"`.
    """
    require_polars_threads()
    settings, runtime = configure_job(**options)
    with closing(DiskStore()) as store:
        task = Task(settings, store, runtime)
        with opened(frame, task, None, None) as source:
            kept = _Kept(task, path_of(frame))
            with Run(task, source, kept, threading.Event(), None, keep_order) as run:
                run.feed(ever_less_often)
                summary = run.finish()
    table = as_table(kept.predictions, summary["records"], kept.rejections)
    kept.predictions, kept.rejections = [], []
    return Backtest(frames.like(frame, table), summary, kept)


class _Kept(Folder):
    """Holds the predictions in memory. What only a report needs waits in a temporary folder."""

    rejections_are_in = "the column 'rejected' of the predictions"

    def __init__(self, task: Task, file: Path) -> None:
        weakref.finalize(self, shutil.rmtree, scratch := tempfile.mkdtemp(), ignore_errors=True)
        super().__init__(
            Path(scratch, _NAME), set(folder.STREAMS) - {folder.PREDICTIONS}, task, file
        )
        self.predictions: list[pl.DataFrame] = []
        self.rejections: list[Rejection] = []

    def add(self, results: Results) -> None:
        super().add(results)
        self.predictions += results.predictions
        self.rejections += results.rejections


class Backtest:
    """`predictions` has a row for each of the input's, in its order. `summary` has the scores."""

    def __init__(self, predictions: Frame, summary: dict[str, Any], kept: Folder) -> None:
        self.predictions, self.summary, self._kept = predictions, summary, kept

    @cached_property
    def model(self) -> SavedModel:
        return load(self._kept.path)

    def save(self, out: File, overwrite: bool = False) -> None:
        """A folder for `load`, `report`, `serve --state` and `run --start-from`."""
        self._kept.copy_to(Path(out), overwrite)

    def report(self, out: File, overwrite: bool = False) -> None:
        """The page that a notebook shows, as an HTML file."""
        from streamreg.views.report import report  # which takes long to import

        report([self._kept.path], Path(out), overwrite=overwrite)

    def _repr_html_(self) -> str:
        self.report(page := self._kept.path.with_name("report.html"), overwrite=True)
        return _FRAME.format(html.escape(page.read_text(encoding="utf-8"))) + "</iframe>"

    def __repr__(self) -> str:
        shown = [n for n in ("learned", "rmse", "log_loss", "coverage") if self.summary.get(n)]
        scores = ", ".join(f"{name}={self.summary[name]}" for name in shown)
        return f"<Backtest of {self.summary['target']}: {scores}>"
