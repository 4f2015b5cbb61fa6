"""The fields and the values that a model has features for. It grows only as samples are learned."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Ints, Record, Records
from streamreg.features import tallies as t
from streamreg.features.block import KIND, TIME, Block, field_code
from streamreg.features.schema import Schema
from streamreg.features.tallies import FIELD, NONE, UNDER_BASIS, Tallies
from streamreg.learners.base import Feature, Kind, Learner

_ID_NAME = r"(?i:(^|[\W_])(id|code|zip)$)|[a-z](Id|ID|Code)$"
_WORTH_A_WARNING = 50  # samples
_SHOWN_LENGTH = 60  # of a category's value in its feature's name

Saved = tuple[Mapping[str, Any], Mapping[str, np.ndarray]]


class Vocabulary:
    """Categories of a `hashed` learner need no features, and get names only to be shown.

    For one that summarises, a field of categories or words has one feature, in place of `(other)`.
    """

    def __init__(self, schema: Schema, learner: type[Learner], saved: Saved | None = None) -> None:
        self._schema, self.hashed, self._summarises = schema, learner.hashed, learner.summarises
        header, arrays = saved or ({}, {})
        self.fields: list[str] = header.get("fields", [])
        self.features = [Feature(name, Kind(kind)) for name, kind in header.get("features", [])]
        self.value_names: list[str] = header.get("value_names", [])
        self.terms: list[int] = header.get("terms", [])  # the feature of each of the schema's
        self.values: Ints = arrays.get("values", np.zeros((0, 2), np.int64))  # hash, feature
        self._reserved: dict[str, int] = header.get("reserved", {})  # of the prior, without a field
        self.derived: Collection[str] = ()  # fields that no record has, since the model adds them
        self._names = {feature.name for feature in self.features}
        codes = np.array([field_code(name) for name in self.fields], np.int64)
        hashes, places = np.r_[np.c_[codes, np.arange(len(codes))], self.values].T.copy()
        candidates, sightings = arrays.get("candidates", self.values[:0]).T.copy()
        self.tallies = tallies = Tallies(
            known=hashing.table_of(hashes, places, 2 * limits.FEATURES),
            fields=arrays["fields"].view(FIELD).ravel() if saved else np.zeros(0, FIELD),
            sightings=hashing.table_of(candidates, sightings, t.MOST_CANDIDATES),
            summarises=learner.summarises,
        )
        tallies.samples, tallies.candidates, tallies.passed_over = arrays.get("registers", [0] * 3)
        if not saved:
            self._add_declared()
        self._add_reserved()
        self._measure()

    def saved(self) -> Saved:
        header = {
            name: getattr(self, name) for name in ("fields", "features", "value_names", "terms")
        }
        tallies = self.tallies
        candidates = tallies.sightings[tallies.sightings[:, 0] != 0]
        return header, {
            "fields": tallies.fields[:, None].view(np.int64),
            "values": self.values,
            "candidates": candidates[np.argsort(candidates[:, 0])],
            "registers": np.array([tallies.samples, tallies.candidates, tallies.passed_over]),
        }

    def kinds(self) -> dict[str, str]:
        """What most of each field's values have been."""
        kinds, counted = {}, self.tallies.fields[["numbers", "times", "texts", "words"]].tolist()
        for name, (numbers, times, texts, words) in zip(self.fields, counted, strict=True):
            counts = {"number": numbers, "time": times, "category": texts}
            usual = "text" if words > 4 * texts else max(counts, key=counts.__getitem__)
            field = self._schema.field(name)
            kinds[name] = (field and field.declared) or usual
        kinds |= dict.fromkeys(self._schema.settings.entity, "entity")
        return {name: kind for name, kind in kinds.items() if name not in self.derived}

    def having(self, count: str) -> list[str]:
        """The fields whose tally of this name is not 0."""
        return [self.fields[f] for f in np.flatnonzero(self.tallies.fields[count]).tolist()]

    @property
    def saved_bytes(self) -> int:
        return 200 * len(self.features) + 16 * self.tallies.candidates

    def warnings(self) -> Iterator[tuple[object, str]]:
        """What a user should hear, each with its subject."""
        fields = self.tallies.fields
        if self.tallies.passed_over > _WORTH_A_WARNING:
            yield (
                "fields",
                (
                    "many records have fields that few others have, and those are not learned from:"
                    " put such names in a list, or --ignore them"
                ),
            )
        cells = fields["numbers"] + fields["times"] + fields["texts"] + fields["words"]
        unseen = (cells == 0) & (fields["feature"] != UNDER_BASIS)
        for f in np.flatnonzero(unseen).tolist() if self.tallies.samples else ():
            yield ("prior", f), f"no sample has had {self.fields[f]!r}, which --prior names"
        like_codes = (fields["numbers"] >= t.ID_SAMPLES) & (fields["unlike_codes"] == 0)
        for name, field in self._where(like_codes, self._summarises):
            repeats = field["repeated_number"]
            if not repeats or re.search(_ID_NAME, name):
                yield ("id", name), _like_an_id(name, repeats)
        # A field may look like an id at first, and then repeat few enough values for all.
        for name, field in self._where(fields["other"] != NONE, not self.hashed):
            if not (t.is_open(field) or field["words"] or field["numbers"] > field["texts"]):
                # A doubt of how the field is read has the same subject, and better advice.
                yield ("doubt", name), _crowded(name, field["repeats"])

    def owners(self) -> dict[int, str]:
        """The field of each feature that has just one, or of a term the first."""
        own = zip(self.fields, self.tallies.fields[["feature", "other"]].tolist(), strict=True)
        owners = {feature: name for name, features in own for feature in features if feature > 0}
        terms = zip(self.terms, self._schema.terms, strict=True)
        return owners | {feature: term.slopes[0][0] for feature, term in terms}

    def grow(self, sample: Block) -> None:
        """Give features to all that has earned them by this one row: numbers, then categories."""
        tallies, cells = self.tallies, sample.cells()
        spelt = sample.spellings.find(cells.hashes())
        at_sight = tallies.takes_new_fields(cells.codes, cells.numbers)
        pairs = list(zip(cells.codes.tolist(), cells.numbers.tolist(), strict=True))
        for wanted in (t.NEW_FIELD, t.NEW_NUMBER), (t.NEW_VALUE, t.NEW_OTHER):
            for code, number in pairs:
                while (
                    verdict := tallies.judge(self._place(code), code, number, at_sight)
                ) in wanted:
                    name = spelt[code & ~KIND]
                    if verdict == t.NEW_FIELD:
                        self._add_field(name)
                    elif verdict == t.NEW_VALUE:
                        self._add_value(name, int(number), spelt.get(int(number)))
                    else:
                        self._add_feature_of(name, verdict == t.NEW_OTHER, code & KIND == TIME)
                    tallies.room = self._room
        self._measure()

    def _where(self, chosen: np.ndarray, applies: bool) -> Iterator[tuple[str, Record]]:
        fields: Records = self.tallies.fields
        found = ((self.fields[f], fields[f]) for f in np.flatnonzero(chosen & applies).tolist())
        return (pair for pair in found if pair[0] not in self.derived)

    def _place(self, code: int) -> int:
        return hashing.get(self.tallies.known, code & ~KIND)

    @property
    def _room(self) -> int:
        # A field may come just before its feature, which must then still fit.
        return limits.FEATURES - max(
            len(self.features), len(self.fields) - 1, len(self.value_names)
        )

    def _measure(self) -> None:
        self.tallies.room, self.tallies.needed = self._room, t.COMMON + len(self.features) // 8

    def _add_declared(self) -> None:
        """The intercept, and the features of the prior and of the bases, exist from the start."""
        settings, terms = self._schema.settings, self._schema.terms
        if settings.intercept:
            self._add_feature("intercept", Kind.INTERCEPT)
        for name in self._schema.basis_fields:
            self._row(name)["feature"] = UNDER_BASIS
        of_terms = {
            each.name: Kind.INDICATOR if each.is_calendar else Kind.NUMBER for each in terms
        }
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
            elif value or self._row(field)["feature"] == NONE:
                self._add_feature_of(field, other=bool(value))

    def _row(self, field: str) -> Record:
        if self._place(field_code(field)) < 0:
            self._add_field(field)
        return self.tallies.fields[self._place(field_code(field))]

    def _add_field(self, name: str) -> None:
        row = np.zeros(1, FIELD)
        declared = (field := self._schema.field(name)) and field.declared not in (None, "number")
        row["feature"], row["other"], row["declared"] = NONE, NONE, bool(declared)
        hashing.put(self.tallies.known, field_code(name), len(self.fields))
        self.tallies.fields = np.concatenate([self.tallies.fields, row])
        self.fields.append(name)

    def _add_feature_of(self, field: str, other: bool, is_time: bool = False) -> None:
        if other and self._summarises:
            self._row(field)["other"] = self._add_feature(f"{field}=(any)", Kind.CATEGORY)
        elif other:
            self._row(field)["other"] = self._add_indicator(f"{field}=(other)")
        else:
            kind = Kind.TIME if is_time else Kind.ACTIVITY if field in self.derived else Kind.NUMBER
            kind = kind if self._summarises else Kind.NUMBER
            self._row(field)["feature"] = self._add_feature(field, kind)

    def _add_value(self, field: str, hashed: int, value: str | None, shown: bool = False) -> None:
        if value is None or (len(value) > _SHOWN_LENGTH and not shown):
            value = f"{(value or '')[:_SHOWN_LENGTH]}…{hashed:x}"
        self.value_names.append(f"{field}={value}")
        feature = self._add_indicator(self.value_names[-1])
        self.values = np.concatenate([self.values, [[hashed, feature]]])
        hashing.put(self.tallies.known, hashed, feature)
        row = self._row(field)
        row["values"], row["fresh"] = row["values"] + 1, row["fresh"] + 1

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
