"""One stream's model of a number: filters that drift at different rates, and their stack.

The experts are the filters, and running means of one filter's residual. The stack is one more
Kalman filter, which regresses the label on what the experts said when the prediction was issued.
So an expert earns weight only by what it knew in time, however late labels come.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Bools, Flags, Floats, Ints, Records, inlined, kernel
from streamreg.compiled.prefetch import prefetch
from streamreg.compiled.records import blank_records, records
from streamreg.compiled.simd import dot_run
from streamreg.compiled.vectors import add_scaled, clear, copy, dot
from streamreg.learners.adaptive.late_labels import notes_of
from streamreg.learners.base import LEARN, NEW_INDICATORS, Arrays, Events
from streamreg.learners.common import quarantine
from streamreg.learners.common.calibration import (
    DOUBT,
    FORECAST,
    KEY_ERROR,
    RAW_MEAN,
    ROW_NOISE,
    USUAL,
)
from streamreg.learners.common.kalman import PRIOR, clip, prior, project, stack_rates, update
from streamreg.learners.common.noise import (
    NOISE,
    OUTLIER,
    TAIL,
    learn_spread,
    spread_at,
    tame,
    weigh,
)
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
STACK_DRIFT = 1e-4
DISCORD = 0.1  # the part of the experts' disagreement that the stack counts as noise

LAG_STEP = 20.0  # the largest ratio of errors that one row can show
LAG_MARGIN = 0.8
LAG_LIMIT = 12.0
LAG_FLOOR = 0.1  # of the largest errors: differences below that are no evidence

MISFIT_RATE, MISFIT_GROWTH, MISFIT_ALLOWED = 0.1, 100.0, 10.0

# A note is what a prediction leaves for its label: a forecast, and then these, with the stack's
# inputs last. BELIEF is left by the label: its weight, or one of the two that follow.
LEVERAGE, CLOCK, BELIEF, STEADY, INPUTS = range(FORECAST, FORECAST + 5)
IGNORED, NEW_WORLD = -1.0, -2.0
STACK, ISSUED = -2, -1  # the noises that follow the filters'; the last tail is the stack's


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
    runs: Floats  # M
    tails: Records  # T × (K + 1)
    quarantines: Records  # T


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
        "runs": np.zeros((slots, width)),
        "tails": blank_records(TAIL, slots, targets, len(filters) + 1),
        "quarantines": blank_records(quarantine.QUARANTINE, slots, targets),
    }


def open_ensemble(arrays: Arrays, numbers: Bools, filters: Floats) -> tuple[Ensemble, Work]:
    types = {"columns": COLUMN, "start": COLUMN, "noise": NOISE, "tails": TAIL}
    types["quarantines"] = quarantine.QUARANTINE
    opened: list[Any] = [
        records(arrays[n], types[n]) if n in types else arrays[n] for n in Ensemble._fields
    ]
    ensemble = Ensemble(*opened)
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
    ensemble: Ensemble, slot: int, work: Work, t: int, seen: tuple[float, float], note: Floats
) -> None:
    """mean = steady + cᵀinputs, and variance = noise · (exp(θᵀz) + zᵀPz)."""
    m, z, noise = ensemble.m[slot], work.z, ensemble.noise[slot, t]
    row_weight, note[LEVERAGE] = seen
    note[STEADY], note[CLOCK] = dot_run(m[0, t], z), noise[STACK].count
    for k in range(1, len(m)):
        note[INPUTS + k - 1] = dot_run(m[k, t], z) - note[STEADY]
    copy(note[-LEVELS:], ensemble.levels[slot, t])
    if ensemble.quarantines[slot, t].length:
        note[RAW_MEAN] = note[STEADY] + note[INPUTS + len(m) - 2]
        note[USUAL] = note[ROW_NOISE] = noise[len(m) - 1].variance
    else:
        note[RAW_MEAN] = note[STEADY] + dot(ensemble.stack_m[slot, t], note[INPUTS:])
        note[USUAL] = noise[ISSUED].variance
        note[ROW_NOISE] = note[USUAL] * spread_at(ensemble.spread[slot, t], work.tamed)
    note[DOUBT], note[KEY_ERROR] = note[USUAL] * note[LEVERAGE], 0.0
    if row_weight < (WILD / ABSURD) ** 2:  # a feature was set aside, so any label may come
        note[DOUBT] += OUTLIER**2 * (note[USUAL] + dot_run(m[0, t, 1:], m[0, t, 1:]))


@inlined
def review(ensemble: Ensemble, slot: int, work: Work, t: int, y: float, scale: float) -> bool:
    """Hold the steady filter while labels are far from it, and restart the side that was wrong.

    Returns whether that was the steady filter.
    """
    noise, state = ensemble.noise[slot, t], ensemble.quarantines[slot, t]
    if noise[0].count > quarantine.YOUNG:
        noise[0].alarm = 0.0  # a run of outliers is now for the quarantine to judge
    error = y - dot_run(ensemble.m[slot, 0, t], work.z)
    verdict = quarantine.review(
        state, y, error / math.sqrt(scale * noise[0].variance), noise[0].count
    )
    if verdict == quarantine.CLEAR:
        return False
    filters, tails = len(work.filters), ensemble.tails[slot, t]
    for k in range(len(tails)):
        tails[k].pending = 0.0
    if verdict == quarantine.HELD:
        return False
    clear(ensemble.levels[slot, t])
    clear(ensemble.lags[slot, t])
    if verdict == quarantine.RETURNED:
        for k in range(1, filters):
            copy(ensemble.m[slot, k, t], ensemble.m[slot, 0, t])
            noise[k].variance, noise[k].alarm = noise[0].variance, 0.0
        return False
    for k in range(filters - 1):
        restart(ensemble, slot, t, k)
    for k in range(len(noise)):
        noise[k].variance, noise[k].alarm = noise[filters - 1].variance, 0.0
    for k in range(len(tails)):
        tails[k].peak = min(tails[k].peak, tails[filters - 1].peak)
    clear(ensemble.stack_m[slot, t])
    clear(ensemble.spread[slot, t])
    return True


@inlined
def restart(ensemble: Ensemble, slot: int, t: int, k: int) -> None:
    """Filter k takes the agile one's place, and the stack is opened to new evidence."""
    m, p, stack_p = ensemble.m[slot], ensemble.p[slot], ensemble.stack_p[slot, t]
    copy(m[k, t], m[-1, t])
    for i in range(p.shape[1]):
        copy(p[k, i], p[-1, i])
    for i in range(len(stack_p)):
        clear(stack_p[i])
        stack_p[i, i] = 1.0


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
            if ensemble.start[slot, t].scale > 0 and (
                k or not ensemble.quarantines[slot, t].length
            ):
                errors[t] = y[t] - dot_run(m[k, t], z)
                scaled = errors[t] / math.sqrt(leverage + 1 / row_weight)
                belief = weigh(ensemble.noise[slot, t, k], ensemble.tails[slot, t, k], scaled)
                weight = min(weight, row_weight * belief)
        if weight == math.inf:
            continue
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
    ensemble: Ensemble,
    slot: int,
    work: Work,
    t: int,
    y: float,
    note: Floats,
    delay: float,
    row_weight: float,
) -> float:
    """The same update for y − steady = cᵀinputs, in units of its own noise. Returns y's weight."""
    c, p = ensemble.stack_m[slot, t], ensemble.stack_p[slot, t]
    noise, tail = ensemble.noise[slot, t, STACK], ensemble.tails[slot, t, -1]
    inputs, u, gain = note[INPUTS:], work.inputs, work.stack_gain
    unit = math.sqrt(noise.variance + (LAG_FLOOR * tail.peak) ** 2 + DISCORD * dot(inputs, inputs))
    for j in range(len(u)):
        u[j] = inputs[j] / unit
    error = y - note[STEADY] - dot(c, inputs)
    leverage = STACK_PRIOR * project(p, u, gain)
    weight = row_weight * weigh(noise, tail, error / math.sqrt(1 / row_weight + leverage))
    shrink = STACK_PRIOR * weight / (1 + weight * leverage)
    add_scaled(c, shrink * error / unit, gain)
    update(p, gain, shrink, stack_rates(STACK_DRIFT, delay))
    return weight


