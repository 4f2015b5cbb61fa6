"""How well a yes/no job's probabilities put the true samples first, in constant memory.

The samples' weights are summed in narrow bins of the log odds, and those of one bin count as tied.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.compiled import Flags, Floats, kernel
from streamreg.pipeline.cohorts import WORKING

Table = dict[str, dict[str, Any]]  # by threshold: the share flagged, the precision and the recall

THRESHOLDS = np.array(
    [0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99]
)
_BINS, _REACH = 8192, 8.0  # a bin is 0.002 wide at even odds, and four times that at ±_REACH


def add(
    sums: dict[str, Floats], probabilities: Floats, labels: Floats, weights: Floats, cohorts: Flags
) -> None:
    """Each array has the weight of the false and of the true."""
    for name, rows in ("ranks", _BINS), ("thresholds", len(THRESHOLDS)):
        if name not in sums:
            sums[name] = np.zeros((rows, 2))
    _add(sums["ranks"], sums["thresholds"], THRESHOLDS, probabilities, labels, weights, cohorts)


def scores(sums: dict[str, Floats]) -> dict[str, Any]:
    """None, until there have been labels of both kinds."""
    if "ranks" not in sums or not sums["ranks"].sum(axis=0).all():
        return {"auc": None, "average_precision": None}
    false, true = sums["ranks"][sums["ranks"].any(axis=1)][::-1].T
    found, flagged, all_true = np.cumsum(true), np.cumsum(true + false), math.fsum(true)
    return {
        "auc": math.fsum(false * (found - true / 2)) / (all_true * math.fsum(false)),
        "average_precision": math.fsum(true * found / flagged) / all_true,
        "by_threshold": _table(np.cumsum(sums["thresholds"][::-1], axis=0)[::-1]),
    }


def pooled(tables: Sequence[tuple[Table, float]]) -> Table:
    """Of several tasks, each with the weight of its samples."""
    reached = np.zeros((len(THRESHOLDS), 2))
    for table, samples in tables:
        flagged, precision = np.array(
            [[r["flagged"], r["precision"] or 0] for r in table.values()]
        ).T
        reached += (samples * flagged * [1 - precision, precision]).T
    return _table(reached) if tables[1:] else tables[0][0]


def _table(reached: Floats) -> Table:
    """From the false and the true among the samples that reach each threshold."""
    all_false, all_true = (rows := reached.tolist())[0]
    return {
        f"{threshold:g}": {
            "flagged": (false + true) / (all_false + all_true),
            "precision": true / (false + true) if false + true else None,
            "recall": true / all_true,
        }
        for threshold, (false, true) in zip(THRESHOLDS, rows, strict=True)
    }


@kernel
def _add(
    ranks: Floats,
    passed: Floats,
    thresholds: Floats,
    probabilities: Floats,
    labels: Floats,
    weights: Floats,
    cohorts: Flags,
) -> None:
    for i, weight in enumerate(weights):
        p, label, reached = probabilities[i, 0], int(labels[i, 0]), -1
        if cohorts[i] & WORKING and not math.isnan(p):
            odds = math.log(max(p, 1e-300) / max(1 - p, 1e-300))
            ranks[int(_BINS / 2 * (1 + odds / (_REACH + abs(odds)))), label] += weight
            for threshold in thresholds:
                reached += p >= threshold
            passed[reached, label] += weight
