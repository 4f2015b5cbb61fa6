"""Gradient boosting of oblivious trees, from histograms.

It is written here, and not taken from a library, for three reasons. Oblivious trees are walked over
many rows at once, many times faster than others. One tree serves every class, so their cost grows
no faster than their number. And it uses one thread and no lock, beside a worker that goes on.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, Struct, kernel, vectorised
from streamreg.compiled.vectors import fill
from streamreg.learners.auto.binning import Binned
from streamreg.learners.auto.likelihood import Likelihood
from streamreg.learners.auto.search import SEARCH_ROWS, SKETCH, Lanes, Search
from streamreg.learners.common.kalman import clip

MOST_TREES, PATIENCE, MOST_WEIGHTS = 300, 15, 1 << 20
MOST_RIVALS = 10  # columns that compete for a question
HELD_OUT = 6  # one row in so many says when to stop


class Forest(NamedTuple):
    columns: Ints  # trees × depth
    thresholds: Floats
    values: Floats  # trees × leaves × scores
    gains: Floats  # by column, per row
    loss: float  # on the rows held out
    saved: float  # the share of their loss that the trees took away


class Pace(NamedTuple):
    rate: float
    penalty: float
    most_step: float
    column_share: float


def depth_for(rows: int) -> int:
    return int(np.clip(math.log2(rows) / 1.6 - 0.7, 4, 8))


def fit(
    binned: Binned,
    likelihood: Likelihood,
    weights: Floats,
    usable: Ints,
    labels: Floats,
    start: Floats,
) -> Forest:
    """Trees on the `usable` columns that improve the scores `start`. The rows are shuffled."""
    bins, edges, _ = binned
    rows, depth = len(labels), depth_for(len(labels))
    counts = (edges < np.inf).sum(axis=1) + 1
    usable = usable[counts[usable] > 1]
    most = min(MOST_TREES, MOST_WEIGHTS // (start.shape[1] << depth)) * bool(len(usable))
    random, training = np.random.RandomState(rows), rows - rows // HELD_OUT  # a fixed generator
    pace = likelihood.pick(
        number=Pace(rate=0.15, penalty=2.0, most_step=math.inf, column_share=0.6),
        yes_no=Pace(rate=0.15, penalty=1.0, most_step=4.0, column_share=0.6),
        classes=Pace(rate=0.2, penalty=3.0, most_step=4.0, column_share=0.9),
    )
    rivals = min(max(math.ceil(pace.column_share * len(usable)), min(len(usable), 4)), MOST_RIVALS)
    mixes = np.ones((most, 1, 1))
    if likelihood.has_classes:
        mixes = random.normal(size=(most, SKETCH, start.shape[1]))
    descent = _Descent(likelihood, pace, bins, labels, start, most, depth)
    descent.sample_weights = weights
    search = Search(bins, counts, usable, training, depth, pace.penalty)
    draws = mixes, random.random(most), random.random((most, depth, rivals))
    kept, loss, first_loss = descent.grow(search, (0,) * (mixes.shape[1] + 1), *draws)
    descent.scores[:] = start
    descent.refit(kept)
    columns, cuts = descent.columns[:kept], descent.cuts[:kept]
    by_column = np.bincount(columns.ravel(), descent.gains[:kept].ravel(), len(bins))
    gains = by_column / min(training, SEARCH_ROWS) * pace.rate
    saved = 1 - loss / first_loss if first_loss else 0.0
    return Forest(columns, edges[columns, cuts], descent.values[:kept], gains, loss, saved)


class _Descent(Struct):
    likelihood: Likelihood
    rate: float
    penalty: float
    most_step: float
    bins: Flags
    labels: Floats
    # Of the trees.
    columns: Ints
    cuts: Ints
    gains: Floats
    values: Floats  # and last, a tree of zeros
    weights: Floats  # of the latest one's leaves
    # Of the rows.
    sample_weights: Floats
    leaves: Flags
    scores: Floats
    gradients: Floats
    curvatures: Floats

    def __init__(
        self,
        likelihood: Likelihood,
        pace: Pace,
        bins: Flags,
        labels: Floats,
        start: Floats,
        trees: int,
        depth: int,
    ) -> None:
        self.likelihood, self.bins, self.labels = likelihood, bins, labels
        self.rate, self.penalty, self.most_step, _ = pace
        self.columns, self.cuts = np.zeros((2, trees, depth), np.int64)
        self.values = np.zeros((trees + 1, 1 << depth, start.shape[1]))
        self.gains, self.weights = np.zeros((trees, depth)), np.zeros(self.values.shape[1:])
        self.leaves, self.scores = np.zeros(len(labels), np.uint8), start.copy()
        self.gradients, self.curvatures = np.zeros((2, *start.shape))

    @kernel
    def grow(
        self, search: Search, lanes: Lanes, mixes: Floats, offsets: Floats, draws: Floats
    ) -> tuple[int, float, float]:
        """Returns how many trees give the rows held out their least loss, that, and their first."""
        training = len(search.sizes)
        first = self._add(-1, training)
        kept, best = 0, first
        for t in range(len(draws)):
            search.sample(self.gradients, self.curvatures, mixes[t], offsets[t])
            search.choose(draws[t], lanes, self.columns[t], self.cuts[t], self.gains[t])
            self._fit_leaves(t, training)
            loss = self._add(t, training)
            if loss < best:
                kept, best = t + 1, loss
            elif t + 1 - kept >= PATIENCE:
                break
        return kept, best, first

    @kernel
    def refit(self, trees: int) -> None:
        """The same questions again, with the rows that were held out."""
        self._add(-1, len(self.labels))
        for t in range(trees):
            self._fit_leaves(t, len(self.labels))
            self._add(t, len(self.labels))

    @kernel
    def _fit_leaves(self, tree: int, training: int) -> None:
        """Find every row's leaf, and give each leaf a Newton step from its training rows."""
        leaves, values, weights = self.leaves, self.values[tree], self.weights
        gradients, curvatures = self.gradients, self.curvatures
        width = self.likelihood.scores(values.shape[1])
        fill(leaves, 0)
        for d, column in enumerate(self.columns[tree]):
            _ask(self.bins[column], np.uint8(self.cuts[tree, d]), leaves)
        for leaf in range(len(values)):
            fill(values[leaf], 0.0)
            fill(weights[leaf], 0.0)
        for r in range(np.uint64(training)):
            for k in range(np.uint64(width)):
                values[leaves[r], k] += gradients[r, k]
                weights[leaves[r], k] += curvatures[r, k]
        for leaf in range(len(values)):
            for n, total in enumerate(values[leaf]):
                step = total / (weights[leaf, n] + self.penalty)
                values[leaf, n] = self.rate * clip(step, self.most_step)

    @kernel
    def _add(self, tree: int, training: int) -> float:
        """A tree to the scores, and renew the gradients. Returns the loss of the other rows."""
        likelihood, labels, values = self.likelihood, self.labels, self.values[tree]
        leaves, scores, gradients = self.leaves, self.scores, self.gradients
        loss, width, curvatures = 0.0, likelihood.scores(scores.shape[1]), self.curvatures
        for r in range(np.uint64(len(labels))):
            for k in range(width):
                scores[r, k] += values[leaves[r], k]
            likelihood.expect(scores[r], gradients[r])
            weight = self.sample_weights[r]
            if r >= np.uint64(training):
                loss += weight * likelihood.loss(labels[r], gradients[r])
            for k in range(width):
                mean = gradients[r, k]
                gradients[r, k] = weight * (likelihood.outcome(labels[r], k) - mean)
                curvatures[r, k] = weight * likelihood.curvature(mean)
        return loss / max(len(labels) - training, 1)


@vectorised
def _ask(column: Flags, cut: np.uint8, leaves: Flags) -> None:
    """Take each row down one level."""
    for r in range(np.uint64(len(leaves))):
        leaves[r] += leaves[r] + (column[r] > cut)
