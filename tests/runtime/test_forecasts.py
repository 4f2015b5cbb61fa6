"""`--horizon` through each door: a worker, a replay, a live model, the report and the commands."""

import pandas as pd
import pytest

from streamreg import LiveModel, replay
from streamreg.audit.housekeeping import delete
from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.runtime.outputs import forecast_line
from streamreg.runtime.status import pooled
from tests.learners.test_forecasts import forecast, message, shops, with_fields
from tests.support.command import streamreg
from tests.support.pages import panels, reported, traces
from tests.support.pipeline import read_lines, write_lines
from tests.support.workers import embedded_only, published, put, work
from tests.views.test_report import assert_valid_for_plotly

OPTIONS = {"target": "y", "key": "k", "time": "t", "horizon": 7}
ROWS = with_fields(97)
RECORDS = [
    where | fields | ({"y": y} if n < 270 else {}) for n, (where, fields, _, y) in enumerate(ROWS)
]


def latest(messages):
    return {one["key"]: one for one in messages}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("forecasts")
    replay(write_lines(path / "in.jsonl", RECORDS), path / "out", **OPTIONS)
    return path / "out"


def test_a_workers_forecasts_equal_a_replays(broker, topic, folder):
    for part in RECORDS[:100], RECORDS[100:270], RECORDS[270:]:
        put(broker, topic, part)
        work(broker, topic, configure(**OPTIONS))
    found = latest(published(broker, f"{topic}-w.forecasts"))
    assert found == latest(read_lines(folder / "forecasts.jsonl")) and len(found) == 3
    verdict = verify(broker, f"{topic}-w")
    assert verdict.difference is None and verdict.forecasts >= 9


def test_a_live_model_answers_for_any_lead_as_the_forecast_does(tmp_path):
    broker = connect(address := str(tmp_path / "broker.db"))
    put(broker, "in", RECORDS)
    work(broker, "in", configure(**OPTIONS), "w")
    steps = latest(published(broker, "w.forecasts"))["s1"]["forecasts"]
    with LiveModel("w", address) as live:
        for step in steps:
            asked = {"k": "s1", "t": step["time"]}
            assert live.predict(asked) | {"time": step["time"]} == step | {"version": 90}
        assert live.predict({"k": "s1", "t": "2025-03-30"})["lead"] == 365
        assert live.predict({"k": "new", "t": step["time"]})["upper"] > 0
        parts = live.explain(asked | {"promotion": True})
        assert sum(parts.values()) == pytest.approx(
            live.predict(asked | {"promotion": True})["mean"]
        )
    assert "w.forecasts" in delete(broker, "w")
    broker.close()


@embedded_only
def test_a_rebuild_gives_a_job_a_horizon(broker, folder):
    put(broker, "in", RECORDS)
    work(broker, "in", plain := configure(**OPTIONS | {"horizon": None}), "w")
    Rebuild(broker, "w", horizon=7).run()
    work(broker, "in", plain, "w")
    expected = latest(read_lines(folder / "forecasts.jsonl"))
    assert latest(published(broker, "w.forecasts")) == {
        k: m | {"revision": 1} for k, m in expected.items()
    }
    assert verify(broker, "w").difference is None


@embedded_only
def test_one_series_cannot_be_spread_over_tasks(broker):
    put(broker, "in", RECORDS, 2)
    with pytest.raises(SettingsError, match="needs --key"):
        work(broker, "in", configure(**OPTIONS | {"key": None}), partitioned=True)


def test_a_table_that_is_sorted_by_series_gives_the_same_forecasts(folder, tmp_path):
    table = pd.DataFrame(RECORDS).sort_values("k", kind="stable")
    table.to_csv(tmp_path / "in.csv", index=False)
    replay(tmp_path / "in.csv", tmp_path / "out", **OPTIONS)
    ours, theirs = (latest(read_lines(f / "forecasts.jsonl")) for f in (tmp_path / "out", folder))
    means = ([step["mean"] for step in own["s2"]["forecasts"]] for own in (ours, theirs))
    assert next(means) == pytest.approx(next(means))


def test_the_report_shows_a_series_on_the_calendar_and_the_scores_by_lead(folder):
    (view,) = reported(folder)["runs"]
    assert_valid_for_plotly(view)
    shown = panels(view) | panels(view["models"][0])
    drawn = traces(shown["Forecast"])
    expected = latest(read_lines(folder / "forecasts.jsonl"))[view["models"][0]["key"]]
    assert drawn["forecast"]["x"] == [step["time"] for step in expected["forecasts"]]
    assert drawn["outcome"]["x"][-1] == expected["time"] and "0.1 to 0.9" in drawn
    assert traces(shown["Quantile loss by lead"])["seasonal naive"]["x"] == [*range(1, 8)]


def test_inspect_shows_the_options_and_the_scores_by_lead(folder):
    shown = streamreg("inspect", folder).stdout.decode()
    assert "--horizon 7 --quantiles 0.1,0.5,0.9" in shown and "at lead 7: MAE" in shown


def test_tasks_scores_by_lead_are_pooled_by_their_samples():
    summaries = [forecast(shops(days)[0]).summary for days in (40, 90)]
    a, b, both = (s["forecasts"]["by_lead"]["2"] for s in (*summaries, pooled(summaries)))
    assert both["samples"] == a["samples"] + b["samples"]
    total = sum(own["samples"] * own["seasonal_naive"]["mae"] for own in (a, b))
    assert both["seasonal_naive"]["mae"] == pytest.approx(total / both["samples"])


def test_a_forecast_too_large_for_a_message_loses_its_furthest_steps():
    line = forecast_line(message(forecast(shops(20)[0], 500), "s0"), 16_000)
    assert (
        10_000 < len(line) < 16_000
        and line.count(b'"lead"') + int(line.split(b'"omitted":')[1][:-1]) == 500
    )
