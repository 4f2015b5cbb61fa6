"""Kernels that turn records into samples, pairing each label with its features.

docs/labels.md gives the rules of `by_id`, case by case. Each kernel returns the number of samples.
"""

import numpy as np

from streamreg import hashing
from streamreg.compiled import Bools, Flags, Floats, Ints, inlined, kernel
from streamreg.compiled.vectors import clear, copy
from streamreg.features.schema import (
    BAD_FEATURES,
    CORRECTS,
    HAS_FEATURES,
    HAS_TARGET,
    REPEATS,
    SKIPPED,
    UNUSABLE,
)
from streamreg.features.values import Heads
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline import join_buffer as b
from streamreg.pipeline.join_buffer import Buffer
from streamreg.targets.labels import CLASS_SHIFT

Incoming = tuple[Flags, Ints, Heads, Floats]  # status, ids, heads, labels
Outgoing = tuple[Heads, Ints, Flags, Floats, Ints, Floats, Floats]  # those of `Samples`

_YEAR = 365 * 86400.0
_MOST_WITNESSES = 10_000
_LABEL_CELLS = 8  # a record with a label and more features than these is surely a sample


@kernel
def by_id(
    records: Incoming,
    codes: Ints,
    are_rows: bool,
    horizon: float,
    buffer: Buffer,
    most: int,
    samples: Outgoing,
    rejected: Bools,
) -> int:
    """With `are_rows`, an id is a table's row: it may change again, but is never another sample."""
    status, ids, heads, labels = records
    registers, entries, table = buffer.registers, buffer.entries, buffer.table
    departed = buffer.departed
    s = 0
    for i in range(len(status)):
        hashing.expect(table, ids[min(i + 8, len(ids) - 1)])
        labelled, featured = status[i] & HAS_TARGET != 0, status[i] & HAS_FEATURES != 0
        cells = codes[heads[i].first : heads[i].last]
        may_be_label = labelled and ids[i] != 0 and len(cells) <= _LABEL_CELLS and not are_rows
        signature = _signature(cells) if may_be_label else 0
        for known in buffer.label_signatures:
            featured &= not (signature and signature == known)
        entry = hashing.get(table, ids[i]) if ids[i] else hashing.MISSING
        holds = entries[entry, b.HOLDS] if entry >= 0 else b.NOTHING
        fate = departed[~entry, b.FATE] if hashing.MISSING < entry < 0 else b.NONE
        if status[i] & UNUSABLE:
            rejected[i] = True
        elif labelled and holds == b.FEATURES:
            _learn_kept(buffer, entry, samples, s, i)
            _label(samples, s, heads[i].label_code, labels[i])
            _depart(buffer, ids[i], b.PAIRED, samples, s)
            s += 1
            registers[b.JOINED] += 1
        elif labelled and fate != b.NONE and not (fate == b.WHOLE and featured):
            _count_late(buffer, ~entry, heads[i].label_code, labels[i])
        elif labelled and status[i] & (REPEATS | CORRECTS):
            registers[b.REPEATED if status[i] & REPEATS else b.CORRECTED] += 1
        elif labelled and not featured and holds == b.LABEL:
            _count_again(buffer, entry, records, i)
        elif labelled and not featured and ids[i]:
            _keep_label(buffer, records, i)
        elif status[i] & BAD_FEATURES or (not featured and (labelled or holds == b.FEATURES)):
            rejected[i] = True
        else:
            _predict(records, i, samples, s)
            if holds != b.NOTHING:
                b.leave(registers, entries, entry)
            if fate != b.NONE:
                departed[~entry, b.ID] = 0  # the id is in use again
                hashing.remove(table, ids[i])
            if labelled:
                _label(samples, s, heads[i].label_code, labels[i])
            if holds == b.LABEL:
                if not labelled:
                    _label(samples, s, buffer.heads[entry].label_code, buffer.labels[entry])
                _depart(buffer, ids[i], b.PAIRED, samples, s)
                registers[b.REPEATED if labelled else b.JOINED] += 1
            elif labelled and ids[i] and are_rows:
                _depart(buffer, ids[i], b.PAIRED, samples, s)
            elif signature:
                departed[_depart(buffer, ids[i], b.WHOLE, samples, s), b.SIGNATURE] = signature
            elif (
                not labelled
                and fate == b.WHOLE
                and _is_other_half(cells, departed[~entry, b.SIGNATURE])
            ):
                _label(samples, s, departed[~entry, b.LABEL_CODE], buffer.departed_labels[~entry])
                _note_label_signature(buffer.label_signatures, departed[~entry, b.SIGNATURE])
                _depart(buffer, ids[i], b.PAIRED, samples, s)
            elif ids[i] and not labelled:
                registers[b.REPLACED] += holds == b.FEATURES
                hashing.put(table, ids[i], _keep(buffer, b.FEATURES, records, i, s, heads[i].time))
            s += 1
        now = np.nan if rejected[i] or status[i] & SKIPPED else _advance(buffer, heads[i].time)
        while _is_due(buffer, now, horizon):
            _expire_oldest(buffer)
        while registers[b.SIZE] > most:
            _expire_oldest(buffer)
    return s


