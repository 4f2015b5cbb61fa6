"""Outputs and state depend on the records and their order alone."""

import numpy as np
import pytest

from streamreg import learners
from streamreg.configure import configure, configure_job
from streamreg.errors import StateError
from streamreg.pipeline.task import Task
from tests.support.learners import is_binary
from tests.support.pipeline import everything, linear, messy, run

JOINED = {"id": "id", "time": "t", "expire_after": "1h"}


@pytest.mark.parametrize("model", learners.MODELS)
@pytest.mark.parametrize("keyed", [{}, {"key": "shop"}], ids=["one", "keyed"])
def test_batching_and_restoring_change_no_byte(model, keyed):
    records, options = messy(200, binary=is_binary(model)), {"model": model, **JOINED, **keyed}
    options |= {"hash_bits": 12} if model == "sparse-bpm" else {}
    whole = everything(run(records, batch=500, **options))
    assert whole[4]["learned"] > 100 and whole[4]["rejected"] > 0
    assert everything(run(records, batch=1, **options)) == whole
    assert everything(run(records, batch=7, restore_at=(0, 1, 77), **options))[:6] == whole[:6]


@pytest.mark.parametrize("model", ["auto", "adaptive", "bayes", "adaptive-bpm"])
def test_a_key_that_goes_cold_and_returns_has_lost_nothing(model):
    records, options = messy(300, 1, is_binary(model)), {"model": model, "key": "shop", **JOINED}
    cramped = run(records, max_keys=2, **options)
    assert sum(name.startswith("key/") for name in cramped.task.store) > 2
    assert everything(cramped)[:6] == everything(run(records, **options))[:6]


@pytest.mark.parametrize("delay", ["5", "10m"])
def test_a_delay_survives_batching_and_restoring(delay):
    records = [record | {"t": 60 * i} for i, record in enumerate(linear(150))]
    options = {"model": "bayes", "time": "t", "delay": delay}
    assert everything(run(records, 7, (1, 77), **options)) == everything(run(records, **options))


@pytest.mark.parametrize("model", learners.MODELS)
def test_a_prediction_changes_nothing_and_never_sees_its_own_label(model):
    records = [r | {"y": r["y"] > 1} if is_binary(model) else r for r in linear(60)]
    asked_first = [row for r in records for row in ({"a": r["a"], "b": r["b"]}, r)]
    plain, asking = run(records, model=model), run(asked_first, model=model)

    def numbers(predictions):
        return [{k: v for k, v in p.items() if k != "offset"} for p in predictions]

    assert numbers(asking.predictions[::2]) == numbers(plain.predictions)
    assert numbers(asking.predictions[1::2]) == numbers(plain.predictions)


def test_the_order_of_fields_in_a_record_does_not_matter():
    records = linear(50)
    assert run([dict(reversed(r.items())) for r in records]).lines == run(records).lines


@pytest.mark.parametrize(
    ("made", "given"),
    [
        ({"ignore": "a,b"}, {"ignore": "b,a"}),
        ({"basis": ["poly:a:2", "poly:b:2"]}, {"basis": ["poly:b:2", "poly:a:2"]}),
        ({}, {"level": 0.9, "model": "auto", "target_type": "number"}),
        ({"id": "i", "max_waiting": 5}, {"id": "i", "max_waiting": 7}),
        ({"id": "i", "time": "t"}, {"id": "i", "time": "t", "expire_after": "1h"}),
    ],
)
def test_a_state_accepts_the_same_model_options_however_written_and_any_limits(made, given):
    task = run(linear(5), **made).task
    task.checkpoint()
    settings, runtime = configure_job(target="y", **given)
    resumed = Task(settings, task.store, runtime)
    assert (resumed.summary(), resumed.runtime) == (task.summary(), runtime)


def test_a_state_refuses_other_settings_by_name():
    task = run(linear(5), model="bayes", alpha=2).task
    task.checkpoint()
    with pytest.raises(StateError, match=r"made with --alpha 2.0, not --alpha 3.0"):
        Task(configure(target="y", model="bayes", alpha=3), task.store)


def test_scores_are_those_of_the_predictions():
    records = linear(300)
    result = run(records)
    y, mean = np.array([r["y"] for r in records]), np.array(result.means()[1:])
    naive, y = np.cumsum(y)[:-1] / np.arange(1, len(y)), y[1:]  # the first is the warm-up
    pairs = zip(result.predictions[1:], y, strict=True)
    covered = [p["lower"] <= t <= p["upper"] for p, t in pairs if p["lower"] is not None]
    assert result.summary["mae"] == pytest.approx(np.abs(y - mean).mean())
    assert result.summary["rmse"] == pytest.approx(np.sqrt(((y - mean) ** 2).mean()))
    assert result.summary["baseline"]["mae"] == pytest.approx(np.abs(y - naive).mean())
    assert result.summary["coverage"] == pytest.approx(np.mean(covered))
    assert [p["version"] for p in result.predictions] == list(range(300))


def test_yes_no_scores_are_those_of_the_predictions():
    records = [r | {"y": r["y"] > 1} for r in linear(300)]
    result = run(records)
    y = np.array([r["y"] for r in records])
    p = np.array([prediction["probability"] for prediction in result.predictions])
    assert (result.summary["model"], p[0]) == ("auto", 0.5)
    y, p = y[1:], p[1:]
    assert result.summary["log_loss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean())
    assert result.summary["accuracy"] == pytest.approx(np.mean((p >= 0.5) == y))
