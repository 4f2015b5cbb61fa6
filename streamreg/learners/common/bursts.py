"""A run of labels that are far from what a model expects, and the fast level that follows them.

Nobody can tell a bad hour from a lasting change until it has lasted. Meanwhile three simple rules
compete with the model: the last label, the model plus a shift, and the model times a ratio. While
one of them explains the labels, it answers, and the model need not learn them. If that goes on, the
rule becomes part of the frame in which the model sees its labels. So the model loses nothing.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Record, inlined, kernel
from streamreg.compiled.records import record_type

MODEL, LAST, SHIFT, RATIO = range(4)
# A miss is a squared error, over the usual one.
BURST = record_type(
    *("origin", "scale"),  # the frame: a label is origin + scale · what the model sees
    "surprise",  # the running mean of the misses
    *("previous", "repeats"),  # the last label as it came, and how often in a row
    *("length", "news", "began"),  # of the burst: the labels followed, those that varied, the clock
    *("leader", "regret"),  # how much better than that rule the model has done of late
    *("last", "shift", "ratio"),  # the rules
    *("centre", "power", "signal"),  # the mean, mean square and variance of what was expected
    "crossings",  # the share of those that were on the other side of zero
    ("misses", 4),
)
# What is usual on a stream: the log of how far bursts have raised the surprise that starts one,
# and the mean number of repeats.
HABITS = record_type("raised", "repeats")

RATE = 0.05
USUAL, LARGE = 3.0, 8.0  # mean misses: one that chance may bring, and one that it does not
GROWTH = 100.0  # of the surprise, the most that one miss counts for: one label starts no burst
# Brief bursts are a habit of the stream, for the model to learn: one label in 10,000 may start one.
RAISE, RELAX, MOST_RAISED, BRIEF = 1.0, 1e-4, 5.0, 32.0
BETTER = 4.0  # how many times smaller the misses of a rule must be
FEW_CROSSINGS = 0.1
STILL = 1e-4  # in units, what is no noise at all
PULL, PULL_LABELS = 3.0, 32.0
CONVINCING, NEAR = 4.0, 0.5  # a regret, in nats; and a miss within which none is better
STUCK, STUCK_MARGIN, REPEAT_RATE = 32.0, 16.0, 1e-4
YOUNG = 30.0  # labels, before which a model has nothing to protect
SHORTEST, LASTING = 8.0, 1000.0  # labels, after which a burst is a change; or a quarter of the age


def blank(*shape: int) -> Floats:
    (found := np.zeros((*shape, 1), BURST))["scale"] = 1
    return found.view(np.float64)


@inlined
def framed(burst: Record, label: float) -> float:
    return (label - burst.origin) / burst.scale


@inlined
def patience(age: float) -> float:
    return min(max(age / 4, SHORTEST), LASTING)


@inlined
def is_stuck(burst: Record, habits: Record) -> bool:
    """Whether one label has been repeated for far longer than is usual."""
    return burst.repeats > STUCK + STUCK_MARGIN * habits.repeats


@inlined
def repeats(burst: Record, label: float, unit: float) -> bool:
    return abs(label - burst.previous) <= STILL * unit


@inlined
def count_repeat(burst: Record, habits: Record, label: float, unit: float, clock: float) -> None:
    burst.repeats, burst.previous = (burst.repeats + 1) * repeats(burst, label, unit), label
    limit = STUCK + STUCK_MARGIN * habits.repeats
    weight = min(limit / (burst.repeats + 1), 1.0) ** 2  # or being stuck would become the habit
    habits.repeats += max(1 / clock, REPEAT_RATE) * (weight * burst.repeats - habits.repeats)


@inlined
def log_miss(y: float, mean: float, unit: float) -> float:
    """No positive label is many units below a noisy mean, unless those are measured in logs."""
    return (math.log(y / mean) * mean / unit) ** 2 if y * mean > 0 and y / mean < 0.5 else 0.0


@inlined
def notice(burst: Record, habits: Record, miss: float) -> bool:
    """Add a miss to the surprise, and say whether the label is to be followed."""
    burst.surprise += RATE * (min(miss, GROWTH * max(burst.surprise, 1.0)) - burst.surprise)
    habits.raised = max(habits.raised - RELAX, 0.0)
    if miss > LARGE:
        burst.regret = 0.0
    if burst.length or burst.surprise > LARGE or is_stuck(burst, habits):
        threshold = LARGE / 4 if burst.length else LARGE * math.exp(habits.raised)
        if burst.surprise > threshold or is_stuck(burst, habits):
            return True
        if burst.length:
            end(burst)
    return False


@inlined
def is_explained(burst: Record, clock: float) -> bool:
    """Whether a rule leads, or the burst begins with this label and it is too early to say."""
    return burst.leader != MODEL or (burst.length == 1 and burst.began == clock)


@inlined
def unburst(burst: Record, y: float, otherwise: float) -> float:
    """What the label would have been without the burst."""
    if burst.leader == RATIO and burst.ratio:
        return y / burst.ratio
    return y - burst.shift if burst.leader == SHIFT else otherwise if burst.leader else y


@kernel
def settle_if_lasting(burst: Record, habits: Record, age: float, has_zeros: bool) -> None:
    """At each label of a burst. Labels that stand still say nothing of a frame, and where zeros are
    usual, they are to stay zeros in it."""
    misses = burst.misses
    # Amounts mostly change by ratios.
    best = RATIO if has_zeros or misses[RATIO] <= 2 * misses[SHIFT] else SHIFT
    burst.news += not is_stuck(burst, habits)
    if burst.news < patience(age):
        return
    # Under a shift, too, the labels are to vary as much as the model expects.
    spread = math.sqrt((misses[SHIFT] + burst.signal) / (1 + burst.signal))
    gain = burst.ratio if best == RATIO else spread if misses[SHIFT] > LARGE else 1.0
    is_known = burst.leader != MODEL and (burst.length >= SHORTEST or not has_zeros)
    if is_known and 1e-50 < abs(burst.scale * gain) < 1e50:
        if best == SHIFT:
            burst.origin += burst.scale * (burst.shift + (1 - gain) * burst.centre)
        burst.scale *= gain
    end(burst)


@inlined
def pull(length: float, age: float) -> float:
    """In units, that of a label that is held back. A field that announces a burst is soon found."""
    return PULL / (1 + length / PULL_LABELS) * age / (age + PULL_LABELS)


@inlined
def still_on(lasted: float, delay: float) -> float:
    """A burst is expected to go on for as long as it has, so later labels say nothing of now."""
    return max(1 - 2 * delay / max(lasted, 1.0), 0.0)


@inlined
def answer(burst: Record, clock: float, delay: float) -> tuple[float, float, float]:
    """The origin and gain that turn the model's mean into the answer, and a factor on its std."""
    origin, gain, stretch = 0.0, 1.0, 1.0
    if burst.leader != MODEL:
        share = still_on(clock - burst.began, delay)
        share *= burst.length / (burst.length + 1) if burst.length < SHORTEST else 1.0
        share *= math.exp(-max(burst.regret - 1, 0.0) * 2)
        stretch = math.sqrt(burst.misses[int(burst.leader)])
        if burst.leader == RATIO:
            gain, stretch = 1 + share * (burst.ratio - 1), abs(burst.ratio)
        elif burst.leader == SHIFT:
            origin = share * burst.shift
        else:
            origin, gain = share * burst.last, 1 - share
        stretch = max(stretch, 1 - share)
    return burst.origin + burst.scale * origin, burst.scale * gain, abs(burst.scale) * stretch


