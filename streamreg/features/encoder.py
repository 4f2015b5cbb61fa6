"""A block's rows as a learner takes them: a dense Φ, and for some learners sparse tokens.

Encoding a row to predict changes nothing. Encoding one to learn counts its cells in the
vocabulary, unless some have earned new features: encoding then stops, so that those can be added.
"""

import math
from typing import Any

import numpy as np
from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg import hashing
from streamreg.compiled import Flags, Floats, Ints, Records, Struct, inlined, kernel
from streamreg.compiled.vectors import fill
from streamreg.features import bases
from streamreg.features.block import KIND, NUMBER, TIME, UNKNOWN, WORD, Block
from streamreg.features.tallies import (
    ID_SAMPLES,
    KNOWN,
    NEW_FIELD,
    NONE,
    SKIPPED,
    UNDER_BASIS,
    Tallies,
    is_value,
)
from streamreg.learners.base import LEARN, NEW_INDICATORS, NEW_NUMBERS, PLAN, SOURCE_SHIFT

_PLAN = np.dtype([("code", np.int64), ("field", np.int64), ("is_plain", np.int64)])


class Encoder(Struct):
    """It holds until the vocabulary grows."""

    tallies: Tallies
    block: Block
    flags: Flags
    slots: Ints
    # By slot and field: the sum and the count of the numbers learned, whose mean stands in for a
    # missing one. It has no fields if the learner takes NaN instead.
    totals: Floats
    intercept: bool
    hashed: bool  # whether categories and words go in `tokens`
    # What it fills, for each row.
    phi: Floats
    unseen: Floats
    tokens: Ints
    # The plan, for rows of one shape. A plain cell is a number of a field that has a feature.
    _plan: Records  # of each cell
    _cells: int = -1
    _is_all_plain: bool
    _cell_of: Ints  # each field's plain one, or −1
    _field_of: Ints  # the field whose number each feature is, or the place in x past the last
    _x: Floats  # each field's number in the row at hand, and then a blank feature
    _tokens_placed: int

    def __init__(self, width: int, **fields: Any) -> None:
        super().__init__(**fields)
        features = self.tallies.fields["feature"]
        self._plan = np.zeros(self.block.heads["cells"].max(), _PLAN)
        self._cell_of, self._field_of = np.empty_like(features), np.full(width, len(features))
        self._field_of[features[features >= 0]] = np.flatnonzero(features >= 0)
        self._x = np.full(len(features) + 1, math.nan if self.tallies.summarises else 0.0)

    @kernel
    def encode(self, terms: bases.Terms | None) -> int:
        """Returns the number of rows, or the row that has earned features, encoded to predict."""
        x, cell_of, field_of, shape = self._x, self._cell_of, self._field_of, -1
        for i, flags in enumerate(self.flags):
            (codes, numbers), phi, grows = self.block.row(i), self.phi[i], False
            if self.block.heads[i].first_code != shape or len(codes) != self._cells:
                shape = self.block.heads[i].first_code
                self._make_plan(codes)
            gaps = 0
            for f in range(uintp(len(cell_of))):
                x[f] = numbers[uintp(cell_of[f])] if cell_of[f] >= 0 else math.nan
                gaps += math.isnan(x[f])
            if gaps:
                self._fill_gaps(codes, numbers, self.totals[self.slots[i]])
            for j in range(uintp(len(phi))):
                phi[j] = x[uintp(field_of[j])]
            self.unseen[i, NEW_NUMBERS] = self.unseen[i, NEW_INDICATORS] = 0.0
            self._tokens_placed = 0
            if not self._is_all_plain:
                grows = self._place_others(codes, numbers, i) and flags & (LEARN | PLAN) != 0
            fill(self.tokens[i, self._tokens_placed :], 0)
            if self.intercept:
                phi[0] = 1.0
            if terms is not None:
                bases.evaluate(terms, x, phi, 0.0 if self.totals.shape[1] else math.nan)
            if grows:
                return i
            if flags & (LEARN | PLAN):
                totals, weight = self.totals[self.slots[i]], self.block.heads[i].weight
                self._count_plain(numbers, totals, weight)
                self._count_others(numbers, totals, weight)
        return len(self.flags)

    @inlined
    def _make_plan(self, codes: Ints) -> None:
        tallies, is_same = self.tallies, len(codes) == self._cells
        for c, code in enumerate(codes):
            planned = self._plan[c]
            if planned.code != code:
                planned.code, planned.field, is_same = code, tallies.place_of(code), False
                planned.is_plain = code & KIND == NUMBER and self._has_feature(planned.field)
        if not is_same:
            self._cells, self._is_all_plain = len(codes), True
            fill(self._cell_of, -1)
            for c, planned in enumerate(self._plan[: len(codes)]):
                if not planned.is_plain:
                    self._is_all_plain = False
                elif self._cell_of[planned.field] < 0:  # a record may state its own activity
                    self._cell_of[planned.field] = c

    @inlined
    def _has_feature(self, place: int) -> bool:
        return place >= 0 and self.tallies.fields[place].feature != NONE

    @kernel
    def _fill_gaps(self, codes: Ints, numbers: Floats, totals: Floats) -> None:
        """With the row's times, and then with what stands in for a missing number."""
        x = self._x
        for c in range(0 if self._is_all_plain else len(codes)):
            place = self._plan[c].field
            if codes[c] & KIND == TIME and self._has_feature(place) and not math.isnan(numbers[c]):
                x[place] = numbers[c]
        for f, field in enumerate(self.tallies.fields):
            if math.isnan(x[f]) and field.is_tag:
                x[f] = 0.0
            elif math.isnan(x[f]) and len(totals):
                is_calendar = field.feature == UNDER_BASIS and field.declared
                x[f] = math.nan if is_calendar else totals[f, 0] / (totals[f, 1] or 1.0)

    @kernel
    def _place_others(self, codes: Ints, numbers: Floats, i: int) -> bool:
        """Texts, and numbers that have no feature. Says whether any has earned one."""
        earns, at_sight, is_asked = False, False, False
        for c, number in enumerate(numbers):
            code, place = codes[c], self._plan[c].field
            if self._plan[c].is_plain or math.isnan(number):
                continue
            if place < 0 and not is_asked:
                at_sight, is_asked = self.tallies.takes_new_fields(codes, numbers), True
            verdict = self.tallies.judge(place, code, number, at_sight)
            earns |= verdict >= NEW_FIELD
            if code & KIND > TIME:
                self._place_text(i, place, code & KIND, number, verdict)
            elif verdict >= NEW_FIELD:
                self.unseen[i, NEW_NUMBERS] += number * number
        return earns

    @inlined
    def _place_text(self, i: int, place: int, kind: int, hashed: float, verdict: int) -> None:
        phi, other, is_missing = self.phi[i], NONE, kind == UNKNOWN
        if place >= 0:
            field = self.tallies.fields[place]
            other, is_missing = field.other, not is_value(field, kind)
        if self.hashed and not is_missing:
            self.tokens[i, self._tokens_placed] = int(hashed) | max(other, 0) << SOURCE_SHIFT
            self._tokens_placed += 1
            if other > 0 and kind != WORD and math.isnan(phi[other]):
                phi[other] = hashed
        elif not self.hashed and verdict != SKIPPED:
            feature = hashing.get(self.tallies.known, int(hashed)) if verdict == KNOWN else other
            if feature == NONE:
                self.unseen[i, NEW_INDICATORS] += 1
            else:
                phi[feature] = 1.0

    @inlined
    def _count_plain(self, numbers: Floats, totals: Floats, weight: float) -> None:
        tallies, fields, cell_of = self.tallies, self.tallies.fields, self._cell_of
        for f in range(uintp(len(cell_of))):
            c = uintp(cell_of[f])
            if cell_of[f] >= 0 and not math.isnan(numbers[c]):
                if len(totals):
                    totals[f, 0] += weight * numbers[c]
                    totals[f, 1] += weight
                field = fields[f]
                if field.unlike_counts and field.numbers >= ID_SAMPLES:  # all else is settled
                    field.numbers += 1
                else:
                    tallies.count_number(field, self._plan[c].code, numbers[c])

    @inlined
    def _count_others(self, numbers: Floats, totals: Floats, weight: float) -> None:
        tallies, passed_over = self.tallies, 0
        for c in range(0 if self._is_all_plain else len(numbers)):
            planned, number = self._plan[c], numbers[c]
            if planned.is_plain or math.isnan(number):
                continue
            code, place = planned.code, planned.field
            if place >= 0:
                tallies.count(tallies.fields[place], code, number)
                if code & KIND == TIME and len(totals) and self._has_feature(place):
                    totals[place, 0] += weight * number
                    totals[place, 1] += weight
            elif code & KIND != UNKNOWN and code != passed_over:
                tallies.sight(code & ~KIND)
                passed_over = code
        tallies.count_sample(passed_over != 0)
