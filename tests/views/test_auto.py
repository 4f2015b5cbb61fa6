"""What the views show of `auto`: its fields, their curves, classes, and the baseline's rule."""

import json
import random
from collections import Counter

import numpy as np
import plotly.graph_objects as go
import pytest

from streamreg.cli.terminal import summary_lines
from streamreg.configure import configure
from streamreg.runtime.status import pooled
from streamreg.views.dashboard import dashboard
from tests.support.broker_tools import eventually
from tests.support.command import streamreg
from tests.support.pages import MARKUP, line_records, panels, replayed, reported, tiles, traces
from tests.support.workers import embedded_only, published, put, work
from tests.views.test_dashboard import once_learned, view
from tests.views.test_report import assert_valid_for_plotly

EFFECTS = {"north": 2, "south": -2, "007": 0}
# Names that Plotly would take for markup, a date and a number.
CLASSES = MARKUP["target"], "2026-01-31", "7"


def bent_records(count):
    """y = 6x² and the zone's effect. `idle` has none."""
    draw, records = random.Random(0), []
    for _ in range(count):
        x, zone = draw.uniform(-1, 1), draw.choice(list(EFFECTS))
        y = 6 * x * x + EFFECTS[zone] + draw.gauss(0, 0.1)
        records.append({"at": {"x": x}, "zone": zone, "idle": draw.random(), "y": y})
    return records


def class_records(count):
    """The class is the third of its range that x is in, but for some noise."""
    draw, records = random.Random(0), []
    for row in range(count):
        x = draw.uniform(0, 3)
        y = CLASSES[int(np.clip(x + draw.gauss(0, 0.2), 0, 2))]
        records.append({"x": x, "side": draw.choice(CLASSES[::2]), "k": row % 2, "y": y})
    return records


def section(view, title):
    (found,) = (section for section in view["sections"] if section["title"] == title)
    for panel in found["panels"]:
        go.Figure(panel["figure"])
    return {panel["title"]: panel for panel in found["panels"]}


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def assert_shows_confusions(run, pairs):
    plot, counts = panels(run)["Confusions"]["figure"], Counter(pairs)
    labels = Counter(label for label, _ in pairs)
    names = [name for name, _ in labels.most_common()]
    assert plot["data"][0]["z"] == [[counts[a, b] / labels[a] for b in names] for a in names]
    (label, said), count = max(
        ((pair, n) for pair, n in counts.items() if pair[1] not in (pair[0], None)),
        key=lambda item: item[1],
    )
    rows = panels(run)["Commonest mistakes"]["table"]["rows"]
    assert [label, said, str(count), f"{count / labels[label]:.1%}"] in rows[:2]
    go.Figure(plot)


def test_fields_are_ranked_and_their_curves_are_the_true_ones(tmp_path):
    folder = replayed(tmp_path / "run", bent_records(3000), categorical="zone")
    model = reported(folder)["runs"][0]["models"][0]
    ranked = [name for name, _ in panels(model)["Fields by importance"]["table"]["rows"]]
    assert set(ranked[:2]) == {"at.x", "zone"}
    curves = section(model, "Learned curves")
    assert list(curves) == [name for name in ranked if name != "(history)"]
    x, y = (np.array(traces(curves["at.x"])["mean"][axis]) for axis in "xy")
    assert x[0] < -0.9 < 0.9 < x[-1] and np.ptp(y - 6 * x * x) < 1
    zones = traces(curves["zone"])["mean"]
    assert zones["text"] == ["south", "007", "north"]
    assert np.diff(zones["x"]) == pytest.approx([2, 2], abs=0.3)
    low, high = curves["idle"]["figure"]["layout"]["yaxis"]["range"]
    assert np.ptp(traces(curves["idle"])["mean"]["y"]) < (high - low) / 2


def test_each_key_has_its_own_curve_whatever_the_form_of_the_time(tmp_path):
    records = line_records(2000, {"up": 2, "down": -2})
    records = [record | {"t": 46000 + n / 24, "idle": n % 7} for n, record in enumerate(records)]
    folder = replayed(tmp_path / "run", records, key="k", time="t", time_format="excel")
    for model in reported(folder, keys=["up", "down"])["runs"][0]["models"]:
        curve = traces(section(model, "Learned curves")["x"])["mean"]
        slope = np.polyfit(curve["x"], curve["y"], 1)[0]
        assert slope == pytest.approx(2 if model["key"] == "up" else -2, abs=0.4)


