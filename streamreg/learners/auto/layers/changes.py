"""What has changed of late: the first features, and the steady line's error.

A number's change is since its key's last sample. A category's is the recent error on its value.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, kernel
from streamreg.compiled.records import floats, record_type, width
from streamreg.compiled.vectors import fill
from streamreg.learners.auto.layer import Below, Job, Layer, Owner, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.auto.likelihood import WILDEST
from streamreg.learners.base import Kind
from streamreg.learners.common.kalman import clip

MOST_FEATURES = 12
VALUE_ERROR_RATE, ERROR_RATE, STREAM_ERROR_RATE = 0.25, 0.1, 0.02


class Changes(Layer):
    KEY = record_type("recent_error", ("previous", MOST_FEATURES))
    CONTEXT = record_type(("features", MOST_FEATURES), "key_error", "stream_error")

    recent_error: Saved[float]
    features: Ints
    tally: Tally
    encoding: TargetEncoding

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally, self.encoding = stack[Tally], stack[TargetEncoding]
        may_change = np.isin(stack.job.kinds, (Kind.NUMBER, Kind.CATEGORY))
        self.features = np.flatnonzero(may_change)[:MOST_FEATURES].copy()

    @classmethod
    def blank_key(cls, job: Job) -> Floats:
        return np.r_[0.0, np.full(MOST_FEATURES, np.nan)]

    def owners(self) -> list[Owner]:
        """Of the context's numbers."""
        others = width(self.CONTEXT) - len(self.features)
        return [*self.features.tolist(), *["target"] * others]

    @kernel
    def predict(self, row: Row) -> None:
        if not row.is_fresh:
            return
        key, context, encoding = self.key(row), self.context(row), self.encoding
        fill(floats(context), math.nan)
        for c, j in enumerate(self.features):
            if encoding.kinds[j] == Kind.CATEGORY:
                context.features[c] = encoding.value(encoding.places[j]).recent_error * row.unit
            elif self.tally.key(row).count:
                context.features[c] = row.phi[j] - key.previous[c]
        if not row.likelihood.has_classes:
            context.key_error = key.recent_error * row.unit
            context.stream_error = self.recent_error * row.unit

    @kernel
    def learn(self, row: Row) -> None:
        if row.is_again:
            return
        key, encoding = self.key(row), self.encoding
        for c, j in enumerate(self.features):
            key.previous[c] = row.phi[j]
        if row.likelihood.has_classes:
            return
        missed = clip((row.label - row.steady) / row.unit, WILDEST)
        encoding.claim()
        for place in encoding.rows[: encoding.count]:
            value = encoding.value(place)
            value.recent_error += VALUE_ERROR_RATE * (missed - value.recent_error)
        key.recent_error += ERROR_RATE * (missed - key.recent_error)
        self.recent_error += STREAM_ERROR_RATE * (missed - self.recent_error)
