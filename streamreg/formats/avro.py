"""Avro, read by fastavro under the writer's schema."""

import json
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import IO, Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streamreg.data.batch import bytes_as_text
from streamreg.errors import InputError
from streamreg.formats import blocks, logical

_GLANCED_FIRST, _GLANCED = 1024, 8  # records: of the file, and then of each block
# Python's own encoder keeps an infinity, which must not pass for a missing value.
_as_json = json.JSONEncoder(ensure_ascii=False, default=bytes_as_text).encode

# fastavro finds a reader by type and logical type. These names are ours, and change no one else's.
_OURS = "streamreg."
LOGICAL_READERS |= {
    f"{kind}-{_OURS}{name}": lambda count, *_, read=read: read(count)
    for name, read in logical.COUNTED.items()
    for kind in ("int", "long")
}
LOGICAL_READERS |= {
    f"{kind}-{_OURS}decimal": lambda unscaled, schema, _: logical.decimal(
        unscaled, (schema or {}).get("scale", 0)
    )
    for kind in ("bytes", "fixed")
}
LOGICAL_READERS[f"float-{_OURS}single"] = lambda number, *_: logical.single(number)
LOGICAL_READERS[f"record-{_OURS}{logical.VARIABLE_DECIMAL}"] = lambda parts, *_: logical.decimal(
    parts["value"], parts["scale"]
)


def bundle(texts: Sequence[str]) -> str:
    """A schema, last, with those that it refers to, as one text."""
    return json.dumps([json.loads(text) for text in texts])


def reader(bundled: str) -> Callable[[bytes], Any]:
    read_next = _next_reader(bundled)

    def read(payload: bytes) -> Any:
        value = read_next(stream := BytesIO(payload))
        if stream.tell() < len(payload):
            raise ValueError("bytes are left over")
        return value

    return read


def container_as_lines(file: IO[bytes], glancing: bool) -> Iterator[bytes]:
    """An object container file as JSON Lines. A glance has the start of every block."""
    chunk, records = bytearray(), 0
    try:
        container: Any = fastavro.block_reader(file)
        read = _next_reader(bundle([container.metadata["avro.schema"]]))
        for block in container:
            is_cut = glancing and records > _GLANCED_FIRST
            for _ in range(min(block.num_records, _GLANCED) if is_cut else block.num_records):
                chunk += f"{_as_json(read(block.bytes_))}\n".encode()
            records += block.num_records
            if len(chunk) >= blocks.BLOCK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    except Exception as error:  # whatever a library makes of bytes from elsewhere
        raise InputError(
            f"the Avro file is truncated or damaged after {records:,} records: {error}"
        ) from None
    yield bytes(chunk)


def _next_reader(bundled: str) -> Callable[[IO[bytes]], Any]:
    *references, root = map(_with_our_types, json.loads(bundled))
    named: dict[str, Any] = {}
    for reference in references:
        fastavro.parse_schema(reference, named)
    # Only a record keeps the types that it refers to, and one of a single field has the same bytes.
    if is_wrapped := not (isinstance(root, dict) and root["type"] == "record"):
        root = {"type": "record", "name": "_Root", "fields": [{"name": "value", "type": root}]}
    schema = fastavro.parse_schema(root, named)

    def read(stream: IO[bytes]) -> Any:
        value: Any = fastavro.schemaless_reader(stream, schema)
        return value["value"] if is_wrapped else value

    return read


def _with_our_types(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_our_types, schema))
    if schema == "float":
        schema = {"type": schema}
    if not isinstance(schema, dict):
        return schema
    inner = {part: _with_our_types(schema[part]) for part in ("items", "values") if part in schema}
    if "fields" in schema:
        # Defaults are a reader's affair, and many writers' do not match their types.
        fields = schema["fields"]
        inner["fields"] = [{"name": f["name"], "type": _with_our_types(f["type"])} for f in fields]
    name = schema.get("logicalType") or schema.get("connect.name")
    name = "single" if schema["type"] == "float" else name
    return schema | inner | ({"logicalType": f"{_OURS}{name}"} if name else {})
