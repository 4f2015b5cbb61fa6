"""The shape that most records of a batch share, decoded without a dict or any Python per record.

It gives the same columns as the general way, several times faster. Whatever does not fit the shape
exactly is left to the general way.
"""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from streamreg import limits
from streamreg.data.column import EXACT_INTEGERS, Column, is_plain_number

_NUMBER = Annotated[float, msgspec.Meta(gt=-EXACT_INTEGERS, lt=EXACT_INTEGERS)]
_SCALAR = str | int | float | bool | None
_ROWS_AT_A_TIME = 256  # few enough to stay in the processor's cache
_MOST_MISFITS = 0.25


class Shape:
    """Flat records, whose `numbers` are plain numbers where present."""

    def __init__(self, numbers: tuple[str, ...], others: tuple[str, ...]) -> None:
        self.numbers, self.others = numbers, others
        kinds = [(_NUMBER, math.nan)] * len(numbers) + [(_SCALAR, None)] * len(others)
        names = {f"f{n}": name for n, name in enumerate(numbers + others)}
        fields = [(field, kind, absent) for field, (kind, absent) in zip(names, kinds, strict=True)]
        row = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
        self._decode, self._blank = msgspec.json.Decoder(row).decode, row()
        # `?` takes any object, so a whole row can be packed without first being cut.
        self._pack = struct.Struct(f"={len(numbers)}d{len(others)}?").pack
        self._packed = np.dtype([("numbers", float, (len(numbers),)), ("", bool, (len(others),))])
        self._getters = [attrgetter(field) for field in list(names)[len(numbers) :]]

    def read(self, texts: Sequence[bytes]) -> tuple[dict[str, Column], list[int]]:
        """The columns, and the rows that do not fit, which are absent from them."""
        packed, misfits, others = list[bytes](), list[int](), [list[Any]() for _ in self.others]
        for start in range(0, len(texts), _ROWS_AT_A_TIME):
            part = texts[start : start + _ROWS_AT_A_TIME]
            rows, decoded = list[Any](), map(self._decode, part)
            while len(rows) < len(part):
                try:
                    rows.extend(decoded)  # which keeps what came before an error
                except (ValueError, msgspec.DecodeError):
                    misfits.append(start + len(rows))
                    rows.append(self._blank)
            packed.append(b"".join(starmap(self._pack, map(msgspec.structs.astuple, rows))))
            for values, getter in zip(others, self._getters, strict=True):
                values.extend(map(getter, rows))
        numbers = np.frombuffer(b"".join(packed), self._packed)["numbers"].T.copy()
        columns = [*map(Column.of_numbers, numbers)]
        columns += [Column.of_values(values, set(map(type, values))) for values in others]
        return dict(zip(self.numbers + self.others, columns, strict=True)), misfits


def shape_of(sample: Sequence[dict[str, Any]]) -> Shape | None:
    """None if too many of these records are nested, or could not be decoded."""
    flat = [r for r in sample if r and not any(isinstance(v, (dict, list)) for v in r.values())]
    if len(flat) < (1 - _MOST_MISFITS) * len(sample):
        return None
    numeric: dict[str, bool] = {}
    for record in flat:
        for name, value in record.items():
            numeric[name] = numeric.get(name, True) and is_plain_number(value)
    names = [name for name in numeric if _can_name_a_field(name)]
    if not 0 < len(names) <= limits.FIELDS:
        return None
    numbers = tuple(name for name in names if numeric[name])
    return _shape(numbers, tuple(name for name in names if not numeric[name]))


_shape = lru_cache(maxsize=64)(Shape)


def _can_name_a_field(name: str) -> bool:
    """msgspec refuses names that JSON must escape."""
    return len(name) <= limits.NAME_LENGTH and name.isprintable() and not {'"', "\\"} & set(name)