@inlined
def restart_laggards(
    ensemble: Ensemble, slot: int, t: int, y: float, note: Floats, delay: float
) -> None:
    """Page's test, on the log of each filter's issued error over the agile filter's.

    A filter that stays far behind has learned a world that is gone. Late labels err together, so
    more must agree.
    """
    lags, steady = ensemble.lags[slot, t], y - note[STEADY]
    floor = (LAG_FLOOR * ensemble.tails[slot, t, -1].peak) ** 2 + RESOLUTION**2
    agile = (steady - note[INPUTS + len(lags) - 1]) ** 2 + floor
    for k in range(len(lags)):
        ratio = ((steady - note[INPUTS + k - 1] if k else steady) ** 2 + floor) / agile
        lags[k] = max(lags[k] + clip(math.log(ratio) / 2, math.log(LAG_STEP)) - LAG_MARGIN, 0.0)
        if lags[k] > LAG_LIMIT + delay:
            lags[k] = 0.0
            restart(ensemble, slot, t, k)


@inlined
def weigh_key(ensemble: Ensemble, work: Work, y: Floats, misfits: Floats, key: int) -> float:
    """The weight of a key's rows in the pool: less if the pool's errors on it have been large."""
    worst, before = 0.0, misfits[key]
    for t in range(len(y)):
        if ensemble.start[0, t].scale > 0:
            error = y[t] - dot_run(ensemble.m[0, 0, t], work.z)
            worst = max(worst, error**2 / ensemble.noise[0, t, 0].variance)
    misfits[key] += MISFIT_RATE * (min(worst, MISFIT_GROWTH * max(before, 1.0), 1e100) - before)
    return MISFIT_ALLOWED / max(before, MISFIT_ALLOWED)


