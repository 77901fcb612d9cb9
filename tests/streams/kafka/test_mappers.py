"""A source topic is never read as plain events because its mapper was left out."""

import threading

import pytest

from freshrec.core.config import make_settings
from freshrec.streams.admin.export import export_events
from freshrec.streams.runtime.worker import Worker


@pytest.mark.parametrize(
    "start", [lambda settings: Worker(settings, {}, threading.Event()), lambda settings: next(export_events(settings))]
)
def test_a_missing_mapper_is_refused_before_any_connection(start):
    settings = make_settings({"kafka": {"servers": "unused"}, "sources": {"cms": {"topic": "pages", "type": "item"}}})
    with pytest.raises(ValueError, match="source cms: no mapper was given for its topic pages"):
        start(settings)
