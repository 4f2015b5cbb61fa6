"""What scikit-learn's tools ask of an estimator. It works without scikit-learn too."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamreg.compiled import Ints
from streamreg.data import frames
from streamreg.errors import InputError, StateError
from streamreg.estimators.online import Online, require_equal_length
from streamreg.features.block import Block
from streamreg.learners.base import LEARN
from streamreg.limits import WEIGHT
from streamreg.model.samples import Samples

_WEIGHT = "<weight>"
_ROWS_AT_A_TIME = 1 << 14


class Scikit(Online):
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"model": self.model, **self.options}

    def set_params(self, **params: Any) -> Self:
        """What was learned is forgotten."""
        self._become(type(self)(**self.get_params() | params))
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget all, and learn these rows.

        A table is often sorted, as by its label, which a learner of streams would take for drift.
        So the rows come in a fixed random order, unless an option gives their order a meaning.
        """
        weighed = {} if sample_weight is None else {"weight": _WEIGHT}
        fresh = self._prepared_for(y, **weighed)
        pieces = fresh._labelled(X := _plain(X), y)
        if not any((piece.flags & LEARN).any() for piece in pieces):
            raise InputError("there is no row with a label to fit")
        if weighed:
            _weigh(pieces, X, sample_weight)
        block = Block.joined([piece.block for piece in pieces])
        flags, model = np.concatenate([piece.flags for piece in pieces]), fresh._model
        order = fresh._order(block)
        for rows in np.split(order, range(_ROWS_AT_A_TIME, len(order), _ROWS_AT_A_TIME)):
            model.run(Samples.of(block[rows], flags[rows], model.learner.out_width))
        self._become(fresh)
        self.n_features_in_ = np.shape(X)[1]
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array([*map(str, X.columns)], object)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, in the rows' order. `classes` need not be named beforehand."""
        weighed = {} if sample_weight is None else {"weight": _WEIGHT}
        if not self.__sklearn_is_fitted__() and (weighed or classes is not None):
            self._become(self._prepared_for(y if classes is None else classes, **weighed))
        if weighed and not self._model.settings.weight:
            raise StateError("the first rows were learned with no sample_weight: give them one too")
        pieces = self._labelled(X := self._as_in_fit(X), y)
        if weighed:
            _weigh(pieces, X, sample_weight)
        self._run_many(pieces)
        return self

    @abstractmethod
    def predict(self, X: Any) -> np.ndarray: ...

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or the share of classes that are right."""
        predicted = self.predict(X)
        labels = np.asarray(y, predicted.dtype if predicted.dtype == object else None).reshape(
            predicted.shape
        )
        has_label = (labels == labels).reshape(len(labels), -1).all(axis=1)  # as in `fit`
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)[has_label]
        predicted, labels = predicted[has_label], labels[has_label]
        if self._family != "number":
            return float(np.average(predicted == labels, weights=sample_weight))
        centred = labels - np.average(labels, 0, sample_weight)
        left, whole = (np.average(d**2, 0, sample_weight) for d in (labels - predicted, centred))
        return float(np.mean(np.where(whole, 1 - left / np.where(whole, whole, 1), left == 0)))

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._model.vocabulary.tallies.samples)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        of_numbers = self._family == "number"
        return Tags(
            estimator_type="regressor" if of_numbers else "classifier",
            target_tags=TargetTags(required=True),
            regressor_tags=RegressorTags() if of_numbers else None,
            classifier_tags=None if of_numbers else ClassifierTags(),
            input_tags=InputTags(sparse=True, categorical=True, string=True, allow_nan=True),
        )

    def _prepared_for(self, labels: Any, **options: Any) -> Self:
        """A blank one with these options too, which are not among its parameters."""
        fresh = type(self)(**self.get_params() | options)
        fresh.options = self.options
        return fresh

    def _become(self, other: Self) -> None:
        """Attributes that are not ours stay, since a Pipeline leaves some here while it fits."""
        for name in "n_features_in_", "feature_names_in_", "_labels", "_keys":
            self.__dict__.pop(name, None)
        self.__dict__.update(other.__dict__)

    def _predicted(self, X: Any) -> dict[str, Any]:
        if not self.__sklearn_is_fitted__():
            raise StateError(f"this {type(self).__name__} has learned nothing yet: call fit first")
        return self.predict_dist_many(self._as_in_fit(X))

    def _as_in_fit(self, X: Any) -> Any:
        """To a stream a missing field is a missing value. In a table it is a mistake."""
        X, width = _plain(X), getattr(self, "n_features_in_", None)
        if width is not None:
            fitted = getattr(self, "feature_names_in_", _names(np.zeros((0, width))))
            if odd := sorted(set(fitted) ^ set(_names(X))):
                raise InputError(f"X must have the columns that fit had, and differs in {odd[:5]}")
        return X

    def _order(self, block: Block) -> Ints:
        settings = self._model.settings
        if settings.time:
            return np.argsort(block.heads["time"], kind="stable")
        if settings.half_life or settings.window:
            return np.arange(block.size)
        return np.random.RandomState(0).permutation(block.size)


def _plain(X: Any) -> Any:
    """Dense, and as an array if its columns are only numbered."""
    if hasattr(X, "columns") and not any(isinstance(name, str) for name in X.columns):
        return X.to_numpy()
    return X.toarray() if hasattr(X, "toarray") else X


def _names(X: Any) -> Sequence[str]:
    return [*map(str, X.columns)] if hasattr(X, "columns") else frames.numbered(np.shape(X)[-1])


def _weigh(pieces: Sequence[Samples], X: Any, given: Any) -> None:
    require_equal_length(X, column := frames.labels(given))
    if not ((column.numbers >= 0) & (column.numbers <= WEIGHT)).all():
        raise InputError(f"each sample_weight must be a number from 0 to {WEIGHT:g}")
    ends = np.cumsum([piece.block.size for piece in pieces], dtype=int)
    for piece, weights in zip(pieces, np.split(column.numbers, ends), strict=False):
        piece.block.heads["weight"] = weights
