"""One stream's model of a number: filters that drift at different rates, and their stack.

The experts are the filters, and running means of one filter's residual. The stack is one more
Kalman filter, which regresses the label on what the experts said when the prediction was issued.
So an expert earns weight only by what it knew in time, however late labels come. They all see
labels in a frame, and do not learn those of a burst.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Bools, Flags, Floats, Ints, Records, inlined, kernel
from streamreg.compiled.prefetch import prefetch
from streamreg.compiled.records import blank_records, record_type, records
from streamreg.compiled.simd import dot_run
from streamreg.compiled.vectors import add_scaled, copy, dot
from streamreg.learners.adaptive.late_labels import notes_of
from streamreg.learners.base import AGAIN, LEARN, NEW_INDICATORS, Arrays, Events
from streamreg.learners.common import bursts, tail
from streamreg.learners.common.bursts import BURST, HABITS
from streamreg.learners.common.calibration import (
    DOUBT,
    FORECAST,
    KEY_ERROR,
    RAW_MEAN,
    ROW_NOISE,
    USUAL,
)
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
from streamreg.learners.common.noise import NOISE, OUTLIER, learn_spread, spread_at, tame, track
from streamreg.learners.common.scaler import (
    ABSURD,
    COLUMN,
    RESOLUTION,
    WILD,
    observe,
    settle,
    standardise,
)

# Each filter's rates, from steady to agile. A key has fewer, to stay small.
FILTERS = np.array([(4, 0, 0), (4, 2**-13, 2**-13), (4, 0.5, 2**-7)])
KEY_FILTERS = np.array([(4, 2**-13, 2**-20), (4, 2**-4, 2**-9)])
LEVEL_RATES = (1.0, 0.05)
LEVELS = len(LEVEL_RATES)

STACK_PRIOR = 0.03
STACK_DRIFT, MOST_DRIFT = 1e-4, 0.1
DISCORD = 0.1  # the part of the experts' disagreement that the stack counts as noise
PEAK_SHARE = 0.1  # and so it does this part of the largest error
ERROR_RATE, DELAY_RATE = 0.005, 0.002

MISFIT_RATE, MISFIT_GROWTH, MISFIT_ALLOWED = 0.1, 100.0, 10.0

# A note is what a prediction leaves for its label: a forecast, and then these, with the stack's
# inputs last. FATE is left by the label.
LEVERAGE, CLOCK, FATE, STEADY, INPUTS = range(FORECAST, FORECAST + 5)
LEARNED, HELD, EXPLAINED = range(3)  # the last is held too, and by a burst
STACK, ISSUED = range(2)  # the noises
# All labels; those that were learned, how late they came, and their mean square and largest error.
TALLY = record_type("clock", "count", "delay", "variance", "peak", "was_held")


class Ensemble(NamedTuple):
    """Models, stacked by slot. There are K filters, T targets, M features and E stack inputs."""

    columns: Records  # M
    start: Records  # T: the labels, until they have a scale
    noise: Records  # T × 2
    m: Floats  # K × T × M
    p: Floats  # K × M × M
    levels: Floats  # T × LEVELS
    stack_m: Floats  # T × E
    stack_p: Floats  # T × E × E
    spread: Floats  # T × M
    runs: Floats  # M
    tallies: Records  # T
    bursts: Records  # T
    habits: Records  # T


class Work(NamedTuple):
    """What is the same for every slot, and room for one row's arithmetic."""

    numbers: Bools
    filters: Floats
    z: Floats
    tamed: Floats
    gain: Floats
    labels: Floats  # in their frames; NaN if held back
    errors: Floats
    inputs: Floats
    stack_gain: Floats


class Row(NamedTuple):
    weight: float  # below 1 if a feature is wild
    leverage: float
    key_weight: float
    is_evidence: bool  # of a burst
    sample_weight: float


def note_width(filters: Floats) -> int:
    return INPUTS + len(filters) - 1 + LEVELS


def blank_ensemble(slots: int, filters: Floats, targets: int, width: int) -> Arrays:
    inputs = note_width(filters) - INPUTS
    return {
        "columns": blank_records(COLUMN, slots, width),
        "start": blank_records(COLUMN, slots, targets),
        "m": np.zeros((slots, len(filters), targets, width)),
        "p": prior(slots, filters, width),
        "noise": blank_records(NOISE, slots, targets, 2),
        "levels": np.zeros((slots, targets, LEVELS)),
        "stack_m": np.zeros((slots, targets, inputs)),
        "stack_p": np.tile(np.eye(inputs), (slots, targets, 1, 1)),
        "spread": np.zeros((slots, targets, width)),
        "runs": np.zeros((slots, width)),
        "tallies": blank_records(TALLY, slots, targets),
        "bursts": bursts.blank(slots, targets),
        "habits": blank_records(HABITS, slots, targets),
    }


