"""Protobuf's schemas, as text or as descriptors, gathered into one set of descriptors."""

import base64
import binascii
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

Files = dict[str, FileDescriptorProto]  # each after those that it imports

_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_GOOGLE = re.compile(r"google/(protobuf|type)/\w+\.proto")
# A registry knows these without being told, and so lists them in no schema's references.
_CONFLUENT = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/types/decimal.proto": """syntax = "proto3";
        import public "confluent/type/decimal.proto";""",
    "confluent/type/variant.proto": """syntax = "proto3"; package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta {
            string doc = 1; map<string, string> params = 2; repeated string tags = 3;
            repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }"""
    + "".join(
        f"extend google.protobuf.{kind}Options {{ Meta {name}_meta = 1088; }}"
        for kind, name in (
            *((kind, kind.lower()) for kind in ("File", "Message", "Field", "Enum")),
            ("EnumValue", "enum_value"),
        )
    ),
}
# A registry's text spells out a map's entry, with an option that protoc keeps for itself.
_MAP_ENTRY, _MARK = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;"), "IsMapEntry__"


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
        marked = _MAP_ENTRY.sub(f"message {_MARK} {{}}", text)
        Path(folder, "schema").write_text(marked, encoding="utf-8")
        Path(folder, "in").write_bytes(FileDescriptorSet(file=imports.values()).SerializeToString())
        protoc = "import sys; from grpc_tools import protoc; sys.exit(protoc.main(sys.argv))"
        options = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", "schema"]
        done = subprocess.run(
            [sys.executable, "-c", protoc, *options], cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            raise ValueError(done.stderr.strip().splitlines()[-1])
        file = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
    for message in file.message_type:
        _arrange(message)
    return file


def _arrange(message: DescriptorProto) -> None:
    """Number the nested types as a registry does: those in its text, and then those of `map<>`."""
    message.nested_type.sort(key=lambda nested: nested.options.map_entry)
    if [nested.name for nested in message.nested_type] == [_MARK]:
        del message.nested_type[:]
        message.options.map_entry = True
    for nested in message.nested_type:
        _arrange(nested)
