"""Kernels that turn records into samples, pairing each label with its features.

Both stop at the first record that would be predicted with fields that are not known yet, and
return how many records they took and how many samples they made.
"""

import numpy as np

from streamreg.compiled import Bools, Floats, Ints, inlined, lean_kernel
from streamreg.features import hashing
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline import room as r
from streamreg.pipeline.records import (
    BAD_FEATURES,
    HAS_FEATURES,
    HAS_TARGET,
    NEW_FIELDS,
    UNUSABLE,
    RecordArrays,
)
from streamreg.pipeline.room import Room
from streamreg.pipeline.samples import Samples

_YEAR = 365 * 86400.0


@lean_kernel
def by_id(
    records: RecordArrays, horizon: float, room: Room, most: int, samples: Samples, rejected: Bools
) -> tuple[int, int]:
    status, ids, keys, times, raw, targets = records
    registers, entries, stamps, labels, issued, kept, table, departed, clock = room
    rows, flags, sample_keys, sample_raw, sample_targets, origins, out, naive = samples
    s = 0
    for i in range(len(status)):
        hashing.expect(table, ids[min(i + 8, len(ids) - 1)])
        labelled, featured = status[i] & HAS_TARGET, status[i] & HAS_FEATURES
        entry = hashing.get(table, ids[i]) if ids[i] else hashing.MISSING
        holds = entries[entry, r.HOLDS] if entry >= 0 else r.NOTHING
        has_left = hashing.MISSING < entry < 0
        if status[i] & UNUSABLE:
            rejected[i] = True
        elif labelled and holds == r.FEATURES:
            rows[s], flags[s], sample_keys[s] = i, LEARN, entries[entry, r.KEY]
            origins[s] = _issued_at(entries, issued, entry, out, naive, s)
            _copy(kept, entry, sample_raw, s)
            _copy(targets, i, sample_targets, s)
            s += 1
            r.leave(registers, entries, entry)
            r.remember(registers, table, departed, ids[i], True)
            registers[r.JOINED] += 1
        elif labelled and has_left:
            registers[r.REPEATED if departed[~entry, 1] else r.TOO_LATE] += 1
        elif labelled and not featured and holds == r.LABEL:
            registers[r.REPEATED] += 1
        elif labelled and not featured and ids[i]:
            entry = r.enter(registers, entries, r.LABEL)
            entries[entry, r.ID], entries[entry, r.KEY], stamps[entry] = ids[i], 0, times[i]
            _clear(issued, entry)
            _clear(kept, entry)
            _copy(targets, i, labels, entry)
            hashing.put(table, ids[i], entry)
        elif status[i] & BAD_FEATURES or (not featured and (labelled or holds == r.FEATURES)):
            rejected[i] = True
        elif status[i] & NEW_FIELDS:
            return i, s
        else:
            rows[s], flags[s], sample_keys[s], origins[s] = i, PREDICT, keys[i], s
            _copy(raw, i, sample_raw, s)
            if labelled or holds == r.LABEL:
                flags[s] |= LEARN
                _copy(targets, i, sample_targets, s)
            if holds != r.NOTHING:
                r.leave(registers, entries, entry)
            if holds == r.LABEL:
                if not labelled:
                    _copy(labels, entry, sample_targets, s)
                r.remember(registers, table, departed, ids[i], True)
                registers[r.REPEATED if labelled else r.JOINED] += 1
            elif ids[i] and not labelled:
                if has_left:
                    departed[~entry, 0] = 0  # the id is in use again
                registers[r.REPLACED] += holds == r.FEATURES
                entry = r.enter(registers, entries, r.FEATURES)
                entries[entry, r.ID], entries[entry, r.KEY] = ids[i], keys[i]
                entries[entry, r.SAMPLE], stamps[entry] = s, times[i]
                _clear(labels, entry)
                _copy(raw, i, kept, entry)
                hashing.put(table, ids[i], entry)
            s += 1
        if not rejected[i] and not np.isnan(times[i]):
            clock[registers[r.TIMES_SEEN] % r.CLOCK] = times[i]
            registers[r.TIMES_SEEN] += 1
            while _oldest_is_due(registers, entries, stamps, clock, times[i], horizon):
                _expire_oldest(registers, entries, table, departed)
        if registers[r.SIZE] > most:
            _expire_oldest(registers, entries, table, departed)
    return len(status), s


