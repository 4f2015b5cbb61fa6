"""Parquet to JSON Lines, so that nesting, times and nulls mean what they mean there."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from streamreg.errors import InputError
from streamreg.features.fields import covers
from streamreg.formats import header
from streamreg.formats.blocks import Block

MAGIC = b"PAR1"
_CELLS = 1 << 18


def blocks(path: Path, expected: header.Expected) -> Iterator[Block]:
    try:
        table = pl.scan_parquet(path, glob=False)
        schema = table.collect_schema()
        spelt = header.respelt(schema.names(), expected)
        nested = [
            name for name, kind in zip(spelt, schema.dtypes(), strict=True) if kind.is_nested()
        ]
        inner = [name for name in expected.required if covers(nested, name)]
        header.check(list(dict.fromkeys(spelt + inner)), expected)
        table = table.rename(dict(zip(schema.names(), spelt, strict=True)))
        table = table.select(_as_json(pl.nth(n), kind) for n, kind in enumerate(schema.dtypes()))
        line = 1
        for frame in table.collect_batches(chunk_size=max(_CELLS // len(spelt), 1)):
            frame.write_ndjson(content := io.BytesIO())
            yield Block(line, content.getvalue())
            line += frame.height
    except pl.exceptions.PolarsError as error:
        raise InputError(f"cannot read the Parquet file: {str(error).splitlines()[0]}") from None


def _as_json(values: pl.Expr, kind: object) -> pl.Expr:
    """JSON has no bytes and no infinity, whose null would pass for a missing value."""
    if isinstance(kind, pl.Struct):
        inner = (_as_json(pl.field(field.name), field.dtype) for field in kind.fields)
        return values.struct.with_fields(*inner)
    if isinstance(kind, pl.List | pl.Array):
        return values.cast(pl.List(kind.inner)).list.eval(_as_json(pl.element(), kind.inner))
    if kind == pl.Float32:  # by way of its digits, so that 0.1 stays 0.1
        return _as_json(values.cast(pl.String).cast(pl.Float64), pl.Float64)
    if kind == pl.Float64:
        return values.clip(-sys.float_info.max, sys.float_info.max)
    return values.cast(pl.String, strict=False) if kind == pl.Binary else values
