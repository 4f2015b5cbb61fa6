"""Amounts and times, read alike as a column and as one value."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamreg.configure import configure
from streamreg.data import frames
from streamreg.data.batch import everything
from streamreg.data.column import NUMBER, TEXT, Column, read_text
from streamreg.data.times import Clock
from streamreg.errors import InputError, SettingsError
from streamreg.estimators import Regressor
from streamreg.features.block import CATEGORY, KIND, TIME
from streamreg.features.fields import Field, Reading
from streamreg.pipeline.task import Task
from streamreg.settings import Settings
from tests.support.pipeline import run

AMOUNTS = {"12%": 0.12, "-0.7 %": -0.007, "12,5%": 0.125, "$1,200.50": 1200.5, "$1,200": 1200}
AMOUNTS |= {"-$3": -3, "$-3": -3, "($3.50)": -3.5, "$(3)": -3, "−£.5": -0.5, "€ 1,200.5": 1200.5}
AMOUNTS |= {"1.200,50 €": 1200.5, "1.200 €": 1200, "-1\u202f200,5\u00a0€": -1200.5, "3.5€": 3.5}
AMOUNTS |= {"−3.5": -3.5, "(1,200.50)": -1200.5, "3.5-": -3.5}
NO_AMOUNTS = ["$", "%", "$$", "$5%", "$1,20,0", "$5-$10", "(5%", "--$5", "$.", "5% off", "$1.2.3"]
NO_AMOUNTS += ["1)", "-3-", "(3-", "-1,200", "(555) 123", "5+"]


def column_of(values):
    return Column.of_values(values, set(map(type, values)))


def test_money_and_per_cents_are_numbers_and_their_look_alikes_are_not():
    texts = [*AMOUNTS, *NO_AMOUNTS]
    expected = [*AMOUNTS.values()] + [math.nan] * len(NO_AMOUNTS)
    marks = [NUMBER] * len(AMOUNTS) + [TEXT] * len(NO_AMOUNTS)
    column = column_of(texts)
    np.testing.assert_equal((column.marks, column.numbers), (marks, expected))
    np.testing.assert_equal(list(zip(*map(read_text, texts), strict=True)), [marks, expected])
    assert column.names().to_list() == texts


def read_both_ways(clock, values):
    seconds = clock.read(column_of(values))
    np.testing.assert_equal(seconds, [clock.read_one(value) for value in values])
    return seconds.tolist()


@pytest.mark.parametrize(
    ("form", "value", "iso"),
    [
        (None, 20250101, "2025-01-01"),
        (None, "20250101", "2025-01-01"),
        (None, "２０２５０１０１", "2025-01-01"),
        (None, 20250101093005, "2025-01-01T09:30:05"),
        (None, "31/12/2026", "2026-12-31"),
        (None, "5.5.2026", "2026-05-05"),
        (None, "12/31/2026 1:05 PM", "2026-12-31T13:05"),
        (None, "12/31/2026, 12:05:09 am", "2026-12-31T00:05:09"),
        (None, "2026/01/05 10:00:00", "2026-01-05T10:00"),
        (None, "2026-01-05 10:00:00 UTC", "2026-01-05T10:00Z"),
        (None, "2026-01-05 10:00:00.25 -0500", "2026-01-05T15:00:00.25Z"),
        (None, "Mon, 05 Jan 2026 10:00:00 GMT", "2026-01-05T10:00Z"),
        (None, "January 5, 2026", "2026-01-05"),
        ("%d/%m/%Y", "01/02/2026 9:30", "2026-02-01T09:30"),
        ("%m/%d/%Y %H:%M", "01/02/2026", "2026-01-02"),
        ("%d.%m.%y", "01.02.26", "2026-02-01"),
        ("%d%m%Y", 1122026, "2026-12-01"),
        ("%Y-%d-%m", "2026-01-02", "2026-02-01"),
        ("days", 20089, "2025-01-01"),
        ("excel", 45658 + 1 / 3, "2025-01-01T08:00"),
        ("seconds", 20250101, "1970-08-23T09:01:41Z"),
    ],
)
@pytest.mark.parametrize("zone", [None, "Asia/Kathmandu"])
def test_a_time_is_read_in_everyday_forms(form, value, iso, zone):
    moment = datetime.fromisoformat(iso)
    moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone or "UTC"))
    assert read_both_ways(Clock(form, zone), [value]) == [moment.timestamp()]


def test_what_is_no_date_is_not_made_one():
    texts = ["01/02/2026", "31/31/2026", "2026/01/05 25:00", "2026-01-05 10:00 EST", "1/2/26"]
    texts += ["10-13-1234", "2024.1.3"]
    assert np.isnan(read_both_ways(Clock(), texts)).all()
    assert read_both_ways(Clock(), [20251301, 20250101.5]) == [20251301, 20250101.5]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Europe/London"])
def test_a_zone_follows_daylight_saving_as_pandas_does(zone):
    utc = pd.date_range("2026-01-01", "2027-01-01", freq="47min", tz="UTC", unit="s")
    shown = utc.tz_convert(zone).tz_localize(None)
    clock, seconds = Clock(zone=zone), utc.asi8.astype(float)
    assert clock.local(seconds).tolist() == shown.asi8.tolist()
    assert list(map(clock.local_one, seconds)) == shown.asi8.tolist()
    earlier = shown.tz_localize(zone, ambiguous=np.ones(len(shown), bool))
    assert read_both_ways(clock, shown.strftime("%Y-%m-%d %H:%M").tolist()) == earlier.asi8.tolist()
    assert np.isnan(clock.local(np.array([np.nan, 1e19, -1e19]))).tolist() == [True, False, False]


def test_the_calendar_is_the_zones():
    zone, start = ZoneInfo("America/New_York"), datetime(2026, 3, 1, tzinfo=UTC)
    moments = [start + timedelta(hours=h) for h in range(24 * 16)]
    records = [{"t": m.timestamp(), "y": 5 * (m.astimezone(zone).hour == 9)} for m in moments]
    options = {"model": "ridge", "l2": 1e-6, "basis": "calendar:t", "timezone": zone.key}
    means = [p["mean"] for p in run(records, time="t", **options).predictions]
    assert means[200:] == pytest.approx([record["y"] for record in records[200:]], abs=1e-3)
    model = Regressor(**options)
    for record, mean in zip(records[:220], means, strict=False):
        assert model.predict_one({"t": record["t"]}) == (mean or 0)
        model.learn_one({"t": record["t"]}, record["y"])


@pytest.mark.parametrize("text", ["31/12/2026", "12/31/2026 12:00 AM", "31 Dec 2026", "2026/12/31"])
def test_a_date_in_a_plain_field_is_a_time(text):
    Field("d").read(column_of([text]), reading := Reading())
    ((code, days),) = Field("d").read_one(text)
    assert (code & KIND, days) == (TIME, 20818)
    assert reading.numbers[reading.codes.index(code)].tolist() == [days]


@pytest.mark.parametrize("options", [{"time": "d"}, {"basis": "calendar:d"}])
def test_a_stream_rejects_a_date_that_could_be_two_until_it_is_told(options):
    records = [{"d": date, "x": 1, "y": 2} for date in ("13/02/2026", "01/02/2026")]
    (row, reason), *others = run(records, model="ridge", **options).reasons.items()
    assert (row, others) == (1, []) and "could swap" in reason and "--time-format" in reason
    assert not run(records, model="ridge", time_format="%d/%m/%Y", **options).reasons
    with pytest.raises(InputError, match="could swap"):
        Regressor("ridge", **options).predict_one({"d": "01/02/2026"})


def test_a_feature_with_such_a_date_loses_no_record_and_a_job_can_be_told_later():
    records = [{"d": date, "y": 2} for date in ("13/02/2026", "01/02/2026")]
    result = run(records, model="ridge")
    assert result.summary["learned"] == 2 and "--time-format" in result.notices[0]
    result.task.checkpoint()
    told = Task(configure(target="y", time_format="%d/%m/%Y"), result.task.store)
    assert told.model.predict({"d": "01/02/2026"}) == told.model.predict({"d": "2026-02-01"})


@pytest.mark.parametrize(
    "option", [{"timezone": "Paris"}, {"timezone": "../x"}, {"time_format": "dd/mm/yyyy"}]
)
def test_a_mistaken_zone_or_format_is_refused(option):
    with pytest.raises(SettingsError, match="--time"):
        Settings.of(target="y", **option)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"zip": pd.Categorical([10115, None, 7])}),
        pd.DataFrame({"zip": pd.Categorical(["10115", None, "7"]), "list": [[1], [], [2]]}),
        pl.DataFrame({"zip": pl.Series(["10115", None, "7"], dtype=pl.Categorical)}),
    ],
)
def test_a_frames_categorical_of_digits_is_a_category(frame):
    (batch,) = frames.batches(frame, everything)
    Field("zip").read(batch.columns["zip"], reading := Reading())
    (code, first), (_, last) = (Field("zip", "category").read_one(v)[0] for v in (10115, 7))
    assert code & KIND == CATEGORY
    np.testing.assert_equal(reading.numbers.pop(reading.codes.index(code)), [first, math.nan, last])
    assert np.isnan(reading.numbers).all()
