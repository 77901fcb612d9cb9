"""A loaded text model, which makes unit vectors of items' texts and of searches. Threads may share it."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from freshrec.core.errors import InputError
from freshrec.online_models.changes import TextModel
from freshrec.recall.text.pretrained import Embed, load_model

CACHED_QUERIES = 4096
MAX_QUERY_CHARACTERS = 256
# Stored vectors are matched to a model by what it makes of this text, so changing it embeds every catalogue again.
_PROBE = "The 3 quick brown foxes of Zürich jumped over a lazy dog, and sold it for $19.90!"
_UNRELATED_QUERIES = ("garden hose", "jazz piano", "tax return", "running shoes", "election results", "cat food")
_UNRELATED_ITEMS = ("Steel frying pan", "A history of Rome", "Wireless keyboard", "Storm closes airport", "Silk tie")


class TextEncoder:
    def __init__(self, name: str, query_prefix: str = "", item_prefix: str = "", threads: int = 1) -> None:
        """Raises `InputError` if the model cannot be fetched, loaded or run."""
        try:
            path = Path(name).expanduser()
            name = str(path.resolve()) if path.is_dir() or name.startswith("~") else name
            self._embed = load_model(name, threads)
            probe = _unit_vectors(self._embed, item_prefix, [_PROBE])[0]
            if not probe.any():
                raise ValueError("its vectors are zero, or not numbers")
        except ImportError as error:
            raise InputError(f"setting text.model: {error}; pip install 'freshrec[text]'") from None
        except Exception as error:  # the hub, the tokenizer and the runtimes each have errors of their own
            cause = " ".join(str(error).split())[:400] or type(error).__name__
            raise InputError(f"setting text.model: cannot load {name!r} from a folder or the hub: {cause}") from None
        self.model = TextModel(name, query_prefix, item_prefix, probe.astype("<f4").tobytes())
        self.query = lru_cache(CACHED_QUERIES)(partial(_query_vector, self._embed, query_prefix))
        # The cosine of unrelated texts is near 0 in some models and near 0.8 in others.
        self.unrelated = float(
            np.mean(self.items(_UNRELATED_ITEMS) @ np.transpose([*map(self.query, _UNRELATED_QUERIES)]))
        )

    def items(self, texts: Sequence[str]) -> np.ndarray:
        return _unit_vectors(self._embed, self.model.item_prefix, texts)


def _query_vector(embed: Embed, prefix: str, text: str) -> np.ndarray:
    return _unit_vectors(embed, prefix, [text[:MAX_QUERY_CHARACTERS].encode(errors="replace").decode()])[0]


def _unit_vectors(embed: Embed, prefix: str, texts: Sequence[str]) -> np.ndarray:
    """A cased model makes little of text in capitals."""
    vectors = embed([prefix + (text.lower() if text.isupper() else text) for text in texts]).astype(np.float32)
    vectors[~np.isfinite(vectors).all(axis=1)] = 0
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
