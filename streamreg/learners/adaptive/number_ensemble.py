"""One stream's model of a number: filters that drift at different rates, and their stack.

The experts are the filters, and running means of one filter's residual. The stack is one more
Kalman filter, which regresses the label on what the experts said when the prediction was issued.
So an expert earns weight only by what it knew in time, however late labels come.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats, Ints, inlined, lean_kernel
from streamreg.learners.adaptive.kalman import (
    PRIOR,
    Records,
    blank_records,
    clip,
    prior,
    project,
    records,
    stack_rates,
    update,
)
from streamreg.learners.adaptive.noise import NOISE, learn_spread, spread_at, tame, weigh
from streamreg.learners.adaptive.scaler import COLUMN, RESOLUTION, observe, settle, standardise
from streamreg.learners.base import LEARN, NEW_INDICATORS, PREDICT, Arrays, Events
from streamreg.learners.simd import dot_run
from streamreg.learners.vectors import add_scaled, clear, copy, dot
from streamreg.prefetch import prefetch

# Each filter's rates, from steady to agile. A key has fewer, to stay small.
FILTERS = np.array([(4, 0, 0), (4, 2**-13, 2**-13), (4, 0.5, 2**-7)])
KEY_FILTERS = np.array([(4, 2**-13, 2**-20), (4, 2**-4, 2**-9)])
LEVEL_RATES = (1.0, 0.05)
LEVELS = len(LEVEL_RATES)

STACK_PRIOR = 0.03
STACK_DRIFT = 1e-4
DISCORD = 0.1  # the part of the experts' disagreement that the stack counts as noise

LAG_STEP = 20.0  # the largest ratio of errors that one row can show
LAG_MARGIN = 0.8
LAG_LIMIT = 12.0

# A note is what a prediction leaves for its label. The stack's inputs come last.
MEAN, VARIANCE, LEVERAGE, CLOCK, STEADY, INPUTS = range(6)
STACK, ISSUED = -2, -1  # the noises that follow the filters'


class Ensemble(NamedTuple):
    """Models, stacked by slot. There are K filters, T targets, M features and E stack inputs."""

    columns: Records  # M
    start: Records  # T: the labels, until they have a scale
    noise: Records  # T × (K + 2)
    m: Floats  # K × T × M
    p: Floats  # K × M × M
    levels: Floats  # T × LEVELS
    lags: Floats  # T × (K − 1)
    stack_m: Floats  # T × E
    stack_p: Floats  # T × E × E
    spread: Floats  # T × M


class Work(NamedTuple):
    """What is the same for every slot, and room for one row's arithmetic."""

    numbers: Bools
    filters: Floats
    z: Floats
    tamed: Floats
    gain: Floats
    errors: Floats
    inputs: Floats
    stack_gain: Floats


def note_width(filters: Floats) -> int:
    return INPUTS + len(filters) - 1 + LEVELS


def blank_ensemble(slots: int, filters: Floats, targets: int, width: int) -> Arrays:
    inputs = note_width(filters) - INPUTS
    return {
        "columns": blank_records(COLUMN, slots, width),
        "start": blank_records(COLUMN, slots, targets),
        "m": np.zeros((slots, len(filters), targets, width)),
        "p": prior(slots, filters, width),
        "noise": blank_records(NOISE, slots, targets, len(filters) + 2),
        "levels": np.zeros((slots, targets, LEVELS)),
        "lags": np.zeros((slots, targets, len(filters) - 1)),
        "stack_m": np.zeros((slots, targets, inputs)),
        "stack_p": np.tile(np.eye(inputs), (slots, targets, 1, 1)),
        "spread": np.zeros((slots, targets, width)),
    }


def open_ensemble(arrays: Arrays, numbers: Bools, filters: Floats) -> tuple[Ensemble, Work]:
    columns, start = records(arrays["columns"], COLUMN), records(arrays["start"], COLUMN)
    noise = records(arrays["noise"], NOISE)
    ensemble = Ensemble(columns, start, noise, *(arrays[name] for name in Ensemble._fields[3:]))
    width, (_, targets, inputs) = len(numbers), ensemble.stack_m.shape
    sizes = width, width, width, targets, inputs, inputs
    return ensemble, Work(numbers, filters, *map(np.empty, sizes))


