"""One stream's model of a number: filters that drift at different rates, and their stack.

The experts are the filters, and running means of one filter's residual. The stack is one more
Kalman filter, which regresses the label on what the experts said when the prediction was issued.
So an expert earns weight only by what it knew in time, however late labels come.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats
from streamreg.learners.adaptive_filter import Records, inline, prior, project, records, update
from streamreg.learners.adaptive_frame import COLUMN, frame_matrix, observe, settle, standardise
from streamreg.learners.adaptive_noise import NOISE, learn_spread, spread_at, weigh
from streamreg.learners.base import Arrays
from streamreg.learners.vectors import add_scaled, dot

# Variance that each row adds to the intercept and to each other weight, over the noise variance.
DRIFTS = np.array([(0, 0), (2**-13, 2**-13), (0.5, 2**-7)])
KEY_DRIFTS = np.array([(2**-13, 2**-20), (2**-4, 2**-9)])  # fewer, to keep a key small
LEVEL_RATES = (1.0, 0.05)
LEVELS = len(LEVEL_RATES)
STACK_PRIOR = 0.06
STACK_DRIFT = 1e-7

# A note is what a prediction leaves for its label. The stack's inputs follow these.
MEAN, VARIANCE, LEVERAGE, STEADY, INPUTS = range(5)


class Bank(NamedTuple):
    """Models, stacked by slot. There are K filters, T targets, M features and E stack inputs."""

    columns: Records  # M
    start: Records  # T: the labels, until they have a scale
    m: Floats  # K × T × M
    p: Floats  # K × M × M
    noise: Records  # T × (K + 2): of each filter, of the stack, and of issued predictions
    levels: Floats  # T × LEVELS
    stack_m: Floats  # T × E
    stack_p: Floats  # T × E × E
    spread: Floats  # T × M


class Work(NamedTuple):
    """What is the same for every slot, and room for one row's arithmetic."""

    numbers: Bools
    drifts: Floats
    z: Floats
    gain: Floats
    errors: Floats
    inputs: Floats
    stack_gain: Floats


def note_width(drifts: Floats) -> int:
    return INPUTS + len(drifts) - 1 + LEVELS


def blank_bank(slots: int, drifts: Floats, targets: int, width: int) -> Arrays:
    filters, inputs = len(drifts), note_width(drifts) - INPUTS
    return {
        "columns": np.zeros((slots, width, len(COLUMN))),
        "start": np.zeros((slots, targets, len(COLUMN))),
        "m": np.zeros((slots, filters, targets, width)),
        "p": prior(slots, filters, width),
        "noise": np.zeros((slots, targets, filters + 2, len(NOISE))),
        "levels": np.zeros((slots, targets, LEVELS)),
        "stack_m": np.zeros((slots, targets, inputs)),
        "stack_p": np.tile(np.eye(inputs), (slots, targets, 1, 1)),
        "spread": np.zeros((slots, targets, width)),
    }


def bank_of(arrays: Arrays) -> Bank:
    types = {"columns": COLUMN, "start": COLUMN, "noise": NOISE}
    return Bank(*(records(arrays[n], types[n]) if n in types else arrays[n] for n in Bank._fields))


def work_for(numbers: Bools, drifts: Floats, targets: int) -> Work:
    width, inputs = len(numbers), note_width(drifts) - INPUTS
    return Work(numbers, drifts, *map(np.empty, (width, width, targets, inputs, inputs)))


@inline
def look(bank: Bank, slot: int, work: Work, phi: Floats) -> tuple[float, float]:
    """Leave z and the steady filter's Pz in `work`. Returns the row's weight and zᵀPz."""
    weight = standardise(bank.columns[slot], work.numbers, phi, work.z)
    return weight, project(bank.p[slot, 0], work.z, work.gain)


@inline
def forecast(bank: Bank, slot: int, work: Work, t: int, leverage: float, note: Floats) -> None:
    """mean = steady + cᵀinputs, and variance = noise · exp(θᵀz) · (1 + zᵀPz)."""
    m, z, filters = bank.m[slot], work.z, len(work.drifts)
    note[STEADY] = dot(m[0, t], z)
    for k in range(1, filters):
        note[INPUTS + k - 1] = dot(m[k, t], z) - note[STEADY]
    for k in range(LEVELS):
        note[INPUTS + filters - 1 + k] = bank.levels[slot, t, k]
    note[MEAN] = note[STEADY] + dot(bank.stack_m[slot, t], note[INPUTS:])
    note[LEVERAGE] = leverage
    variance = bank.noise[slot, t, -1].variance * spread_at(bank.spread[slot, t], z)
    note[VARIANCE] = variance * (1 + leverage) if variance > 0 else math.nan