def test_yes_no_and_several_targets_have_curves(tmp_path):
    records = [r | {"z": -r["y"], "high": r["y"] > 2} for r in bent_records(1000)]
    for target, others, output in ("high", "y,z", "probability"), ("z,y", "high", "mean"):
        folder = replayed(tmp_path / output, records, target=target, ignore=others)
        model = reported(folder)["runs"][0]["models"][0]
        y = traces(section(model, "Learned curves")["at.x"])[output]["y"]
        assert (min(y[0], y[-1]) - y[len(y) // 2] > 0.3) == (target == "high")
        assert (max(y[0], y[-1]) - y[len(y) // 2] < -2) == (target != "high")


def test_the_kept_records_are_the_latest_with_no_key_label_or_free_text(tmp_path):
    text = "a remark that is long enough to be free text"
    records = [r | {"tags": ["a", "b"], "note": text} for r in line_records(300, {"secret": 1})]
    folder = replayed(tmp_path / "run", records, key="k", weights_every=100)
    kept = [line["samples"].get("records") for line in lines_of(folder / "history.jsonl")]
    for end, found in zip((100, 200, 300), kept, strict=False):
        assert found == [{"tags": ["a", "b"], "x": r["x"]} for r in records[end - 32 : end]]


def test_wide_records_do_not_swell_a_report(tmp_path):
    records = [r | {f"{'long' * 50}{n}": n for n in range(40)} for r in line_records(40)]
    folder = replayed(tmp_path / "run", records, weights_every=40)
    kept = lines_of(folder / "history.jsonl")[0]["samples"]["records"]
    assert kept[-1]["x"] == records[-1]["x"] and len(json.dumps(kept)) < 34_000


def test_classes_have_their_confusions_and_a_curve_each(tmp_path):
    records = class_records(1500)
    folder = replayed(tmp_path / "run", records, ignore="k", target_type="classes")
    said = [line["class"] for line in lines_of(folder / "predictions.jsonl")]
    run = reported(folder)["runs"][0]
    assert_shows_confusions(run, [(r["y"], s) for r, s in zip(records, said, strict=True)])
    assert set(panels(run)) == {"Error over time", "Confusions", "Commonest mistakes"}
    assert list(tiles(run))[1:3] == ["Log loss", "Accuracy"]
    curves = traces(section(run["models"][0], "Learned curves")["x"])
    assert np.sum([curve["y"] for curve in curves.values()], axis=0) == pytest.approx(1)
    assert curves["7"]["y"][0] < 0.1 and curves["7"]["y"][-1] > 0.9
    shown = streamreg("inspect", folder).stdout.decode()
    assert "importance:\n  x " in shown and all(f"\n{name}:\n" in shown for name in CLASSES)


@pytest.mark.parametrize("count", [1, 2, 70])
@pytest.mark.parametrize("label", [1.5, True, "cat"])
def test_few_or_identical_samples_can_be_shown(tmp_path, count, label):
    folder = replayed(tmp_path / "run", [{"x": 1, "zone": "north", "y": label}] * count)
    run = reported(folder)["runs"][0]
    assert tiles(run)["Learned"] == str(count)
    assert ("one class" in run["notice"]) == (label != 1.5)
    assert_valid_for_plotly(run)


def test_class_names_stay_text(visit, tmp_path):
    options = {"ignore": "k", "target_type": "classes", "categorical": "side"}
    reported(replayed(tmp_path / "run", class_records(300), **options))
    opened = visit((tmp_path / "report.html").as_uri())
    page = opened.drawn()
    for title, texts, names in [
        ("Confusions", ".xtick text", CLASSES),
        ("Confusions", ".ytick text", CLASSES),
        ("Commonest mistakes", "td:first-child", CLASSES),
        ("x", ".legendtext", CLASSES),
        ("side", ".ytick text", CLASSES[::2]),
    ]:
        panel = page.locator(f".panel:has(h4:text-is('{title}'))")
        assert set(panel.locator(texts).all_text_contents()) == set(names)
    assert page.locator("main :is(a, i, img, sup, script, h4 *, td *)").count() == 0
    opened.assert_fits(360)
    assert not opened.complaints


@embedded_only
def test_the_dashboard_adds_up_the_confusions_of_partitions_and_draws_curves(broker):
    records = [record | {"id": n} for n, record in enumerate(class_records(600))]
    put(broker, "in", records, 2, lambda record: record["k"])
    settings = configure(target="y", key="k", id="id", target_type="classes")
    work(broker, "in", settings, "w", partitioned=True)
    pairs = [(records[p["id"]]["y"], p["class"]) for p in published(broker, "w.predictions")]
    with dashboard(broker, "w", "0") as url:
        assert_shows_confusions(once_learned(url, 600), pairs)
        eventually(lambda: view(url)["keys"] == ["0", "1"])
        curves = section(view(url, "key=1")["models"][0], "Learned curves")
        assert traces(curves["x"])["7"]["y"][-1] > 0.7


def test_the_summary_names_the_best_rule_and_gives_rmse_first(tmp_path):
    walk = np.random.default_rng(0).normal(size=(2, 300))
    records = [{"y": y, "z": z} for y, z in zip(walk[0].cumsum(), walk[1], strict=True)]
    folder = replayed(tmp_path / "run", records, target="y,z")
    lines = summary_lines(json.loads((folder / "summary.json").read_text()))
    naive = f"{np.sqrt(np.mean(walk[0, 1:] ** 2)):.4g}"
    assert lines[-4].startswith("auto on y: RMSE ") and f"(baseline {naive}), MAE" in lines[-4]
    assert lines[-3].endswith("by RMSE, the last label") and lines[-1].endswith("the mean")
    first = reported(folder)["runs"][0]["tiles"][1]
    assert (first["label"], first["note"]) == ("RMSE: y", f"baseline {naive} (last label)")


def test_pooled_tasks_name_the_rule_of_most_samples_and_ignore_one_without_labels(tmp_path):
    runs = {
        "idle": [],
        "random": [{"y": y > 0} for y in np.random.default_rng(0).normal(size=40).tolist()],
        "streaks": [{"y": n // 50 % 2 == 0} for n in range(200)],
    }
    folders = [replayed(tmp_path / name, records) for name, records in runs.items()]
    summary = pooled([json.loads((folder / "summary.json").read_text()) for folder in folders])
    assert summary["baseline"]["rule"] == "last label"
    assert sum(summary["label_counts"].values()) == 240
    assert "RMSE" not in (scores := summary_lines(summary)[-3]) and "log loss" in scores
