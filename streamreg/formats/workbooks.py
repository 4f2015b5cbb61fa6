"""A workbook's sheets as CSV."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence

from streamreg.data.batch import scalar
from streamreg.errors import InputError
from streamreg.formats import header
from streamreg.formats.tables import HEAD_LINES

log = logging.getLogger(__name__)

MARKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ROWS_AT_A_TIME = 1 << 14

Rows = Sequence[Sequence[object]]


def sheets_as_csv(content: bytes, expected: header.Expected) -> list[list[bytes]]:
    """The first sheet that names the target, or else the first, and all with the same columns.

    A hidden sheet is often a copy, and is read only if no other will do.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names}
        hidden = {s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible}
        heads = {name: sheet.to_python(nrows=HEAD_LINES) for name, sheet in sheets.items()}
        columns = {name: _columns(head, expected) for name, head in heads.items()}
        first = min(sheets, key=lambda name: (not columns[name], name in hidden))
        alike = {n for n in sheets.keys() - hidden if columns[n] and columns[n] == columns[first]}
        read = [name for name in sheets if name == first or name in alike]
        tables = [[*_as_csv(sheets[name].to_python(skip_empty_area=False))] for name in read]
    except CalamineError as error:
        raise InputError(
            f"the input is a ZIP archive to unpack first, or a damaged workbook: {error}"
        ) from None
    if others := [name for name in sheets if heads[name] and name not in read]:
        said = "reading %s of the workbook, and not %s: sheets with other columns, or hidden ones"
        log.warning(said, _listed(read), _listed(others))
    elif read[1:]:
        log.info("reading the sheets %s as one table", _listed(read))
    return tables


def _columns(head: Rows, expected: header.Expected) -> set[str]:
    """Those that are read. There are none if the sheet does not name the target."""
    rows = [header.respelt([str(cell) for cell in row], expected) for row in head]
    if expected.target:
        rows = [row for row in rows if expected.target.casefold() in map(str.casefold, row)][:1]
    names = max(rows, key=lambda row: sum(map(bool, row)), default=[])
    return {name for name in names if name and expected.wanted(name)}


def _as_csv(rows: Rows) -> Iterator[bytes]:
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        cells = (map(_written, row) for row in rows[start : start + _ROWS_AT_A_TIME])
        csv.writer(text := io.StringIO()).writerows(cells)
        yield text.getvalue().encode()


def _written(cell: object) -> object:
    """A fourth decimal keeps a number such as 1.234 from looking like one with thousands."""
    value = scalar(cell)
    return re.sub(r"\.[0-9]{3}(?![0-9])", r"\g<0>0", repr(value)) if type(value) is float else value


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
