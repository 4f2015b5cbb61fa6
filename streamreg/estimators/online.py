"""What the estimators share: a model made from their parameters, and the ways into it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from river.utils import dataframe

from streamreg import learners
from streamreg.compiled import Floats
from streamreg.configure import configure
from streamreg.data import frames
from streamreg.data.batch import Record
from streamreg.data.column import Column
from streamreg.errors import InputError, SettingsError
from streamreg.model import saving
from streamreg.model.model import Model, RecordError
from streamreg.model.samples import Samples
from streamreg.settings import Settings, declared

TARGET = "<target>"  # no feature's name, so that a feature may be called y
_OF_STREAMS = (
    *("target", "id", "key", "entity", "delay", "envelope", "label_on_expiry", "skip", "horizon"),
    *("actions", "action", "propensity"),
)


def refuse_options_of_streams(options: Mapping[str, Any]) -> None:
    for name in options.keys() & _OF_STREAMS:
        raise SettingsError(f"an estimator has no option {name!r}: that is for streams")


class Pickled:
    """A copy carries the versioned state, and none of the objects that hold it."""

    _model: Model

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_model": saving.whole(self._model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _model=Model.open(dict(state["_model"])))


class Online(Pickled, ABC):
    """The parameters are the command line's model options, with underscores."""

    _family: ClassVar[str]

    def __init__(self, model: str = learners.DEFAULT, **options: Any) -> None:
        # River's `clone` reads the parameters back under these names.
        self.model, self.options = model, options
        refuse_options_of_streams(options)
        if options.get("target_type") == "time":
            raise SettingsError("an estimator learns no times: give it the seconds until each")
        self._begin([TARGET])
        if (family := self._model.target.family) != "undecided" and (family == "number") != (
            self._family == "number"
        ):
            other = "Regressor" if family == "number" else "Classifier"
            what = (
                f"the model {model!r}"
                if model != learners.DEFAULT
                else f"the target type {family!r}"
            )
            raise SettingsError(f"{what} belongs in a {other}")

    def predict_dist_one(self, x: Record) -> dict[str, Any]:
        """The fields of a prediction message: `mean`, `std`, `lower`, `upper`, or `probability`."""
        return self._model.predict(self._features(x))

    def predict_dist_many(self, X: Any) -> dict[str, Floats]:
        """The same fields for each row of an array or a data frame, as arrays."""
        return self._run_many(self._read_many(X, []))

    def learn_many(self, X: Any, y: Any) -> dict[str, Floats]:
        """Learn the rows in order. Returns what was predicted for each, just before its label.

        A row whose label is missing is only predicted.
        """
        return self._run_many(self._labelled(X, y))

    @property
    def posterior(self) -> dict[str, Any]:
        """The fields of a weights message: `weights`, `std`, `covariance` and so on."""
        return self._model.weights()

    def explain(self, x: Record) -> dict[str, Any]:
        """Each field's contribution, as `LiveModel.explain` gives it."""
        return self._model.explain(self._features(x))

    def _begin(self, targets: Sequence[str], target_type: str | None = None) -> None:
        if self.model == learners.DEFAULT and self._family == "number":
            target_type = "number"
        options = {"target_type": target_type} | self.options
        self._model = Model(configure(target=targets, model=self.model, **options), {})

    def _features(self, x: Record) -> Record:
        """With another name for a feature that has a target's, as when both are numbered."""
        targets = self._model.settings.target
        if targets == (TARGET,) or not hasattr(x, "items"):
            return x
        return {f"{n} (feature)" if str(n) in targets else n: value for n, value in x.items()}

    @abstractmethod
    def _labelled(self, X: Any, y: Any) -> list[Samples]: ...

    def _run_many(self, pieces: Sequence[Samples]) -> dict[str, Floats]:
        for samples in pieces:
            self._model.run(samples)
        return self._outputs(pieces)

    def _read_many(self, X: Any, labels: Sequence[Any]) -> list[Samples]:
        """With a column of labels for each target, or none. A bad row raises before any is run."""
        model, start, pieces = self._model, 0, []
        columns = [frames.labels(y) for y in labels]
        for column in columns:
            require_equal_length(X, column)
        for batch in frames.batches(X, model.schema.wants):
            own = dict(self._features(batch.columns))
            targets = zip(model.settings.target, columns, strict=False)
            own |= {name: column[start : start + batch.size] for name, column in targets}
            try:
                pieces.append(model.read(replace(batch, columns=own)))
            except RecordError as error:
                raise InputError(f"{error} in row {start + error.row}") from None
            start += batch.size
        return pieces

    def _outputs(self, pieces: Sequence[Samples]) -> dict[str, Any]:
        model = self._model
        out = np.concatenate(
            [np.zeros((0, model.learner.out_width)), *(piece.out for piece in pieces)]
        )

        def shaped(values: Floats) -> Any:
            if values.ndim > 2:
                return model.target.by_level(values, shaped)
            return values if values.shape[1] > 1 else values[:, 0]

        return {n: shaped(v) for n, v in model.target.fields(model.learner.split(out)).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_single" in state:  # format 1 kept each option as an attribute
            given = {n: state[n] for n in declared(Settings) if state.get(n) is not None}
            state = {"model": given.pop("model"), "options": given, "_model": state["_single"]}
        super().__setstate__(state)


def like(X: Any, values: np.ndarray) -> Any:
    """For a data frame, a series of the same library and with its index, as in River."""
    if not hasattr(X, "columns"):
        return values
    listed = values.tolist() if values.dtype == object else values
    return dataframe.to_native_series(listed, name=None, like=dataframe.into_frame(X))


def require_equal_length(X: Any, labels: Column) -> None:
    if len(labels.marks) != len(X):
        raise InputError(f"there are {len(X)} rows and {len(labels.marks)} targets")
