"""Each kind of fault raises its alert soon and clears; a stream that stays the same raises none."""

import logging
import random

import numpy as np
import polars as pl
import pytest

from streamreg import replay
from streamreg.data.times import spelt
from tests.support.data import data_file
from tests.support.pipeline import everything, read_lines, run, with_late_labels, write_lines
from tests.support.workers import bayes, embedded_only, published, put, work

START, LENGTH = 2600, 500


def steady(count, seed=0):
    draw, records = np.random.default_rng(seed), []
    for n in range(count):
        km, load, zone = draw.gamma(4, 2), draw.normal(), "abc"[draw.integers(3)]
        y = 3 + 2 * km + 5 * load + draw.normal()
        records.append({"t": 1.7e9 + 60 * n, "km": km, "load": load, "zone": zone, "y": y})
    return records


def changed(field, change):
    return lambda record, draw: record | {field: change(record[field], draw)}


def renamed(field, name):
    return lambda record, _: {name if n == field else n: value for n, value in record.items()}


def faults(number, category, shift):
    """By name: how a record is spoiled, and the kind and the field of its alert."""
    return {
        "noisy labels": (changed("y", lambda y, d: y + d.gauss(0, 3 * shift)), "error", "y"),
        "shift": (changed(number, lambda x, _: x + shift), "shift unit", number),
        "stuck": (changed(number, lambda *_: shift / 2), "shift unit", number),
        "unit": (changed(number, lambda x, _: 1000 * x), "unit", number),
        "label's unit": (changed("y", lambda y, _: 60 * y), "unit", "y"),
        "kind": (changed(number, lambda x, _: f"{x:.0f} km"), "kind", number),
        "recoded": (changed(category, lambda v, _: f"new {v}"[::-1]), "shift", category),
        "missing": (changed(number, lambda *_: None), "missing", number),
        "renamed": (renamed(number, "how far"), "renamed", number),
        "no labels": (changed("y", lambda *_: None), "labels_stopped", "y"),
        "one label": (changed("y", lambda *_: 0), "one_class", "y"),
        "rejections": (
            changed("y", lambda y, d: "?!" if d.random() < 0.3 else y),
            "rejections",
            None,
        ),
    }


FAULTS = faults("km", "zone", 12.0) | {
    "unrelated": (changed("y", lambda _, d: d.gauss(19, 9.5)), "baseline", "y")
}


def spoiled(records, spoil, start=START):
    draw = random.Random(1)
    return [spoil(r, draw) if 0 <= n - start < LENGTH else r for n, r in enumerate(records)]


def raised_in_time(alerts, kinds, field, start=START):
    own = [a for a in alerts if a["kind"] in kinds.split() and a.get("field") == field]
    found = [a for a in own if a["state"] == "raised" and 0 <= a["offset"] - start < 200]
    assert found, alerts
    assert repr(field or "y") in found[0]["message"]
    return found[0]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_raised_within_200_records_and_then_clears(fault):
    spoil, kinds, field = FAULTS[fault]
    found = run(spoiled(steady(6500), spoil), time="t")
    assert min(alert["offset"] for alert in found.alerts) >= START
    alert = raised_in_time(found.alerts, kinds, field)
    assert "2023-11-16T14" < alert["since"] <= "2023-11-16T17:33:20Z" < alert["time"]
    assert found.summary["alerts"] == []
    assert [a["state"] for a in found.alerts].count("cleared") * 2 == len(found.alerts)


@pytest.mark.data
@pytest.mark.parametrize("fault", faults("", "", 0))
@pytest.mark.parametrize(
    ("name", "number", "category", "shift", "options"),
    [
        ("used_cars_audi", "mileage", "model", 70_000.0, {}),
        ("taxi_fares", "distance", "pickup_borough", 15.0, {"time": "time"}),
    ],
    ids=["shuffled", "ordered"],
)
def test_the_same_on_real_streams(fault, name, number, category, shift, options):
    records = pl.read_csv(data_file(f"suite/{name}.csv.gz"), n_rows=START + 300).to_dicts()
    spoil, kinds, field = faults(number, category, shift)[fault]
    raised_in_time(run(spoiled(records, spoil), **options).alerts, kinds, field)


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
        records = spoiled(records, FAULTS[fault][0], start)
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
    records = spoiled(spoiled(records, renamed("emb", "embedding"), 300), renamed("y", "Y"), 300)
    messages = {a["field"]: a["message"] for a in run(records, model="ridge").alerts}
    assert "'embedding.0' has begun" in messages["emb.0"] and "'embedding.1'" in messages["emb.1"]
    assert "if 'Y' is its new name" in messages["y"]


@embedded_only
def test_a_replay_and_a_restarted_worker_publish_and_log_the_same(
    broker, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("streamreg"), "propagate", True)
    records = spoiled(steady(1500), FAULTS["renamed"][0], 300)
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
    records = spoiled(steady(START + LENGTH), FAULTS[fault][0])
    alerts = run(with_late_labels(records, 5), model="bayes", id="id", time="t").alerts
    first = next(a for a in alerts if a["kind"] == FAULTS[fault][1])
    assert spelt(records[START - 200]["t"]) < first["since"] <= spelt(records[START + 5]["t"])
