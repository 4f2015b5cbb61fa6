"""Parquet and Feather, whose nesting, times and nulls mean what they mean in JSON."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamreg.data import frames
from streamreg.data.batch import Batch, bytes_as_text, only
from streamreg.errors import InputError
from streamreg.features.fields import covers, natural_order
from streamreg.formats import glance, header

KINDS = {b"PAR1": "Parquet", b"ARROW1": "Feather"}
LINES_AT_A_TIME = 256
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


def batches(
    kind: str, files: Sequence[Path], expected: header.Expected, glancing: bool
) -> Iterator[Batch]:
    try:
        line = 1
        for batch in of_table(_scan(kind, list(files), expected), expected, glancing):
            yield replace(batch, lines=np.arange(line, line := line + batch.size))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot read the input as {kind}: {str(error).splitlines()[0]}") from None


def of_table(table: pl.LazyFrame, expected: header.Expected, glancing: bool) -> Iterator[Batch]:
    """A glance has some rows' times and labels."""
    schema = table.collect_schema()
    names = header.respelt(schema.names(), expected)
    spelt = dict(zip(names, schema.dtypes(), strict=False))
    header.check(names, expected, _nested(spelt))
    wanted, named = expected.wanted, [f for f in (expected.time, expected.target) if f]
    if glancing:
        pieces = glance.stretches(table.select(pl.len()).collect().item())
        table = table.filter((pl.row_index() // glance.ROWS).is_in(pieces.tolist()))
    read = [
        (pl.nth(n) if dtype in _AS_STORED else _as_json(pl.nth(n), dtype)).alias(name)
        for n, (name, dtype) in enumerate(zip(names, schema.dtypes(), strict=True))
        if (any(only(field)(name) for field in named) if glancing else wanted(name))
    ]
    unread, rows = header.unread(names, expected), max(frames.CELLS // max(len(read), 1), 1)
    for frame in table.select(read or pl.nth(0)).collect_batches(chunk_size=rows):
        shell = Batch(frame.height, {}, _json_lines(frame))
        yield from placed(frames.batches(frame, wanted, _spelt), shell, unread)


def placed(batches: Iterable[Batch], shell: Batch, unread: Sequence[str]) -> Iterator[Batch]:
    """A frame's batches, with the shell's records as they came and the names of unread columns."""
    start = 0
    for batch in batches:
        own = shell[start : (start := start + batch.size)]
        absent = dict.fromkeys(unread, own.column(""))
        yield replace(own, columns={**absent, **batch.columns}, faults=batch.faults)


def _scan(kind: str, files: list[Path], expected: header.Expected) -> pl.LazyFrame:
    if kind == "Feather":
        return pl.scan_ipc(files, glob=False)
    # Polars takes INT96 for nanoseconds, which end in 2262. A name keeps every digit.
    stored = pl.read_parquet_schema(files[0])
    names = dict(zip(stored, header.respelt(list(stored), expected), strict=True))
    schema = {
        name: dtype if covers(expected.verbatim, names[name]) else _in_microseconds(dtype)
        for name, dtype in stored.items()
    }
    table = pl.scan_parquet(
        files,
        glob=False,
        hive_partitioning=len(files) > 1,
        missing_columns="insert",
        schema=schema,
        cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"),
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


def _in_microseconds(kind: Any) -> Any:
    if isinstance(kind, pl.Struct):
        return pl.Struct({field.name: _in_microseconds(field.dtype) for field in kind.fields})
    if isinstance(kind, pl.List):
        return pl.List(_in_microseconds(kind.inner))
    if isinstance(kind, pl.Map):
        return pl.Map(kind.key, _in_microseconds(kind.value))
    is_fine = isinstance(kind, pl.Datetime) and kind.time_unit == "ns"
    return pl.Datetime("us", kind.time_zone) if is_fine else kind


def _nested(schema: dict[str, pl.DataType]) -> Callable[[str], bool]:
    nested = [name for name, dtype in schema.items() if dtype.is_nested()]
    return lambda field: covers(nested, field)


def _json_lines(frame: pl.DataFrame) -> Callable[[int], bytes]:
    """A row as JSON, written only if it is asked for."""

    @lru_cache(maxsize=1)
    def lines(run: int) -> list[bytes]:
        rows = frame.slice(run * LINES_AT_A_TIME, LINES_AT_A_TIME)
        kinds = enumerate(rows.dtypes)
        rows = rows.with_columns(_as_json(pl.nth(n), k) for n, k in kinds if k in _AS_STORED)
        return rows.write_ndjson().encode().split(b"\n")

    return lambda row: lines(row // LINES_AT_A_TIME)[row % LINES_AT_A_TIME]


def _spelt(series: pl.Series) -> pl.Series:
    return series.to_frame().select(_as_json(pl.nth(0), series.dtype)).to_series()


def _as_json(values: pl.Expr, kind: object) -> pl.Expr:
    """JSON has no bytes and no infinity, whose null would pass for a missing value."""
    if isinstance(kind, pl.Struct):
        inner = (_as_json(pl.field(field.name), field.dtype) for field in kind.fields)
        return values.struct.with_fields(*inner)
    if isinstance(kind, pl.List | pl.Array):
        return values.cast(pl.List(kind.inner)).list.eval(_as_json(pl.element(), kind.inner))
    if isinstance(kind, pl.Map):
        key = _as_json(pl.element().struct["key"], kind.key).cast(pl.String)
        entry = pl.struct(key=key, value=_as_json(pl.element().struct["value"], kind.value))
        return values.map.entries().list.eval(entry).list.to_map()
    if isinstance(kind, pl.BaseExtension):
        return _as_json(values.ext.storage(), kind.ext_storage())
    if kind in (pl.Datetime, pl.Date):  # what no calendar holds is how databases write infinity
        values = pl.when(values.cast(pl.Date).is_between(date.min, date.max)).then(values)
    if isinstance(kind, pl.Datetime):
        return values.dt.to_string("%FT%T%.f%:z" if kind.time_zone else "%F %T%.f")
    if kind in (pl.Binary, pl.Object):
        return values.map_batches(_as_texts, pl.String, is_elementwise=True)
    if kind == pl.Duration:
        return values.dt.total_seconds(fractional=True)
    if kind == pl.Float32:  # by way of its digits, so that 0.1 stays 0.1
        return _as_json(values.cast(pl.String).cast(pl.Float64), pl.Float64)
    if kind == pl.Float64:
        return values.clip(-sys.float_info.max, sys.float_info.max)
    is_text = kind in (pl.Date, pl.Time, pl.Decimal)
    return values.cast(pl.String, strict=False) if is_text else values


def _as_texts(values: pl.Series) -> pl.Series:
    """Bytes or Python's objects."""
    given = values.to_list()
    spell = bytes_as_text if values.dtype == pl.Binary else str
    return pl.Series([None if value is None else spell(value) for value in given], dtype=pl.String)
