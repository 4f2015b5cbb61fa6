"""Streams whose truth is known, so that predictions can be checked."""

from pathlib import Path

import numpy as np
import polars as pl

NOISE = 0.5


def table(rows: int, features: int = 16) -> pl.DataFrame:
    """The columns x0, x1, ... and y."""
    random = np.random.default_rng(0)
    weights = random.normal(size=features) * 4 / features**0.5
    x = random.normal(size=(features, rows)).round(6)
    y = (weights @ x + random.normal(0, NOISE, rows)).round(6)
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(x)}).with_columns(y=y)


def curved(rows: int) -> pl.DataFrame:
    x0, x1, x2, x3 = (pl.col(f"x{j}") for j in range(4))
    return table(rows).with_columns(y=(pl.col("y") + x0 * x1 + 2 * x2.abs() + (x3 > 0)).round(6))


def with_categories(records: pl.DataFrame, fields: int, values: int) -> pl.DataFrame:
    """Each value moves the label a little."""
    random = np.random.default_rng(3)
    for j in range(fields):
        drawn = random.integers(values, size=len(records))
        records = records.with_columns(
            ("v" + pl.Series(drawn).cast(pl.String)).alias(f"c{j}"),
            y=(pl.col("y") + random.normal(0, 0.1, values)[drawn]).round(6),
        )
    return records


def with_quoted_text(records: pl.DataFrame) -> pl.DataFrame:
    places = pl.Series(["Paris, France", "Lyon, France", "Turin, Italy"])
    return records.with_columns(c=places[np.random.default_rng(4).integers(3, size=len(records))])


def with_times(records: pl.DataFrame) -> pl.DataFrame:
    seconds = 1_767_225_600 + pl.int_range(pl.len())
    return records.with_columns(at=pl.from_epoch(seconds).dt.to_string("%FT%TZ"))


def nested(records: pl.DataFrame) -> pl.DataFrame:
    x = records.drop("y").columns
    inner = pl.struct(*x[4:8], position=pl.struct(x[8:12]))
    return records.select(*x[:4], "y", device=inner, readings=pl.concat_list(x[12:]))


def with_keys(records: pl.DataFrame, keys: int) -> pl.DataFrame:
    return records.with_columns(key=np.random.default_rng(1).permutation(len(records)) % keys)


def with_late_labels(records: pl.DataFrame, lag: int) -> pl.DataFrame:
    """Each label is a record of its own, `lag` rows after its features."""
    numbered = records.with_row_index("id")
    labels = numbered.select("id", "y", at=pl.col("id") + lag)
    events = pl.concat([numbered.drop("y").with_columns(at="id"), labels], how="diagonal")
    return events.sort("at", maintain_order=True).drop("at")


def written(records: pl.DataFrame, path: Path) -> Path:
    if path.suffix == ".vw":
        features = (
            pl.format(f"{name}={{}}", pl.col(name).str.replace_all(r"\W", "_"))
            if kind == pl.String
            else pl.format(f"{name}:{{}}", name)
            for name, kind in records.drop("y").schema.items()
        )
        line = pl.concat_str("y", pl.lit("|f"), *features, separator=" ")
        records.lazy().select(line).sink_csv(path, include_header=False)
    elif path.suffix == ".parquet":
        records.write_parquet(path)
    elif path.suffix == ".csv":
        records.write_csv(path)
    else:
        records.write_ndjson(path)
    return path


def check(path: Path, y: pl.Series, tolerance: float = 1.25) -> None:
    """Every prediction must be there, and the later ones near the truth."""
    if path.is_dir():
        means = pl.read_ndjson(path / "predictions.jsonl", schema={"mean": pl.Float64})["mean"]
    else:
        means = pl.read_csv(path, has_header=False, schema={"mean": pl.Float64})["mean"]
    if len(means) != len(y):
        raise AssertionError(f"{path.name} has {len(means)} predictions for {len(y)} rows")
    error = float(np.sqrt(np.mean((means - y).tail(len(y) // 10).to_numpy() ** 2)))
    if not error < tolerance * NOISE:
        raise AssertionError(f"the predictions in {path.name} are {error} from the outcomes")
