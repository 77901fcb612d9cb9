"""Protobuf bodies in JSON's types. No generated classes are needed."""

from collections.abc import Callable, Iterator, MutableSequence, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from freshrec.importing.sources.json_values import json_value, shortest_float
from freshrec.importing.sources.protoc import compile_schema

_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Callable[[Any], object]] = {
    **{f"google.protobuf.{name}": MessageToDict for name in ("Timestamp", "Struct", "Value", "ListValue")},
    **{f"google.protobuf.{name}Value": lambda message: _fields(message)["value"] for name in _WRAPPED},
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda day: date(day.year, day.month, day.day) if day.year and day.day else _fields(day),
    "google.type.Decimal": lambda number: _decimal(number.value or "0"),
    "confluent.type.Decimal": lambda number: _decimal(f"{int.from_bytes(number.value, signed=True)}E{-number.scale}"),
}


def protobuf_decoder(text: str, references: dict[str, str]) -> Callable[[bytes], object]:
    file, pool = compile_schema(text, references)
    classes = {
        indexes: GetMessageClass(pool.FindMessageTypeByName(name))
        for indexes, name in _message_names(file.message_type, (), f"{file.package}." if file.package else "")
    }

    def decode(body: bytes) -> object:
        indexes, start = _read_indexes(body)
        if indexes not in classes:
            raise ValueError(f"there is no message at the indexes {list(indexes[:10])}")
        return json_value(_message(classes[indexes].FromString(body[start:])))

    return decode


def _message_names(
    messages: Sequence[Any], indexes: tuple[int, ...], prefix: str
) -> Iterator[tuple[tuple[int, ...], str]]:
    """The path and full name of each message that a record can be."""
    for index, message in enumerate(messages):
        if not message.options.map_entry:
            yield (*indexes, index), prefix + message.name
        yield from _message_names(message.nested_type, (*indexes, index), f"{prefix}{message.name}.")


def _read_indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """The path to the body's message in its schema, and where the message starts. An empty path means the first."""
    count, position = _read_varint(body, 0)
    if count < 0:
        raise ValueError("its message indexes are damaged")
    indexes = []
    for _ in range(count):
        index, position = _read_varint(body, position)
        indexes.append(index)
    return tuple(indexes) or (0,), position


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """A zigzag number, and the position after it."""
    number = 0
    for count, byte in enumerate(data[start : start + 5]):
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), start + count + 1
    raise ValueError("its message indexes are damaged")


def _message(message: Any) -> object:
    return _WELL_KNOWN.get(message.DESCRIPTOR.full_name, _fields)(message)


def _fields(message: Any) -> dict[str, object]:
    """A field that cannot be told from its default has it: proto3 does not send `false` or 0."""
    return {
        field.name: _value(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or field.has_default_value or message.HasField(field.name)
    }


def _value(field: Any, value: Any) -> object:
    if field.message_type and field.message_type.GetOptions().map_entry:
        inner = field.message_type.fields_by_name["value"]
        return {str(key): _single(inner, value[key]) for key in value}
    if isinstance(value, MutableSequence) and not hasattr(value, "DESCRIPTOR"):
        return [_single(field, each) for each in value]
    return _single(field, value)


def _single(field: Any, value: Any) -> object:
    if field.message_type:
        return _message(value)
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    return shortest_float(value) if field.type == FieldDescriptor.TYPE_FLOAT else value


def _decimal(text: str) -> Decimal | None:
    number = Decimal(text)
    return number if number.is_finite() else None
