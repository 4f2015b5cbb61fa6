import numpy as np
import pytest

from tests.support.pipeline import linear, published, run


def opposed(count):
    x = np.random.default_rng(0).normal(size=count).tolist()
    return [{"k": "AB"[i % 2], "x": v, "y": (2, -2)[i % 2] * v} for i, v in enumerate(x)]


@pytest.mark.parametrize("model", ["ols", "ridge", "bayes", "lms", "lwr"])
def test_an_exact_model_per_key_equals_that_model_on_the_keys_own_rows(model):
    records = [
        r | {"k": i % 3, "a": None if i % 7 == 6 else r["a"]} for i, r in enumerate(linear(90))
    ]
    keyed = run(records, key="k", model=model)
    for k in range(3):
        assert keyed.means()[k::3] == run(records[k::3], ignore="k", model=model).means()


@pytest.mark.parametrize(("model", "error"), [("adaptive", 0.1), ("auto", 0.3)])
def test_a_new_key_starts_from_the_others_with_a_wide_interval(model, error):
    result = run([*opposed(600), *({"k": k, "x": 1} for k in "ABC")], key="k", model=model)
    a, b, c = result.predictions[-3:]
    assert (a["mean"], b["mean"]) == pytest.approx((2, -2), abs=error)
    assert (c["key"], c["version"]) == ("C", 0)
    assert abs(c["mean"]) <= 2.1 and c["upper"] - c["lower"] > 3 * (a["upper"] - a["lower"])


def test_a_checkpoint_writes_only_the_keys_that_changed():
    records = [{"k": i, "x": 1, "y": 1} for i in range(50)]
    result = run([*records, {"k": 3, "x": 2, "y": 1}, {"k": 4, "x": 1}], restore_at=(50,), key="k")
    assert sum(name.startswith("key/") for name in result.task.checkpoint()) == 1


def test_weights_that_have_waited_longest_go_first_even_after_a_restore():
    records = [{"k": k, "x": 1, "y": 1} for k in "cabca"] + [{"k": "d", "x": 1}]
    task = run(records, restore_at=(5,), max_keys=1, key="k", model="lms").task
    assert [(w["key"], w["version"]) for w in published(task, 2)] == [("c", 2), ("a", 2)]
    assert [w["key"] for w in published(task)] == ["b"]


def test_models_that_outgrow_the_memory_limit_go_to_the_store_whole(monkeypatch):
    records = [{"k": i % 20, "c": f"v{i // 10}", "y": i % 7} for i in range(300)]
    roomy = run(records, key="k", model="ridge")
    monkeypatch.setattr("streamreg.limits.LIVE_MODEL_BYTES", 30_000)
    cramped = run(records, key="k", model="ridge")
    assert cramped.task.model.keys.live_bytes <= 30_000
    assert cramped.lines == roomy.lines


def test_a_record_without_its_key_is_rejected():
    result = run([{"x": 1, "y": 1}, {"k": "k" * 2000, "x": 1}], key="k")
    assert "has no 'k'" in result.reasons[0] and "1024 bytes" in result.reasons[1]


def test_a_key_that_is_only_predicted_leaves_no_model():
    task = run([{"k": "a", "x": 1, "y": 1}, *({"k": i, "x": 1} for i in range(50))], key="k").task
    assert sum(name.startswith("key/") for name in task.checkpoint()) == 1


def test_a_waiting_record_keeps_the_spellings_of_its_key_its_fields_and_its_values():
    records = [{"id": i, "k": k, "größe": 1.5, "c": f"é{i}"} for i, k in enumerate([7, "8"])]
    labels = [{"id": i, "y": 2.5} for i in range(2)]
    weights = run(records + labels, 1, (2,), id="id", key="k", model="ridge").weights()
    assert list(weights) == [7, "8"]
    assert list(weights["8"]["weights"]) == ["intercept", "größe", "c=é0", "c=é1"]


@pytest.mark.parametrize("model", ["auto", "adaptive", "bayes", "lwr"])
def test_many_keys_with_growing_categories_stay_within_the_memory_limit(model, monkeypatch):
    monkeypatch.setattr("streamreg.limits.LIVE_MODEL_BYTES", 4 << 20)
    values = np.random.default_rng(0).integers([200, 30, 20], size=(400, 3)).tolist()
    records = [{"k": k, "a": f"a{a}", "b": f"b{b}", "y": a + b} for k, a, b in values]
    result = run(records, key="k", model=model)
    assert result.summary["learned"] == 400
    assert result.task.model.keys.live_bytes <= 4 << 20