@inlined
def note_at(first: int, filters: int, t: int) -> slice:
    """Where target t's note is, if the notes start at `first`."""
    size = INPUTS + filters - 1 + LEVELS
    return slice(first + t * size, first + (t + 1) * size)


@inlined
def look(ensemble: Ensemble, slot: int, work: Work, phi: Floats) -> tuple[float, float]:
    """Leave z and the steady filter's Pz in `work`. Returns the row's weight and zᵀPz."""
    weight = standardise(ensemble.columns[slot], work.numbers, phi, work.z)
    tame(work.z, work.tamed)
    return weight, project(ensemble.p[slot, 0], work.z, work.gain)


@inlined
def forecast(
    ensemble: Ensemble, slot: int, work: Work, t: int, leverage: float, note: Floats
) -> None:
    """mean = steady + cᵀinputs, and variance = noise · exp(θᵀz) · (1 + zᵀPz)."""
    m, z, noise = ensemble.m[slot], work.z, ensemble.noise[slot, t]
    note[STEADY] = dot_run(m[0, t], z)
    for k in range(1, len(m)):
        note[INPUTS + k - 1] = dot_run(m[k, t], z) - note[STEADY]
    copy(note[-LEVELS:], ensemble.levels[slot, t])
    note[MEAN] = note[STEADY] + dot(ensemble.stack_m[slot, t], note[INPUTS:])
    note[LEVERAGE], note[CLOCK] = leverage, noise[STACK].count
    variance = noise[ISSUED].variance * spread_at(ensemble.spread[slot, t], work.tamed)
    note[VARIANCE] = variance * (1 + leverage) if variance > 0 else math.nan


@inlined
def learn_filters(
    ensemble: Ensemble, slot: int, work: Work, y: Floats, seen: tuple[float, float]
) -> None:
    """m ← m + g·e/S in each filter, with g = Pz, e = y − mᵀz and S = zᵀPz + 1/weight."""
    m, p, z, gain, errors = ensemble.m[slot], ensemble.p[slot], work.z, work.gain, work.errors
    row_weight, leverage = seen
    for k in range(len(p)):
        if k > 0:
            leverage = project(p[k], z, gain)
        # The targets share P, so a row counts for as little as its least credible label.
        weight = math.inf
        for t in range(len(y)):
            errors[t] = 0.0
            if ensemble.start[slot, t].scale > 0:
                errors[t] = y[t] - dot_run(m[k, t], z)
                scaled = errors[t] / math.sqrt(leverage + 1 / row_weight)
                weight = min(weight, row_weight * weigh(ensemble.noise[slot, t, k], scaled))
        if weight == math.inf:
            return
        shrink = weight / (1 + weight * leverage)
        update(p[k], gain, shrink, work.filters[k])
        for t in range(len(y)):
            add_scaled(m[k, t], shrink * errors[t], gain)
            if k == len(p) - 2:  # shrink·e is the residual after learning, damped if an outlier
                levels = ensemble.levels[slot, t]
                for j in range(LEVELS):
                    levels[j] += LEVEL_RATES[j] * (shrink * errors[t] - levels[j])


@inlined
def learn_stack(
    ensemble: Ensemble, slot: int, work: Work, t: int, y: float, note: Floats, delay: float
) -> None:
    """The same update for y − steady = cᵀinputs, in units of the stack's own noise."""
    c, p, noise = (
        ensemble.stack_m[slot, t],
        ensemble.stack_p[slot, t],
        ensemble.noise[slot, t, STACK],
    )
    inputs, u, gain = note[INPUTS:], work.inputs, work.stack_gain
    unit = math.sqrt(noise.variance + DISCORD * dot(inputs, inputs))
    for j in range(len(u)):
        u[j] = inputs[j] / unit
    rates = stack_rates(STACK_DRIFT, delay)
    error = y - note[STEADY] - dot(c, inputs)
    leverage = STACK_PRIOR * project(p, u, gain)
    weight = weigh(noise, error / math.sqrt(1 + leverage))
    shrink = STACK_PRIOR * weight / (1 + weight * leverage)
    add_scaled(c, shrink * error / unit, gain)
    update(p, gain, shrink, rates)


