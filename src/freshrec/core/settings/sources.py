"""How a file or a topic in its own shape becomes events."""

import os
import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import msgspec

from freshrec.core.errors import unknown
from freshrec.core.events import Event, checked
from freshrec.core.settings.section import Section
from freshrec.core.times import parse_time

EVENT_KEYS = tuple(field.encode_name for field in msgspec.structs.fields(Event) if field.encode_name[0] != "_")
# What the entries of `items` gave beside their ids, as an export writes it.
ENTRY_KEYS = {"_values": "value", "_quantities": "quantity", "_item_fields": "fields"}
GROUPS = ("fields", "context")  # the keys that hold named values, mapped as `fields.NAME`
REGISTRY_SETTINGS = (
    "registry",
    "registry_username",
    "registry_password",
    "registry_password_variable",
    "registry_ca_file",
)
DECODING_SETTINGS = ("key_format", *REGISTRY_SETTINGS)  # all sources of one topic must agree on these
TOPIC_SETTINGS = ("topic", "tombstones", *DECODING_SETTINGS)  # these mean nothing for a file
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[^\s?#,]*)?", re.ASCII)
Format = Literal["csv", "jsonl", "parquet", "workbook", "metarank", "gorse"]
Text = Annotated[str, msgspec.Meta(min_length=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]


class SourceSettings(Section):
    topic: str | None = None
    start: Literal["earliest", "latest"] | Whole = "earliest"  # where each partition is first read from
    paths: tuple[Text, ...] = ()
    format: Format | None = None

    key_format: Literal["auto", "text", "integer"] = "auto"
    tombstones: Literal["auto", "delete_item", "delete_user", "ignore"] = "auto"
    registry: Text | None = None  # the URL of a Schema Registry
    registry_username: Text | None = None
    registry_password: Text | None = None
    registry_password_variable: Text | None = None  # the name of an environment variable
    registry_ca_file: Text | None = None

    type: Text | None = None
    map: dict[str, Text | dict[str, Text]] = msgspec.field(default_factory=dict)
    where: Text | None = None
    time_zone: Text = "UTC"
    time_format: Text | None = None
    day_first: bool | None = None
    since: Any = None  # a number, a text or one of TOML's dates
    until: Any = None

    separator: Text | None = None
    columns: tuple[str, ...] = ()
    skip_lines: Whole = 0
    quotes: bool = True
    encoding: Text = "utf-8-sig"
    sheet: Text | None = None
    decimal_comma: bool | None = None
    missing: tuple[str, ...] = ("NULL", "null", "\\N", "NaN", "nan", "N/A", "n/a", *_SPREADSHEET_ERRORS)

    def __post_init__(self) -> None:
        if self.topic and (self.paths or self.format in ("csv", "parquet", "workbook")):
            raise ValueError("a source with a topic reads messages, so it takes no paths and no format of a file")
        if any(getattr(self, name) for name in REGISTRY_SETTINGS):
            self._check_registry()
        for key in self.mapped:
            group, _, name = key.partition(".")
            if key not in EVENT_KEYS and not (group in GROUPS and name):
                raise ValueError(f"map: {unknown('key', key, EVENT_KEYS)} (a field is mapped as 'fields.{key}')")
        if self.type and "type" in self.map:
            raise ValueError("give either type or a map for it, not both")
        if self.time_zone != "UTC":
            try:
                ZoneInfo(self.time_zone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                near = [zone for zone in available_timezones() if self.time_zone.lower() in zone.lower()]
                raise unknown("time zone", self.time_zone, near or ["Europe/Lisbon", "America/New_York"]) from None
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"encoding: {self.encoding!r} is not one such as utf-8, utf-16 or cp1252") from None
        since, until = (checked({"since": self.since, "until": self.until}, k, parse_time) for k in ("since", "until"))
        if since is not None and until is not None and since >= until:
            raise ValueError("since must be before until")

    def _check_registry(self) -> None:
        if not (self.topic and self.registry):
            raise ValueError("a Schema Registry needs both a topic and its URL in registry")
        if "@" in self.registry:
            raise ValueError("registry: give the login in registry_username and registry_password, not in the URL")
        if not _URL.fullmatch(self.registry):
            raise ValueError("registry: must be one URL, such as https://registry:8081")
        if self.registry_ca_file and not self.registry.startswith("https://"):
            raise ValueError("registry_ca_file: needs a registry whose URL starts with https://")
        passwords = bool(self.registry_password) + bool(self.registry_password_variable)
        if passwords != bool(self.registry_username):
            raise ValueError("a login needs registry_username, and registry_password or registry_password_variable")

    @property
    def registry_secret(self) -> str | None:
        """The registry's password, wherever it is given."""
        variable = self.registry_password_variable
        return os.environ.get(variable) if variable else self.registry_password

    @property
    def mapped(self) -> dict[str, str]:
        """`map` with flat keys: TOML reads `fields.title = "…"` as a table within the table."""
        flat: dict[str, str] = {}
        for key, value in self.map.items():
            flat |= {key: value} if isinstance(value, str) else {f"{key}.{k}": inner for k, inner in value.items()}
        return flat
