"""The growing list of fields, and the features that they give. Nothing is ever taken out."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamreg import limits
from streamreg.compiled import Ints
from streamreg.data.batch import Batch
from streamreg.errors import InputError, SettingsError
from streamreg.features import bases, fields
from streamreg.features.fields import Field, Reading
from streamreg.features.vocabulary import OTHER, SOURCE, Vocabulary
from streamreg.learners.base import Feature, Kind
from streamreg.settings import Settings

_SHOWN_LENGTH = 60  # of a category's value in its feature's name


class Layout:
    def __init__(self, settings: Settings, hashed: bool) -> None:
        self.settings = settings
        self.hashed = hashed  # categories then need no features, and get names only to be shown
        self.fields: dict[str, Field] = {}
        self.features = [Feature("intercept", Kind.INTERCEPT)] if settings.intercept else []
        self.copies: list[tuple[int, int]] = []  # a field that is itself a feature, and that one
        self.vocabulary = Vocabulary()
        self.value_names: list[str] = []
        # The prior's features exist from the start, and wait for the fields that give them.
        self.reserved: dict[str, int] = {}
        for name in settings.prior.features if settings.prior else ():
            if not (name == "intercept" and settings.intercept):
                kind = Kind.INDICATOR if "=" in name else Kind.NUMBER
                self.reserved[name] = self._feature(name, kind)
        self.terms = [(term, self._add_term(term)) for term in bases.parse(settings.basis)]

    def read(self, batch: Batch) -> Reading:
        return fields.read(batch, self.fields.values(), self.unknown(batch.columns))

    def unknown(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n not in self.fields and fields.is_feature(n, self.settings)]

    def arrivals(self, record: Batch) -> list[Field]:
        """The fields that a batch of one record would add. Raises if they cannot be used."""
        new = []
        for name in sorted(self.unknown(record.columns), key=fields.natural_order):
            column = record.columns[name]
            if fields.says_kind(column)[0]:
                new.append(field := fields.first_seen(name, column.marks[0], self.settings))
                for wrong, reason in field.faults(column, column.numbers):
                    if wrong[0]:
                        raise InputError(reason)
        if len(new) > self.room:
            raise InputError(f"the record's new fields would pass {limits.FEATURES} features")
        return new

    @property
    def room(self) -> int:
        return limits.FEATURES - max(len(self.features), len(self.fields), len(self.value_names))

    def add_field(self, field: Field) -> None:
        source = len(self.fields)
        self.fields[field.name] = field
        if field.kind == "category":
            self.vocabulary.add_field(source, field.declared)
        else:
            self.copies.append((source, self._feature(field.name, Kind.NUMBER)))

    def category(self, index: int) -> Field:
        return list(self.fields.values())[self.vocabulary.fields[index, SOURCE]]

    def add_value(self, category: int, hashed: int, value: str) -> None:
        if len(value) > _SHOWN_LENGTH:
            value = f"{value[:_SHOWN_LENGTH]}…{hashed:x}"
        name = f"{self.category(category).name}={value}"
        self.value_names.append(name)
        self.vocabulary.add_value(category, hashed, self._indicator(name))

    def add_other(self, category: int) -> None:
        name = f"{self.category(category).name}=(other)"
        self.vocabulary.fields[category, OTHER] = self._indicator(name)

    def saved(self) -> tuple[dict[str, Any], dict[str, Ints]]:
        header = {
            "fields": list(self.fields.values()),
            "features": self.features,
            "copies": self.copies,
            "value_names": self.value_names,
            "reserved": self.reserved,
        }
        return header, {"categories": self.vocabulary.fields, "values": self.vocabulary.known}

    def restore(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.fields = {f.name: f for f in msgspec.convert(header["fields"], list[Field])}
        self.features = [Feature(name, Kind(kind)) for name, kind in header["features"]]
        self.copies = [(source, feature) for source, feature in header["copies"]]
        self.value_names, self.reserved = header["value_names"], header["reserved"]
        self.vocabulary = Vocabulary(arrays["categories"], arrays["values"])

    def _add_term(self, term: bases.Term) -> int:
        calendar = term.shape in (bases.HOUR, bases.WEEKDAY)
        for name, _ in term.slopes:
            usable = fields.is_feature(name, self.settings) or name == self.settings.time
            if not usable or fields.covers(self.settings.categorical, name):
                raise SettingsError(f"--basis needs {name!r} to be a numeric feature")
            kind: fields.FieldKind = "time" if calendar or name == self.settings.time else "number"
            field = self.fields.setdefault(name, Field(name, kind, declared=True))
            field.kind = "time" if kind == "time" else field.kind
            field.bound = min(field.bound, term.bound)
        return self._feature(term.name, Kind.INDICATOR if calendar else Kind.NUMBER)

    def _indicator(self, name: str) -> int:
        return 0 if self.hashed else self._feature(name, Kind.INDICATOR)

    def _feature(self, name: str, kind: Kind) -> int:
        if name in self.reserved:
            return self.reserved.pop(name)
        while any(feature.name == name for feature in self.features):
            name += "'"
        self.features.append(Feature(name, kind))
        return len(self.features) - 1
