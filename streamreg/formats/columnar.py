"""Parquet and Feather, whose nesting, times and nulls mean what they mean in JSON."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from streamreg.data import frames
from streamreg.data.batch import Batch
from streamreg.errors import InputError
from streamreg.features.fields import covers, natural_order
from streamreg.formats import header

KINDS = {b"PAR1": "Parquet", b"ARROW1": "Feather"}
_LINES_AT_A_TIME = 256
_AS_STORED = pl.Float64, pl.Datetime, pl.Date  # which `frames` has spelt only where it must


def files_in(folder: Path) -> list[Path]:
    """Spark and others keep their own notes in files whose names begin with `_` or `.`."""
    files = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part[0] in "_." for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files")
    return sorted(files, key=lambda path: natural_order(str(path)))


def batches(kind: str, files: Sequence[Path], expected: header.Expected) -> Iterator[Batch]:
    try:
        table = _scan(kind, list(files))
        schema = table.collect_schema()
        spelt = dict(zip(header.respelt(schema.names(), expected), schema.dtypes(), strict=False))
        header.check(header.respelt(schema.names(), expected), expected, _nested(spelt))
        read = [
            (pl.nth(n) if dtype in _AS_STORED else _as_json(pl.nth(n), dtype)).alias(name)
            for n, (name, dtype) in enumerate(spelt.items())
            if expected.wanted(name)
        ]
        unread, line = header.unread(list(spelt), expected), 1
        rows = max(frames.CELLS // max(len(read), 1), 1)
        for frame in table.select(read or pl.nth(0)).collect_batches(chunk_size=rows):
            start, source = 0, _json_lines(frame)
            for batch in frames.batches(frame, expected.wanted, _spelt):
                shell = Batch(frame.height, {}, source, lines=line + np.arange(frame.height))
                shell = shell[start : (start := start + batch.size)]
                absent = dict.fromkeys(unread, shell.column(""))
                yield replace(shell, columns={**absent, **batch.columns}, faults=batch.faults)
            line += frame.height
    except pl.exceptions.PolarsError as error:
        raise InputError(f"cannot read the input as {kind}: {str(error).splitlines()[0]}") from None


def _scan(kind: str, files: list[Path]) -> pl.LazyFrame:
    if kind == "Feather":
        return pl.scan_ipc(files, glob=False)
    table = pl.scan_parquet(
        files, glob=False, hive_partitioning=len(files) > 1, missing_columns="insert"
    )
    # Only pandas' own note says that a column of integers was categorical.
    noted = json.loads(pl.read_parquet_metadata(files[0]).get("pandas", "{}")).get("columns", [])
    categorical = {
        column["field_name"] for column in noted if column["pandas_type"] == "categorical"
    }
    return table.with_columns(
        pl.nth(n).cast(pl.String).cast(pl.Categorical)
        for n, name in enumerate(table.collect_schema())
        if name in categorical
    )


def _nested(schema: dict[str, pl.DataType]) -> Callable[[str], bool]:
    nested = [name for name, dtype in schema.items() if dtype.is_nested()]
    return lambda field: covers(nested, field)


def _json_lines(frame: pl.DataFrame) -> Callable[[int], bytes]:
    """A row as JSON, written only if it is asked for."""

    @lru_cache(maxsize=1)
    def lines(run: int) -> list[bytes]:
        rows = frame.slice(run * _LINES_AT_A_TIME, _LINES_AT_A_TIME)
        kinds = enumerate(rows.dtypes)
        rows = rows.with_columns(_as_json(pl.nth(n), k) for n, k in kinds if k in _AS_STORED)
        return rows.write_ndjson().encode().split(b"\n")

    return lambda row: lines(row // _LINES_AT_A_TIME)[row % _LINES_AT_A_TIME]


def _spelt(series: pl.Series) -> pl.Series:
    return series.to_frame().select(_as_json(pl.nth(0), series.dtype)).to_series()


def _as_json(values: pl.Expr, kind: object) -> pl.Expr:
    """JSON has no bytes and no infinity, whose null would pass for a missing value."""
    if isinstance(kind, pl.Struct):
        inner = (_as_json(pl.field(field.name), field.dtype) for field in kind.fields)
        return values.struct.with_fields(*inner)
    if isinstance(kind, pl.List | pl.Array):
        return values.cast(pl.List(kind.inner)).list.eval(_as_json(pl.element(), kind.inner))
    if isinstance(kind, pl.Datetime):
        return values.dt.to_string("%FT%T%.f%:z" if kind.time_zone else "%F %T%.f")
    if kind == pl.Duration:
        return values.dt.total_seconds(fractional=True)
    if kind == pl.Float32:  # by way of its digits, so that 0.1 stays 0.1
        return _as_json(values.cast(pl.String).cast(pl.Float64), pl.Float64)
    if kind == pl.Float64:
        return values.clip(-sys.float_info.max, sys.float_info.max)
    is_text = kind in (pl.Binary, pl.Date, pl.Time, pl.Decimal)
    return values.cast(pl.String, strict=False) if is_text else values
