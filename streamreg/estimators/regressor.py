"""Estimators of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from streamreg import learners, limits
from streamreg.compiled import Floats
from streamreg.errors import InputError
from streamreg.estimators.online import TARGET, Online
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline.single import Record

_UNFIT = f"a target must be a number within ±{limits.MAGNITUDE}"


class _Numeric(Online):
    _binary = False

    def __init__(
        self,
        model: str = learners.DEFAULT,
        *,
        basis: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        intercept: bool = True,
        alpha: float | None = None,
        beta: float | None = None,
        l2: float | None = None,
        step: float | None = None,
        decay: float | None = None,
        bandwidth: float | None = None,
        half_life: float | None = None,
        window: int | None = None,
        level: float | None = None,
        prior: Any = None,
    ) -> None:
        self.model, self.basis, self.categorical, self.intercept = (
            model,
            basis,
            categorical,
            intercept,
        )
        self.alpha, self.beta, self.l2, self.step, self.decay = alpha, beta, l2, step, decay
        self.bandwidth, self.half_life, self.window = bandwidth, half_life, window
        self.level, self.prior = level, prior
        self._begin()

    def _labels(self, y: Any) -> Floats:
        labels = np.array(y, np.float64, order="C").reshape(
            -1, len(self._single.model.settings.target)
        )
        if not (np.abs(labels) <= limits.MAGNITUDE).all():
            raise InputError(_UNFIT)
        return labels


class Regressor(_Numeric, base.Regressor):
    """Any of streamreg's models of a number. The parameters are the command line's options.

    >>> regressor = Regressor("bayes", alpha=1, beta=0.25, intercept=False)
    >>> regressor.learn_one({"x": 1}, 2)
    >>> round(regressor.predict_one({"x": 1}), 9)
    0.4
    """

    def learn_one(self, x: Record, y: float) -> None:
        if not abs(y) <= limits.MAGNITUDE:
            raise InputError(_UNFIT)
        self._single.run(x, PREDICT | LEARN, (y,))

    def predict_one(self, x: Record) -> float:
        return self._single.first_output(x)

    def predict_many(self, X: Any) -> Floats:
        return self.predict_dist_many(X)["mean"]


class MultiTargetRegressor(_Numeric, base.MultiTargetRegressor):
    """Several numbers at once, from one factorisation. The first label names the targets."""

    def learn_one(self, x: Record, y: Mapping[Any, float], **_: Any) -> None:
        named = {str(name): value for name, value in y.items()}
        targets = self._targets(sorted(named))
        if named.keys() != set(targets):
            raise InputError(f"the label has {sorted(named)}, and the targets are {list(targets)}")
        self._single.run(x, PREDICT | LEARN, self._labels([named[t] for t in targets])[0].tolist())

    def learn_many(self, X: Any, y: Any) -> dict[str, Floats]:
        """`y` has a column per target: y0, y1 and so on, unless it is a data frame."""
        if hasattr(y, "columns"):
            return super().learn_many(X, y[list(self._targets(list(y.columns)))])
        self._targets([f"y{k}" for k in range(np.shape(y)[1])])
        return super().learn_many(X, y)

    def predict_one(self, x: Record) -> dict[Any, float]:
        targets, mean = self._single.model.settings.target, self._single.predict(x)["mean"]
        if targets == (TARGET,):
            return {}
        return mean if len(targets) > 1 else {targets[0]: mean}

    def _targets(self, names: Sequence[str]) -> tuple[str, ...]:
        if self._single.model.settings.target == (TARGET,):
            self._begin(names)
        return self._single.model.settings.target