def open_ensemble(arrays: Arrays, numbers: Bools, filters: Floats) -> tuple[Ensemble, Work]:
    types = {"columns": COLUMN, "start": COLUMN, "noise": NOISE, "tallies": TALLY}
    types |= {"bursts": BURST, "habits": HABITS}
    opened: list[Any] = [
        records(arrays[n], types[n]) if n in types else arrays[n] for n in Ensemble._fields
    ]
    ensemble = Ensemble(*opened)
    width, (_, targets, inputs) = len(numbers), ensemble.stack_m.shape
    sizes = width, width, width, targets, targets, inputs, inputs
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
    ensemble: Ensemble, slot: int, work: Work, t: int, seen: tuple[float, float], note: Floats
) -> None:
    """mean = steady + cᵀinputs, and variance = noise · (exp(θᵀz) + zᵀPz)."""
    m, z, noise = ensemble.m[slot], work.z, ensemble.noise[slot, t]
    row_weight, note[LEVERAGE] = seen
    note[STEADY], note[CLOCK] = dot_run(m[0, t], z), noise[STACK].count
    for k in range(1, len(m)):
        note[INPUTS + k - 1] = dot_run(m[k, t], z) - note[STEADY]
    copy(note[-LEVELS:], ensemble.levels[slot, t])
    tally = ensemble.tallies[slot, t]
    origin, gain, stretch = bursts.answer(ensemble.bursts[slot, t], tally.clock, tally.delay)
    note[RAW_MEAN] = origin + gain * (note[STEADY] + dot(ensemble.stack_m[slot, t], note[INPUTS:]))
    note[USUAL] = stretch**2 * noise[ISSUED].variance
    note[ROW_NOISE] = note[USUAL] * spread_at(ensemble.spread[slot, t], work.tamed)
    note[DOUBT], note[KEY_ERROR] = note[USUAL] * note[LEVERAGE], 0.0
    if row_weight < (WILD / ABSURD) ** 2:  # a feature was set aside, so any label may come
        note[DOUBT] += OUTLIER**2 * (note[USUAL] + stretch**2 * dot_run(m[0, t, 1:], m[0, t, 1:]))


@inlined
def judge(
    ensemble: Ensemble, slot: int, work: Work, t: int, y: float, note: Floats, row: Row
) -> int:
    """A label is no more of a surprise than it is to the stack or the steady filter."""
    burst, habits = ensemble.bursts[slot, t], ensemble.habits[slot, t]
    tally = ensemble.tallies[slot, t]
    label, usual = work.labels[t], math.sqrt(tally.variance)
    mean = note[STEADY] + dot(ensemble.stack_m[slot, t], note[INPUTS:])
    size = min(abs(label - mean), abs(label - dot_run(ensemble.m[slot, 0, t], work.z)))
    unit = usual * math.sqrt((1 / row.weight + row.leverage) / row.key_weight)
    miss, tally.clock = min(size / unit, 1e50) ** 2, tally.clock + 1
    if row.is_evidence and tally.count > bursts.YOUNG:
        bursts.count_repeat(burst, habits, y, abs(burst.scale) * usual, tally.clock)
        if bursts.notice(burst, habits, max(miss, bursts.log_miss(label, mean, unit))):
            bursts.follow(burst, habits, label, mean, unit, miss, tally.clock)
    fate, size = EXPLAINED, size * usual / unit
    if not (bursts.is_explained(burst, tally.clock) or bursts.is_stuck(burst, habits)):
        fate = HELD if size > tail.bound(tally.peak, usual) else LEARNED
        tally.peak = tail.next_peak(tally.peak, size, usual, y, tally.count, tally.was_held > 0)
    tally.was_held = fate != LEARNED
    return fate


