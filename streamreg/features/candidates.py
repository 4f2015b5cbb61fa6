"""The candidates of a decision, and the action that a record says was taken.

Candidates are a row's last cells. Each has a CANDIDATE cell, whose code is its id and whose number
the learner sets to its expected reward, and then a cell for each of its features.
"""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Bools, Floats, Ints, Records, allocating_kernel, kernel
from streamreg.data import column as marks
from streamreg.data.batch import NESTED, Batch, flatten, scalar
from streamreg.data.column import name_of
from streamreg.errors import InputError
from streamreg.features.block import HEAD, KIND, TIME, UNKNOWN, Block, Spellings
from streamreg.features.fields import Field, blame
from streamreg.learners.base import OF_CANDIDATE, Offers
from streamreg.settings import Settings

CANDIDATE, ITS_NUMBER, ITS_TOKEN = OF_CANDIDATE
_LEAST_PROPENSITY = 1e-12


class Candidate(NamedTuple):
    id: Any  # as the record spelt it
    name: str
    codes: tuple[int, ...]
    numbers: tuple[float, ...]


class Offer:
    """One record's candidates."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        if not candidates:
            raise InputError("the record has no candidates")
        self.candidates = candidates
        self.ids, self.names, codes, numbers = zip(*candidates, strict=True)
        self.places = {own[0] ^ CANDIDATE: place for place, own in enumerate(codes)}  # by action
        if len(self.places) < len(candidates):
            twice = next(name for n, name in enumerate(self.names) if name in self.names[:n])
            raise InputError(f"the candidate {twice!r} is listed twice")
        self.codes = np.fromiter(chain.from_iterable(codes), np.int64)
        self.numbers = np.fromiter(chain.from_iterable(numbers), float)

    @cached_property
    def literals(self) -> list[str]:
        """The ids as JSON."""
        return [msgspec.json.encode(each).decode() for each in self.ids]

    def ranked(self, numbers: Floats) -> list[int]:
        """Their places, from best to worst, by the row's numbers once it has been predicted."""
        return _ranked(self.codes, numbers[len(numbers) - len(self.codes) :]).tolist()


def action_of(name: str) -> int:
    return hashing.hash_name(name) & hashing.FLOAT_BITS


def offer_of(listed: Any) -> Offer:
    """From a list of names or of objects, or from a table's cell that spells one."""
    if isinstance(listed, str):
        return _of_text(listed)
    if isinstance(listed, Mapping) or not isinstance(listed, NESTED | range):
        raise InputError("the candidates must be a list of names, or of objects with an 'id'")
    if len(listed) > limits.CANDIDATES:
        raise InputError(f"the record has more than {limits.CANDIDATES:,} candidates")
    try:
        return _of_names(*listed)
    except TypeError:  # objects
        return Offer([candidate_of(each) for each in listed])


def candidate_of(given: Any) -> Candidate:
    try:
        return (
            _candidate(*chain(*given.items())) if type(given) is dict else _candidate("id", given)
        )
    except TypeError:  # it is nested
        if not isinstance(given, Mapping):
            raise InputError("a candidate must be a name, or an object with an 'id'") from None
        return _candidate(*chain(*flatten(given).items()))


def read(
    batch: Batch, settings: Settings, heads: Records, faults: dict[int, str]
) -> tuple[list[Offer | None], Bools]:
    """Each record's offer, and whether it has one or an action. Fills in the logged actions."""
    assert settings.action
    logged, size = batch.column(settings.action), batch.size
    hashes, lengths = hashing.hashes_and_lengths(logged.names())
    heads["action"], heads["propensity"] = hashes & hashing.FLOAT_BITS, np.nan
    blame(faults, lengths > limits.KEY_LENGTH, f"the action is over {limits.KEY_LENGTH} bytes long")
    if settings.propensity:
        column, name = batch.column(settings.propensity), f"the propensity {settings.propensity!r}"
        is_possible = (column.numbers >= _LEAST_PROPENSITY) & (column.numbers <= 1)
        is_possible &= column.marks == marks.NUMBER
        blame(faults, column.has_value & ~is_possible, f"{name} must be above 0, and at most 1")
        blame(faults, column.has_value & (hashes == 0), f"{name} needs {settings.action!r}")
        heads["propensity"] = column.numbers
    offers: list[Offer | None] = [None] * size
    if not settings.actions:
        return offers, hashes != 0
    listed = batch.column(settings.actions)
    for row, (text, action) in enumerate(
        zip(listed.names(), heads["action"].tolist(), strict=True)
    ):
        try:
            if not text:
                raise InputError(f"the record has no candidates in {settings.actions!r}")
            offers[row] = offer = _of_text(text)
            if action and int(action) not in offer.places:
                raise InputError(f"the action {logged.names()[row]!r} is not among the candidates")
        except InputError as error:
            faults.setdefault(row, str(error))
    return offers, listed.has_value | (hashes != 0)


