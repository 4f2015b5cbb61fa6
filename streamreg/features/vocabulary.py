"""The fields and the values that a model has features for. It grows only as samples are learned.

A feature costs every later row, so it must be earned:

- A sample's new fields get theirs at sight while few fields are unproven. Otherwise each must
  prove common, and the more so the wider the model is.
- A category's first values get theirs at sight, so that a small category is exactly one-hot. Later
  values must prove common, and the rest share one, `(other)`. A field that has never repeated a
  value, like an id, gets few.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Ints, inlined, kernel
from streamreg.features.schema import Schema
from streamreg.features.values import (
    CATEGORY,
    KIND,
    TIME,
    UNKNOWN,
    Values,
    field_code,
)
from streamreg.learners.base import Feature, Kind, Learner
from streamreg.learners.common.table import combine

TRIAL = 8  # samples whose fields all get features, so that a wide table is exact from its first row
UNPROVEN = 32  # fields that have features, and have not yet proved common
MOST_VALUES, AT_SIGHT, AT_SIGHT_WITHOUT_REPEATS = 256, 64, 12
COMMON, WINDOW = 6, 2048  # sightings, within so many samples
_CANDIDATES = 3 * limits.FIELDS
_TAG_SETTLES = 32  # numbers
_ID_SAMPLES, _ID_NAME = 500, r"(?i:(^|[\W_])(id|code|zip)$)|[a-z](Id|ID|Code)$"
_WORTH_A_WARNING = 50  # samples
_SHOWN_LENGTH = 60  # of a category's value in its feature's name

# A row of `Tables.fields`. First the features of its number and of `(other)`. Then counts: of its
# cells by kind, of the numbers that were 1, of those that were no counts, of its values that have
# features, and of those of them that are yet to be counted. Last whether it has repeated a value,
# is declared to be no number, has had a fraction, has repeated a number, and is a tag.
FEATURE, OTHER, NUMBERS, TIMES, TEXTS, WORDS, ONES, UNLIKE_COUNTS, VALUES = range(9)
FRESH, REPEATS, DECLARED, UNLIKE_CODES, REPEATED_NUMBER, IS_TAG = range(9, 15)
NONE, UNDER_BASIS = -1, -2
# `Tables.registers`. PASSED_OVER counts the samples that had a field without a feature.
SAMPLES, CANDIDATES, PASSED_OVER, ROOM, NEEDED, SUMMARISES = range(6)
# What a cell is to the model. From NEW_FIELD on, it has earned a feature.
KNOWN, SKIPPED, RARE, NEW_FIELD, NEW_NUMBER, NEW_VALUE, NEW_OTHER = range(7)


class Tables(NamedTuple):
    known: Ints  # a field's code to its row of `fields`, and a value's hash to its feature
    fields: Ints
    candidates: Ints  # sightings in this window of what has no feature
    registers: Ints


class Vocabulary:
    """Categories of a `hashed` learner need no features, and get names only to be shown.

    For one that summarises, a field of categories or words has one feature, in place of `(other)`.
    """

    def __init__(
        self, schema: Schema, learner: type[Learner], saved: "Saved | None" = None
    ) -> None:
        self._schema, self.hashed, self._summarises = schema, learner.hashed, learner.summarises
        header, arrays = saved or ({}, {})
        self.fields: list[str] = header.get("fields", [])
        self.features = [Feature(name, Kind(kind)) for name, kind in header.get("features", [])]
        self.value_names: list[str] = header.get("value_names", [])
        self.terms: list[int] = header.get("terms", [])  # the feature of each of the schema's
        self.values: Ints = arrays.get("values", np.zeros((0, 2), np.int64))  # hash, feature
        self._reserved: dict[str, int] = header.get("reserved", {})  # of the prior, without a field
        self._names = {feature.name for feature in self.features}
        codes = np.array([field_code(name) for name in self.fields], np.int64)
        hashes, places = np.r_[np.c_[codes, np.arange(len(codes))], self.values].T.copy()
        candidates = arrays.get("candidates", self.values[:0])
        self.tables = Tables(
            hashing.table_of(hashes, places, 2 * limits.FEATURES),
            arrays.get("fields", np.zeros((0, IS_TAG + 1), np.int64)),
            hashing.table_of(candidates[:, 0].copy(), candidates[:, 1].copy(), _CANDIDATES),
            np.r_[arrays.get("registers", [0, 0, 0]), 0, 0, learner.summarises],
        )
        if not saved:
            self._add_declared()
        self._add_reserved()
        self._measure()

    def saved(self) -> "Saved":
        header = {
            name: getattr(self, name) for name in ("fields", "features", "value_names", "terms")
        }
        candidates = self.tables.candidates[self.tables.candidates[:, 0] != 0]
        return header, {
            "fields": self.tables.fields,
            "values": self.values,
            "candidates": candidates[np.argsort(candidates[:, 0])],
            "registers": self.tables.registers[:ROOM],
        }

    def kinds(self) -> dict[str, str]:
        """What most of each field's values have been."""
        kinds = {}
        for name, row in zip(self.fields, self.tables.fields.tolist(), strict=True):
            counts = {"number": row[NUMBERS], "time": row[TIMES], "category": row[TEXTS]}
            usual = "text" if row[WORDS] > 4 * row[TEXTS] else max(counts, key=counts.__getitem__)
            field = self._schema.field(name)
            kinds[name] = (field and field.declared) or usual
        return kinds

    @property
    def saved_bytes(self) -> int:
        return 200 * len(self.features) + 16 * int(self.tables.registers[CANDIDATES])

    def warnings(self) -> Iterator[tuple[object, str]]:
        """What a user should hear, each with its subject."""
        fields, registers = self.tables.fields, self.tables.registers
        if registers[PASSED_OVER] > _WORTH_A_WARNING:
            yield (
                "fields",
                (
                    "many records have fields that few others have, and those are not learned from:"
                    " put such names in a list, or --ignore them"
                ),
            )
        unseen = ~fields[:, NUMBERS : WORDS + 1].any(axis=1) & (fields[:, FEATURE] != UNDER_BASIS)
        for f in np.flatnonzero(unseen).tolist() if registers[SAMPLES] else ():
            yield ("prior", f), f"no sample has had {self.fields[f]!r}, which --prior names"
        is_whole = (fields[:, UNLIKE_CODES] == 0) & (fields[:, NUMBERS] >= _ID_SAMPLES)
        for f in np.flatnonzero(is_whole).tolist() if self._summarises else ():
            if not fields[f, REPEATED_NUMBER] or re.search(_ID_NAME, self.fields[f]):
                yield ("id", f), _like_an_id(self.fields[f], fields[f, REPEATED_NUMBER])
        # A field may look like an id at first, and then repeat few enough values for all.
        for f in () if self.hashed else np.flatnonzero(fields[:, OTHER] != NONE).tolist():
            if not (
                is_open(fields, f) or fields[f, WORDS] or fields[f, NUMBERS] > fields[f, TEXTS]
            ):
                yield ("crowded", f), _crowded(self.fields[f], fields[f, REPEATS])

    def owners(self) -> dict[int, str]:
        """The field of each feature that has just one, or of a term the first."""
        owners = {
            int(row[c]): name for name, row in self.rows() for c in (FEATURE, OTHER) if row[c] > 0
        }
        return owners | {
            f: t.slopes[0][0] for f, t in zip(self.terms, self._schema.terms, strict=True)
        }

    def rows(self) -> Iterator[tuple[str, Ints]]:
        return zip(self.fields, self.tables.fields, strict=True)

    def grow(self, sample: Values) -> None:
        """Give features to all that has earned them by this sample: numbers, then categories."""
        spelt = sample.spellings.find(sample.hashes())
        at_sight = takes_new_fields(self.tables, sample.codes)
        cells = list(zip(sample.codes.tolist(), sample.numbers.tolist(), strict=True))
        for wanted in (NEW_FIELD, NEW_NUMBER), (NEW_VALUE, NEW_OTHER):
            for code, number in cells:
                while (verdict := judge(self.tables, code, number, at_sight)) in wanted:
                    name = spelt[code & ~KIND]
                    if verdict == NEW_FIELD:
                        self._add_field(name)
                    elif verdict == NEW_VALUE:
                        self._add_value(name, int(number), spelt.get(int(number)))
                    else:
                        self._add_feature_of(name, verdict == NEW_OTHER, code & KIND == TIME)
                    self.tables.registers[ROOM] = self._room
        self._measure()

    @property
    def _room(self) -> int:
        # A field may come just before its feature, which must then still fit.
        return limits.FEATURES - max(
            len(self.features), len(self.fields) - 1, len(self.value_names)
        )

    def _measure(self) -> None:
        self.tables.registers[[ROOM, NEEDED]] = self._room, COMMON + len(self.features) // 8

    def _add_declared(self) -> None:
        """The intercept, and the features of the prior and of the bases, exist from the start."""
        settings, terms = self._schema.settings, self._schema.terms
        if settings.intercept:
            self._add_feature("intercept", Kind.INTERCEPT)
        for name in self._schema.basis_fields:
            self._row(name)[FEATURE] = UNDER_BASIS
        of_terms = {t.name: Kind.INDICATOR if t.is_calendar else Kind.NUMBER for t in terms}
        for name in settings.prior.features if settings.prior else ():
            if name not in self._names:
                kind = of_terms.get(name, Kind.INDICATOR if "=" in name else Kind.NUMBER)
                self._reserved[name] = self._add_feature(name, kind)
        self.terms = [self._add_feature(term.name, of_terms[term.name]) for term in terms]

    def _add_reserved(self) -> None:
        """Tie the prior's features to their fields, so that the first prediction has them."""
        for name in list(self._reserved):
            field, _, value = name.partition("=")
            if value and value != "(other)":
                self._add_value(field, _hash_of_shown(field, value), value, shown=True)
            elif value or self._row(field)[FEATURE] == NONE:
                self._add_feature_of(field, other=bool(value))

    def _row(self, field: str) -> Ints:
        if (place := hashing.get(self.tables.known, field_code(field))) == hashing.MISSING:
            self._add_field(field)
            place = -1
        return self.tables.fields[place]

    def _add_field(self, name: str) -> None:
        row = np.zeros((1, IS_TAG + 1), np.int64)
        declared = (field := self._schema.field(name)) and field.declared not in (None, "number")
        row[0, [FEATURE, OTHER, DECLARED]] = NONE, NONE, bool(declared)
        hashing.put(self.tables.known, field_code(name), len(self.fields))
        self.tables = self.tables._replace(fields=np.concatenate([self.tables.fields, row]))
        self.fields.append(name)

    def _add_feature_of(self, field: str, other: bool, is_time: bool = False) -> None:
        if other and self._summarises:
            self._row(field)[OTHER] = self._add_feature(f"{field}=(any)", Kind.CATEGORY)
        elif other:
            self._row(field)[OTHER] = self._add_indicator(f"{field}=(other)")
        else:
            self._row(field)[FEATURE] = self._add_feature(
                field, Kind.TIME if is_time and self._summarises else Kind.NUMBER
            )

    def _add_value(self, field: str, hashed: int, value: str | None, shown: bool = False) -> None:
        if value is None or (len(value) > _SHOWN_LENGTH and not shown):
            value = f"{(value or '')[:_SHOWN_LENGTH]}…{hashed:x}"
        self.value_names.append(f"{field}={value}")
        feature = self._add_indicator(self.value_names[-1])
        self.values = np.concatenate([self.values, [[hashed, feature]]])
        hashing.put(self.tables.known, hashed, feature)
        self._row(field)[[VALUES, FRESH]] += 1

    def _add_indicator(self, name: str) -> int:
        return 0 if self.hashed else self._add_feature(name, Kind.INDICATOR)

    def _add_feature(self, name: str, kind: Kind) -> int:
        if name in self._reserved:
            return self._reserved.pop(name)
        while name in self._names:
            name += "'"
        self._names.add(name)
        self.features.append(Feature(name, kind))
        return len(self.features) - 1


