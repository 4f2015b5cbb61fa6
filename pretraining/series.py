"""Made-up series of many kinds. No real series has a part in the network's first weights."""

import numpy as np
from scipy.signal import lfilter

from streamreg.compiled import Floats
from streamreg.learners.forecast.steps import DAY, HOUR, MINUTE, MONTH, WEEK, calendar_seasons

# Steps, with how often each is drawn, the most labels of a series, and the longest horizon.
STEPS = [
    (15 * MINUTE + 300, 0.04, 1000, 96),
    (30 * MINUTE, 0.08, 1000, 96),
    (HOUR, 0.2, 1000, 72),
    (DAY, 0.28, 1000, 60),
    (WEEK, 0.14, 300, 26),
    (MONTH, 0.16, 200, 24),
    (3 * MONTH, 0.08, 120, 12),
    (12 * MONTH, 0.02, 50, 8),
]


def draw(random: np.random.Generator) -> tuple[Floats, float, int]:
    """A series, its step, and a horizon."""
    step, _, most, horizon = STEPS[random.choice(len(STEPS), p=[each[1] for each in STEPS])]
    size = int(most * random.random() ** 0.8) + 4
    time, seasons = np.arange(size), [s for s in calendar_seasons(step) if s]
    if random.random() < 0.08:
        seasons = [int(random.integers(3, 40))]
    pattern = _patterns(random, time, seasons)
    signal = pattern + _level(random, time) + _events(random, size)
    labels = _observed(random, signal, pattern)
    if random.random() < 0.1:
        labels[1:-1][random.random(size - 2) < 0.3 * random.random()] = np.nan
    return labels, step, horizon


def _between(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _wandering(random: np.random.Generator, size: int, memory: float) -> Floats:
    """An autoregression of variance 1, that forgets in about so many steps."""
    kept, shocks = np.exp(-1 / memory), random.standard_t(random.choice([4, 30]), size)
    start = [random.normal() * kept]
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], shocks, zi=start)[0]


def _patterns(random: np.random.Generator, time: Floats, seasons: list[int]) -> Floats:
    """Seasons whose shapes change slowly. A longer one may also change the size of a shorter."""
    total = np.zeros(len(time))
    for n, season in enumerate(seasons):
        if random.random() < (0.45 if n else 0.2):
            continue
        shapes = []
        for _ in range(3):
            waves = np.arange(1, min(season // 2, 24) + 1)
            sizes = random.normal(size=len(waves)) / waves ** random.uniform(0.3, 2)
            phases = (
                2
                * np.pi
                * (np.outer(np.arange(season), waves) / season + random.random(len(waves)))
            )
            shape = np.cos(phases) @ sizes
            if random.random() < 0.25:  # holidays
                shape += (
                    4
                    * shape.std()
                    * random.normal(size=season)
                    * (random.random(season) < 2 / season)
                )
            shapes.append((shape / (shape.std() or 1))[time % season])
        if n and season <= 8 * seasons[0] and random.random() < 0.7:  # weekends
            is_off = (time + random.integers(season) // seasons[0] * seasons[0]) // seasons[
                0
            ] % 7 >= 5
            total += is_off * (
                random.normal(0, 0.5) * total + random.normal(0, 0.7) + 0.3 * shapes[0]
            )
            continue
        change, memory = _between(random, 0.02, 0.6), season * _between(random, 1, 40)
        own = shapes[0] * (1 + change * _wandering(random, len(time), memory))
        own += change * sum(s * _wandering(random, len(time), memory) for s in shapes[1:]) / 2
        total += own * _between(random, 0.15, 1.5) / (1 + n)
    return total


def _level(random: np.random.Generator, time: Floats) -> Floats:
    size, level = len(time), np.zeros(len(time))
    for low, high in (1, 15), (10, 500):
        if random.random() < 0.7:
            own = _wandering(random, size, memory := _between(random, low, high))
            if random.random() < 0.3:  # smooth, as temperatures are
                own = lfilter([1 - (kept := np.exp(-3 / memory))], [1, -kept], own)
            level += _between(random, 0.03, 1.2) * own
    if random.random() < 0.35:
        slope = random.normal(0.3) + random.random() * _wandering(
            random, size, _between(random, 10, 300)
        )
        level += np.cumsum(slope) * _between(random, 0.1, 4) / max(size, 30)
    return level


def _events(random: np.random.Generator, size: int) -> Floats:
    """Shifts that last, and spikes that fade."""
    events = np.zeros(size)
    for kept, share in (1.0, 0.25), (random.random() ** 2, 0.3):
        if random.random() < share:
            happens = random.random(size) < _between(random, 0.002, 0.02 if kept == 1 else 0.08)
            jumps = happens * random.normal(0 if kept == 1 else 0.5, 1, size)
            events += _between(random, 0.2, 2) * lfilter([1], [1, -kept], jumps)
    return events


def _observed(random: np.random.Generator, signal: Floats, pattern: Floats) -> Floats:
    kind, size = random.random(), len(signal)
    noise = random.standard_t(random.choice([3, 6, 30]), size) * _between(random, 0.01, 2.5)
    if kind < 0.25:
        return signal + noise + random.choice([0, 30])
    if kind < 0.65:
        return np.exp(np.clip((signal + noise) * _between(random, 0.03, 0.5), -8, 8))
    rate = _between(random, 0.05, 40) * np.exp(
        np.clip((signal - pattern / 2) * random.uniform(0.2, 1), -6, 4)
    )
    if random.random() < 0.35:  # out of stock, or not yet on sale
        turns = random.random(size) < _between(random, 0.003, 0.05)
        rate *= np.cumsum(turns) % random.integers(2, 5) != random.integers(2)
    shape = _between(random, 0.7, 50)
    counts = random.poisson(rate * random.gamma(shape, 1 / shape, size)).astype(float)
    return counts if random.random() < 0.8 else counts * random.gamma(8, 1, size)
