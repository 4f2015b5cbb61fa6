"""Times as seconds since the epoch."""

import math
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from streamreg.compiled import Floats
from streamreg.data.column import NUMBER, TEXT, Column, read_text

# Text of this form is a time wherever it stands. Other forms are times only where one is expected.
DATE = r"^ *[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}| *$)"

# Seconds reach 1e11 in the year 5138, and milliseconds passed it in 1973.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17, 1e20])
_PER_SECOND = np.array([1, 1e3, 1e6, 1e9, np.nan])
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# The usual forms, which polars reads as `text_seconds` does.
_DAY, _MINUTE = r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}"
_CLOCKS = {
    rf"{_MINUTE}:[0-5][0-9]": "%H:%M:%S",
    _MINUTE: "%H:%M",
    rf"{_MINUTE}:[0-5][0-9]\.[0-9]{{1,6}}": "%H:%M:%S%.f",
}
_ZONES = {"": "", "Z": "Z", r"[+-][01][0-9]:[0-5][0-9]": "%:z"}
_FORMS = {rf"^{_DAY}$": "%Y-%m-%d"} | {
    rf"^{_DAY}{between}{clock}{zone}$": f"%Y-%m-%d{between}{clock_format}{zone_format}"
    for between in "T "
    for clock, clock_format in _CLOCKS.items()
    for zone, zone_format in _ZONES.items()
}


def seconds(column: Column) -> Floats:
    """From ISO 8601, or epoch seconds, milli-, micro- or nanoseconds. NaN for anything else."""
    times = np.where(column.marks == NUMBER, epoch_seconds(column.numbers), np.nan)
    if len(written := np.flatnonzero(column.marks == TEXT)) and column.texts is not None:
        times[written] = texts_seconds(column.texts.gather(written))
    return times


def seconds_of(value: object) -> float:
    """`seconds` for one of JSON's scalars."""
    mark, number = read_text(str(value))
    if mark == NUMBER:
        return float(epoch_seconds(np.float64(number)))
    return text_seconds(value) if mark == TEXT and type(value) is str else math.nan


def epoch_seconds(numbers: Floats | np.float64) -> Floats:
    return numbers / _PER_SECOND[np.searchsorted(_UNIT_STARTS, np.abs(numbers), side="right")]


def text_seconds(text: str) -> float:
    """A time without a zone is UTC, so that no result depends on the machine's."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return math.nan
    return (
        ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND / 1e6
    )


def texts_seconds(texts: pl.Series) -> Floats:
    """`text_seconds` of each. Those of the first one's form are read at once."""
    times = np.full(len(texts), np.nan)
    if form := next((form for form in _FORMS if re.match(form, texts[0])), None):
        alike = texts.set(~texts.str.contains(form), None)
        moments = alike.str.to_datetime(_FORMS[form], time_unit="us", strict=False, cache=False)
        times = moments.dt.epoch("us").to_numpy() / 1e6
    if len(rest := np.flatnonzero(np.isnan(times))):
        others = texts.gather(rest).to_list()
        parsed = {text: text_seconds(text) for text in set(others)}
        times[rest] = list(map(parsed.__getitem__, others))
    return times