@inline
def learn_filters(
    bank: Bank, slot: int, work: Work, y: Floats, row_weight: float, leverage: float
) -> None:
    """m ← m + g·e/S in each filter, with g = Pz, e = y − mᵀz and S = zᵀPz + 1/weight."""
    m, p, z, gain, errors = bank.m[slot], bank.p[slot], work.z, work.gain, work.errors
    for k in range(len(p)):
        if k > 0:
            leverage = project(p[k], z, gain)
        # The targets share P, so a row counts for as little as its least credible label.
        weight = math.inf
        for t in range(len(y)):
            errors[t] = 0.0
            if bank.start[slot, t].scale > 0:
                errors[t] = y[t] - dot(m[k, t], z)
                scaled = errors[t] / math.sqrt(leverage + 1 / row_weight)
                weight = min(weight, row_weight * weigh(bank.noise[slot, t, k], scaled))
        if weight == math.inf:
            return
        shrink = weight / (1 + weight * leverage)
        update(p[k], gain, shrink, work.drifts[k, 0], work.drifts[k, 1])
        for t in range(len(y)):
            add_scaled(m[k, t], shrink * errors[t], gain)
            if k == len(p) - 2:
                levels = bank.levels[slot, t]
                for j in range(LEVELS):
                    levels[j] += LEVEL_RATES[j] * (shrink * errors[t] - levels[j])


@inline
def learn_stack(bank: Bank, slot: int, work: Work, t: int, y: float, note: Floats) -> None:
    """The same update for y − steady = cᵀinputs, in units of the stack's own noise."""
    c, p, noise = bank.stack_m[slot, t], bank.stack_p[slot, t], bank.noise[slot, t, -2]
    u, gain, unit = work.inputs, work.stack_gain, math.sqrt(noise.variance)
    for j in range(len(u)):
        u[j] = min(max(note[INPUTS + j] / unit, -1e4), 1e4)
    error = y - note[STEADY] - dot(c, note[INPUTS:])
    leverage = STACK_PRIOR * project(p, u, gain)
    weight = weigh(noise, error / math.sqrt(1 + leverage))
    shrink = STACK_PRIOR * weight / (1 + weight * leverage)
    add_scaled(c, shrink * error / unit, gain)
    update(p, gain, shrink, STACK_DRIFT / STACK_PRIOR, STACK_DRIFT / STACK_PRIOR)


@inline
def learn(
    bank: Bank,
    slot: int,
    work: Work,
    phi: Floats,
    y: Floats,
    seen: tuple[float, float],
    notes: Floats,
) -> None:
    """Learn a row that `look` has just seen. `notes` are those of its prediction, by target."""
    learn_filters(bank, slot, work, y, seen[0], seen[1])
    size = INPUTS + len(work.inputs)
    for t in range(len(y)):
        note, start, noise = (
            notes[t * size : (t + 1) * size],
            bank.start[slot, t],
            bank.noise[slot, t],
        )
        if start.scale == 0:
            settle(start, y[t])
            for k in range(len(work.drifts)):
                bank.m[slot, k, t, 0] = start.centre
            for k in range(len(noise)):
                noise[k].variance = start.scale**2
        elif note[VARIANCE] > 0:
            learn_stack(bank, slot, work, t, y[t], note)
            error = (y[t] - note[MEAN]) / math.sqrt(1 + note[LEVERAGE])
            learn_spread(noise[-1], bank.spread[slot, t], work.z, error)
    observe(bank.columns[slot], work.numbers, phi, bank.m[slot], bank.p[slot], work.gain)


def posterior(
    arrays: Arrays, slot: int, numbers: Bools, drifts: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each target's weights and their covariance in the user's units, its noise and its drift.

    The last three are those of the filters, averaged by the size of their parts in the stack.
    """
    c, noise = arrays["stack_m"][slot], arrays["noise"][slot, :, :, 0]
    parts = np.concatenate([1 - c[:, :-LEVELS].sum(1, keepdims=True), c[:, :-LEVELS]], axis=1)
    mean = np.einsum("tk,ktj->tj", parts, arrays["m"][slot])
    mean[:, 0] += (c[:, -LEVELS:] * arrays["levels"][slot]).sum(1)
    parts = abs(parts) / abs(parts).sum(1, keepdims=True)
    p = np.einsum("tk,kij->tij", parts * noise[:, :-2], arrays["p"][slot])
    a = frame_matrix(records(arrays["columns"][slot], COLUMN), numbers)
    return mean @ a, a.T @ p @ a, noise[:, -1], parts @ drifts[:, 1]
