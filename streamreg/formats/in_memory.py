"""A data frame of polars or pandas, read as its Parquet file would be."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from streamreg.data import frames
from streamreg.data.batch import NESTED, Batch, scalar
from streamreg.formats import columnar, glance, header
from streamreg.formats.source import Input


class FrameSource(Input):
    kind, can_be_read_again = "columnar", True

    def __init__(self, frame: Any, expected: header.Expected) -> None:
        super().__init__(expected)
        self._frame = frames.require_frame(frame)
        self._start(self._records())

    def _records(self, glancing: bool = False) -> Iterator[Batch]:
        if isinstance(self._frame, pl.DataFrame):
            return columnar.of_table(self._frame.lazy(), self._expected, glancing)
        return _of_pandas(self._frame, self._expected, glancing)


def _of_pandas(frame: Any, expected: header.Expected, glancing: bool) -> Iterator[Batch]:
    names = header.respelt([str(name) for name in frame.columns], expected)
    nested = [name for name, kind in zip(names, frame.dtypes, strict=True) if kind.kind == "O"]
    header.check(names, expected, lambda field: field.startswith(tuple(f"{n}." for n in nested)))
    frame = frame.set_axis(names, axis=1).loc[:, [bool(expected.wanted(n)) for n in names]]
    if glancing:
        pieces = np.arange(len(frame)) // glance.ROWS
        frame = frame[np.isin(pieces, glance.stretches(len(frame)))]
    run = columnar.LINES_AT_A_TIME

    @lru_cache(maxsize=1)
    def lines(number: int) -> list[bytes]:
        rows = frame.iloc[number * run : (number + 1) * run].to_dict("records")
        return [json.dumps(_as_json(row), ensure_ascii=False).encode() for row in rows]

    shell = Batch(len(frame), {}, lambda row: lines(row // run)[row % run])
    batches = frames.batches(frame, expected.wanted)
    yield from columnar.placed(batches, shell, header.unread(names, expected))


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _as_json(member) for name, member in value.items()}
    if isinstance(value, NESTED):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [_as_json(item) for item in items]
    return value if (value := scalar(value)) == value else None
