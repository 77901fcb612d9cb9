"""Settings of one plug-in: a user's own recall channel or re-ranking rule."""

import re
from typing import Any

import msgspec

from freshrec.core.settings.section import Section


class PluginSettings(Section):
    path: str | None = msgspec.field(name="class", default=None)  # not needed if an entry point registers the class
    options: dict[str, Any] = {}  # keyword arguments of the constructor
    enabled: bool = True

    def __post_init__(self) -> None:
        if self.path is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", self.path):
            raise ValueError(f'class: must be written as "module:Class", not {self.path!r}')
        try:
            msgspec.json.encode(self.options)
        except TypeError as error:
            raise ValueError(f"options: must be values that a config file can hold ({error})") from None
