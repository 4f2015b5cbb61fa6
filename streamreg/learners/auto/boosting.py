"""Gradient boosting of oblivious trees, from histograms.

It is written here, and not taken from a library, for three reasons. Oblivious trees are walked over
many rows at once, many times faster than others. One tree serves every class, so their cost grows
no faster than their number. And it uses one thread and no lock, beside a worker that goes on.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.compiled import Flags, Floats, Ints, Struct, kernel, summing, vectorised
from streamreg.compiled.simd import add_singles, scratch
from streamreg.compiled.vectors import dot, fill, total_of
from streamreg.learners.auto.likelihood import Likelihood
from streamreg.learners.common.kalman import clip

MOST_TREES, PATIENCE = 300, 15
MOST_EDGES, EDGE_ROWS = 127, 8192  # between the bins of a column, and the rows that place them
TILE = 256  # rows that stay in the cache while each column is binned
MOST_COLUMNS, COARSE_BINS = 10, 32  # that compete for a question, and of each of those
SEARCH_ROWS = 6000  # that choose a tree's questions. All of them give its leaves' values
EVEN = 0.3  # the share of those that is drawn without regard to the gradients
HELD_OUT = 6  # one row in so many says when to stop
SKETCH = 4  # for classes, the questions are chosen by so many random mixes of the gradients
MOST_WEIGHTS = 1 << 20

# Precise enough to choose a question, and twice as many fit the cache.
Single = np.float32
Singles = NDArray[Single]
Indices = NDArray[np.uint32]
Lanes = tuple[int, ...]


class Forest(NamedTuple):
    columns: Ints  # trees × depth
    thresholds: Floats
    values: Floats  # trees × leaves × scores
    gains: Floats  # by column, per row
    loss: float  # on the rows held out


class Pace(NamedTuple):
    rate: float
    penalty: float
    most_step: float
    column_share: float


class Binned(NamedTuple):
    bins: Flags  # columns × rows
    edges: Floats  # columns × (bins − 1). A value above edge b is in a bin above b
    stand_ins: Floats  # for a missing value


def depth_for(rows: int) -> int:
    return int(np.clip(math.log2(rows) / 1.6 - 0.7, 4, 8))


def bin_columns(inputs: Floats, order: Ints) -> Binned:
    """The rows in that order, by quantiles.

    A missing value is lowest of all, or the median if it was seldom missing.
    """
    (rows, width), ranked = inputs.shape, inputs[order[:EDGE_ROWS]].T.copy()
    ranked.sort()
    edges, stand_ins = np.full((width, MOST_EDGES), np.inf), np.zeros(width)
    for j, known in enumerate(np.count_nonzero(ranked == ranked, axis=1).tolist()):
        if known:
            stand_ins[j], cuts = ranked[j, known // 2], edges[j]
            if known < 0.98 * ranked.shape[1]:  # missing values get the lowest bin to themselves
                stand_ins[j], cuts[0], cuts = -np.inf, -np.inf, cuts[1:]
            _find_edges(ranked[j, :known], cuts, MOST_EDGES if rows > 2000 else 31)
    bins, varied = np.zeros((width, rows), np.uint8), np.flatnonzero(edges[:, 0] < np.inf)
    _find_bins(inputs, varied, stand_ins, edges, bins)
    return Binned(bins.take(order, axis=1), edges, stand_ins)


@kernel
def _find_edges(ranked: Floats, edges: Floats, parts: int) -> None:
    """Each distinct value but the highest; or if there are too many, the ends of equal parts."""
    distinct, found = 1, 0
    for r in range(1, len(ranked)):
        distinct += ranked[r] > ranked[r - 1]
    for n in range(len(ranked) if distinct < parts else parts - 1):
        value = ranked[n if distinct < parts else (n + 1) * len(ranked) // parts]
        if value < ranked[-1] and (not found or value > edges[found - 1]):
            edges[found], found = value, found + 1


@vectorised
def _find_bins(inputs: Floats, columns: Ints, stand_ins: Floats, edges: Floats, bins: Flags) -> None:
    """Count the runs of 8 edges below, and then those of the next run: no branch to mispredict."""
    values = scratch(TILE)
    for first in range(0, len(inputs), TILE):
        rows = inputs[first : first + TILE]
        for j in columns:
            own, found = edges[j], bins[j, first:]
            for r in range(np.uint64(len(rows))):
                values[r] = stand_ins[j] if math.isnan(rows[r, j]) else rows[r, j]
            for r in range(np.uint64(len(rows))):
                runs, rest = 0, 0
                for e in range(7, MOST_EDGES, 8):
                    runs += own[e] < values[r]
                for e in range(7):
                    rest += own[np.uint64(8 * runs + e)] < values[r]
                found[r] = 8 * runs + rest


def fit(
    binned: Binned, usable: Ints, likelihood: Likelihood, labels: Floats, start: Floats
) -> Forest:
    """Trees on the `usable` columns that improve the scores `start`. The rows are shuffled."""
    bins, edges, _ = binned
    rows, depth = len(labels), depth_for(len(labels))
    counts = (edges < np.inf).sum(axis=1) + 1
    usable = usable[counts[usable] > 1]
    most = min(MOST_TREES, MOST_WEIGHTS // (start.shape[1] << depth)) * bool(len(usable))
    columns, cuts = np.zeros((2, most, depth), np.int64)
    values, gains = np.zeros((most, 1 << depth, start.shape[1])), np.zeros((most, depth))
    random, training = np.random.RandomState(rows), rows - rows // HELD_OUT  # a fixed generator
    pace = likelihood.pick(
        number=Pace(rate=0.15, penalty=2.0, most_step=math.inf, column_share=0.6),
        yes_no=Pace(rate=0.15, penalty=1.0, most_step=4.0, column_share=0.6),
        classes=Pace(rate=0.2, penalty=3.0, most_step=4.0, column_share=0.9),
    )
    tried = min(max(math.ceil(pace.column_share * len(usable)), min(len(usable), 4)), MOST_COLUMNS)
    scores, leaves = start.copy(), np.zeros(rows, np.uint8)
    gradients, curvatures = np.zeros((2, *scores.shape))
    step = likelihood, labels, scores, gradients, curvatures, leaves
    best, kept = _descend(*step, np.zeros(values.shape[1:]), training), 0
    mixes = np.ones((SKETCH if likelihood.has_classes else 1, scores.shape[1]))
    search = Search(bins, counts, training, len(mixes) + 1, depth, pace.penalty)
    slopes, weights = (gradients, curvatures), np.zeros(values.shape[1:])
    for t in range(most):
        if likelihood.has_classes:
            mixes = random.normal(size=mixes.shape)
        search.sample(*slopes, mixes, random.random())
        chosen = search.draw(usable, depth, tried, random)
        search.choose(chosen, (0,) * (len(mixes) + 1), columns[t], cuts[t], gains[t])
        _fit_leaves(bins, columns[t], cuts[t], pace, *slopes, training, leaves, values[t], weights)
        if (loss := _descend(*step, values[t], training)) < best:
            best, kept = loss, t + 1
        elif t + 1 - kept >= PATIENCE:
            break
    # The same questions again, with the rows that were held out.
    scores[:] = start
    _descend(*step, np.zeros(values.shape[1:]), rows)
    for t in range(kept):
        _fit_leaves(bins, columns[t], cuts[t], pace, *slopes, rows, leaves, values[t], weights)
        _descend(*step, values[t], rows)
    columns, cuts = columns[:kept], cuts[:kept]
    by_column = np.bincount(columns.ravel(), gains[:kept].ravel(), len(bins)) / min(training, SEARCH_ROWS)
    return Forest(columns, edges[columns, cuts], values[:kept], by_column * pace.rate, best)


class Search(Struct):
    """At each level a few columns compete, on coarse bins, and the winner's cut is then refined.

    Columns are drawn by how often they have won, so the work goes to those that tell something.
    """

    bins: Flags
    counts: Ints  # of each column's bins
    penalty: float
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

    def __init__(self, bins: Flags, counts: Ints, rows: int, lanes: int, depth: int, penalty: float) -> None:
        self.bins, self.counts, self.penalty = bins, counts, penalty
        self.wins, self.tries = np.zeros((2, len(bins)))
        self.sizes, room = np.zeros(rows), min(rows, SEARCH_ROWS) + 2
        self.rows, self.leaves = np.zeros((2, room), np.uint32)
        self.sums = np.zeros(room * lanes, Single)
        self.histogram = np.zeros((SKETCH + 1) * 64 << depth, Single)
        self.by_cut, self.below = np.empty(128, Single), np.empty((2, 128), Single)

    @kernel
    def sample(self, gradients: Floats, curvatures: Floats, mixes: Floats, start: float) -> None:
        """Systematically, with a chance that grows with the gradient and a weight of its inverse."""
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

    def draw(self, usable: Ints, depth: int, tried: int, random: np.random.RandomState) -> Ints:
        """So many columns for each level, without replacement, by a race of exponentials."""
        chances = (self.wins[usable] + 1) / (self.tries[usable] + tried)
        times = random.standard_exponential((depth, len(usable))) / chances
        return usable[np.sort(np.argpartition(times, tried - 1)[:, :tried])]

    @kernel
    def choose(self, chosen: Ints, lanes: Lanes, columns: Ints, cuts: Ints, gains: Floats) -> None:
        """At each level, the question that gains most over all leaves.

        `lanes` is as long as each row's sums, which the compiler then knows.
        """
        fill(self.leaves, 0)
        for d in range(len(columns)):
            best = -1.0
            for j in chosen[d]:
                shift = 0
                while self.counts[j] > COARSE_BINS << shift:
                    shift += 1
                gain, cut = self._best_cut(j, shift, d, lanes)
                self.tries[j] += 1
                if gain > best:
                    best, columns[d], cuts[d] = gain, j, cut
            if self.counts[columns[d]] > COARSE_BINS:
                best, cuts[d] = self._best_cut(columns[d], 0, d, lanes)
            gains[d] = best
            self.wins[columns[d]] += 1
            column, leaves = self.bins[columns[d]], self.leaves
            for n in range(np.uint64(self.size)):
                leaves[n] += leaves[n] + (column[self.rows[n]] > cuts[d])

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
def _ask(column: Flags, cut: np.uint8, leaves: np.ndarray) -> None:
    """Take each row down one level."""
    for r in range(np.uint64(len(leaves))):
        leaves[r] += leaves[r] + (column[r] > cut)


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


@kernel
def _fit_leaves(
    bins: Flags,
    columns: Ints,
    cuts: Ints,
    pace: Pace,
    gradients: Floats,
    curvatures: Floats,
    training: int,
    leaves: Flags,
    values: Floats,
    weights: Floats,
) -> None:
    """Find every row's leaf, and give each leaf a Newton step from its training rows."""
    fill(leaves, 0)
    for d, column in enumerate(columns):
        _ask(bins[column], np.uint8(cuts[d]), leaves)
    for leaf in range(len(values)):
        fill(values[leaf], 0.0)
        fill(weights[leaf], 0.0)
    for r in range(np.uint64(training)):
        for k in range(np.uint64(values.shape[1])):
            values[leaves[r], k] += gradients[r, k]
            weights[leaves[r], k] += curvatures[r, k]
    for leaf in range(len(values)):
        for n, total in enumerate(values[leaf]):
            step = total / (weights[leaf, n] + pace.penalty)
            values[leaf, n] = pace.rate * clip(step, pace.most_step)


@kernel
def _descend(
    likelihood: Likelihood,
    labels: Floats,
    scores: Floats,
    gradients: Floats,
    curvatures: Floats,
    leaves: Flags,
    values: Floats,
    training: int,
) -> float:
    """Add a tree to the scores, and renew the gradients. Returns the loss of the other rows."""
    loss, width = 0.0, likelihood.scores(scores.shape[1])
    for r in range(len(labels)):
        for k in range(width):
            scores[r, k] += values[leaves[r], k]
        likelihood.expect(scores[r], gradients[r])
        if r >= training:
            loss += likelihood.loss(labels[r], gradients[r])
        for k in range(width):
            mean = gradients[r, k]
            gradients[r, k] = likelihood.outcome(labels[r], k) - mean
            curvatures[r, k] = likelihood.curvature(mean)
    return loss / max(len(labels) - training, 1)
