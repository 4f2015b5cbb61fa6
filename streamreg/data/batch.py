"""Decoded records, column by column: what every format makes and the Task takes."""

import contextlib
import datetime
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Flags, Floats, Ints
from streamreg.data.column import Column, Item
from streamreg.errors import InputError

# The last three are changes to a table's row: gone, or labelled before, alike or otherwise.
RECORD, LABEL, TOMBSTONE, DELETE, REPEAT, CORRECTION = range(6)
SCALARS = frozenset({str, int, float, bool, type(None)})
_BYTES = bytes | bytearray | memoryview
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f\x7f]")

Record = Mapping[Any, Any]
Wanted = Callable[[str], int]  # whether a field, or anything inside it, is of use; or else:
ONE_VALUE = 2  # the field is of use, as a target or a key is, and cannot have several values
WHOLE = 3  # it is of use as it stands, and so becomes its own JSON
NESTED = dict | list | Mapping | tuple | set | frozenset | np.ndarray


def everything(name: str) -> bool:
    return True


def only(field: str) -> Wanted:
    return lambda name: ONE_VALUE if name == field else field.startswith(f"{name}.")


class _Cut(Mapping[str, Column]):
    """Some rows of columns. Few of those are read again, so each is cut when it is asked for."""

    def __init__(self, whole: Mapping[str, Column], start: int, stop: int) -> None:
        if isinstance(whole, _Cut):
            start, stop, whole = whole._start + start, whole._start + stop, whole._whole
        self._whole: Mapping[str, Column] = whole
        self._start: int = start
        self._stop, self._cut = stop, dict[str, Column]()

    def __getitem__(self, name: str) -> Column:
        if name not in self._cut:
            self._cut[name] = self._whole[name][self._start : self._stop]
        return self._cut[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


@dataclass(frozen=True)
class Batch:
    size: int
    columns: Mapping[str, Column]
    source: Callable[[int], bytes] = bytes  # a record as it came
    faults: Mapping[int, str] = field(default_factory=dict)  # why records could not be decoded
    roles: Flags | None = None  # RECORD, where None
    places: pl.DataFrame | None = None  # in a broker: topic, partition, offset and row
    lines: Ints | None = None  # in a file
    timestamps: Floats | None = None  # the broker's, in seconds
    notes: tuple[str, ...] = ()  # for the user, on how the records were read
    shifts: Ints | None = None  # if they were sorted: how much later each stands in its file

    def __getitem__(self, rows: slice) -> "Batch":
        start, stop, _ = rows.indices(self.size)
        if stop - start == self.size:
            return self
        return Batch(
            stop - start,
            _Cut(self.columns, start, stop),
            lambda row: self.source(start + row),
            {row - start: fault for row, fault in self.faults.items() if start <= row < stop},
            None if self.roles is None else self.roles[rows],
            None if self.places is None else self.places[rows],
            None if self.lines is None else self.lines[rows],
            None if self.timestamps is None else self.timestamps[rows],
            self.notes,
            None if self.shifts is None else self.shifts[rows],
        )

    def row_numbers(self, rows: "int | Ints", before: int) -> Any:
        """Where these records stand in the user's input, from 1, if so many were read before."""
        return before + 1 + rows + (0 if self.shifts is None else self.shifts[rows])

    def column(self, name: str) -> Column:
        """The field's cells, all absent if no record has it."""
        return self.columns.get(name) or Column.of_numbers(np.full(self.size, np.nan))

    def holding(self, records: Sequence[dict[str, Any]], wanted: Wanted) -> Iterator["Batch"]:
        """This batch with decoded JSON objects as its columns."""
        names = set().union(*records)
        if is_dense(len(names), records) and (columns := _flat_columns(records, names)):
            return iter([replace(self, columns=columns)])
        return self.flattening(records, wanted)

    def flattening(self, records: Sequence[Record], wanted: Wanted) -> Iterator["Batch"]:
        """This batch with any mappings as its columns, in pieces if they share few fields."""
        flat, faults = [], {}
        for row, record in enumerate(records):
            try:
                flat.append(flatten(record, wanted))
            except InputError as error:
                flat.append({})
                faults[row] = str(error)
        return replace(self, faults={**self.faults, **faults})._pieces(flat)

    def _pieces(self, flat: list[dict[str, Any]]) -> Iterator["Batch"]:
        names = set().union(*flat)
        if is_dense(len(names), flat):
            cells = {name: list(map(dict.get, flat, repeat(name))) for name in names}
            columns = {n: Column.of_values(v, set(map(type, v))) for n, v in cells.items()}
            yield replace(self, columns=columns)
        else:
            half = self.size // 2
            yield from self[:half]._pieces(flat[:half])
            yield from self[half:]._pieces(flat[half:])


def is_dense(columns: int, records: Sequence[Record]) -> bool:
    """Whether records fill enough of so many columns. Their gaps cost time and memory too."""
    return columns * len(records) <= 8 * sum(map(len, records)) + (1 << 14)


def flatten(record: Record, wanted: Wanted = everything) -> dict[str, Any]:
    """Nested objects and lists as JSON's scalars, named `a.b` and `a.0`."""
    if (is_frame := hasattr(type(record), "columns")) or not hasattr(record, "items"):
        hint = ": give a frame to predict_many" * is_frame
        raise InputError(f"a record must be a mapping, and this is a {type(record).__name__}{hint}")
    flat: dict[str, Any] = {}
    _flatten_into(flat, "", record, 1, wanted)
    return flat


def field_of(record: Record, name: str) -> Any:
    """A field by its flat name, or None. A record is flattened only if that is needed."""
    if name in record and type(value := record[name]) in SCALARS:
        return value
    return flatten(record, only(name)).get(name)


def with_field(record: Record, name: str, value: Any) -> dict[str, Any]:
    """A copy in which `field_of` finds the value: within an object, if the name leads into one."""
    for step, inner in record.items():
        if isinstance(inner, dict) and name not in record and name.startswith(f"{step}."):
            return {**record, step: with_field(inner, name[len(step) + 1 :], value)}
    return {**record, name: value}


def scalar(value: Any) -> Any:
    """A value from Python, NumPy or pandas as JSON would have it."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.char}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in SCALARS:
        return value
    if (value == value) is not True:  # pandas' NaT and NA
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return bytes_as_text(bytes(value)) if isinstance(value, _BYTES) else str(value)


def bytes_as_text(content: bytes) -> str:
    """Text as it is. Other bytes are often an id: a UUID if there are 16, and else hexadecimal."""
    with contextlib.suppress(UnicodeError):
        text = content.decode()
        # A name loses the spaces around it, and so two short ids could become one.
        if not _CONTROL.search(text) and (len(content) > 16 or text == text.strip()):
            return text
    digits = content.hex()
    if len(content) != 16:
        return f"0x{digits}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _flatten_into(
    flat: dict[str, Any], prefix: str, nested: Any, depth: int, wanted: Wanted
) -> None:
    if depth > limits.NESTING:
        raise InputError(f"the record is nested more than {limits.NESTING} deep")
    is_list = not hasattr(nested, "items")
    if isinstance(nested, set | frozenset):
        nested = sorted(nested, key=str)
    for step, value in enumerate(nested) if is_list else nested.items():
        name = f"{prefix}{step}"
        if len(name) > limits.NAME_LENGTH:
            raise InputError(f"a field's name is longer than {limits.NAME_LENGTH} characters")
        if type(value) not in SCALARS:
            if not isinstance(value, NESTED):
                value = scalar(value)
            elif (use := wanted(name)) == ONE_VALUE:
                value = _only_value(name, value)
            elif use == WHOLE:
                value = as_json(value)
            elif use:
                _flatten_into(flat, name + ".", value, depth + 1, wanted)
                continue
            else:
                value = None  # its name stays, to show that the field exists
        if name in flat:
            raise InputError(f"two fields flatten to the name {name!r}")
        if len(flat) == limits.FIELDS:
            raise InputError(f"the record has more than {limits.FIELDS} fields")
        flat[name] = Item(value) if is_list and type(value) is str else value


def as_json(nested: Any) -> str:
    """What JSON cannot hold is spelt so that it reads as none."""
    try:
        return _encode(nested).decode()
    except (TypeError, ValueError, RecursionError):
        return "[…]"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | Mapping):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return scalar(value)


_encode = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode


def _only_value(name: str, nested: Any) -> Any:
    """What a wrapper holds, such as `{"double": 6}`, which is how Avro's JSON writes a union."""
    for _ in range(limits.NESTING):
        if not isinstance(nested, NESTED):
            return scalar(nested)
        members = dict(nested.items() if hasattr(nested, "items") else enumerate(nested))
        if len(members) > 1:
            inner = f"{name}.{next(iter(members))}"[: limits.NAME_LENGTH]
            raise InputError(f"{name!r} holds several values, so name one, such as: {inner!r}")
        nested = next(iter(members.values()), None)
    raise InputError(f"the record is nested more than {limits.NESTING} deep")


def _flat_columns(records: Sequence[dict[str, Any]], names: set[str]) -> dict[str, Column] | None:
    """None if some record needs `flatten`, to reshape it or to refuse it."""
    if len(names) > limits.FIELDS:
        return None
    columns = {}
    for name in names:
        values = list(map(dict.get, records, repeat(name)))
        types = set(map(type, values))
        if not types <= SCALARS or len(name) > limits.NAME_LENGTH:
            return None
        columns[name] = Column.of_values(values, types)
    return columns
