"""What waits in a join: features for their label, and labels for their features.

Entries form a list from oldest to newest, and a hash table finds them by id. The table also
remembers the ids that left most recently, to tell a repeated label from one that came too late.
A record's cells and its prediction are not here, but in the spool.

An id that is predicted again has an entry for each prediction. Only the latest is in the list and
the table. The others hang from it in a chain, and leave when it does.
"""

import math

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.vectors import copy
from streamreg.features.changes import CHANGE

ENTRY = np.dtype(
    [
        *((name, np.int64) for name in ("id", "tick", "record")),
        ("stamp", np.float64),  # event time
        ("place", np.int64),  # in the spool; or until it is there, its sample of the run under way
        ("words", np.int32),  # that it takes in the spool
        *((name, np.int32) for name in ("holds", "label_code", "older", "newer")),
        ("earlier", np.int32),  # the prediction before this one, of the same id
    ],
    align=True,
)
# BOTH waits out its time, under --label-on-expiry. EARLIER is features that newer ones followed.
NOTHING, FEATURES, LABEL, BOTH, EARLIER = range(5)
NONE = -1
COUNTS = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("expired", "replaced", "labels_joined", "labels_repeated", "labels_too_late"),
            *("labels_expired", "labels_corrected"),
        )
    ]
)
# An id that has left. Its label is kept, to tell a correction. A record that left WHOLE had a label
# and few fields, and may yet prove to have been only a label. One that expired keeps its `stamp`.
DEPARTURE = np.dtype(
    [(name, np.int64) for name in ("id", "fate", "signature", "label_code", "stamp")]
)
UNLABELLED, PAIRED, WHOLE = range(3)
REMEMBERED = 1 << 17
CLOCK = 15  # event time is what most of this many recent records say
LABEL_SIGNATURES = 8
YEAR = 365 * 86400.0
_MOST_WITNESSES = 10_000


