"""The search for the questions of one oblivious tree, in histograms of a sample of the rows.

At each level a few columns compete, on coarse bins, and the winner's cut is then refined. Columns
are drawn by how often they have won, and rows by the size of their gradients. So the work goes to
those that tell something.
"""

import numpy as np
from numpy.typing import NDArray

from streamreg.compiled import Flags, Floats, Ints, Struct, inlined, kernel, summing, vectorised
from streamreg.compiled.simd import add_singles
from streamreg.compiled.vectors import dot, fill, total_of

COARSE_BINS = 32
SEARCH_ROWS, EVEN = 6000, 0.3  # in a sample, and the share of those that is drawn at even chances
SKETCH = 4  # for classes, the questions are chosen by so many random mixes of the gradients

# Precise enough to choose a question, and twice as many fit the cache.
Single = np.float32
Singles = NDArray[Single]
Indices = NDArray[np.uint32]
Lanes = tuple[int, ...]


class Search(Struct):
    bins: Flags
    counts: Ints  # of each column's bins
    usable: Ints  # the columns that may be asked about
    penalty: float
    chances: Floats  # of each of those, to be drawn next
    wins: Floats
    tries: Floats
    sizes: Floats  # of the training rows' gradients
    # Of the sample.
    size: int
    rows: Indices
    sums: Singles  # for each row, its mixes of the gradients and then its curvature
    leaves: Indices
    histogram: Singles
    by_cut: Singles
    below: Singles

    def __init__(
        self, bins: Flags, counts: Ints, usable: Ints, rows: int, depth: int, penalty: float
    ) -> None:
        self.bins, self.counts, self.usable, self.penalty = bins, counts, usable, penalty
        self.chances, self.wins, self.tries = np.zeros((3, len(usable)))
        self.sizes, room = np.zeros(rows), min(rows, SEARCH_ROWS) + 2
        self.rows, self.leaves = np.zeros((2, room), np.uint32)
        self.sums = np.zeros(room * (SKETCH + 1), Single)
        self.histogram = np.zeros((SKETCH + 1) * 64 << depth, Single)
        self.by_cut, self.below = np.empty(128, Single), np.empty((2, 128), Single)

    @kernel
    def sample(self, gradients: Floats, curvatures: Floats, mixes: Floats, start: float) -> None:
        """Systematically. A row's chance grows with its gradient, and its weight is the inverse."""
        sizes, rows, taken = self.sizes, self.rows, 0
        mean, share = _measure(gradients, sizes), (len(rows) - 2) / len(sizes)
        least = share if share == 1 or not mean else EVEN * share
        slope = (share - least) / (mean or 1.0)
        for r in range(np.uint64(len(sizes))):
            start += min(least + slope * sizes[r], 1.0)
            rows[np.uint64(taken)], taken = r, int(start)
        self.size, lanes = min(taken, len(rows) - 1), len(mixes) + 1
        for n, r in enumerate(rows[: self.size]):
            sums, weight = self.sums[n * lanes :], share / min(least + slope * sizes[r], 1.0)
            for m in range(len(mixes)):
                sums[m] = weight * dot(mixes[m], gradients[r])
            sums[len(mixes)] = weight * total_of(curvatures[r])

    @kernel
    def choose(self, draws: Floats, lanes: Lanes, columns: Ints, cuts: Ints, gains: Floats) -> None:
        """At each level, the question that gains most over all leaves.

        `draws` has a uniform number for each level and rival. `lanes` is as long as each row's
        sums, which the compiler then knows.
        """
        leaves, chances = self.leaves, self.chances
        fill(leaves, 0)
        for d in range(len(columns)):
            for n in range(len(chances)):
                chances[n] = (self.wins[n] + 1) / (self.tries[n] + draws.shape[1])
            best, winner, left = -1.0, 0, total_of(chances)
            for draw in draws[d]:
                n, shift = _pick(chances, draw * left), 0
                left, chances[n], self.tries[n] = left - chances[n], 0.0, self.tries[n] + 1
                while self.counts[self.usable[n]] > COARSE_BINS << shift:
                    shift += 1
                gain, cut = self._best_cut(self.usable[n], shift, d, lanes)
                if gain > best:
                    best, winner, cuts[d] = gain, n, cut
            self.wins[winner], columns[d] = self.wins[winner] + 1, self.usable[winner]
            if self.counts[columns[d]] > COARSE_BINS:
                best, cuts[d] = self._best_cut(columns[d], 0, d, lanes)
            gains[d], column, cut = best, self.bins[columns[d]], cuts[d]
            for r in range(np.uint64(self.size)):
                leaves[r] += leaves[r] + (column[self.rows[r]] > cut)

    @kernel
    def _best_cut(self, column: int, shift: int, level: int, lanes: Lanes) -> tuple[float, int]:
        """And its gain, among bins that are merged 2^shift at a time."""
        count = ((self.counts[column] - 1) >> shift) + 1
        by_cut, size = self.by_cut[:count], count * len(lanes)
        self._count(self.bins[column], np.uint64(shift), np.uint64(count), lanes)
        fill(by_cut, 0)
        for leaf in range(1 << level):
            own = self.histogram[leaf * size : (leaf + 1) * size]
            _add_gains(own, lanes, Single(self.penalty), self.below, by_cut)
        cut = 0
        for b in range(count - 1):
            cut = b if by_cut[b] > by_cut[cut] else cut
        return max(by_cut[cut] - by_cut[count - 1], 0.0), cut

    @vectorised
    def _count(self, column: Flags, shift: np.uint64, count: np.uint64, lanes: Lanes) -> None:
        rows, leaves, sums, histogram = self.rows, self.leaves, self.sums, self.histogram
        width = np.uint64(len(lanes))
        for n in range(np.uint64(self.size)):
            place = leaves[n] * count + (column[rows[n]] >> shift)
            add_singles(histogram, place * width, sums, n * width, lanes)


@inlined
def _pick(chances: Floats, place: float) -> int:
    """The one in whose share of their sum that place lies."""
    for n in range(len(chances) - 1):
        place -= chances[n]
        if place < 0:
            return n
    return len(chances) - 1


@summing
def _measure(gradients: Floats, sizes: Floats) -> float:
    """Returns their mean."""
    total = 0.0
    for r in range(np.uint64(len(sizes))):
        size = abs(gradients[r, 0])
        for k in range(1, gradients.shape[1]):
            size += abs(gradients[r, k])
        sizes[r], total = size, total + size
    return total / len(sizes)


@vectorised
def _add_gains(
    own: Singles, lanes: Lanes, penalty: Single, below: Singles, by_cut: Singles
) -> None:
    """What each cut would gain in one leaf, whose histogram is then cleared."""
    width = len(lanes)
    for w in range(width - 1):
        total, weight = Single(0), Single(0)
        for b in range(len(by_cut)):
            total += own[np.uint64(b * width + w)]
            weight += own[np.uint64(b * width + width - 1)]
            below[0, b], below[1, b] = total, weight
        for b in range(len(by_cut) if weight else 0):
            left, right = below[0, b], total - below[0, b]
            on_left, on_right = below[1, b] + penalty, weight - below[1, b] + penalty
            by_cut[b] += (left * left * on_right + right * right * on_left) / (on_left * on_right)
    fill(own, 0)
