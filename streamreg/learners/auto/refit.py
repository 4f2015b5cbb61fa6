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

from streamreg.compiled import Floats, Record
from streamreg.compiled.records import record_type
from streamreg.compiled.threads import in_background
from streamreg.learners.auto import boosting
from streamreg.learners.auto import layout as at
from streamreg.learners.auto.likelihood import GAUSSIAN, LOGISTIC, SOFTMAX, WILDEST
from streamreg.learners.auto.state import Forests

# The counts at which the next fit starts, and at which the one under way is adopted (or 0); that
# one's rows, columns and scores; and the count at which the present trees were adopted.
SCHEDULE = record_type("start", "adoption", "rows", "columns", "scores", "adopted")

# The waits for the next fit and for adoption are shares of the count. They grow with it, as fits
# get slower and matter less.
FIRST_FIT, GROWTH, LAG, AGEING = 60, 0.25, 0.02, 4e-6
MOST_ROWS, MOST_CELLS = 65_536, 1 << 22
LONGEST_WAIT, LONGEST_IDLE_WAIT = 16, 64  # in windows: while trees earn a share, and while not
REVIEW = 4096  # labels between looks at whether they do, and at drift
LEAST_SHARE, DRIFT = 0.03, 1.5
EVIDENCE = 3.5  # standard errors, for a column of history to be of use


def window_rows(columns: int) -> int:
    return min(MOST_ROWS, MOST_CELLS // columns)


def wait_after(count: float, window: int, is_idle: bool) -> float:
    if is_idle:
        return min(3 * count, LONGEST_IDLE_WAIT * window)
    return math.ceil(min((GROWTH + 2 * AGEING * count) * count, LONGEST_WAIT * window))


def lag_at(count: float, window: int) -> float:
    return math.ceil(min((LAG + AGEING * count) * count, window))


def has_drifted(stream: Record) -> bool:
    return bool(stream["quick_loss"] > DRIFT * stream["long_loss"])


def no_forests(scores: int) -> Forests:
    columns, leaves = np.zeros((0, 1), np.int64), np.zeros((0, 2 * scores))
    return Forests(
        columns, np.zeros((0, 1)), leaves, np.zeros(0), np.zeros((2, 3)), np.zeros((2, 0))
    )


class Fit:
    """Under way on a thread. Whoever has to wait for it fits its second forest meanwhile."""

    def __init__(self, family: int, inputs: Floats, outcomes: Floats) -> None:
        spare = self._spare = SimpleQueue[Callable[[], object] | None]()
        self.future = in_background(partial(fit_forests, family, inputs, outcomes, spare.put))
        self.future.add_done_callback(lambda _: spare.put(None))

    def result(self) -> Forests:
        while work := self._spare.get():
            work()
        return self.future.result()


def fit_forests(
    family: int, inputs: Floats, outcomes: Floats, offer: Callable[[Callable[[], object]], object]
) -> Forests:
    """One forest on what the base gets wrong, and one on the label, which is offered to others."""
    order = np.random.RandomState(len(inputs)).permutation(len(inputs))
    inputs, labels, units, base = inputs[order], *outcomes[order, :2].T.copy(), outcomes[order, 2:]
    binned, start, unit = boosting.bin_columns(inputs), 0.0, 1.0
    usable = np.ones(inputs.shape[1], bool)
    if not _is_ordered(inputs, labels):
        usable[at.T_HISTORY : at.T_GAPS] = usable[at.T_CHANGES : at.T_FEATURES] = False
        usable[at.T_RESIDUAL], usable[at.T_GAPS : at.T_CHANGES] = False, family == SOFTMAX
    direct = usable.copy()
    direct[[at.T_RESIDUAL, *range(at.T_GAPS, at.T_CHANGES)]] = False
    direct[at.T_BASE] = False
    residuals = labels
    if family == GAUSSIAN:
        residuals = np.clip((labels - base[:, 0]) / units, -WILDEST, WILDEST)
        start, unit = labels.mean(), labels.std() or 1.0
        labels, base = (labels - start) / unit, np.zeros_like(base)
    elif family == LOGISTIC:
        start = math.log((labels.sum() + 1) / (len(labels) - labels.sum() + 1))
    first = np.full_like(base, start if family == LOGISTIC else 0.0)
    offer(
        second := _once(
            partial(boosting.fit, binned, np.flatnonzero(direct), family, labels, first)
        )
    )
    on_base = boosting.fit(binned, np.flatnonzero(usable), family, residuals, base.copy())
    on_label = second()
    # A leaf learns in units of its forest's own errors.
    noise = math.sqrt(max(on_label.loss, 1e-12)) if family == GAUSSIAN else 1.0
    values = np.concatenate([on_base.values, on_label.values / noise]).reshape(-1, base.shape[1])
    spread = np.sqrt(np.mean(units**2))
    return Forests(
        np.concatenate([on_base.columns, on_label.columns]),
        np.concatenate([on_base.thresholds, on_label.thresholds]),
        np.stack([values, np.zeros_like(values)], axis=2).reshape(len(values), 2 * base.shape[1]),
        binned.fill,
        np.array([[len(on_base.columns), 1, 0], [len(on_label.columns), unit * noise, start]]),
        np.array([on_base.gains * spread**2, on_label.gains * unit**2]),
    )


def _once(work: Callable[[], boosting.Forest]) -> Callable[[], boosting.Forest]:
    """The first thread to call it does the work, and any other waits for that result."""
    lock, cached = threading.Lock(), cache(work)

    def result() -> boosting.Forest:
        with lock:
            return cached()

    return result


def _is_ordered(inputs: Floats, labels: Floats) -> bool:
    """Whether any column of the history goes with the label."""
    for column in inputs[:, at.T_HISTORY : at.T_HISTORY + at.LEVELS].T:
        known = ~np.isnan(column)
        if np.count_nonzero(known) > 2:
            a, b = (values[known] - values[known].mean() for values in (column, labels))
            a, b = a / (np.abs(a).max() or 1), b / (np.abs(b).max() or 1)
            if (a * b).sum() ** 2 > EVIDENCE**2 * (a * a * b * b).sum():
                return True
    return False
