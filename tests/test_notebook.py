import html
import json
import pickle
import re
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamreg
from streamreg import StreamregError
from tests.support.released import SAMPLES


def shops(rows=600):
    """Shuffled, so that a backtest must sort them."""
    random = np.random.default_rng(0)
    day, x = np.arange(rows) // 3, random.normal(size=rows)
    columns = {"day": np.datetime64("2026-01-01") + day, "shop": np.arange(rows) % 3, "x": x}
    columns["y"] = 10 * columns["shop"] + 2 * x + 0.1 * random.normal(size=rows)
    return pl.DataFrame(columns).sample(fraction=1, shuffle=True, seed=0)


def in_pandas(frame):
    columns = {series.name: series.to_numpy() for series in frame}
    return pd.DataFrame(columns, index=[f"r{row // 2}" for row in range(len(frame))])


OPTIONS = {"target": "y", "key": "shop", "time": "day", "quantiles": "0.1,0.9"}


@pytest.mark.parametrize("given", [pl.DataFrame, pl.DataFrame.lazy, in_pandas])
def test_a_backtest_is_the_replay_in_the_rows_own_order(tmp_path, given):
    result = streamreg.backtest(frame := given(shops()), **OPTIONS)
    assert result.summary == streamreg.replay(shops(), tmp_path, **OPTIONS)
    written = pl.read_ndjson(tmp_path / "predictions.jsonl", infer_schema_length=None).sort("row")
    predictions = result.predictions
    assert np.array_equal(predictions["mean"], written["mean"], equal_nan=True)
    highs = written["quantiles"].struct["0.9"]
    assert np.array_equal(predictions["quantiles.0.9"], highs, equal_nan=True)
    assert np.nanmedian(np.abs(np.asarray(predictions["mean"]) - shops()["y"].to_numpy())) < 0.3
    assert predictions.index.equals(frame.index) if given is in_pandas else predictions.height


def test_a_row_without_a_prediction_keeps_its_place_and_a_rejected_one_says_why():
    rows = {"id": [1, 2, 1, 3], "x": ["1", "oops", None, "3"], "y": [None, None, 2.5, None]}
    result = streamreg.backtest(pl.DataFrame(rows), target="y", id="id", numeric="x", model="bayes")
    assert result.predictions["version"].to_list() == [0, None, None, 1]
    assert [bool(why and "'x'" in why) for why in result.predictions["rejected"]] == [0, 1, 0, 0]


def test_each_class_has_a_column_from_the_first_row_on():
    frame = pd.DataFrame({"legs": [2, 4, 2, 4, 0] * 40})
    frame["animal"] = frame["legs"].map({0: "snake", 2: "bird", 4: "cat"})
    result = streamreg.backtest(frame, target="animal")
    by_class = result.predictions.filter(like="probabilities.")
    assert {*result.predictions} - {*by_class} == {"version", "class"}
    assert by_class.sum(axis=1)[1:].to_numpy() == pytest.approx(1)
    assert (result.predictions["class"] == frame["animal"])[100:].all()
    assert (result.model.predict_many(frame)["class"] == frame["animal"]).all()


