"""The peers that use trees, with the features that a careful engineer would make for them."""

import math
from typing import Any

import lightgbm
import numpy as np
import polars as pl
from river import forest

FIRST_FIT, GROWTH = 50, 1.15


def hand_made(rows: pl.DataFrame, about: dict[str, Any]) -> pl.DataFrame:
    """The fields as numbers and categories, the calendar, and for an ordered stream its lags."""
    key, when = about["key"] or "_everything", about["time"]
    rows = rows.with_columns(_everything=0)
    if about["order"] == "time":
        earlier = pl.col("y").shift()
        lags = {f"lag {n}": pl.col("y").shift(n) for n in (1, 2, 3)}
        lags |= {f"mean of {n}": earlier.rolling_mean(n, min_samples=1) for n in (6, 50)}
        rows = rows.with_columns(**{name: lag.over(key) for name, lag in lags.items()})
    if when:
        rows = rows.with_columns((at := pl.col(when)).str.to_datetime(time_zone="UTC"))
        for days in 1, 7:
            past = rows.group_by(key, at + pl.duration(days=days))
            past = past.agg(pl.col("y").mean().alias(f"{days} days ago"))
            rows = rows.join(past, on=[key, when], how="left", maintain_order="left")
        hour = at.dt.hour() + at.dt.minute() / 60
        rows = rows.with_columns(_hour=hour, _weekday=at.dt.weekday(), _month=at.dt.month())
    rows = rows.drop("y", "_everything", *about["text"], *[when] * bool(when))
    return rows.with_columns(pl.col(about["categorical"]).cast(pl.String))


def refitted_lightgbm(features: pl.DataFrame, y: np.ndarray, classes: int) -> np.ndarray:
    """Fitted on all history at each 15% of growth, and stopped early on a sixth of the rows."""
    categories = [j for j, kind in enumerate(features.dtypes) if kind == pl.String]
    x = features.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy()
    options: dict[str, Any] = {"objective": "binary" if classes else "l2"}
    if classes > 2:
        options = {"objective": "multiclass", "num_class": classes, "lambda_l2": 1}
    options |= {"num_threads": 1, "verbose": -1, "force_col_wise": True}
    said, known = _so_far(y, classes), FIRST_FIT
    while known < len(y):
        is_held = np.arange(known) % 6 == 0
        training, held = (
            lightgbm.Dataset(x[:known][rows], y[:known][rows], categorical_feature=categories)
            for rows in (~is_held, is_held)
        )
        stopping = lightgbm.early_stopping(15, verbose=False)
        model = lightgbm.train(options, training, 400, [held], callbacks=[stopping])
        ahead = slice(known, known := math.ceil(GROWTH * known))
        scores = model.predict(x[ahead], num_threads=1).reshape(len(x[ahead]), -1)
        said[ahead] = np.hstack([1 - scores, scores]) if classes == 2 else scores
    return said


def adaptive_forest(features: pl.DataFrame, y: np.ndarray, classes: int) -> np.ndarray:
    """River's adaptive random forest. Its probabilities are kept off 0, which flatters it."""
    categories = features.select(pl.col(pl.String)).columns
    # The regressor's usual leaves are linear models, which take no categories.
    leaves = {"leaf_prediction": "mean"} if categories and not classes else {}
    model = (forest.ARFClassifier if classes else forest.ARFRegressor)(
        seed=0, nominal_attributes=categories, **leaves
    )
    said = _so_far(y, classes)
    for i, row in enumerate(features.iter_rows(named=True)):
        known = {name: value for name, value in row.items() if value is not None}
        if not classes:
            said[i] = model.predict_one(known)
        elif shares := model.predict_proba_one(known):
            said[i] = 0.02 * said[i] + 0.98 * np.array([shares.get(k, 0) for k in range(classes)])
        model.learn_one(known, y[i])
    return said


def _so_far(y: np.ndarray, classes: int) -> np.ndarray:
    """The mean of the earlier labels, or each class's smoothed share of them."""
    outcomes = (y[:, None] == np.arange(classes)) * 1.0 if classes else y[:, None]
    earlier = np.arange(len(y))[:, None]
    return (outcomes.cumsum(axis=0) - outcomes + bool(classes)) / np.maximum(earlier + classes, 1)
