"""Values that an update left out, taken from the features that wait for the same row."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from streamreg.compiled import Bools, Floats, Ints
from streamreg.features.block import KIND, WORD, Block, Cells, Spellings
from streamreg.features.fields import covers, natural_order


def filled(block: Block, rows: Ints, sources: Ints, lacking: Mapping[str, Bools]) -> Block:
    """Each of the rows, in order, takes the fields that it lacks from its source in the block."""
    fields = np.unique(block.codes & ~KIND)
    names = block.spellings.find(fields)

    @cache
    def rank(code: int) -> tuple[bool, object]:
        """As the schema orders a record's cells, so that they are summed alike."""
        return code & KIND == WORD, natural_order(names[code & ~KIND].partition(".")[0])

    @cache
    def codes_in(wanted: Sequence[str]) -> Ints:
        return np.array([code for code, name in names.items() if covers(wanted, name)], np.int64)

    made: dict[int, tuple[Ints, Floats]] = {}
    for row, source in zip(rows.tolist(), sources.tolist(), strict=True):
        own, theirs = _cells(block, row), made.get(source) or _cells(block, source)
        taken = np.isin(theirs[0] & ~KIND, codes_in(tuple(f for f in lacking if lacking[f][row])))
        codes, numbers = np.append(own[0], theirs[0][taken]), np.append(own[1], theirs[1][taken])
        order = sorted(range(len(codes)), key=list(map(rank, codes.tolist())).__getitem__)
        made[row] = codes[order], numbers[order]
    all_codes, all_numbers = zip(*made.values(), strict=True)
    owners = np.repeat(np.arange(len(rows)), list(map(len, all_codes)))
    cells = Cells(owners, np.concatenate(all_codes), np.concatenate(all_numbers))
    whole = Block.of_cells(block.heads[rows], block.labels[rows], cells, Spellings())
    places = np.arange(block.size)
    places[rows] = block.size + np.arange(len(rows))
    return Block.joined([block, whole])[places]


def _cells(block: Block, row: int) -> tuple[Ints, Floats]:
    first, first_code, count = (block.heads[name][row] for name in ("first", "first_code", "cells"))
    codes, numbers = block.codes[first_code:][:count], block.numbers[first:][:count]
    return codes[~np.isnan(numbers)], numbers[~np.isnan(numbers)]
