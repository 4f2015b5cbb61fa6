"""Gradient boosting of oblivious trees, from histograms.

It is written here, and not taken from a library, for three reasons. Oblivious trees are walked over
many rows at once, many times faster than others. One tree serves every class, so their cost grows
no faster than their number. And it uses one thread and no lock, beside a worker that goes on.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.compiled import Flags, Floats, Ints, Struct, kernel, vectorised
from streamreg.compiled.vectors import fill
from streamreg.learners.auto.likelihood import Likelihood
from streamreg.learners.common.kalman import clip

MOST_TREES, PATIENCE = 300, 15
MOST_COLUMNS = 40  # that a tree may ask about
SEARCH_ROWS = 12_000  # that choose a tree's questions. All of them give its leaves' values
HELD_OUT = 6  # one row in so many says when to stop
SKETCH = 4  # for classes, the questions are chosen by so many random mixes of the gradients
MOST_WEIGHTS = 1 << 20

# Precise enough to choose a question, and twice as many fit the cache.
Single = np.float32
Singles = NDArray[Single]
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


def bin_columns(inputs: Floats) -> Binned:
    """By quantiles. A missing value is lowest of all, or the median if it was seldom missing."""
    (rows, width), columns = inputs.shape, np.ascontiguousarray(inputs.T)
    edges = np.full((width, 127 if rows > 2000 else 31), np.inf)
    bins, stand_ins = np.zeros((width, rows), np.uint8), np.zeros(width)
    ranked, gaps = np.sort(columns[:, :: rows // 8192 + 1]), np.isnan(columns).mean(axis=1)
    for j, known in enumerate(np.count_nonzero(ranked == ranked, axis=1).tolist()):
        if known:
            stand_ins[j], cuts = ranked[j, known // 2], edges[j]
            if gaps[j] > 0.02:  # missing values get the lowest bin to themselves
                stand_ins[j], cuts[0], cuts = -np.inf, -np.inf, cuts[1:]
            _find_edges(ranked[j, :known], cuts, len(edges[j]))
            _find_bins(columns[j], stand_ins[j], edges[j], bins[j])
    return Binned(bins, edges, stand_ins)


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
def _find_bins(column: Floats, stand_in: float, edges: Floats, bins: Flags) -> None:
    """Counting the edges below takes vector instructions, and beats a binary search's branches."""
    for r in range(len(column)):
        value, below = stand_in if math.isnan(column[r]) else column[r], 0
        for e in range(len(edges)):
            below += edges[e] < value
        bins[r] = below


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
    searched = min(training, SEARCH_ROWS)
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
    mixes, search = np.ones((1, 1)), _Search(bins, counts, searched, depth, pace.penalty)
    slopes, weights = (gradients, curvatures), np.zeros(values.shape[1:])
    for t in range(most):
        if likelihood.has_classes:
            mixes = random.normal(size=(SKETCH, scores.shape[1]))
        first, chosen = random.randint(training - searched + 1), random.permutation(usable)[:tried]
        part = slice(first, first + searched)
        sums = np.zeros((searched, len(mixes) + 1), Single)
        _sketch(gradients[part], curvatures[part], mixes, sums)
        lanes, questions = (0,) * (len(mixes) + 1), (columns[t], cuts[t], gains[t])
        search.choose(chosen, first, sums.ravel(), lanes, *questions)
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
    by_column = np.bincount(columns.ravel(), gains[:kept].ravel(), len(bins)) / searched
    return Forest(columns, edges[columns, cuts], values[:kept], by_column * pace.rate, best)


@kernel
def _sketch(gradients: Floats, curvatures: Floats, mixes: Floats, sums: Singles) -> None:
    """For each row, add its mixes of the gradients and then its mean curvature."""
    for r in range(len(sums)):
        for k in range(gradients.shape[1]):
            for m in range(len(mixes)):
                sums[r, m] += mixes[m, k] * gradients[r, k]
            sums[r, len(mixes)] += curvatures[r, k]


class _Search(Struct):
    bins: Flags
    counts: Ints  # of each column's bins
    penalty: float
    leaves: NDArray[np.uint32]
    histogram: Singles
    by_cut: Singles
    below: Singles

    def __init__(self, bins: Flags, counts: Ints, rows: int, depth: int, penalty: float) -> None:
        self.bins, self.counts, self.penalty = bins, counts, penalty
        self.leaves, self.histogram = (
            np.zeros(rows, np.uint32),
            np.zeros((SKETCH + 1) * 64 << depth, Single),
        )
        self.by_cut, self.below = np.empty(128, Single), np.empty((2, 128), Single)

    @kernel
    def choose(
        self,
        chosen: Ints,
        first: int,
        sums: Singles,
        lanes: Lanes,
        columns: Ints,
        cuts: Ints,
        gains: Floats,
    ) -> None:
        """At each level, the question that gains most over all leaves.

        `lanes` is as long as each row's sums, which the compiler then knows.
        """
        leaves, width = self.leaves, len(lanes)
        fill(leaves, 0)
        for d in range(len(columns)):
            best = -1.0
            for j in chosen:
                count = self.counts[j]
                by_cut, size = self.by_cut[:count], count * width
                _count(self.bins[j, first:], np.uint32(count), leaves, sums, lanes, self.histogram)
                fill(by_cut, 0)
                for leaf in range(1 << d):
                    own = self.histogram[leaf * size : (leaf + 1) * size]
                    _add_gains(own, lanes, Single(self.penalty), self.below, by_cut)
                for b in range(count - 1):
                    if by_cut[b] > best:
                        best, columns[d], cuts[d] = by_cut[b], j, b
                        gains[d] = max(best - by_cut[count - 1], 0.0)
            _ask(self.bins[columns[d], first:], np.uint8(cuts[d]), leaves)


@vectorised
def _count(
    column: Flags,
    count: np.uint32,
    leaves: NDArray[np.uint32],
    sums: Singles,
    lanes: Lanes,
    histogram: Singles,
) -> None:
    width = np.uint64(len(lanes))
    for r in range(np.uint64(len(leaves))):
        place = np.uint64(leaves[r] * count + column[r]) * width
        for w in range(width):
            histogram[place + w] += sums[r * width + w]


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
