"""One set of defaults on real streams, through the whole pipeline.

Each bound is the best score of River or Vowpal Wabbit over a grid of settings, or better.
The exception is waterflow, where the best peer has 0.8265.
"""

import polars as pl
import pytest

import streamreg
from tests.support.data import data_file

pytestmark = pytest.mark.data

CATEGORIES = {"bike": "season,hr,weekday,weathersit"}
MAE = {"trump": 0.2374, "chick": 22.79, "waterflow": 0.88, "bike": 49.23}
LATE = {"id": "id", "time": "time"}


def replay(name, folder, **options):
    file = data_file(f"streams/{name}.csv")
    options = {"model": "adaptive", "categorical": CATEGORIES.get(name)} | options
    return streamreg.replay(file, folder, target="y", **options)


@pytest.mark.parametrize("name", MAE)
def test_it_beats_the_tuned_peers_on_numbers(name, tmp_path):
    summary = replay(name, tmp_path)
    assert summary["mae"] <= MAE[name]
    assert 0.88 <= summary["coverage"] <= 0.92


@pytest.mark.parametrize("name", MAE)
@pytest.mark.parametrize(("level", "tolerance"), [(0.5, 0.02), (0.8, 0.02), (0.99, 0.007)])
def test_other_levels_are_covered_too(name, level, tolerance, tmp_path):
    assert replay(name, tmp_path, level=level)["coverage"] == pytest.approx(level, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "basis", "bound"),
    [("phishing", None, 0.2651), ("elec2", None, 0.2486), ("bananas", "rff:x1,x2:50", 0.30)],
)
def test_it_beats_the_tuned_peers_on_yes_or_no(name, basis, bound, tmp_path):
    assert replay(name, tmp_path, model="adaptive-bpm", basis=basis)["log_loss"] <= bound


@pytest.mark.parametrize(
    ("name", "measure", "bound"),
    [
        *((name, "mae", MAE[name]) for name in ("trump", "chick", "bike")),
        ("phishing", "log_loss", 0.2651),
        ("elec2", "log_loss", 0.2486),
        ("bananas", "log_loss", 0.30),
    ],
)
def test_auto_beats_them_too_with_no_basis(name, measure, bound, tmp_path):
    assert replay(name, tmp_path, model="auto")[measure] <= bound


@pytest.mark.parametrize("model", ["adaptive", "auto"])
@pytest.mark.parametrize(("key", "bound"), [(None, 11.3), ("dest", 12.0)])
def test_flight_delays_with_late_labels_are_covered_at_every_distance(model, key, bound, tmp_path):
    file, options = data_file("streams/flights.jsonl.gz"), LATE | {"model": model, "key": key}
    summary = streamreg.replay(file, tmp_path, target="arr_delay", ignore="late", **options)
    assert summary["mae"] <= bound
    assert 0.88 <= summary["coverage"] <= 0.92

    events = pl.read_ndjson(file, infer_schema_length=None)
    flights = pl.read_ndjson(tmp_path / "predictions.jsonl", infer_schema_length=None)
    for field in ("distance", "arr_delay"):
        flights = flights.join(events.select("id", field).drop_nulls(), on="id")
    distance, covered = pl.col("distance"), pl.col("arr_delay").is_between("lower", "upper")
    for part in (distance <= distance.quantile(0.1), distance >= distance.quantile(0.9)):
        assert flights.filter(part).select(covered.mean()).item() >= 0.85


def test_whether_a_flight_is_late_with_late_labels(tmp_path):
    file = data_file("streams/flights.jsonl.gz")
    options = {"target": "late", "ignore": "arr_delay", "model": "adaptive-bpm"}
    assert streamreg.replay(file, tmp_path, **options, **LATE)["log_loss"] <= 0.284
