"""The latest samples as records again, over which the views draw a model's curves.

Which are kept depends on the samples alone, and not on their batches. Free text is left out.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from streamreg.features.block import CATEGORY, KIND, WORD, Block
from streamreg.settings import Settings

Example = dict[str, Any]

_MOST, _MOST_BYTES, _VALUE_LENGTH = 32, 1 << 15, 100


def latest(earlier: list[Example], block: Block, settings: Settings) -> list[Example]:
    """Oldest first, without their keys and labels."""
    kept, room = list[Example](), _MOST_BYTES
    for example in chain(_newest_first(block[-_MOST:], settings.time), reversed(earlier)):
        room -= len(msgspec.json.encode(example))
        if room < 0 or len(kept) == _MOST:
            break
        kept.append(example)
    return kept[::-1]


def _written(seconds: float, offset: int) -> str:
    hours, minutes = divmod(abs(offset) // 60, 60)
    zone = f"{'+-'[offset < 0]}{hours:02}:{minutes:02}" if offset else "Z"
    return f"{np.datetime64(int(seconds) + offset, 's')}{zone}"


def _newest_first(block: Block, time: str | None) -> Iterator[Example]:
    cells = block.cells()
    cells = cells.where(cells.codes & KIND < WORD)
    spelt = block.spellings.find(cells.hashes())
    for row, seconds in reversed(list(enumerate(block.heads["time"].tolist()))):
        found, own = defaultdict[str, list[Any]](list), cells.where(cells.rows == row)
        pairs = zip(own.codes.tolist(), own.numbers.tolist(), strict=True)
        for code, number in pairs:
            if code & KIND < CATEGORY:
                found[spelt[code & ~KIND]].append(number)
            elif 0 < len(text := spelt.get(int(number), "")) <= _VALUE_LENGTH:
                found[spelt[code & ~KIND]].append(text)
        if time and not math.isnan(seconds):  # in ISO 8601, which every --time-format reads
            found[time] = [_written(seconds, int(block.heads["utc_offset"][row]))]
        yield {name: held if held[1:] else held[0] for name, held in sorted(found.items())}
