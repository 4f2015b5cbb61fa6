"""Times as seconds since the epoch. No result depends on the machine's zone or date."""

import contextlib
import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from streamreg.compiled import Floats
from streamreg.data import iso
from streamreg.data.column import NUMBER, TEXT, Column, by_distinct, matching, name_of, read_text
from streamreg.data.unicode import normal
from streamreg.settings import TIME_UNITS, Settings

DAY = 86400.0
# Narrow, so that codes and versions such as 10-11-1234 and 2024.1.3 are not taken for dates.
_YEAR = "(?:19|20)[0-9]{2}"
_EITHER_WAY = rf"[0-9]{{1,2}}[/-][0-9]{{1,2}}[/-]{_YEAR}|[0-9]{{1,2}}\.[0-9]{{1,2}}\.{_YEAR}"
DAY_AND_MONTH = rf"^ *(?:{_EITHER_WAY})"
_DATES = (
    rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|{_YEAR}(?:(?:[/-][0-9]{{1,2}}){{2}}|(?:\.[0-9]{{2}}){{2}})"
    rf"|{_EITHER_WAY}|[0-9]{{1,2}}[ -][A-Za-z]{{3,9}}[ -]{_YEAR}"
    rf"|[A-Za-z]{{3,9}} [0-9]{{1,2}},? {_YEAR}"
)
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_DATED = rf"^ *{_WEEKDAY}(?:{_DATES})(?:(?:T|,? +)[0-9]| *$)"
_EVERYDAY = re.compile(
    rf"{_WEEKDAY}({_DATES})(?:(?:T|,? +)([0-9]{{1,2}})(:[0-9:.]+)\s?([AaPp][Mm])?"
    r" ?(UTC|GMT|Z)?([+-][0-9:]+)?(?: UTC)?)?"
)
_OFFSET = (
    r"(?:[0-9]:|T[0-9]{2})[0-9][0-9:.,]*\s?(?:[AaPp][Mm] ?)?(?:UTC|GMT)?"
    r"([+-][0-9]{2}):?([0-9]{2})?"
)
_MONTH = re.compile(rf"({_YEAR})[-/](0[1-9]|1[0-2])")
# Digits that are read as a count since 1970, but may be a date. No value can say which.
_DIGIT_FORMATS = {
    "%Y": "a year",
    "%Y%m": "a month",
    "%Y%j": "a day of a year",
    "%Y%m%d%H": "a date and an hour",
    "%Y%m%d%H%M": "a date and a time",
}
_DATE_FORMATS = "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"

# Seconds reach 1e11 in the year 5138, and milliseconds passed it in 1973.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17, 1e20])
_PER_SECOND = np.array([1, 1e3, 1e6, 1e9, np.nan])
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_CALENDAR_SECONDS = -6e10, 2.5e11  # what `datetime` can hold
_FIRST_TIMES = 64


