"""`--horizon`, on series whose next steps are known."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamreg
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.features.block import UNKEYED
from streamreg.hashing import hash_name
from tests.support.data import data_file
from tests.support.pipeline import everything, run

START = datetime(2024, 1, 1, tzinfo=UTC)
WEEK = np.array([0.8, 0.8, 0.9, 1.0, 1.3, 1.6, 0.6])


def day(n):
    return (START + timedelta(int(n))).isoformat()


def daily(labels, **fields):
    return [
        {"t": day(n), "y": y} | {name: own[n] for name, own in fields.items()}
        for n, y in enumerate(np.asarray(labels).tolist())
    ]


def shops(days, count=6, seed=0):
    """With the true means, by shop and day."""
    means = np.outer(20.0 * 2.0 ** (np.arange(count) % 6), np.resize(WEEK, days + 400))
    sold = np.random.default_rng(seed).poisson(means).tolist()
    return [
        {"k": f"s{k}", "t": day(n), "y": sold[k][n]} for n in range(days) for k in range(count)
    ], means


def forecast(records, horizon=14, **options):
    keyed = {"key": "k"} if "k" in records[0] else {}
    return run(records, time="t", horizon=horizon, **keyed | options)


def message(result, key=None):
    (found,) = result.task.model.forecasts([UNKEYED if key is None else hash_name(key)])
    return found


def ahead(result, name="mean", key=None):
    return np.array([step[name] for step in message(result, key)["forecasts"]])


@pytest.mark.parametrize(
    ("frequency", "step", "season", "count"),
    [
        ("1min", "1m", 1440, 6000),
        ("5min", "5m", 288, 3000),
        ("15min", "15m", 96, 1000),
        ("h", "1h", 24, 300),
        ("D", "1d", 7, 90),
        ("3D", "3d", 11, 200),
        ("D", "1d", 30, 300),
        ("W", "1w", 52, 170),
        ("MS", "1mo", 12, 60),
        ("ME", "1mo", 12, 61),
        ("QS", "3mo", 4, 40),
    ],
)
def test_the_step_and_the_season_are_found(frequency, step, season, count):
    horizon = min(season, 300)
    times = pd.date_range("2001-02-01", periods=count + horizon, freq=frequency)
    phases = 2 * np.pi * np.arange(len(times)) / season
    truth = 100 + 10 * np.sin(phases) + 5 * np.cos(2 * phases + 1)
    labels = truth + np.random.default_rng(0).normal(0, 0.5, len(times))
    records = [{"t": t.isoformat(), "y": y} for t, y in zip(times[:count], labels, strict=False)]
    result = forecast(records, horizon)
    assert message(result)["step"] == step
    assert ahead(result, "time").tolist() == [f"{t.isoformat()}Z" for t in times[count:]]
    assert np.abs(ahead(result) - truth[count:]).mean() < 0.6


@pytest.mark.parametrize("start", ["2024-03-10", "2024-10-06", "2024-03-20", "2024-10-16"])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_a_daily_pattern_stays_with_the_clocks_when_they_change(start, zone):
    times = pd.date_range(start, periods=22 * 24, freq="h", tz=ZoneInfo("Europe/Paris"))
    truth = np.where((times.hour >= 8) & (times.hour < 18), 100.0, 10.0)
    known = 20 * 24 if zone else 22 * 24 - 12  # without the zone, no change can be foreseen
    records = [{"t": t.isoformat(), "y": y} for t, y in zip(times[:known], truth, strict=False)]
    result = forecast(records, len(times) - known, timezone=zone)
    assert pd.to_datetime(ahead(result, "time")).tolist() == times[known:].tolist()
    assert np.abs(ahead(result) - truth[known:]).max() < 3
    assert {p["lead"] for p in result.predictions} == {1}


@pytest.mark.parametrize("start", ["2024-01-20", "2024-08-20"])
def test_days_stay_at_local_midnight_when_the_clocks_change(start):
    times = pd.date_range(start, periods=150, freq="D", tz=ZoneInfo("Europe/Paris"))
    records = [{"t": t.timestamp(), "y": WEEK[t.weekday()]} for t in times]
    for known in 60, 100:
        result = forecast(records[:known], 28, timezone="Europe/Paris")
        assert pd.to_datetime(ahead(result, "time")).tolist() == times[known:][:28].tolist()
        np.testing.assert_allclose(ahead(result), WEEK[times[known:][:28].day_of_week], rtol=0.02)


def spoilt(records, how):
    random = np.random.default_rng(1)
    middle, last = len(records) // 2, len(records) - 60
    if how == "gaps":
        return [r for n, r in enumerate(records) if random.random() > 0.25 or n >= len(records) - 6]
    if how == "an outage":
        return records[: last - 300] + records[last:]
    if how == "duplicates":
        return [r for r in records for _ in range(random.integers(1, 4))]
    if how == "late labels":
        return [
            records[n]
            for n in np.argsort(np.arange(len(records)) + random.uniform(0, 25, len(records)))
        ]
    if how == "newest first":
        return records[::-1]
    if how == "a backfill":
        older = [r | {"t": day(n // 6 - 994)} for n, r in enumerate(records[:600])]
        return records[:last] + older + records[last:]
    if how in ("a wrong month", "two wrong years"):
        count, shift = (6, 31) if how == "a wrong month" else (12, 365)
        wrong = [r | {"t": day(n // 6 + shift)} for n, r in enumerate(records)]
        return records[:last] + wrong[last : last + count] + records[last + count :]
    if how == "a late start":
        return [r for n, r in enumerate(records) if r["k"] != "s3" or n > len(records) - 6 * 30]
    if how == "jitter":
        return [
            r | {"t": datetime.fromisoformat(r["t"]).timestamp() + random.uniform(0, 9000)}
            for r in records
        ]
    wild = {"a wrong year": {"t": "2099-01-01"}, "an early date": {"t": "1970-01-02"}}.get(
        how, {"y": 1e12}
    )
    return [r | wild if n in (middle + 3, last + 3) else r for n, r in enumerate(records)]


@pytest.mark.parametrize(
    "how",
    [
        *("gaps", "an outage", "duplicates", "late labels", "newest first", "a late start"),
        *("jitter", "a wrong year", "an early date", "a wild label"),
        *("a backfill", "a wrong month", "two wrong years"),
    ],
)
def test_an_untidy_stream_is_forecast_nearly_as_well(how):
    records, means = shops(200)
    result = forecast(spoilt(records, how))
    assert message(result, "s3")["step"] == "1d"
    assert ahead(result, "time", "s3")[0][:10] == day(200)[:10]
    assert np.abs(ahead(result, key="s3") / means[3, 200:214] - 1).mean() < 0.075
    assert not any("several different labels" in notice for notice in result.notices)


def test_a_series_goes_on_after_a_pause_longer_than_its_memory():
    records = daily(np.resize(10 * WEEK, 3000))
    result = forecast(records[:100] + records[2960:])
    np.testing.assert_allclose(ahead(result), 10 * np.resize(WEEK, 3014)[3000:], rtol=0.03)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_series_follows_a_change_of_unit(factor):
    truth = np.resize(50 * WEEK, 214) * np.where(np.arange(214) < 130, 1, factor)
    labels = truth * np.random.default_rng(0).normal(1, 0.03, 214)
    assert np.abs(ahead(forecast(daily(labels[:200]))) / truth[200:] - 1).mean() < 0.15


def test_a_record_without_a_time_is_rejected_unless_it_is_the_label_of_an_id():
    result = forecast([*daily(WEEK), {"y": 1}, {"t": None, "x": 2}])
    assert result.summary["learned"] == 7 and [*result.reasons] == [7, 8]
    assert "has no 't'" in result.reasons[7]
    records = [({"id": n, "t": day(n), "x": 1}, {"id": n, "y": WEEK[n % 7]}) for n in range(35)]
    result = forecast([record for pair in records for record in pair], 7, id="id")
    assert not result.rejected
    np.testing.assert_allclose(ahead(result), WEEK, rtol=0.05)


def test_several_labels_a_step_are_pointed_out():
    records, _ = shops(30)
    result = forecast([{"t": r["t"], "y": r["y"]} for r in records])
    assert sum("name the series with --key" in notice for notice in result.notices) == 1


@pytest.mark.parametrize("kind", ["walk", "seasonal", "signed"])
def test_intervals_cover_their_share_at_every_lead(kind):
    random = np.random.default_rng(0)
    noise, sizes = random.normal(size=(400, 60)), 10.0 ** random.integers(4, size=60)
    labels = {
        "walk": 500 + noise.cumsum(0),
        "seasonal": 9 * np.resize(WEEK, 400)[:, None] + noise,
    }.get(kind, noise)
    records = [
        {"k": k, "t": day(n), "y": y}
        for n, row in enumerate(labels * sizes)
        for k, y in enumerate(row.tolist())
    ]
    scores = forecast(records, 10).summary["forecasts"]
    assert [*scores["by_lead"]] == [str(lead) for lead in range(1, 11)]
    assert all(0.86 < lead["coverage"] < 0.94 for lead in scores["by_lead"].values())
    first, last = scores["by_lead"]["1"]["mae"], scores["by_lead"]["10"]["mae"]
    assert last / first == pytest.approx(10**0.5 if kind == "walk" else 1, rel=0.25)
    assert scores["quantile_loss"] < scores["seasonal_naive"]["quantile_loss"]


def test_the_scores_by_lead_are_those_of_the_forecasts_as_they_stood():
    """With a horizon of 1, each forecast that is scored was also given as a prediction."""
    labels = np.random.default_rng(0).normal(size=40).cumsum()
    records, errors = daily(labels), []
    for count in range(3, 41):
        before, after = (forecast(records[:n], 1) for n in (count - 1, count))
        if after.summary["forecasts"]["samples"] > before.summary["forecasts"]["samples"]:
            errors.append(abs(labels[count - 1] - ahead(before)[0]))
    assert len(errors) > 15 and after.summary["forecasts"]["mae"] == pytest.approx(np.mean(errors))


def test_sparse_series_add_up():
    random = np.random.default_rng(0)
    rates = random.gamma(0.6, 0.5, 200)
    sold = random.poisson(rates, (150, 200)).tolist()
    result = forecast(
        [{"k": f"{k}", "t": day(n), "y": sold[n][k]} for n in range(150) for k in range(200)]
    )
    total = sum(ahead(result, key=f"{k}") for k in range(200))
    assert total.mean() == pytest.approx(rates.sum(), rel=0.08)
    assert min(ahead(result, "lower", f"{k}").min() for k in range(200)) == 0


def test_no_label_reaches_a_forecast_that_was_made_before_it():
    records, _ = shops(60)
    asked = [r | {"t": day(59), "y": None} for r in records]
    stream = [r for pair in zip(records, asked, strict=True) for r in pair]
    for cut in 14, 300, 500:
        altered = stream[:cut] + [r | {"y": r["y"] and 3 * r["y"]} for r in stream[cut:]]
        one, other = (forecast(own, batch=97).predictions for own in (stream, altered))
        assert one[: cut + 1] == other[: cut + 1] and one[cut + 1] != other[cut + 1]


def test_a_record_beyond_the_horizon_gets_a_sober_answer_and_a_wide_interval():
    records, means = shops(120)
    days = 120, 133, 161, 399, 120 + 7 * 5000
    asked = forecast(records + [{"k": "s3", "t": day(n)} for n in days]).predictions[-len(days) :]
    assert [p["lead"] for p in asked] == [n - 119 for n in days]
    np.testing.assert_allclose([p["mean"] for p in asked], means[3, np.mod(days, 7)], rtol=0.1)
    widths = [p["upper"] - p["lower"] for p in asked]
    assert widths[2] > 1.3 * widths[1] and widths[4] > widths[3] > widths[2]


def with_fields(days, seed=0):
    """Three shops, whose sales go with a promotion, a price and a holiday."""
    random, price, rows = np.random.default_rng(seed), np.array([2.0, 5.0, 40.0]), []
    cuts = np.repeat(random.choice([0.8, 0.9, 1, 1.1], (days // 20 + 1, 3)), 20, axis=0)
    for n in range(days):
        holiday = {"holiday": "feast"} if n % 23 == 5 else {}
        for k in range(3):
            fields = {"promotion": bool(random.random() < 0.2), "price": price[k] * cuts[n, k]}
            mean = 100 * (k + 1) * WEEK[n % 7] * cuts[n, k] ** -2 * 1.5 ** fields["promotion"]
            mean *= 0.4 if holiday else 1
            rows.append(({"k": f"s{k}", "t": day(n)}, fields | holiday | {"size": "big"[k]}, mean))
    return [(where, fields, mean, int(random.poisson(mean))) for where, fields, mean in rows]


@pytest.mark.parametrize("layout", ["a table", "plans"])
def test_what_is_known_of_a_day_is_used(layout):
    rows = with_fields(314)
    plans = [where | fields for where, fields, _, _ in rows]
    if layout == "a table":
        records = [
            plan | {"y": row[3]} for plan, row in zip(plans[:900], rows, strict=False)
        ] + plans[900:]
    else:
        labels = [where | {"y": y} for where, _, _, y in rows[:900]]
        records = plans[:42] + [r for pair in zip(labels, plans[42:], strict=True) for r in pair]
    result, truth = forecast(records), np.array([row[2] for row in rows[900:]]).reshape(14, 3)
    published = np.transpose([ahead(result, key=f"s{k}") for k in range(3)])
    assert np.abs(published / truth - 1).mean() < 0.06
    asked = [result.task.model.predict(where)["mean"] for where, *_ in rows[900:]]
    assert asked == pytest.approx(published.ravel().tolist())
    shares = result.task.model.weights(hash_name("s0"))["importance"]
    assert min(shares["promotion"], shares["price"], shares["holiday"]) > 0.1 > shares["size"]
    assert not result.alerts


@pytest.mark.parametrize("field", ["noise", "an outcome"])
def test_a_field_that_is_useless_or_is_not_known_ahead_does_no_harm(field):
    records, _ = shops(300)
    draws = np.random.default_rng(1).normal(size=len(records)).tolist()
    more = [
        r | {"x": x if field == "noise" else r["y"] * (1 + x / 50), "c": f"c{int(9 * x)}"}
        for r, x in zip(records, draws, strict=True)
    ]
    plain, ours = (forecast(own).summary["forecasts"]["quantile_loss"] for own in (records, more))
    assert ours < 1.03 * plain


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_keys": 2}, {"delay": "3d"}])
def test_batching_and_restarts_change_no_byte(options, incremental):
    rows = with_fields(60)
    records = [where | {"y": y} for where, _, _, y in rows[:30]]
    for (where, _, _, y), (later, fields, _, _) in zip(rows[30:], rows[36:], strict=False):
        records += [later | fields, where | {"y": y}]
    whole = forecast(records, **options)
    cut = forecast(
        records, batch=7, restore_at=range(0, 400, 45), incremental=incremental, **options
    )
    assert message(cut, "s1") == message(whole, "s1")
    assert everything(cut)[:6] == everything(whole)[:6]


@pytest.mark.parametrize("seed", range(40))
def test_no_stream_gives_a_forecast_that_is_not_finite_or_not_in_order(seed):
    random = np.random.default_rng(seed)
    gaps = random.choice([0, 1e-3, 1, 60, 3600, 86400, -86400, 3e7], 4)
    times = 1.7e9 + np.repeat(random.choice(gaps, 40), random.integers(1, 30, 40)).cumsum()
    sizes = random.choice([0, 1e-300, 1e-30, 1, 1, 1e9, 1e50], 3)
    cells = (
        random.choice(sizes, (len(times), 2)) * random.integers(-(seed % 2), 3, (len(times), 2)) / 2
    )
    records = [
        {"k": int(random.integers(2)), "t": t, "x": x, "y": y if random.random() < 0.9 else None}
        for t, (x, y) in zip(times.clip(1e8, 9e9).tolist(), cells.tolist(), strict=True)
    ]
    result = forecast(records, int(random.choice([1, 5, 300])))
    steps = [
        step
        for found in result.task.model.forecasts([hash_name("0")])
        for step in found["forecasts"]
    ]
    for p in [p for p in result.predictions if p["version"]] + steps:
        assert p["lower"] <= p["mean"] <= p["upper"] < np.inf and p["std"] >= 0
        assert (
            -np.inf
            < p["quantiles"]["0.1"]
            <= p["quantiles"]["0.5"]
            <= p["quantiles"]["0.9"]
            < np.inf
        )
    learned = result.task.model.keys.shared.network.perceptron.weights
    assert np.abs(learned.view(np.float32)).max() < 100


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"time": None}, "needs one --target, and --time"),
        ({"target": "y,z"}, "needs one --target"),
        ({"target_type": "yes-no"}, "a number or a count"),
        ({"model": "bayes"}, "does not use --horizon"),
        ({"horizon": 0}, "must be from 1"),
    ],
)
def test_options_that_cannot_forecast_are_refused(options, reason):
    with pytest.raises(SettingsError, match=reason):
        configure(**{"target": "y", "time": "t", "horizon": 3} | options)


@pytest.mark.data
@pytest.mark.parametrize("weeks", [60, 100, 132])
def test_slow_fields_that_all_series_share_do_no_harm(weeks):
    frame = pl.read_csv(data_file("suite/walmart_weekly_sales.csv.gz"))
    past, future = frame[: 45 * weeks], frame[45 * weeks : 45 * (weeks + 4)]
    result = streamreg.backtest(past, target="y", time="time", key="Store", horizon=8)
    asked = (result.model.predict_many(own) for own in (future, future.select("time", "Store")))
    informed, plain = ((own["mean"] - future["y"]).abs().mean() for own in asked)
    assert informed < 1.05 * plain and 0.85 < result.summary["coverage"] < 0.95
