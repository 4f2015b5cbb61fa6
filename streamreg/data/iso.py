"""Times that are read a column at once: typed ones, and the usual forms of ISO 8601."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from streamreg.compiled import Floats

# The usual forms, which polars reads as `datetime.fromisoformat` does.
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
_FOUR_DIGIT_YEARS = np.datetime64("1000-01-01"), np.datetime64("9999-12-31")


class Moments(NamedTuple):
    seconds: Floats  # since 1970; NaN for a cell that was not read as a time
    is_local: bool  # they name no zone, so --timezone applies
    has_offsets: bool  # they may be written with one from UTC


def of_texts(texts: pl.Series) -> Moments | None:
    """Those of the first one's form, if it is a usual one."""
    if not re.match(_DAY, first := str(texts.first(ignore_nulls=True))):
        return None
    if not (form := next((form for form in _FORMS if re.match(form, first)), None)):
        return None
    if not (alike := texts.str.contains(form)).all():
        texts = texts.set(~alike, None)
    times = texts.str.to_datetime(_FORMS[form], time_unit="us", strict=False, cache=False)
    seconds, zone = times.to_physical().to_numpy() / 1e6, _FORMS[form][-1]
    return Moments(seconds, zone not in "Zz", zone == "z")


def of_datetimes(times: np.ndarray, zone: object) -> Moments | None:
    """From microseconds. None if some year is one whose text may be no time."""
    first, last = _FOUR_DIGIT_YEARS
    if ((times < first) | (times >= last)).any():
        return None
    seconds = np.where(np.isnat(times), np.nan, times.view(np.int64) / 1e6)
    return Moments(seconds, not zone, bool(zone) and str(zone) != "UTC")
