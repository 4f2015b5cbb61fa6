"""Whether the labels have left the world that a model knows, and whether they have come back.

A run of large errors, or of one repeated label, may be a fault or a lasting change, and only time
tells which. Meanwhile, what learns slowly must not learn, and what learns fast must answer.
"""

from streamreg.compiled import Record, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.common.kalman import clip

# `score` rises with each large error and falls with each other. `length` is 0 unless in quarantine.
# The rest count the runs of one label, and of errors that lean one way, beside the longest so far.
QUARANTINE = record_type(
    "score", "length", "last", "repeats", "most_repeats", "mean", "size", "leaning", "most_leaning"
)
CLEAR, HELD, RETURNED, CHANGED = range(4)

LARGE = 4.1  # standard deviations
ENTER, MOST = 4.0, 8.0  # scores
YOUNG = 30.0  # labels, before which a model knows no world
LASTING = 200.0  # labels, after which a change is for good
LEAN, LEAN_RATE = 0.8, 0.02  # errors lean while their mean is this share of their mean size
STUCK, MARGIN = 32.0, 4.0  # a run is unheard of past so many labels, plus so many times the longest


@inlined
def is_stuck(state: Record, label: float, age: float) -> bool:
    """Count the label's repeats, and say whether the stream has never had nearly so many."""
    limit = STUCK + MARGIN * state.most_repeats
    if label == state.last:
        state.repeats += 1
    else:
        repeats = min(state.repeats, limit) if age else state.repeats
        state.last, state.repeats, state.most_repeats = label, 0.0, max(state.most_repeats, repeats)
    return state.repeats > limit and age > YOUNG


@inlined
def is_unheard_of(state: Record, holds: bool) -> bool:
    """Count for how long some condition has held, and say whether that is far longer than ever."""
    state.leaning += 1
    is_record = state.leaning > LASTING + MARGIN * state.most_leaning
    if is_record or not holds:
        state.most_leaning, state.leaning = max(state.most_leaning, state.leaning), 0.0
    return is_record


@inlined
def is_biased(state: Record, error: float) -> bool:
    """Among heavy tails, a change may bring no error that is large, but only ones to one side."""
    state.mean += LEAN_RATE * (clip(error, 30.0) - state.mean)
    state.size += LEAN_RATE * (min(abs(error), 30.0) - state.size)
    return is_unheard_of(state, abs(state.mean) >= LEAN * state.size)


@inlined
def review(state: Record, label: float, error: float, age: float) -> int:
    """`error` is the slow model's, in standard deviations, and `age` its labels so far."""
    verdict = hold(state, label, abs(error) > LARGE, age)
    return CHANGED if verdict == CLEAR and is_biased(state, error) else verdict


@inlined
def hold(state: Record, label: float, is_large: bool, age: float) -> int:
    if is_stuck(state, label, age):
        state.score = MOST
    elif age > YOUNG:
        state.score = min(max(state.score + (1 if is_large else -1), 0.0), MOST)
    if not state.length:
        state.length = state.score >= ENTER
        return HELD if state.length else CLEAR
    state.length += not state.repeats  # a stuck sensor says nothing of the world
    if state.score and state.length < min(LASTING, age / 2):
        return HELD
    verdict = CHANGED if state.score else RETURNED
    state.score = state.length = state.leaning = 0.0
    return verdict
