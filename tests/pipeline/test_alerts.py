"""Each kind of fault raises its alert soon and clears; a stream that stays the same raises none."""

import logging
import math
import random
import re

import numpy as np
import polars as pl
import pytest

from streamreg import replay
from streamreg.data.times import spelt
from tests.support import spoiling
from tests.support.data import data_file
from tests.support.pipeline import everything, read_lines, run, with_late_labels, write_lines
from tests.support.workers import bayes, embedded_only, published, put, work

START, LENGTH = 2600, 500


def steady(count, seed=0):
    draw, records = np.random.default_rng(seed), []
    for n in range(count):
        km, load, zone = draw.gamma(4, 2), draw.normal(), "abc"[draw.integers(3)]
        y = 3 + 2 * km + 5 * load + 6 * (zone == "a") + draw.normal()
        records.append({"t": 1.7e9 + 60 * n, "km": km, "load": load, "zone": zone, "y": y})
    return records


def faults(number, category, records):
    of_labels = spoiling.of_any_label() | spoiling.of_a_numeric_label(records)
    return spoiling.of_a_number(number, records) | spoiling.of_a_category(category) | of_labels


FAULTS = faults("km", "zone", steady(START))


def spoiled(records, spoil, start=START):
    draw = random.Random(1)
    return [spoil(r, draw) if 0 <= n - start < LENGTH else r for n, r in enumerate(records)]


def raised_in_time(alerts, fault, within=200):
    found = [a for a in alerts if fault.names(a) and 0 <= a["offset"] - START < within]
    assert found, alerts
    assert repr(fault.field or "y") in found[0]["message"]
    return found[0]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_raised_within_200_records_and_then_clears(name):
    found = run(spoiled(steady(6500), FAULTS[name].spoil), time="t")
    assert min(alert["offset"] for alert in found.alerts) >= START
    alert = raised_in_time(found.alerts, FAULTS[name])
    assert "2023-11-16T14" < alert["since"] <= "2023-11-16T17:33:20Z" < alert["time"]
    assert found.summary["alerts"] == []
    assert [a["state"] for a in found.alerts].count("cleared") * 2 == len(found.alerts)


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        ("a tenth is -999", "-999"),
        ("spread", "outside its usual range"),
        ("unit", "about 1,000 times larger than usual, and so is its spread"),
        ("label's shift", "has a mean of"),
    ],
)
def test_an_alert_says_what_was_seen(name, seen):
    alerts = run(spoiled(steady(START + 200), FAULTS[name].spoil), ignore="t").alerts
    assert seen in raised_in_time(alerts, FAULTS[name])["message"]


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "number", "category", "options", "fault"),
    [("used_cars_audi", "mileage", "model", {}, fault) for fault in FAULTS]
    # No category matters much to a fare.
    + [("taxi_fares", "distance", "", {"time": "time"}, f) for f in FAULTS if f != "recoded"],
)
def test_the_same_on_real_streams(fault, name, number, category, options):
    records = pl.read_csv(data_file(f"suite/{name}.csv.gz"), n_rows=START + 400).to_dicts()
    own = faults(number, category, records)[fault]
    raised_in_time(run(spoiled(records, own.spoil), **options).alerts, own, within=400)


@pytest.mark.data
def test_the_weather_of_the_flights_raises_hardly_anything(tmp_path):
    options = {"id": "id", "time": "time", "target": "arr_delay", "ignore": "late"}
    replay(data_file("streams/flights.jsonl.gz"), tmp_path, **options)
    assert [a["state"] for a in read_lines(tmp_path / "alerts.jsonl")].count("raised") <= 3


@pytest.mark.parametrize("name", spoiling.of_a_number("km", steady(9)))
def test_a_fault_in_a_field_that_the_model_does_not_use_raises_nothing(name):
    noise = np.random.default_rng(1).gamma(4, 2, START + LENGTH).tolist()
    records = [r | {"idle": x} for r, x in zip(steady(len(noise)), noise, strict=True)]
    spoil = spoiling.of_a_number("idle", records)[name].spoil
    assert run(spoiled(records, spoil), ignore="t").alerts == []