def test_decisions_have_plain_actions_and_each_question_has_its_own_draw():
    frame = pl.DataFrame({"x": [1.0] * 200, "arms": [["a", "b"]] * 200, "action": ["a", "b"] * 100})
    logged = frame.with_columns(propensity=0.5, y=pl.int_range(200) // 2 % 2)
    result = streamreg.backtest(logged, target="y", actions="arms")
    assert result.predictions["action"].equals(frame["action"])
    decided = result.model.predict_many(frame.drop("action"))
    assert set(decided["action"]) == set(decided["ranking"][0]) == {"a", "b"}


def test_a_saved_model_predicts_as_the_replay_would_go_on_to(tmp_path):
    past, future = shops().sort("day")[:570], shops().sort("day")[570:].drop("y")
    (result := streamreg.backtest(past, **OPTIONS)).save(tmp_path / "saved")
    streamreg.replay(future, tmp_path / "next", resume=tmp_path / "saved")
    expected = pl.read_ndjson(tmp_path / "next/predictions.jsonl")["mean"].to_list()
    loaded = streamreg.load(tmp_path / "saved")
    for model in result.model, loaded, pickle.loads(pickle.dumps(loaded)):
        assert [model.predict(row)["mean"] for row in future.to_dicts()] == expected
        assert model.predict_many(in_pandas(future))["mean"].tolist() == expected
    assert loaded.weights(1)["weights"]["x"] == pytest.approx(2, abs=0.1)
    with pytest.raises(StreamregError, match="exists"):
        result.save(tmp_path / "next")
    result.save(tmp_path / "next", overwrite=True)
    assert not (tmp_path / "next/predictions.jsonl").exists()


def test_a_saved_forecaster_gives_the_steps_that_were_published(tmp_path):
    streamreg.replay(shops().drop("x"), tmp_path, **OPTIONS, horizon=3)
    last = json.loads((tmp_path / "forecasts.jsonl").read_text().splitlines()[-1])
    assert streamreg.load(tmp_path).forecast(last["key"]) == last["forecasts"]


@pytest.mark.parametrize("label", [pl.col("y"), pl.col("y") > 5, pl.format("c{}", "shop")])
def test_an_empty_frame_gets_the_columns_of_any_other(label):
    frame = shops().with_columns(y=label)
    model = streamreg.backtest(frame, **OPTIONS).model
    assert model.predict_many(frame[:0]).equals(some := model.predict_many(frame)[:0])
    assert list(model.predict_many(in_pandas(frame)[:0])) == some.columns != []


def test_what_cannot_be_answered_names_its_cause(tmp_path):
    model = streamreg.backtest(shops(), **OPTIONS).model
    lacking = shops().with_columns(shop=pl.when(pl.int_range(600) != 4).then("shop"))
    for call, cause in [
        (lambda: streamreg.load(tmp_path), "no saved model"),
        (lambda: streamreg.backtest([{"y": 1}], target="y"), "not a list"),
        (lambda: streamreg.backtest(shops(), target="why"), "'why'"),
        (lambda: model.predict_many(lacking), "'shop'.* in row 5"),
        (lambda: model.weights("Leeds"), "no model for the key 'Leeds'"),
        (model.weights, "a model for each 'shop'"),
        (lambda: streamreg.backtest(SAMPLES / "recording-2.jsonl", target="y"), "recording"),
        (lambda: model.forecast(1), "without --horizon"),
    ]:
        with pytest.raises(StreamregError, match=cause):
            call()


def test_it_shows_its_report_and_leaves_no_file_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    result = streamreg.backtest(shops(), **OPTIONS)
    page = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', result._repr_html_())[1]
    assert "Error over time" in html.unescape(page) and "learned=600" in repr(result)
    assert pickle.loads(pickle.dumps(result)).model.weights(1) == result.model.weights(1)
    assert not list(tmp_path.iterdir())


def test_a_saved_model_reads_a_frame_as_the_backtest_did():
    untidy = shops().sort("day").with_columns(pl.col("day").dt.to_string("%d/%m/%Y"))
    untidy = untidy.rename({"x": "x ", "shop": "Shop"})
    predicted = streamreg.backtest(untidy, **OPTIONS).model.predict_many(untidy)["mean"]
    assert (predicted - untidy["y"]).abs().mean() < 0.3


def test_pandas_own_rows_names_and_durations_are_understood(caplog):
    frame = in_pandas(shops().sort("day")).set_axis([0, 1, 2, 3], axis=1)
    result = streamreg.backtest(
        frame, target=3, time=0, features=frame.columns[1:3], delay=pd.Timedelta("1D")
    )
    model, row = result.model, frame.iloc[-1, 1:3]
    assert model.settings.delay_seconds == 86400 and model.predict(row) == model.predict({**row})
    with pytest.raises(StreamregError, match="predict_many"):
        model.predict(frame[:1])
    model = streamreg.backtest(shops(), **OPTIONS).model
    model.predict_many(shops().rename({"x": "ex"}))
    assert "lacks ['x'], and has ['ex']" in caplog.text