@kernel
def follow(
    burst: Record, habits: Record, y: float, mean: float, unit: float, miss: float, clock: float
) -> None:
    """A label in the frame, of which the model expected `mean` with an error of `unit`."""
    if not burst.length:
        burst.began, habits.raised = clock, min(habits.raised + RAISE, MOST_RAISED)
    said = mean, burst.last, mean + burst.shift, mean * burst.ratio
    misses, leader, least = burst.misses, int(burst.leader), math.inf
    if burst.length:
        usual, own = max(misses[leader], 1.0), min(((y - said[leader]) / unit) ** 2, 1e100)
        if leader != MODEL:
            burst.regret = max(burst.regret + math.log((own + NEAR) / (miss + NEAR)) / 2, 0.0)
        if burst.regret > CONVINCING + math.log(burst.length):
            end(burst)
            return
        nearest = min(abs(y - said[LAST]), abs(y - said[SHIFT]), abs(y - said[RATIO])) / unit
        if burst.length > 2 and min(nearest**2, own) > GROWTH * usual:  # it has moved again
            burst.length = burst.news = burst.regret = 0.0
    burst.leader, most = MODEL, max(LARGE, misses[MODEL] / BETTER**2) if leader else USUAL
    for rule in range(len(misses) if burst.length else 0):
        new = min(((y - said[rule]) / unit) ** 2 if rule else miss, 1e100)
        misses[rule] += max(3 / (burst.length + 2), RATE) * (new - misses[rule])
        if rule and _is_plausible(burst, rule, most) and misses[rule] < least:
            burst.leader, least = rule, misses[rule]
    if burst.length == BRIEF and burst.leader != MODEL:
        habits.raised = max(habits.raised - RAISE, 0.0)
    # Least squares, with each label in its own unit.
    burst.length, burst.last = burst.length + 1, y
    rate, x = max(2 / (burst.length + 1), 1 / LASTING), mean / unit
    burst.shift += rate * (y - mean - burst.shift)
    burst.centre += rate * (mean - burst.centre)
    burst.signal += rate * (((mean - burst.centre) / unit) ** 2 - burst.signal)
    burst.crossings += rate * ((mean * burst.centre < 0) - burst.crossings)
    burst.power += rate * (x * x - burst.power)
    if burst.power > 0:
        burst.ratio += rate * x * (y - mean * burst.ratio) / unit / burst.power


@inlined
def _is_plausible(burst: Record, rule: int, usual: float) -> bool:
    """Whether a rule leaves nothing for the model to learn, or next to nothing.

    Where most of a label is noise, even the right ratio may miss more than the model.
    """
    own, models = burst.misses[rule], burst.misses[MODEL]
    # Errors grow as amounts do. Among labels of both signs, a small ratio may be a new slope.
    is_amount = burst.crossings < FEW_CROSSINGS or abs(burst.ratio) > LARGE
    residue = own / max(burst.ratio**2, 1.0) if rule == RATIO and is_amount else own
    is_usual = residue < min(usual, models / BETTER) and own < BETTER * models
    return (is_usual and (residue == own or residue > STILL)) or own < models / BETTER**3


@inlined
def end(burst: Record) -> None:
    burst.length = burst.news = burst.leader = burst.regret = burst.shift = burst.power = 0.0
    burst.surprise = burst.ratio = 1.0