Saved = tuple[Mapping[str, Any], Mapping[str, np.ndarray]]


def _like_an_id(name: str, repeats: bool) -> str:
    if repeats:
        return (
            f"{name!r} looks like a code, and is read as a number: --categorical learns each value"
        )
    return f"{name!r} looks like an id, as its whole numbers never repeat: you can --ignore it"


def _crowded(name: str, repeats: bool) -> str:
    if not repeats:
        return f"{name!r} looks like an id or free text, as no value repeats: --ignore it"
    return (
        f"{name!r} has many values, so the rare ones share one feature."
        " If it is an id or free text, --ignore it"
    )


def _hash_of_shown(field: str, value: str) -> int:
    if value[_SHOWN_LENGTH:].startswith("…"):
        return int(value[_SHOWN_LENGTH + 1 :], 16)
    return hashing.salted_one(hashing.hash_name(value), hashing.hash_name(field))


@kernel
def is_open(fields: Ints, f: int) -> bool:
    """Whether the category's next new value gets a feature at first sight."""
    allowed = AT_SIGHT if fields[f, REPEATS] else AT_SIGHT_WITHOUT_REPEATS
    return fields[f, VALUES] < (MOST_VALUES if fields[f, DECLARED] else allowed)


@inlined
def is_value(fields: Ints, f: int, kind: int) -> bool:
    """A word such as NA is missing among numbers, and a value among categories."""
    return kind != UNKNOWN or fields[f, TEXTS] > fields[f, NUMBERS] + fields[f, TIMES]


