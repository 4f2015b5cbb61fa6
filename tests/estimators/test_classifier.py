"""The default Classifier takes any labels, and answers in them."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

from streamreg.errors import InputError
from streamreg.estimators import Classifier, MultiTargetRegressor, Regressor

LABELS = {
    "words": ["cat", "dog", "Vögel"],
    "digits": list(range(10)),
    "signs": [-1, 0, 1],
    "bools": [False, True],
    "zero and one": [0, 1],
    "answers": ["no", "yes"],
    "answers and more": ["no", "yes", "maybe"],
}
ANSWERS = {"no": False, "yes": True}
each_kind = pytest.mark.parametrize("names", LABELS.values(), ids=LABELS)


def clusters(names, count=400):
    """Points around a circle. Each class comes first in the order given."""
    random = np.random.default_rng(0)
    places = np.r_[np.arange(len(names)), random.integers(len(names), size=count - len(names))]
    angles = 2 * np.pi * places / len(names)
    X = np.c_[np.cos(angles), np.sin(angles)] + random.normal(0, 0.05, (count, 2))
    return [{"a": a, "b": b} for a, b in X.tolist()], [names[place] for place in places]


def taught(rows, labels, model=None):
    model = model or Classifier()
    for row, label in zip(rows, labels, strict=True):
        model.learn_one(row, label)
    return model


@each_kind
@pytest.mark.parametrize("order", [1, -1])
def test_it_answers_in_the_callers_labels(names, order):
    rows, labels = clusters(names[::order])
    model = taught(rows[:300], labels[:300])
    if len(names) == 2:
        labels = [bool(ANSWERS.get(label, label)) for label in labels]
    said = [model.predict_one(row) for row in rows[300:]]
    assert np.mean([a == b for a, b in zip(said, labels[300:], strict=True)]) > 0.95
    assert {type(label) for label in said} == {type(labels[0])}
    probabilities = model.predict_proba_one(rows[0])
    assert probabilities.keys() == set(labels) and sum(probabilities.values()) == pytest.approx(1)
    assert model.predict_many(frame := pd.DataFrame(rows[300:])).tolist() == said
    assert model.predict_proba_many(frame).to_dict("records") == [
        model.predict_proba_one(row) for row in rows[300:]
    ]


@each_kind
@pytest.mark.parametrize("batch", [1, 7, 200])
@pytest.mark.slow
def test_learning_many_equals_learning_one_by_one(names, batch):
    (rows, labels), many = clusters(names, 200), Classifier()
    for start in range(0, 200, batch):
        many.learn_many(pd.DataFrame(rows[start : start + batch]), labels[start : start + batch])
    one = taught(rows, labels)
    assert list(map(many.predict_proba_one, rows)) == list(map(one.predict_proba_one, rows))


@each_kind
@pytest.mark.parametrize("age", [0, 1, 2, 62])
@pytest.mark.slow
def test_a_pickled_copy_goes_on_as_the_original(names, age):
    rows, labels = clusters(names, 150)
    copy = pickle.loads(pickle.dumps(taught(rows[:age], labels[:age])))
    copy, original = taught(rows[age:], labels[age:], copy), taught(rows, labels)
    assert list(map(copy.predict_proba_one, rows)) == list(map(original.predict_proba_one, rows))


def test_a_new_class_is_learned_at_any_age():
    rows, labels = clusters(["a", "b", "c"], 2400)
    early = [i for i in range(2000) if labels[i] != "c"]
    model = taught([rows[i] for i in early], [labels[i] for i in early])
    assert model.predict_proba_one(rows[2]).keys() == {"a", "b"}
    assert taught(rows[2000:], labels[2000:], model).predict_one(rows[2]) == "c"


@pytest.mark.parametrize("label", [None, math.nan, ["a"]], ids=str)
@pytest.mark.parametrize("names", [["a", "b"], [False, True]], ids=str)
def test_a_label_that_is_none_raises_and_changes_nothing(names, label):
    before = pickle.dumps(model := taught(*clusters(names, 20)))
    with pytest.raises(InputError, match="the label"):
        model.learn_one({"a": 1}, label)
    assert pickle.dumps(model) == before


def test_a_bad_row_among_many_brings_no_class():
    before = pickle.dumps(model := taught(*clusters([0, 1], 20)))
    with pytest.raises(InputError, match="in row 1"):
        model.learn_many(pd.DataFrame({"a": [1, math.inf]}), [2, 3])
    assert pickle.dumps(model) == before


def test_each_estimator_explains_its_own_answer():
    rows, labels = clusters(["a", "b", "c"])
    row, numbers = rows[0], [3 * row["a"] for row in rows]
    model = taught(rows, numbers, Regressor())
    assert sum((found := model.explain(row)).values()) == pytest.approx(model.predict_one(row))
    assert abs(found["a"]) > 10 * abs(found["b"])
    model = taught(rows, [{"a": y, "minus": -y} for y in numbers], MultiTargetRegressor())
    totals = {target: sum(own.values()) for target, own in model.explain(row).items()}
    assert totals == pytest.approx(model.predict_one(row))
    p = (model := taught(rows, labels)).predict_proba_one(row)["a"]
    assert sum(model.explain(row).values()) == pytest.approx(math.log(p))
    p = (model := taught(rows, [y == "a" for y in labels])).predict_proba_one(row)[True]
    assert sum(model.explain(row).values()) == pytest.approx(math.log(p / (1 - p)))
