"""A data frame is replayed as its file would be."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamreg import fit, replay
from streamreg.errors import InputError
from tests.support.pipeline import linear, read_lines, write_lines

RECORDS = [
    record
    | {"day": datetime(2026, 1, 1) + timedelta(i), "zip": str(i % 3), "tags": ["a"] * (i % 2)}
    for i, record in enumerate(linear(60))
]
RECORDS[5] |= {"a": None, "y": None}
RECORDS[9] |= {"b": 1e60}
OPTIONS = {"target": "y", "time": "day", "model": "ridge"}
FRAMES = {
    "polars": lambda rows: pl.DataFrame(rows).cast({"zip": pl.Categorical}),
    "lazy": lambda rows: FRAMES["polars"](rows).lazy(),
    "pandas": lambda rows: pd.DataFrame(rows).astype({"zip": "category"}),
    "indexed": lambda rows: FRAMES["pandas"](rows).set_index("day").rename(columns={"y": " Y"}),
}


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("step", [1, -1], ids=["in order", "newest first"])
def test_a_frame_gives_the_results_of_its_file(library, step, tmp_path):
    file = write_lines(tmp_path / "file", [r | {"day": str(r["day"])} for r in RECORDS[::step]])
    expected = replay(file, tmp_path / "a", categorical="zip", **OPTIONS)
    assert replay(FRAMES[library](RECORDS[::step]), tmp_path / "b", **OPTIONS) == expected
    a, b = (read_lines(tmp_path / name / "predictions.jsonl") for name in "ab")
    assert a == b and len(a) == 59
    (rejection,) = read_lines(tmp_path / "b" / "rejected.jsonl")
    assert rejection["row"] == (10 if step == 1 else 51)
    assert json.loads(rejection["record"])["b"] == 1e60


@pytest.mark.parametrize("library", FRAMES)
def test_a_fit_of_one_frame_is_resumed_on_another(library, tmp_path):
    fit(FRAMES[library](RECORDS[:30]), tmp_path / "a", **OPTIONS)
    summary = replay(FRAMES[library](RECORDS[30:]), tmp_path / "b", resume=tmp_path / "a")
    assert summary["rmse"] == replay(FRAMES[library](RECORDS), tmp_path / "c", **OPTIONS)["rmse"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame({"yy": [1]}), "no column 'y'.*the nearest is 'yy'"),
        (pl.DataFrame({"yy": [1]}), "no column 'y'.*the nearest is 'yy'"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]), "2 columns named 'x'"),
        (np.ones((2, 2)), "data frame of pandas or polars, and not a ndarray"),
        ([{"y": 1}], "not a list"),
    ],
)
def test_what_cannot_be_replayed_says_why(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        replay(given, tmp_path, target="y", model="ridge")
