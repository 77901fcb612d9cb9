"""The names that a user's own recall channel or re-ranking rule needs. See docs/plugins.md."""

from freshrec.core.plugins import Channel, Request, Rule
from freshrec.core.queries import Entry

__all__ = ["Channel", "Entry", "Request", "Rule"]
