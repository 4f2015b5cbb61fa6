"""Columns of numbers as small integers, by their quantiles, for the histograms of a fit."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, kernel, vectorised
from streamreg.compiled.simd import scratch

MOST_EDGES, EDGE_ROWS = 127, 8192  # between the bins of a column, and the rows that place them
TILE = 256  # rows that stay in the cache while each column is binned


class Binned(NamedTuple):
    bins: Flags  # columns × rows
    edges: Floats  # columns × (bins − 1). A value above edge b is in a bin above b
    stand_ins: Floats  # for a missing value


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
def _find_bins(
    inputs: Floats, columns: Ints, stand_ins: Floats, edges: Floats, bins: Flags
) -> None:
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
