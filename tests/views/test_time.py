"""Time on the pages: dates, a key's series, alerts that come and go, and a rebuild."""

import math
import random

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.audit.rebuild import Rebuild
from streamreg.configure import configure
from streamreg.runtime.worker import Worker
from streamreg.views.dashboard import dashboard
from tests.support.broker_tools import eventually
from tests.support.data import data_file
from tests.support.pages import line_records, panels, replayed, reported, tiles, traces
from tests.support.workers import bayes, embedded_only, put, running, work
from tests.views.test_auto import section
from tests.views.test_dashboard import once_learned, view

JULY = 1_782_864_000  # 2026-07-01T00:00Z


def timed(count, step=10, slopes=None):
    return [one | {"t": JULY + step * n} for n, one in enumerate(line_records(count, slopes))]


def test_plots_are_dated_in_the_jobs_own_zone_whatever_one_record_says(tmp_path):
    records = timed(640, 3600)
    records[319]["t"] += 86400 * 365 * 70
    options = {"time": "t", "timezone": "Asia/Seoul", "model": "bayes", "keep_order": True}
    shown = panels(reported(replayed(tmp_path / "run", records, **options))["runs"][0])
    for title, name in ("Error over time", "bayes"), ("Coverage", "recent"):
        assert shown[title]["figure"]["layout"]["xaxis"]["type"] == "date"
        hours = (np.array(traces(shown[title])[name]["x"]) / 1000 - JULY) / 3600 - 9
        assert (np.diff(hours) > 0).all() and hours[0] > 0 and 630 < hours[-1] < 640
    x = traces(shown["Latest predictions"])["outcome"]["x"]
    assert x == [1000 * (record["t"] + 9 * 3600) for record in records[-100:]]


def test_a_key_has_its_whole_recent_series_beside_its_baseline(tmp_path):
    draw, levels, records = random.Random(0), [0.0] * 50, []
    for day in range(300):
        levels = [level + draw.gauss(0, 1) for level in levels]
        records += [{"k": k, "t": JULY + 86400 * day, "y": y} for k, y in enumerate(levels)]
    folder = replayed(tmp_path / "run", records, key="k", time="t", model="bayes")
    run = reported(folder, keys=["7"])["runs"][0]
    own, shown = (
        [r["y"] for r in records[7::50]],
        traces(panels(run["models"][0])["Latest predictions"]),
    )
    assert shown["outcome"]["y"] == own and shown["baseline"]["y"] == [None, *own[:-1]]
    assert np.diff(shown["outcome"]["x"]).tolist() == [86_400_000] * 299
    by_day = np.reshape([r["y"] for r in records], (300, 50)).mean(axis=1)
    together = traces(panels(run)["Latest predictions"])["outcome"]["y"]
    assert together == pytest.approx(by_day[-100:])


@embedded_only
def test_a_live_keys_series_is_whole_and_breaks_where_samples_came_too_fast(broker):
    records = timed(3600, slopes={"up": 2, "down": -2, "flat": 0, "steep": 9, "more": 4, "less": 1})
    for part in records[:600], records[600:]:
        put(broker, "in", part)
        work(broker, "in", bayes(key="k", time="t"), "w")
    with dashboard(broker, "w", "0") as url:
        once_learned(url, 3600)
        shown = traces(panels(view(url, "key=up")["models"][0])["Latest predictions"])["outcome"]
    by_time = {1000 * record["t"]: record["y"] for record in records[::6]}
    assert shown["y"] == [by_time.get(x) for x in shown["x"]] and len(shown["x"]) > 250
    assert set(np.nan_to_num(np.diff(np.array(shown["x"], float)), nan=60_000)) == {60_000}


