"""What each record of a batch holds: its id, key, time, label and features, or its fault.

The schema follows from the settings alone. It learns nothing, so every route reads a record alike.
"""

import math
import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl

from streamreg import hashing, learners, limits
from streamreg.compiled import Bools, Floats, Ints, Records
from streamreg.data.batch import (
    CORRECTION,
    DELETE,
    LABEL,
    ONE_VALUE,
    REPEAT,
    TOMBSTONE,
    WHOLE,
    Batch,
    Record,
    field_of,
)
from streamreg.data.column import name_of
from streamreg.data.times import Clock
from streamreg.errors import InputError, SettingsError
from streamreg.features import bases, candidates, changes, implied_labels, sample_weights, stand_ins
from streamreg.features.block import HEAD, UNKEYED
from streamreg.features.fields import Field, Reading, blame, covers, natural_order, read_times
from streamreg.features.intake import (
    BAD_FEATURES,
    CORRECTS,
    HAS_FEATURES,
    HAS_TARGET,
    REPEATS,
    SKIPPED,
    UNUSABLE,
    Intake,
    as_block,
)
from streamreg.settings import DECLARATIONS, KEY, Settings
from streamreg.targets.labels import (
    BLANK,
    NONE,
    read_labels,
)

_OF_ROLE = np.zeros(CORRECTION + 1, np.uint8)
_OF_ROLE[[TOMBSTONE, DELETE, REPEAT, CORRECTION]] = UNUSABLE, UNUSABLE, REPEATS, CORRECTS
_PANDAS_INDEX = re.compile(r"Unnamed: [0-9.]+|__index_level_[0-9]+__")
_NO_KEY = (
    "the changes have no key, so an update cannot be joined to its row: name a column with --id,"
    " or set the connector's message.key.columns"
)
_NO_SCHEMA = (
    "looks like a decimal without its schema, and cannot be read as a number:"
    " set the connector's decimal.handling.mode to double, or enable schemas"
)


