import json
import math
import threading
import tracemalloc

import numpy as np
import plotly.graph_objects as go
import pytest
from scipy import stats

from streamreg import learners
from streamreg.errors import InputError, StreamregError
from streamreg.offline.fit import fit
from streamreg.views.layout import percent
from streamreg.views.report import report
from tests.support.command import refusal, streamreg
from tests.support.learners import is_binary, learner_of
from tests.support.pages import (
    answer_records,
    latest_weights,
    line_records,
    panels,
    replayed,
    reported,
    tiles,
    traces,
)


def issued(folder, name):
    lines = (folder / "predictions.jsonl").read_text().splitlines()
    return np.array([json.loads(line)[name] for line in lines], float)


def assert_valid_for_plotly(run):
    for view in run, *run["models"]:
        for panel in panels(view).values():
            go.Figure(panel.get("figure"))


def test_scores_and_samples_are_those_of_the_predictions_that_were_written(tmp_path):
    records = line_records(640)
    folder = replayed(tmp_path / "run", records, model="bayes", level=0.8)
    shown, y = panels(reported(folder)["runs"][0]), np.array([r["y"] for r in records])
    mean, lower, upper = (issued(folder, name) for name in ("mean", "lower", "upper"))
    naive = np.r_[0, np.cumsum(y)[:-1] / np.arange(1, 640)]
    for name, predicted in ("bayes", mean), ("baseline", naive):
        error = traces(shown["Error over time"])[name]
        assert error["x"] == list(range(32, 641, 32))
        missed = np.r_[np.nan, np.abs(y - predicted)[1:]]  # the first is the warm-up
        assert error["y"] == pytest.approx(np.nanmean(missed.reshape(-1, 32), axis=1))
    latest = traces(shown["Latest predictions"])
    assert latest["outcome"]["y"] == y[-100:].tolist()
    assert latest["predicted"]["y"] == mean[-100:].tolist()
    assert latest["80% interval"]["y"] == upper[-100:].tolist()
    covered = ((lower <= y) & (y <= upper))[~np.isnan(lower)].mean()
    assert traces(shown["Coverage"])["overall"]["y"][-1] == pytest.approx(covered)
    assert traces(shown["Coverage"])["promised 80%"]["y"] == [0.8, 0.8]
    residuals = (y - mean)[1:]  # the first was predicted before any label
    assert traces(shown["Residuals by prediction"])["residual"]["y"] == pytest.approx(residuals)
    assert sum(traces(shown["Residuals"])["samples"]["y"]) == 639


def test_the_curve_its_band_and_the_weights_follow_the_closed_form(tmp_path):
    records = line_records(200)
    folder = replayed(tmp_path / "run", records, model="bayes", alpha=2, beta=100, intercept=False)
    shown = panels(reported(folder)["runs"][0]["models"][0])
    x, y = np.array([[r["x"], r["y"]] for r in records]).T
    variance = 1 / (2 + 100 * x @ x)
    weight, z = 100 * variance * x @ y, stats.norm.ppf(0.95)
    curve = traces(shown["Fitted curve"])
    grid = np.array(curve["mean"]["x"])
    assert grid[0] < x.min() and x.max() < grid[-1]
    assert curve["mean"]["y"] == pytest.approx(weight * grid)
    spread = z * np.sqrt(0.01 + variance * grid**2)
    assert curve["90% interval"]["y"] == pytest.approx(weight * grid + spread)
    drawn = [t for t in shown["Fitted curve"]["figure"]["data"] if t["name"] == "posterior draws"]
    scores = [(trace["y"][-1] / grid[-1] - weight) / math.sqrt(variance) for trace in drawn]
    assert len(scores) == 8 and 0.3 < np.std(scores) < 2 and abs(np.mean(scores)) < 1.5
    assert traces(shown["x"])["90%"]["y"][-1] == pytest.approx(weight + z * math.sqrt(variance))
    assert set(traces(shown["α, the prior's precision"])["alpha"]["y"]) == {2}
    assert set(traces(shown["β, the noise's precision"])["beta"]["y"]) == {100}


def test_yes_no_has_a_reliability_diagram_and_a_surface(tmp_path):
    records = answer_records(600)
    folder = replayed(tmp_path / "run", records, model="bpm")
    run = reported(folder)["runs"][0]
    said, true = issued(folder, "probability")[1:], np.array([r["y"] for r in records[1:]])
    bins = np.minimum(said * 10, 9).astype(int)
    diagram = traces(panels(run)["Reliability"])["bpm"]
    assert diagram["x"] == pytest.approx([said[bins == b].mean() for b in np.unique(bins)])
    assert diagram["y"] == pytest.approx([true[bins == b].mean() for b in np.unique(bins)])
    surface = panels(run["models"][0])["Probability surface"]["figure"]["data"][0]
    margin, z = np.subtract(*np.meshgrid(surface["x"], surface["y"])), np.array(surface["z"])
    assert (z[margin > 1] > 0.8).all() and (z[margin < -1] < 0.2).all()


