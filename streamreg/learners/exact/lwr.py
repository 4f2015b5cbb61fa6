"""Locally weighted regression: for each query, least squares over a window of samples.

Sample i has the weight exp(−‖φᵢ − φ‖²/2τ²). Without a given τ, distances are in the window's
standard deviations, and τ widens from a narrow start until enough samples are in reach.

`support` is the sum of the weights, or 0 where the local fit does not determine the answer. Then
directions without data have no slope, and a query out of every sample's reach gets the weighted
mean of the targets.
"""

import math

import numpy as np

from streamreg.compiled import Floats, vectorised
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import add_scaled, clear, copy, dot
from streamreg.learners.base import LEARN, PREDICT, Arrays, Events, Learner, Rows, Weights, unpacked
from streamreg.learners.exact import factor
from streamreg.learners.exact.factor import load
from streamreg.learners.exact.ols import least_squares
from streamreg.learners.exact.pseudoinverse import add_sample, determines

DEFAULT_WINDOW = 500
_OUT_OF_REACH = 1e-8  # the weight of one sample 6τ away
_NEGLIGIBLE_SHARE = 1e-16  # of the nearest sample's weight
_SAMPLES_PER_WEIGHT = 5


class Lwr(Learner):
    options = ("bandwidth", "window", "weight")
    outputs = ("mean", "support")

    @property
    def needs_copies(self) -> bool:
        return True

    def blank(self, slots: int) -> Arrays:
        window = self.settings.window or DEFAULT_WINDOW
        weighted = {"weights": np.zeros((slots, window))} if self.settings.weight else {}
        return weighted | {
            "phi": np.zeros((slots, window, self.width)),
            "targets": np.zeros((slots, window, self.targets)),
            "count": np.zeros(slots),
        }

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        arrays = models["phi"], models["targets"], _sample_weights(models), models["count"]
        distances, nearness = np.empty((2, models["phi"].shape[1]))
        room = distances, nearness, self._blank_factor()
        _walk(*arrays, float(self.settings.bandwidth or 0), room, unpacked(events))

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        """The window's unweighted fit, since each query has weights of its own."""
        count = int(models["count"][slot])
        phi, targets = models["phi"][slot, :count], models["targets"][slot, :count]
        data, span = self._blank_factor(), np.zeros((self.width, self.width))
        weights = models["weights"][slot] if self.settings.weight else np.ones(len(phi))
        _fit(phi, targets, weights, span, data, np.empty(self.width))
        return least_squares(data, span, self.targets)

    def _blank_factor(self) -> Floats:
        return np.zeros(factor.size(self.width, self.targets))


def _sample_weights(models: Arrays) -> Floats:
    """With no columns, if the job has none."""
    return models.get("weights", np.zeros((len(models["count"]), 0)))


@vectorised
def _walk(
    windows: Floats,
    labels: Floats,
    given: Floats,
    counts: Floats,
    bandwidth: float,
    room: tuple[Floats, Floats, Floats],
    rows: Rows,
) -> None:
    phi, targets, sample_weights, slots, flags, out = rows
    distances, nearness, data = room
    width, outputs = phi.shape[1], labels.shape[2]
    x, squares = scratch(width + outputs), scratch(width)
    for i in range(len(flags)):
        slot, count = slots[i], int(counts[slots[i]])
        if flags[i] & PREDICT:
            samples, values, weights = windows[slot][:count], labels[slot][:count], nearness[:count]
            support = _weigh(samples, given[slot], phi[i], bandwidth, distances[:count], weights)
            mean = out[i][:outputs]
            fitted = support > _OUT_OF_REACH
            if fitted:
                _fit(samples, values, weights, samples[:0], data, squares)
                support *= determines(data, squares, phi[i], x)
                copy(mean, x[width:])
            if not (fitted and math.isfinite(dot(mean, mean))):
                support = 0.0
                _average(values, weights, mean)
            for k in range(outputs):
                out[i, outputs + k] = support
        if flags[i] & LEARN:
            copy(windows[slot, count % len(distances)], phi[i])
            copy(labels[slot, count % len(distances)], targets[i])
            if given.shape[1]:
                given[slot, count % len(distances)] = sample_weights[i]
            counts[slot] += 1


@vectorised
def _weigh(
    samples: Floats,
    given: Floats,
    query: Floats,
    bandwidth: float,
    distances: Floats,
    weights: Floats,
) -> float:
    """Set `weights`, relative to the nearest sample's, and return the sum of the true ones."""
    if not len(samples):
        return 0.0
    units = scratch(len(query))
    varying = _standardise(samples, units) if not bandwidth else 0
    for n in range(len(samples)):
        distance = 0.0
        for j in range(len(query)):
            distance += ((samples[n, j] - query[j]) * (1.0 if bandwidth else units[j])) ** 2
        distances[n] = distance
    if bandwidth:
        return _gaussian(distances, given, bandwidth**2, weights)
    # Start at a quarter of Scott's rule for a density, and stop at the window's own extent.
    square = len(samples) ** (-2 / (varying + 4)) / 16
    enough = _SAMPLES_PER_WEIGHT * (varying + 1)
    while True:
        support = _gaussian(distances, given, square, weights)
        if support >= enough or square > 4 * varying:
            return support
        square *= 2


@vectorised
def _gaussian(distances: Floats, given: Floats, square: float, weights: Floats) -> float:
    nearest, total = math.inf, 0.0
    for n in range(len(distances)):
        nearest = min(nearest, distances[n])
    for n in range(len(distances)):
        weights[n] = math.exp((nearest - distances[n]) / (2 * square))
        weights[n] *= given[n] if len(given) else 1.0
        total += weights[n]
    return total * math.exp(-nearest / (2 * square))


@vectorised
def _standardise(samples: Floats, units: Floats) -> int:
    """Set `units` to 1/std, or 0 for a constant. Returns how many features vary."""
    centre = scratch(len(units))
    clear(units)
    clear(centre)
    for n in range(len(samples)):
        share = 1 / (n + 1)
        for j in range(len(units)):
            gap = samples[n, j] - centre[j]
            centre[j] += share * gap
            units[j] += gap * (samples[n, j] - centre[j])
    varying = 0
    for j in range(len(units)):
        units[j] = math.sqrt(len(samples) / units[j]) if units[j] > factor.NEGLIGIBLE else 0.0
        varying += units[j] > 0
    return varying


@vectorised
def _fit(
    samples: Floats,
    values: Floats,
    weights: Floats,
    span: Floats,
    data: Floats,
    squares: Floats,
) -> None:
    x = scratch(len(squares) + values.shape[1])
    clear(data)
    clear(squares)
    for n in range(len(samples)):
        if weights[n] > _NEGLIGIBLE_SHARE:
            load(x, samples[n], values[n])
            add_sample(data, span, squares, x, weights[n])


@vectorised
def _average(values: Floats, weights: Floats, mean: Floats) -> None:
    total = 0.0
    for n in range(len(weights)):
        total += weights[n]
    clear(mean)
    for n in range(len(weights)):
        add_scaled(mean, weights[n] / total, values[n])
