"""A row through the layers below the trees: summaries, filters, corrections, and their mix."""

import math

from streamreg.compiled import Floats, Ints, Record, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import clear, copy
from streamreg.learners.auto import layout as at
from streamreg.learners.auto import screen, summaries
from streamreg.learners.auto.blend import learn_mix, mix
from streamreg.learners.auto.layout import Layout
from streamreg.learners.auto.likelihood import GAUSSIAN, SOFTMAX, expect
from streamreg.learners.auto.linear import forecast_filters, learn_filters
from streamreg.learners.auto.sparse import correct, learn_correction, slowed
from streamreg.learners.auto.state import Base, Block, Keys
from streamreg.learners.base import LEARN, PREDICT, SOURCE_SHIFT, Events, Kind
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.noise import learn_spread, spread_at, tame
from streamreg.learners.common.quarantine import is_stuck
from streamreg.learners.common.scaler import ABSURD, WILD, settle

# The prior variance of each correction's weights, by family, and their drift.
CAUTIOUS_PRIOR, CAUTIOUS_DRIFT = (0.02, 0.05, 0.5), 5e-4
BOLD_PRIOR, BOLD_DRIFT = (0.3, 1.0, 8.0), 1e-2  # it drifts only in a stream that has an order
OWN_PRIOR, OWN_DRIFT = (0.05, 0.1, 0.1), 1e-3
WIDE_PRIOR, WIDE_DRIFT = (0.05, 0.1, 0.1), 1e-4
ORDER_RATE, ORDER_TRIAL, ORDER_EVIDENCE = 1e-3, 200.0, 3.3
EFFECT_RATE, STREAM_ERROR_RATE = 0.002, 0.02
# How far a filter may leave the labels' range, in ranges. The plain one earns more with age.
REACH, REACH_ROWS = 0.25, 100.0


