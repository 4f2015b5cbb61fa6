"""Unbiased totals, coverage and recovery, over many distributions of labels and kinds of fault."""

import numpy as np
import pytest

import streamreg
from streamreg.configure import configure
from streamreg.estimators import Regressor
from streamreg.model.model import Model
from streamreg.state.file import read_state
from tests.support.data import data_file
from tests.support.pipeline import linear, read_lines, run
from tests.support.streams import coverage, mae, predicted

MODELS = ["adaptive", "auto"]
LABELS = {
    "normal": lambda r, a: 30 + 5 * a + 2 * r.normal(size=len(a)),
    "mostly zero": lambda r, a: (r.random(len(a)) < 0.1) * r.exponential(100, len(a)),
    "rare counts": lambda r, a: r.poisson(0.05 * np.exp(a)).astype(float),
    "lognormal": lambda r, a: np.exp(0.5 * a + r.normal(size=len(a))),
    "pareto": lambda r, a: 1 + r.pareto(2.2, len(a)),
    "tied": lambda r, a: np.clip(np.round(4 + a + r.normal(size=len(a))), 1, 5),
}


def stream(labels, seed, rows=20_000):
    x = (random := np.random.default_rng(seed)).normal(size=(rows, 3))
    return x, LABELS[labels](random, x[:, 0]), random


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("keys", [0, 20, 2000])
@pytest.mark.parametrize("labels", LABELS)
def test_the_means_add_up_to_the_labels_and_the_intervals_hold(model, labels, keys):
    x, y, random = stream(labels, keys)
    out = predicted(x, y, model=model, keys=keys and random.integers(keys, size=len(y)))
    assert out["mean"].sum() == pytest.approx(y.sum(), rel=0.05)
    tied = labels in ("mostly zero", "rare counts", "tied")
    assert 0.88 <= coverage(out, y) <= (0.99 if tied else 0.92)
    assert out["mean"].min() >= 0 and np.nanmin(out["lower"]) >= 0


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("side", [1, -1])
def test_intervals_are_as_skewed_as_the_errors(model, side):
    x, _, random = stream("normal", 0)
    y = x[:, 0] + side * random.exponential(size=len(x))
    out = predicted(x, y, model=model)[2000:]
    for missed in y[2000:] < out["lower"], y[2000:] > out["upper"]:
        assert missed.mean() == pytest.approx(0.05, abs=0.01)


