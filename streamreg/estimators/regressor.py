"""Estimators of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from streamreg import limits
from streamreg.compiled import Floats
from streamreg.data.batch import Record
from streamreg.errors import InputError
from streamreg.estimators.online import TARGET, like
from streamreg.estimators.scikit import Scikit
from streamreg.model.samples import Samples
from streamreg.targets.labels import NUMBERS, read_label

_BOOLEANS = bool, np.bool_


class Regressor(Scikit, base.Regressor):
    """Any of streamreg's models of a number. The parameters are the command line's options.

    >>> regressor = Regressor("bayes", alpha=1, beta=0.25, intercept=False)
    >>> regressor.learn_one({"x": 1}, 2)
    >>> round(regressor.predict_one({"x": 1}), 9)
    0.4
    """

    _family = "number"

    def learn_one(self, x: Record, y: float) -> None:
        kind, number = _read(y)
        self._model.learn(x, (number,), kind)

    def predict_one(self, x: Record) -> float:
        return self._model.predict_point(x)

    def predict_many(self, X: Any) -> Any:
        return like(X, self.predict_dist_many(X)["mean"])

    def predict(self, X: Any) -> Floats:
        return self._predicted(X)["mean"]

    def _labelled(self, X: Any, y: Any) -> list[Samples]:
        return self._read_many(X, [_numbers(y)])


class MultiTargetRegressor(Scikit, base.MultiTargetRegressor):
    """Several numbers at once. The first label names the targets."""

    _family = "number"
    _keys: Sequence[Any] = ()  # the caller's own, where they are not the targets' names

    def learn_one(self, x: Record, y: Mapping[Any, float], **_: Any) -> None:
        read = [_read(y[key]) for key in self._targets(sorted(y, key=str))]
        kinds, numbers = zip(*read, strict=True)
        self._model.learn(self._features(x), numbers, max(kinds))

    def predict_one(self, x: Record) -> dict[Any, float]:
        targets, mean = self._model.settings.target, self.predict_dist_one(x)["mean"]
        if targets == (TARGET,):
            return {}
        return dict(
            zip(self._keys or targets, mean.values() if targets[1:] else [mean], strict=True)
        )

    def predict(self, X: Any) -> Floats:
        return np.column_stack([self._predicted(X)["mean"]])

    def _labelled(self, X: Any, y: Any) -> list[Samples]:
        """`y` has a column per target: y0, y1 and so on, unless it is a data frame."""
        if not hasattr(y, "columns"):
            columns = np.asarray(y).T
            names = (
                self._model.settings.target
                if self._keys
                else [f"y{k}" for k in range(len(columns))]
            )
            y = dict(zip(self._keys or names, columns, strict=True))
        keys = self._targets(list(getattr(y, "columns", y)))
        return self._read_many(X, [_numbers(y[key]) for key in keys])

    def _unit_test_skips(self) -> set[str]:
        """This check of River's fails on its own data for several targets, whose fields vary."""
        return {"check_learn_many_matches_learn_one"}

    def _targets(self, keys: Sequence[Any]) -> Sequence[Any]:
        """The keys, in the order of the model's targets."""
        by_name = {str(key): key for key in keys}
        if self._model.settings.target == (TARGET,):
            self._begin(list(by_name))
        if by_name.keys() != set(targets := self._model.settings.target):
            raise InputError(
                f"the label has {sorted(by_name)}, and the targets are {list(targets)}"
            )
        self._keys = [by_name[name] for name in targets]
        return self._keys


def _read(label: Any) -> tuple[int, float]:
    """As `learn_many` would, but that a label must not be missing."""
    kind, number = read_label(float(label) if type(label) in _BOOLEANS else label)
    if kind not in NUMBERS or not abs(number) <= limits.MAGNITUDE:
        raise InputError(f"a target must be a number within ±{limits.MAGNITUDE}, not {label!r}")
    return kind, number


def _numbers(labels: Any) -> Any:
    """True and false are 1 and 0 to an estimator that was asked for numbers."""
    array = np.asarray(labels)
    return array.astype(np.float64) if array.dtype == bool else labels