@kernel
def until_expiry(
    records: Incoming, horizon: float, buffer: Buffer, most: int, samples: Outgoing, rejected: Bools
) -> int:
    """Every record waits out its time, and is then learned with its label or the presumed one.

    If a yes were learned when it came, the model would always be short of the latest noes.
    """
    status, ids, heads, labels = records
    registers, entries, table = buffer.registers, buffer.entries, buffer.table
    s = 0
    for i in range(len(status)):
        labelled, featured = status[i] & HAS_TARGET != 0, status[i] & HAS_FEATURES != 0
        entry = hashing.get(table, ids[i]) if ids[i] else hashing.MISSING
        holds = entries[entry, b.HOLDS] if entry >= 0 else b.NOTHING
        has_left = hashing.MISSING < entry < 0
        if status[i] & UNUSABLE:
            rejected[i] = True
        elif labelled and holds == b.FEATURES and heads[i].time > buffer.stamps[entry] + horizon:
            registers[b.TOO_LATE] += 1
        elif labelled and holds == b.FEATURES:
            entries[entry, b.HOLDS], buffer.heads[entry].label_code = b.BOTH, heads[i].label_code
            copy(buffer.labels[entry], labels[i])
            registers[b.JOINED] += 1
        elif labelled and (holds == b.BOTH or (holds == b.LABEL and not featured)):
            _count_again(buffer, entry, records, i)
        elif labelled and has_left:
            _count_late(buffer, ~entry, heads[i].label_code, labels[i])
        elif labelled and status[i] & (REPEATS | CORRECTS):
            registers[b.REPEATED if status[i] & REPEATS else b.CORRECTED] += 1
        elif labelled and not featured and ids[i]:
            _keep_label(buffer, records, i)
        elif status[i] & BAD_FEATURES or (labelled and not featured):
            rejected[i] = True
        else:
            _predict(records, i, samples, s)
            if has_left:
                buffer.departed[~entry, b.ID] = 0  # the id is in use again
            if holds != b.NOTHING:
                b.leave(registers, entries, entry)
                registers[b.JOINED if holds == b.LABEL else b.REPLACED] += 1
            if holds >= b.LABEL and not labelled:  # it takes over the label that has come
                heads[i].label_code, labelled = buffer.heads[entry].label_code, True
                copy(labels[i], buffer.labels[entry])
            if ids[i]:
                entry = _keep(
                    buffer, b.BOTH if labelled else b.FEATURES, records, i, s, heads[i].time
                )
                hashing.put(table, ids[i], entry)
            elif labelled:
                _label(samples, s, heads[i].label_code, labels[i])
            s += 1
        now = np.nan if rejected[i] or status[i] & SKIPPED else _advance(buffer, heads[i].time)
        while _is_due(buffer, now, horizon) or registers[b.SIZE] > most:
            entry = registers[b.OLDEST]
            holds = entries[entry, b.HOLDS]
            if holds == b.LABEL:
                _expire_oldest(buffer)
                continue
            _learn_kept(buffer, entry, samples, s, i)
            _label(samples, s, buffer.heads[entry].label_code, buffer.labels[entry])
            fate = b.PAIRED if holds == b.BOTH else b.UNLABELLED
            _depart(buffer, entries[entry, b.ID], fate, samples, s)
            registers[b.EXPIRED] += holds == b.FEATURES
            s += 1
    return s