# The rows that are spoilt, those that recovery may take, and what becomes of their x and y.
FAULTS = {
    "stuck": (30_000, 2000, lambda x, y, r: (x, 21.5)),
    "nearly stuck": (10_000, 2000, lambda x, y, r: (x, 21.5 + 1e-6 * r.normal(size=len(y)))),
    "an hour in seconds": (60, 500, lambda x, y, r: (x, 60 * y)),
    "an hour in hours": (60, 500, lambda x, y, r: (x, y / 60)),
    "days in seconds": (3000, 4000, lambda x, y, r: (x, 60 * y)),
    "negated": (150, 500, lambda x, y, r: (x, -y)),
    "one absurd label": (1, 1, lambda x, y, r: (x, 1e12)),
    "a wild feature": (40, 500, lambda x, y, r: (x + np.array([1e9, 0, 0]), y)),
    "wild for long": (1000, 1000, lambda x, y, r: (x * [0, 1, 1] + [1e9, 0, 0], y)),
    "a stuck feature": (3000, 1000, lambda x, y, r: (x * [0, 1, 1], y)),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("keys", [0, 5])
@pytest.mark.parametrize("labels", ["normal", "lognormal", "tied"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_clean_data_bring_it_back(model, fault, labels, keys):
    length, allowed, spoil = FAULTS[fault]
    x, y, random = stream(labels, len(fault), 5000 + length + allowed + 1500)
    options = {"model": model, "keys": keys and random.integers(keys, size=len(y))}
    clean, bad = predicted(x, y, **options)[-1500:], np.s_[5000 : 5000 + length]
    x[bad], y[bad] = spoil(x[bad], y[bad], random)
    out, y = predicted(x, y, **options)[-1500:], y[-1500:]
    assert mae(out, y) < 1.1 * mae(clean, y)
    assert coverage(out, y) == pytest.approx(coverage(clean, y), abs=0.05)


@pytest.mark.parametrize("model", MODELS)
def test_a_change_of_unit_that_lasts_is_followed(model):
    x, y, _ = stream("normal", 0, 8000)
    y[5000:] *= 60
    assert mae(predicted(x, y, model=model)[-2000:], y[-2000:]) < 1.1 * 60 * 2 * 0.8


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("wild", [1e3, -1e9])
def test_a_wild_feature_gets_an_answer_near_the_labels_with_a_wide_interval(model, wild):
    x, y, _ = stream("normal", 0, 3000)
    (estimator := Regressor(model)).learn_many(x, y)
    usual, odd = (estimator.predict_dist_one({"x0": v, "x1": 0, "x2": 0}) for v in (0, wild))
    assert y.min() < odd["mean"] < y.max() and odd["std"] > 3 * usual["std"]


@pytest.mark.parametrize("model", MODELS)
def test_a_steady_trend_is_still_extrapolated(model):
    t = np.arange(3000.0)
    (estimator := Regressor(model)).learn_many(
        t[:, None], 2 * t + np.random.default_rng(0).normal(size=3000)
    )
    assert estimator.predict_one({"x0": 6000}) == pytest.approx(12_000, rel=0.02)


@pytest.mark.data
@pytest.mark.parametrize("model", MODELS)
def test_a_cloudburst_of_ten_metres_stops_no_traffic(model, tmp_path):
    streamreg.replay(
        data_file("suite/metro_traffic.csv.gz"), tmp_path, target="y", time="time", model=model
    )
    means = [p["mean"] for p in read_lines(tmp_path / "predictions.jsonl")]
    assert min(means) >= 0 and max(means) < 2 * 7280


@pytest.mark.parametrize("model", MODELS)
def test_young_keys_of_very_different_sizes(model):
    random = np.random.default_rng(0)
    keys, x = random.permutation(np.repeat(np.arange(4000), 5)), random.normal(size=(20_000, 2))
    scale = 10 ** random.uniform(0, 3, 4000)[keys]
    y = scale * (5 + x[:, 0] + 0.5 * random.normal(size=len(x)))
    out, sums, counts, naive = predicted(x, y, model=model, keys=keys), *np.zeros((2, 4000)), []
    for key, label in zip(keys, y, strict=True):
        naive.append(sums[key] / max(counts[key], 1))
        sums[key], counts[key] = sums[key] + label, counts[key] + 1
    assert np.mean((out["mean"] - y) ** 2) < np.mean((naive - y) ** 2)
    assert coverage(out[scale > 100], y[scale > 100]) >= 0.85


@pytest.mark.parametrize("model", [*MODELS, "adaptive-bpm"])
def test_labels_that_all_come_at_once_teach_as_much_as_those_in_time(model):
    rows = [r | {"id": i, "k": i % 20} for i, r in enumerate(linear(6000))]
    rows = [r | {"y": r["y"] + (r["k"] - 10) * r["b"]} for r in rows]
    rows = [r | {"y": r["y"] > 1} for r in rows] if model == "adaptive-bpm" else rows
    asked = [{name: r[name] for name in r if name != "y"} for r in rows]
    late = asked[:5000] + [{"id": r["id"], "y": r["y"]} for r in rows[:5000]]
    output = "probability" if model == "adaptive-bpm" else "mean"

    def error(past):
        predictions = run(past + asked[5000:], id="id", key="k", model=model).predictions[-1000:]
        return np.mean(
            [abs(p[output] - r["y"]) for p, r in zip(predictions, rows[5000:], strict=True)]
        )

    assert error(late) < 1.05 * error(rows[:5000])


@pytest.mark.data
def test_the_covariance_the_draws_and_the_band_agree(tmp_path):
    options = {"target": "y", "features": "time", "key": "diet", "model": "adaptive"}
    streamreg.replay(data_file("streams/chick.csv"), tmp_path, **options)
    read_state(tmp_path, store := {})
    model, random = Model.open(store), np.random.default_rng(0)
    assert model.settings == configure(**options)
    for message in {m["key"]: m for m in read_lines(tmp_path / "weights.jsonl")}.values():
        records = [{"diet": message["key"], "time": time} for time in (0, 10, 21)]
        draws = np.array([model.draw(records, random)[:, 0] for _ in range(200)])
        for record, drawn in zip(records, draws.T, strict=True):
            phi, band = np.array([1, record["time"]]), model.predict(record)
            published = np.sqrt(phi @ message["covariance"] @ phi)
            assert drawn.std() == pytest.approx(published, rel=0.2) and published <= band["std"]
