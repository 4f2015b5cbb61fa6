"""The cells of the records that wait, each with its prediction and that one's context.

They are written once and read once, often hours later. So past the first few they lie in a
temporary file, as cold keys do, and take no memory. It vanishes with its process.
"""

import math
import weakref
from tempfile import SpooledTemporaryFile

import numpy as np

from streamreg.compiled import Floats, Ints, kernel
from streamreg.compiled.records import width
from streamreg.compiled.vectors import copy
from streamreg.errors import NoRoom
from streamreg.features.block import HEAD, Block, Spellings
from streamreg.learners.base import LEARN
from streamreg.model.samples import Samples

IN_MEMORY_BYTES = 32 << 20
_HEAD_WORDS = width(HEAD)
_NEAR_WORDS = 512  # a gap that it is quicker to read than to skip


class Spool:
    """A record is a run of words: its head, each cell's code and number, its baseline and `out`."""

    def __init__(self) -> None:
        self.words = 0
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, samples: Samples, rows: Ints) -> tuple[Ints, Ints]:
        """Each one's place, and its length."""
        block, lengths = samples.block[rows], np.empty_like(rows)
        fixed = _HEAD_WORDS + samples.baseline.shape[1] + samples.out.shape[1]
        run = np.empty(fixed * len(rows) + 2 * int(block.heads["cells"].sum()))
        heads, predictions = block.heads[:, None].view(np.float64), (samples.baseline, samples.out)
        size = _pack(block, heads, rows, *predictions, run, run.view(np.int64), lengths)
        try:
            self._file.seek(8 * self.words)
            self._file.write(run[:size].data)
            self._file.flush()
        except OSError as error:
            raise NoRoom(f"cannot keep waiting records in a temporary file: {error}") from None
        places, self.words = self.words + np.cumsum(lengths) - lengths, self.words + size
        return places, lengths

    def read(
        self, places: Ints, lengths: Ints, targets: int, out_width: int, spellings: Spellings
    ) -> Samples:
        """As samples to learn, but for their labels. An `out` that has since grown is padded."""
        run, starts = self._fetch(places, lengths)
        heads = run[starts[:, None] + np.arange(_HEAD_WORDS)].view(HEAD).ravel()
        heads["first"] = heads["first_code"] = np.cumsum(heads["cells"]) - heads["cells"]
        cells = np.empty(heads["cells"].sum(), np.int64), np.empty(heads["cells"].sum())
        block = Block(heads, np.zeros((len(heads), targets)), *cells, spellings)
        samples = Samples.of(block, LEARN, out_width)
        _unpack(run, run.view(np.int64), starts, lengths, block, samples.baseline, samples.out)
        return samples

    def _fetch(self, places: Ints, lengths: Ints) -> tuple[Floats, Ints]:
        """Words that hold these records, and where each starts. Neighbours are read at once."""
        order = np.argsort(places)
        starts, ends = places[order], (places + lengths)[order]
        is_first = np.r_[True, starts[1:] - ends[:-1] > _NEAR_WORDS][: len(starts)]
        firsts = starts[is_first]
        sizes = ends[np.roll(is_first, -1)] - firsts
        offsets, run = np.cumsum(sizes) - sizes, np.empty(sizes.sum())
        memory = run.data
        for first, offset, size in zip(
            *(a.tolist() for a in (firsts, offsets, sizes)), strict=True
        ):
            self._file.seek(8 * first)
            self._file.readinto(memory[offset : offset + size])
        found = np.empty_like(places)
        found[order] = starts + (offsets - firsts)[np.cumsum(is_first) - 1]
        return run, found


@kernel
def _pack(
    block: Block,
    heads: Floats,
    rows: Ints,
    baseline: Floats,
    out: Floats,
    run: Floats,
    integers: Ints,
    lengths: Ints,
) -> int:
    """`heads` is the block's as floats, and `integers` is `run`. Returns the words written."""
    end = 0
    for i, row in enumerate(rows):
        start, cells, (codes, numbers) = end, 0, block.row(i)
        end += _HEAD_WORDS
        for c, number in enumerate(numbers):
            if not math.isnan(number):
                integers[end], run[end + 1], end, cells = codes[c], number, end + 2, cells + 1
        block.heads[i].cells = cells
        copy(run[start:], heads[i])
        copy(run[end:], baseline[row])
        copy(run[end + baseline.shape[1] :], out[row])
        end += baseline.shape[1] + out.shape[1]
        lengths[i] = end - start
    return end


@kernel
def _unpack(
    run: Floats,
    integers: Ints,
    starts: Ints,
    lengths: Ints,
    block: Block,
    baseline: Floats,
    out: Floats,
) -> None:
    for i, start in enumerate(starts):
        (codes, numbers), at = block.row(i), start + _HEAD_WORDS
        for c in range(len(codes)):
            codes[c], numbers[c], at = integers[at], run[at + 1], at + 2
        copy(baseline[i], run[at : at + baseline.shape[1]])
        copy(out[i], run[at + baseline.shape[1] : start + lengths[i]])