@dataclass(frozen=True)
class Clock:
    """Reads times by `--time-format` and `--timezone`. What is no time is NaN."""

    format: str | None = None
    zone: str | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Clock":
        return cls(settings.time_format, settings.timezone)

    @property
    def dated(self) -> str:
        """A pattern of the texts that may be times in a field where none is expected."""
        return "[0-9]" if self._pattern else _DATED

    def read(self, column: Column) -> Floats:
        times = self.read_texts(column)
        if (is_number := column.marks == NUMBER).any():
            times = np.where(is_number, self._counted(column.numbers), times)
            if len(rows := np.flatnonzero(is_number & self._may_spell_a_date(column.numbers))):
                spelt = by_distinct(self._digits_seconds, column[rows].categories())
                times[rows] = np.where(np.isnan(spelt), times[rows], spelt)
        return times

    def read_one(self, value: object) -> float:
        """`read` for one of JSON's scalars."""
        mark, number = read_text(str(value))
        if mark != NUMBER:
            return self._text_seconds(value) if mark == TEXT and type(value) is str else math.nan
        if self._may_spell_a_date(number) and not math.isnan(
            spelt := self._digits_seconds(normal(name_of(value) or ""))
        ):
            return spelt
        return float(self._counted(np.float64(number)))

    def read_texts(self, column: Column, like: str | None = None) -> Floats:
        """The times among the cells that are text. One that is not ISO must be `like` a pattern."""
        times, is_text = np.full(len(column.marks), np.nan), column.marks == TEXT
        if column.moments and not self._pattern:
            np.copyto(times, self._zoned(column.moments), where=is_text)
        if len(rows := np.flatnonzero(is_text & np.isnan(times))) and column.texts is not None:
            rows = matching(column.texts, rows, like) if like else rows
            if len(rows) and not self._pattern and (found := iso.of_texts(column.texts[rows])):
                times[rows] = self._zoned(found)
            if len(rows := rows[np.isnan(times[rows])]):
                times[rows] = by_distinct(self._text_seconds, column.texts[rows])
        return times

    def offsets(self, column: Column) -> Floats | float:
        """The seconds by which each time says that it is ahead of UTC, unless there is a zone."""
        may_say = column.moments and column.moments.has_offsets
        if self.zone or not (may_say or column.undated.any()) or column.texts is None:
            return 0.0
        found = column.texts.str.extract_groups(_OFFSET).struct.unnest()
        hours, minutes = (part.cast(pl.Float64).fill_null(0).to_numpy() for part in found)
        return 3600 * hours + np.copysign(60 * minutes, hours)

    def offset_of(self, value: object) -> float:
        """`offsets` for one of JSON's scalars."""
        if type(value) is not str or self.zone or not ("+" in value or "-" in value[10:]):
            return 0.0
        hours, minutes = map(float, found.groups("0")) if (found := _find_offset(value)) else (0, 0)
        return 3600 * hours + math.copysign(60 * minutes, hours)

    def local(self, seconds: Floats, offsets: Floats | float = 0.0) -> Floats:
        """What the clocks showed, as seconds since they showed 1970-01-01 00:00.

        They are the zone's clocks, or else those by which the times were written.
        """
        return seconds + (self._offsets(seconds, is_local=False) if self.zone else offsets)

    def universal(self, local: Floats, offsets: Floats | float = 0.0) -> Floats:
        """The inverse of `local`."""
        return local - (self._offsets(local, is_local=True) if self.zone else offsets)

    def local_one(self, seconds: float, offset: float = 0.0) -> float:
        return seconds + (self._offset(seconds, is_local=False) if self.zone else offset)

    def doubt_count(self, field: str, numbers: Floats) -> str | None:
        """What a stream's first times may be instead, if they are read as counts since 1970."""
        if self.format or not len(numbers := numbers[~np.isnan(numbers)]):
            return None
        begins = f"{field!r} begins at {numbers[0]:.15g}, which is read as"
        if 10_000 <= numbers.min() < 60_000:  # as days, that is near today
            return (
                f"{begins} seconds but may be days since 1970, or a spreadsheet's: say which with"
                " --time-format days, excel or seconds"
            )
        for pattern, meaning in _DIGIT_FORMATS.items():
            if all(_spells(number, pattern) for number in numbers[:_FIRST_TIMES]):
                return (
                    f"{begins} {spelt(self._counted(numbers[:1])[0])} but looks like {meaning}:"
                    f" if it is one, add --time-format {pattern}"
                )
        return None

    def doubt(self, field: str, value: object) -> str | None:
        """Why a value that was not read is refused, if only the order of day and month is open."""
        if type(value) is not str or math.isnan(Clock("%d/%m/%Y")._text_seconds(value)):
            return None
        return (
            f"{field!r} has a date whose day and month could swap:"
            " say which comes first, with --time-format %d/%m/%Y or --time-format %m/%d/%Y"
        )

    def fault(self, field: str, value: object) -> str:
        """Why a value that was not read is refused where a time is expected."""
        return self.doubt(field, value) or (
            f"{field!r} is not a time like 2026-01-31T09:30, or an epoch number,"
            " or one that --time-format describes"
        )

    @property
    def _pattern(self) -> str | None:
        return None if self.format in TIME_UNITS else self.format

    def _zoned(self, moments: iso.Moments) -> Floats:
        seconds, is_local, _ = moments
        return seconds - self._offsets(seconds, is_local) if self.zone and is_local else seconds

    def _counted(self, numbers: Floats | np.float64) -> Floats:
        if self.format not in TIME_UNITS:
            return numbers / _PER_SECOND[np.searchsorted(_UNIT_STARTS, np.abs(numbers), "right")]
        unit, first_day = TIME_UNITS[self.format]
        seconds = np.where(np.abs(numbers) < 1e20, numbers, np.nan) * unit + first_day * DAY
        if unit != DAY:
            return seconds
        seconds = np.round(seconds, 3)  # a fraction of a day is seldom exact
        if not self.zone:
            return seconds
        return seconds - self._offsets(np.ravel(seconds), is_local=True).reshape(seconds.shape)

    def _may_spell_a_date(self, numbers: Floats | float) -> "np.ndarray | bool":
        if self.format in TIME_UNITS or self._pattern:
            return bool(self._pattern)
        return ((numbers > 19e6) & (numbers < 21e6)) | ((numbers > 19e12) & (numbers < 21e12))

    def _digits_seconds(self, digits: str) -> float:
        """20260131 and 20260131093000. A number loses the zero that its date began with."""
        with contextlib.suppress(ValueError):
            if self._pattern:
                digits = digits.zfill(_width(self._pattern))
                return self._seconds(datetime.strptime(digits, self._pattern))
            if digits.isdecimal():
                return self._seconds(datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}"))
        return math.nan

    def _text_seconds(self, text: str) -> float:
        text = text.strip()
        if pattern := self._pattern:
            with contextlib.suppress(ValueError):
                return self._seconds(datetime.strptime(text, pattern))
        try:
            return self._seconds(datetime.fromisoformat(text))
        except ValueError:
            if month := _MONTH.fullmatch(text):
                return self._seconds(datetime(int(month[1]), int(month[2]), 1))
            moment = _everyday(text, self._pattern or "")
            return self._seconds(moment) if moment else math.nan

    def _seconds(self, moment: datetime) -> float:
        offset = moment.utcoffset()
        seconds = (moment.replace(tzinfo=None) - _EPOCH - (offset or timedelta())) // _MICROSECOND
        if offset is None and self.zone:
            return seconds / 1e6 - self._offset(seconds / 1e6, is_local=True)
        return seconds / 1e6

    def _offset(self, seconds: float, is_local: bool) -> float:
        """A local time that comes twice, as clocks go back, is the earlier one."""
        low, high = _CALENDAR_SECONDS
        moment = _EPOCH + timedelta(seconds=math.floor(min(max(seconds, low), high)))
        zone = ZoneInfo(self.zone or "UTC")
        moment = moment if is_local else moment.replace(tzinfo=UTC).astimezone(zone)
        return (zone.utcoffset(moment) or timedelta()).total_seconds()

    def _offsets(self, seconds: Floats, is_local: bool) -> Floats:
        """Looked up once a day, except on the days when the clocks change."""
        seconds = np.nan_to_num(seconds)
        days, day_of = np.unique(seconds // DAY * DAY, return_inverse=True)
        first, last = (
            np.array([self._offset(day, is_local) for day in (days + past).tolist()])[day_of]
            for past in (0, DAY)
        )
        changing = first != last
        first[changing] = [self._offset(each, is_local) for each in seconds[changing].tolist()]
        return first


IN_UTC = Clock()
_find_offset = re.compile(_OFFSET).search


def _spells(number: float, pattern: str) -> bool:
    if len(digits := f"{number:.15g}") != _width(pattern) or not re.match(_YEAR, digits):
        return False
    try:
        return datetime.strptime(digits, pattern).strftime(pattern) == digits
    except ValueError:
        return False


@cache
def _width(pattern: str) -> int:
    return len(_EPOCH.strftime(pattern))


def _everyday(text: str, pattern: str) -> datetime | None:
    """Such as `12/31/2026 1:05 PM` and `5 Jan 2026 10:00:00 UTC`."""
    if not (found := _EVERYDAY.fullmatch(text)) or not (day := _date(found[1], pattern)):
        return None
    _, hours, rest, half, utc, offset = found.groups(default="")
    hour = int(hours or 0)
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half.lower() == "pm")
    zone = offset or ("Z" if utc else "")
    try:
        return datetime.combine(day, time.fromisoformat(f"{hour:02}{rest}{zone}"))
    except ValueError:
        return None


