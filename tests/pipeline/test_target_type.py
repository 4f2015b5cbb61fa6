"""The target's type follows the labels."""

import numpy as np
import pytest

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
    assert result.summary["model"] == "adaptive" and result.summary["rejected"] <= 1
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
def test_answers_that_come_late_are_learned_as_if_the_model_had_been_named(no, yes, keyed):
    records = []
    for i, r in enumerate(table := linear(300)):
        records.append({"id": i, "k": i % 3, "a": r["a"], "b": r["b"]})
        records += [{"id": i - 40, "y": yes if table[i - 40]["y"] > 1 else no}] * (i >= 40)
    result = run(records, 7, (20, 60), id="id", **keyed)
    named = run(records, id="id", model="adaptive-bpm", **keyed)
    assert (result.summary["model"], result.summary["learned"]) == ("adaptive-bpm", 260)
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
    assert (result.summary["model"], result.summary["rejected"]) == ("adaptive", 0)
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
