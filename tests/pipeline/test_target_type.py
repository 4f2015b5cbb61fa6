"""The target's type follows the labels."""

from collections import Counter

import numpy as np
import pytest

from streamreg import limits
from streamreg.errors import SettingsError
from tests.support.pipeline import linear, run


def rare_ones(count, share=0.03):
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    y = random.random(count) < share * np.exp(x - 0.5)
    return [{"x": a, "y": int(b)} for a, b in zip(x.tolist(), y, strict=True)]


@pytest.mark.parametrize("age", [3, 500, 2000])
@pytest.mark.parametrize("stray", ["N", True, "oops"])
def test_a_label_of_another_type_is_one_bad_record(age, stray):
    records = linear(age + 50)
    result = run([*records[:age], {"a": 1, "y": stray}, *records[age:]], 300)
    assert list(result.reasons) == [age] and "is not a number" in result.reasons[age]
    assert result.means() == run(records).means()


@pytest.mark.parametrize("first", [True, "no", 0, 1, "oops"])
@pytest.mark.parametrize("batch", [1, 1000])
def test_the_first_label_decides_nothing(first, batch):
    records = linear(300)
    result = run([{"a": 0, "b": 0, "y": first}, *records], batch, restore_at=(1,))
    assert result.summary["rejected"] <= 1
    assert result.predictions[-1]["version"] >= 299 and "probability" not in result.predictions[-1]
    assert [p["mean"] for p in result.predictions[-50:]] == pytest.approx(
        [r["y"] for r in records[-50:]], abs=0.4
    )


def test_a_first_number_among_answers_costs_at_most_two_records():
    records = [r | {"y": r["y"] > 1} for r in linear(300)]
    result = run([{"a": 0, "y": 2.5}, *records])
    assert result.summary["rejected"] == 1 and result.summary["accuracy"] > 0.9
    assert "unlearned" in result.notices[0]


@pytest.mark.parametrize("keyed", [{}, {"key": "k"}])
@pytest.mark.parametrize(("no", "yes"), [(False, True), ("No", "Yes"), (0, 1)])
def test_answers_that_come_late_are_learned_as_if_the_type_had_been_named(no, yes, keyed):
    records = []
    for i, r in enumerate(table := linear(300)):
        records.append({"id": i, "k": i % 3, "a": r["a"], "b": r["b"]})
        records += [{"id": i - 40, "y": yes if table[i - 40]["y"] > 1 else no}] * (i >= 40)
    result = run(records, 7, (20, 60), id="id", **keyed)
    named = run(records, id="id", target_type="yes-no", **keyed)
    assert result.summary["learned"] == 260
    assert result.summary["log_loss"] == pytest.approx(named.summary["log_loss"], rel=0.05)


def test_zeros_and_ones_get_a_calibrated_probability_that_is_also_their_mean():
    records = rare_ones(20_000)
    result = run([*records, {"x": 0, "y": 7}, {"x": 0}], 5000)
    later, y = result.predictions[1000:-1], [r["y"] for r in records[1000:]]
    assert all(p["mean"] == p["probability"] for p in later)
    assert sum(p["probability"] for p in later) == pytest.approx(sum(y), rel=0.1)
    assert result.summary["log_loss"] < result.summary["baseline"]["log_loss"]
    assert list(result.reasons) == [20_000] and "probability" in result.predictions[-1]


@pytest.mark.parametrize("zeros", [5, 3000])
def test_amounts_after_any_run_of_zeros_are_all_learned(zeros):
    records = [r | {"y": 0} for r in linear(zeros)] + linear(3000, seed=1)
    result = run(records, 700, (zeros,))
    assert result.summary["rejected"] == 0
    assert result.summary["recent"]["mae"] < 0.15


def test_before_any_label_a_prediction_holds_the_fields_of_every_type():
    first, second = run([{"x": 1, "y": 2.5}, {"x": 1}]).predictions
    assert (first["mean"], first["std"], first["probability"]) == (0, None, 0.5)
    assert "probability" not in second


def test_a_declared_type_holds_from_the_first_record():
    records = rare_ones(100, 0.3)
    assert "probability" not in run(records, target_type="number").predictions[0]
    assert "mean" not in run(records, target_type="yes-no").predictions[0]
    with pytest.raises(SettingsError, match="bayes does not predict --target-type yes-no"):
        run(records, target_type="yes-no", model="bayes")
    with pytest.raises(SettingsError, match="nearest is 'number'"):
        run(records, target_type="numeric")


def test_a_count_is_never_negative_and_its_bounds_are_whole_and_hold():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    y = random.poisson(np.exp(x))
    records = [{"x": a, "y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    strays = [{"x": 0, "y": label} for label in (2.5, -1, "many")]
    result = run([*records, *strays], target_type="count")
    mean, lower, upper = (
        np.array([p[name] for p in result.predictions[100:]]) for name in ("mean", "lower", "upper")
    )
    assert (lower >= 0).all() and (lower <= mean).all() and (mean <= upper).all()
    assert not (lower % 1).any() and not (upper % 1).any()
    assert np.mean((lower <= y[100:]) & (y[100:] <= upper)) > 0.87
    assert np.abs(mean - np.exp(x[100:])).mean() < 0.35
    assert list(result.reasons) == [2000, 2001, 2002]
    assert all("is not a count" in reason for reason in result.reasons.values())


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["red", "Grün", "yes"], {}),
        (["no", "yes", "maybe"], {}),
        ([0, 1, 2], {"target_type": "classes"}),
        ([-1, 2.5, "other"], {"target_type": "classes"}),
    ],
    ids=str,
)
def test_classes_are_learned_under_their_own_names(names, options):
    records = [r | {"y": names[np.digitize(r["a"], [-0.5, 0.5])]} for r in linear(600)]
    result = run(records, 50, (100,), **options)
    later, labels = result.predictions[300:], [str(r["y"]) for r in records]
    assert result.summary["rejected"] <= ("maybe" in names)  # the first may be a stray
    assert np.mean([p["class"] == labels[p["offset"]] for p in later]) > 0.9
    for p in later:
        assert p["probabilities"].keys() == set(labels)
        assert sum(p["probabilities"].values()) == pytest.approx(1)
        assert p["class"] == max(p["probabilities"], key=p["probabilities"].get)


def test_a_class_may_come_at_any_age_and_the_scores_are_those_of_the_predictions():
    records = [
        r | {"y": "new" if i > 1500 and r["b"] > 0.5 else ["left", "right"][r["a"] > 0]}
        for i, r in enumerate(linear(2200))
    ]
    result, labels = run(records, target_type="classes"), [r["y"] for r in records]
    pairs = list(zip(result.predictions, labels, strict=True))[1:]
    has_new = ["new" in p["probabilities"] for p in result.predictions]
    assert has_new == [i > labels.index("new") for i in range(2200)]
    assert np.mean([p["class"] == y for p, y in pairs[-200:]]) > 0.9
    given = np.array([p["probabilities"].get(y, 0) for p, y in pairs])
    assert result.summary["log_loss"] == pytest.approx(-np.log(given.clip(1e-6)).mean())
    assert result.summary["accuracy"] == pytest.approx(np.mean([p["class"] == y for p, y in pairs]))
    assert result.summary["label_counts"] == Counter(labels)


def test_a_class_past_the_limit_is_one_bad_record(monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 3)
    result = run([{"x": i, "y": y} for i, y in enumerate("abcdaeb")], target_type="classes")
    assert list(result.reasons) == [3, 5]
    assert result.summary["label_counts"] == {"a": 2, "b": 2, "c": 1}
