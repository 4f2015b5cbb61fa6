"""The estimator of yes/no."""

from functools import lru_cache
from typing import Any

from river import base
from river.utils import dataframe

from streamreg import learners
from streamreg.compiled import Bools
from streamreg.data import frames
from streamreg.data.batch import Record
from streamreg.errors import InputError
from streamreg.estimators.online import Online
from streamreg.targets import YesNo
from streamreg.targets.labels import read_column


class Classifier(Online, base.Classifier):
    """Any of streamreg's Bayes Point Machines. The parameters are the command line's options.

    >>> classifier = Classifier("bpm")
    >>> classifier.learn_one({"x": 1}, True)
    >>> classifier.predict_one({"x": 1})
    True
    """

    _family = "yes-no"

    def __init__(self, model: str = learners.default(_family), **options: Any) -> None:
        super().__init__(model, **options)

    def learn_one(self, x: Record, y: Any) -> None:
        self._model.learn(x, (_answer(y),))

    def predict_proba_one(self, x: Record, **_: Any) -> dict[Any, float]:
        probability = self._model.predict_first(x)
        return {False: 1 - probability, True: probability}

    def predict_proba_many(self, X: Any) -> Any:
        """For a data frame, one like it with the columns False and True, as in River.

        For an array, which has no such columns, the probability of true for each row.
        """
        probability = self.predict_dist_many(X)["probability"]
        if not hasattr(X, "columns"):
            return probability
        by_class = {False: 1 - probability, True: probability}
        return dataframe.to_native_frame(by_class, like=dataframe.into_frame(X))

    def predict_many(self, X: Any) -> Bools:
        return self.predict_dist_many(X)["probability"] > 0.5


@lru_cache(maxsize=64, typed=True)
def _answer(label: Any) -> float:
    (kind,), (number,) = read_column(frames.labels([label]))
    if kind not in YesNo.takes:
        raise InputError(f"the label {label!r} is not {YesNo.expected}")
    return float(number == 1)
