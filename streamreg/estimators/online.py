"""What the estimators share: a model made from their parameters, and the ways into it."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from streamreg import learners
from streamreg.compiled import Floats
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.estimators import bulk
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline import model
from streamreg.pipeline.keys import UNKEYED, part_name
from streamreg.pipeline.model import Model
from streamreg.pipeline.single import Record, Single
from streamreg.pipeline.weights import weights_message

TARGET = "<target>"  # no feature's name, so that a feature may be called y


class Online:
    _binary: ClassVar[bool]

    def _begin(self, targets: Sequence[str] = (TARGET,)) -> None:
        """River's `clone` needs each parameter of `__init__` kept under its own name."""
        options = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        settings = configure(target=tuple(targets), **options)
        if learners.chosen(settings).binary != self._binary:
            other = "Regressor" if self._binary else "Classifier"
            raise SettingsError(f"the model {settings.model!r} belongs in a {other}")
        self._single = Single(Model(settings, {}))

    def _labels(self, y: Any) -> Floats:
        """Checked targets, rows × targets."""
        raise NotImplementedError

    def predict_dist_one(self, x: Record) -> dict[str, Any]:
        """The fields of a prediction message: `mean`, `std`, `lower`, `upper`, or `probability`."""
        return self._single.predict(x)

    def predict_dist_many(self, X: Any) -> dict[str, Floats]:
        """The same fields for each row of an array or a data frame, as arrays."""
        return self._by_output(bulk.run(self._single, X, PREDICT))

    def learn_many(self, X: Any, y: Any) -> dict[str, Floats]:
        """Learn the rows in order. Returns what was predicted for each, just before its label."""
        labels = self._labels(y)
        return self._by_output(bulk.run(self._single, X, PREDICT | LEARN, labels))

    @property
    def posterior(self) -> dict[str, Any]:
        """The fields of a weights message: `weights`, `std`, `covariance` and so on."""
        return weights_message(self._single.model, UNKEYED)

    def _by_output(self, out: Floats) -> dict[str, Floats]:
        learner = self._single.model.bank.learner
        columns = np.split(
            out[:, : len(learner.outputs) * learner.targets], len(learner.outputs), 1
        )
        return {
            name: column if learner.targets > 1 else column[:, 0]
            for name, column in zip(learner.outputs, columns, strict=True)
        }

    def __getstate__(self) -> dict[str, Any]:
        """A copy carries the versioned state, and none of the objects that hold it."""
        held = self._single.model
        parts = {model.PART: held.pack(), part_name(UNKEYED): held.keys.pack(UNKEYED)}
        return self.__dict__ | {"_single": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _single=Single(Model.saved_in(dict(state["_single"]))))
