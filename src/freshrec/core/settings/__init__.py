"""All settings, as one validated tree. None is required."""

from typing import Annotated

from msgspec import Meta, field

from freshrec.core.errors import unknown
from freshrec.core.events import BUILT_IN_TYPES
from freshrec.core.objectives import check_objective
from freshrec.core.settings.cluster import KafkaSettings, RedisSettings
from freshrec.core.settings.conversion import ConversionSettings
from freshrec.core.settings.deep import DeepSettings
from freshrec.core.settings.models import (
    BlendSettings,
    FreshSettings,
    ItemCFSettings,
    Limits,
    ProfileSettings,
    RankerSettings,
    TogetherSettings,
    UserCFSettings,
)
from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.core.settings.plugins import PluginSettings
from freshrec.core.settings.scenarios import Experiment, Scenario
from freshrec.core.settings.search import SearchSettings
from freshrec.core.settings.section import Section
from freshrec.core.settings.server import ServerSettings
from freshrec.core.settings.sources import SourceSettings
from freshrec.core.settings.text import TextSettings
from freshrec.core.settings.tree import TreeSettings

DEFAULT_WEIGHTS = {"click": 1.0, "view": 0.5, "like": 2.0, "cart": 2.0, "purchase": 4.0, "dislike": -2.0}


class Settings(Section):
    data: str | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    require_catalogue: bool = False
    feedback: Annotated[dict[str, Annotated[float, Meta(ge=-1000, le=1000)]], Meta(max_length=50)] = {}
    limits: Limits = field(default_factory=Limits)
    profile: ProfileSettings = field(default_factory=ProfileSettings)
    itemcf: ItemCFSettings = field(default_factory=ItemCFSettings)
    together: TogetherSettings = field(default_factory=TogetherSettings)
    usercf: UserCFSettings = field(default_factory=UserCFSettings)
    fresh: FreshSettings = field(default_factory=FreshSettings)
    blend: BlendSettings = field(default_factory=BlendSettings)
    ranker: RankerSettings = field(default_factory=RankerSettings)
    conversion: ConversionSettings = field(default_factory=ConversionSettings)
    embedding: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    deep: DeepSettings = field(default_factory=DeepSettings)
    tree: TreeSettings = field(default_factory=TreeSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    text: TextSettings = field(default_factory=TextSettings)
    scenarios: dict[str, Scenario] = {}
    experiments: dict[str, Experiment] = {}
    plugins: dict[str, PluginSettings] = {}
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    redis: RedisSettings = field(default_factory=RedisSettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    sources: dict[str, SourceSettings] = {}

    def __post_init__(self) -> None:
        for name in self.feedback.keys() & BUILT_IN_TYPES:
            raise ValueError(f"feedback: {name!r} is an event type of its own, and cannot have a weight")
        for kind in set(self.together.skip) - self.weights.keys():
            raise ValueError(f"together.skip: {unknown('feedback type', kind, self.weights)}")
        for name, scenario in self.scenarios.items():
            check_objective(scenario.objective, self.weights, f"scenarios.{name}.objective")
            for kind in (scenario.seen or {}).keys() - self.weights.keys():
                raise ValueError(f"scenarios.{name}.seen: {unknown('feedback type', kind, self.weights)}")
        for name, weights in self.experiments.items():
            if name in self.scenarios:
                raise ValueError(f"experiments.{name}: a scenario has that name too")
            for missing in weights.keys() - self.scenarios.keys():
                raise ValueError(f"experiments.{name}: {unknown('scenario', missing, self.scenarios)}")

    @property
    def basket_types(self) -> set[str]:
        """The feedback types whose baskets are counted for `together`."""
        return self.weights.keys() - self.together.skip

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each feedback type."""
        return DEFAULT_WEIGHTS | self.feedback
