"""A saved model, to predict from with no broker."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from streamreg.data import frames
from streamreg.data.batch import Record
from streamreg.data.column import name_of
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.features.block import UNKEYED
from streamreg.hashing import hash_name
from streamreg.model.model import Model, RecordError
from streamreg.offline.folder import STATE
from streamreg.offline.run import File, Frame
from streamreg.pipeline.results import Results
from streamreg.pipeline.table import as_table
from streamreg.predictor import Predictor
from streamreg.state.file import read_state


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
        super().__init__(name)
        self._parts, self._model, self._published = parts, Model.open(parts), saved_at
        self.settings, self.target = self._model.settings, self._model.target

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self._parts, self._published)

    def predict_many(self, frame: Frame) -> Frame:
        """A row of predictions for each of a frame's, in a frame of the same library."""
        frame, model, start, pieces = frames.require_frame(frame), self._model, 0, []
        for batch in frames.batches(frame, model.schema.wants):
            columns = {n: c for n, c in batch.columns.items() if n not in self.settings.target}
            with self.held():
                try:
                    intake, samples = model.answer(replace(batch, columns=columns))
                except RecordError as error:
                    raise InputError(f"{error} in row {start + error.row + 1}") from None
                pieces += Results(start, intake.moments).add_predictions(intake, samples, model)
            start += batch.size
        return frames.like(frame, as_table(pieces, len(frame)))

    def weights(self, key: object = None) -> dict[str, Any]:
        """The fields of a weights message, such as `weights` and `importance`."""
        with self.held():
            return self._model.weights(self._hashed(key))

    def forecast(self, key: object = None) -> list[dict[str, Any]]:
        """The series' next steps, each with its `time`, `lead`, `mean` and so on."""
        if not self.settings.horizon:
            raise SettingsError(f"{self.name!r} makes no forecasts: it was run without --horizon")
        with self.held():
            messages = self._model.forecasts([self._hashed(key)])
        return [step for message in messages for step in message["forecasts"]]

    def _hashed(self, key: object) -> int:
        if field := self.settings.key:
            if not self._model.keys.has(hashed := hash_name(name_of(key) or "")):
                raise InputError(f"there is no model for the {field!r} {key!r}")
            return hashed
        if key is not None:
            raise SettingsError(f"{self.name!r} has one model for all: it was run without --key")
        return UNKEYED

    def _task_of(self, record: Record) -> Model:
        return self._model