class Schema:
    def __init__(self, settings: Settings) -> None:
        self.settings, self._roles = settings, settings.roles
        self.clock = Clock.of(settings)
        self.skips = [stretch(text, self.clock) for text in settings.skip]
        self.terms = bases.parse(settings.basis)
        self.basis_fields: dict[str, Field] = {}
        for term in self.terms:
            for name, _ in term.slopes:
                self._declare_for(term, name)
        self._finds_text = (settings.model or learners.DEFAULT) == learners.DEFAULT
        self.reads_words = bool(settings.text) or self._finds_text
        self.field = lru_cache(maxsize=1 << 14)(self._field)
        self.wants = lru_cache(maxsize=1 << 14)(self._wants)

    def named_fields(self) -> dict[str, str]:
        """Each field that an option names, with that option."""
        named = dict.fromkeys(self.basis_fields, "basis")
        for option in (*DECLARATIONS, "ignore", "features", "entity"):
            named |= dict.fromkeys(getattr(self.settings, option), option)
        return {**self._roles} | {k: v for k, v in named.items() if k not in self._roles}

    def expected_fields(self) -> dict[str, str]:
        """Those that some record should have. A click may lack its target, and a table a key."""
        implied = self.settings.target if self.settings.label_on_expiry is not None else ()
        if self.settings.decides:
            implied += tuple(name for name in ("action", "propensity") if name in self._roles)
            implied = (
                implied if self.settings.actions else tuple({*implied} - {self.settings.action})
            )
        if self.settings.envelope == "debezium" and self.settings.id == KEY:
            implied += (KEY,)
        return {name: option for name, option in self.named_fields().items() if name not in implied}

    def read(self, batch: Batch, to_join: bool = False) -> Intake:
        settings, faults, reading = self.settings, dict(batch.faults), Reading()
        batch, changed = changes.read(batch, settings) if to_join else (batch, None)
        featured, unavailable = np.zeros(batch.size, bool), dict[str, Bools]()
        if changed is not None or settings.envelope:
            batch, unavailable = self._without_stand_ins(batch, changed, reading)
            for lacks in unavailable.values():
                featured |= lacks
        for name in sorted(batch.columns, key=natural_order):
            if field := self.field(name):
                field.read(batch.columns[name], reading)
                # A label may carry the time, and the key even if that is also an entity.
                if field.declared != "time" and name not in self._roles and not featured.all():
                    featured |= batch.columns[name].has_value
        heads = np.zeros(batch.size, HEAD)
        ids = self._read_names(batch, settings.id, faults)
        if (
            changed is not None
            and settings.id == KEY
            and (changed["kind"][ids == 0] == changes.UPDATE).any()
        ):
            reading.doubts[KEY] = _NO_KEY
        keys = self._read_keys(batch, heads, reading)
        heads["time"], heads["utc_offset"] = self._read_times(batch, reading)
        weights, heads["weight"] = np.broadcast_to(np.nan, batch.size), 1.0
        if settings.weight:
            weights = sample_weights.read(batch, settings.weight, faults)
            heads["weight"] = np.nan_to_num(weights, nan=1.0)
        offers: list[candidates.Offer | None] = []
        if settings.decides:
            offers, is_decision = candidates.read(batch, settings, heads, reading.faults)
            featured |= is_decision
        if to_join and settings.horizon:
            reason = f"the record has no {settings.time!r}, which --horizon needs to find its step"
            blame(reading.faults, np.isnan(heads["time"]), reason)
        moments, presumed = heads["time"], np.zeros(batch.size, bool)
        if batch.timestamps is not None:
            moments = np.where(np.isnan(moments), batch.timestamps, moments)
        if to_join and settings.label_on_expiry is not None:
            batch, presumed = implied_labels.presume(batch, settings, ids != 0, featured)
        kinds, labels = read_labels(batch, settings.target, faults)
        if to_join:
            read = kinds, labels, heads["time"]
            implied_labels.date(batch, settings, self.clock, *read, faults, reading)
        # Features that can wait have a blank for want of a label. Of others, the model will judge.
        kinds[(kinds == BLANK) & featured & (ids != 0)] = NONE
        heads["label_code"], labelled = kinds, (kinds != NONE) & (kinds < BLANK) & ~presumed
        if settings.decides:  # as a fault of features, since a waiting decision has its action
            reason = f"a reward needs its {settings.action!r}, or the id of an earlier decision"
            blame(reading.faults, labelled & (heads["action"] == 0), reason)
        status = np.zeros(batch.size, np.uint8)
        if batch.roles is not None:
            alone = batch.roles == LABEL
            blame(faults, alone & (kinds == NONE), "a label needs the target")
            blame(faults, alone & (ids == 0), "a label needs the --id field")
            featured &= ~alone
            status = _OF_ROLE[batch.roles]
        if settings.delay and settings.id:
            reason = "the record is a label alone, and --delay is for rows that hold their own"
            blame(faults, labelled & ~featured, reason)
        status |= featured * np.uint8(HAS_FEATURES) | labelled * np.uint8(HAS_TARGET)
        for start, stop in self.skips if to_join else ():
            skipped = (start <= moments) & (moments < stop)
            is_label = skipped & (kinds != NONE) & ~presumed & (ids != 0)
            is_label &= ~featured | np.isin(np.arange(batch.size), [*reading.faults])
            for row in np.flatnonzero(is_label).tolist():
                reading.faults.pop(row, None)  # a label needs no key, and no features
            status[skipped] = status[skipped] & (UNUSABLE | HAS_FEATURES) | SKIPPED
            status[is_label] |= UNUSABLE
            heads["label_code"][skipped] = NONE
            ids[skipped if changed is None else skipped & (changed["kind"] != changes.DELETE)] = 0
        status[list(faults)] |= UNUSABLE
        status[list(reading.faults)] |= BAD_FEATURES
        block = as_block(reading, heads, labels)
        faults = reading.faults | faults
        found = keys, reading.doubts, moments, weights, offers, changed, unavailable
        return Intake(batch, block, status, ids, faults, *found)

    def read_roles(self, record: Record) -> tuple[int, float, float]:
        """One record's key, time and offset. Raises where `read` would find a fault."""
        settings = self.settings
        identity, key, time = (
            f and field_of(record, f) for f in (settings.id, settings.key, settings.time)
        )
        names = [name_of(value) or "" for value in (identity, key)]
        seconds = math.nan if time is None else self.clock.read_one(time)
        if max(len(name.encode()) for name in names) > limits.KEY_LENGTH or (
            settings.key and not names[1]
        ):
            raise InputError("the record's id or key cannot be used")
        if time is not None and math.isnan(seconds):
            raise InputError("the record's time cannot be read")
        hashed = hashing.hash_name(names[1]) if settings.key else UNKEYED
        return hashed, seconds, self.clock.offset_of(time)

    def holds_named(self, name: str) -> bool:
        """Whether a role or `--features` names something inside this field."""
        return any(
            field.startswith(f"{name}.")
            for field in (*self._roles, *self.settings.features, *self.settings.entity)
        )

    def learns_each(self, entity: str, hashed: bool) -> bool:
        """Whether an entity is also a category. Only a `hashed` learner has room for many."""
        return self._is_feature(entity) and (hashed or self._declared(entity) == "category")

    def _field(self, name: str) -> Field | None:
        """None if it is no feature."""
        if name in self.basis_fields:
            return self.basis_fields[name]
        if name in self.settings.entity:
            return Field(name, "category")
        return (
            Field(name, self._declared(name), clock=self.clock, finds_text=self._finds_text)
            if self._is_feature(name)
            else None
        )

    def _wants(self, name: str) -> int:
        """Whether a decoder must read this field, or something inside it."""
        if name == self.settings.actions:
            return WHOLE
        if name in (*self._roles, *self.basis_fields, self.settings.weight, *self.settings.entity):
            return ONE_VALUE
        return self._is_feature(name) or self.holds_named(name) or name in changes.FIELDS

    def _is_feature(self, name: str) -> bool:
        if name in self._roles or covers(self.settings.ignore, name):
            return False
        if self.settings.features:
            return covers(self.settings.features, name)
        if name in changes.FIELDS:
            return name in self.named_fields()
        return not _PANDAS_INDEX.fullmatch(name)

    def _declared(self, name: str) -> str | None:
        """By the option that names the field most closely."""
        naming = {
            outer: kind
            for option, kind in DECLARATIONS.items()
            for outer in getattr(self.settings, option)
            if covers([outer], name)
        }
        return naming[max(naming, key=len)] if naming else None

    def _declare_for(self, term: bases.Term, name: str) -> None:
        is_time = name == self.settings.time
        if not (is_time or self._is_feature(name)) or self._declared(name) in ("category", "text"):
            raise SettingsError(f"--basis needs {name!r} to be a numeric feature")
        known = self.basis_fields.get(name, Field(name, "number"))
        kind = "time" if is_time or term.is_calendar else known.declared
        bound, is_local = min(known.bound, term.bound), known.is_local or term.is_calendar
        self.basis_fields[name] = Field(name, kind, bound, self.clock, is_local)

    def _without_stand_ins(
        self, batch: Batch, changed: Records | None, reading: Reading
    ) -> tuple[Batch, dict[str, Bools]]:
        """For the rows that come from a database. Also says which features they left out."""
        rows = np.ones(batch.size, bool)
        if changed is not None and not self.settings.envelope:
            rows = changed["kind"] != changes.PLAIN
        batch, unavailable = stand_ins.unavailable(batch, rows)
        columns = dict(batch.columns)
        for name, column in columns.items():
            is_read = self.field(name) or self._roles.get(name) in ("target", "time", "weight")
            if is_read and self._declared(name) not in ("category", "text"):
                columns[name] = stand_ins.finite(column, rows)
                if stand_ins.holds_decimals(column, rows):
                    reading.doubts[name] = f"{name!r} {_NO_SCHEMA}"
        wanted = {name: lacks for name, lacks in unavailable.items() if self.wants(name)}
        return replace(batch, columns=columns), wanted

    def _read_keys(self, batch: Batch, heads: np.ndarray, reading: Reading) -> pl.Series | None:
        if not (field := self.settings.key):
            heads["key"] = UNKEYED
            return None
        heads["key"] = keys = self._read_names(batch, field, reading.faults)
        blame(reading.faults, keys == 0, f"the record has no {field!r}, which --key names")
        literals = batch.column(field).literals()
        # `7` and `"7"` are one key, and its model is published as its first sample spelt it.
        texts = literals.cast(pl.String)
        heads["key_spelling"] = spelt = keys ^ (1 + texts.str.starts_with('"').to_numpy())
        reading.spellings.append((spelt, texts))
        return literals

    def _read_names(self, batch: Batch, field: str | None, faults: dict[int, str]) -> Ints:
        """Ids and keys go into every prediction, which must fit a broker's message."""
        hashed, lengths = names_in(batch, field)
        blame(
            faults, lengths > limits.KEY_LENGTH, f"{field!r} is over {limits.KEY_LENGTH} bytes long"
        )
        return hashed

    def _read_times(self, batch: Batch, reading: Reading) -> tuple[Floats | float, Floats | float]:
        """With their offsets from UTC."""
        if not (field := self.settings.time):
            return np.nan, 0
        column = batch.column(field)
        if doubt := self.clock.doubt_count(field, column.numbers):
            reading.doubts[""] = doubt
        return read_times(field, column, self.clock, reading.faults), self.clock.offsets(column)


def stretch(text: str, clock: Clock) -> tuple[float, float]:
    """`FROM..TO` in seconds."""
    start, stop = (clock.read_one(end.strip()) for end in text.partition("..")[::2])
    if not start < stop:
        raise SettingsError(
            f"--skip is FROM..TO, as in 2026-01-31T09:00..2026-01-31T10:00: not {text!r}"
        )
    return start, stop


def names_in(batch: Batch, field: str | None) -> tuple[Ints, Ints]:
    """The hash and the length in bytes of each record's id or key: 0 where it has none."""
    if field is None or field not in batch.columns:
        return np.zeros(batch.size, np.int64), np.zeros(batch.size, np.int64)
    return hashing.hashes_and_lengths(batch.columns[field].names())
