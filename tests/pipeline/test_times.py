"""A target that is a time, and times that carry offsets or look like something else."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamreg.configure import configure
from streamreg.data import frames
from streamreg.data.column import Column
from streamreg.data.times import Clock
from streamreg.errors import SettingsError
from streamreg.model import saving
from streamreg.model.model import Model
from tests.support.pipeline import everything, run

START, PARIS = datetime(2026, 3, 1, tzinfo=UTC), ZoneInfo("Europe/Paris")
TIMED = {"id": "id", "time": "t"}


def deliveries(count=400, write=datetime.isoformat):
    """Each is placed, picked up ten minutes later, and delivered 300 seconds a km after that."""
    random, events = np.random.default_rng(0), []
    for n in range(count):
        placed, km = START + timedelta(minutes=3 * n), round(random.uniform(1, 9), 2)
        picked = placed + timedelta(minutes=10)
        done = picked + timedelta(seconds=round(300 * km + random.normal(0, 10)))
        for stage, time in enumerate([placed, picked]):
            events.append((time, {"id": n, "t": time.isoformat(), "km": km, "stage": stage}))
        events.append((done, {"id": n, "y": write(done)}))
    return [event for _, event in sorted(events, key=lambda event: event[0])]


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_each_prediction_learns_the_seconds_from_its_own_time(model):
    events, options = deliveries(), TIMED | {"model": model, "scored": True}
    result = run(events, **options)
    done = {e["id"]: datetime.fromisoformat(e["y"]) for e in events if "y" in e}
    assert len(result.scored) == 800 and not result.rejected and not result.notices
    for line in result.scored:
        time = datetime.fromisoformat(line["time"])
        assert line["label"] == (done[line["id"]] - time).total_seconds()
    for line in result.scored[-200:]:
        time, expected = (datetime.fromisoformat(line[n]) for n in ("time", "expected_time"))
        assert (expected - time).total_seconds() == pytest.approx(line["mean"], abs=1e-5)
        assert abs(expected - done[line["id"]]) < timedelta(seconds=90)
    assert everything(run(events, 7, (5, 30, 500), **options)) == everything(result)


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_a_published_model_gives_the_same_time(model):
    probe = {"t": "2026-03-02T10:00:00+01:00", "km": 4, "stage": 0}
    result = run([*deliveries(), probe], model=model, **TIMED)
    published = Model.open(saving.whole(result.task.model))
    assert published.predict(probe).items() <= result.predictions[-1].items()
    assert published.predict(probe)["expected_time"].startswith("2026-03-02T09:")
    assert published.predict({"km": 4})["expected_time"] is None


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (lambda time: time.astimezone(PARIS).isoformat(), {}),
        (lambda time: time.strftime("%d %b %Y %H:%M:%S"), {}),
        (lambda time: time.strftime("%d.%m.%y %H:%M:%S"), {"time_format": "%d.%m.%y %H:%M:%S"}),
        (lambda time: int(1000 * time.timestamp()), {"target_type": "time"}),
    ],
)
def test_the_target_may_be_written_as_any_time_is(write, options):
    expected = run(deliveries(50), model="ridge", **TIMED).means()
    assert run(deliveries(50, write), model="ridge", **TIMED, **options).means() == expected


def test_a_backtest_says_that_it_knew_each_time_beforehand():
    rows = [{"t": f"2026-03-01T10:{n:02}", "y": f"2026-03-01T11:{n:02}"} for n in range(30)]
    assert "--delay" in run(rows, time="t", model="lms").task.notices()[0]
    assert not run(rows, time="t", model="lms", delay="1h").task.notices()


def test_epoch_numbers_get_a_hint():
    result = run(deliveries(150, datetime.timestamp), model="lms", **TIMED)
    assert any("--target-type time" in notice for notice in result.notices)


def test_a_time_needs_the_records_own_to_count_from():
    row = {"x": 1, "t": "2026-03-01T10:00", "y": "2026-03-01T11:00"}
    assert "name the record's own with --time" in run([row], model="lms").reasons[0]
    result = run([row, row | {"t": None}, row | {"y": 5}], time="t", model="lms")
    assert "from which 'y' is counted" in result.reasons[1] and "not a time" in result.reasons[2]
    late = run([{"id": 1, "x": 1}, {"id": 1, "y": row["y"]}, row], model="lms", **TIMED).summary
    assert (late["learned"], late["expired"], late["warm_up"]["mae"]) == (1, 1, 3600)
    with pytest.raises(SettingsError, match="--time to count from"):
        configure(target="y", target_type="time")


def office(days=45):
    """Busy from 9 to 12 by the clocks of Paris, which go forward on the 29th day."""
    times = [(START + timedelta(hours=n)).astimezone(PARIS) for n in range(24 * days)]
    return [{"t": time.isoformat(), "y": 10 + 50 * (9 <= time.hour < 12) + 0.5} for time in times]


@pytest.mark.parametrize("options", [{}, {"model": "ridge", "basis": "calendar:t"}], ids=str)
@pytest.mark.parametrize("delay", [None, "3h"])
def test_the_calendar_follows_the_offsets_as_it_would_the_zone(options, delay):
    options = options | {"time": "t", "delay": delay}
    result = run(office(), 100, (700,), **options)
    assert result.lines == run(office(), timezone="Europe/Paris", **options).lines
    assert result.lines != run(office(), timezone="UTC", **options).lines
    probe = {"t": "2026-04-15T09:00:00+02:00"}
    assert result.task.model.predict(probe)["mean"] > 50


OFFSETS = {
    "2026-01-31T09:30:00+01:00": 3600,
    "2026-01-31 09:30-03:30": -12600,
    "2026-01-31T09:30:00.25-00:30": -1800,
    "2026-01-31 09:30:00+02": 7200,
    "20260131T093000+0545": 20700,
    "31 Jan 2026 9:30 AM GMT-0500": -18000,
    "2026-01-31T09:30:00Z": 0,
    "2026-01-31 09:30": 0,
    "31-01-2026": 0,
}


@pytest.mark.parametrize("first", OFFSETS)
def test_a_column_and_a_value_have_the_same_offset(first):
    column = Column.of_texts(pl.Series([first, *OFFSETS]))
    assert Clock().offsets(column).tolist() == [OFFSETS[first], *OFFSETS.values()]
    assert Clock().offset_of(first) == OFFSETS[first]


@pytest.mark.parametrize("series", [pl.Series, pd.Series])
def test_typed_times_have_the_offsets_of_their_zone(series):
    times = series([datetime(2026, month, 1, tzinfo=PARIS) for month in (1, 7)])
    assert Clock().offsets(frames.column_of(times)).tolist() == [3600, 7200]


@pytest.mark.parametrize(
    ("times", "pattern", "first"),
    [
        ([2019, 2020, 2021], "%Y", "2019-01-01T00:00"),
        ([201211, 201212, 201301], "%Y%m", "2012-11-01T00:00"),
        (["2019364", "2019365"], "%Y%j", "2019-12-30T00:00"),
        ([2019010123, 2019010200], "%Y%m%d%H", "2019-01-01T23:00"),
        ([201901012359, 201901020000], "%Y%m%d%H%M", "2019-01-01T23:59"),
    ],
)
def test_digits_that_look_like_dates_are_named_with_their_format(times, pattern, first):
    records = [{"t": time, "y": 1} for time in times]
    (notice,) = run(records, time="t", model="lms").notices
    assert notice.endswith(f"--time-format {pattern}")
    told = run(records, time="t", model="lms", time_format=pattern)
    assert told.predictions[0]["time"].startswith(first) and not told.notices


@pytest.mark.parametrize("start", [0, 1990, 201200, 1.7e9])
def test_a_clock_of_seconds_is_not_doubted(start):
    records = [{"t": start + 60 * n, "y": 1} for n in range(50)]
    assert not run(records, time="t", model="lms").notices


def test_a_month_is_a_time():
    (prediction,) = run([{"t": "2012-03", "y": 1}], time="t", model="lms").predictions
    assert prediction["time"] == "2012-03-01T00:00:00Z"
