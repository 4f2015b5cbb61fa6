"""Columns of numbers as small integers, by their quantiles, for the histograms of a fit."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, kernel, vectorised

BITS, EDGE_ROWS = 7, 8192  # of a bin's number, and the rows that place the edges between bins
MOST_EDGES = (1 << BITS) - 1
TILE, LINES = 64, 16  # rows that stay in the cache while each column is binned, or copied


class Binned(NamedTuple):
    bins: Flags  # columns × rows
    edges: Floats  # columns × (bins − 1). A value above edge b is in a bin above b
    stand_ins: Floats  # for a missing value


def bin_columns(inputs: Floats, order: Ints) -> Binned:
    """The rows in that order, by quantiles.

    A missing value is lowest of all, or the median if it was seldom missing.
    """
    (rows, width), sample = inputs.shape, np.sort(order[:EDGE_ROWS])
    _transpose(inputs, sample, ranked := np.empty((width, len(sample))))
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
def _transpose(inputs: Floats, rows: Ints, columns: Floats) -> None:
    """A few rows at a time, so that every line of the cache is read and written whole."""
    for first in range(0, len(rows), LINES):
        some = rows[first : first + LINES]
        for j in range(np.uint64(len(columns))):
            column = columns[j, first:]
            for n in range(np.uint64(len(some))):
                column[n] = inputs[np.uint64(some[n]), j]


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
def _find_bins(
    inputs: Floats, columns: Ints, stand_ins: Floats, edges: Floats, bins: Flags
) -> None:
    """By bisection, with no branch to mispredict."""
    for first in range(0, len(inputs), TILE):
        rows = inputs[first : first + TILE]
        for j in columns:
            own, found = edges[j], bins[j, first:]
            for r in range(np.uint64(len(rows))):
                value, below = stand_ins[j] if math.isnan(rows[r, j]) else rows[r, j], 0
                for level in range(BITS):
                    half = 1 << (BITS - 1 - level)
                    below += half * (own[np.uint64(below + half - 1)] < value)
                found[r] = below