def test_daylight_the_day_of_the_month_and_rain_raise_nothing():
    draw, records = np.random.default_rng(0), []
    for n, record in enumerate(steady(12_000)):
        day = 25 + n / 1000
        light = max(-400 * math.cos(2 * math.pi * day), 0) * draw.uniform(0.9, 1.1)
        rain = draw.exponential() * (n % 3500 > 3000)
        own = {"light": light, "day": int(day) % 30 + 1, "rain": rain}
        records.append(record | own | {"y": record["y"] + light / 100})
    assert run(records, ignore="t").alerts == []


def test_drift_in_an_important_field_is_raised_at_once_if_labels_come_too_late_to_tell():
    records = spoiled(steady(START + LENGTH), FAULTS["shift"].spoil)
    alerts = run(with_late_labels(records, 1000), id="id", ignore="t").alerts
    assert FAULTS["shift"].names(alerts[0]) and alerts[0]["offset"] < 2 * START - 1000 + 400


@pytest.mark.parametrize("share", [0.3, 0.03])
@pytest.mark.parametrize("instead", [None, False], ids=["unlabelled", "taken for no"])
def test_the_loss_of_four_yeses_in_five_is_named_within_sixty_yeses(share, instead):
    draw, start = np.random.default_rng(0), int(1000 + 100 / share)
    x = draw.normal(size=start + int(60 / share))
    y = draw.random(len(x)) < share * (1 + np.tanh(x))
    is_lost = y & (np.arange(len(x)) >= start) & (draw.random(len(x)) < 0.8)
    labels = np.where(is_lost, instead, y.astype(object)).tolist()
    (alert,) = run([{"x": a, "y": b} for a, b in zip(x.tolist(), labels, strict=True)]).alerts
    assert (alert["kind"], alert["field"]) == ("shift", "y") and alert["offset"] > start
    now, usual = (float(n) / 100 for n in re.findall(r"([\d.]+)%", alert["message"]))
    assert now < share / 2 and usual == pytest.approx(share, rel=0.25)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("share", "size"), [(0.001, None), (0.01, 50)], ids=["yeses", "amounts"])
def test_steady_rare_events_raise_nothing(share, size, seed):
    draw = np.random.default_rng(seed)
    x = draw.normal(size=40_000)
    y = draw.random(len(x)) < share * (1 + np.tanh(x) / 2)
    labels = (y * draw.exponential(size, len(x)) if size else y).tolist()
    assert run([{"x": a, "y": b} for a, b in zip(x.tolist(), labels, strict=True)]).alerts == []