@pytest.mark.data
def test_the_curves_of_seouls_bikes_are_those_of_its_predictions(tmp_path):
    frame = pl.read_csv(data_file("suite/seoul_bikes.csv.gz"), infer_schema_length=None)
    (result := streamreg.backtest(frame, target="y", time="time")).save(tmp_path / "run")
    curves = section(reported(tmp_path / "run")["runs"][0]["models"][0], "Learned curves")
    frame = frame.hstack(result.predictions)[1000:]
    closed = traces(curves["Functioning_Day"])["mean"]
    assert closed["text"] == ["No", "Yes"] and closed["x"][0] < 0.1 * closed["x"][1]
    warmth = traces(curves["Temperature"])["mean"]
    for degrees in 0, 10, 20:
        real = frame.filter((pl.col("Temperature") - degrees).abs() < 2)["mean"].mean()
        assert np.interp(degrees, warmth["x"], warmth["y"]) == pytest.approx(real, rel=0.3)
    hours = traces(curves["Hour of the day"])["mean"]["y"]
    assert np.argmax(hours) == 18 and np.argmax(hours[:12]) == 8
    week = curves["Day of the week"]["figure"]["layout"]["xaxis"]["ticktext"]
    assert week == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def test_the_weekly_pattern_is_on_the_right_days(tmp_path):
    records = [{"t": JULY + 86400 * n, "y": 1 + 9 * (n % 7 == 3)} for n in range(400)]  # Saturdays
    model = reported(replayed(tmp_path / "run", records, time="t"))["runs"][0]["models"][0]
    week = traces(section(model, "Learned curves")["Day of the week"])
    assert week["outcome"]["y"] == [1, 1, 1, 1, 1, 10, 1] and np.argmax(week["mean"]["y"]) == 5


@pytest.mark.data
def test_banking_intents_keep_their_names_on_a_phone_and_show_their_words(visit, tmp_path):
    streamreg.replay(data_file("suite/banking_intents.csv.gz"), tmp_path / "run", target="y")
    run = reported(tmp_path / "run")["runs"][0]
    model = panels(run["models"][0])
    words = dict(model["Words that matter"]["table"]["rows"])
    assert "twice" in words["transaction_charged_twice"] and "Latest weights" not in model
    (opened := visit((tmp_path / "report.html").as_uri())).drawn()
    opened.assert_fits(360)
    names = opened.page.locator(".panel:has(h4:text-is('Confusions')) td:first-child")
    assert "balance_not_updated_after_cheque_or_cash_deposit" in names.all_text_contents()
    assert names.count() == 30 and names.first.bounding_box()["width"] > 250


def test_only_words_that_several_records_share_leave_the_task(tmp_path):
    notes = "this parcel is very heavy says name{}", "this parcel is very light says name{}"
    records = [{"note": notes[n % 2].format(n), "y": 9.5 - 8 * (n % 2)} for n in range(600)]
    folder = replayed(tmp_path / "run", records)
    assert "name" not in (folder / "history.jsonl").read_text()
    rows = dict(
        panels(reported(folder)["runs"][0]["models"][0])["Words that matter"]["table"]["rows"]
    )
    assert rows["Higher"].startswith("heavy") and rows["Lower"].startswith("light")


def test_a_comparison_opens_on_the_best_run_and_a_reload_keeps_the_choices(visit, tmp_path):
    records = line_records(300, {"up": 2, "down": -2})
    blind = replayed(tmp_path / "blind", records, model="bayes", key="k", ignore="x")
    reported(blind, replayed(tmp_path / "keen", records, model="bayes", key="k"))
    page = (opened := visit((tmp_path / "report.html").as_uri())).drawn()
    opened.shows("#comparison .note", "The best is keen")
    assert page.locator("#run").input_value() == "keen"
    other = ({"up", "down"} - {page.locator("#key").input_value()}).pop()
    page.locator("#run").select_option("blind")
    page.locator("#key").select_option(other)
    page.reload()
    assert [opened.drawn().locator(n).input_value() for n in ("#run", "#key")] == ["blind", other]


def test_a_notebook_draws_the_report_inside_its_frame(visit, tmp_path):
    records = line_records(300, {"up": 2, "down": -2})
    result = streamreg.backtest(pl.DataFrame(records), target="y", key="k", model="bayes")
    (path := tmp_path / "notebook.html").write_text(result._repr_html_(), encoding="utf-8")
    frame = (opened := visit(path.as_uri())).page.frame_locator("iframe")
    for key, slope in ("up", 2), ("down", -2):
        frame.locator("#key").select_option(key)
        cell = frame.locator("#model tr:has(td:text-is('x')) td:nth-child(2)")
        assert float(cell.text_content()) == pytest.approx(slope, abs=0.1)
    frame.locator(".js-plotly-plot").first.wait_for()
    assert not opened.complaints


