"""Kernels that turn a run of records into samples, pairing each label with its features.

docs/labels.md gives the rules of `by_id`, case by case.
"""

import math

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Bools, Flags, Floats, Ints, Records, Struct, inlined, kernel
from streamreg.compiled.vectors import copy
from streamreg.features.block import UNKEYED, Block
from streamreg.features.intake import (
    BAD_FEATURES,
    CORRECTS,
    HAS_FEATURES,
    HAS_TARGET,
    REPEATS,
    SKIPPED,
    UNUSABLE,
)
from streamreg.learners.base import AGAIN, LEARN, PREDICT
from streamreg.pipeline.join.index import (
    BOTH,
    FEATURES,
    LABEL,
    NONE,
    NOTHING,
    PAIRED,
    REMEMBERED,
    UNLABELLED,
    WHOLE,
    YEAR,
    Index,
)
from streamreg.targets.labels import CLASS_SHIFT

# A sample: the record that brought it about, and the sample that holds its prediction. If it has
# `words` in the spool, it is at that `place`; else that is the record that has its features.
SAMPLE = np.dtype(
    [(name, np.int64) for name in ("row", "origin", "flags", "label_code", "place", "words")]
)
_LABEL_CELLS = 8  # a record with a label and more features than these is surely a sample
_ANY_FIELD = -1  # the signature of such a record
_PATIENCE = 3.0  # the default wait, as a multiple of the longest delay
_MOST_PREDICTIONS = limits.PREDICTIONS_OF_AN_ID