@inlined
def learn(
    ensemble: Ensemble,
    slot: int,
    work: Work,
    phi: Floats,
    y: Floats,
    seen: tuple[float, float],
    key_weight: float,
    notes: Floats,
) -> None:
    """Learn a row that `look` has just seen. `notes` are those of its prediction."""
    row_weight, leverage = seen
    for t in range(len(y)):
        note = notes[note_at(0, len(work.filters), t)]
        note[BELIEF] = IGNORED
        if ensemble.start[slot, t].scale > 0:
            if review(ensemble, slot, work, t, y[t], leverage + 1 / row_weight):
                note[BELIEF] = NEW_WORLD
                leverage = project(ensemble.p[slot, 0], work.z, work.gain)
        else:
            quarantine.is_stuck(ensemble.quarantines[slot, t], y[t], 0.0)
    learn_filters(ensemble, slot, work, y, (row_weight * key_weight, leverage))
    for t in range(len(y)):
        note = notes[note_at(0, len(work.filters), t)]
        start, noise = ensemble.start[slot, t], ensemble.noise[slot, t]
        if start.scale == 0:
            settle(start, y[t])
            for k in range(len(work.filters)):
                ensemble.m[slot, k, t, 0] = start.centre
            for k in range(len(noise)):
                noise[k].variance = start.scale**2
        elif (
            note[USUAL] > 0
            and note[BELIEF] != NEW_WORLD
            and row_weight >= (WILD / ABSURD) ** 2
            and not ensemble.quarantines[slot, t].length
        ):
            delay = max(noise[STACK].count - note[CLOCK], 0.0)
            weight = learn_stack(ensemble, slot, work, t, y[t], note, delay, key_weight)
            note[BELIEF] = weight / key_weight
            restart_laggards(ensemble, slot, t, y[t], note, delay)
            error = (y[t] - note[RAW_MEAN]) * math.sqrt(key_weight)
            learn_spread(noise[ISSUED], ensemble.spread[slot, t], work.tamed, error, note[LEVERAGE])
    frame = ensemble.columns[slot], ensemble.runs[slot], work.numbers
    observe(*frame, phi, ensemble.m[slot], ensemble.p[slot], work.filters, work.gain)


@kernel
def walk(
    ensemble: Ensemble,
    work: Work,
    order: Ints,
    misfits: Floats,
    first: int,
    forecasts: Flags,
    events: Events,
) -> None:
    """Each forecast is left as notes, from column `first` of `out` on.

    `order` lists the events, with those of each slot in their own order. If there are `misfits`,
    one for each slot of the events, the ensemble is the pool of all keys.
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
            key_weight = weigh_key(ensemble, work, y, misfits, slots[i]) if is_pool else 1.0
            learn(ensemble, slot, work, phi, y, (row_weight, leverage), key_weight, notes)