@inlined
def learn_filters(ensemble: Ensemble, slot: int, work: Work, row: Row) -> None:
    """m ← m + g·e/S in each filter, with g = Pz, e = y − mᵀz and S = zᵀPz + 1/weight."""
    m, p, z, gain = ensemble.m[slot], ensemble.p[slot], work.z, work.gain
    weight, leverage = row.weight * row.key_weight * row.sample_weight, row.leverage
    for k in range(len(p)):
        if k > 0:
            leverage = project(p[k], z, gain)
        shrink = weight / (1 + weight * leverage)
        # A misfit does not age the pool.
        rates, ages = work.filters[k], (row.key_weight == 1) * min(row.sample_weight, 1.0)
        update(p[k], gain, shrink, (rates[PRIOR], ages * rates[LEVEL_DRIFT], ages * rates[DRIFT]))
        for t, label in enumerate(work.labels):
            if not math.isnan(label):
                error = label - dot_run(m[k, t], z)
                add_scaled(m[k, t], shrink * error, gain)
                levels = ensemble.levels[slot, t]
                for j in range(LEVELS if k == len(p) - 2 else 0):  # of the residual after learning
                    rate = weighed(row.sample_weight, LEVEL_RATES[j]) * LEVEL_RATES[j]
                    levels[j] += rate * (shrink * error / row.sample_weight - levels[j])
            elif k == 0:
                add_scaled(m[k, t], shrink * clip(work.errors[t], pull(ensemble, slot, t)), gain)


@inlined
def pull(ensemble: Ensemble, slot: int, t: int) -> float:
    """The most of a held label's error that counts."""
    burst, tally = ensemble.bursts[slot, t], ensemble.tallies[slot, t]
    if bursts.is_stuck(burst, ensemble.habits[slot, t]):
        return 0.0
    return bursts.pull(burst.length, tally.count) * math.sqrt(tally.variance)


@inlined
def glimpse(ensemble: Ensemble, slot: int, work: Work, row: Row) -> None:
    """At Huber's weight, which moves only what the steady filter is unsure of."""
    weight = row.weight * row.key_weight * row.sample_weight
    for t, error in enumerate(work.errors):
        weight = min(weight, pull(ensemble, slot, t) / max(abs(error), RESOLUTION))
    if weight:
        shrink = weight / (1 + weight * row.leverage)
        update(ensemble.p[slot, 0], work.gain, shrink, (work.filters[0, PRIOR], 0.0, 0.0))
        for t, error in enumerate(work.errors):
            add_scaled(ensemble.m[slot, 0, t], shrink * error, work.gain)


@inlined
def learn_stack(ensemble: Ensemble, slot: int, work: Work, t: int, note: Floats, row: Row) -> None:
    """The same update for y − steady = cᵀinputs, in units of its own noise."""
    c, p, noise = ensemble.stack_m[slot, t], ensemble.stack_p[slot, t], ensemble.noise[slot, t]
    inputs, u, gain, tally = note[INPUTS:], work.inputs, work.stack_gain, ensemble.tallies[slot, t]
    floor, delay = PEAK_SHARE * tally.peak, noise[STACK].count - note[CLOCK]
    unit = math.sqrt(noise[STACK].variance + floor**2 + DISCORD * dot(inputs, inputs))
    for j in range(len(u)):
        u[j] = inputs[j] / unit
    # A misfit's errors count as little more than usual, or the pool would soon take them for that.
    weight = row.key_weight / (MISFIT_ALLOWED / 1.2 if row.key_weight < 1 else 1.0)
    error = work.labels[t] - note[STEADY] - dot(c, inputs)
    leverage = STACK_PRIOR * project(p, u, gain)
    track(noise[STACK], error / math.sqrt(1 / weight + leverage))
    shrink = STACK_PRIOR * weight / (1 + weight * leverage)
    shrink *= weighed(row.sample_weight, weight * leverage / (1 + weight * leverage))
    add_scaled(c, shrink * error / unit, gain)
    # A run of large errors opens the competition between the filters again.
    drift = min(STACK_DRIFT * max(ensemble.bursts[slot, t].surprise / 2, 1.0) ** 4, MOST_DRIFT)
    update(p, gain, shrink, stack_rates(drift, max(delay, 0.0)))
    error *= math.sqrt(weight)
    learn_spread(noise[ISSUED], ensemble.spread[slot, t], work.tamed, error, note[LEVERAGE])
    tally.count += 1
    rate, square = max(1 / (tally.count + 1), ERROR_RATE), error**2 / (1 + note[LEVERAGE])
    tally.variance = max(tally.variance + rate * (square - tally.variance), RESOLUTION**2)
    tally.delay += max(1 / tally.count, DELAY_RATE) * (max(delay, 0.0) - tally.delay)


@inlined
def weigh_key(ensemble: Ensemble, work: Work, y: Floats, misfits: Floats, key: int) -> float:
    """The weight of a key's rows in the pool: less if the pool's errors on it have been large."""
    worst, before = 0.0, misfits[key]
    for t in range(len(y)):
        if ensemble.start[0, t].scale > 0:
            burst = ensemble.bursts[0, t]
            mean = dot_run(ensemble.m[0, 1, t], work.z)
            error = bursts.unburst(burst, bursts.framed(burst, y[t]), mean) - mean
            worst = max(worst, error**2 / ensemble.tallies[0, t].variance)
    misfits[key] += MISFIT_RATE * (min(worst, MISFIT_GROWTH * max(before, 1.0), 1e100) - before)
    return MISFIT_ALLOWED / max(before, MISFIT_ALLOWED)