@pytest.mark.parametrize("model", learners.MODELS)
def test_every_model_has_the_plots_that_it_can_support(tmp_path, model):
    binary, bounded = is_binary(model), "lower" in learner_of(model).outputs
    records = answer_records(100) if binary else line_records(100)
    run = reported(replayed(tmp_path / "run", records, model=model))["runs"][0]
    shown = panels(run) | panels(run["models"][0])
    assert {"Error over time", "Latest predictions", "Residuals", "Latest weights"} <= set(shown)
    assert ("Coverage" in shown, "Reliability" in shown) == (bounded, binary)
    shape = traces(shown["Probability surface" if binary else "Fitted curve"])
    assert ("posterior draws" in shape) == ("90% interval" in shape) == bounded
    assert_valid_for_plotly(run)


def test_several_targets_each_have_scores_and_weights(tmp_path):
    records = [record | {"z": -10 * record["y"]} for record in line_records(100)]
    run = reported(replayed(tmp_path / "run", records, target="y,z", model="bayes"))["runs"][0]
    y, z = (traces(panels(run)[f"Error over time: {t}"])["baseline"]["y"] for t in "yz")
    assert z == pytest.approx(10 * np.array(y))
    assert latest_weights(run["models"][0])["z: x"] == pytest.approx(-20, abs=1)
    assert {"Fitted curve", "β, the noise's precision: z"} <= set(panels(run["models"][0]))
    assert_valid_for_plotly(run)


def test_it_offers_the_worst_keys_and_any_that_is_asked_for(tmp_path):
    records = line_records(1800, {key: key for key in range(30)})
    folder = replayed(tmp_path / "run", records, model="bayes", key="k")
    errors = np.abs(issued(folder, "mean") - [r["y"] for r in records]).reshape(-1, 30).mean(axis=0)
    ranked = [str(key) for key in np.argsort(-errors)]
    run = reported(folder, keys=[f"{ranked[-1]}.0"])["runs"][0]
    assert [row[0] for row in panels(run)["Worst keys"]["table"]["rows"]] == ranked[:10]
    assert run["keys"][0] == ranked[-1] and set(ranked[:10]) < set(run["keys"])
    for model in run["models"]:
        key, curve = int(model["key"]), traces(panels(model)["Fitted curve"])
        assert latest_weights(model)["x"] == pytest.approx(key, abs=0.2)
        assert curve["mean"]["y"][-1] == pytest.approx(key * curve["mean"]["x"][-1] + 1, abs=0.3)
        assert curve["outcome"]["y"] == [r["y"] for r in records if r["k"] == key]
    with pytest.raises(InputError, match=r"no weights were written for the key 'thirty'.*nearest"):
        reported(folder, keys=["thirty"])


def test_rejected_records_are_counted_by_reason(tmp_path):
    records = line_records(50) + [{"x": 1, "y": y} for y in ("a", "far")] + [[]] * 3
    run = reported(replayed(tmp_path / "run", records, model="ols"))["runs"][0]
    assert panels(run)["Rejected records by reason"]["table"]["rows"] == [
        ["the record is not a JSON object", "3", "[]"],
        ["the target 'y' is not a number", "2", '{"x": 1, "y": "far"}'],
    ]


def test_folders_are_compared_only_with_their_like(tmp_path):
    folders = [
        replayed(tmp_path / "a" / "run", line_records(100), model="ridge", l2=1000),
        replayed(tmp_path / "b" / "run", line_records(100), model="bayes"),
        replayed(tmp_path / "answers", answer_records(100), model="bpm"),
        replayed(tmp_path / "empty", []),
    ]
    page, names = reported(*folders), list(map(str, folders))
    numbers, answers = (panels({"sections": page["comparison"][n : n + 2]}) for n in (1, 3))
    assert [row[0] for row in numbers["Scores on y"]["table"]["rows"]] == [names[1], names[0]]
    assert len(traces(numbers["Error over time"])) == 3
    assert [row[:2] for row in answers["Scores on y"]["table"]["rows"]] == [[names[2], "bpm"]]
    assert [run["name"] for run in page["runs"]] == names


def test_runs_that_learned_nothing_say_so(tmp_path):
    (stop := threading.Event()).set()
    for folder in replayed(tmp_path / "a", []), replayed(tmp_path / "b", [{"x": 1}], stop=stop):
        run = reported(folder)["runs"][0]
        assert "No sample has been learned" in run["notice"] and tiles(run)["Learned"] == "0"


@pytest.mark.parametrize("model", ["adaptive", "bayes", "lwr", "bpm"])
@pytest.mark.parametrize("count", [1, 2, 70])
def test_few_or_identical_samples_can_be_plotted(tmp_path, model, count):
    run = reported(replayed(tmp_path / "run", [{"x": 1, "y": 1}] * count, model=model))["runs"][0]
    assert tiles(run)["Learned"] == str(count)
    assert_valid_for_plotly(run)


