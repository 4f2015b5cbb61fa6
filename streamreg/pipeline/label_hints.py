"""Whether numeric labels look like something else. Only the user can know, so it is a hint."""

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.data.column import Column, name_of
from streamreg.data.times import IN_UTC
from streamreg.model.model import Model
from streamreg.pipeline.metrics import Scored
from streamreg.targets import Number

_LABELS, _LEAST_LABELS = 200, 30  # that it goes by; at the end of a short stream
_MOST_CODES, _SHOWN = 20, 5
_NEAR_SECONDS, _MODERN_SECONDS = 365 * 86400.0, 1e9


class FirstLabels:
    """Of this process, each with its record's time."""

    def __init__(self) -> None:
        self._pairs, self._is_judged = np.zeros((0, 2)), False

    def add(self, scored: Scored, model: Model) -> None:
        settings = model.settings
        is_said = settings.target_type or settings.target[1:] or settings.horizon
        if (room := _LABELS - len(self._pairs)) and type(model.target) is Number and not is_said:
            self._pairs = np.r_[self._pairs, np.c_[scored.labels[:room, 0], scored.times[:room]]]

    def hint(self, target: str, at_end: bool) -> str | None:
        """Once."""
        if self._is_judged or len(self._pairs) < (_LEAST_LABELS if at_end else _LABELS):
            return None
        (labels, times), self._is_judged = self._pairs.T.copy(), True
        if _are_times(labels, times):
            return (
                f"{target!r} is learned as a number, but looks like a time: add --target-type time"
            )
        values, counts = np.unique(labels, return_counts=True)
        if not _are_codes(values, counts):
            return None
        shown = ", ".join(str(name_of(value)) for value in values[:_SHOWN].tolist())
        return (
            f"{target!r} is learned as a number, but has had only {len(values)} values"
            f" ({shown}{', …' * (len(values) > _SHOWN)}): if they name classes, add --target-type"
            " classes"
        )


def _are_times(labels: Floats, times: Floats) -> bool:
    is_near = np.abs(IN_UTC.read(Column.of_numbers(labels)) - times) < _NEAR_SECONDS
    return bool(np.mean(is_near & (times > _MODERN_SECONDS)) > 0.5)


def _are_codes(values: Floats, counts: Ints) -> bool:
    """A few whole numbers that recur. Counts would be consecutive, and thin out towards the top."""
    if not 1 < len(values) <= min(_MOST_CODES, counts.sum() / 10) or (values % 1).any():
        return False
    is_spaced = values[-1] - values[0] > 2 * len(values) and np.median(counts) > 1
    return bool(is_spaced or (len(values) > 2 and counts[-1] > counts.mean() / 4))
