"""The estimator of yes/no."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from river import base

from streamreg import learners
from streamreg.compiled import Bools, Floats
from streamreg.errors import InputError
from streamreg.estimators.online import Online
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline.single import Record

_ANSWERS: dict[Any, float] = {1: 1.0, "yes": 1.0, 0: 0.0, -1: 0.0, "no": 0.0}


class Classifier(Online, base.Classifier):
    """Any of streamreg's Bayes Point Machines. The parameters are the command line's options.

    >>> classifier = Classifier("bpm")
    >>> classifier.learn_one({"x": 1}, True)
    >>> classifier.predict_one({"x": 1})
    True
    """

    _binary = True

    def __init__(
        self,
        model: str = learners.DEFAULT_BINARY,
        *,
        basis: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        intercept: bool = True,
        noise_variance: float | None = None,
        half_life: float | None = None,
        window: int | None = None,
        hash_bits: int | None = None,
        prior: Any = None,
    ) -> None:
        self.model, self.basis, self.categorical, self.intercept = (
            model,
            basis,
            categorical,
            intercept,
        )
        self.noise_variance, self.half_life, self.window = noise_variance, half_life, window
        self.hash_bits, self.prior = hash_bits, prior
        self._begin()

    def learn_one(self, x: Record, y: Any) -> None:
        self._single.run(x, PREDICT | LEARN, (_answer(y),))

    def predict_proba_one(self, x: Record, **_: Any) -> dict[Any, float]:
        probability = self._single.first_output(x)
        return {False: 1 - probability, True: probability}

    def predict_proba_many(self, X: Any) -> Floats:
        """The probability of true, for each row."""
        return self.predict_dist_many(X)["probability"]

    def predict_many(self, X: Any) -> Bools:
        return self.predict_proba_many(X) > 0.5

    def _labels(self, y: Any) -> Floats:
        kinds, places = np.unique(np.asarray(y), return_inverse=True)
        return np.array([_answer(kind) for kind in kinds.tolist()])[places].reshape(-1, 1)


def _answer(label: Any) -> float:
    if label not in _ANSWERS:
        raise InputError(f"the label {label!r} is not true/false, yes/no, 1/0 or 1/−1")
    return _ANSWERS[label]
