"""Ordinary least squares: w = Φ⁺t at every row, the shortest solution where Φ lacks rank."""

import math
from functools import partial

import numpy as np

from streamreg.compiled import Floats, Ints, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.base import LEARN, PREDICT, Arrays, Events, Learner, Rows, Weights, unpacked
from streamreg.learners.exact import factor
from streamreg.learners.exact.factor import forget, load, predict
from streamreg.learners.exact.posterior import fading, retention
from streamreg.learners.exact.pseudoinverse import add_sample, determines, project, shortest


class Ols(Learner):
    options = ("half_life", "weight")

    @property
    def merges(self) -> bool:
        return self.settings.half_life is None

    def blank(self, slots: int) -> Arrays:
        return {
            "data": np.zeros((slots, factor.size(self.width, self.targets))),
            "span": np.zeros((slots, self.width, self.width)),
            "squares": np.zeros((slots, self.width)),
        }

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        arrays = models["data"], models["span"], models["squares"]
        return partial(_walk, *arrays, retention(self.settings), unpacked(events))

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        return least_squares(models["data"][slot], models["span"][slot], self.targets)

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        wide = super().widen({name: models[name] for name in ("span", "squares")}, narrow)
        wide["data"] = factor.widened(models["data"], narrow.width, self.width, self.targets)
        return wide

    def absorb(
        self, models: Arrays, slot: int, other_models: Arrays, other_slot: int, columns: Ints
    ) -> None:
        data, span, squares = (models[name][slot] for name in ("data", "span", "squares"))
        other = other_models["data"][other_slot]
        # Its rows carry the rounding of its whole columns, so those count before any row is judged.
        total = squares.copy()
        total[columns] += other_models["squares"][other_slot]
        for row in factor.rows(other, columns, self.width, self.targets):
            add_sample(data, span, total.copy(), row, 1.0)
        squares[:] = total


def least_squares(data: Floats, span: Floats, targets: int) -> Weights:
    mean = np.empty((targets, len(span)))
    shortest(data, span, mean, np.empty_like(data), np.empty_like(mean))
    return Weights(np.where(np.isfinite(mean), mean, 0.0))


@kernel
def _walk(
    factors: Floats,
    spans: Floats,
    all_squares: Floats,
    retention: float,
    rows: Rows,
) -> None:
    phi, targets, counts, slots, flags, out = rows
    width = phi.shape[1]
    x, projection = scratch(width + targets.shape[1]), scratch(width)
    for i in range(len(flags)):
        data, span, squares = factors[slots[i]], spans[slots[i]], all_squares[slots[i]]
        if flags[i] & PREDICT:
            if not determines(data, squares, phi[i], x):
                project(span, phi[i], projection)
                predict(data, projection, x)
            for k in range(out.shape[1]):
                # With no prior to bound it, the exact answer can lie beyond the floats.
                out[i, k] = x[width + k] if math.isfinite(x[width + k]) else 0.0
        if flags[i] & LEARN:
            kept, weight = fading(retention, counts[i])
            if kept < 1:
                forget(data, width, len(x), kept)
                for j in range(width):
                    squares[j] *= kept
            load(x, phi[i], targets[i])
            add_sample(data, span, squares, x, weight)