class Pairing(Struct):
    index: Index
    patience: float  # seconds that an entry may wait
    follows_delays: bool  # whether that grows with the delays of the labels
    most: int  # entries
    decides: bool  # and then only an id's latest decision can have been acted on
    block: Block
    given: Floats  # each record's labels, and then its weight or its action, if the job has such
    status: Flags
    ids: Ints
    # What it makes.
    rejected: Bools
    overturns: Ints  # see `Paired`
    samples: Records
    labels: Floats
    made: int

    @kernel
    def by_id(self, start: int, stop: int, are_rows: bool) -> None:
        """With `are_rows`, an id is a table's row: it may change again, but is no other sample."""
        index, counts = self.index, self.index.counts
        for i in range(start, stop):
            status = self.status[i]
            hashing.expect(index.table, self.ids[min(i + 8, len(self.ids) - 1)])
            labelled, featured = status & HAS_TARGET != 0, status & HAS_FEATURES != 0
            signature = self._signature(i) if labelled and self.ids[i] and not are_rows else 0
            for known in index.label_signatures:
                featured &= not (signature and signature == known)
            entry, holds, fate = self._find(i)
            if status & UNUSABLE:
                self.rejected[i] = True
            elif labelled and holds == FEATURES:
                self._see_delay(i, index.entries[entry].stamp)
                self._answer(entry, i, self.block.heads[i].label_code, self.given[i])
                self._depart(self.ids[i], PAIRED)
                counts.labels_joined += 1
            elif labelled and fate != NONE and not (fate == WHOLE and featured):
                self._count_late(~entry, i)
            elif labelled and self._is_only_a_label(i, featured, entry, holds == LABEL):
                pass
            elif not self._is_a_request(i, featured, holds):
                self.rejected[i] = True
            else:
                self._predict_by_id(i, entry, holds, fate, signature, are_rows)
            now = self._now(i)
            while index.is_oldest_due(now, self.patience):
                # A label that found no features may be of a record that expired and was forgotten.
                is_label = index.entries[index.oldest].holds == LABEL
                if is_label and counts.expired and index.departures > REMEMBERED:
                    self._see_delay(i, index.entries[index.oldest].stamp)
                index.expire_oldest()
            while index.size > self.most:
                index.expire_oldest()

    @inlined
    def _predict_by_id(
        self, i: int, entry: int, holds: int, fate: int, signature: int, are_rows: bool
    ) -> None:
        index, identity, labelled = self.index, self.ids[i], self.status[i] & HAS_TARGET != 0
        self._predict(i)
        if holds == LABEL:
            index.leave(entry)
        if fate != NONE:
            if labelled and fate == WHOLE:
                self._see_another_label(~entry, i)
            index.departed[~entry].id = 0  # the id is in use again
            hashing.remove(index.table, identity)
        if labelled:
            self._label_as_record(i)
        if holds == LABEL:
            if not labelled:
                self._label_as_entry(entry)
            self._depart(identity, PAIRED)
            index.counts.labels_repeated += labelled
            index.counts.labels_joined += not labelled
        elif labelled and identity and are_rows:
            self._depart(identity, PAIRED)
        elif labelled and identity:
            index.departed[self._depart(identity, WHOLE)].signature = signature or _ANY_FIELD
        elif not labelled and fate == WHOLE and self._lacked(i, index.departed[~entry].signature):
            self._label(index.departed[~entry].label_code, index.departed_labels[~entry])
            _move_to_front(index.label_signatures, index.departed[~entry].signature)
            self._depart(identity, PAIRED)
        elif identity:
            self._wait(FEATURES, i, entry if holds == FEATURES else NONE)

    @kernel
    def until_expiry(self, start: int, stop: int) -> None:
        """Every record waits out its time, to be learned with its last label or the presumed one.

        If a yes were learned when it came, the model would always be short of the latest noes.
        """
        index, counts = self.index, self.index.counts
        for i in range(start, stop):
            status = self.status[i]
            labelled, featured = status & HAS_TARGET != 0, status & HAS_FEATURES != 0
            (entry, holds, fate), head = self._find(i), self.block.heads[i]
            if status & UNUSABLE:
                self.rejected[i] = True
            elif labelled and holds == FEATURES:
                if head.time > index.entries[entry].stamp + self.patience:
                    counts.labels_too_late += 1
                else:
                    index.entries[entry].holds = BOTH
                    self._relabel(entry, i)
                    counts.labels_joined += 1
            elif labelled and (holds == BOTH or (holds == LABEL and not featured)):
                self._count_again(entry, i)
                if not head.time > index.entries[entry].stamp + self.patience:
                    self._relabel(entry, i)
            elif labelled and fate != NONE:
                self._count_late(~entry, i)
            elif labelled and self._is_only_a_label(i, featured, entry, False):
                pass
            elif not self._is_a_request(i, featured, holds):
                self.rejected[i] = True
            else:
                self._predict_until_expiry(i, entry, holds, fate)
            now = self._now(i)
            while index.is_oldest_due(now, self.patience) or index.size > self.most:
                entry = index.oldest
                holds = index.entries[entry].holds
                if holds == LABEL:
                    index.expire_oldest()
                else:
                    counts.expired += index.predictions(entry) * (holds == FEATURES)
                    code = int(index.entries[entry].label_code)
                    self._answer(entry, i, code, index.labels[entry])
                    self._depart(index.entries[entry].id, PAIRED if holds == BOTH else UNLABELLED)

    @inlined
    def _predict_until_expiry(self, i: int, entry: int, holds: int, fate: int) -> None:
        index, labelled = self.index, self.status[i] & HAS_TARGET != 0
        self._predict(i)
        if fate != NONE:
            index.departed[~entry].id = 0  # the id is in use again
        if holds == LABEL:
            index.leave(entry)
            index.counts.labels_joined += 1
        if holds >= LABEL and not labelled:  # it takes over the label that has come
            self.block.heads[i].label_code, labelled = index.entries[entry].label_code, True
            copy(self.given[i], index.labels[entry])
        if self.ids[i]:
            self._wait(
                BOTH if labelled else FEATURES, i, entry if holds in (FEATURES, BOTH) else NONE
            )
        elif labelled:
            self._label_as_record(i)

    @kernel
    def delayed(self, rows: int, seconds: float) -> None:
        """Hold back each record's own label for a number of rows, or of seconds."""
        index, leap = self.index, max(YEAR, seconds)
        for i, status in enumerate(self.status):
            if status & (UNUSABLE | BAD_FEATURES):
                self.rejected[i] = True
                continue
            if status & SKIPPED:
                self._predict(i)
                continue
            if status & HAS_TARGET and status & (REPEATS | CORRECTS):
                self._count_second(not status & REPEATS)
                continue
            # A leap in time counts only from the next record on, so a stray date frees no label.
            time = self.block.heads[i].time
            now = index.clock[0] if math.isnan(time) or time - index.clock[0] > leap else time
            if not math.isnan(time):
                index.clock[0] = time
            while index.size and index.ticks - index.entries[index.oldest].tick > rows:
                oldest = index.entries[index.oldest]
                if not oldest.stamp - now <= leap:
                    oldest.stamp = now
                if seconds and not oldest.stamp + seconds <= now:
                    break
                self._release_oldest(i)
            self._predict(i)
            if status & HAS_TARGET:
                kept = index.entries[self._keep(FEATURES, i)]
                kept.id, kept.stamp = 0, now
            else:
                index.ticks += 1
            while index.size > self.most + 1:
                index.leave(index.oldest)
                index.counts.expired += 1

    @kernel
    def release(self) -> None:
        """Of the labels that `delayed` holds, as many as there is room for."""
        while self.index.size and self.made < len(self.samples):
            self._release_oldest(self.made)

    @inlined
    def _release_oldest(self, i: int) -> None:
        entry = self.index.oldest
        self._take(entry, i)
        self._label_as_entry(entry)

    @inlined
    def _find(self, i: int) -> tuple[int, int, int]:
        """What the table has for the record's id, what that holds, and its fate if it has left."""
        index = self.index
        entry = hashing.get(index.table, self.ids[i]) if self.ids[i] else hashing.MISSING
        holds = index.entries[entry].holds if entry >= 0 else NOTHING
        return entry, holds, index.departed[~entry].fate if hashing.MISSING < entry < 0 else NONE

    @inlined
    def _now(self, i: int) -> float:
        is_witness = not (self.rejected[i] or self.status[i] & SKIPPED)
        now = self.block.heads[i].time if is_witness else math.nan
        self.index.see_time(now)
        return now

    @inlined
    def _see_delay(self, i: int, since: float) -> None:
        """Of the label at hand. It can at most double the wait, as a date may be wrong."""
        called_for = _PATIENCE * (
            np.fmax(self.block.heads[i].time, self.index.latest_time()) - since
        )
        if self.follows_delays and called_for > self.patience:
            self.index.patience = self.patience = min(called_for, 2 * self.patience)

    @inlined
    def _is_a_request(self, i: int, featured: bool, holds: int) -> bool:
        """Whether it can be predicted. A waiting id all alone is a label that lacks its target."""
        head, status = self.block.heads[i], self.status[i]
        if status & BAD_FEATURES or (status & HAS_TARGET and not featured):
            return False
        says_more = featured or head.key != UNKEYED or not math.isnan(head.time)
        return says_more or holds in (NOTHING, LABEL)

    @inlined
    def _is_only_a_label(self, i: int, featured: bool, entry: int, has_waiting: bool) -> bool:
        """If so, it is counted, or else kept for its features."""
        if self.status[i] & (REPEATS | CORRECTS):
            self._count_second(not self.status[i] & REPEATS)
            self.overturns[i] = not self.status[i] & REPEATS
        elif featured or not self.ids[i]:
            return False
        elif has_waiting:
            self._count_again(entry, i)
        else:
            hashing.put(self.index.table, self.ids[i], self._keep(LABEL, i))
        return True

    @inlined
    def _add(self, i: int, flags: int, place: int, words: int) -> None:
        sample = self.samples[self.made]
        sample.row, sample.origin, sample.flags = i, self.made, flags
        sample.place, sample.words = place, words
        self.made += 1

    @inlined
    def _predict(self, i: int) -> None:
        self._add(i, PREDICT, i, 0)

    @kernel
    def _take(self, place: int, i: int) -> None:
        """Take the entry out as a sample, with the prediction that was issued for it."""
        entry = self.index.entries[place]
        if entry.words:
            self._add(i, 0, entry.place, entry.words)
        else:
            self._add(i, 0, self.samples[entry.place].place, 0)
            self.samples[self.made - 1].origin = entry.place
        self.index.leave(place)

    @kernel
    def _answer(self, latest: int, i: int, code: int, label: Floats) -> None:
        """Take out each prediction of an id as a sample with this label, the oldest first."""
        for steps in range(self.index.predictions(latest) - 1, -1, -1):
            self._take(self.index.back(latest, steps), i)
            self._label(code, label)
            self.samples[self.made - 1].flags |= AGAIN if steps else 0

    @kernel
    def _label(self, code: int, label: Floats) -> None:
        """The latest sample."""
        sample = self.samples[self.made - 1]
        sample.flags, sample.label_code = sample.flags | LEARN, code
        copy(self.labels[self.made - 1], label)

    @inlined
    def _label_as_record(self, i: int) -> None:
        self._label(self.block.heads[i].label_code, self.given[i])

    @inlined
    def _label_as_entry(self, place: int) -> None:
        self._label(int(self.index.entries[place].label_code), self.index.labels[place])

    @kernel
    def _keep(self, holds: int, i: int) -> int:
        """Unless it is a label alone, the record is the latest sample."""
        place, head = self.index.enter(holds), self.block.heads[i]
        entry = self.index.entries[place]
        entry.id, entry.record, entry.stamp = self.ids[i], head.record, head.time
        entry.place, entry.words, entry.earlier = self.made - 1, 0, NONE
        self._relabel(place, i)
        return place

    @kernel
    def _wait(self, holds: int, i: int, earlier: int) -> None:
        """The record is the latest sample. Its id may have an earlier prediction that waits."""
        place = self._keep(holds, i)
        hashing.put(self.index.table, self.ids[i], place)
        if earlier != NONE and self.decides:
            self.index.leave(earlier)
            self.index.counts.replaced += 1
        elif earlier != NONE:
            self.index.follow(earlier, place, min(_MOST_PREDICTIONS, self.most))

    @inlined
    def _relabel(self, place: int, i: int) -> None:
        self.index.entries[place].label_code = self.block.heads[i].label_code
        copy(self.index.labels[place], self.given[i])

    @kernel
    def _depart(self, identity: int, fate: int) -> int:
        """Remember the id with the label of the latest sample, and say where."""
        place, latest = self.index.remember(identity, fate), self.made - 1
        self.index.set_departed_label(place, self.samples[latest].label_code, self.labels[latest])
        return place

    @inlined
    def _count_late(self, place: int, i: int) -> None:
        """A label for an id that has left."""
        index, earlier = self.index, self.index.departed[place]
        if earlier.fate == UNLABELLED:
            index.counts.labels_too_late += 1
            self._see_delay(i, earlier.stamp)
            return
        corrects = self._see_another_label(place, i)
        self._count_second(corrects)
        if corrects:
            index.set_departed_label(place, self.block.heads[i].label_code, self.given[i])

    @kernel
    def _see_another_label(self, place: int, i: int) -> bool:
        """Whether it differs from that of the id that has left. Format 1 kept none to compare."""
        index = self.index
        code, label = index.departed[place].label_code, index.departed_labels[place]
        if not (code and self.differs(i, code, label)):
            return False
        earlier = float(code) if math.isnan(label[0]) else label[0]
        self.overturns[i], index.overturned = 1 if earlier == index.overturned else -1, earlier
        return True

    @inlined
    def _count_again(self, place: int, i: int) -> None:
        """A label for an entry that has one."""
        code = int(self.index.entries[place].label_code)
        self._count_second(self.differs(i, code, self.index.labels[place]))

    @inlined
    def _count_second(self, corrects: bool) -> None:
        self.index.counts.labels_corrected += corrects
        self.index.counts.labels_repeated += not corrects

    @kernel
    def differs(self, i: int, code: int, label: Floats) -> bool:
        if math.isnan(label[0]):  # a class in words
            return code >> CLASS_SHIFT != self.block.heads[i].label_code >> CLASS_SHIFT
        differences = 0
        for t, own in enumerate(self.block.labels[i]):
            differences += own != label[t]
        return differences > 0

    @inlined
    def _signature(self, i: int) -> int:
        """A Bloom filter of the record's fields, or 0 if they are too many for a label."""
        (codes, numbers), bits, cells = self.block.row(i), 0, 0
        for c, code in enumerate(codes):
            if not math.isnan(numbers[c]):
                bits, cells = bits | _bits(code), cells + 1
        return bits if cells <= _LABEL_CELLS else 0

    @inlined
    def _lacked(self, i: int, signature: int) -> bool:
        """Whether the earlier record of this id lacked at least half of this one's fields."""
        (codes, numbers), lacked, cells = self.block.row(i), 0, 0
        for c, code in enumerate(codes):
            if not math.isnan(numbers[c]):
                lacked, cells = lacked + (_bits(code) & ~signature != 0), cells + 1
        return lacked > 0 and 2 * lacked >= cells


@inlined
def _bits(code: int) -> int:
    return 1 << (code & 63) | 1 << (code >> 6 & 63)


@inlined
def _move_to_front(signatures: Ints, signature: int) -> None:
    """In place of itself, or else of the oldest."""
    moved = signature
    for n in range(len(signatures)):
        signatures[n], moved = moved, signatures[n]
        if moved == signature:
            break
