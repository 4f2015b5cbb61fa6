"""Records' cells as a learner takes them: a dense block Φ, and for some learners a sparse block.

Encoding a row to predict changes nothing. Encoding one to learn counts its cells in the
vocabulary, unless some have earned new features: encoding then stops, so that those can be added.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg import hashing
from streamreg.compiled import Flags, Floats, Ints, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.features import bases
from streamreg.features import vocabulary as v
from streamreg.features.values import KIND, NUMBER, TIME, UNKNOWN, WORD, Heads
from streamreg.features.vocabulary import Tables
from streamreg.learners.base import LEARN, NEW_INDICATORS, NEW_NUMBERS, SOURCE_SHIFT


class Blocks(NamedTuple):
    """What `encode` fills, with a row for each sample."""

    phi: Floats
    unseen: Floats
    hashes: Ints  # with no columns, unless the learner takes a sparse block


@kernel
def encode(
    heads: Heads,
    flags: Flags,
    slots: Ints,
    codes: Ints,
    numbers: Floats,
    tables: Tables,
    totals: Floats,
    terms: bases.Terms | None,
    blocks: Blocks,
    intercept: bool,
    hashed: bool,
) -> int:
    """Returns the number of rows, or the row that has earned features, encoded only to predict.

    `totals[slot, field]` is the sum and the count of a field's learned numbers, whose mean stands
    in for a missing one. It has no fields if the learner takes NaN instead.
    """
    known, fields = tables.known, tables.fields
    x = scratch(len(fields))
    for i in range(len(flags)):
        first, last, phi = heads[i].first, heads[i].last, blocks.phi[i]
        for f in range(len(fields)):
            x[f] = math.nan
        for j in range(len(phi)):
            phi[j] = math.nan if tables.registers[v.SUMMARISES] else 0.0
        is_plain, sparse = True, 0  # plain: only numbers that have features
        for c in range(np.uint64(first), np.uint64(last)):
            f, kind = hashing.get(known, codes[c] & ~KIND), codes[c] & KIND
            if f >= 0 and kind <= TIME and fields[f, v.FEATURE] != v.NONE:
                x[np.uint64(f)] = numbers[c]
                is_plain &= kind == NUMBER
                continue
            is_plain = False
            if (
                hashed
                and kind > TIME
                and (v.is_value(fields, f, kind) if f >= 0 else kind != UNKNOWN)
            ):
                source = max(fields[f, v.OTHER], 0) if f >= 0 else 0
                blocks.hashes[i, sparse] = int(numbers[c]) | source << SOURCE_SHIFT
                if source and kind != WORD and math.isnan(phi[source]):
                    phi[source] = numbers[c]
                sparse += 1
        for s in range(sparse, blocks.hashes.shape[1]):
            blocks.hashes[i, s] = 0
        unseen, learns = blocks.unseen[i], flags[i] & LEARN != 0
        unseen[NEW_NUMBERS] = unseen[NEW_INDICATORS] = 0.0
        cells, grows = (codes[first:last], numbers[first:last]), False
        if not is_plain:
            grows = _indicate(tables, *cells, phi, unseen, hashed) and learns
        _fill_numbers(fields, totals[slots[i]], x, phi, learns and not grows)
        if intercept:
            phi[0] = 1.0
        if terms is not None:
            bases.evaluate(terms, x, phi, 0.0 if totals.shape[1] else math.nan)
        if grows:
            return i
        if learns:
            _count(tables, *cells)
    return len(flags)


@inlined
def _indicate(
    tables: Tables, codes: Ints, numbers: Floats, phi: Floats, unseen: Floats, hashed: bool
) -> bool:
    """Mark the categories and words in φ. Returns whether any cell has earned a new feature."""
    at_sight, grows = v.takes_new_fields(tables, codes), False
    for c in range(len(codes)):
        verdict, is_number = (
            v.judge(tables, codes[c], numbers[c], at_sight),
            codes[c] & KIND <= TIME,
        )
        if verdict >= v.NEW_FIELD:
            grows = True
            unseen[NEW_NUMBERS] += numbers[c] ** 2 if is_number else 0.0
        if hashed or is_number or verdict == v.SKIPPED:
            continue
        f = hashing.get(tables.known, codes[c] & ~KIND)
        if verdict == v.KNOWN:
            phi[hashing.get(tables.known, int(numbers[c]))] = 1.0
        elif f >= 0 and tables.fields[f, v.OTHER] != v.NONE:
            phi[tables.fields[f, v.OTHER]] = 1.0
        else:
            unseen[NEW_INDICATORS] += 1
    return grows


@inlined
def _fill_numbers(fields: Ints, totals: Floats, x: Floats, phi: Floats, learns: bool) -> None:
    for f in range(len(fields)):
        if not math.isnan(x[f]):
            if learns and len(totals):
                totals[f, 0] += x[f]
                totals[f, 1] += 1.0
        elif fields[f, v.IS_TAG]:
            x[f] = 0.0
        elif len(totals) and not (fields[f, v.FEATURE] == v.UNDER_BASIS and fields[f, v.DECLARED]):
            x[f] = totals[f, 0] / max(totals[f, 1], 1.0)
        if fields[f, v.FEATURE] >= 0:
            phi[np.uint64(fields[f, v.FEATURE])] = x[f]


@inlined
def _count(tables: Tables, codes: Ints, numbers: Floats) -> None:
    fields, passed_over, previous = tables.fields, False, 0
    for c in range(len(codes)):
        f, kind = hashing.get(tables.known, codes[c] & ~KIND), codes[c] & KIND
        if f < 0:
            if kind != UNKNOWN and codes[c] != previous:
                v.count_new_field(tables, codes[c])
                passed_over, previous = True, codes[c]
        elif kind == NUMBER:
            if tables.registers[v.SUMMARISES]:
                v.count_code(tables, f, codes[c], numbers[c])
            v.count_number(fields, f, numbers[c])
        elif kind == TIME:
            fields[f, v.TIMES] += 1
        elif v.is_value(fields, f, kind):
            is_known = hashing.get(tables.known, int(numbers[c])) != hashing.MISSING
            v.count_text(tables, f, kind, int(numbers[c]), is_known)
    v.count_sample(tables, passed_over)
