"""`--quantiles`, against the share of labels that fall below each, and against closed forms."""

import json
from statistics import NormalDist

import numpy as np
import pytest

from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.estimators import Regressor
from tests.support.command import streamreg
from tests.support.pipeline import linear, read_lines, run, write_lines

LEVELS = 0.05, 0.25, 0.5, 0.75, 0.99


@pytest.mark.parametrize("model", ["adaptive", "auto"])
@pytest.mark.parametrize("side", [1, -1])
def test_each_has_its_share_of_skewed_labels_below_it(model, side):
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 2))
    y = 3 * x[:, 0] + side * np.exp(x[:, 1] / 2) * (random.exponential(size=len(x)) - 1)
    said = Regressor(model, quantiles=LEVELS).learn_many(x, y)["quantiles"]
    quantiles, y = np.array([*said.values()])[:, 2000:], y[2000:]
    assert list(said) == ["0.05", "0.25", "0.5", "0.75", "0.99"]
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert (y < quantiles).mean(axis=1) == pytest.approx(LEVELS, abs=0.01)
    for part in x[2000:, 1] < -0.5, x[2000:, 1] > 0.5:
        assert (y < quantiles)[:, part].mean(axis=1) == pytest.approx(LEVELS, abs=0.06)


def test_those_of_bayes_are_its_normal_distribution_s():
    last = run(linear(50), model="bayes", quantiles="0.9, 0.1").predictions[-1]
    normal = NormalDist(last["mean"], last["std"])
    assert last["quantiles"] == pytest.approx({str(p): normal.inv_cdf(p) for p in (0.1, 0.9)})


@pytest.mark.parametrize("model", ["adaptive", "auto", "bayes"])
def test_a_single_record_gets_what_a_batch_does_and_the_rest_is_unchanged(model):
    records = linear(200)
    estimator = Regressor(model, quantiles=[0.1, 0.9])
    plain = run(records, model=model, target_type="number").predictions
    batch = run(records, model=model, target_type="number", quantiles=[0.1, 0.9]).predictions
    for record, expected, without in zip(records, batch, plain, strict=True):
        features = {name: value for name, value in record.items() if name != "y"}
        assert estimator.predict_dist_one(features)["quantiles"] == expected.pop("quantiles")
        assert expected == without
        estimator.learn_one(features, record["y"])


@pytest.mark.parametrize("model", ["adaptive", "auto", "bayes"])
@pytest.mark.parametrize("key", [None, "k"])
def test_several_targets_each_have_their_own(model, key):
    records = [r | {"z": 1000 - r["y"], "k": i % 3} for i, r in enumerate(linear(400))]
    last = run(records, model=model, target="y,z", key=key, quantiles="0.2,0.8").predictions[-1]
    for target in "yz":
        low, high = (last["quantiles"][level][target] for level in ("0.2", "0.8"))
        assert last["lower"][target] < low < last["mean"][target] < high < last["upper"][target]


def test_those_of_a_count_are_whole_and_those_of_zeros_and_ones_are_one_of_them():
    counts = np.random.default_rng(0).poisson(2, 3000).tolist()
    options = {"quantiles": "0.05,0.5,0.9"}
    said = run([{"y": y} for y in counts], target_type="count", **options).predictions
    assert np.median([[*p["quantiles"].values()] for p in said[500:]], axis=0).tolist() == [0, 2, 4]
    said = run([{"y": int(y > 2)} for y in counts[:500]], **options).predictions
    assert said[0]["quantiles"] == {"0.05": None, "0.5": None, "0.9": None}
    assert said[-1]["quantiles"] == {"0.05": 0, "0.5": 0, "0.9": 1}


@pytest.mark.parametrize("given", ["10,50", "0.5,1", "median", "", [float("nan")], "0.1;0.9"])
def test_anything_but_shares_is_refused(given):
    with pytest.raises(SettingsError, match=r"--quantiles takes .* such as 0.1,0.5,0.9"):
        configure(target="y", quantiles=given)


def test_a_target_that_is_no_number_has_none():
    with pytest.raises(SettingsError, match="--quantiles"):
        configure(target="y", target_type="yes-no", quantiles=0.5)


def test_the_command_writes_them_and_goes_on_with_them(tmp_path):
    first, out = write_lines(tmp_path / "a.jsonl", linear(60)), tmp_path / "out"
    (config := tmp_path / "job.toml").write_text("quantiles = [0.9, 0.5]\n")
    job = "--target", "y", "--model", "bayes"
    streamreg("replay", first, *job, "--quantiles", "0.5,0.9", "--out", out)
    more = write_lines(tmp_path / "b.jsonl", linear(70)[60:])
    streamreg("replay", more, *job, "--config", config, "--resume", out, "--out", tmp_path / "b")
    assert [*read_lines(tmp_path / "b" / "predictions.jsonl")[0]["quantiles"]] == ["0.5", "0.9"]
    assert json.loads((out / "summary.json").read_text())["learned"] == 60
    streamreg("report", out, "--out", tmp_path / "report.html")
