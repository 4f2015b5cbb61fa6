"""Protobuf, read by Google's library under the writer's descriptors."""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import cache, lru_cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError

from streamreg.formats import logical, variant
from streamreg.formats.proto_files import bundle, sources_of

__all__ = ["Reader", "bundle", "sources_of"]

Convert = Callable[[Any], Any]

_WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda m: logical.moment(
        m.seconds * logical.NANO + m.nanos, logical.NANO
    ),
    "google.protobuf.Duration": lambda m: m.seconds + m.nanos / logical.NANO,
    "google.protobuf.FloatValue": lambda m: logical.single(m.value),
    **{
        f"google.protobuf.{kind}Value": lambda m: m.value
        for kind in ("Double", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
    },
    **{
        f"google.protobuf.{kind}": json_format.MessageToDict
        for kind in ("Struct", "Value", "ListValue")
    },
    "google.type.Date": lambda m: date(m.year or 1, m.month or 1, m.day or 1).isoformat(),
    "google.type.TimeOfDay": lambda m: 3600 * m.hours + 60 * m.minutes + m.seconds,
    "google.type.Decimal": lambda m: m.value,
    "confluent.type.Decimal": lambda m: logical.decimal(m.value, m.scale),
    "confluent.type.Variant": lambda m: variant.read(m.metadata, m.value),
}


class _Type(NamedTuple):
    descriptor: Any
    parse: Callable[[bytes], Any]
    convert: Convert


class Reader:
    """Without a `message` name, each payload begins with the indexes of its type in the file."""

    def __init__(self, bundled: str, message: str | None) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        for self._file in FileDescriptorSet.FromString(base64.b64decode(bundled)).file:
            self._pool.Add(self._file)
        self._converter, self._types = cache(self._make_converter), lru_cache(self._find_types)
        self._zeros, self._implicit = cache(self._zeros_of), cache(self._find_implicit)
        self.always_set: set[str] = set()  # fields, of the types read so far, that have no null
        self._named = None if message is None else self._types((self._index_of(message),))

    def __call__(self, payload: bytes, absent: Sequence[tuple[str, ...]] = ()) -> Any:
        """Each group of `absent` fields is left out, and not zeros, if the wire has none of it."""
        indexes, start = ((), 0) if self._named else _indexes(payload)
        types, content = self._named or self._types(indexes), payload[start:]
        descriptor, parse, convert = _best_fit(types, content) if len(types) > 1 else types[0]
        record = convert(parse(content))
        for names in absent:
            _drop_zeros(record, self._implicit(descriptor, names))
        return record

    def _index_of(self, message: str) -> int:
        names = [each.name for each in self._file.message_type]
        if not names or (message and message not in names):
            raise ValueError(f"it has no message {message!r}, but {', '.join(names) or 'none'}")
        if names[1:] and not message:
            raise ValueError(f"it has several messages: add one's name, as in FILE#{names[-1]}")
        return names.index(message or names[0])

    def _find_types(self, indexes: Sequence[int]) -> list[_Type]:
        """Those that the indexes may mean, the likeliest first."""
        name = ".".join(
            filter(None, [self._file.package, self._file.message_type[indexes[0]].name])
        )
        found = [self._pool.FindMessageTypeByName(name)]
        for index in indexes[1:]:
            found = [nested for outer in found for nested in _nested_at(outer, index)]
        parser_of = message_factory.GetMessageClass
        return [_Type(each, parser_of(each).FromString, self._converter(each)) for each in found]

    def _find_implicit(self, descriptor: Any, names: Sequence[str]) -> list[tuple[list[str], Any]]:
        """The path of each field that is there, with its zero, or None if it can be absent."""
        found = []
        for name in names:
            holder, (*outer, last) = descriptor, name.split(".")
            for step in outer:
                holder = getattr(holder and holder.fields_by_name.get(step), "message_type", None)
            if holder and last in holder.fields_by_name and holder.full_name not in _WELL_KNOWN:
                found.append(([*outer, last], self._zeros(holder).get(last)))
        return found

    def _zeros_of(self, descriptor: Any) -> dict[str, Any]:
        """The wire leaves out a zero, unless the field is `optional`."""
        return {
            field.name: (self._of_field(field) or _same)(field.default_value)
            for field in descriptor.fields
            if not (field.has_presence or field.is_repeated)
        }

    def _make_converter(self, descriptor: Any) -> Convert:
        if descriptor.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[descriptor.full_name]
        fields = {field: (field.name, self._of_field(field)) for field in descriptor.fields}
        zeros = self._zeros(descriptor)
        self.always_set |= zeros.keys()

        def as_record(message: Any) -> dict[str, Any]:
            record = zeros.copy()
            for field, value in message.ListFields():
                name, convert = fields.get(field) or (field.name, str)  # an extension
                record[name] = convert(value) if convert else value
            return record

        return as_record

    def _of_field(self, field: Any) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            each = self._of_value(field.message_type.fields_by_name["value"]) or _same
            return lambda entries: {str(key): each(entries[key]) for key in sorted(entries)}
        convert = self._of_value(field)
        return (
            (lambda values: list(map(convert or _same, values))) if field.is_repeated else convert
        )

    def _of_value(self, field: Any) -> Convert | None:
        if field.message_type:  # found when it is needed, since a type may hold itself
            return lambda message: self._converter(field.message_type)(message)
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number) or f"unknown_{number}"
        return logical.single if field.type == field.TYPE_FLOAT else None


def _same(value: Any) -> Any:
    return value


def _indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """A count and then so many indexes, as zigzag varints; none means the first. And their end."""
    if not payload[0]:
        return (0,), 1
    numbers, value, shift = list[int](), 0, 0
    for end, byte in enumerate(payload[:64], 1):
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value >> 1)
            value = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]), end
    raise ValueError("its message indexes do not end")


def _nested_at(outer: Any, index: int) -> list[Any]:
    """Writers differ on whether the entries of maps count as nested types, and on where they stand.

    One that registered the schema itself agrees with the registry, so that order comes first.
    """
    nested = list(outer.nested_types)
    own = [each for each in nested if not each.GetOptions().map_entry]
    others = own[max(index - (len(nested) - len(own)), 0) : index + 1]
    return list(dict.fromkeys([*(t for t in nested[index : index + 1] if t in own), *others[::-1]]))


def _best_fit(types: Sequence[_Type], content: bytes) -> _Type:
    """The first that accounts for the most of the message."""

    def unread(kind: _Type) -> int:
        with suppress(DecodeError):
            size = (message := kind.parse(content)).ByteSize()
            message.DiscardUnknownFields()
            return size - message.ByteSize()
        return len(content) + 1

    return min(types, key=unread)


def _drop_zeros(record: Any, zeros: Sequence[tuple[list[str], Any]]) -> None:
    """All of them or none, since a zero beside another target's label is a label too."""
    held = []
    for (*outer, name), zero in zeros:
        holder = record
        for step in outer:
            holder = holder.get(step) if type(holder) is dict else None
        if type(holder) is dict and name in holder:
            if holder[name] != zero:
                return
            held.append((holder, name))
    for holder, name in held:
        del holder[name]