@kernel
def delayed(
    records: Incoming,
    delay: tuple[int, float],
    buffer: Buffer,
    most: int,
    samples: Outgoing,
    rejected: Bools,
) -> int:
    """Hold back each record's own label for a number of rows, or of seconds."""
    status, _, heads, _ = records
    delay_rows, delay_seconds = delay
    registers, entries, stamps, clock = (
        buffer.registers,
        buffer.entries,
        buffer.stamps,
        buffer.clock,
    )
    s = 0
    for i in range(len(status)):
        if status[i] & (UNUSABLE | BAD_FEATURES):
            rejected[i] = True
            continue
        if status[i] & SKIPPED:
            _predict(records, i, samples, s)
            s += 1
            continue
        # A leap in time counts only from the next record on, so a stray date frees no label.
        time = heads[i].time
        now = clock[0] if np.isnan(time) or time - clock[0] > max(_YEAR, delay_seconds) else time
        if not np.isnan(time):
            clock[0] = time
        while registers[b.SIZE]:
            entry = registers[b.OLDEST]
            if registers[b.TICKS] - entries[entry, b.TICK] <= delay_rows:
                break
            if not stamps[entry] - now <= max(_YEAR, delay_seconds):
                stamps[entry] = now
            if delay_seconds and not stamps[entry] + delay_seconds <= now:
                break
            _learn_kept(buffer, entry, samples, s, i)
            _label(samples, s, buffer.heads[entry].label_code, buffer.labels[entry])
            s += 1
        _predict(records, i, samples, s)
        if status[i] & HAS_TARGET:
            _keep(buffer, b.FEATURES, records, i, s, now)
        else:
            registers[b.TICKS] += 1
        s += 1
        while registers[b.SIZE] > most + 1:
            b.leave(registers, entries, registers[b.OLDEST])
            registers[b.EXPIRED] += 1
    return s


@kernel
def keep_predictions(buffer: Buffer, out: Floats, baseline: Floats, since: int) -> None:
    """Store what was predicted for the features that entered at tick `since` or later."""
    entries, entry = buffer.entries, buffer.registers[b.NEWEST]
    while entry != b.NONE and entries[entry, b.TICK] >= since:
        sample = entries[entry, b.SAMPLE]
        if sample != b.NONE:
            copy(buffer.issued[entry], out[sample])
            copy(buffer.baseline[entry], baseline[sample])
            entries[entry, b.SAMPLE] = b.NONE
        entry = entries[entry, b.OLDER]


@inlined
def _predict(records: Incoming, i: int, samples: Outgoing, s: int) -> None:
    heads, rows, flags, _, origins, _, _ = samples
    heads[s], rows[s], flags[s], origins[s] = records[2][i], i, PREDICT, s


@inlined
def _label(samples: Outgoing, s: int, kind: int, label: Floats) -> None:
    heads, _, flags, labels, _, _, _ = samples
    heads[s].label_code = kind
    flags[s] |= LEARN
    copy(labels[s], label)


@inlined
def _keep(buffer: Buffer, holds: int, records: Incoming, i: int, sample: int, stamp: float) -> int:
    _, ids, heads, labels = records
    entry = b.enter(buffer.registers, buffer.entries, holds)
    buffer.entries[entry, b.ID], buffer.entries[entry, b.SAMPLE] = ids[i], sample
    buffer.heads[entry], buffer.stamps[entry] = heads[i], stamp
    copy(buffer.labels[entry], labels[i])
    if holds == b.LABEL:
        clear(buffer.issued[entry])
        clear(buffer.baseline[entry])
    return entry


@inlined
def _keep_label(buffer: Buffer, records: Incoming, i: int) -> None:
    entry = _keep(buffer, b.LABEL, records, i, b.NONE, records[2][i].time)
    buffer.heads[entry].last = buffer.heads[entry].first
    hashing.put(buffer.table, records[1][i], entry)


@inlined
def _depart(buffer: Buffer, identity: int, fate: int, samples: Outgoing, s: int) -> int:
    """Remember the id with the label of sample s, and say where."""
    place = b.remember(buffer.registers, buffer.table, buffer.departed, identity, fate)
    buffer.departed[place, b.LABEL_CODE] = samples[0][s].label_code
    copy(buffer.departed_labels[place], samples[3][s])
    return place


@inlined
def _count_late(buffer: Buffer, place: int, code: int, label: Floats) -> None:
    """A label for an id that has left. A state of format 1 kept no label to compare with."""
    earlier = buffer.departed[place, b.LABEL_CODE]
    if buffer.departed[place, b.FATE] == b.UNLABELLED:
        buffer.registers[b.TOO_LATE] += 1
    elif earlier and _differ(earlier, buffer.departed_labels[place], code, label):
        buffer.registers[b.CORRECTED] += 1
        buffer.departed[place, b.LABEL_CODE] = code
        copy(buffer.departed_labels[place], label)
    else:
        buffer.registers[b.REPEATED] += 1


