"""64-bit names for ids, keys and categories, and a table that kernels can look them up in.

Hashes are stored in states, so this function is part of the format. Zero means absent.
"""

import numpy as np
import polars as pl

from streamreg.compiled import Flags, Floats, Ints, inlined, kernel
from streamreg.compiled.prefetch import prefetch

MISSING = np.iinfo(np.int64).min
FLOAT_BITS = (1 << 52) - 1  # as much of a hash as a float holds exactly


def hash_names(names: pl.Series) -> Ints:
    return hashes_and_lengths(names)[0]


def hashes_and_lengths(names: pl.Series) -> tuple[Ints, Ints]:
    names = names.fill_null("") if names.has_nulls() else names
    joined = np.frombuffer(names.str.join("").cast(pl.Binary).item(), np.uint8)
    lengths = names.str.len_bytes().to_numpy().astype(np.int64)
    _hash_spans(joined, lengths, hashes := np.empty_like(lengths))
    return hashes, lengths


def hash_name(name: str) -> int:
    return _hash_bytes(np.frombuffer(name.encode(errors="replace"), np.uint8))


def salted(hashes: Ints, salt: "int | Ints") -> Floats:
    """Hashes within the scope of a field or a key, as floats."""
    return ((hashes ^ (salt >> 7)) & FLOAT_BITS).astype(np.float64)


def salted_one(hashed: int, salt: int) -> int:
    return (hashed ^ (salt >> 7)) & FLOAT_BITS


@kernel
def _hash_bytes(text: Flags) -> int:
    """FNV-1a, then the finaliser of SplitMix64, which makes the low bits as good as the high."""
    h = np.uint64(0xCBF29CE484222325)
    for byte in text:
        h = (h ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(h ^ (h >> np.uint64(31))) if len(text) else 0  # type: ignore[return-value]


@kernel
def _hash_spans(joined: Flags, lengths: Ints, hashes: Ints) -> None:
    start = 0
    for i in range(len(lengths)):
        hashes[i] = _hash_bytes(joined[start : start + lengths[i]])
        start += lengths[i]


def table_of(hashes: Ints, values: Ints, room: int) -> Ints:
    """Rows of (hash, value) with linear probing, at most half full with `room` entries."""
    table = np.zeros((1 << (2 * room).bit_length(), 2), np.int64)
    if len(hashes):
        put_all(table, hashes, values)
    return table


@inlined
def _probe(table: Ints, hashed: int) -> int:
    mask = len(table) - 1
    at = hashed & mask
    while table[at, 0] != hashed and table[at, 0] != 0:
        at = (at + 1) & mask
    return at


@inlined
def expect(table: Ints, hashed: int) -> None:
    """Start to load the place that a later call will need: a large table is not in the cache."""
    prefetch((table,), hashed & (len(table) - 1))


@kernel
def get(table: Ints, hashed: int) -> int:
    at = np.uint64(_probe(table, hashed))
    return table[at, 1] if table[at, 0] else MISSING


@kernel
def put(table: Ints, hashed: int, value: int) -> None:
    at = _probe(table, hashed)
    table[at, 0], table[at, 1] = hashed, value


@kernel
def remove(table: Ints, hashed: int) -> None:
    """Close the gap with later entries of the run, so that no tombstones gather."""
    mask = len(table) - 1
    gap = _probe(table, hashed)
    at = (gap + 1) & mask
    while table[at, 0]:
        if (at - table[at, 0]) & mask >= (at - gap) & mask:
            table[gap, 0], table[gap, 1] = table[at, 0], table[at, 1]
            gap = at
        at = (at + 1) & mask
    table[gap, 0] = 0


def get_all(table: Ints, hashes: Ints) -> Ints:
    _get_all(table, hashes, values := np.empty_like(hashes))
    return values


@kernel
def _get_all(table: Ints, hashes: Ints, values: Ints) -> None:
    for i in range(len(hashes)):
        values[i] = get(table, hashes[i])


@kernel
def put_all(table: Ints, hashes: Ints, values: Ints) -> None:
    for i in range(len(hashes)):
        put(table, hashes[i], values[i])
