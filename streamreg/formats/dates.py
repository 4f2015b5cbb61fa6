"""What a whole file shows about its dates, and one record cannot."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from streamreg.data.batch import Batch
from streamreg.data.column import Column
from streamreg.data.times import DAY_AND_MONTH
from streamreg.errors import InputError
from streamreg.features.fields import covers
from streamreg.formats.header import Expected

_SAMPLE = 32
_ANY, _MONTH, _YEAR = r"([0-9]{1,2})[/.-]", r"(0?[1-9]|1[0-2])[/.-]", r"([0-9]{4})"
_DAY_FIRST = f"^ *{_ANY}{_MONTH}{_YEAR}", "${3}/${2}/${1}"
_MONTH_FIRST = f"^ *{_MONTH}{_ANY}{_YEAR}", "${3}/${1}/${2}"

Orders = dict[str, tuple[str, str]]  # by field


def settled(
    batches: Iterable[Batch],
    again: Callable[[], Iterable[Batch]],
    expected: Expected,
    orders: Orders,
) -> Iterator[Batch]:
    """With dates such as 01/02/2026 written year first.

    `again` reads the file from its start, and `orders` keeps what any reading of it has found.
    """
    for batch in batches:
        columns = dict(batch.columns)
        for name, column in batch.columns.items():
            if name not in orders and _holds_dates(name, column, expected):
                orders[name] = _order(name, batch, again, expected)
            if (order := orders.get(name)) and column.texts is not None:
                columns[name] = replace(column, written=column.texts.str.replace(*order))
        yield replace(batch, columns=columns)


def _holds_dates(name: str, column: Column, expected: Expected) -> bool:
    """A stray date among other values is left to be read as a stream's is."""
    if not column.undated.any() or column.texts is None:
        return False
    if not expected.wanted(name) or covers(expected.verbatim, name):
        return False
    rows = np.flatnonzero(column.has_value)
    sample = column.texts[rows[:: len(rows) // _SAMPLE + 1]].to_list()
    dates = [text for text in sample if text and re.match(DAY_AND_MONTH, text)]
    if 4 * len(dates) < len(sample):
        return False
    clock = expected.clock
    unread = column.texts.filter(column.texts.str.contains(DAY_AND_MONTH)).unique()
    return any(np.isnan(clock.read_one(text)) and clock.doubt(name, text) for text in unread)


def _order(
    name: str, batch: Batch, again: Callable[[], Iterable[Batch]], expected: Expected
) -> tuple[str, str]:
    for each in chain([batch], again()):
        if (texts := each.column(name).texts) is None:
            continue
        days, months = (texts.str.contains(pattern) for pattern, _ in (_DAY_FIRST, _MONTH_FIRST))
        day_first, month_first = (days & ~months).any(), (months & ~days).any()
        if day_first != month_first:
            return _DAY_FIRST if day_first else _MONTH_FIRST
        if day_first:
            break
    raise InputError(expected.clock.fault(name, "01/02/2026"))