@inlined
def _sightings(tables: Tables, hashed: int) -> int:
    """With the one at hand."""
    return max(hashing.get(tables.candidates, hashed), 0) + 1


@kernel
def takes_new_fields(tables: Tables, codes: Ints) -> bool:
    """Whether the new fields among these cells get features at sight."""
    unproven, previous = 0, 0
    for code in codes:
        is_new = hashing.get(tables.known, code & ~KIND) == hashing.MISSING
        unproven += is_new and code != previous and code & KIND != UNKNOWN
        previous = code
    for f in range(len(tables.fields) if unproven else 0):
        row = tables.fields[f]
        unproven += row[NUMBERS] + row[TIMES] + row[TEXTS] + row[WORDS] < tables.registers[NEEDED]
    return tables.registers[SAMPLES] < TRIAL or unproven <= UNPROVEN


@kernel
def judge(tables: Tables, code: int, number: float, at_sight: bool) -> int:
    fields, kind, has_room = tables.fields, code & KIND, tables.registers[ROOM] > 0
    f = hashing.get(tables.known, code & ~KIND)
    if f == hashing.MISSING:
        earns = at_sight or _sightings(tables, code & ~KIND) >= tables.registers[NEEDED]
        return NEW_FIELD if earns and has_room and kind != UNKNOWN else SKIPPED
    if kind <= TIME:
        return KNOWN if fields[f, FEATURE] != NONE else NEW_NUMBER if has_room else SKIPPED
    if not is_value(fields, f, kind):
        return SKIPPED
    if tables.registers[SUMMARISES]:
        return KNOWN if fields[f, OTHER] != NONE else NEW_OTHER if has_room else SKIPPED
    if hashing.get(tables.known, int(number)) != hashing.MISSING:
        return KNOWN
    if has_room and fields[f, VALUES] < MOST_VALUES:  # noqa: SIM102
        if is_open(fields, f) or _sightings(tables, int(number)) >= COMMON:
            return NEW_VALUE
    return RARE if fields[f, OTHER] != NONE else NEW_OTHER if has_room else SKIPPED


