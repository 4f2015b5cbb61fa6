"""What a prediction that waited for its label can still teach."""

from streamreg.compiled import Flags, Floats, Ints, inlined, kernel
from streamreg.learners.base import LEARN, PREDICT, Events


@kernel
def mark_forecasts(events: Events, clocks: Floats, slots: Ints, forecasts: Flags) -> None:
    """Which events need a forecast, to be left in `out[i]`.

    `clocks` count the labels, and the last column of `out` keeps that count for each prediction.

    Experts earn their weight by what they said in time. But a prediction that is older than most
    of what the model has learned says nothing of today's experts, so it is made again.
    """
    for i in range(len(slots)):
        clock, issued = clocks[slots[i]], events.out[events.origins[i]]
        if events.flags[i] & PREDICT:
            issued[-1] = clock
        forecasts[i] = events.flags[i] & PREDICT or clock > 2 * issued[-1]
        clocks[slots[i]] += events.flags[i] & LEARN != 0


@inlined
def notes_of(events: Events, forecasts: Flags, i: int) -> int:
    """The row of `out` that has the event's forecast."""
    return i if forecasts[i] else events.origins[i]