@inlined
def learn(
    ensemble: Ensemble, slot: int, work: Work, phi: Floats, y: Floats, row: Row, notes: Floats
) -> None:
    """Learn a row that `look` has just seen. `notes` are those of its prediction."""
    is_learned = False
    for t in range(len(y)):
        note, burst = notes[note_at(0, len(work.filters), t)], ensemble.bursts[slot, t]
        work.labels[t], note[FATE] = bursts.framed(burst, y[t]), HELD
        work.errors[t] = work.labels[t] - dot_run(ensemble.m[slot, 0, t], work.z)
        if ensemble.start[slot, t].scale > 0:
            note[FATE] = judge(ensemble, slot, work, t, y[t], note, row)
        if note[FATE] != LEARNED:
            work.labels[t] = math.nan
        is_learned |= note[FATE] == LEARNED
    if is_learned:
        learn_filters(ensemble, slot, work, row)
    else:
        glimpse(ensemble, slot, work, row)
    for t in range(len(y)):
        note, burst = notes[note_at(0, len(work.filters), t)], ensemble.bursts[slot, t]
        if ensemble.start[slot, t].scale == 0:
            begin(ensemble, slot, t, y[t])
        elif note[FATE] == LEARNED and note[USUAL] > 0 and row.weight >= (WILD / ABSURD) ** 2:
            learn_stack(ensemble, slot, work, t, note, row)
        if burst.length:
            age = ensemble.tallies[slot, t].count
            bursts.settle_if_lasting(burst, ensemble.habits[slot, t], age, False)
    frame = ensemble.columns[slot], ensemble.runs[slot], work.numbers
    observe(*frame, phi, ensemble.m[slot], ensemble.p[slot], work.filters, work.gain)


@inlined
def begin(ensemble: Ensemble, slot: int, t: int, y: float) -> None:
    """The first few labels set the level of the filters, and the scale of the errors."""
    start, noise = ensemble.start[slot, t], ensemble.noise[slot, t]
    settle(start, y)
    for means in ensemble.m[slot]:
        means[t, 0] = start.centre
    noise[STACK].variance = noise[ISSUED].variance = start.scale**2
    ensemble.tallies[slot, t].variance, ensemble.tallies[slot, t].peak = start.scale**2, start.scale


@kernel
def walk(
    ensemble: Ensemble,
    work: Work,
    order: Ints,
    misfits: Floats,
    clocks: Floats,
    first: int,
    forecasts: Flags,
    events: Events,
) -> None:
    """Each forecast is left as notes, from column `first` of `out` on.

    `order` lists the events, with those of each slot in their own order. If there are `misfits`,
    one for each slot of the events, the ensemble is the pool of all keys. `clocks` then has the
    pool's as of each key's last label.
    """
    slots, is_pool = events.slots, len(misfits) > 0
    for n, i in enumerate(order):
        slot, phi, ahead = (
            0 if is_pool else slots[i],
            events.phi[i],
            slots[order[min(n + 1, len(order) - 1)]],
        )
        if ahead != slot and not is_pool:
            prefetch(ensemble, ahead)
        row_weight, leverage = look(ensemble, slot, work, phi)
        notes, y = events.out[notes_of(events, forecasts, i), first:], events.targets[i]
        for t in range(len(y) if forecasts[i] else 0):
            doubt = work.filters[0, PRIOR] * events.unseen[i, NEW_INDICATORS]
            note = notes[note_at(0, len(work.filters), t)]
            forecast(ensemble, slot, work, t, (row_weight, leverage + doubt), note)
        if events.flags[i] & LEARN:
            key_weight, is_evidence = 1.0, not events.flags[i] & AGAIN
            if is_pool:  # neither a misfit nor one key alone can start a burst of all
                key_weight = weigh_key(ensemble, work, y, misfits, slots[i])
                is_typical = key_weight == 1 and clocks[slots[i]] != ensemble.tallies[0, 0].clock
                is_evidence &= is_typical or ensemble.bursts[0, 0].leader != bursts.MODEL
            row = Row(row_weight, leverage, key_weight, is_evidence, events.weights[i])
            learn(ensemble, slot, work, phi, y, row, notes)
            if is_pool:
                clocks[slots[i]] = ensemble.tallies[0, 0].clock
