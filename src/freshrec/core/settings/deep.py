"""Settings of the deep ranker."""

from typing import Annotated, Literal

from msgspec import Meta

from freshrec.core.settings.neural import TrainingSettings
from freshrec.core.settings.section import Count, NonNegative, Positive


class DeepSettings(TrainingSettings):
    """The table `[deep]`. Its `batch`, `passes` and `memory` count shown items, whereas the towers count clicks."""

    enabled: bool = False
    model: Literal["fm", "wide_deep", "deepfm", "dcn"] = "deepfm"
    pooling: Literal["mean", "max", "bi_interaction", "attention"] = "mean"
    hidden: Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], Meta(min_length=1, max_length=4)] = (64, 32)
    cross_layers: Annotated[int, Meta(ge=1, le=3)] = 2
    rarity_penalty: NonNegative = 0.1
    share: Annotated[float, Meta(gt=0, le=1)] = 0.5
    depth: Count = 50
    window: Annotated[int, Meta(ge=100, le=1_000_000)] = 2000
    dimensions: Annotated[int, Meta(ge=4, le=512)] = 16
    rate: Positive = 0.3
    dense_rate: Positive = 0.001
    decay: NonNegative = 0.0
    passes: Positive = 1.0
    budget: Count = 300_000
    memory: Annotated[int, Meta(ge=1024)] = 100_000
