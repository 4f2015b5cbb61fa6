"""Where a table starts, how it is delimited, and what its columns are called."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamreg import limits
from streamreg.data.batch import Wanted
from streamreg.data.column import ABSENT, BOOLEAN, TEXT, UNKNOWN, read_text
from streamreg.data.times import IN_UTC, Clock
from streamreg.errors import InputError, suggestion
from streamreg.features.fields import covers
from streamreg.formats.json_records import NAME_THE_ENCODING
from streamreg.formats.messages import PLAIN, Decoding

_DELIMITERS = ",;\t|"
_FIGURES = r"\W*\d[\d\WeETZ]*"  # a number with any marks, or a date
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 20, 20_000


@dataclass(frozen=True)
class Expected:
    """What the reader's caller knows of the fields."""

    target: str | None = None  # marks the header
    required: Mapping[str, str] = field(default_factory=dict)  # with the option that names each
    known: Collection[str] = ()  # a header in another case takes these spellings
    verbatim: Collection[str] = ()  # ids, keys and the like, which are never reformatted numbers
    decoding: Decoding = PLAIN
    time: str | None = None
    clock: Clock = IN_UTC

    @property
    def wanted(self) -> Wanted:
        return self.decoding.wanted


class Header(NamedTuple):
    end: int  # lines up to the first row
    delimiter: str
    quote: str
    names: list[str]  # empty for a column without one
    has_units: bool = False  # in the line below it

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        form: Any = {"delimiter": self.delimiter, "quotechar": self.quote}
        return csv.reader(lines, **form, skipinitialspace=True, strict=strict)


def find(lines: Sequence[str], expected: Expected) -> Header:
    """The header is the first row that names the target, or else the first that is full."""
    if not "".join(lines).strip():
        raise InputError("the table has no header at its start, or one longer than 1 MiB")
    target = (expected.target or "").casefold()
    naming = (i for i, line in enumerate(lines) if target and target in _loose_cells(line))
    start = next(naming, None)
    delimiter, quote = _dialect(lines[start or 0 :], from_header=start is not None)
    if start is None:
        start = _first_full_row(lines, delimiter, quote)
    reader = csv.reader(lines[start:], delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    cells = next(reader)
    if any("\0" in cell or "\ufffd" in cell for cell in cells):
        raise InputError(f"the input is not UTF-8 text{NAME_THE_ENCODING}")
    names = respelt(cells, expected)
    check(names, expected)
    return Header(start + reader.line_num, delimiter, quote, names)


def are_units(first: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Whether a table's first row has words above numbers, and nothing like the cells below it."""
    is_above_numbers = {cell.strip() for cell in first} - {""} == {"-"}  # no unit, all along
    for cell, *below in zip(first, *others, strict=True) if others[1:] else ():
        if (mark := read_text(cell)[0]) <= BOOLEAN or (mark == TEXT and cell in below):
            return False
        if mark == TEXT:
            filled = [other for other in below if ABSENT != read_text(other)[0] != UNKNOWN]
            are_numbers = filled and all(re.fullmatch(_FIGURES, other) for other in filled)
            if are_numbers and re.fullmatch(_FIGURES, cell):
                return False
            is_above_numbers |= bool(are_numbers)
    return is_above_numbers


def respelt(cells: Sequence[str], expected: Expected) -> list[str]:
    spellings = {name.casefold(): name for name in (*expected.known, *expected.required)}
    names = [" ".join(cell.split()) for cell in cells]
    taken = set(names)
    return [n if (s := spellings.get(n.casefold(), n)) in taken else s for n in names]


def unread(names: Sequence[str], expected: Expected) -> list[str]:
    """The options' names for columns that are not read. A batch shows that they exist."""
    skipped = [name for name in names if not expected.wanted(name)]
    return [name for name in expected.required if any(covers([name], c) for c in skipped)]


def check(
    names: Sequence[str], expected: Expected, is_nested: Callable[[str], bool] = lambda _: False
) -> None:
    read = [name for name in names if name and expected.wanted(name)]
    if len(read) > limits.FIELDS or max(map(len, read), default=0) > limits.NAME_LENGTH:
        raise InputError(
            f"the header is past the limit of {limits.FIELDS} columns,"
            f" with names of {limits.NAME_LENGTH} characters: leave some out with --ignore"
        )
    for name, option in expected.required.items():
        if not is_nested(name) and not any(covers([name], column) for column in names):
            nearest = suggestion(name, filter(None, names))
            raise InputError(f"the table has no column {name!r}, which --{option} names{nearest}")
    for name, count in Counter(read).items():
        if count > 1:
            raise InputError(f"the table has {count} columns named {name!r}: rename one")


def _loose_cells(line: str) -> list[str]:
    cells = re.split(f"[{_DELIMITERS}]", line)
    return [" ".join(cell.strip().strip("\"'").split()).casefold() for cell in cells]


def _dialect(lines: Sequence[str], from_header: bool) -> tuple[str, str]:
    sample = "".join(lines[:_SAMPLE_LINES])[:_SAMPLE_CHARACTERS].replace("\0", "")
    candidates = [d for d in _DELIMITERS if d in (lines[0] if from_header else sample)] or [","]
    if len(candidates) == 1 and not sample.startswith("'"):
        return candidates[0], '"'
    import clevercsv  # slow to import, and most tables leave it nothing to decide

    found = clevercsv.Detector().detect(sample, delimiters=candidates)
    delimiter = found.delimiter if found and found.delimiter in candidates else candidates[0]
    # Apostrophes are common in text, so they count as quotes only if the table opens with one.
    return delimiter, "'" if found and found.quotechar == "'" == sample[0] else '"'


def _first_full_row(lines: Sequence[str], delimiter: str, quote: str) -> int:
    """The first column may lack a name, as an index often does."""
    rows = [next(csv.reader([line], delimiter=delimiter, quotechar=quote), []) for line in lines]
    filled = [sum(1 for i, cell in enumerate(row) if cell.strip() or not i) for row in rows]
    usual = Counter(filter(None, map(len, rows))).most_common(1)[0][0]
    full = min(max(filled), usual)
    return next(i for i, count in enumerate(filled) if count >= full)