def as_block(offers: Sequence[Offer | None]) -> Block:
    """Rows of just these candidates' cells."""
    distinct = {offer: n for n, offer in enumerate(dict.fromkeys(filter(None, offers)))}
    counts = np.array([len(offer.codes) for offer in distinct] + [0])
    places = np.array([distinct[offer] if offer else -1 for offer in offers], np.int64)
    heads = np.zeros(len(offers), HEAD)
    heads["first"] = heads["first_code"] = (np.cumsum(counts) - counts)[places]
    heads["cells"] = counts[places]
    codes = np.concatenate([np.zeros(0, np.int64), *(offer.codes for offer in distinct)])
    numbers = np.concatenate([np.zeros(0), *(offer.numbers for offer in distinct)])
    return Block(heads, np.zeros((len(offers), 0)), codes, numbers, Spellings())


def without_candidates(block: Block) -> Block:
    own = Block(block.heads.copy(), block.labels, block.codes, block.numbers, block.spellings)
    _cut(own)
    return own


def offers_in(block: Block, own: Block) -> Offers:
    """As a learner takes them. `own` is the block without them."""
    heads, before = block.heads, own.heads["cells"]
    places = heads["first_code"] + before, heads["first"] + before, heads["cells"] - before
    logged = np.c_[heads["action"], heads["propensity"]]
    return Offers(np.column_stack([*places, heads["record"]]), logged, block.codes, block.numbers)


@allocating_kernel
def rankings(block: Block) -> Ints:
    """`Offer.ranked` for each row in turn."""
    places, end = np.empty(block.heads["cells"].sum(), np.int64), 0
    for i in range(len(block.heads)):
        own = _ranked(*block.row(i))
        places[end : end + len(own)], end = own, end + len(own)
    return places[:end]


@allocating_kernel
def _ranked(codes: Ints, numbers: Floats) -> Ints:
    return np.argsort(-numbers[codes & KIND == CANDIDATE], kind="mergesort")


@kernel
def _cut(block: Block) -> None:
    for i, head in enumerate(block.heads):
        codes: Ints = block.row(i)[0]
        head.cells = 0
        while head.cells < len(codes) and codes[head.cells] & KIND < CANDIDATE:
            head.cells += 1


@lru_cache(maxsize=64)
def _of_text(text: str) -> Offer:
    """JSON; or Python, as pandas writes a list; or names between commas."""
    if not text.lstrip().startswith(("[", "{")):
        return offer_of([name.strip() for name in text.split(",")])
    try:
        return offer_of(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy writes ['a' 'b'], which Python would read as one name.
            if repr(listed := ast.literal_eval(text)).replace(" ", "") == "".join(text.split()):
                return offer_of(listed)
    raise InputError("the candidates are not a list in JSON")


@lru_cache(maxsize=64, typed=True)
def _of_names(*names: Any) -> Offer:
    return Offer([candidate_of(name) for name in names])


@lru_cache(maxsize=1 << 15, typed=True)
def _candidate(*fields: Any) -> Candidate:
    """Names and values in turn: only so does the cache tell True from 1."""
    given = dict(zip(fields[::2], fields[1::2], strict=True))
    if isinstance(identity := given.pop("id", None), NESTED):
        raise InputError("a candidate's 'id' must be one value")
    if not (name := name_of(identity := scalar(identity))):
        raise InputError("a candidate has no name, or no 'id'")
    if len(name.encode(errors="replace")) > limits.KEY_LENGTH:
        raise InputError(f"a candidate's id is over {limits.KEY_LENGTH} bytes long")
    cells = [(CANDIDATE | action_of(name), 0.0)]
    for field, value in sorted(flatten(given).items()):
        for code, number in _field(field).read_one(value):
            if code & KIND <= TIME:
                cells.append((ITS_NUMBER | code & hashing.FLOAT_BITS, number))
            elif code & KIND != UNKNOWN:
                cells.append((ITS_TOKEN | int(number), 1.0))
    return Candidate(identity, name, *zip(*dict(cells).items(), strict=True))


@lru_cache(maxsize=1 << 10)
def _field(name: str) -> Field:
    return Field(f"candidate.{name}", finds_text=True)