class Index(Struct):
    entries: Records
    labels: Floats  # of each entry
    table: Ints  # id to its entry, or to ~(its place in `departed`)
    changes: Records  # if ids are rows: each one's latest, at REMEMBERED + what the table has
    oldest: int = NONE
    newest: int = NONE
    vacant: int = NONE  # the entry that left last, which is linked to the one before
    used: int  # the entries from here on have never been
    size: int
    spooled_words: int  # of the entries that wait

    ticks: Saved[int]
    counts: Saved[Record]
    departures: Saved[int]
    departed: Saved[Records]  # a ring
    departed_labels: Saved[Floats]
    label_signatures: Saved[Ints]  # of the fields that labels have been found to carry
    clock: Saved[Floats]  # a ring of recent event times
    times_seen: Saved[int]
    witnesses: Saved[int]  # records in a row by whose times the oldest entry is overdue
    patience: Saved[float]  # the wait that the labels' delays have called for
    overturned: Saved[float] = math.nan  # the label that was last replaced by another

    def __init__(self, targets: int) -> None:
        self.entries, self.labels = np.zeros(0, ENTRY), np.zeros((0, targets))
        self.departed = np.zeros(REMEMBERED, DEPARTURE)
        self.departed_labels = np.zeros((REMEMBERED, targets))
        self.counts, self.clock = np.zeros((), COUNTS), np.full(CLOCK, np.nan)
        self.label_signatures = np.zeros(LABEL_SIGNATURES, np.int64)
        self.table, self.changes = np.zeros((1, 2), np.int64), np.zeros(0, CHANGE)

    def state(self) -> dict[str, np.ndarray]:
        """Without the entries, which are saved in segments."""
        arrays = super().state()
        return arrays | {n: arrays[n][: self.departures] for n in ("departed", "departed_labels")}

    def reserve(self, entries: int, most: int) -> None:
        """Room for so many, and to spare unless that is more than can wait."""
        if entries > len(self.entries):
            capacity = max(entries, min(2 * len(self.entries), most))
            for name in "entries", "labels":
                old = getattr(self, name)
                setattr(self, name, new := np.zeros((capacity, *old.shape[1:]), old.dtype))
                new[: len(old)] = old
            if len(self.changes):
                added = np.zeros(REMEMBERED + capacity - len(self.changes), CHANGE)
                self.changes = np.concatenate([self.changes, added])
            self.table = np.zeros((1 << (3 * (REMEMBERED + capacity) // 2).bit_length(), 2), int)
            self._fill_table()

    def in_order(self) -> Ints:
        """The entries that wait, oldest first."""
        waiting = np.flatnonzero(self.entries["holds"][: self.used])
        return waiting[np.argsort(self.entries["tick"][waiting], kind="stable")]

    def append(self, entries: Records, labels: Floats) -> None:
        """As a saved index is filled again, in order and in room that has been reserved."""
        places = slice(self.used, self.used + len(entries))
        self.entries[places], self.labels[places] = entries, labels
        self._link_up_to(places.stop)

    @kernel
    def _link_up_to(self, stop: int) -> None:
        for place in range(self.used, stop):
            entry = self.entries[place]
            entry.earlier = max(hashing.get(self.table, entry.id), NONE) if entry.id else NONE
            if entry.id:
                hashing.put(self.table, entry.id, place)
            if entry.holds != EARLIER:
                self._link(place)
        self.used = self.size = stop

    @kernel
    def _fill_table(self) -> None:
        for place, departure in enumerate(self.departed):
            if departure.id:
                hashing.put(self.table, departure.id, ~place)
        for place, entry in enumerate(self.entries[: self.used]):
            if NOTHING < entry.holds < EARLIER and entry.id:
                hashing.put(self.table, entry.id, place)

    @kernel
    def unspooled(self, since: int, found: Ints) -> int:
        """Find the records of this tick or later that are not in the spool, newest first."""
        place, count = self.newest, 0
        while place != NONE and self.entries[place].tick >= since:
            own = place
            while own != NONE and self.entries[own].holds != LABEL and not self.entries[own].words:
                found[count], count, own = own, count + 1, self.entries[own].earlier
            place = self.entries[place].older
        return count

    @kernel
    def enter(self, holds: int) -> int:
        """Take a vacant entry, as the newest."""
        place = self.used if self.vacant == NONE else self.vacant
        entry = self.entries[place]
        if self.vacant == NONE:
            self.used += 1
        else:
            self.vacant = entry.newer
        entry.holds, entry.tick = holds, self.ticks
        self._link(place)
        self.size, self.ticks = self.size + 1, self.ticks + 1
        return place

    @kernel
    def leave(self, place: int) -> None:
        """Vacate the entry. The next `enter` takes this same one, with its contents intact."""
        entry = self.entries[place]
        if entry.holds != EARLIER:
            self._unlink(place)
        entry.holds, entry.newer = NOTHING, self.vacant
        self.vacant, self.size = place, self.size - 1
        self.spooled_words -= entry.words

    @kernel
    def follow(self, earlier: int, latest: int, most: int) -> None:
        """Hang an id's entries from its new one. Of more than `most`, the second gives way."""
        self._unlink(earlier)
        self.entries[earlier].holds, self.entries[latest].earlier = EARLIER, earlier
        count = self.predictions(latest)
        if count > most:
            before = self.entries[self.back(latest, max(count - 3, 0))]
            second = before.earlier
            before.earlier = self.entries[second].earlier
            self.leave(second)
            self.counts.replaced += 1

    @inlined
    def predictions(self, place: int) -> int:
        """How many entries the chain has from this one back."""
        count = 0
        while place != NONE:
            place, count = self.entries[place].earlier, count + 1
        return count

    @inlined
    def back(self, place: int, steps: int) -> int:
        for _ in range(steps):
            place = self.entries[place].earlier
        return place

    @inlined
    def _link(self, place: int) -> None:
        self.entries[place].older, self.entries[place].newer = self.newest, NONE
        if self.newest == NONE:
            self.oldest = place
        else:
            self.entries[self.newest].newer = place
        self.newest = place

    @inlined
    def _unlink(self, place: int) -> None:
        entry = self.entries[place]
        if entry.older == NONE:
            self.oldest = entry.newer
        else:
            self.entries[entry.older].newer = entry.newer
        if entry.newer == NONE:
            self.newest = entry.older
        else:
            self.entries[entry.newer].older = entry.older

    @kernel
    def remember(self, identity: int, fate: int) -> int:
        """Note how the id left, in the place of the id that left longest ago."""
        place = self.departures % REMEMBERED
        hashing.expect(self.table, self.departed[(place + 8) % REMEMBERED].id)
        departure = self.departed[place]
        entry = hashing.get(self.table, identity) if len(self.changes) else NONE
        if entry >= 0:
            self.changes[REMEMBERED + ~place] = self.changes[REMEMBERED + entry]
        if departure.id:
            hashing.remove(self.table, departure.id)
        departure.id, departure.fate = identity, fate
        hashing.put(self.table, identity, ~place)
        self.departures += 1
        return place

    @inlined
    def set_departed_label(self, place: int, code: int, label: Floats) -> None:
        self.departed[place].label_code = code
        copy(self.departed_labels[place], label)

    @kernel
    def expire_oldest(self) -> None:
        place, entry = self.oldest, self.entries[self.oldest]
        if entry.holds == FEATURES:
            departure = self.departed[self.remember(entry.id, UNLABELLED)]
            departure.stamp = 0 if math.isnan(entry.stamp) else int(entry.stamp)
            self.counts.expired += self.predictions(place)
        else:
            hashing.remove(self.table, entry.id)
            self.counts.labels_expired += 1
        while place != NONE:
            self.leave(place)
            place = self.entries[place].earlier

    @inlined
    def latest_time(self) -> float:
        return self.clock[(self.times_seen + CLOCK - 1) % CLOCK]

    @inlined
    def see_time(self, now: float) -> None:
        if not math.isnan(now):
            self.clock[self.times_seen % CLOCK] = now
            self.times_seen += 1
            self.witnesses += 1

    @kernel
    def is_oldest_due(self, now: float, patience: float) -> bool:
        """Whether most recent records are past its patience.

        Wrong dates come in bursts, so a leap in time needs witnesses: as many records as are
        waiting, for each year that it leaps.
        """
        if math.isnan(now):
            return False
        overdue = self._overdue(now, patience) if self.size else 0.0
        if overdue <= 0:
            self.witnesses = 0
            return False
        return self.witnesses >= min(self.size * overdue / YEAR, _MOST_WITNESSES)

    @inlined
    def _overdue(self, now: float, patience: float) -> float:
        """How long the oldest entry is past its patience, or 0 unless most recent records agree."""
        entry = self.entries[self.oldest]
        if math.isnan(entry.stamp):
            entry.stamp = now
        if entry.stamp > now + patience:  # from the future: send it back, lest it shield the others
            holds = entry.holds
            self.leave(self.oldest)
            self.enter(holds)
            self.spooled_words += entry.words
        due = entry.stamp + patience
        if now <= due:
            return 0.0
        past = 0
        for time in self.clock:
            past += time > due
        return now - due if 2 * past > min(self.times_seen, CLOCK) else 0.0
