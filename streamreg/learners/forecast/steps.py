"""A series' step, found from the gaps between its labels, and the calendar's seasons for it.

Times are local, so a daily pattern stays in place when the clocks change. A month counts as its
mean length: no date is further than a few days from where that puts it.
"""

import numpy as np

from streamreg.compiled import Record, inlined, kernel
from streamreg.compiled.records import record_type

MINUTE, HOUR, DAY, WEEK = 60.0, 3600.0, 86400.0, 604800.0
MONTH = 365.2425 * DAY / 12
ROUND = np.r_[
    [1, 2, 5, 10, 15, 20, 30],
    MINUTE * np.array([1, 2, 5, 10, 15, 20, 30]),
    HOUR * np.array([1, 2, 3, 4, 6, 8, 12]),
    DAY * np.array([1, 2, 7, 14, 28]),
    MONTH * np.array([1, 2, 3, 4, 6, 12]),
]
NEARLY, ALIKE = 0.045, 0.2  # shares by which a step may differ from a round one, and a gap from it
MOST_SUPPORT = 16.0

# The support is a count of the gaps that fit the step. A rival is another gap, seen in a run.
SPACING = record_type("step", "mean_gap", "gaps", "support", "rival", "run")


@kernel
def observe_gap(spacing: Record, gap: float) -> bool:
    """Says whether the step has become another.

    Labels go missing more often than they come between steps, so a longer step needs more proof.
    """
    if abs(gap - spacing.step) <= ALIKE * spacing.step:
        spacing.gaps, spacing.run = spacing.gaps + 1, 0.0
        spacing.support = min(spacing.support + 1, MOST_SUPPORT)
        spacing.mean_gap += (gap - spacing.mean_gap) / spacing.gaps
        spacing.step = _rounded(spacing.mean_gap)
        return False
    is_again = abs(gap - spacing.rival) <= ALIKE * spacing.rival
    spacing.rival, spacing.run = gap, 1 + spacing.run * is_again
    needed = spacing.support / 4 if gap < spacing.step else max(spacing.support, 2.0)
    if spacing.step and spacing.run <= max(needed, 1.0 * (spacing.support > 1)):
        return False
    spacing.step, spacing.mean_gap = _rounded(gap), gap
    spacing.gaps = spacing.support = 1.0
    spacing.run = 0.0
    return True


@inlined
def _rounded(gap: float) -> float:
    step, least = gap, NEARLY
    for each in ROUND:
        if abs(gap / each - 1) < least:
            step, least = each, abs(gap / each - 1)
    return step


@inlined
def calendar_seasons(step: float) -> tuple[int, int]:
    """In steps: the two shortest of the day, the week and the year that it can show, or 0."""
    first = second = 0
    for season in (DAY, WEEK, 52 * WEEK if step < 0.9 * MONTH else 12 * MONTH):
        length = int(min(season / step + 0.5, 1e9))
        if length > 1 and not second:
            first, second = (first, length) if first else (length, 0)
    return first, second