def test_a_job_whose_labels_are_late_says_nothing_until_records_expire_without_one():
    waiting = [{"id": n, "t": 1.7e9 + n, "dep_delay": n % 7} for n in range(500)]
    options = {"id": "id", "time": "t", "target": "arr_delay"}
    healthy = run(waiting, 100, **options)
    healthy.task.require_sound(may_go_on=True)
    assert healthy.notices == []
    (warning,) = run(waiting, 100, expire_after="1m", **options).notices
    assert warning.startswith("no record has had 'arr_delay'")
    misspelt = run([*waiting, {"id": 0, "t": 1.7e9 + 500, "Arr_Delay": 3}], **options)
    assert "the nearest is 'Arr_Delay'" in misspelt.notices[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_that_never_changes_raises_nothing_however_unfriendly(seed):
    draw, count = np.random.default_rng(seed), 20_000
    columns = {
        "heavy": draw.standard_cauchy(count),
        "skewed": draw.lognormal(0, 2, count),
        "rare flag": draw.random(count) < 0.004,
        "mostly zero": draw.poisson(0.2, count) * draw.lognormal(0, 1, count),
        "sparse": np.where(draw.random(count) < 0.15, draw.normal(size=count), None),
        "mixed": np.where(draw.random(count) < 0.8, draw.normal(size=count).astype(str), "n.a."),
        "zipf": np.char.add("v", np.minimum(draw.zipf(1.5, count), 50).astype(str)),
        "x": (x := draw.normal(size=count)),
        "y": np.where(draw.random(count) < 0.7, x + draw.standard_t(3, count) / 3, None),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    records[20]["x"] = records[9000]["x"] = 1e30
    records[5000:5000] = [b"{", None] * 3
    assert run(records, model="adaptive").alerts == []


def test_alerts_and_scores_are_the_same_however_the_stream_is_batched_and_restored():
    records = steady(3600)
    for start, fault in (900, "renamed"), (1700, "label's unit"), (2500, "rejections"):
        records = spoiled(records, FAULTS[fault].spoil, start)
    records = with_late_labels(records, 40)
    for place in 5, 1023, 1500:
        records[place] = records[place] | {f"once {place} {n}": 1 for n in range(60)}
    options = {"id": "id", "time": "t", "model": "ridge", "scored": True}
    whole = run(records, batch=len(records), **options)
    assert {"renamed", "unit", "error", "rejections"} <= {alert["kind"] for alert in whole.alerts}
    restarts = random.Random(0).sample(range(1, len(records)), 8)
    assert everything(run(records, batch=37, restore_at=restarts, **options)) == everything(whole)


def test_a_lasting_change_becomes_the_norm_but_rejections_never_do():
    records = steady(7000)
    records[1500:] = [r | {"km": 1000 * r["km"]} for r in records[1500:]]
    records[1500::4] = [b"{"] * len(records[1500::4])
    found = run(records, model="adaptive")
    assert [a["state"] for a in found.alerts if a["kind"] == "unit"] == ["raised", "cleared"]
    assert [alert["kind"] for alert in found.summary["alerts"]] == ["rejections"]


def test_late_labels_in_blocks_and_fields_in_spells_raise_nothing():
    records = [r | ({"sale": 1} if n % 400 > 250 else {}) for n, r in enumerate(steady(4000))]
    late = with_late_labels(records, 0)
    blocks = [
        r
        for at in range(0, 8000, 600)
        for r in late[at : at + 600 : 2] + late[at + 1 : at + 600 : 2]
    ]
    assert run(blocks, id="id", ignore="t", model="ridge").alerts == []


def test_a_renamed_list_and_a_renamed_target_name_their_heirs():
    records = [r | {"emb": [r["load"], r["km"]]} for r in steady(700)]
    records = spoiled(
        spoiled(records, spoiling.renamed("emb", "embedding"), 300), spoiling.renamed("y", "Y"), 300
    )
    messages = {a["field"]: a["message"] for a in run(records, model="ridge").alerts}
    assert "'embedding.0' has begun" in messages["emb.0"] and "'embedding.1'" in messages["emb.1"]
    assert "if 'Y' is its new name" in messages["y"]


@embedded_only
def test_a_replay_and_a_restarted_worker_publish_and_log_the_same(
    broker, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("streamreg"), "propagate", True)
    records = spoiled(steady(1500), FAULTS["renamed"].spoil, 300)
    replay(write_lines(tmp_path / "a.jsonl", records), tmp_path, target="y", model="bayes")
    for part in records[:320], records[320:]:
        put(broker, "in", part)
        work(broker, "in", bayes(), "w")
    both = read_lines(tmp_path / "alerts.jsonl"), published(broker, "w.alerts")
    assert [(a["message"], a["row"]) for a in both[0]] == [
        (a["message"], a["offset"] + 1) for a in both[1]
    ]
    assert caplog.text.count("renamed alert: 'km' has stopped coming, and 'how far' has") == 2


@pytest.mark.parametrize("fault", ["unit", "label's unit", "noisy labels"])
def test_since_is_shortly_before_the_fault_when_labels_come_late(fault):
    records = spoiled(steady(START + LENGTH), FAULTS[fault].spoil)
    alerts = run(with_late_labels(records, 5), model="bayes", id="id", time="t").alerts
    first = next(a for a in alerts if FAULTS[fault].names(a))
    assert spelt(records[START - 200]["t"]) < first["since"] <= spelt(records[START + 5]["t"])