def test_a_killed_run_shows_what_it_wrote_and_nothing_of_an_older_state(tmp_path):
    folder = replayed(tmp_path / "run", line_records(100), model="bayes")
    (folder / "summary.json").unlink()
    for name in "history.jsonl", "weights.jsonl":
        (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    run = reported(folder)["runs"][0]
    assert "has not finished" in run["notice"] and tiles(run)["Learned"] == "96"
    assert "x" in panels(run["models"][0]) and "Fitted curve" not in panels(run["models"][0])


def test_the_folder_of_a_fit_has_its_scores_and_weights(tmp_path):
    replayed(tmp_path / "run", answer_records(100), model="bpm")
    fit(tmp_path / "run.jsonl", tmp_path / "fit", target="y", model="bpm")
    run = reported(tmp_path / "fit")["runs"][0]
    assert tiles(run)["Learned"] == "100" and latest_weights(run["models"][0])["b"] < 0
    assert [*panels(run)] == ["Precision and recall", "Precision and recall by threshold"]


@pytest.mark.slow
def test_size_and_memory_do_not_follow_the_folder(tmp_path):
    folder = replayed(tmp_path / "run", line_records(3000, {"a": 1}), key="k", weights_every=10)
    weights = {f"feature{n}": 0.5 for n in range(100)}
    with (folder / "weights.jsonl").open("a") as file:
        for key in range(20_000):
            print(
                json.dumps({"key": key, "version": 10, "weights": weights, "mae": key}), file=file
            )
    line = json.dumps({"reason": "too wide", "record": "x" * 100_000}) + "\n"
    (folder / "rejected.jsonl").write_text(line * 500)
    (folder / "predictions.jsonl").unlink()
    run = reported(folder)["runs"][0]
    assert panels(run)["Worst keys"]["table"]["rows"][0][0] == "19999"
    assert (tmp_path / "report.html").stat().st_size < 6_000_000
    tracemalloc.start()
    try:
        report([folder], tmp_path / "again.html")
        assert tracemalloc.get_traced_memory()[1] < 50_000_000  # less than rejected.jsonl alone
    finally:
        tracemalloc.stop()


def test_the_command_overwrites_only_when_told(tmp_path):
    folder, out = replayed(tmp_path / "run", line_records(40), model="ols"), tmp_path / "r.html"
    out.write_text("mine")
    assert "--overwrite" in refusal("report", folder, "--out", out)
    assert out.read_text() == "mine"
    streamreg("report", folder, "--out", out, "--overwrite")
    assert out.read_text().startswith("<!doctype html>")


def test_what_is_no_replay_is_refused_with_the_cause(tmp_path):
    folder, out = replayed(tmp_path / "run", line_records(40), model="ols"), tmp_path / "r.html"
    (folder / "history.jsonl").write_text("[1]\n")
    for folders, cause in [
        ([tmp_path / "absent"], "absent is not the folder of a replay"),
        ([folder], "history.jsonl is damaged"),
        ([folder] * 9, "1 to 8 folders"),
    ]:
        with pytest.raises(StreamregError, match=cause):
            report(folders, out)
    assert not out.exists()


def test_zeros_and_ones_are_shown_as_yes_no_until_other_numbers_come(tmp_path):
    records = [record | {"y": int(record["y"] > 1)} for record in line_records(400)]
    run = reported(folder := replayed(tmp_path / "a", records))["runs"][0]
    said, y = issued(folder, "probability"), np.array([r["y"] for r in records])
    loss = -np.log(np.where(y, said, 1 - said))[1:].mean()
    assert float(tiles(run)["Log loss"]) == pytest.approx(loss, 1e-3)
    assert "Reliability" in panels(run) and "Coverage" not in panels(run) | tiles(run)
    assert set(traces(panels(run["models"][0])["Fitted curve"])) == {"outcome", "probability"}
    run = reported(replayed(tmp_path / "b", records + line_records(400)))["runs"][0]
    assert {"MAE", "Coverage"} < set(tiles(run)) and "Reliability" not in panels(run)
    for trace in traces(panels(run)["Error over time"]).values():
        assert None not in trace["y"]
    assert_valid_for_plotly(run)


def test_scores_on_one_class_are_neither_shown_nor_ranked(tmp_path):
    same = replayed(tmp_path / "same", [record | {"y": True} for record in line_records(100)])
    page = reported(same, replayed(tmp_path / "both", answer_records(100)))
    run, compared = page["runs"][0], panels({"sections": page["comparison"]})
    assert "one class" in run["notice"] and tiles(run)["Accuracy"] == "–"
    assert [row[0] for row in compared["Scores on y"]["table"]["rows"]] == ["both"]


@pytest.mark.parametrize(
    ("share", "shown"),
    [(0, "0.0%"), (0.5, "50.0%"), (1, "100.0%"), (3e-7, "0.000030%"), (0.9996, "99.960%")],
)
def test_a_share_is_never_rounded_to_none_or_all(share, shown):
    assert percent(share) == shown