@kernel
def run_base(
    family: int,
    layout: Layout,
    stream: Record,
    keys: Keys,
    base: Base,
    block: Block,
    events: Events,
    i: int,
    r: int,
) -> None:
    """Event i is row r of the block."""
    cells, identities, times, lags = events.sparse  # type: ignore[misc]
    slot, phi, time, y = events.slots[i], events.phi[i], times[i], events.targets[i, 0]
    key, previous = keys.records[slot], keys.previous[slot]
    slopes = keys.slopes[slot]
    if key.world != stream.world:
        _forget(key, slopes, stream.world)
    # As in `adaptive`, a prediction older than most of what has been learned is made again.
    issued = events.out[events.origins[i]]
    is_fresh = events.flags[i] & PREDICT != 0 or stream.clock + stream.born > 2 * issued[at.CLOCK]
    block.notes[r] = i if is_fresh else events.origins[i]
    note, said, now, tree = events.out[block.notes[r]], block.said[r], block.now, block.inputs[r]
    if is_fresh:
        summaries.recall(
            layout, base.seasons, key, previous, identities[i], time, lags[i], phi, note
        )
        _note_key(stream, key, family, note)
        summaries.recall_errors(layout, base.values, phi, note)
    block.fresh[r], block.active[r], seen = is_fresh, stream.active, block.ranges[r]
    seen.low, seen.high, block.counts[r] = stream.low, stream.high, stream.count
    seen.overall = math.sqrt(stream.variance) if family == GAUSSIAN else 1.0
    active, unit, last = block.active[r], note[at.UNIT], note[at.NOTED_HISTORY + at.LAG1]

    last_class = last if family == SOFTMAX else math.nan
    count = summaries.list_tokens(
        layout, base.values, identities[i], time, last_class, cells[i], block.tokens
    )
    summaries.describe(
        layout, base.values, block.tokens, family, stream, key, time, phi, base.plain.x, tree
    )
    weight = forecast_filters(base.plain, family, active, now)
    recalls, recall_weight = _is_ordered(layout.timed, stream) and family != SOFTMAX, 1.0
    if recalls:
        _recalling_inputs(layout.history, stream, key, note, base.plain.x, base.recalling.x)
        recall_weight = forecast_filters(base.recalling, family, active, now[at.RECALLING :])
    else:
        copy(now[at.RECALLING], now[at.PLAIN])
        copy(now[at.SLOW_RECALLING], now[at.SLOW_PLAIN])
    is_anew = is_fresh or family == SOFTMAX
    for e in range(at.BASE + 1):
        if not is_anew:
            said[e, 0] = note[at.NOTED_EXPERTS + e]
        elif e < at.LINEAR:
            copy(said[e], now[e, :active])
            if family == GAUSSIAN:
                earned = (stream.count / REACH_ROWS) ** 2 if e == at.PLAIN else 0.0
                said[e, 0] = screen.clamp(stream, said[e, 0], REACH + earned)
    if is_anew:
        mix(base.linear_mix, said[: at.LINEAR], said[at.LINEAR, :active])

    # Each correction: its weights, which rows of them, their values, and how they learn.
    tokens = base.values.rows, block.tokens.rows[:count], block.tokens.values
    own = len(base.plain.z) if layout.keyed and family != SOFTMAX else 0
    wide = _standardise(layout.kinds, base.moments, phi, block.z) if len(base.wide) else 0
    tame(base.plain.z, block.z[len(phi) :])
    corrections = (
        (*tokens, (summaries.WEIGHTS, 4, CAUTIOUS_PRIOR[family], CAUTIOUS_DRIFT)),
        (*tokens, (summaries.WEIGHTS + 2, 4, BOLD_PRIOR[family], BOLD_DRIFT * recalls)),
        (slopes, block.in_order[:own], block.z[len(phi) :], (0, 2, OWN_PRIOR[family], OWN_DRIFT)),
        (base.wide, block.in_order[:wide], block.z, (0, 2, WIDE_PRIOR[family], WIDE_DRIFT)),
    )
    for n in range(len(corrections)):
        e = at.CAUTIOUS + n
        copy(now[e], said[at.LINEAR, :active])
        weights, rows, values, layer = corrections[n]
        correct(weights, rows, values, layer, family, unit, now[e, :active], block.doubts[e])
        if is_anew:
            copy(said[e], now[e, :active])
            if family == GAUSSIAN:
                said[e, 0] = _restrained(stream, said[e, 0], said[at.LINEAR, 0])
    if is_anew:
        mix(base.base_mix, said[at.LINEAR : at.BASE], said[at.BASE, :active])
    if is_fresh and family == GAUSSIAN:
        usual = base.noise[0].variance * note[at.UNIT] ** 2
        note[at.ROW_NOISE] = usual * spread_at(base.spread, block.z[len(phi) :])
        note[at.DOUBT] = usual * base.plain.leverages[0]
        if weight < (WILD / ABSURD) ** 2:  # a feature was set aside, so any label may come
            note[at.DOUBT] += (stream.high - stream.low) ** 2 / 4
        note[at.HELD] = min(base.screen.quarantine[0].length, 1.0)
    if is_fresh and family != SOFTMAX:
        for e in range(at.BASE + 1):
            note[at.NOTED_EXPERTS + e] = said[e, 0]
    _tree_inputs(family, said[at.BASE, :active], note, tree)
    if not events.flags[i] & LEARN:
        return

    block.delays[r] = delay = stream.clock - note[at.CLOCK]
    stream.clock += 1
    belief, error = 1.0, y - said[at.BASE, 0]
    if family == GAUSSIAN:
        means = base.plain.m, base.recalling.m
        belief = _weigh(base.screen, stream, base.noise[0], means, y, error, note)
    believed = y if belief == 1 else said[at.BASE, 0] + max(belief, 0.0) * error
    block.beliefs[r], block.labels[r] = belief, believed
    if belief < 0:
        return
    if family == SOFTMAX and y >= active:  # a new class: there is no score yet to learn from
        stream.active, block.beliefs[r] = y + 1, screen.IGNORED
        key.count, key.lag1 = key.count + 1, y
        return
    learn_filters(base.plain, family, active, now, believed, weight)
    if recalls:
        learn_filters(base.recalling, family, active, now[at.RECALLING :], believed, recall_weight)
    learn_mix(base.linear_mix, said[: at.LINEAR], active, family, seen.overall, believed, delay)
    learn_mix(
        base.base_mix, said[at.LINEAR : at.BASE], active, family, seen.overall, believed, delay
    )
    summaries.learn_means(base.values, block.tokens, count, believed)
    for n in range(len(corrections)):
        e = at.CAUTIOUS + n
        weights, rows, values, layer = corrections[n]
        scores, doubts = now[e, :active], block.doubts[e]
        layer = slowed(layer, delay)
        learn_correction(weights, rows, values, layer, family, unit, scores, doubts, believed)
    if stream.count % 4 == 0:  # a sample of rows is enough
        found = base.values.rows, block.tokens.rows[:count]
        _learn_effects(base.effects, base.base_mix, *found, cells[i], stream.count, active, unit)
    if wide:
        _learn_moments(base.moments, phi)
    recent = y
    if family == GAUSSIAN:
        if weight >= (WILD / ABSURD) ** 2:
            tamed = block.z[len(phi) : len(phi) + len(base.spread)]
            learn_spread(base.noise[0], base.spread, tamed, error / unit, base.plain.leverages[0])
        screen.learn_scales(stream, key, error, unit, belief)
        stream.low, stream.high = min(stream.low, believed), max(stream.high, believed)
        recent = y if belief == 1 else screen.clamp(stream, y, 0.0)
    if family != SOFTMAX:
        expect(family, now[at.PLAIN], now[0])
        missed = clip((believed - now[0, 0]) / unit, 25.0)
        summaries.learn_errors(base.values, block.tokens, count, missed)
        key.recent_error += summaries.ERROR_RATE * (missed - key.recent_error)
        stream.recent_error += STREAM_ERROR_RATE * (missed - stream.recent_error)
        expect(family, said[at.BASE], now[0])
        key.residual = clip((believed - now[0, 0]) / unit, 25.0)
        _learn_order(stream, key, believed, last)
    stream.count += 1
    stream.mean += (believed - stream.mean) / (stream.count + 1)
    summaries.learn_history(
        layout, base.seasons, key, previous, identities[i], time, phi, last, recent, believed
    )


