"""The life of a table's rows: when an id names a new row, and when a record brings nothing new.

Each id of the index has the latest change to its row. A delete or a truncate only takes that place,
and the row stays until its id is used again or it expires. So what the database did earlier can
still reach it from another partition or topic, and nothing later can.
"""

import numpy as np

from streamreg import hashing
from streamreg.compiled import Flags, Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.features.changes import (
    CHANGE,
    CREATE,
    DELETE,
    INSERT,
    OUTCOME,
    PLAIN,
    READ,
    ROW,
    TRUNCATE,
    UPDATE,
)
from streamreg.features.intake import CORRECTS, HAS_FEATURES, HAS_TARGET, REPEATS, UNUSABLE
from streamreg.hashing import MISSING
from streamreg.pipeline.join.index import (
    BOTH,
    FEATURES,
    LABEL,
    NONE,
    PAIRED,
    REMEMBERED,
    Index,
)
from streamreg.pipeline.join.rules import Pairing
from streamreg.pipeline.join.seen import Seen

_ODD = 0x2545F4914F6CDD1D  # spreads small numbers over a hash's bits


class Rows(Struct):
    index: Index
    presumes_labels: bool  # --label-on-expiry
    latest: Records  # one: of the row at hand
    truncate: Records  # one: the latest
    seen: Saved[Seen]
    has_begun: Saved[bool]

    def __init__(self, index: Index) -> None:
        self.index, self.seen = index, Seen()
        self.latest, self.truncate = np.zeros(1, CHANGE), np.zeros(1, CHANGE)
        index.changes = np.zeros(REMEMBERED + len(index.entries), CHANGE)

    def state(self) -> dict[str, np.ndarray]:
        """Without the filters, and the changes of the entries."""
        departed = self.index.changes[max(REMEMBERED - self.index.departures, 0) : REMEMBERED]
        return super().state() | {"changes": np.r_[self.truncate, departed].view(np.int64)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.load(arrays)
        changes = arrays["changes"].view(CHANGE)
        self.truncate[0] = changes[0]
        self.index.changes[REMEMBERED + 1 - len(changes) : REMEMBERED] = changes[1:]

    @kernel
    def pair(self, pairing: Pairing, changes: Records, earlier: Ints) -> None:
        """`earlier` gets the `place` and `words` of the features that waited for each one's row."""
        for i, change in enumerate(changes):
            if change.kind != PLAIN and not self.has_begun:
                self.has_begun = True
                self._see_all()
                self.seen.has_forgotten = self.index.departures > REMEMBERED
            if change.kind == TRUNCATE:
                self._truncate(change)
            if not (self.has_begun and pairing.ids[i]) or change.kind == TRUNCATE:
                if change.kind == UPDATE:
                    _repeats(pairing.status, i)
                self._step(pairing, i, change)
            elif self._is_sent_again(pairing, i, change):
                self._pass_over(pairing, i, change)
            elif change.kind == DELETE:
                self._delete(pairing.ids[i], change)
                self._step(pairing, i, change)
            else:
                self._follow(pairing, i, change, earlier)

    @kernel
    def mark_repeats(self, status: Flags, ids: Ints, changes: Records) -> None:
        """For `--delay`, under which only a row's first label is to be held back."""
        for i, change in enumerate(changes):
            if change.kind == TRUNCATE:
                self.seen.clear()
            elif (
                change.kind >= ROW and ids[i] and status[i] & (HAS_TARGET | UNUSABLE) == HAS_TARGET
            ):
                if self._was_seen(ids[i], change):
                    _repeats(status, i)
                else:
                    self.seen.add(ids[i])

    @kernel
    def ended(self) -> int:
        """How many of the predictions that wait are of rows that have gone."""
        index, count = self.index, 0
        for place, entry in enumerate(index.entries[: index.used]):
            if entry.holds == FEATURES and index.changes[REMEMBERED + place].kind >= DELETE:
                count += index.predictions(place)
        return count

    @kernel
    def _follow(self, pairing: Pairing, i: int, change: Record, earlier: Ints) -> None:
        index, identity, status = self.index, pairing.ids[i], pairing.status[i]
        place, latest = self._look_up(identity), self.latest[0]
        is_other = _is_of_another_table(change, latest)
        is_label = _is_a_label(change, status, is_other)
        # One transaction may give a row its label in another table, and delete it.
        is_over = latest.kind >= DELETE and not 0 < change.time < latest.time + is_other
        if is_label and is_over and not status & UNUSABLE:
            index.counts.labels_expired += 1
            return
        # The truncate before a create may never come: Debezium sends none by default.
        is_new = not is_label and (
            is_over or (change.kind == CREATE and latest.kind >= ROW and not is_other)
        )
        if is_new:
            self._forget(identity, place)
        elif place >= 0 and index.entries[place].holds in (FEATURES, BOTH):
            entry = index.entries[place]
            earlier[i, 0] = entry.place if entry.words else pairing.samples[entry.place].place
            earlier[i, 1] = entry.words
        if is_label or change.kind == PLAIN:
            self._step(pairing, i, change)
        else:
            self._take_row(pairing, i, change, place, is_new)
        if is_new or not (is_label or pairing.rejected[i] or latest.kind >= DELETE):
            self.latest[0] = change
            latest.had_label = status & HAS_TARGET != 0
        if 0 < latest.time < self.truncate[0].time and self._is_cut_by(latest, self.truncate[0]):
            self.latest[0] = self.truncate[0]
        place = hashing.get(index.table, identity)
        if place != MISSING:
            index.changes[REMEMBERED + place] = latest

    @kernel
    def _take_row(self, pairing: Pairing, i: int, change: Record, place: int, is_new: bool) -> None:
        """So that no row is learned twice, or with what it holds only since its label."""
        index, identity, latest = self.index, pairing.ids[i], self.latest[0]
        labelled = pairing.status[i] & HAS_TARGET != 0
        is_old = not is_new and (latest.kind != OUTCOME or self._was_seen(identity, change))
        if change.kind == READ and not is_new and (labelled or self.presumes_labels):
            is_old |= self.seen.has_forgotten
        # A row whose label came from elsewhere goes on changing without one.
        is_done = MISSING < place < 0 and index.departed[~place].fate == PAIRED
        is_done &= change.kind == UPDATE and latest.kind >= ROW and not latest.had_label
        if is_old and not labelled and (is_done or change.kind == READ):
            self._pass_over(pairing, i, change)
            return
        if is_old or change.kind == UPDATE:
            _repeats(pairing.status, i)
        self._step(pairing, i, change)
        if not (is_old or pairing.rejected[i]):
            self.seen.add(identity)

    @inlined
    def _was_seen(self, identity: int, change: Record) -> bool:
        return change.kind not in (INSERT, CREATE) and self.seen.has(identity)

    @kernel
    def _look_up(self, identity: int) -> int:
        """Its place in the index. A row that is not there has had no more than an OUTCOME."""
        place, latest = hashing.get(self.index.table, identity), self.latest[0]
        if place == MISSING or (place >= 0 and self.index.entries[place].holds == LABEL):
            latest.time = latest.table = latest.partition = latest.had_label = 0
            latest.kind = OUTCOME
        else:
            self.latest[0] = self.index.changes[REMEMBERED + place]
        return place

    @kernel
    def _is_sent_again(self, pairing: Pairing, i: int, change: Record) -> bool:
        """As a connector does after a crash. A snapshot's times are by another clock."""
        index, place, latest = self.index, self._look_up(pairing.ids[i]), self.latest[0]
        is_in_order = change.table == latest.table and change.partition == latest.partition
        if not is_in_order or latest.kind < INSERT or change.kind < ROW or change.kind == READ:
            return False
        if change.time != latest.time:
            return 0 < change.time < latest.time
        if change.kind != CREATE or latest.kind >= DELETE:
            return False
        if change.time or place >= 0 or not pairing.status[i] & HAS_TARGET:
            return change.time > 0
        code, label = index.departed[~place].label_code, index.departed_labels[~place]
        return index.departed[~place].fate == PAIRED and not pairing.differs(i, code, label)

    @kernel
    def _step(self, pairing: Pairing, i: int, change: Record) -> None:
        if self.presumes_labels:
            pairing.until_expiry(i, i + 1)
        else:
            pairing.by_id(i, i + 1, change.kind != PLAIN)

    @kernel
    def _pass_over(self, pairing: Pairing, i: int, change: Record) -> None:
        """A label is counted. Features are predicted, and do not wait."""
        pairing.ids[i] = 0
        _repeats(pairing.status, i)
        self._step(pairing, i, change)
        self.index.counts.replaced += not (pairing.status[i] & HAS_TARGET or pairing.rejected[i])

    @kernel
    def _delete(self, identity: int, change: Record) -> None:
        index, place, latest = self.index, self._look_up(identity), self.latest[0]
        if place == MISSING:
            place = ~index.remember(identity, PAIRED)
            index.departed[~place].label_code = 0
        elif latest.kind == OUTCOME or _is_of_another_table(change, latest):
            return
        index.changes[REMEMBERED + place] = change
        index.changes[REMEMBERED + place].time = change.time or latest.time  # a tombstone has none

    @kernel
    def _forget(self, identity: int, place: int) -> None:
        """Free the id. A row that has a presumed label waits out its time under another."""
        index = self.index
        hashing.remove(index.table, identity)
        if place < 0:
            index.departed[~place].id = 0
            return
        another = identity + (index.entries[place].tick + 1) * _ODD
        if self.presumes_labels:
            hashing.put(index.table, another, place)
        while place != NONE:
            index.entries[place].id = another
            if not self.presumes_labels:
                index.leave(place)
                index.counts.expired += 1
            place = index.entries[place].earlier

    @kernel
    def _truncate(self, truncate: Record) -> None:
        index, cut, spared = self.index, 0, 0
        for place in range(-min(index.departures, REMEMBERED), index.used):
            latest = index.changes[REMEMBERED + place]
            is_row = (
                index.entries[place].holds in (FEATURES, BOTH)
                if place >= 0
                else index.departed[~place].id != 0
            )
            if is_row and self._is_cut_by(latest, truncate):
                index.changes[REMEMBERED + place], cut = truncate, cut + 1
            elif is_row and latest.kind < DELETE:
                spared += 1
        if truncate.time >= self.truncate[0].time:
            self.truncate[0] = truncate
        if cut or not spared:  # else it is another table's, or was sent again
            self.seen.clear()
            self._see_all()

    @inlined
    def _is_cut_by(self, latest: Record, truncate: Record) -> bool:
        """A truncate is in one partition, and its transaction may fill the others again."""
        if latest.kind >= DELETE or _is_of_another_table(truncate, latest):
            return False
        is_before = latest.time < truncate.time + (latest.partition == truncate.partition)
        return is_before or not truncate.time

    @kernel
    def _see_all(self) -> None:
        """The rows that the index has, in an order that no restart changes."""
        index, place = self.index, self.index.oldest
        for n, departure in enumerate(index.departed):
            if departure.id and index.changes[REMEMBERED + ~n].kind < DELETE:
                self.seen.add(departure.id)
        while place != NONE:
            entry = index.entries[place]
            if entry.holds != LABEL and index.changes[REMEMBERED + place].kind < DELETE:
                self.seen.add(entry.id)
            place = entry.newer


@inlined
def _is_a_label(change: Record, status: int, is_of_another_table: bool) -> bool:
    """Whether it is about a row, and is not that row itself."""
    is_bare = change.kind == ROW and not status & HAS_FEATURES
    is_apart = change.kind == PLAIN or is_bare or is_of_another_table
    return change.kind == OUTCOME or (status & HAS_TARGET != 0 and is_apart)


@inlined
def _is_of_another_table(change: Record, latest: Record) -> bool:
    return latest.kind >= ROW and change.kind != PLAIN and change.table != latest.table


@inlined
def _repeats(status: Flags, i: int) -> None:
    if status[i] & (HAS_TARGET | HAS_FEATURES | CORRECTS) == HAS_TARGET | HAS_FEATURES:
        status[i] |= REPEATS
