"""The shape that most records of a batch share, read without a dict or any Python per record.

It gives the same columns as the general way, several times faster. Whatever does not fit the shape
exactly is left to the general way.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from streamreg import limits
from streamreg.data.batch import Wanted, flatten
from streamreg.data.column import EXACT_INTEGERS, ITEM, TEXT, Column, is_plain_number
from streamreg.errors import InputError

_TYPES: dict[str, Any] = {
    "number": Annotated[float, msgspec.Meta(gt=-EXACT_INTEGERS, lt=EXACT_INTEGERS)],
    "scalar": str | int | float | bool | None,
    "unread": Any,
}
_ROWS_AT_A_TIME = 256  # few enough to stay in the processor's cache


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
        self._scalars: list[tuple[str, attrgetter[Any]]] = []
        self._inner: list[tuple[Shape, attrgetter[Any]]] = []
        self._unread: list[str] = []
        for n, (_, name, kind) in enumerate(form.members):
            field, is_number = f"f{n}", kind == "number"
            if isinstance(kind, Form):
                self._inner.append((inner := Shape(kind), attrgetter(field)))
            elif is_number:
                self._numbers.append((name, field))
            elif kind == "scalar":
                self._scalars.append((name, attrgetter(field)))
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
        is_text = type(records[len(records) // 2]) is bytes
        load = _decoder(self.struct) if is_text else partial(msgspec.convert, type=self.struct)
        gathered, misfits = defaultdict[Any, list[Any]](list), list[int]()
        for start in range(0, len(records), _ROWS_AT_A_TIME):
            part = records[start : start + _ROWS_AT_A_TIME]
            rows, loaded = list[Any](), map(load, part)
            while len(rows) < len(part):
                try:
                    rows.extend(loaded)  # which keeps what came before an error
                except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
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
_decoder = lru_cache(maxsize=64)(lambda row: msgspec.json.Decoder(row).decode)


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
        elif set(map(type, given)) in ({dict}, {list}):
            members.append((step, name, _form_of(given, f"{name}.", wanted)))
        else:
            members.append(
                (step, name, "number" if all(map(is_plain_number, values)) else "scalar")
            )
    return Form(is_list, tuple(members))