@lean_kernel
def delayed(
    records: RecordArrays,
    delay: tuple[int, float],
    room: Room,
    most: int,
    samples: Samples,
    rejected: Bools,
) -> tuple[int, int]:
    """Hold back each record's own label for a number of rows, or of seconds."""
    status, _, keys, times, raw, targets = records
    delay_rows, delay_seconds = delay
    registers, entries, stamps, labels, issued, kept, _, _, clock = room
    rows, flags, sample_keys, sample_raw, sample_targets, origins, out, naive = samples
    s = 0
    for i in range(len(status)):
        if status[i] & (UNUSABLE | BAD_FEATURES):
            rejected[i] = True
            continue
        if status[i] & NEW_FIELDS:
            return i, s
        # A leap in time counts only from the next record on, so a stray date frees no label.
        leaps = np.isnan(times[i]) or times[i] - clock[0] > max(_YEAR, delay_seconds)
        now = clock[0] if leaps else times[i]
        if not np.isnan(times[i]):
            clock[0] = times[i]
        while registers[r.SIZE]:
            entry = registers[r.OLDEST]
            if registers[r.TICKS] - entries[entry, r.TICK] <= delay_rows:
                break
            if not stamps[entry] - now <= max(_YEAR, delay_seconds):
                stamps[entry] = now
            if delay_seconds and not stamps[entry] + delay_seconds <= now:
                break
            rows[s], flags[s], sample_keys[s] = i, LEARN, entries[entry, r.KEY]
            origins[s] = _issued_at(entries, issued, entry, out, naive, s)
            _copy(kept, entry, sample_raw, s)
            _copy(labels, entry, sample_targets, s)
            s += 1
            r.leave(registers, entries, entry)
        rows[s], flags[s], sample_keys[s], origins[s] = i, PREDICT, keys[i], s
        _copy(raw, i, sample_raw, s)
        if status[i] & HAS_TARGET:
            entry = r.enter(registers, entries, r.FEATURES)
            entries[entry, r.KEY], entries[entry, r.SAMPLE], stamps[entry] = keys[i], s, now
            _copy(raw, i, kept, entry)
            _copy(targets, i, labels, entry)
        else:
            registers[r.TICKS] += 1
        s += 1
        if registers[r.SIZE] > most + 1:
            r.leave(registers, entries, registers[r.OLDEST])
            registers[r.EXPIRED] += 1
    return len(status), s


@lean_kernel
def keep_predictions(
    registers: Ints, entries: Ints, issued: Floats, out: Floats, naive: Floats, since: int
) -> None:
    """Store what was predicted for the features that entered at tick `since` or later."""
    entry = registers[r.NEWEST]
    while entry != r.NONE and entries[entry, r.TICK] >= since:
        if entries[entry, r.HOLDS] == r.FEATURES and entries[entry, r.SAMPLE] != r.NONE:
            sample = entries[entry, r.SAMPLE]
            _copy(out, sample, issued, entry)
            for k in range(naive.shape[1]):
                issued[entry, out.shape[1] + k] = naive[sample, k]
            entries[entry, r.SAMPLE] = r.NONE
        entry = entries[entry, r.OLDER]


@inlined
def _issued_at(
    entries: Ints, issued: Floats, entry: int, out: Floats, naive: Floats, sample: int
) -> int:
    if entries[entry, r.SAMPLE] != r.NONE:
        return entries[entry, r.SAMPLE]
    for k in range(out.shape[1]):
        out[sample, k] = issued[entry, k]
    for k in range(naive.shape[1]):
        naive[sample, k] = issued[entry, out.shape[1] + k]
    return sample


@inlined
def _oldest_is_due(
    registers: Ints, entries: Ints, stamps: Floats, clock: Floats, now: float, horizon: float
) -> bool:
    """Whether most recent records are past the oldest entry's horizon: a few strays are not."""
    entry = registers[r.OLDEST]
    if entry == r.NONE:
        return False
    if np.isnan(stamps[entry]):
        stamps[entry] = now
    if stamps[entry] > now + horizon:  # from the future: send it back, lest it shield the others
        holds = entries[entry, r.HOLDS]
        r.leave(registers, entries, entry)
        r.enter(registers, entries, holds)
    if now <= stamps[entry] + horizon:
        return False
    past = 0
    for time in clock:
        past += time > stamps[entry] + horizon
    return 2 * past > min(registers[r.TIMES_SEEN], r.CLOCK)


@inlined
def _expire_oldest(registers: Ints, entries: Ints, table: Ints, departed: Ints) -> None:
    entry = registers[r.OLDEST]
    if entries[entry, r.HOLDS] == r.FEATURES:
        r.remember(registers, table, departed, entries[entry, r.ID], False)
        registers[r.EXPIRED] += 1
    else:
        hashing.remove(table, entries[entry, r.ID])
        registers[r.LABELS_EXPIRED] += 1
    r.leave(registers, entries, entry)


@inlined
def _copy(source: Floats, i: int, destination: Floats, j: int) -> None:
    for k in range(source.shape[1]):
        destination[j, k] = source[i, k]


@inlined
def _clear(rows: Floats, i: int) -> None:
    for k in range(rows.shape[1]):
        rows[i, k] = 0.0
