"""Timestamps as seconds since the epoch."""

import math
from datetime import UTC, datetime

import numpy as np

from streamreg.compiled import Floats
from streamreg.data.column import NUMBER, TEXT, Column

# Seconds reach 1e11 in the year 5138, and milliseconds passed it in 1973.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17, 1e20])
_PER_SECOND = np.array([1, 1e3, 1e6, 1e9, np.nan])


def seconds(column: Column) -> Floats:
    """From ISO 8601, or epoch seconds, milli-, micro- or nanoseconds. NaN for anything else."""
    units = np.searchsorted(_UNIT_STARTS, np.abs(column.numbers), side="right")
    times = np.where(column.marks == NUMBER, column.numbers / _PER_SECOND[units], np.nan)
    written = np.flatnonzero(column.marks == TEXT)
    if len(written) and column.texts is not None:
        texts = column.texts.gather(written).to_list()
        parsed = {text: iso_seconds(text) for text in set(texts)}
        times[written] = list(map(parsed.__getitem__, texts))
    return times


def iso_seconds(text: str) -> float:
    """A time without a zone is UTC, so that no result depends on the machine's."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return math.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
