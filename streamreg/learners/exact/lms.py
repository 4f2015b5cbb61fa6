"""Least mean squares: w ← (1 − decay)·w + η(t − wᵀφ)φ, in O(M) a row.

Without a given η, the step is normalised LMS on standardised features, written in the user's units.
"""

import math
from functools import partial

import numpy as np

from streamreg.compiled import Floats, inlined, kernel, vectorised
from streamreg.compiled.simd import dot_run, scratch
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Kind,
    Learner,
    Rows,
    Weights,
    unpacked,
)

# A step that leaves an error of this many times the largest target has diverged.
_DIVERGED = 100.0
# The least share of its error that a normalised step corrects, so that it never stops following.
_LEAST_RATE = 0.1
_LEAST_SQUARES = 1e-200


class Lms(Learner):
    options = ("step", "decay", "weight")

    @property
    def needs_copies(self) -> bool:
        return True

    def blank(self, slots: int) -> Arrays:
        models = {"weights": np.zeros((slots, self.targets, self.width))}
        if self.settings.step:
            return models | {"largest": np.zeros((slots, self.targets))}
        return models | {"count": np.zeros(slots), "moments": np.zeros((slots, 2, self.width))}

    def blank_shared(self) -> Arrays:
        return {"steepest": np.zeros(1)} if self.settings.step else {}

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        keep, step = 1.0 - self.settings.value("decay"), self.settings.step
        if step is None:
            centred = self.width > 0 and self.features[0].kind == Kind.INTERCEPT
            arrays = models["weights"], models["count"], models["moments"]
            return partial(_walk_normalised, *arrays, keep, centred, unpacked(events))
        arrays = models["weights"], models["largest"], shared["steepest"]
        return partial(_walk_fixed, *arrays, keep, float(step), unpacked(events))

    def complaint(self, shared: Arrays) -> str | None:
        if not shared or not (norm := shared["steepest"][0]):
            return None
        return (
            f"--step {self.settings.step:g} makes lms diverge on some rows, which took a shorter"
            f" one: they need a step below {2 / norm:.2g}, or leave --step out"
        )

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        return Weights(models["weights"][slot].copy())


@inlined
def _descend(w: Floats, keep: float, scale: float, direction: Floats) -> None:
    for j in range(len(w)):
        w[j] = keep * w[j] + scale * direction[j]


@inlined
def _age(w: Floats, keep: float, times: float) -> float:
    """Decay as all but one of so many steps would, and say by what factor."""
    if times == 1 or keep == 1:
        return 1.0
    _descend(w, keep ** (times - 1), 0.0, w)
    return keep ** (times - 1)


@inlined
def _repeated(rate: float, times: float) -> float:
    """The steps that so many repeats come to, if each corrects this share of the error left.

    So no weight overshoots (Karampatziakis and Langford, 2011).
    """
    if times == 1 or not 0 < rate < 1:
        return min(times, 1.0) if rate else times
    return -math.expm1(times * math.log1p(-rate)) / rate


@vectorised
def _walk_fixed(
    weights: Floats,
    largest: Floats,
    steepest: Floats,
    keep: float,
    step: float,
    rows: Rows,
) -> None:
    """A step that would diverge is cut to the one that fits its row. `steepest` has their ‖φ‖²."""
    phi, targets, sample_weights, slots, flags, out = rows
    for i in range(len(flags)):
        slot, x = np.uint64(slots[i]), phi[i]
        for k in range(weights.shape[1]):
            w = weights[slot, k]
            mean = dot_run(w, x)
            if flags[i] & PREDICT:
                out[i, k] = mean
            if flags[i] & LEARN:
                error, norm = targets[i, k] - mean * _age(w, keep, sample_weights[i]), dot_run(x, x)
                largest[slot, k] = max(largest[slot, k], abs(targets[i, k]))
                growth = step * norm - keep  # what the step multiplies this row's error by
                if growth > 1 and abs(error) * growth > _DIVERGED * largest[slot, k]:
                    steepest[0] = max(steepest[0], norm)
                    _descend(w, keep, error / norm, x)
                else:
                    _descend(w, keep, _repeated(step * norm, sample_weights[i]) * step * error, x)


@vectorised
def _walk_normalised(
    weights: Floats,
    counts: Floats,
    moments: Floats,
    keep: float,
    centred: bool,
    rows: Rows,
) -> None:
    """With z the standardised row, the weights of z move by rate·error·z/‖z‖²."""
    phi, targets, sample_weights, slots, flags, out = rows
    width = phi.shape[1]
    direction, offset, intercept = scratch(width), scratch(width), scratch(width)
    for j in range(width):
        intercept[j] = centred and j == 0
    for i in range(len(flags)):
        slot, x = np.uint64(slots[i]), phi[i]
        if flags[i] & PREDICT:
            for k in range(weights.shape[1]):
                out[i, k] = dot_run(weights[slot, k], x)
        if not flags[i] & LEARN:
            continue
        counts[slot] += 1
        count, centre, squares = counts[slot], moments[slot, 0], moments[slot, 1]
        share = 1 / count if centred else 0.0
        for j in range(width):  # Welford's running moments
            gap = x[j] - centre[j]
            centre[j] += share * gap
            offset[j] = gap - share * gap
            squares[j] += gap * offset[j]
            direction[j] = offset[j] * (count / (squares[j] + _LEAST_SQUARES))
        norm = dot_run(offset, direction) + centred
        if 4 * norm > count > 1:
            _rescale(weights[slot], offset, centre, squares, share)
        lead = 1 - dot_run(centre, direction)  # the intercept's move, which undoes the centring
        for j in range(width):  # as a whole vector, since one stored number would stall its loads
            direction[j] += lead * intercept[j]
        rate = _LEAST_RATE if norm < _LEAST_RATE**2 * count else min(1.0, math.sqrt(norm / count))
        gain = _repeated(rate, sample_weights[i]) * rate / max(norm, 1.0)
        for k in range(weights.shape[1]):
            w = weights[slot, k]
            _age(w, keep, sample_weights[i])
            _descend(w, keep, gain * (targets[i, k] - dot_run(w, x)), direction)


@kernel
def _rescale(
    weights: Floats, offset: Floats, centre: Floats, squares: Floats, share: float
) -> None:
    """Shrink the weight of a feature whose spread this row doubled: it suited the old spread."""
    for j in range(len(offset)):
        gap = offset[j] / (1 - share)
        before = max(squares[j] - gap * offset[j], 0.0)
        if squares[j] > 4 * before:
            for k in range(len(weights)):
                old = weights[k, j]
                weights[k, j] *= math.sqrt(before / squares[j])
                if share:  # the intercept keeps the prediction at the old centre as it was
                    weights[k, 0] += (old - weights[k, j]) * (centre[j] - share * gap)
