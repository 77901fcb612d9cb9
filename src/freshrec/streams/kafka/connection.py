"""What every Kafka client shares: TLS, the login, limits, and the wording of errors."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError

from freshrec.core.errors import InputError, Unavailable
from freshrec.core.settings.cluster import KafkaSettings

MAX_MESSAGE_BYTES = 4 << 20
TIMEOUT_MS = 5000


class AccessDenied(Unavailable):
    """Kafka's ACLs lack an entry. Waiting helps, because an entry takes effect as soon as it is added."""

    def __init__(self, operation: str, resource: str) -> None:
        super().__init__(f"Kafka's ACLs do not allow this login to {operation} {resource}; grant it that")


def tls_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    """The TLS context, or None for plaintext. Naming any of the files turns TLS on."""
    if not (settings.tls or settings.ca_file or settings.certificate_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.certificate_file:
            context.load_cert_chain(settings.certificate_file, settings.key_file)
    except OSError as error:
        raise InputError(f"setting kafka: ca_file, certificate_file or key_file cannot be read: {error}") from None
    return context


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    """The options of kafka-python's clients."""
    if not settings.servers:
        raise InputError("no Kafka is set; give --kafka HOST:PORT")
    context = tls_context(settings)
    protocols = ("SASL_PLAINTEXT", "SASL_SSL") if settings.username else ("PLAINTEXT", "SSL")
    return {
        "bootstrap_servers": settings.servers.split(","),
        "security_protocol": protocols[context is not None],
        "ssl_context": context,
        "sasl_mechanism": settings.sasl if settings.username else None,
        "sasl_plain_username": settings.username,
        "sasl_plain_password": settings.password,
        "bootstrap_timeout_ms": TIMEOUT_MS,
        "request_timeout_ms": TIMEOUT_MS,
        "reconnect_backoff_max_ms": 1000,
    }


@contextmanager
def kafka_errors(operation: str, resource: str) -> Iterator[None]:
    """The arguments name the ACL that the work needs, such as "Write" and "the topic freshrec.events"."""
    try:
        yield
    except (TopicAuthorizationFailedError, GroupAuthorizationFailedError):
        raise AccessDenied(operation, resource) from None
    except (KafkaError, OSError) as error:
        raise Unavailable(f"Kafka: {error}") from None
