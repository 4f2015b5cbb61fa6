"""Whether records are in an order in which they could have come, or in a table's.

A stream's records come about when they happen. Those that wait for a label may be dated ahead, and
the labels that answer them behind, but a sample that brings its own label is at most a little
late. A table that is sorted by anything but time has such samples far from their time's place, or
goes over the same times again and again. Learning in that order would show the model the future.
"""

from collections.abc import Iterable

import numpy as np

from streamreg.compiled import Bools, Floats, Ints
from streamreg.data.batch import Batch
from streamreg.features.schema import Schema, names_in

_RECORD = np.dtype([("seconds", float), ("is_labelled", bool), ("id", np.int64), ("lot", np.int64)])
_MOST_RECORDS, _MOST_PIECES = 1 << 18, 1 << 10
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
# What a stream may have: samples this share of its length out of place, on average; and so many
# passes over its times, in runs of more steps than chance gives.
_DISPLACEMENT, _PASSES, _CHANCE_STEPS = 0.02, 1.5, 3


class Disorder:
    """Measured on a bounded sample of the records, which has all of an id's or none."""

    def __init__(self) -> None:
        self._pieces = [np.zeros(0, _RECORD)]
        self._seen = self._kept = self._mask = 0

    @classmethod
    def of(cls, batches: Iterable[Batch], schema: Schema) -> "Disorder":
        disorder, settings = cls(), schema.settings
        for batch in batches:
            seconds = schema.clock.read(batch.column(settings.time or ""))
            is_labelled = batch.column(settings.target[0]).has_value
            disorder.add(seconds, is_labelled, names_in(batch, settings.id)[0])
        return disorder

    def add(self, seconds: Floats, is_labelled: Bools, ids: Ints) -> None:
        places = np.arange(self._seen, self._seen + len(ids), dtype=np.uint64)
        lots = np.where(ids, ids, (places * _GOLDEN).byteswap().view(np.int64))
        rows = np.flatnonzero(lots & self._mask == 0)
        piece = np.empty(len(rows), _RECORD)
        for name, values in zip(
            _RECORD.names or (), (seconds, is_labelled, ids, lots), strict=True
        ):
            piece[name] = values[rows]
        self._pieces.append(piece)
        self._seen, self._kept = self._seen + len(ids), self._kept + len(rows)
        if self._kept > _MOST_RECORDS or len(self._pieces) > _MOST_PIECES:
            kept = np.concatenate(self._pieces)
            while len(kept) > _MOST_RECORDS:
                self._mask = 2 * self._mask + 1
                kept = kept[kept["lot"] & self._mask == 0]
            self._pieces, self._kept = [kept], len(kept)

    @property
    def level(self) -> float:
        """0 for samples in the order of their times, and over 1 for an order that no stream has."""
        records = np.concatenate(self._pieces)
        asked = records["id"][~records["is_labelled"] & (records["id"] != 0)]
        labels = records[records["is_labelled"]]
        seconds = labels["seconds"][~np.isin(labels["id"], asked) & ~np.isnan(labels["seconds"])]
        steps = np.diff(seconds)
        if not (falls := np.count_nonzero(steps < 0)):
            return 0.0
        # Spearman's footrule. Answers count as in place, and one place is never far.
        moves = np.abs(np.argsort(seconds, kind="stable") - np.arange(len(seconds)))
        displacement = moves.sum() / len(labels) / max(_DISPLACEMENT * len(labels), 1)
        passes = (np.count_nonzero(steps > 0) - _CHANCE_STEPS * falls) / len(np.unique(seconds))
        return max(displacement, (passes - 1) / (_PASSES - 1))
