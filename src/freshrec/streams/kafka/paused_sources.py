"""The source topics that a worker cannot decode for now."""

import logging
import time
from collections.abc import Collection

RETRY_SECONDS = 1
log = logging.getLogger(__name__)


class PausedSources:
    def __init__(self) -> None:
        self.causes: dict[str, str] = {}  # by topic; replaced and never changed, because other threads read it
        self._retry_at: dict[str, float] = {}

    def is_due(self, topic: str) -> bool:
        return time.monotonic() >= self._retry_at.get(topic, 0)

    def pause(self, topic: str, cause: str) -> None:
        if topic not in self.causes:
            log.warning("a source is paused", extra={"topic": topic, "cause": cause})
        self.causes = self.causes | {topic: cause}
        self._retry_at[topic] = time.monotonic() + RETRY_SECONDS

    def resume(self, topic: str) -> None:
        if topic in self.causes:
            log.info("a source is read again", extra={"topic": topic})
            self.keep(self.causes.keys() - {topic})

    def keep(self, topics: Collection[str]) -> None:
        self.causes = {topic: cause for topic, cause in self.causes.items() if topic in topics}
