"""Decoded Avro and Protobuf values as those that a JSON message would have held."""

import msgspec
import numpy as np

_encode = msgspec.json.Encoder(decimal_format="number").encode


def json_value(value: object) -> object:
    """Decimals become numbers, times ISO 8601, UUIDs text, bytes Base64, and NaN null."""
    return msgspec.json.decode(_encode(value))


def shortest_float(value: float) -> float:
    """A 32-bit float as it was written: 4.99, not 4.989999771118164."""
    return float(str(np.float32(value)))
