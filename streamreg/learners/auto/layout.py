"""Where everything is: the inputs of each layer, and the notes that a prediction leaves.

Each list has a fixed head and then grows with the features, so widening is padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Ints
from streamreg.learners.base import Feature, Kind
from streamreg.settings import Settings

MOST_LINEAR = 64  # features with a full covariance
# Inputs: how each of the first features has changed, and then the steady filter's recent error on
# the key and on the stream. A number's change is since the key's last sample, and a category's is
# that filter's recent error on its value.
CHANGING = 12
KEY_DRIFT, STREAM_DRIFT, CHANGES = range(CHANGING, CHANGING + 3)

# What a key's labels were. The first UNTIMED need no time, and those up to LEVELS are labels.
HISTORY_NAMES = (
    *("last label", "label 2 back", "label 3 back", "mean of about 6", "mean of about 50"),
    *("a day ago", "a week ago", "usual at this time of day", "of week", "of year"),
    *("usual step at this time of day", "of week ", "of year ", "time since the last label"),
)
LAG1, LAG2, LAG3, FAST, SLOW, UNTIMED = range(6)
DAY_AGO, WEEK_AGO, USUAL = range(UNTIMED, UNTIMED + 3)
SEASONS = 3
LEVELS = STEP = USUAL + SEASONS
SINCE, HISTORY = STEP + SEASONS, STEP + SEASONS + 1

# The experts. The filters are mixed into LINEAR, that and its corrections into BASE, and that and
# the rest into the answer.
PLAIN, SLOW_PLAIN, AGILE, RECALLING, SLOW_RECALLING = range(5)
LINEAR, CAUTIOUS, BOLD, OWN, WIDE = range(5, 10)
BASE, RESIDUAL_FOREST, DIRECT_FOREST, LAST_LEVEL, SLOW_LEVEL, EXPERTS = range(10, 16)

# A row of `out`: the outputs, then these, the history, the changes and the experts. For classes
# the experts are not kept, and each class's probability follows.
CLOCK, UNIT, ROW_NOISE, DOUBT, KEY_ERROR, AGE, RESIDUAL, HELD, TIER, NOTED_HISTORY = range(4, 14)
NOTED_CHANGES = NOTED_HISTORY + HISTORY
NOTED_EXPERTS = NOTED_CHANGES + CHANGES

# The trees' inputs: these; the history; its levels less BASE; the changes; then the features'.
T_BASE, T_RESIDUAL, T_KEY_MEAN, T_KEY, T_HOUR, T_WEEKDAY, T_SEASON, T_CALENDAR = range(8)
CALENDAR = 3  # the hour, the weekday and the month, as categories
T_HISTORY = T_CALENDAR + CALENDAR
T_GAPS = T_HISTORY + HISTORY
T_CHANGES = T_GAPS + LEVELS
T_FEATURES = T_CHANGES + CHANGES
OF_CATEGORY = 3  # inputs: the value's mean label, its share, and its place in the table


class Layout(NamedTuple):
    kinds: Ints  # of each feature
    tree_columns: Ints  # each feature's first, and last the number of all
    changing: Ints  # the features that have a change
    keyed: bool
    timed: bool
    head: int  # the plain filters' inputs before the features': 1, the key's mean, the calendar's
    history: int  # how many of its inputs there are

    @classmethod
    def of(cls, settings: Settings, features: Sequence[Feature]) -> "Layout":
        kinds = np.array([feature.kind for feature in features], np.int64)
        widths = np.where(kinds == Kind.CATEGORY, OF_CATEGORY, kinds != Kind.INTERCEPT)
        columns = T_FEATURES + np.r_[0, np.cumsum(widths)]
        changing = np.flatnonzero(np.isin(kinds, (Kind.NUMBER, Kind.CATEGORY)))[:CHANGING].copy()
        keyed, timed = bool(settings.key), bool(settings.time)
        head = 1 + keyed + CALENDAR * timed
        return cls(kinds, columns, changing, keyed, timed, head, HISTORY if timed else UNTIMED)

    @property
    def plain_width(self) -> int:
        return self.head + min(len(self.kinds) - 1, MOST_LINEAR)

    @property
    def recalling_width(self) -> int:
        """The intercept, the history, the changes, and the rest of the plain inputs."""
        return self.plain_width + self.history + CHANGES
