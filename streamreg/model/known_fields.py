"""Which of a record's fields a model can make nothing of."""

from typing import TYPE_CHECKING

from streamreg.data.batch import Record, flatten
from streamreg.data.column import Item
from streamreg.errors import InputError
from streamreg.features.block import CATEGORY, KIND, NUMBER, TIME, UNKNOWN, WORD, field_code
from streamreg.features.fields import Field
from streamreg.features.tallies import COMMON

if TYPE_CHECKING:
    from streamreg.model.model import Model

_NUMBERS = frozenset({float, int})


class KnownFields:
    """Each field with the kinds of value that it has had: text says nothing among numbers.

    It holds until the model learns more.
    """

    def __init__(self, model: "Model") -> None:
        self._schema, vocabulary = model.schema, model.vocabulary
        self._names, self._codes = set(vocabulary.fields), set[int]()
        self._take_numbers = set(model.settings.roles)
        tallies = vocabulary.tallies.fields[["numbers", "times", "texts", "words"]].tolist()
        for name, (numbers, times, texts, words) in zip(vocabulary.fields, tallies, strict=True):
            counts = {NUMBER: numbers, TIME: times} | dict.fromkeys((CATEGORY, WORD), texts + words)
            enough = min(COMMON, max(counts.values()))  # a stray value or two teach nothing
            kinds = [kind for kind, count in counts.items() if count >= enough]
            self._codes.update(field_code(name) | kind for kind in kinds)
            if NUMBER in kinds:
                self._take_numbers.add(name)

    def unknown_in(self, record: Record) -> list[str]:
        numeric = self._take_numbers
        if numeric.issuperset(record) and _NUMBERS.issuperset(map(type, record.values())):
            return []
        rest = {n: v for n, v in record.items() if type(v) not in _NUMBERS or n not in numeric}
        return [
            name
            for name, value in flatten(rest, self._schema.wants).items()
            if value is not None and (field := self._schema.field(name))
            if not (name in self._schema.settings.entity or self._knows(field, value))
        ]

    def _knows(self, field: Field, value: object) -> bool:
        try:
            codes = [code for code, _ in field.read_one(value)]
        except InputError:
            return False
        if any(code & KIND != UNKNOWN for code in codes):
            return self._codes.issuperset(codes)
        # A missing value is of no kind, but its name may be misspelt.
        is_in_list = type(value) is Item and field.name.rpartition(".")[0] in self._names
        return is_in_list or field.name in self._names
