"""Settings of the counting models and the two FTRL instances."""

from typing import Annotated, Literal

import msgspec

from freshrec.core.settings.section import Count, NonNegative, Positive, Seconds, Section, Share
from freshrec.core.times import DAY, HOUR, MINUTE


class Limits(Section):
    items: Annotated[int, msgspec.Meta(ge=8)] = 2_000_000
    users: Count = 10_000_000
    history: Annotated[int, msgspec.Meta(ge=8)] = 2000
    impressions: Annotated[int, msgspec.Meta(ge=0)] = 2000
    repeat_after: Seconds = Seconds(DAY)
    user_cache_megabytes: Count = 256
    log_megabytes: Count = 10_240


class ProfileSettings(Section):
    windows: Annotated[tuple[Seconds, ...], msgspec.Meta(min_length=1, max_length=6)] = (
        Seconds(HOUR),
        Seconds(6 * HOUR),
        Seconds(DAY),
    )


class ItemCFSettings(Section):
    similarity: Literal["conditional", "cosine", "iuf"] = "iuf"
    window: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10
    neighbours: Annotated[int, msgspec.Meta(ge=8, le=1 << 20)] = 512
    fast_half_life: Seconds = Seconds(20 * MINUTE)
    slow_half_life: Seconds = Seconds(120 * DAY)

    def __post_init__(self) -> None:
        if not 0 < self.fast_half_life <= self.slow_half_life:
            raise ValueError("fast_half_life must be above zero and at most slow_half_life")


class TogetherSettings(Section):
    within: Seconds = Seconds(30 * MINUTE)
    skip: tuple[str, ...] = ("click", "view")


class UserCFSettings(Section):
    similarity: Literal["jaccard", "cosine", "iif"] = "cosine"
    visitors: Annotated[int, msgspec.Meta(ge=8)] = 200_000
    visitors_per_item: Annotated[int, msgspec.Meta(ge=8, le=1 << 20)] = 64
    history: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 32
    neighbours: Count = 40


class FreshSettings(Section):
    share: Share = 0.1
    max_age: Seconds = Seconds(2 * DAY)
    allowance: Count = 150
    tiers: Annotated[int, msgspec.Meta(ge=1, le=10)] = 3


class FTRLSettings(Section):
    alpha: Positive = 0.05
    beta: Positive = 1.0
    l1: NonNegative = 0.01
    l2: NonNegative = 0.0
    bits: Annotated[int, msgspec.Meta(ge=8, le=28)] = 20


class BlendSettings(FTRLSettings):
    alpha: Positive = 0.07
    beta: Positive = 1.5
    bits: Annotated[int, msgspec.Meta(ge=8, le=28)] = 16
    budget: Annotated[int, msgspec.Meta(ge=0)] = 2000


class RankerSettings(FTRLSettings):
    budget: Annotated[int, msgspec.Meta(ge=0)] = 50_000
    wait: Seconds = Seconds(30)
    crosses: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if any(first.startswith("item") and second.startswith("item") for first, second in self.crosses):
            raise ValueError("crosses: one side of each must be user, user.FIELD or context.FIELD")
        for name in (name for cross in self.crosses for name in cross):
            if name not in ("user", "item") and not name.startswith(("user.", "item.", "context.")):
                raise ValueError(f"crosses: {name!r} must be user, item, user.FIELD, item.FIELD or context.FIELD")