@inlined
def _sight(tables: Tables, hashed: int) -> int:
    count = _sightings(tables, hashed)
    if count > 1 or tables.registers[CANDIDATES] < _CANDIDATES:
        hashing.put(tables.candidates, hashed, count)
        tables.registers[CANDIDATES] += count == 1
    return count


@inlined
def count_number(fields: Ints, f: int, number: float) -> None:
    """A field that is mostly 1 and never 0, as a tag or a word count is, says 0 by its absence."""
    fields[f, NUMBERS] += 1
    if not fields[f, UNLIKE_COUNTS]:
        fields[f, ONES] += number == 1
        if number < 1 or number != np.floor(number):
            fields[f, UNLIKE_COUNTS], fields[f, IS_TAG] = 1, 0
        elif fields[f, NUMBERS] <= _TAG_SETTLES:
            fields[f, IS_TAG] = 2 * fields[f, ONES] > fields[f, NUMBERS]


@inlined
def count_code(tables: Tables, f: int, code: int, number: float) -> None:
    """Whether a field's first numbers are whole, and whether any comes twice."""
    fields = tables.fields
    if fields[f, NUMBERS] < _ID_SAMPLES and not fields[f, UNLIKE_CODES]:
        fields[f, UNLIKE_CODES] = number != np.floor(number)
        if not fields[f, REPEATED_NUMBER]:
            fields[f, REPEATED_NUMBER] = _sight(tables, combine(code, int(number % 2.0**52))) > 1


@inlined
def count_text(tables: Tables, f: int, kind: int, hashed: int, is_known: bool) -> None:
    fields = tables.fields
    if kind != UNKNOWN:
        fields[f, TEXTS if kind == CATEGORY else WORDS] += 1
    if is_known:  # a value's first sample is counted after it got its feature
        fields[f, REPEATS] |= fields[f, FRESH] == 0
        fields[f, FRESH] = max(fields[f, FRESH] - 1, 0)
    elif fields[f, VALUES] < MOST_VALUES and not tables.registers[SUMMARISES]:
        fields[f, REPEATS] |= _sight(tables, hashed) > 1


@inlined
def count_new_field(tables: Tables, code: int) -> None:
    _sight(tables, code & ~KIND)


@inlined
def count_sample(tables: Tables, passed_over: bool) -> None:
    registers = tables.registers
    registers[SAMPLES] += 1
    registers[PASSED_OVER] += passed_over
    is_due = registers[SAMPLES] % WINDOW == 0 or registers[CANDIDATES] == _CANDIDATES
    if is_due and registers[CANDIDATES]:
        registers[CANDIDATES] = 0
        for place in range(len(tables.candidates)):
            tables.candidates[place, 0] = 0
