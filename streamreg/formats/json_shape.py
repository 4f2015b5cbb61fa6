"""The shape that most records of a batch share, read without a dict or any Python per record.

It gives the same columns as the general way, several times faster. Whatever does not fit the shape
exactly is left to the general way.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from streamreg import limits
from streamreg.compiled import Ints
from streamreg.data.batch import ONE_VALUE, SCALARS, WHOLE, Wanted, as_json, flatten
from streamreg.data.column import EXACT_INTEGERS, ITEM, TEXT, Column, is_plain_number
from streamreg.errors import InputError

_TYPES: dict[str, Any] = {
    "number": Annotated[float, msgspec.Meta(gt=-EXACT_INTEGERS, lt=EXACT_INTEGERS)],
    "scalar": str | int | float | bool | None,
    "whole": Any,
    "unread": Any,
}
_ROWS_AT_A_TIME = 256  # few enough to stay in the processor's cache
_MISFITS = ValueError, TypeError, RecursionError, msgspec.DecodeError


class ObjectLines(Sequence[bytes]):
    """Lines that each begin with `{` and end with `}`, left in the text that holds them.

    No value can then span two lines, so as many values as lines are one to a line.
    """

    def __init__(self, content: bytes, spans: Ints) -> None:
        self._content, self._spans = content, spans

    @classmethod
    def of(cls, content: bytes, spans: Ints) -> "ObjectLines | None":
        """None if some line is of another kind, or too large for a record."""
        octets, (starts, ends) = np.frombuffer(content, np.uint8), spans.T
        braced = (octets[starts] == ord("{")) & (octets[ends - 1] == ord("}"))
        fits = braced & (ends - starts <= limits.RECORD_BYTES)
        return cls(content, spans) if fits.all() else None

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[bytes]:
        for start, end in zip(*self._spans.T.tolist(), strict=True):
            yield self._content[start:end]

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return ObjectLines(self._content, self._spans[rows])
        start, end = self._spans[rows]
        return self._content[start:end]

    def decoded(self, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        """Adjacent lines by one call, or none of them if any does not fit."""
        text = memoryview(self._content)[self._spans[0, 0] : self._spans[-1, 1]]
        with suppress(*_MISFITS):
            if len(rows := decoder.decode_lines(text)) == len(self):
                return rows
        return []


class Form(NamedTuple):
    """An object or a list. Each member has its name there, its flat name, and a type or a form."""

    is_list: bool
    members: tuple[tuple[str, str, "str | Form"], ...]

    def flat_names(self) -> Iterator[str]:
        for _, name, kind in self.members:
            yield from kind.flat_names() if isinstance(kind, Form) else [name]


class Shape:
    """A form as a struct, which holds one more for each form inside it."""

    def __init__(self, form: Form) -> None:
        self._is_list, fields, layout = form.is_list, [], []
        self._numbers: list[tuple[str, str]] = []
        self._scalars: list[tuple[str, Callable[[Any], Any]]] = []
        self._inner: list[tuple[Shape, attrgetter[Any]]] = []
        self._unread: list[str] = []
        for n, (_, name, kind) in enumerate(form.members):
            field, is_number = f"f{n}", kind == "number"
            if isinstance(kind, Form):
                self._inner.append((inner := Shape(kind), attrgetter(field)))
            elif is_number:
                self._numbers.append((name, field))
            elif kind in ("scalar", "whole"):
                getter = attrgetter(field)
                self._scalars.append(
                    (name, getter if kind == "scalar" else partial(_whole, getter))
                )
            else:
                self._unread.append(name)
            held = inner.struct | None if isinstance(kind, Form) else _TYPES[kind]
            fields.append((field, held, math.nan if is_number else None))
            layout.append((field, "d" if is_number else "?"))
        self.struct: Any = msgspec.defstruct(
            "Row",
            fields,
            rename={f"f{n}": step for n, (step, _, _) in enumerate(form.members)},
            array_like=form.is_list,
            forbid_unknown_fields=True,
            gc=False,
        )
        self._blank = self.struct()
        # `?` takes any object, so a whole row can be packed without first being cut.
        self._pack = struct.Struct("=" + "".join(code for _, code in layout)).pack
        self._packed = np.dtype(layout)

    def read(self, records: Sequence[Any]) -> tuple[dict[str, Column], list[int]]:
        """From texts or from dicts: the columns, and the rows that do not fit and so are absent."""
        is_text, decoder = type(records[len(records) // 2]) is bytes, _decoder(self.struct)
        load = decoder.decode if is_text else partial(msgspec.convert, type=self.struct)
        gathered, misfits = defaultdict[Any, list[Any]](list), list[int]()
        for start in range(0, len(records), _ROWS_AT_A_TIME):
            part = records[start : start + _ROWS_AT_A_TIME]
            is_tidy = 2 * _ROWS_AT_A_TIME * len(misfits) <= start  # or most would be read twice
            rows = part.decoded(decoder) if is_tidy and isinstance(part, ObjectLines) else []
            loaded = map(load, () if rows else part)
            while len(rows) < len(part):
                try:
                    rows.extend(loaded)  # which keeps what came before an error
                except _MISFITS:
                    misfits.append(start + len(rows))
                    rows.append(self._blank)
            self._gather(rows, gathered)
        return dict(self._columns(gathered, len(records))), misfits

    def _gather(self, rows: list[Any], into: defaultdict[Any, list[Any]]) -> None:
        if self._numbers:
            into[self].append(b"".join(starmap(self._pack, map(msgspec.structs.astuple, rows))))
        for name, getter in self._scalars:
            into[name].extend(map(getter, rows))
        for inner, getter in self._inner:
            inner._gather([row or inner._blank for row in map(getter, rows)], into)

    def _columns(self, gathered: dict[Any, list[Any]], size: int) -> Iterator[tuple[str, Column]]:
        if self._numbers:
            table = np.frombuffer(b"".join(gathered[self]), self._packed)
            yield from ((name, Column.of_numbers(table[f].copy())) for name, f in self._numbers)
        for name, _ in self._scalars:
            column = Column.of_values(gathered[name], set(map(type, gathered[name])))
            if self._is_list:
                column.marks[column.marks == TEXT] = ITEM
            yield name, column
        for name in self._unread:  # its name stays, to show that the field exists
            yield name, Column.of_numbers(np.full(size, np.nan))
        for inner, _ in self._inner:
            yield from inner._columns(gathered, size)


def _whole(getter: Callable[[Any], Any], row: Any) -> Any:
    value = getter(row)
    return value if type(value) in SCALARS else as_json(value)


def shape_of(sample: Sequence[dict[str, Any]], wanted: Wanted) -> tuple[Shape, int] | None:
    """With the most columns that are worth their gaps. None if these records differ too much."""
    usable, widths = [], []
    for record in filter(None, sample):
        with suppress(InputError):
            widths.append(len(flatten(record, wanted)))
            usable.append(record)
    if 2 * len(usable) <= len(sample):
        return None
    form, most = _form_of(usable, "", wanted), 4 * sorted(widths)[len(widths) // 2] + 8
    names = list(form.flat_names())
    is_usable = 0 < len(names) == len(set(names)) <= min(most, limits.FIELDS)
    return (_shape(form), most) if is_usable else None


_shape = lru_cache(maxsize=64)(Shape)
_decoder = lru_cache(maxsize=64)(msgspec.json.Decoder)


def _form_of(containers: Sequence[Any], prefix: str, wanted: Wanted) -> Form:
    is_list, seen = type(containers[0]) is list, defaultdict(list)
    for container in containers:
        for step, value in enumerate(container) if is_list else container.items():
            seen[str(step)].append(value)
    members: list[tuple[str, str, str | Form]] = []
    for step, values in seen.items():
        name, given = prefix + step, [value for value in values if value is not None]
        if not step.isprintable() or {'"', "\\"} & set(step):
            continue  # msgspec refuses names that JSON must escape
        if not wanted(name):
            members.append((step, name, "unread"))
        elif wanted(name) == WHOLE:
            members.append((step, name, "whole"))
        elif wanted(name) < ONE_VALUE and set(map(type, given)) in ({dict}, {list}):
            members.append((step, name, _form_of(given, f"{name}.", wanted)))
        else:
            members.append(
                (step, name, "number" if all(map(is_plain_number, values)) else "scalar")
            )
    return Form(is_list, tuple(members))