@inlined
def _restrained(stream: Record, corrected: float, linear: float) -> float:
    """A correction may not lead further out of the labels' range."""
    low = min(screen.clamp(stream, -math.inf, screen.SPAN_MARGIN), linear)
    return min(max(corrected, low), max(screen.clamp(stream, math.inf, screen.SPAN_MARGIN), linear))


@inlined
def _forget(key: Record, slopes: Floats, world: float) -> None:
    """A key that is new to this world. Its errors begin afresh too."""
    key.world = world
    key.count = key.residual = key.error = key.last_level = key.slow_level = key.recent_error = 0.0
    for weight in slopes:
        clear(weight)


@inlined
def _note_key(stream: Record, key: Record, family: int, note: Floats) -> None:
    note[at.CLOCK], note[at.AGE], note[at.RESIDUAL] = stream.clock, key.count, key.residual
    note[at.UNIT] = screen.unit_of(stream, key) if family == GAUSSIAN else 1.0
    if family != SOFTMAX:
        note[at.NOTED_CHANGES + at.KEY_DRIFT] = key.recent_error * note[at.UNIT]
        note[at.NOTED_CHANGES + at.STREAM_DRIFT] = stream.recent_error * note[at.UNIT]
    for j in range(at.NOTED_HISTORY + at.DAY_AGO, at.NOTED_HISTORY + at.WEEK_AGO + 1):
        if family == GAUSSIAN and screen.clamp(stream, note[j], screen.SPAN_MARGIN) != note[j]:
            note[j] = math.nan  # these come straight from the stream, unscreened


@inlined
def _is_ordered(timed: bool, stream: Record) -> bool:
    """Whether history helps: whether a key's labels go with the ones before them."""
    evidence = abs(stream.together) * math.sqrt(min(stream.count, 2 / ORDER_RATE))
    return timed or stream.count < ORDER_TRIAL or evidence > ORDER_EVIDENCE * stream.apart


@inlined
def _learn_order(stream: Record, key: Record, y: float, last: float) -> None:
    if not math.isnan(last):
        rate = max(1 / (stream.count + 1), ORDER_RATE)
        stream.together += rate * ((y - key.mean) * (last - key.mean) - stream.together)
        stream.apart += rate * ((y - key.mean) ** 2 - stream.apart)


@inlined
def _recalling_inputs(
    size: int, stream: Record, key: Record, note: Floats, plain: Floats, x: Floats
) -> None:
    """Levels go in as their gaps from the last label, since they are nearly all the same."""
    history = note[at.NOTED_HISTORY :]
    usual = summaries.shrunk(key.count, key.mean, stream.mean, 1.0)
    x[1] = usual if math.isnan(history[at.LAG1]) else history[at.LAG1]
    for j in range(1, size):
        x[1 + j] = history[j]
        if j < at.LEVELS:
            x[1 + j] = (usual if math.isnan(history[j]) else history[j]) - x[1]
    copy(x[1 + size :], note[at.NOTED_CHANGES : at.NOTED_EXPERTS])
    copy(x[1 + size + at.CHANGES :], plain[1:])


