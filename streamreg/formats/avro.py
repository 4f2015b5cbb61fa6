"""Avro, read by fastavro under the writer's schema."""

import json
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streamreg.formats import logical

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
    *references, root = map(_with_our_types, json.loads(bundled))
    named: dict[str, Any] = {}
    for reference in references:
        fastavro.parse_schema(reference, named)
    # Only a record keeps the types that it refers to, and one of a single field has the same bytes.
    if is_wrapped := not (isinstance(root, dict) and root["type"] == "record"):
        root = {"type": "record", "name": "_Root", "fields": [{"name": "value", "type": root}]}
    schema = fastavro.parse_schema(root, named)

    def read(payload: bytes) -> Any:
        value: Any = fastavro.schemaless_reader(stream := BytesIO(payload), schema)
        if stream.tell() < len(payload):
            raise ValueError("bytes are left over")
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
