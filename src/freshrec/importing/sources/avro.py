"""Avro bodies in JSON's types, each read with the schema that wrote it."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro
import fastavro.read
import msgspec

from freshrec.importing.sources.json_values import json_value, shortest_float

_FLOAT = {"type": "float", "logicalType": "freshrec-shortest"}
fastavro.read.LOGICAL_READERS["float-freshrec-shortest"] = lambda value, *_: shortest_float(value)


def avro_decoder(text: str, references: dict[str, str]) -> Callable[[bytes], object]:
    named: dict[str, Any] = {}
    for reference in references.values():
        fastavro.parse_schema(_load(reference), named)
    # fastavro keeps referenced types only with a record. One around the schema changes no byte of a body.
    wrapper = {"type": "record", "name": "_freshrec", "fields": [{"name": "value", "type": _load(text)}]}
    schema = fastavro.parse_schema(wrapper, named)

    def decode(body: bytes) -> object:
        stream = BytesIO(body)
        try:
            record: Any = fastavro.schemaless_reader(stream, schema, None)
        except EOFError:
            raise ValueError("it ends too early") from None
        if rest := len(body) - stream.tell():
            raise ValueError(f"{rest} bytes are left over")
        return json_value(record["value"])

    return decode


def _load(text: str) -> Any:
    return _prepared(msgspec.json.decode(text))


def _prepared(schema: Any) -> Any:
    """The schema with its floats marked, and without defaults: a writer's are never used, and are often invalid."""
    if schema == "float":
        return _FLOAT
    if isinstance(schema, list):
        return [_prepared(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "float" and "name" not in schema:
        return _FLOAT
    inner = ("type", "fields", "items", "values")
    return {key: _prepared(value) if key in inner else value for key, value in schema.items() if key != "default"}