@inlined
def restart_laggards(
    ensemble: Ensemble, slot: int, t: int, y: float, note: Floats, delay: float
) -> None:
    """Page's test, on the log of each filter's issued error over the agile filter's.

    A filter that stays far behind has learned a world that is gone. It restarts from the agile
    one, and the stack is opened to new evidence. Late labels err together, so more must agree.
    """
    m, p, lags, stack_p = (
        ensemble.m[slot],
        ensemble.p[slot],
        ensemble.lags[slot, t],
        ensemble.stack_p[slot, t],
    )
    steady = y - note[STEADY]
    agile = abs(steady - note[INPUTS + len(lags) - 1]) + RESOLUTION
    for k in range(len(lags)):
        ratio = abs(steady - note[INPUTS + k - 1] if k else steady) / agile
        lags[k] = max(lags[k] + clip(math.log(ratio), math.log(LAG_STEP)) - LAG_MARGIN, 0.0)
        if lags[k] > LAG_LIMIT + delay:
            lags[k] = 0.0
            copy(m[k, t], m[-1, t])
            for i in range(p.shape[1]):
                copy(p[k, i], p[-1, i])
            for i in range(len(stack_p)):
                clear(stack_p[i])
                stack_p[i, i] = 1.0


@inlined
def learn(
    ensemble: Ensemble,
    slot: int,
    work: Work,
    phi: Floats,
    y: Floats,
    seen: tuple[float, float],
    notes: Floats,
) -> None:
    """Learn a row that `look` has just seen. `notes` are those of its prediction."""
    learn_filters(ensemble, slot, work, y, seen)
    for t in range(len(y)):
        note = notes[note_at(0, len(work.filters), t)]
        start, noise = ensemble.start[slot, t], ensemble.noise[slot, t]
        if start.scale == 0:
            settle(start, y[t])
            for k in range(len(work.filters)):
                ensemble.m[slot, k, t, 0] = start.centre
            for k in range(len(noise)):
                noise[k].variance = start.scale**2
        elif note[VARIANCE] > 0:
            delay = max(noise[STACK].count - note[CLOCK], 0.0)
            learn_stack(ensemble, slot, work, t, y[t], note, delay)
            restart_laggards(ensemble, slot, t, y[t], note, delay)
            error = (y[t] - note[MEAN]) / math.sqrt(1 + note[LEVERAGE])
            learn_spread(noise[ISSUED], ensemble.spread[slot, t], work.tamed, error)
    columns = ensemble.columns[slot]
    observe(columns, work.numbers, phi, ensemble.m[slot], ensemble.p[slot], work.filters, work.gain)


@lean_kernel
def walk(
    ensemble: Ensemble, work: Work, slots: Ints, order: Ints, first: int, events: Events
) -> None:
    """Each prediction is left as notes, from column `first` of `out` on.

    `order` lists the events, with those of each slot in their own order.
    """
    for n, i in enumerate(order):
        slot, phi, ahead = slots[i], events.phi[i], slots[order[min(n + 1, len(order) - 1)]]
        if ahead != slot:
            prefetch(ensemble, ahead)
        seen = look(ensemble, slot, work, phi)
        if events.flags[i] & PREDICT:
            for t in range(len(work.errors)):
                note = events.out[i, note_at(first, len(work.filters), t)]
                doubt = work.filters[0, PRIOR] * events.unseen[i, NEW_INDICATORS]
                forecast(ensemble, slot, work, t, seen[1] + doubt, note)
        if events.flags[i] & LEARN:
            notes = events.out[events.origins[i], first:]
            learn(ensemble, slot, work, phi, events.targets[i], seen, notes)
