"""The text models that a process holds: the one in its settings, and that of the vectors that still serve."""

import logging
from typing import Any

from freshrec.core.errors import InputError
from freshrec.core.settings.text import TextSettings
from freshrec.online_models.catalogue.text_vectors import Generation, TextVectors, is_same_model
from freshrec.online_models.changes import TextModel
from freshrec.online_models.shared import SharedModels
from freshrec.recall.text.encoder import TextEncoder

log = logging.getLogger(__name__)


class TextEncoders:
    """It is in `SharedModels.attachments`, under `name`."""

    name = "text"

    def __init__(self, settings: TextSettings, repeatable: bool) -> None:
        """Raises `InputError` if the model cannot be loaded. `repeatable` is set for a replay."""
        self.settings, self.repeatable = settings, repeatable
        self.own = TextEncoder(settings.model or "", settings.query_prefix, settings.item_prefix, settings.threads)
        self.other: TextEncoder | None = None
        self._tried: TextModel | None = None
        self._vectors: TextVectors | None = None

    def attach(self, models: SharedModels) -> None:
        self._vectors, models.attachments[self.name] = models.text_vectors, self
        self.follow()

    def follow(self) -> None:
        """Loads the model of the serving vectors if that is not its own, and drops it when they are replaced."""
        serving = self._vectors and self._vectors.serving
        wanted = None if not serving or is_same_model(serving.model, self.own.model) else serving.model
        if wanted != self._tried:
            self._tried, self.other = wanted, self._load(wanted) if wanted else None

    def for_search(self, vectors: TextVectors) -> tuple[TextEncoder, Generation] | None:
        """The serving vectors and their model. Without that model, the vectors that its own has made so far.

        `vectors` are the caller's: during a reload, the old models answer after the new ones have been attached.
        """
        encoders = [each for each in (self.own, self.other) if each]
        pairs = ((encoder, generation) for generation in vectors.generations for encoder in encoders)
        return next((pair for pair in pairs if is_same_model(pair[0].model, pair[1].model)), None)

    def status(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"model": self.own.model.name, "items": 0}
        for prefix, generation in zip(("", "next_"), self._vectors.generations if self._vectors else (), strict=False):
            facts |= {f"{prefix}model": generation.model.name, f"{prefix}items": len(generation.table)}
        return facts

    def _load(self, model: TextModel) -> TextEncoder | None:
        try:
            encoder = TextEncoder(model.name, model.query_prefix, model.item_prefix, self.settings.threads)
            if is_same_model(encoder.model, model):
                return encoder
            cause = f"{model.name} has changed"
        except InputError as error:
            cause = str(error)
        log.warning("the stored text vectors' model is gone, so search uses only new vectors", extra={"cause": cause})
        return None
