"""Adds the client's share of src/freshrec to a wheel or an sdist, so that the repository holds it once."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHARED = ("__init__.py", "client.py", "core", "py.typed")


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (root / "freshrec_client").exists():  # an unpacked sdist has it already
            for name in SHARED:
                source = root.parent / "src" / "freshrec" / name
                build_data["force_include"][str(source)] = f"freshrec_client/freshrec/{name}"
