"""Files that are read whole: a workbook becomes CSV, and a JSON array becomes JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from streamreg import limits
from streamreg.data.batch import scalar
from streamreg.errors import InputError
from streamreg.formats import json_records
from streamreg.formats.tables import HEAD_LINES

WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ROWS_AT_A_TIME = 1 << 14
_PANDAS_LAYOUTS = {"columns", "index", "data"}, {"columns", "data"}, {"schema", "data"}


def sheet_as_csv(content: bytes, target: str | None) -> Iterator[bytes]:
    """The first sheet that names the target, or else the first."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names]
        naming = (s for s in sheets if _names(s.to_python(nrows=HEAD_LINES), target))
        rows = next(naming, sheets[0]).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(
            f"the input is a ZIP archive to unpack first, or a damaged workbook: {error}"
        ) from None
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        cells = (map(_written, row) for row in rows[start : start + _ROWS_AT_A_TIME])
        csv.writer(text := io.StringIO()).writerows(cells)
        yield text.getvalue().encode()


def _written(cell: object) -> object:
    """A fourth decimal keeps a number such as 1.234 from looking like one with thousands."""
    value = scalar(cell)
    return re.sub(r"\.[0-9]{3}(?![0-9])", r"\g<0>0", repr(value)) if type(value) is float else value


def _names(rows: Iterable[Iterable[object]], target: str | None) -> bool:
    cells = {str(cell).strip().casefold() for row in rows for cell in row}
    return target is not None and target.casefold() in cells


def array_as_lines(content: bytes) -> Iterator[bytes]:
    try:
        records = json.loads(content)
    except UnicodeError:
        raise InputError(f"the input is not UTF-8{json_records.NAME_THE_ENCODING}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the input begins as a JSON array, but is not one: {error}") from None
    for start in range(0, len(records), _ROWS_AT_A_TIME):
        lines = map(json.dumps, records[start : start + _ROWS_AT_A_TIME])
        yield "\n".join([*lines, ""]).encode()


def is_one_object(start: bytes, target: str | None) -> bool:
    """Whether a whole table is one JSON object, as pandas writes it unless told otherwise."""
    if re.match(rb"\{[\r\n]", start):
        return True
    if b"\n" in start.rstrip():
        return False
    if len(start) > limits.RECORD_BYTES:
        return bool(re.match(rb'\{"(columns":\[|schema":\{|[^"]*": ?\{")', start))
    with suppress(InputError):
        record = json_records.parse(start)
        if record.keys() in _PANDAS_LAYOUTS:
            return isinstance(record["data"], list)
        rows = {tuple(v) if isinstance(v, dict) else () for v in record.values()}
        return len(rows) == 1 and () not in rows and "." not in (target or "")
    return False
