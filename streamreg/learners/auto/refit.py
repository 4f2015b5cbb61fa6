"""When the trees are fitted again, and on what.

A fit starts at one count of labels, from the window as it is then, and runs on a thread. It is
adopted at a later count that is fixed in advance. So no result depends on how long it took, and
after a restart in between it is simply fitted again.
"""

import math
import threading
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, Struct
from streamreg.compiled.threads import in_background
from streamreg.learners.auto import boosting
from streamreg.learners.auto.binning import bin_columns
from streamreg.learners.auto.layers.history import LEVELS
from streamreg.learners.auto.layers.tree_inputs import head_columns
from streamreg.learners.auto.likelihood import WILDEST, Likelihood

# The waits for the next fit and for adoption are shares of the count. They grow with it, as fits
# get slower and matter less.
FIRST_FIT, GROWTH, LAG, AGEING = 60, 0.25, 0.02, 4e-6
MOST_ROWS, MOST_CELLS, MOST_SCORES = 65_536, 1 << 22, 1 << 20  # a fit holds each score ten times
LONGEST_WAIT = 16  # in windows
EVIDENCE = 3.5  # standard errors, for a column of history to be of use


class Schedule(Struct):
    """Its times are counts of labels."""

    due: Saved[float]  # the next at which there is anything to do
    start: Saved[float]  # of the next fit
    recording_from: Saved[float]
    adoption: Saved[float]  # of the fit that is under way, or 0
    rows: Saved[int]  # the shape of that one's window
    columns: Saved[int]
    scores: Saved[int]
    has_label: Saved[bool] = True  # whether it includes a forest on the label

    def __init__(self, columns: int, scores: int) -> None:
        self.window = min(MOST_ROWS, MOST_CELLS // columns, MOST_SCORES // scores)
        self.start = FIRST_FIT
        self.plan()

    def plan(self, is_asleep: bool = False) -> None:
        """The fit for a trial takes fewer rows, since a window is most of a state."""
        self.due = min(self.start, self.adoption or math.inf)
        self.recording_from = self.start - self.window // (4 if is_asleep else 1)

    def put_off(self, count: float) -> None:
        """The next fit, by as long again, unless it is already a window away."""
        self.start += (self.start - count) * (self.start - count < self.window)

    def begin_fit(self, count: float, shape: tuple[int, ...], scores: int) -> None:
        (self.rows, self.columns), self.scores = shape, scores
        self.adoption = count + math.ceil(min((LAG + AGEING * count) * count, self.window))
        wait = min((GROWTH + 2 * AGEING * count) * count, LONGEST_WAIT * self.window)
        self.start = count + math.ceil(wait)


class Forests(Struct):
    """Two forests of oblivious trees, which ask the same question of every row at a level."""

    columns: Saved[Ints]  # trees × depth
    thresholds: Saved[Floats]
    leaves: Saved[Floats]  # (trees · 2^depth) × scores' weights
    fill: Saved[Floats]  # by column, for a missing value
    gains: Saved[Floats]  # forests × columns
    on_base: Saved[int]  # so many of the trees. The rest are on the label,
    unit: Saved[float]  # in this unit
    start: Saved[float]  # and from this score
    saved: float  # the share of the base's loss that the first took away, when it was fitted

    def __init__(self, scores: int) -> None:
        """With no trees."""
        self.columns, self.thresholds = np.zeros((0, 1), np.int64), np.zeros((0, 1))
        self.leaves, self.fill, self.gains = (
            np.zeros((0, 2 * scores)),
            np.zeros(0),
            np.zeros((2, 0)),
        )

    def drop_label(self) -> None:
        self.columns, self.thresholds = (
            self.columns[: self.on_base],
            self.thresholds[: self.on_base],
        )
        self.leaves, self.gains[1] = self.leaves[: self.on_base << self.columns.shape[1]], 0.0


class Fit:
    """Under way on a thread. Whoever has to wait for it fits its second forest meanwhile."""

    def __init__(
        self, likelihood: Likelihood, window: tuple[Floats, Floats], has_label: bool
    ) -> None:
        spare = self._spare = SimpleQueue[Callable[[], object] | None]()
        self.future = in_background(partial(fit_forests, likelihood, *window, has_label, spare.put))
        self.future.add_done_callback(lambda _: spare.put(None))

    def result(self) -> Forests:
        while work := self._spare.get():
            work()
        return self.future.result()


def fit_forests(
    likelihood: Likelihood,
    inputs: Floats,
    outcomes: Floats,
    has_label: bool,
    offer: Callable[[Callable[[], object]], object],
) -> Forests:
    """One forest on what the base gets wrong, and one on the label, which is offered to others."""
    order = np.random.RandomState(len(inputs)).permutation(len(inputs))
    labels, units, weights, base = *outcomes[order, :3].T.copy(), outcomes[order, 3:]
    binned, start, unit = bin_columns(inputs, order), 0.0, 1.0
    usable = np.ones(inputs.shape[1], bool)
    if not _is_ordered(inputs, outcomes[:, 0]):
        usable[head_columns("history", "changes", "residual")] = False
        usable[head_columns("gaps")] = likelihood.has_classes
    direct = usable & has_label
    direct[head_columns("base", "residual", "gaps")] = False
    residuals, first = labels, np.zeros_like(base)
    if likelihood.is_number:
        residuals = np.clip((labels - base[:, 0]) / units, -WILDEST, WILDEST)
        start, unit = labels.mean(), labels.std() or 1.0
        labels, base = (labels - start) / unit, np.zeros_like(base)
    elif not likelihood.has_classes:
        first[:] = start = math.log((labels.sum() + 1) / (len(labels) - labels.sum() + 1))
    fit = partial(boosting.fit, binned, likelihood, weights)
    second = _once(partial(fit, np.flatnonzero(direct), labels, first))
    offer(second)
    on_base = fit(np.flatnonzero(usable), residuals, base.copy())
    on_label = second()
    # A leaf learns in units of its forest's own errors.
    noise = math.sqrt(max(on_label.loss, 1e-12)) if likelihood.is_number else 1.0
    values = np.concatenate([on_base.values, on_label.values / noise]).reshape(-1, base.shape[1])
    spread, forests = np.sqrt(np.mean(units**2)), Forests(base.shape[1])
    forests.columns = np.concatenate([on_base.columns, on_label.columns])
    forests.thresholds = np.concatenate([on_base.thresholds, on_label.thresholds])
    forests.leaves = np.zeros((len(values), 2 * base.shape[1]))
    forests.leaves[:, ::2], forests.fill = values, binned.stand_ins
    forests.gains = np.array([on_base.gains * spread**2, on_label.gains * unit**2])
    forests.on_base, forests.unit, forests.start = len(on_base.columns), unit * noise, start
    forests.saved = on_base.saved
    return forests


def _once(work: Callable[[], boosting.Forest]) -> Callable[[], boosting.Forest]:
    """The first thread to call it does the work, and any other waits for that result."""
    lock, cached = threading.Lock(), cache(work)

    def result() -> boosting.Forest:
        with lock:
            return cached()

    return result


def _is_ordered(inputs: Floats, labels: Floats) -> bool:
    """Whether any column of the history goes with the label."""
    for column in inputs[:, head_columns("history")[:LEVELS]].T:
        known = ~np.isnan(column)
        if np.count_nonzero(known) > 2:
            a, b = (values[known] - values[known].mean() for values in (column, labels))
            a, b = a / (np.abs(a).max() or 1), b / (np.abs(b).max() or 1)
            if (a * b).sum() ** 2 > EVIDENCE**2 * (a * a * b * b).sum():
                return True
    return False
