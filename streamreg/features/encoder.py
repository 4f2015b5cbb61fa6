"""A block's rows as a learner takes them: a dense Φ, and for some learners sparse tokens.

Encoding a row to predict changes nothing. Encoding one to learn counts its cells in the
vocabulary, unless some have earned new features: encoding then stops, so that those can be added.
"""

import math

import numpy as np

from streamreg import hashing
from streamreg.compiled import Flags, Floats, Ints, Records, Struct, inlined, kernel
from streamreg.compiled.vectors import fill
from streamreg.features import bases
from streamreg.features.block import KIND, NUMBER, TIME, UNKNOWN, WORD, Block
from streamreg.features.tallies import (
    KNOWN,
    NEW_FIELD,
    NONE,
    SKIPPED,
    UNDER_BASIS,
    Tallies,
    is_value,
)
from streamreg.learners.base import LEARN, NEW_INDICATORS, NEW_NUMBERS, SOURCE_SHIFT

# For each place in a row: the code that was last there, and the place of its field.
PLAN = np.dtype([("code", np.int64), ("field", np.int64)])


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
    plan: Records  # so that rows of one shape look up no field
    x: Floats  # the row's number for each field
    # What it fills, for each row.
    phi: Floats
    unseen: Floats
    tokens: Ints
    _tokens_placed: int

    @kernel
    def encode(self, terms: bases.Terms | None) -> int:
        """Returns the number of rows, or the row that has earned features, encoded to predict."""
        for i in range(np.uint64(len(self.flags))):
            (codes, numbers), phi = self.block.row(i), self.phi[i]
            learns = self.flags[i] & LEARN != 0
            grows = self._place(codes, numbers, i) and learns
            self._fill_numbers(self.totals[self.slots[i]], phi, learns and not grows)
            if self.intercept:
                phi[0] = 1.0
            if terms is not None:
                bases.evaluate(terms, self.x, phi, 0.0 if self.totals.shape[1] else math.nan)
            if grows:
                return np.int64(i)  # type: ignore[return-value]
            if learns:
                self._count(codes, numbers)
        return len(self.flags)

    @inlined
    def _place(self, codes: Ints, numbers: Floats, i: int) -> bool:
        """Put numbers in x, and the rest where it goes. Says whether any has earned a feature."""
        tallies, plan, x, unseen = self.tallies, self.plan, self.x, self.unseen[i]
        fields, earns, at_sight, is_asked = tallies.fields, False, False, False
        fill(x, math.nan)
        fill(self.phi[i], math.nan if tallies.summarises else 0.0)
        fill(unseen, 0.0)
        self._tokens_placed = 0
        for c in range(np.uint64(len(codes))):
            code, number, planned = codes[c], numbers[c], plan[c]
            if math.isnan(number):
                continue
            if planned.code != code:
                planned.code, planned.field = code, tallies.place_of(code)
            place, is_number = planned.field, code & KIND <= TIME
            if place >= 0 and is_number and fields[np.uint64(place)].feature != NONE:
                x[np.uint64(place)] = number
                continue
            if place < 0 and not is_asked:
                at_sight, is_asked = tallies.takes_new_fields(codes, numbers), True
            verdict = tallies.judge(place, code, number, at_sight)
            earns |= verdict >= NEW_FIELD
            if not is_number:
                self._place_text(i, place, code & KIND, number, verdict)
            elif verdict >= NEW_FIELD:
                unseen[NEW_NUMBERS] += number**2
        fill(self.tokens[i, self._tokens_placed :], 0)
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
    def _fill_numbers(self, totals: Floats, phi: Floats, learns: bool) -> None:
        x, fields = self.x, self.tallies.fields
        for f in range(np.uint64(len(x))):
            field = fields[f]
            if not math.isnan(x[f]):
                if learns and len(totals):
                    totals[f, 0] += x[f]
                    totals[f, 1] += 1.0
            elif field.is_tag:
                x[f] = 0.0
            elif len(totals) and not (field.feature == UNDER_BASIS and field.declared):
                x[f] = totals[f, 0] / max(totals[f, 1], 1.0)
            if field.feature >= 0:
                phi[np.uint64(field.feature)] = x[f]

    @inlined
    def _count(self, codes: Ints, numbers: Floats) -> None:
        tallies, plan, fields, passed_over = self.tallies, self.plan, self.tallies.fields, 0
        for c in range(np.uint64(len(codes))):
            code, number, place = codes[c], numbers[c], plan[c].field
            if math.isnan(number):
                continue
            kind = code & KIND
            if place < 0:
                if kind != UNKNOWN and code != passed_over:
                    tallies.sight(code & ~KIND)
                    passed_over = code
                continue
            field = fields[np.uint64(place)]
            if kind == NUMBER:
                tallies.count_number(field, code, number)
            elif kind == TIME:
                field.times += 1
            elif is_value(field, kind):
                tallies.count_text(field, kind, int(number))
        tallies.count_sample(passed_over != 0)
