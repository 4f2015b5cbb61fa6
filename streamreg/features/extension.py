"""More cells for the samples that are predicted, after their own: activity, or candidates."""

import numpy as np

from streamreg.compiled import Bools, Ints, kernel
from streamreg.compiled.vectors import copy
from streamreg.features.block import Block


def extended(block: Block, added: Block, chosen: Bools, origins: Ints) -> Block:
    """Each chosen row with that row of `added`. A row whose origin is another has that one's."""
    room = int(block.heads["cells"].sum() + added.heads["cells"][chosen].sum())
    cells = np.empty(room, np.int64), np.empty(room)
    wide = Block(block.heads.copy(), block.labels, *cells, block.spellings + added.spellings)
    codes, numbers = _extend(block, added, chosen, origins, wide)
    wide.codes, wide.numbers = wide.codes[:codes], wide.numbers[:numbers]
    return wide


@kernel
def _extend(
    block: Block, added: Block, chosen: Bools, origins: Ints, wide: Block
) -> tuple[int, int]:
    """Rows that shared their codes still do. Returns how many codes and numbers there are."""
    code_end, end, shape, shared = 0, 0, (-1, 0, 0, 0), 0
    for i, head in enumerate(wide.heads):
        if origins[i] != i:
            origin = wide.heads[origins[i]]
            head.first, head.first_code, head.cells = origin.first, origin.first_code, origin.cells
            continue
        (codes, numbers), (more_codes, more) = block.row(i), added.row(i)
        count = len(more) * chosen[i]
        own = head.first_code, len(codes), added.heads[i].first_code, count
        head.first, head.first_code, head.cells = end, code_end, len(codes) + count
        if own == shape:
            head.first_code = shared
        else:
            for c in range(head.cells):
                wide.codes[code_end + c] = (
                    codes[c] if c < len(codes) else more_codes[c - len(codes)]
                )
            shape, shared = (own, code_end) if chosen[i] else (shape, shared)
            code_end += head.cells
        copy(wide.numbers[end:], numbers)
        copy(wide.numbers[end + len(codes) :], more[:count])
        end += head.cells
    return code_end, end
