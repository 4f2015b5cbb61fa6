"""One stream's model of yes or no: filters that drift at different rates, and their stack.

Each filter is a Bayes Point Machine whose weights drift, learned by assumed-density filtering.
Its margin is mᵀz / √(1 + zᵀPz). The stack is one more, over the margins that were issued.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats, Records, inlined
from streamreg.compiled.records import blank_records, records
from streamreg.compiled.simd import dot_run
from streamreg.compiled.vectors import add_scaled, dot
from streamreg.learners.base import Arrays
from streamreg.learners.common.kalman import (
    DRIFT,
    LEVEL_DRIFT,
    PRIOR,
    clip,
    prior,
    project,
    stack_rates,
    update,
    weighed,
)
from streamreg.learners.common.scaler import COLUMN, observe, standardise, unscale
from streamreg.learners.probit import probit_correction

# Each filter's rates, from steady to agile. A key has fewer, to stay small.
FILTERS = np.array([(0.25, 0, 0), (4, 2**-13, 2**-13), (4, 0.5, 2**-7)])
KEY_FILTERS = np.array([(1, 2**-13, 2**-20), (4, 2**-4, 2**-9)])
STACK_PRIOR = 0.03
STACK_DRIFT = 5e-3
SURE = 6.0  # no margin is larger: one chance in a billion


class Ensemble(NamedTuple):
    """Models, stacked by slot. There are K filters and M features."""

    columns: Records  # M
    m: Floats  # K × 1 × M
    p: Floats  # K × M × M
    labels: Floats
    stack_m: Floats  # K
    stack_p: Floats  # K × K
    runs: Floats  # M


class Work(NamedTuple):
    """What is the same for every slot, and room for one row's arithmetic."""

    numbers: Bools
    filters: Floats
    z: Floats
    gains: Floats
    leverages: Floats
    stack_gain: Floats


def blank_ensemble(slots: int, filters: Floats, width: int) -> Arrays:
    count = len(filters)
    return {
        "columns": blank_records(COLUMN, slots, width),
        "m": np.zeros((slots, count, 1, width)),
        "p": prior(slots, filters, width),
        "runs": np.zeros((slots, width)),
        "labels": np.zeros(slots),
        "stack_m": np.tile(np.eye(count)[0], (slots, 1)),
        "stack_p": np.tile(np.eye(count), (slots, 1, 1)),
    }


def open_ensemble(arrays: Arrays, numbers: Bools, filters: Floats) -> tuple[Ensemble, Work]:
    ensemble = Ensemble(
        records(arrays["columns"], COLUMN), *(arrays[n] for n in Ensemble._fields[1:])
    )
    width, count = len(numbers), len(filters)
    shapes = (width,), (count, width), (count,), (count,)
    return ensemble, Work(numbers, filters, *map(np.empty, shapes))


def posterior(arrays: Arrays, slot: int, numbers: Bools, filters: Floats) -> tuple[Floats, ...]:
    """The filters' weights, combined as the stack combines their margins at the centre."""
    c, p = arrays["stack_m"][slot], arrays["p"][slot]
    parts = np.array([c[0] - c[1:].sum(), *c[1:]]) / np.sqrt(1 + p[:, 0, 0])
    sizes = abs(parts) / abs(parts).sum()
    mean, covariance = (
        (parts @ arrays["m"][slot, :, 0])[None],
        np.einsum("k,kij->ij", sizes, p)[None],
    )
    unscale(records(arrays["columns"][slot], COLUMN), numbers, mean, covariance)
    return mean, covariance, sizes @ filters[:, DRIFT]


@inlined
def adf(label: float, mean: float, leverage: float, noise: float) -> tuple[float, float]:
    """m ← m + step·g and P ← P − shrink·ggᵀ. The label is the sample's weight, with its sign."""
    sign, variance = math.copysign(1.0, label), leverage + noise
    std = math.sqrt(variance)
    v, w = probit_correction(sign * mean / std)
    times = weighed(abs(label), w * leverage / variance)
    return times * sign * v / std, times * w / variance


@inlined
def look(ensemble: Ensemble, slot: int, work: Work, phi: Floats) -> float:
    """Leave z, and each filter's Pz and zᵀPz, in `work`. Returns the row's weight."""
    weight = standardise(ensemble.columns[slot], work.numbers, phi, work.z)
    for k in range(len(work.filters)):
        work.leverages[k] = project(ensemble.p[slot, k], work.z, work.gains[k])
    return weight


@inlined
def forecast(ensemble: Ensemble, slot: int, work: Work, unseen: float, note: Floats) -> float:
    """The stack's margin.

    The note takes the count of labels so far, then the stack's inputs: the steady filter's
    margin, and the others' excess over it.
    """
    note[0], inputs = ensemble.labels[slot], note[1:]
    for k in range(len(inputs)):
        leverage = work.leverages[k] + work.filters[k, PRIOR] * unseen
        margin = dot_run(ensemble.m[slot, k, 0], work.z) / math.sqrt(1 + leverage)
        inputs[k] = clip(margin, SURE) - (inputs[0] if k else 0.0)
    return clip(dot(ensemble.stack_m[slot], inputs), SURE)


@inlined
def learn(
    ensemble: Ensemble,
    slot: int,
    work: Work,
    phi: Floats,
    label: float,
    weight: float,
    note: Floats,
) -> None:
    """Learn a row that `look` has just seen. `note` is that of its prediction."""
    m, p = ensemble.m[slot], ensemble.p[slot]
    for k in range(len(p)):
        step, shrink = adf(label, dot_run(m[k, 0], work.z), work.leverages[k], 1 / weight)
        add_scaled(m[k, 0], step, work.gains[k])
        rates, pace = work.filters[k], min(abs(label), 1.0)
        drifts = pace * rates[LEVEL_DRIFT], pace * rates[DRIFT]
        update(p[k], work.gains[k], shrink, (rates[PRIOR], *drifts))
    observe(
        ensemble.columns[slot],
        ensemble.runs[slot],
        work.numbers,
        phi,
        m,
        p,
        work.filters,
        work.gains[0],
    )

    c, gain, inputs = ensemble.stack_m[slot], work.stack_gain, note[1:]
    leverage = STACK_PRIOR * project(ensemble.stack_p[slot], inputs, gain)
    step, shrink = adf(label, dot(c, inputs), leverage, 1 / weight)
    add_scaled(c, STACK_PRIOR * step, gain)
    # Drift keeps pace with information, or rare events would leave the stack to wander.
    rates = stack_rates(min(STACK_DRIFT * shrink, 0.5), max(ensemble.labels[slot] - note[0], 0.0))
    ensemble.labels[slot] += 1
    update(ensemble.stack_p[slot], gain, STACK_PRIOR * shrink, rates)
