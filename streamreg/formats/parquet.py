"""Parquet to JSON Lines, so that nesting, times and nulls mean what they mean there."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import polars.selectors as cs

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
        # JSON has no infinity, and null would pass for a missing value.
        largest = sys.float_info.max
        table = table.rename(dict(zip(schema.names(), spelt, strict=True))).with_columns(
            cs.by_dtype(pl.Float64).clip(-largest, largest),
            cs.binary().cast(pl.String, strict=False),
        )
        line = 1
        for frame in table.collect_batches(chunk_size=max(_CELLS // len(spelt), 1)):
            frame.write_ndjson(content := io.BytesIO())
            yield Block(line, content.getvalue())
            line += frame.height
    except pl.exceptions.PolarsError as error:
        raise InputError(f"cannot read the Parquet file: {str(error).splitlines()[0]}") from None
