"""Sends messages to Kafka and waits until they are durable."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from kafka import KafkaProducer
from kafka.errors import KafkaError

from freshrec.core.intake import cut
from freshrec.streams.kafka.connection import MAX_MESSAGE_BYTES, TIMEOUT_MS, kafka_errors

WINDOW_BYTES = 1 << 20  # sent before waiting, so that under a quota no message waits behind more than this


class Message(NamedTuple):
    partition: int
    value: bytes
    key: bytes | None = None


class Producer:
    """Connects on first use, and again after a failure. `timeout_ms` is how long a message may wait."""

    def __init__(self, options: dict[str, Any], timeout_ms: int) -> None:
        self._timeout_ms = timeout_ms
        self._options = options | {
            "acks": "all",
            "request_timeout_ms": timeout_ms - 1000,
            "delivery_timeout_ms": timeout_ms,
            "max_block_ms": TIMEOUT_MS,
            "max_request_size": MAX_MESSAGE_BYTES,
            "metrics_enabled": False,
        }
        self._lock = threading.Lock()
        self._producer: Any = None

    def send(self, topic: str, messages: Sequence[Message]) -> None:
        with kafka_errors("Write", f"the topic {topic}"):
            for window in cut([len(message.value) for message in messages], WINDOW_BYTES):
                self._send(topic, messages[window])

    def close(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
        if producer:
            producer.close(timeout=1)

    def _send(self, topic: str, messages: Sequence[Message]) -> None:
        producer = self._producer or self._connect()
        try:
            for sent in [producer.send(topic, value, key, partition=number) for number, value, key in messages]:
                sent.get(timeout=(self._timeout_ms + TIMEOUT_MS) / 1000)
        except KafkaError:
            # After a lost batch an idempotent producer's numbering is broken, so the next send makes a new one.
            if self._producer is producer:
                self._producer = None
                producer.close(timeout=0)
            raise

    def _connect(self) -> Any:
        made = KafkaProducer(**self._options)  # outside the lock, or threads would time out one after another
        with self._lock:
            producer = self._producer = self._producer or made
        if producer is not made:
            made.close(timeout=0)
        return producer
