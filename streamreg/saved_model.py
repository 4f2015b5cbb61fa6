"""A saved model, to predict from with no broker."""

import logging
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamreg.data import frames
from streamreg.data.batch import Batch, Record
from streamreg.data.column import Column
from streamreg.errors import InputError, StateError
from streamreg.features.fields import covers
from streamreg.fork import require_polars_threads
from streamreg.formats.header import respelt
from streamreg.formats.in_memory import FrameSource
from streamreg.model.model import Model, RecordError
from streamreg.offline.folder import STATE
from streamreg.offline.run import File, Frame, expected
from streamreg.pipeline.prediction_frame import as_frame
from streamreg.pipeline.results import Results
from streamreg.predictor import Predictor
from streamreg.state.file import read_state

log = logging.getLogger(__name__)


def load(folder: File) -> "SavedModel":
    """The model that `replay`, `fit` or `Backtest.save` left in a folder, or that of a state."""
    path, parts = Path(folder), dict[str, bytes]()
    if not (state := path / STATE if path.is_dir() else path).is_file():
        raise StateError(f"there is no saved model in {path}: give the --out of a replay or a fit")
    read_state(state, parts)
    return SavedModel(path.absolute().name, parts, state.stat().st_mtime)


class SavedModel(Predictor):
    """It has the methods of a LiveModel, and also takes whole frames. It can be pickled."""

    def __init__(self, name: str, parts: dict[str, bytes], saved_at: float) -> None:
        require_polars_threads()
        super().__init__(name)
        self._parts, self._model, self._published = parts, Model.open(parts), saved_at
        self.settings, self.target = self._model.settings, self._model.target

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self._parts, self._published)

    def predict_many(self, frame: Frame) -> Frame:
        """A row of predictions for each of a frame's, in a frame of the same library."""
        frame, model, start, pieces = frames.require_frame(frame), self._model, 0, []
        with self.held():
            now = self._as_of_now({}).items()
            batches = FrameSource(frame, expected(model, {})).batches()
            for batch in batches if len(frame) else [Batch(0, {})]:
                stamps = {
                    name: Column.of_numbers(np.full(batch.size, float(at))) for name, at in now
                }
                try:
                    intake, samples = model.answer(
                        replace(batch, columns=stamps | {**batch.columns})
                    )
                except RecordError as error:
                    raise InputError(f"{error} in row {start + error.row + 1}") from None
                pieces += Results(start, intake.moments).add_predictions(intake, samples, model)
                start += batch.size
        self._warn_of_misspelling([*map(str, frame.columns)])
        return frames.in_library_of(frame, as_frame(pieces, len(frame)))

    def weights(self, key: object = None) -> dict[str, Any]:
        """The fields of a weights message, such as `weights` and `importance`."""
        with self.held():
            return self._model.weights(self._model.key_named(key))

    def held(self) -> AbstractContextManager[object]:
        require_polars_threads()
        return self._lock

    def _warn_of_misspelling(self, columns: list[str]) -> None:
        known = self._model.vocabulary.kinds()
        spelt = respelt(columns, expected(self._model, {}))
        unknown = [
            n
            for n in spelt
            if self._model.schema.field(n) and not any(covers([n], k) for k in known)
        ]
        if unknown and (lacking := [name for name in known if not covers(spelt, name)]):
            log.warning(
                "the frame lacks %s, and has %s, which the model has not learned", lacking, unknown
            )

    def _task_of(self, record: Record) -> Model:
        return self._model