@inlined
def _tree_inputs(family: int, base: Floats, note: Floats, tree: Floats) -> None:
    history = note[at.NOTED_HISTORY : at.NOTED_CHANGES]
    copy(tree[at.T_CHANGES :], note[at.NOTED_CHANGES : at.NOTED_EXPERTS])
    if family == SOFTMAX:  # in the place of the gaps, the first classes' probabilities
        probabilities = scratch(len(base))
        expect(family, base, probabilities)
        copy(tree[at.T_GAPS :], probabilities[: at.LEVELS])
        tree[at.T_HISTORY] = history[at.LAG1]
        return
    tree[at.T_BASE], tree[at.T_RESIDUAL] = base[0], note[at.RESIDUAL]
    copy(tree[at.T_HISTORY :], history)
    for j in range(at.LEVELS if family == GAUSSIAN else 0):
        tree[at.T_GAPS + j] = (history[j] - base[0]) / note[at.UNIT]


@inlined
def _weigh(
    sieve: screen.Screen,
    stream: Record,
    noise: Record,
    means: tuple[Floats, Floats],
    y: float,
    error: float,
    note: Floats,
) -> float:
    """The weight of a number, or why it has none. The first few set the filters' level."""
    start = sieve.start[0]
    if start.scale == 0:
        settle(start, y)
        is_stuck(sieve.quarantine[0], y, 0.0)
        stream.mean = stream.low = stream.high = start.centre
        stream.variance = start.scale**2
        for filters in means:
            for m in filters:
                m[0, 0] = start.centre
        noise.variance = sieve.noise[0].variance = 1.0 * (start.scale > 0)
        return screen.IGNORED
    if not note[at.ROW_NOISE] > 0:
        return screen.IGNORED
    belief = screen.judge(sieve, stream, y, error, note[at.UNIT])
    stream.has_ended = belief == screen.NEW_WORLD
    return belief


@kernel
def _standardise(kinds: Ints, moments: Floats, phi: Floats, z: Floats) -> int:
    """The numbers that the filters have no room for."""
    for j in range(len(phi)):
        count, mean, variance = moments[j, 0], moments[j, 1], moments[j, 2]
        is_used = j > at.MOST_LINEAR and kinds[j] != Kind.CATEGORY
        is_known = variance > 0 and count > 2 and not math.isnan(phi[j])
        z[j] = clip((phi[j] - mean) / math.sqrt(variance), 5.0) if is_used and is_known else 0.0
    return len(phi)


@kernel
def _learn_moments(moments: Floats, phi: Floats) -> None:
    for j in range(at.MOST_LINEAR + 1, len(phi)):
        count, mean, variance = moments[j, 0], moments[j, 1], moments[j, 2]
        if not math.isnan(phi[j]):
            gap = (
                clip(phi[j] - mean, WILD * math.sqrt(variance))
                if count > 4 and variance
                else phi[j] - mean
            )
            rate = max(1 / (count + 1), 1e-3)
            moments[j, 0], moments[j, 1] = count + 1, mean + rate * gap
            moments[j, 2] = (1 - rate) * (variance + rate * gap**2)


@kernel
def _learn_effects(
    effects: Floats,
    mixed: Floats,
    table: Floats,
    rows: Ints,
    cells: Ints,
    age: float,
    active: int,
    unit: float,
) -> None:
    """How much each field's categories and words move the scores. Theirs are the last `rows`."""
    used = 0
    while used < min(len(cells), summaries.MOST_TOKENS) and cells[used]:
        used += 1
    rate = max(4 / (age + 4), 4 * EFFECT_RATE)
    for j in range(len(effects) if used else 0):
        effects[j] *= 1 - rate
    for c in range(used):
        row = table[rows[len(rows) - used + c]]
        for k in range(active):
            weights = row[summaries.WEIGHTS + 4 * k :]
            shift = (
                mixed[at.CAUTIOUS - at.LINEAR] * weights[0]
                + mixed[at.BOLD - at.LINEAR] * weights[2]
            )
            effects[cells[c] >> SOURCE_SHIFT] += rate * (unit * shift) ** 2 / active
