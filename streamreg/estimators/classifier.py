"""The estimator of yes/no and of classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from river import base
from river.utils import dataframe

from streamreg import learners
from streamreg.compiled import Floats
from streamreg.data import frames
from streamreg.data.batch import Record
from streamreg.errors import InputError
from streamreg.estimators.online import TARGET, like, require_equal_length
from streamreg.estimators.scikit import Scikit
from streamreg.model import labelling
from streamreg.model.samples import Samples
from streamreg.targets import SETTLED, Classes, Undecided, YesNo
from streamreg.targets.labels import (
    BLANK,
    MINUS_ONE,
    NAUGHT,
    NONE,
    WORD,
    ZERO,
    coded,
    kind_of,
    read_column,
)


class _Label(NamedTuple):
    answer: float
    number: int  # of its class
    code: int


class Classifier(Scikit, base.Classifier):
    """A model of yes/no or of classes. The parameters are the command line's options.

    Labels that all read as yes or no are predicted as False and True, and others as themselves.

    >>> classifier = Classifier()
    >>> for legs, animal in [(2, "bird"), (4, "cat"), (4, "cat")] * 10:
    ...     classifier.learn_one({"legs": legs}, animal)
    >>> classifier.predict_one({"legs": 4}), classifier.predict_one({"legs": 2})
    ('cat', 'bird')
    """

    _family = "yes-no"
    _labels: Mapping[Any, _Label] = {}  # the caller's own, in the order in which they came

    @property
    def _multiclass(self) -> bool:
        return self.model == learners.DEFAULT

    def learn_one(self, x: Record, y: Any) -> None:
        label = self._label(y)
        target = label.number if self._model.target.has_classes else label.answer
        self._model.learn(x, (target,), label.code)

    def predict_proba_one(self, x: Record, **_: Any) -> dict[Any, float]:
        if (family := self._model.target.family) == "classes":
            by_name = self._model.predict(x)["probabilities"]
            return dict(zip(self._classes(), by_name.values(), strict=False))
        probability = self._model.predict_point(x) if family == "yes-no" else 0.5
        return {False: 1 - probability, True: probability}

    def predict_proba_many(self, X: Any) -> Any:
        """For a data frame, one like it with a column for each class, as in River.

        For an array, a column for each class in the order in which they came; or for yes/no, just
        the probability of true.
        """
        found = self.predict_dist_many(X)
        if self._model.target.has_classes:
            plain = found["probabilities"]
            by_class = dict(zip(self._classes(), plain.T, strict=False))
        else:
            by_class = {False: 1 - (plain := found["probability"]), True: plain}
        if not hasattr(X, "columns"):
            return plain
        return dataframe.to_native_frame(by_class, like=dataframe.into_frame(X))

    def predict_many(self, X: Any) -> Any:
        found = self.predict_dist_many(X)
        return like(X, found["class"] if "class" in found else found["probability"] > 0.5)

    @property
    def classes_(self) -> np.ndarray:
        """The caller's own labels, sorted, as the columns of `predict_proba` are."""
        if not (own := self._classes()):
            raise AttributeError("there are no classes_ before the first label")
        if len({isinstance(label, str) for label in own}) > 1:
            return np.array(sorted(own, key=str), object)
        return np.array(sorted(own))

    def predict_proba(self, X: Any) -> Floats:
        found, labels = self._predicted(X), [self._labels[own] for own in self.classes_.tolist()]
        if self._model.target.has_classes:
            table = found["probabilities"][:, [label.number for label in labels]]
        else:
            yes = found["probability"]
            table = np.column_stack([yes if label.answer else 1 - yes for label in labels])
        return table / table.sum(axis=1, keepdims=True)  # there may be one answer, or two spellings

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _prepared_for(self, labels: Any, **options: Any) -> Self:
        """In a table, each distinct word is a class, even one such as NA."""
        names = (column := frames.labels(labels)).names()
        kinds, values = read_column(column)[0], np.asarray(labels, object).ravel()
        firsts = [row for row in names.arg_unique().to_list() if kinds[row] != NONE]
        are_classes = len(firsts) > 2 or (kinds[firsts] >= BLANK).any()
        if self._multiclass and are_classes and not self.options.get("target_type"):
            options["target_type"] = "classes"
        fresh = super()._prepared_for(labels, **options)
        for row in firsts:
            fresh._label(values[row])
        return fresh

    def _labelled(self, X: Any, y: Any) -> list[Samples]:
        require_equal_length(X, column := frames.labels(y))
        names, values = column.names(), np.asarray(y, object).ravel()
        read, kinds = self._read_many(X, []), read_column(column)[0]
        are_classes = self._model.target.has_classes or WORD in kinds
        rows = np.flatnonzero((kinds != NONE) & ((kinds < BLANK) | are_classes))
        firsts = rows[names.gather(rows).arg_unique().to_numpy()].tolist()
        firsts.sort(key=lambda row: kinds[row] >= BLANK)  # the others show the type
        found = {names[row]: self._label(values[row]) for row in firsts}
        answers, codes = np.zeros((len(X), 1)), np.full(len(X), NONE)
        if found:
            places = names.gather(rows).cast(pl.Enum(list(found))).to_physical().to_numpy()
            answers[rows, 0], _, codes[rows] = np.array(list(found.values()))[places].T
        # The rows were read first, so that a bad one changes nothing. Classes may have come since.
        width, start = self._model.learner.out_width, 0
        pieces = [samples._replace(out=np.zeros((samples.size, width))) for samples in read]
        for samples in pieces:
            own, start = slice(start, start + samples.size), start + samples.size
            labelling.give(self._model, samples, answers[own], codes[own])
        return pieces

    def _outputs(self, pieces: Any) -> dict[str, Any]:
        found = super()._outputs(pieces)
        if not self._model.target.has_classes:
            return found
        numbers = np.nan_to_num(found["class"], nan=-1).astype(np.int64)
        classes = np.array([*self._classes(), None], object)[numbers]
        return {"class": classes, "probabilities": np.column_stack([found["probabilities"]])}

    def _classes(self) -> list[Any]:
        return list({label.number: own for own, label in self._labels.items()}.values())

    def _label(self, y: Any) -> _Label:
        try:
            return self._labels[y]
        except KeyError:
            self._labels = {**self._labels, y: self._admit(y)}
        except TypeError:
            raise InputError(f"the label {y!r} is not a single value") from None
        return self._labels[y]

    def _admit(self, y: Any) -> _Label:
        """A new label may show the type: 0 and 1 are no and yes until a third class comes."""
        (kind,), (number,) = read_column(column := frames.labels([y]))
        target, warm_up = self._model.target, self._model.warm_up
        is_young = not warm_up.declared and warm_up.labels < SETTLED
        if kind >= BLANK:
            is_first = kind == NAUGHT and isinstance(target, Undecided)
            kind = WORD if target.has_classes or is_first else NONE
        if kind == NONE:
            raise InputError(f"the label {y!r} is missing")
        kinds = {kind, *(kind_of(label.code) for label in self._labels.values())}
        is_answer = kind in YesNo.takes and not (is_young and kinds >= {ZERO, MINUS_ONE})
        if isinstance(target, Undecided):
            if isinstance(y, bool | np.bool_) or not is_answer:
                self._begin([TARGET], "yes-no" if is_answer else "classes")
            else:
                warm_up.change_type(YesNo)
        elif not is_answer and is_young and target.family == "yes-no":
            warm_up.change_type(Classes)
        if not (is_answer or self._model.target.has_classes):
            advice = ": for several classes, give target_type='classes'" * self._multiclass
            raise InputError(f"the label {y!r} is not {self._model.target.expected}{advice}")
        if (place := labelling.class_number(self._model, column.names()[0])) < 0:
            raise InputError(f"the label {y!r} is not {Classes.expected}")
        return _Label(float(number == 1), place, coded(int(kind), place))
