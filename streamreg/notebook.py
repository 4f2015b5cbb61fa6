"""A backtest that leaves no files: its results are objects, and show themselves in a notebook."""

import html
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from streamreg.configure import configure_job
from streamreg.data import frames
from streamreg.errors import InputError
from streamreg.fork import require_polars_threads
from streamreg.offline import folder
from streamreg.offline.folder import Folder
from streamreg.offline.replay import ever_less_often
from streamreg.offline.run import File, Frame, Run, opened, path_of
from streamreg.pipeline.prediction_frame import as_frame
from streamreg.pipeline.results import Rejection, Results
from streamreg.pipeline.task import Task
from streamreg.saved_model import SavedModel, load
from streamreg.state.store import DiskStore

_FRAME = '<iframe sandbox="allow-scripts" style="width:100%;height:900px;border:0" srcdoc="{}">'


def backtest(
    frame: Frame | File,
    *,
    keep_order: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    **options: Any,
) -> "Backtest":
    """Predict each row of a data frame and then learn it, just as `replay` and a worker would.

    `options` are the model options, such as `target="y"`.
    """
    require_polars_threads()
    settings, runtime = configure_job(**options)
    with closing(DiskStore()) as store, TemporaryDirectory() as scratch:
        task = Task(settings, store, runtime)
        with opened(frame, task, encoding, decimal) as source:
            if source.kind == "recording":
                raise InputError("a recording has messages, and not rows: give it to `replay`")
            kept = _Kept(Path(scratch), task, path_of(frame))
            with Run(task, source, kept, threading.Event(), None, keep_order) as run:
                run.feed(ever_less_often)
                summary = run.finish()
        files = {path.name: path.read_bytes() for path in kept.path.iterdir()}
    table = as_frame(kept.predictions, summary["records"], kept.rejections)
    return Backtest(frames.in_library_of(frame, table), summary, files)


class _Kept(Folder):
    """A replay's folder, but that the predictions stay in memory."""

    rejections_are_in = "the column 'rejected' of the predictions"

    def __init__(self, out: Path, task: Task, file: Path) -> None:
        super().__init__(out, set(folder.STREAMS) - {folder.PREDICTIONS}, task, file)
        self.predictions: list[pl.DataFrame] = []
        self.rejections: list[Rejection] = []

    def add(self, results: Results) -> None:
        super().add(results)
        self.predictions += results.predictions
        self.rejections += results.rejections


class Backtest:
    """`predictions` has a row for each of the input's, in its order. `summary` has the scores."""

    def __init__(
        self, predictions: Frame, summary: dict[str, Any], files: dict[str, bytes]
    ) -> None:
        self.predictions, self.summary, self._files = predictions, summary, files

    @cached_property
    def model(self) -> SavedModel:
        with self._as_folder() as path:
            return load(path)

    def save(self, out: File, overwrite: bool = False) -> None:
        """A folder for `load`, `report`, `serve --state` and `run --start-from`."""
        folder.write(Path(out), self._files, overwrite)

    def report(self, out: File, overwrite: bool = False) -> None:
        """The page that a notebook shows, as an HTML file."""
        from streamreg.views.report import report  # which takes long to import

        with self._as_folder() as path:
            report([path], Path(out), overwrite=overwrite)

    @contextmanager
    def _as_folder(self) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            self.save(path := Path(scratch, "backtest"))
            yield path

    def _repr_html_(self) -> str:
        with TemporaryDirectory() as scratch:
            self.report(page := Path(scratch, "report.html"))
            return _FRAME.format(html.escape(page.read_text(encoding="utf-8"))) + "</iframe>"

    def __repr__(self) -> str:
        shown = [n for n in ("learned", "rmse", "log_loss", "coverage") if self.summary.get(n)]
        scores = ", ".join(f"{name}={self.summary[name]}" for name in shown)
        return f"<Backtest of {self.summary['target']}: {scores}>"
