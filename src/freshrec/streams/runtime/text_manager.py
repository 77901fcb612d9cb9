"""Keeps a process's text models loaded, and embeds items in the one process of a site that does so."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from freshrec.core.events import ITEM_TYPES, Event
from freshrec.core.settings import Settings
from freshrec.online_models.changes import TextEmbedded
from freshrec.online_models.shared import SharedModels
from freshrec.recall.text.embedder import Embedder, Publish
from freshrec.recall.text.encoders import TextEncoders
from freshrec.streams.runtime.periodic_task import PeriodicTask
from freshrec.streams.runtime.writer import Writer

TICK = 0.1
SAVE_SECONDS = 10.0  # of embedding, which a crash of the embedded runtime may cost


class TextOutput(NamedTuple):
    """How a runtime takes vectors. Each function is called without the lock, and may raise `Unavailable`."""

    publish: Publish
    is_open: Callable[[], bool] = lambda: True  # whether this process is the one to embed, for now
    save: Callable[[], None] = lambda: None  # stores what has been published, if `publish` does not


class TextManager:
    def __init__(self, settings: Settings, lock: threading.RLock, repeatable: bool) -> None:
        """Raises `InputError` if the model cannot be loaded. If `repeatable`, no thread runs; see `replay`."""
        self.output: TextOutput | None = None
        # A field that is kept out of search must not be found by its meaning either.
        text = (
            settings.text if settings.text.fields is not None else replace(settings.text, fields=settings.search.fields)
        )
        self._encoders, self._lock = TextEncoders(text, repeatable), lock
        self._models: SharedModels | None = None
        self._embedder: Embedder | None = None
        self._is_unsaved, self._next_save = False, 0.0
        self._stop = threading.Event()
        self._task = None if repeatable else PeriodicTask(self._embed_text, TICK, self._stop)

    def attach(self, models: SharedModels) -> None:
        """Called with each newly loaded copy of the shared models."""
        self._encoders.attach(models)
        self._models = models

    def replay(self, writer: Writer, events: list[Event], times: Sequence[float]) -> int:
        """As `Writer.step`, but embeds each item before the next event, so that the batch size changes nothing."""
        ends = [end for end, event in enumerate(events, 1) if event.type in ITEM_TYPES]
        duplicates = start = 0
        for end in dict.fromkeys([0, *ends, len(events)]):
            duplicates, start = duplicates + writer.step(events[start:end], times[start:end]), end
            while self._step(writer.engine.journal.apply):
                pass
        self._encoders.follow()
        return duplicates

    def close(self) -> None:
        """Do not hold anything that `output` waits for."""
        self._stop.set()
        if self._task:
            self._task.join()

    def _embed_text(self) -> None:
        self._encoders.follow()
        more = True
        while more and not self._stop.is_set() and (output := self.output) and output.is_open():
            more = self._step(self._publish)
            if self._is_unsaved and time.monotonic() >= self._next_save:
                output.save()
                self._is_unsaved, self._next_save = False, time.monotonic() + SAVE_SECONDS
            time.sleep(0.0002)  # the lock is not fair, so a waiting request needs a gap

    def _publish(self, change: TextEmbedded) -> None:
        if self.output:
            self.output.publish(change)
            self._is_unsaved = True

    def _step(self, publish: Publish) -> bool:
        if (models := self._models) is None:
            return False
        if self._embedder is None or self._embedder.models is not models:
            with self._lock:
                self._embedder = Embedder(models, self._encoders, self._lock)
        return self._embedder.step(publish)
