"""Finds what would stop a replay of a configured source, without reading all of its files."""

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import BUILT_IN_TYPES
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.replay import Options, dry_run
from freshrec.importing.sources import Input, Log, check_source


def check_replay(source: SourceSettings, settings: Settings) -> None:
    """Raises `InputError`. A source with paths gets a dry run over the first rows of each file."""
    if source.paths:
        with Log([Input(source.paths, source, settings.weights)], sample=True) as log:
            dry_run(log, settings, Options(), 0).require_valid_event()
        return
    check_source(source)
    types = [*BUILT_IN_TYPES, *settings.weights]
    if source.type and source.type not in types:
        raise InputError(f"type: {unknown('event type', source.type, types)}")
