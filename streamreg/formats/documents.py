"""JSON that is one document: an array becomes JSON Lines, and one object is no stream."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from streamreg import limits
from streamreg.errors import InputError
from streamreg.formats import json_records

_ROWS_AT_A_TIME = 1 << 14
_PANDAS_LAYOUTS = {"columns", "index", "data"}, {"columns", "data"}, {"schema", "data"}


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
