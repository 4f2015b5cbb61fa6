"""Protobuf, read by Google's library under the writer's descriptors."""

import base64
import binascii
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from streamreg.formats import logical

Convert = Callable[[Any], Any]
Files = dict[str, FileDescriptorProto]  # each after those that it imports

_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_GOOGLE = re.compile(r"google/(protobuf|type)/\w+\.proto")
# A registry knows these without being told, and so lists them in no schema's references.
_CONFLUENT = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta {
            string doc = 1; map<string, string> params = 2; repeated string tags = 3;
        }"""
    + "".join(
        f"extend google.protobuf.{kind}Options {{ Meta {name}_meta = 1088; }}"
        for kind, name in (
            *((kind, kind.lower()) for kind in ("File", "Message", "Field", "Enum")),
            ("EnumValue", "enum_value"),
        )
    ),
}
_CONFLUENT["confluent/types/decimal.proto"] = _CONFLUENT["confluent/type/decimal.proto"]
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
}


def bundle(sources: Mapping[str, str]) -> str:
    """Files by name, the schema's own last, as one text. Each is .proto text or its descriptor."""
    files: Files = {}
    _gather(list(sources)[-1], _CONFLUENT | dict(sources), files)
    return base64.b64encode(FileDescriptorSet(file=files.values()).SerializeToString()).decode()


def sources_of(path: Path) -> dict[str, str]:
    """A .proto file, after all that it imports from its own folder or one above."""
    found: dict[str, str] = {}

    def add(name: str, file: Path) -> None:
        found[name] = text = file.read_text(encoding="utf-8-sig")
        for other in _IMPORT.findall(text):
            places = (folder / other for folder in path.resolve().parents)
            if other not in found and (place := next(filter(Path.is_file, places), None)):
                add(other, place)

    add(path.name, path)
    return dict(reversed(found.items()))


class Reader:
    """Without a `message` name, each payload begins with the indexes of its type in the file."""

    def __init__(self, bundled: str, message: str | None) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        for self._file in FileDescriptorSet.FromString(base64.b64decode(bundled)).file:
            self._pool.Add(self._file)
        self._converter, self._type = cache(self._make_converter), cache(self._find_type)
        self.always_set: set[str] = set()  # fields, of the types read so far, that have no null
        self._named = None if message is None else self._type((self._index_of(message),))

    def __call__(self, payload: bytes) -> Any:
        indexes, start = ((), 0) if self._named else _indexes(payload)
        parse, convert = self._named or self._type(indexes)
        return convert(parse(payload[start:]))

    def _index_of(self, message: str) -> int:
        names = [each.name for each in self._file.message_type]
        if not names or (message and message not in names):
            raise ValueError(f"it has no message {message!r}, but {', '.join(names) or 'none'}")
        if names[1:] and not message:
            raise ValueError(f"it has several messages: add one's name, as in FILE#{names[-1]}")
        return names.index(message or names[0])

    def _find_type(self, indexes: Sequence[int]) -> tuple[Callable[[bytes], Any], Convert]:
        names, types = [self._file.package], self._file.message_type
        for index in indexes:
            names.append(types[index].name)
            types = types[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor).FromString, self._converter(descriptor)

    def _make_converter(self, descriptor: Any) -> Convert:
        if descriptor.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[descriptor.full_name]
        fields = {field: (field.name, self._of_field(field)) for field in descriptor.fields}
        # The wire leaves out a zero, unless the field is `optional`: it is still a zero.
        zeros = {
            name: convert(field.default_value) if convert else field.default_value
            for field, (name, convert) in fields.items()
            if not (field.has_presence or field.is_repeated)
        }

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


def _gather(name: str, sources: Mapping[str, str], files: Files) -> None:
    if name in files:
        return
    file = None
    if _GOOGLE.fullmatch(name):
        module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    elif name not in sources:
        raise ValueError(f"it imports {name}, which is missing")
    else:
        try:
            file = FileDescriptorProto.FromString(base64.b64decode(sources[name], validate=True))
        except (binascii.Error, ValueError):
            text = re.sub(r"(?m)^\s*//.*", "", sources[name])
    for imported in file.dependency if file else _IMPORT.findall(text):
        _gather(imported, sources, files)
    files[name] = file or _compiled(text, files)
    files[name].name = name


def _compiled(text: str, imports: Files) -> FileDescriptorProto:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema").write_text(text, encoding="utf-8")
        Path(folder, "in").write_bytes(FileDescriptorSet(file=imports.values()).SerializeToString())
        protoc = "import sys; from grpc_tools import protoc; sys.exit(protoc.main(sys.argv))"
        options = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", "schema"]
        done = subprocess.run(
            [sys.executable, "-c", protoc, *options], cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            raise ValueError(done.stderr.strip().splitlines()[-1])
        return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
