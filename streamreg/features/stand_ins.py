"""What Debezium writes in place of a value that it lacks, or that its format cannot hold."""

import base64
import hashlib
import re
import uuid
from dataclasses import replace

import numpy as np

from streamreg.compiled import Bools
from streamreg.data.batch import Batch
from streamreg.data.column import TEXT, Column
from streamreg.features.fields import covers

# PostgreSQL's log leaves out a large value that an update did not change.
_UNAVAILABLE = "__debezium_unavailable_value"
_BYTES = _UNAVAILABLE.encode()
_SPELLINGS = {
    _UNAVAILABLE,
    base64.b64encode(_BYTES).decode(),
    _BYTES.hex(),
    f'{{"{_UNAVAILABLE}":"{_UNAVAILABLE}"}}',  # an hstore
    str(uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3)),
}
_AS_ONLY_MEMBER = re.compile(rf"\.(0|{_UNAVAILABLE})$")
_LETTERS = [_BYTES.index(byte) for byte in _BYTES]
# PostgreSQL's two infinities, as the connector counts them in each unit.
_ENDLESS = np.array(
    [
        (2**63 - 1, -(2**63)),
        (9223372036825200000, -9223372036832400000),
        (9223372036825200, -9223372036832400),
        (-2147472692, -2147472691),  # days, from the log
        *((-622191234 + day, -625821272 + day) for day in (-1, 0, 1)),  # a snapshot's, by its zone
    ],
    float,
)
_ENDLESS_TEXT = re.compile(r"-?infinity|[+-][0-9]{6,9}-[0-9]{2}-[0-9]{2}(T[0-9:.]+)?Z")
_BASE64 = re.compile(r"(#{4}){0,4}##(#=|==)|(#{4}){1,2}".replace("#", "[A-Za-z0-9+/]"))
_ORDINARY = re.compile(r"[A-Z]?[a-z0-9/]*|[A-Z0-9/]*|([A-Z][a-z]{2,})+[0-9]*")  # words and codes
_SAMPLE, _MANY = 64, 8


def unavailable(batch: Batch, rows: Bools) -> tuple[Batch, dict[str, Bools]]:
    """The batch without the stand-ins that these rows have, and by field the rows that had one."""
    found: dict[str, Bools] = {}
    for name, column in batch.columns.items():
        if column.marks.max(initial=0) >= TEXT and _SPELLINGS.intersection(cells := _cells(column)):
            field = _AS_ONLY_MEMBER.sub("", name)
            lacks = rows & [cell in _SPELLINGS for cell in cells]
            found[field] = found.get(field, False) | lacks
        if (field := name.removesuffix(f".{len(_BYTES) - 1}")) != name:
            found[field] = found.get(field, False) | _lists_the_bytes(batch, field, rows)
    found = {field: lacks for field, lacks in found.items() if lacks.any()}
    columns = dict(batch.columns)
    for field, lacks in found.items():
        columns |= {n: column.without(lacks) for n, column in columns.items() if covers([field], n)}
    return replace(batch, columns=columns), found


def _lists_the_bytes(batch: Batch, field: str, rows: Bools) -> Bools:
    """By which members are equal, since they may have been read as dates or times."""
    *members, beyond = (batch.column(f"{field}.{n}") for n in range(len(_BYTES) + 1))
    fits = rows & members[-1].has_value & ~beyond.has_value
    if len(chosen := np.flatnonzero(fits)):
        lists = zip(*(member[chosen].names().to_list() for member in members), strict=True)
        fits[chosen] = [list(map(each.index, each)) == _LETTERS for each in lists]
    return fits


def finite(column: Column, rows: Bools) -> Column:
    """Without the times that are infinite, in these rows. A float's `Infinity` stays."""
    endless = np.isin(column.numbers, _ENDLESS)
    if (column.undated | np.isinf(column.numbers)).any():
        cells = _cells(column)
        if found := set(filter(_ENDLESS_TEXT.fullmatch, set(cells))):
            endless |= [cell in found for cell in cells]
    return column.without(endless) if (endless := endless & rows).any() else column


def holds_decimals(column: Column, rows: Bools) -> bool:
    """Whether the texts are a few bytes in Base64, as a decimal without its schema is.

    Three or six bytes need no padding, and may pass for a name such as WiFi. Names are few, and
    the first byte of an amount is often small.
    """
    if not len(chosen := np.flatnonzero((column.marks == TEXT) & rows)[:_SAMPLE]):
        return False
    cells = _cells(column)
    texts = {cells[row] for row in chosen.tolist()}
    if not all(map(_BASE64.fullmatch, texts)):
        return False
    odd = [text for text in texts if not _ORDINARY.fullmatch(text)]
    is_telling = len(odd) >= _MANY or all(text[0] in "ABCD/" for text in odd)
    return any("=" in text for text in texts) or (2 * len(odd) > len(texts) and is_telling)


def _cells(column: Column) -> list[str]:
    """A live batch is small, and then a list is far quicker than a call to polars."""
    return [] if column.texts is None else [text or "" for text in column.texts.to_list()]
