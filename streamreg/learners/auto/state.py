"""All that the kernels work on, as they take it."""

from typing import NamedTuple

from streamreg.compiled import Bools, Flags, Floats, Ints, Records
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layout import Layout
from streamreg.learners.auto.linear import Filters
from streamreg.learners.auto.screen import Screen
from streamreg.learners.auto.summaries import Tokens
from streamreg.learners.common.calibration import Calibration
from streamreg.learners.common.table import Table

# `count` is of the labels learned in this world, which ends with a lasting change of the labels'
# scale; `clock` is of all labels, and `born` its value then.
# The kernel stops when `count` reaches `due`.
STREAM = record_type(
    *("clock", "born", "world", "count", "due", "has_ended", "active"),
    *("mean", "variance", "low", "high", "quick_mean", "quick_size", "long_size"),
    *("together", "apart", "held_variance", "lead", "quick_loss", "long_loss"),
    *("sharpness", "sharpness_evidence", "low_tier", "high_tier", "recent_error", "held_lead"),
    *("window_rows", "recording_from"),
)
RANGE = record_type("low", "high", "overall")  # of the labels, and the scale of the errors
BLOCK = 64  # rows that go through each layer together


class Keys(NamedTuple):
    """By slot."""

    records: Records
    previous: Floats  # the numbers of the last sample
    slopes: Floats  # inputs × a weight


class Base(NamedTuple):
    """The layers below the trees."""

    values: Table
    seasons: Table
    plain: Filters
    recalling: Filters
    moments: Floats  # of each feature, if there are many: count, mean and variance
    wide: Floats  # features × scores' weights
    linear_mix: Floats
    base_mix: Floats
    screen: Screen
    noise: Records
    spread: Floats
    effects: Floats  # of each feature's categories and words: a running mean square


class Forests(NamedTuple):
    """Two forests of oblivious trees, which ask the same question of every row at a level."""

    columns: Ints  # trees × depth
    thresholds: Floats
    leaves: Floats  # (trees · 2^depth) × scores' weights
    fill: Floats  # by column, for a missing value
    about: Floats  # by forest: its number of trees, its unit, and where its scores start from
    gains: Floats  # forests × columns


class Top(NamedTuple):
    """The trees, and what makes the answer."""

    forests: Forests
    mix: Floats
    calibration: Calibration
    seen: Records
    level: float
    inputs: Floats  # the window of samples for the next refit
    outcomes: Floats  # of each: the label, its unit and the base's scores


class Block(NamedTuple):
    """What the base leaves for the top, for each row of a block; and room for one row."""

    said: Floats  # rows × experts × scores
    inputs: Floats  # rows × the trees' columns
    notes: Ints  # the row of `out` that has its notes
    fresh: Bools  # whether those were made just now
    ranges: Records
    active: Ints  # classes, when it was predicted
    beliefs: Floats
    labels: Floats  # as far as they are believed
    counts: Floats
    delays: Floats  # labels since it was predicted
    by_column: Floats
    leaves: Flags  # trees × rows
    tokens: Tokens
    now: Floats  # experts × scores
    doubts: Floats  # experts × scores
    z: Floats
    in_order: Ints
    ones: Floats
    rows: Ints


class Work(NamedTuple):
    family: int
    layout: Layout
    stream: Records
    keys: Keys
    base: Base
    top: Top
    block: Block
