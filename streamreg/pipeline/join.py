"""From records to samples: at once, or through a buffer where labels come later."""

from collections.abc import Callable

import numpy as np

from streamreg.compiled import Bools, Floats
from streamreg.features import values
from streamreg.features.schema import BAD_FEATURES, HAS_TARGET, UNUSABLE, Records
from streamreg.features.values import Heads, Values
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline import join_buffer as b
from streamreg.pipeline import join_rules
from streamreg.pipeline.samples import Samples
from streamreg.settings import Runtime, Settings
from streamreg.state import serialization

PART = "waiting"
_SPARE_ENTRIES, _SPARE_CELLS, _SPARE_SPELLINGS = 1024, 1 << 16, 1 << 17

# Predictions and the baseline's, as they stand once the learner or the target's type has changed.
Reissue = Callable[[Floats, Floats], tuple[Floats, Floats]]


def at_once(records: Records, run: slice, out_width: int) -> tuple[Samples, Bools]:
    """Each usable record of the run as a sample, and which records are not."""
    rejected = records.status[run] & (UNUSABLE | BAD_FEATURES) != 0
    rows = np.flatnonzero(~rejected) + run.start
    taken = rows if rejected.any() else run
    flags = np.where(records.status[taken] & HAS_TARGET, PREDICT | LEARN, PREDICT)
    samples = Samples.of(
        records.values, records.heads[taken], flags, records.labels[taken], out_width
    )
    return samples._replace(rows=rows), rejected


class Join:
    """For `--id` and `--delay`. Waiting records' cells lie in one array, compacted when full."""

    def __init__(self, settings: Settings, out_width: int, saved: bytes | None) -> None:
        self.settings = settings
        held, self._values = b.nothing(len(settings.target), out_width), Values.empty()
        if saved:
            header, held = serialization.unpack(saved)
            held["heads"], self._values = values.restored(header["texts"], held)
        self._buffer = b.holding(held, len(held["entries"]) + _SPARE_ENTRIES)
        self._cells, self._spellings = len(self._values.codes), self._values.spellings.size
        self._tick_before = 0
        self.widen(out_width)

    @property
    def size(self) -> int:
        return self._register(b.SIZE)

    @property
    def has_late_labels(self) -> bool:
        return bool(self._register(b.TOO_LATE))

    @property
    def saved_bytes(self) -> int:
        entries = sum(getattr(self._buffer, name)[0].nbytes for name in b.BY_ENTRY) * self.size
        cells = 16 * self._waiting_cells if self.size else 0
        return entries + cells + 40 * min(self._register(b.DEPARTURES), b.REMEMBERED)

    def counts(self) -> dict[str, int]:
        counts = dict(zip(b.COUNTED, self._buffer.registers[b.COUNTS :].tolist(), strict=True))
        labels = int(np.count_nonzero(self._buffer.entries[:, b.HOLDS] == b.LABEL))
        return {"waiting": self.size - labels, **counts, "labels_waiting": labels}

    def waiting_records(self) -> list[int]:
        """Their numbers in the stream."""
        return self._buffer.heads["record"][self._buffer.entries[:, b.HOLDS] != b.NOTHING].tolist()

    def pair(self, records: Records, run: slice, runtime: Runtime) -> tuple[Samples, Bools]:
        """As `at_once`. Call `keep_predictions` once the samples have been run."""
        settings, size, most = self.settings, run.stop - run.start, runtime.value("max_waiting")
        self._reserve(min(self.size + size, max(most + 2, self.size + 1)) + 1, most)
        heads = self._receive(records.heads[run], records.values)
        incoming = records.status[run], records.ids[run], heads, records.labels[run]
        by_time = settings.delay_seconds or settings.label_on_expiry is not None
        count = 2 * size + self.size if by_time else 2 * size if settings.delay else size
        samples = Samples.blank(self._values, count, len(settings.target), self._out_width)
        rejected, self._tick_before = np.zeros(size, bool), self._register(b.TICKS)
        outgoing = self._buffer, most, samples[1:-1], rejected
        if settings.delay:
            made = join_rules.delayed(
                incoming, (settings.delay_rows, settings.delay_seconds), *outgoing
            )
        elif settings.label_on_expiry is not None:
            made = join_rules.until_expiry(incoming, runtime.horizon(settings), *outgoing)
        else:
            cells, are_rows = self._values.codes, settings.envelope == "debezium"
            made = join_rules.by_id(incoming, cells, are_rows, runtime.horizon(settings), *outgoing)
        samples.rows[:made] += run.start
        return samples.span(0, made), rejected

    def keep_predictions(self, samples: Samples) -> None:
        join_rules.keep_predictions(self._buffer, samples.out, samples.baseline, self._tick_before)

    def widen(self, out_width: int) -> None:
        """For a model whose predictions have grown, by a new class."""
        if lacking := out_width - self._out_width:
            issued = np.pad(self._buffer.issued, ((0, 0), (0, lacking)))
            self._buffer = self._buffer._replace(issued=issued)

    def reissue(self, reissue: Reissue) -> None:
        held = b.contents(self._buffer)
        held["issued"], held["baseline"] = reissue(held["issued"], held["baseline"])
        self._buffer = b.holding(held, len(self._buffer.entries))

    def release(self) -> Samples:
        """Every label that `--delay` still holds."""
        held = b.contents(self._buffer)
        samples = Samples.of(self._values, held["heads"], LEARN, held["labels"], self._out_width)
        samples.out[:], samples.baseline[:] = held["issued"], held["baseline"]
        self._buffer = b.holding(
            held | {name: held[name][:0] for name in b.BY_ENTRY}, _SPARE_ENTRIES
        )
        return samples

    def pack(self) -> bytes:
        held = b.contents(self._buffer)
        texts, arrays = values.saved(held["heads"], self._values)
        return serialization.pack({"texts": texts}, held | arrays)

    @property
    def _out_width(self) -> int:
        return self._buffer.issued.shape[1]

    @property
    def _waiting_cells(self) -> int:
        """About: as if each entry were like the newest."""
        newest = self._buffer.heads[self._register(b.NEWEST)]
        return self.size * int(newest["last"] - newest["first"])

    def _register(self, place: int) -> int:
        return int(self._buffer.registers[place])

    def _reserve(self, entries: int, most: int) -> None:
        if entries > (capacity := len(self._buffer.entries)):
            capacity = max(entries, min(2 * capacity, most + 3))
            self._buffer = b.holding(b.contents(self._buffer), capacity)

    def _receive(self, heads: Heads, incoming: Values) -> Heads:
        """Put a batch's cells after those that wait, and point its heads there."""
        size = len(incoming.codes)
        is_full = self._cells + size > len(self._values.codes)
        if is_full or self._values.spellings.size > 2 * self._spellings + _SPARE_SPELLINGS:
            taken = np.flatnonzero(self._buffer.entries[:, b.HOLDS])
            kept = self._buffer.heads[taken]
            self._cells = int((kept["last"] - kept["first"]).sum())
            room = max(self._cells // 2, 4 * size, _SPARE_CELLS)
            self._buffer.heads[taken], self._values = self._values.take(kept, room)
            self._spellings = self._values.spellings.size
        start, self._cells = self._cells, self._cells + size
        self._values.codes[start : self._cells] = incoming.codes
        self._values.numbers[start : self._cells] = incoming.numbers
        self._values.spellings.extend(incoming.spellings)
        return values.shifted(heads, start)
