"""A table of payments as a stream with late chargebacks, and the score of what a job made of it."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

import streamreg

WAIT = 7 * 86400


def score(table: pl.DataFrame, probabilities: np.ndarray) -> float:
    half = len(table) // 2
    return average_precision_score(table["chargeback"][half:].is_not_null(), probabilities[half:])


def replayed(table: pl.DataFrame, entities: list[str]) -> np.ndarray:
    late = table.select("id", time="chargeback", fraud=True).drop_nulls()
    events = pl.concat([table.drop("chargeback"), late], how="diagonal")
    events = events.sort("time", maintain_order=True).with_columns(pl.col("time") + 1_767_225_600)
    options = {"id": "id", "time": "time", "label_on_expiry": "false", "expire_after": f"{WAIT}s"}
    with tempfile.TemporaryDirectory() as folder:
        streamreg.replay(events, out=folder, target="fraud", entity=entities, **options)
        given = pl.read_ndjson(Path(folder, "predictions.jsonl"), infer_schema_length=None)
    return given["probability"].fill_null(0).to_numpy()
