"""Settings of the models that the trainer learns."""

from typing import Annotated, Literal

from msgspec import Meta

from freshrec.core.settings.section import Count, NonNegative, Positive, Seconds, Section, Share


class TrainingSettings(Section):
    """What every neural model has."""

    enabled: bool = True
    dimensions: Annotated[int, Meta(ge=4, le=512)] = 32
    features: Annotated[int, Meta(ge=64)] = 1_000_000
    batch: Annotated[int, Meta(ge=8, le=65_536)] = 512
    rate: Positive = 0.5
    dense_rate: Positive = 0.002
    decay: NonNegative = 0.02
    passes: Positive = 2.0
    budget: Count = 30_000
    warm_up: Annotated[int, Meta(ge=16)] = 500
    memory: Annotated[int, Meta(ge=1024)] = 250_000
    every: Seconds = Seconds(5)
    threads: Annotated[int, Meta(ge=1, le=256)] = 1


class EmbeddingSettings(TrainingSettings):
    dimensions: Annotated[int, Meta(ge=4, le=512)] = 64
    rate: Positive = 1.0
    decay: NonNegative = 0.012
    budget: Count = 300_000
    idle_passes: NonNegative = 30.0
    dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.35
    hidden: Annotated[int, Meta(ge=1, le=4096)] = 64
    similarity: Literal["dot", "cosine"] = "dot"
    temperature: Positive = 0.15
    loss: Literal["softmax", "bpr", "hinge"] = "softmax"
    margin: Positive = 1.0
    log_q: bool = True
    negatives: Annotated[int, Meta(ge=1, le=8192)] = 1024
    popularity_power: Annotated[float, Meta(ge=0, le=2)] = 0.75
    downsample: Share = 0.0
    hard: Share = 0.0
    shown: Literal["ignored", "positive", "negative"] = "ignored"
    index: Literal["ivf", "hnsw", "lsh", "exact"] = "ivf"
    exact_below: Annotated[int, Meta(ge=256)] = 30_000
    index_recall: Share = 0.97

    @property
    def user_length(self) -> float:
        """What a user's vector is scaled to, or 0 if it keeps its own length."""
        return 1 / self.temperature if self.similarity == "cosine" else 0.0