@lru_cache(maxsize=1 << 12)
def _date(text: str, pattern: str) -> date | None:
    """None if it is no date, or could be two. A pattern with the year last settles that."""
    words, readings = " ".join(re.findall(r"\w+", text)), []
    orders = ["%d %m %Y", "%m %d %Y"]
    stated = re.search(r"%([dm])\W*%[dm]\W*%[Yy]", pattern)
    for form in *_DATE_FORMATS, *(orders[::-1] if stated and stated[1] == "m" else orders):
        with contextlib.suppress(ValueError):
            readings.append(datetime.strptime(words, form).date())
    return readings[0] if readings and (stated or len(set(readings)) == 1) else None


def spelt(seconds: float) -> str | None:
    """In ISO 8601, to the second. None for what no calendar holds."""
    low, high = _CALENDAR_SECONDS
    if not low < seconds < high:
        return None
    return (_EPOCH + timedelta(seconds=math.floor(seconds))).isoformat() + "Z"


def spelt_exactly(seconds: float) -> str | None:
    """As one of `as_datetimes` is written: with no decimals, three or six."""
    low, high = _CALENDAR_SECONDS
    if not low < seconds < high:
        return None
    moment = _EPOCH + timedelta(microseconds=round(seconds * 1e6))
    return moment.isoformat(timespec="microseconds").removesuffix("000").removesuffix(".000") + "Z"


def as_datetimes(seconds: Floats) -> pl.Series:
    """In UTC, to the microsecond. Null for what no calendar holds."""
    low, high = _CALENDAR_SECONDS
    micros = np.where((low < seconds) & (seconds < high), np.round(seconds * 1e6), np.nan)
    return pl.Series(micros, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
