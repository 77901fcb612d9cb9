"""The mappers of source topics, for the commands that read Kafka."""

from collections.abc import Mapping

from freshrec.core.ports import RecordMapper
from freshrec.core.settings import Settings


def source_mappers(settings: Settings) -> Mapping[str, RecordMapper]:
    """Returns a mapper for each topic that a source names, and raises `InputError` for a source that is not valid."""
    if not any(source.topic for source in settings.sources.values()):
        return {}
    from freshrec.importing.sources.topic import topic_mappers  # imports Polars, which is slow

    return topic_mappers(settings)
