"""Each field's contribution to a prediction."""

import math
from functools import cache

import numpy as np
import pytest

from streamreg.model import saving
from tests.support.pipeline import TARGETS, curved, features_of, linear, run


@cache
def model_of(kind):
    return run(curved(1500, kind), time="t", key="shop", **TARGETS[kind]).task.model


def asked(kind, count):
    return [features_of(record) for record in curved(1500 + count, kind)[1500:]]


def score(prediction):
    if "probabilities" in prediction:
        return math.log(max(prediction["probabilities"].values()))
    if "probability" in prediction:
        return math.log(prediction["probability"] / (1 - prediction["probability"]))
    return prediction["mean"]


@pytest.mark.parametrize("kind", TARGETS)
def test_contributions_add_up_to_the_prediction_and_change_nothing(kind):
    model, (first, *others) = model_of(kind), asked(kind, 4)
    odd = [{"a": None}, {"colour": "new"}, {"shop": "new"}, {"new": 1}, {"b": "oops"}]
    before = saving.whole(model)
    for record in [*others, *(first | change for change in odd), {"shop": "s1", "t": first["t"]}]:
        found = model.explain(record)
        if kind == "several":
            total = {target: sum(own.values()) for target, own in found.items()}
        else:
            total = sum(found.values())
        assert total == pytest.approx(score(model.predict(record)), abs=1e-9)
    assert saving.whole(model) == before


@pytest.mark.parametrize("kind", ["number", "yes-no", "classes"])
def test_the_fields_that_make_the_label_get_the_credit(kind):
    found = [model_of(kind).explain(record) for record in asked(kind, 40)]
    size = {name: np.mean([abs(own[name]) for own in found]) for name in found[0]}
    assert size.keys() == {"(base)", "a", "b", "noise", "colour", "shop", "t"}
    assert min(size["a"], size["b"]) > 3 * size["noise"]
    assert min(size["shop"], size["colour"]) > size["noise"]


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_on_a_line_a_contribution_is_the_slope_times_the_distance_from_the_mean(model):
    records = [r | {"a": r["a"] + 10} for r in linear(2000)]
    found = run(records, model=model).task.model.explain({"a": 11.5, "b": 1})
    assert found == pytest.approx({"(base)": 1, "a": 3, "b": -1}, abs=0.15)
    assert list(found) == ["(base)", "a", "b"]
