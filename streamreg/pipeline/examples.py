"""The latest samples as records again, by whose fields the views plot the predictions.

Free text is left out, but for words that several records share.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from streamreg.features.block import CATEGORY, KIND, WORD, Block, field_code
from streamreg.settings import Settings

Example = dict[str, Any]

_MOST, _MOST_BYTES, _VALUE_LENGTH = 32, 1 << 15, 100
_SHARED, _MOST_WORDS = 3, 200
_LEAST_CELL_BYTES = 16  # as JSON, or so: wide records that cannot fit are not worth spelling out


def latest(block: Block, settings: Settings) -> list[Example]:
    """Oldest first, without their keys and labels."""
    kept, room = list[Example](), _MOST_BYTES
    fitting = _MOST_BYTES // (_LEAST_CELL_BYTES * int(block.heads["cells"][-1]) + 1)
    for example in _newest_first(block[-min(max(fitting, 1), _MOST) :], settings.time):
        room -= len(msgspec.json.encode(example))
        if room < 0:
            break
        kept.append(example)
    return kept[::-1]


def common_words(block: Block, fields: Iterable[str]) -> dict[str, list[str]]:
    cells, found = block.cells(), defaultdict[str, list[str]](list)
    words = cells.where(np.isin(cells.codes, [field_code(name) | WORD for name in fields]))
    if len(words.rows):
        _, firsts, counts = np.unique(words.numbers, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_MOST_WORDS]
        words = words.where(firsts[order[counts[order] >= _SHARED]])
        spelt = block.spellings.find(words.hashes())
        for code, number in zip(words.codes.tolist(), words.numbers.tolist(), strict=True):
            if 0 < len(word := spelt.get(int(number), "")) <= _VALUE_LENGTH:
                found[spelt[code & ~KIND]].append(word)
    return dict(found)


def _written(seconds: float, offset: int) -> str:
    hours, minutes = divmod(abs(offset) // 60, 60)
    zone = f"{'+-'[offset < 0]}{hours:02}:{minutes:02}" if offset else "Z"
    return f"{np.datetime64(int(seconds) + offset, 's')}{zone}"


def _newest_first(block: Block, time: str | None) -> Iterator[Example]:
    cells = block.cells()
    cells = cells.where(cells.codes & KIND < WORD)
    spelt = block.spellings.find(cells.hashes())
    ends = np.searchsorted(cells.rows, np.arange(block.size + 1)).tolist()
    pairs = list(zip(cells.codes.tolist(), cells.numbers.tolist(), strict=True))
    for row, seconds in reversed(list(enumerate(block.heads["time"].tolist()))):
        found = defaultdict[str, list[Any]](list)
        for code, number in pairs[ends[row] : ends[row + 1]]:
            if code & KIND < CATEGORY:
                found[spelt[code & ~KIND]].append(number)
            elif 0 < len(text := spelt.get(int(number), "")) <= _VALUE_LENGTH:
                found[spelt[code & ~KIND]].append(text)
        if time and not math.isnan(seconds):  # in ISO 8601, which every --time-format reads
            found[time] = [_written(seconds, int(block.heads["utc_offset"][row]))]
        yield {name: held if held[1:] else held[0] for name, held in sorted(found.items())}