@pytest.mark.parametrize("broker_options", ["confluent"], indirect=True)
def test_the_dashboard_through_an_alert_a_rebuild_and_a_stop(visit, broker, topic, monkeypatch):
    records, name, bad = timed(7000, slopes={"a": 2, "b": 2}), f"{topic}-w", range(2000, 2600)
    records = [r | {"y": 60 * r["y"]} if n in bad else r for n, r in enumerate(records)]
    worker = Worker(broker, name, topic, configure(target="y", time="t", key="k"))

    def feed(start, stop):
        put(broker, topic, records[start:stop])
        eventually(lambda: worker.status.summary.get("records") == stop)

    put(broker, topic, records[:500])
    with running(worker) as summary:
        for start in 500, 1000, 1500:
            feed(start, start + 500)
        with dashboard(broker, name, "0") as url:
            page = (opened := visit(url + "#key=b")).drawn()
            plot = page.locator(".panel:has(h4:text-is('Error over time')) .plot")
            ends = "{'xaxis.range[0]': a, 'xaxis.range[1]': b}"
            hour = ["2026-07-01 03:00", "2026-07-01 04:00"]
            plot.evaluate(
                f"(p, [a, b]) => void Plotly.relayout(p, {ends})",
                hour,
            )
            feed(2000, 2600)
            opened.shows(".alarming", "Open alerts")
            assert opened.drawn() and plot.evaluate("(p) => p.layout.xaxis.range") == hour
            feed(2600, 6000)
            page.locator(".alarming").wait_for(state="detached")
            stretches = page.locator("td.command", has_text="--skip").all_text_contents()
            skips = [text.removeprefix("--skip ") for text in stretches]
            Rebuild(broker, name, skip=skips).run()
            feed(6000, 6500)
            feed(6500, 7000)
            eventually(lambda: "of 7,000 records" in str(view(url)["tiles"]))
            error = panels(view(url))["Error over time"]
            shown = {title: trace["y"] for title, trace in traces(error).items()}
            assert max(shown["revision 0"]) > 1 and shown["mean before"][0] > 0.5
            noise = 0.1 * math.sqrt(2 / math.pi)
            for after in shown["revision 1"], shown["mean as rebuilt"]:
                assert after and np.allclose(after, noise, rtol=0.4)
            marked = [(s["x0"] / 1000, s["x1"] / 1000) for s in error["figure"]["layout"]["shapes"]]
            assert all(any(a <= records[n]["t"] < b for a, b in marked) for n in bad)
            plot.locator("text", has_text="skipped").first.wait_for(state="attached")
            page.reload()
            assert opened.drawn().locator("#key").input_value() == "b" and not opened.complaints
    summary.result()
    monkeypatch.setattr("streamreg.views.dashboard.QUIET_SECONDS", 0.01)
    put(broker, topic, records[:123])
    with dashboard(broker, name, "0") as url:
        visit(url).shows("#notice", "has stopped. Its lag is 123 offsets")
        assert tiles(view(url))["Lag"] == "123"


@embedded_only
def test_a_worker_that_has_read_everything_is_idle_and_not_stopped(broker, monkeypatch):
    monkeypatch.setattr("streamreg.views.dashboard.QUIET_SECONDS", 0.01)
    put(broker, "in", line_records(20))
    with running(worker := Worker(broker, "w", "in", bayes())):
        eventually(lambda: worker.status.summary.get("records"))
        with dashboard(broker, "w", "0") as url:
            eventually(lambda: "The worker is idle" in view(url)["notice"])


def test_hours_are_local_and_a_clock_from_zero_has_no_dates(tmp_path):
    hours = [f"2026-07-{1 + n // 24:02}T{n % 24:02}:00+09:00" for n in range(480)]
    records = [{"t": at, "y": 1 + 9 * ("T09" in at)} for at in hours]
    model = reported(replayed(tmp_path / "local", records, time="t"))["runs"][0]["models"][0]
    assert np.argmax(traces(section(model, "Learned curves")["Hour of the day"])["mean"]["y"]) == 9
    records = [one | {"t": n} for n, one in enumerate(line_records(300))]
    folder = replayed(tmp_path / "zero", records, time="t", time_format="seconds", model="bayes")
    plots = (panel.get("figure") for panel in panels(reported(folder)["runs"][0]).values())
    assert {plot["layout"]["xaxis"].get("type") for plot in plots if plot} == {None}
