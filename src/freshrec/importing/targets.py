"""Where a replay sends its events: a data folder, an HTTP server or a Kafka cluster."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from freshrec.core.config import make_settings
from freshrec.core.errors import InputError
from freshrec.core.intake import Intake, Receipt, Rejection, check_events
from freshrec.core.settings import Settings
from freshrec.importing.target_protocol import Mark, Place, Subject, Target, local_records
from freshrec.streams.stores.folder import REPLAYS

if TYPE_CHECKING:
    from freshrec.streams.kafka.log import KafkaLog
    from freshrec.streams.runtime.embedded import EmbeddedRuntime

KAFKA_TIMEOUT_MS = 300_000  # under a producer quota, a replay waits


@dataclass
class _PlacedIntake(Intake):
    """An intake whose rejections name a file and a line, not a position in the batch."""

    place: Place = str

    def rejections(self, source: str, time: float) -> list[Rejection]:
        pairs = zip(self.rejected, super().rejections(source, time), strict=True)
        return [msgspec.structs.replace(kept, place=self.place(index)) for (index, _), kept in pairs]


def _check(events: list[object], place: Place, settings: Settings) -> Intake:
    return _PlacedIntake(**vars(check_events(events, settings.weights)), place=place)


class FolderTarget(Target):
    def __init__(self, runtime: "EmbeddedRuntime", settings: Settings, folder: Path) -> None:
        self.records = folder / REPLAYS
        self._runtime, self._settings = runtime, settings

    def send(self, events: list[object], place: Place, mark: Mark | None) -> Receipt:
        return self._runtime.ingest(_check(events, place, self._settings), "replay", mark)

    def visible_items(self) -> list[str]:
        return self._runtime.visible_items()

    def reached(self, name: str) -> int:
        return self._runtime.mark(name)


class KafkaTarget(Target):
    def __init__(self, log: "KafkaLog", settings: Settings) -> None:
        from freshrec.streams.kafka.admin import NO_TOPIC_ID

        self._log, self._settings = log, settings
        kafka, topic = settings.kafka, log.create_topics()
        has_id = topic.identity != NO_TOPIC_ID  # with an id, a topic that is made again has no records
        self.records = local_records(topic.identity if has_id else f"kafka://{kafka.servers}/{kafka.topic}")
        self._is_new = not has_id and not any(log.offsets({kafka.topic: topic}, latest=True).values())

    def send(self, events: list[object], place: Place, mark: Mark | None) -> Receipt:
        intake = _check(events, place, self._settings)
        self._log.append(intake.events)
        self._log.send_dead(intake.rejections("replay", time.time()))
        return Receipt(len(intake.events), 0, intake.rejected)

    def visible_items(self) -> list[str]:
        from freshrec.streams.runtime.scaled import ScaledRuntime

        with ScaledRuntime(self._settings) as runtime:
            return runtime.visible_items()

    def has_forgotten(self, subjects: Sequence[Subject]) -> bool:
        return self._is_new


@contextmanager
def open_target(to: str, settings: Settings, key: str | None = None, snapshot: bool = False) -> Iterator[Target]:
    scheme = to.partition("://")[0].lower() if "://" in to else None
    if scheme is None:
        from freshrec.streams.runtime.embedded import EmbeddedRuntime

        with EmbeddedRuntime(settings, Path(to)) as runtime:
            yield FolderTarget(runtime, settings, Path(to))
    elif scheme in ("http", "https"):
        from freshrec.importing.http_target import HttpTarget

        with closing(HttpTarget(to, key)) as target:
            yield target
    elif scheme == "kafka":
        from freshrec.streams.kafka.log import KafkaLog

        if snapshot and not settings.redis.url:
            raise InputError("--snapshot reads the current items from Redis: give --redis, or send to the HTTP server")
        address = urlsplit(to)
        named = {"servers": address.netloc or settings.kafka.servers, "topic": address.path[1:] or settings.kafka.topic}
        kafka = make_settings({"kafka": msgspec.structs.asdict(settings.kafka) | named}).kafka
        with closing(KafkaLog(kafka, KAFKA_TIMEOUT_MS)) as log:
            yield KafkaTarget(log, msgspec.structs.replace(settings, kafka=kafka))
    else:
        raise InputError(f"--to {to}: must be a folder, http://HOST:PORT or kafka://HOST:PORT")
