"""Decoded records, column by column: what every format makes and the Task takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Flags, Ints
from streamreg.data.column import Column
from streamreg.errors import InputError

RECORD, LABEL, TOMBSTONE = range(3)
MOST_CELLS = 1 << 21  # records that share few fields would otherwise fill memory with gaps


@dataclass(frozen=True)
class Batch:
    size: int
    columns: Mapping[str, Column]
    source: Callable[[int], bytes]  # a record as it came
    faults: Mapping[int, str] = field(default_factory=dict)  # why records could not be decoded
    roles: Flags | None = None  # RECORD, where None
    places: pl.DataFrame | None = None  # in a broker: topic, partition, offset and row
    lines: Ints | None = None  # in a file

    def __getitem__(self, rows: slice) -> "Batch":
        start, stop, _ = rows.indices(self.size)
        if stop - start == self.size:
            return self
        return Batch(
            stop - start,
            {name: column[rows] for name, column in self.columns.items()},
            lambda row: self.source(start + row),
            {row - start: fault for row, fault in self.faults.items() if start <= row < stop},
            None if self.roles is None else self.roles[rows],
            None if self.places is None else self.places[rows],
            None if self.lines is None else self.lines[rows],
        )

    def column(self, name: str) -> Column:
        """The field's cells, all absent if no record has it."""
        return self.columns.get(name) or Column.of_numbers(np.full(self.size, np.nan))

    def holding(self, records: list[dict[str, Any]]) -> Iterator["Batch"]:
        """This batch with the records as its columns, in pieces if they share few fields."""
        names = set().union(*records)
        if len(names) * self.size > MOST_CELLS and self.size > 1:
            half = self.size // 2
            yield from self[:half].holding(records[:half])
            yield from self[half:].holding(records[half:])
        elif len(names) <= limits.FIELDS and (columns := _columns(records, names)) is not None:
            yield replace(self, columns=columns)
        else:
            flat, faults = _flatten_each(records)
            names = set().union(*flat)
            checked = replace(self, faults={**self.faults, **faults})
            if len(names) * self.size > MOST_CELLS:
                yield from checked.holding(flat)
            else:
                yield replace(checked, columns=_columns(flat, names) or {})


def flatten(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Nested objects and lists as scalars named `a.b` and `a.0`."""
    flat: dict[str, Any] = {}
    _flatten_into(flat, "", record, 1)
    return flat


def field_of(record: Mapping[str, Any], name: str) -> Any:
    """A field by its flat name, or None. A record is flattened only if that is needed."""
    return record[name] if name in record else flatten(record).get(name)


def _flatten_into(flat: dict[str, Any], prefix: str, nested: Any, depth: int) -> None:
    if depth > limits.NESTING:
        raise InputError(f"the record is nested more than {limits.NESTING} deep")
    for step, value in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
        name = f"{prefix}{step}"
        if len(name) > limits.NAME_LENGTH:
            raise InputError(f"a field's name is longer than {limits.NAME_LENGTH} characters")
        if isinstance(value, (dict, list, tuple, np.ndarray)):
            _flatten_into(flat, name + ".", value, depth + 1)
        elif name in flat:
            raise InputError(f"two fields flatten to the name {name!r}")
        elif len(flat) == limits.FIELDS:
            raise InputError(f"the record has more than {limits.FIELDS} fields")
        else:
            flat[name] = value


def _flatten_each(records: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[int, str]]:
    flat, faults = [], {}
    for row, record in enumerate(records):
        try:
            flat.append(flatten(record))
        except InputError as error:
            flat.append({})
            faults[row] = str(error)
    return flat, faults


def _columns(records: Sequence[dict[str, Any]], names: set[str]) -> dict[str, Column] | None:
    """None if some record needs `flatten`, to reshape it or to refuse it."""
    columns = {}
    for name in names:
        values = list(map(dict.get, records, repeat(name)))
        types = set(map(type, values))
        if dict in types or list in types or len(name) > limits.NAME_LENGTH:
            return None
        columns[name] = Column.of_values(values, types)
    return columns
