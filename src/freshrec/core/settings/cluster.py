"""The addresses and credentials of Kafka and Redis."""

from typing import Annotated, Literal

import msgspec

from freshrec.core.settings.section import Count, Section

Topic = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class KafkaSettings(Section):
    servers: str | None = None
    topic: Topic = "freshrec.events"
    request_topic: Topic | None = None
    reply_topic: Topic | None = None
    partitions: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8
    replicas: Count | None = None
    session_timeout_ms: Count = 10_000
    tls: bool = False
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: str | None = None

    def __post_init__(self) -> None:
        if self.key_file and not self.certificate_file:
            raise ValueError("key_file needs certificate_file")

    @property
    def requests(self) -> str:
        return self.request_topic or self.sibling_topic("requests")

    @property
    def replies(self) -> str:
        return self.reply_topic or self.sibling_topic("replies")

    def sibling_topic(self, name: str) -> str:
        """Returns the name of a related topic, such as `freshrec.dead` for `freshrec.events`."""
        return f"{self.topic.removesuffix('.events')}.{name}"


class RedisSettings(Section):
    url: str | None = None
    prefix: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "freshrec"
