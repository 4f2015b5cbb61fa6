"""A join as parts of a state, so that a checkpoint and a restart hold few records at a time.

waiting            the counts, the clock, and the ids that have left
waiting/N          the entries that came in the N-th stretch of ticks, and still wait
waiting/N.records  their cells and predictions, and perhaps those of some that have left
waiting/seen.N     for a table's changes, the N-th filter of the rows that it has had
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Ints
from streamreg.compiled.struct import within
from streamreg.features.block import Block
from streamreg.features.changes import CHANGE
from streamreg.learners.base import LEARN
from streamreg.model.samples import Samples
from streamreg.pipeline.join.index import ENTRY, LABEL, REMEMBERED
from streamreg.pipeline.join.join import PIECE, Join
from streamreg.pipeline.join.rows import Rows
from streamreg.state import serialization
from streamreg.state.serialization import Store

PART = "waiting"
_OF_AN_ENTRY = "id", "tick", "record", "stamp", "holds", "label_code"


class _Written(NamedTuple):
    """What a segment's part of records holds."""

    count: int  # type: ignore[assignment]
    last_tick: int
    out_width: int
    reissues: int


class Segments:
    def __init__(self, join: Join, store: Store, restore: bool) -> None:
        """The join is empty. Any that the store has is restored to it, or else will be replaced."""
        self._join, self._store = join, store
        header, arrays = serialization.unpack(store[PART]) if PART in store else ({}, {})
        self._written: dict[int, _Written | None] = dict.fromkeys(header.get("segments", ()))
        self._filters = header.get("filters", 0)  # that the store has
        if header and restore:
            join.index.load(arrays)
            if of_rows := within(arrays, "rows"):
                join.rows = Rows(join.index)
                join.rows.restore(of_rows)
                for number in range(self._filters):
                    bits = serialization.unpack(store[_filter_name(number)])[1]["bits"]
                    join.rows.seen.filters[number] = bits
            join.index.reserve(header["size"] + 1, 0)
            for number in header["segments"]:
                self._restore(number)
        self._saved_ticks = join.index.ticks

    @property
    def unsaved_record_bytes(self) -> int:
        """About, of the records that have begun to wait since the last checkpoint."""
        index = self._join.index
        new = min(index.ticks - self._saved_ticks, index.size)
        return 8 * index.spooled_words * new // max(index.size, 1)

    @property
    def unsaved_bytes(self) -> int:
        index = self._join.index
        departed = index.state()
        rest = departed["departed"].nbytes + departed["departed_labels"].nbytes
        if rows := self._join.rows:
            rest += CHANGE.itemsize * (len(departed["departed"]) + index.size)
            rest += int(rows.seen.unsaved.sum()) * rows.seen.filters[0].nbytes
        return self.unsaved_record_bytes + 8 * (len(_OF_AN_ENTRY) + 1) * index.size + rest

    def save(self, incremental: bool) -> list[str]:
        """Bring the store up to date, and name the parts that have changed or gone.

        If it is `incremental`, records that have left stay until they are half of their segment.
        """
        index, store, changed = self._join.index, self._store, [PART]
        waiting = index.in_order()
        numbers = index.entries["tick"][waiting] // PIECE
        cuts = [*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(waiting)]
        segments = {int(numbers[start]): waiting[start:stop] for start, stop in pairwise(cuts)}
        for number in self._written.keys() - segments.keys():
            del self._written[number]
            changed += [name for name in _names(number) if store.pop(name, None)]
        for number, entries in segments.items():
            changed += self._save(number, entries, incremental)
        changed += self._save_filters()
        header, arrays = {"size": index.size, "segments": list(segments)}, index.state()
        if rows := self._join.rows:
            header["filters"] = self._filters
            arrays |= {f"rows.{name}": array for name, array in rows.state().items()}
        store[PART], self._saved_ticks = serialization.pack(header, arrays), index.ticks
        return changed

    def _save_filters(self) -> list[str]:
        seen = self._join.rows and self._join.rows.seen
        before, self._filters = self._filters, seen.in_use() if seen else 0
        changed = [_filter_name(number) for number in range(self._filters, before)]
        for name in changed:
            del self._store[name]
        if seen:
            for number in np.flatnonzero(seen.unsaved[: self._filters]).tolist():
                changed.append(name := _filter_name(number))
                self._store[name] = serialization.pack({}, {"bits": seen.filters[number]})
            seen.unsaved[:] = False
        return changed

    def _save(self, number: int, entries: Ints, incremental: bool) -> list[str]:
        join, (of_entries, of_records), changed = self._join, _names(number), []
        chosen = join.index.entries[entries]
        arrays = {name: chosen[name] for name in _OF_AN_ENTRY}
        if join.rows:
            arrays["changes"] = join.index.changes[REMEMBERED + entries].view(np.int64)
        part = serialization.pack({}, arrays | {"labels": join.index.labels[entries]})
        if part != self._store.get(of_entries):
            self._store[of_entries], changed = part, [of_entries]
        ticks = chosen["tick"][has_record := chosen["holds"] != LABEL]
        now = _Written(len(ticks), int(ticks.max(initial=-1)), join.out_width, join.reissues)
        then = self._written.get(number)
        is_near = then and now.last_tick <= then.last_tick and 2 * now.count >= then.count
        if now != then and not (incremental and then and is_near and now.reissues == then.reissues):
            samples = join.fetch(entries[has_record])
            samples.block.heads["label_code"] = 0  # its entry has the latest
            texts, arrays = samples.block.saved()
            arrays |= {"ticks": ticks, "out": samples.out, "baseline": samples.baseline}
            self._store[of_records] = serialization.pack({"texts": texts}, arrays)
            self._written[number] = now
            changed.append(of_records)
        return changed

    def _restore(self, number: int) -> None:
        join, (of_entries, of_records) = self._join, _names(number)
        arrays = serialization.unpack(self._store[of_entries])[1]
        entries, first = np.zeros(len(arrays["id"]), ENTRY), join.index.used
        for name in _OF_AN_ENTRY:
            entries[name] = arrays[name]
        join.index.append(entries, arrays["labels"])
        if join.rows:
            join.index.changes[REMEMBERED + first :][: len(entries)] = arrays["changes"].view(
                CHANGE
            )
        header, arrays = serialization.unpack(self._store[of_records])
        ticks, out, has_record = arrays["ticks"], arrays["out"], entries["holds"] != LABEL
        rows = np.searchsorted(ticks, entries["tick"][has_record])
        samples = Samples.of(Block.restored(header["texts"], arrays)[rows], LEARN, 0)
        samples = samples._replace(out=out[rows], baseline=arrays["baseline"][rows])
        join.hold(first + np.flatnonzero(has_record), samples)
        last = int(ticks.max(initial=-1))
        self._written[number] = _Written(len(ticks), last, out.shape[1], join.reissues)


def _filter_name(number: int) -> str:
    return f"{PART}/seen.{number}"


def _names(number: int) -> tuple[str, str]:
    return f"{PART}/{number}", f"{PART}/{number}.records"
