"""What a vocabulary counts as samples are learned, and its verdict on each cell.

A feature costs every later row, so it must be earned:

- A sample's new fields get theirs at sight while few fields are unproven. Otherwise each must
  prove common, and the more so the wider the model is.
- A category's first values get theirs at sight, so that a small category is exactly one-hot. Later
  values must prove common, and the rest share one, `(other)`. A field that has never repeated a
  value, like an id, gets few.
"""

import math

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Floats, Ints, Record, Records, Struct, inlined, kernel
from streamreg.features.block import CATEGORY, KIND, NUMBER, TIME, UNKNOWN, WORD
from streamreg.learners.common.table import combine

TRIAL = 8  # samples whose fields all get features, so that a wide table is exact from its first row
UNPROVEN = 32  # fields that have features, and have not yet proved common
MOST_VALUES, AT_SIGHT, AT_SIGHT_WITHOUT_REPEATS = 256, 64, 12
COMMON, WINDOW = 6, 2048  # sightings, within so many samples
MOST_CANDIDATES = 3 * limits.FIELDS
ID_SAMPLES = 500  # numbers, that show whether a field is an id
_TAG_SETTLES = 32  # numbers

FIELD = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("feature", "other"),  # the features of its number and of `(other)`
            *("numbers", "times", "texts", "words", "ones"),  # counts of its cells
            "unlike_counts",
            *("values", "fresh"),  # that have features, and those of them not yet counted
            *("repeats", "declared"),  # whether a value came twice; and is declared no number
            *("unlike_codes", "repeated_number", "is_tag"),
        )
    ]
)
NONE, UNDER_BASIS = -1, -2  # in place of a feature
# What a cell is to the model. From NEW_FIELD on, it has earned a feature.
KNOWN, SKIPPED, RARE, NEW_FIELD, NEW_NUMBER, NEW_VALUE, NEW_OTHER = range(7)


class Tallies(Struct):
    known: Ints  # a field's code to its place in `fields`, and a value's hash to its feature
    fields: Records
    sightings: Ints  # in this window, of the candidates: what has no feature yet
    candidates: int
    samples: int
    passed_over: int  # samples that had a field without a feature
    room: int  # for features
    needed: int  # sightings of a new field
    summarises: bool  # whether a category is one feature, however many values it has

    @inlined
    def place_of(self, code: int) -> int:
        """Of the cell's field, or MISSING."""
        return hashing.get(self.known, code & ~KIND)

    @kernel
    def takes_new_fields(self, codes: Ints, numbers: Floats) -> bool:
        """Whether the new fields among these cells get features at sight."""
        unproven, previous = 0, 0
        for c, code in enumerate(codes):
            if not math.isnan(numbers[c]):
                unproven += self.place_of(code) < 0 and code != previous and code & KIND != UNKNOWN
                previous = code
        if unproven:
            for field in self.fields:
                unproven += field.numbers + field.times + field.texts + field.words < self.needed
        return self.samples < TRIAL or unproven <= UNPROVEN

    @kernel
    def judge(self, place: int, code: int, number: float, at_sight: bool) -> int:
        kind, has_room = code & KIND, self.room > 0
        if place < 0:
            earns = at_sight or self._sightings(code & ~KIND) >= self.needed
            return NEW_FIELD if earns and has_room and kind != UNKNOWN else SKIPPED
        field = self.fields[place]
        if kind <= TIME:
            return KNOWN if field.feature != NONE else NEW_NUMBER if has_room else SKIPPED
        if not is_value(field, kind):
            return SKIPPED
        if not self.summarises:
            if self._has_feature(int(number)):
                return KNOWN
            is_common = is_open(field) or self._sightings(int(number)) >= COMMON
            if has_room and field.values < MOST_VALUES and is_common:
                return NEW_VALUE
        return RARE if field.other != NONE else NEW_OTHER if has_room else SKIPPED

    @kernel
    def count_number(self, field: Record, code: int, number: float) -> None:
        if field.numbers < ID_SAMPLES and self.summarises and not field.unlike_codes:
            field.unlike_codes = number != np.floor(number)
            if not field.repeated_number:
                field.repeated_number = self.sight(combine(code, int(number % 2.0**52))) > 1
        field.numbers += 1
        # A field that is mostly 1 and never 0, as a tag or a word count is, says 0 by its absence.
        if not field.unlike_counts:
            field.ones += number == 1
            if number < 1 or number != np.floor(number):
                field.unlike_counts, field.is_tag = 1, 0
            elif field.numbers <= _TAG_SETTLES:
                field.is_tag = 2 * field.ones > field.numbers

    @kernel
    def count(self, field: Record, code: int, number: float) -> None:
        kind, hashed = code & KIND, int(number)
        if kind == NUMBER:
            self.count_number(field, code, number)
        field.times += kind == TIME
        if kind <= TIME or not is_value(field, kind):
            return
        field.texts += kind == CATEGORY
        field.words += kind == WORD
        if self._has_feature(hashed):  # a value's first sample is counted after it got that
            field.repeats |= field.fresh == 0
            field.fresh = max(field.fresh - 1, 0)
        elif field.values < MOST_VALUES and not self.summarises:
            field.repeats |= self.sight(hashed) > 1

    @inlined
    def count_sample(self, passed_over: bool) -> None:
        self.samples += 1
        self.passed_over += passed_over
        if self.candidates and (self.samples % WINDOW == 0 or self.candidates == MOST_CANDIDATES):
            self.candidates = 0
            for entry in self.sightings:
                entry[0] = 0

    @kernel
    def sight(self, hashed: int) -> int:
        count = self._sightings(hashed)
        if count > 1 or self.candidates < MOST_CANDIDATES:
            hashing.put(self.sightings, hashed, count)
            self.candidates += count == 1
        return count

    @kernel
    def _sightings(self, hashed: int) -> int:
        """With the one at hand."""
        return max(hashing.get(self.sightings, hashed), 0) + 1

    @inlined
    def _has_feature(self, hashed: int) -> bool:
        return hashing.get(self.known, hashed) != hashing.MISSING


@inlined
def is_open(field: Record) -> bool:
    """Whether the category's next new value gets a feature at first sight."""
    allowed = AT_SIGHT if field["repeats"] else AT_SIGHT_WITHOUT_REPEATS
    return field["values"] < (MOST_VALUES if field["declared"] else allowed)


@inlined
def is_value(field: Record, kind: int) -> bool:
    """A word such as NA is missing among numbers, and a value among categories."""
    return kind != UNKNOWN or field.texts > field.numbers + field.times