@inlined
def _count_again(buffer: Buffer, entry: int, records: Incoming, i: int) -> None:
    """A label for an entry that has one. The first stands, as it would if it had been learned."""
    _, _, heads, labels = records
    code = buffer.heads[entry].label_code
    differs = _differ(code, buffer.labels[entry], heads[i].label_code, labels[i])
    buffer.registers[b.CORRECTED if differs else b.REPEATED] += 1


@inlined
def _differ(code: int, label: Floats, other_code: int, other: Floats) -> bool:
    if np.isnan(label[0]):  # a class in words
        return code >> CLASS_SHIFT != other_code >> CLASS_SHIFT
    differences = 0
    for t in range(len(label)):
        differences += label[t] != other[t]
    return differences > 0


@inlined
def _learn_kept(buffer: Buffer, entry: int, samples: Outgoing, s: int, i: int) -> None:
    """Take the entry out as a sample, with the prediction that was issued for it."""
    heads, rows, flags, _, origins, out, baseline = samples
    heads[s], rows[s], flags[s], origins[s] = (
        buffer.heads[entry],
        i,
        0,
        buffer.entries[entry, b.SAMPLE],
    )
    if origins[s] == b.NONE:
        origins[s] = s
        copy(out[s], buffer.issued[entry])
        copy(baseline[s], buffer.baseline[entry])
    b.leave(buffer.registers, buffer.entries, entry)


@inlined
def _signature(codes: Ints) -> int:
    """A Bloom filter of the fields."""
    bits = 0
    for code in codes:
        bits |= 1 << (code & 63) | 1 << (code >> 6 & 63)
    return bits


@inlined
def _is_other_half(codes: Ints, signature: int) -> bool:
    """Whether the earlier record of this id lacked at least half of these fields."""
    lacked = 0
    for c in range(len(codes)):
        lacked += _signature(codes[c : c + 1]) & ~signature != 0
    return lacked > 0 and 2 * lacked >= len(codes)


@inlined
def _note_label_signature(signatures: Ints, signature: int) -> None:
    """Move it to the front, in place of itself or else of the oldest."""
    moved = signature
    for n in range(len(signatures)):
        signatures[n], moved = moved, signatures[n]
        if moved == signature:
            break


@inlined
def _advance(buffer: Buffer, now: float) -> float:
    if not np.isnan(now):
        buffer.clock[buffer.registers[b.TIMES_SEEN] % b.CLOCK] = now
        buffer.registers[b.TIMES_SEEN] += 1
        buffer.registers[b.OVERDUE] += 1
    return now


@inlined
def _is_due(buffer: Buffer, now: float, horizon: float) -> bool:
    """Whether most recent records are past the oldest entry's horizon.

    Wrong dates come in bursts, so a leap in time needs witnesses: as many records as are waiting,
    for each year that it leaps.
    """
    registers = buffer.registers
    if np.isnan(now):
        return False
    overdue = _overdue(buffer, now, horizon)
    if overdue <= 0:
        registers[b.OVERDUE] = 0
        return False
    return registers[b.OVERDUE] >= min(registers[b.SIZE] * overdue / _YEAR, _MOST_WITNESSES)


@inlined
def _overdue(buffer: Buffer, now: float, horizon: float) -> float:
    """How long the oldest entry is past its horizon, or 0 unless most recent records agree."""
    registers, stamps, entry = buffer.registers, buffer.stamps, buffer.registers[b.OLDEST]
    if entry == b.NONE:
        return 0.0
    if np.isnan(stamps[entry]):
        stamps[entry] = now
    if stamps[entry] > now + horizon:  # from the future: send it back, lest it shield the others
        holds = buffer.entries[entry, b.HOLDS]
        b.leave(registers, buffer.entries, entry)
        b.enter(registers, buffer.entries, holds)
    due = stamps[entry] + horizon
    if now <= due:
        return 0.0
    past = 0
    for time in buffer.clock:
        past += time > due
    return now - due if 2 * past > min(registers[b.TIMES_SEEN], b.CLOCK) else 0.0


@inlined
def _expire_oldest(buffer: Buffer) -> None:
    registers, entries = buffer.registers, buffer.entries
    entry = registers[b.OLDEST]
    if entries[entry, b.HOLDS] == b.FEATURES:
        b.remember(registers, buffer.table, buffer.departed, entries[entry, b.ID], b.UNLABELLED)
        registers[b.EXPIRED] += 1
    else:
        hashing.remove(buffer.table, entries[entry, b.ID])
        registers[b.LABELS_EXPIRED] += 1
    b.leave(registers, entries, entry)
