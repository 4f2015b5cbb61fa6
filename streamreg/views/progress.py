"""What is remembered of one task's reports: its scores over time, and some of its samples."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from streamreg.pipeline.latest import SERIES
from streamreg.views.downsampling import DownsampledSeries
from streamreg.views.outputs import Summary

Confusions = Mapping[tuple[str, str], int]  # samples, by label and predicted class

KEPT, WORDS = 4000, 2000
_REVISIONS, _DATING = 4, 9


class Sample(NamedTuple):
    """A scored prediction of the first target. The names are those of `Latest.take`."""

    sample: float | None = None
    outcome: float | None = None
    input_1: float | None = None
    input_2: float | None = None
    mean: float | None = None
    lower: float | None = None
    upper: float | None = None
    probability: float | None = None
    predicted_class: float | None = None
    baseline: float | None = None
    time: float | None = None
    utc_offset: float | None = None
    key_hash: int | None = None
    record: Mapping[str, Any] | None = None  # without its key, label and free text


GAP = Sample()  # in a series, for samples that were not reported


def column(samples: Sequence[Sample], name: str) -> np.ndarray:
    """With NaN for what is absent."""
    return np.array([getattr(sample, name) for sample in samples], float)


class ProgressHistory:
    """Each summary gains its samples' `event_time`, and keeps any `time` that it is given."""

    def __init__(self) -> None:
        # A rebuild brings other totals, so no stretch may span two revisions.
        self.by_revision: dict[int, DownsampledSeries[Summary]] = {}
        self.samples, self.series = deque[Sample](maxlen=KEPT), deque[Sample](maxlen=SERIES)
        self.examples = deque[Sample](maxlen=KEPT)  # those that have their record
        self.words = Counter[tuple[str, str]]()  # by field and word
        self.reliability: list[list[float]] = []
        self.confusions: Confusions = {}
        self.revision, self._event_time = 0, None

    @property
    def summaries(self) -> list[Summary]:
        return self.by_revision[self.revision].items if self.by_revision else []

    def add(self, progress: Summary) -> None:
        summary = dict(progress)
        samples, series = _samples(columns := summary.pop("samples", {})), summary.pop("series", {})
        del summary["fields"]
        if "samples" in progress:  # a last summary has no plots, and the target's type may change
            self.reliability = summary.pop("reliability", [])
            self.confusions = {(a, b): int(n) for a, b, n in summary.pop("confusions", ())}
        if (revision := summary.get("revision", 0)) not in self.by_revision:
            self._begin(revision)
        # The median, since one record may be dated 2099.
        if times := [one.time for one in samples[-_DATING:] if one.time is not None]:
            self._event_time = median(times)  # type: ignore[assignment]
        self.by_revision[revision].add(summary | {"event_time": self._event_time})
        self.samples.extend(samples)
        self.examples.extend(one for one in samples if one.record is not None)
        self._extend_series(_samples(series) or samples)
        self.words.update((f, word) for f, own in columns.get("words", {}).items() for word in own)
        if len(self.words) > 2 * WORDS:
            self.words = Counter(dict(self.words.most_common(WORDS)))

    def replace_series(self, columns: Mapping[str, np.ndarray]) -> None:
        """By one that is whole, if there is any."""
        if columns:
            self.series.clear()
            self._extend_series(_samples({n: _listed(c) for n, c in columns.items()}))

    def _begin(self, revision: int) -> None:
        earlier = [pair for pair in self.by_revision.items() if pair[0] < revision]
        self.by_revision, self.revision = dict(earlier[1 - _REVISIONS :]), revision
        self.by_revision[revision] = DownsampledSeries(lambda summary: summary["learned"])
        self.examples.clear()  # they show what the latest model has learned

    def _extend_series(self, samples: Sequence[Sample]) -> None:
        if samples and self.series and samples[0].sample != (self.series[-1].sample or 0) + 1:
            self.series.append(GAP)
        self.series.extend(samples)


def _listed(values: np.ndarray) -> list[Any]:
    """As JSON would give them."""
    return [value if value == value else None for value in values.tolist()]


def _samples(columns: Mapping[str, Any]) -> list[Sample]:
    """Only the last few have their records."""
    absent, records = [None] * len(columns.get("sample", ())), columns.get("records", [])
    named = {**columns, "record": [*absent[len(records) :], *map(dict, records)]}
    named["predicted_class"] = columns.get("class", absent)
    return list(map(Sample, *(named.get(name, absent) for name in Sample._fields)))
