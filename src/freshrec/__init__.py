"""A streaming recommender that answers from state that is milliseconds old."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freshrec.client import Client
    from freshrec.core.errors import FreshrecError, InputError, StateError, Unavailable
    from freshrec.core.intake import Receipt
    from freshrec.core.queries import Entry, Result
    from freshrec.recommender import Recommender

__all__ = [
    "Client",
    "Entry",
    "FreshrecError",
    "InputError",
    "Receipt",
    "Recommender",
    "Result",
    "StateError",
    "Unavailable",
]
_MODULES = {
    "Client": "client",
    "Entry": "core.queries",
    "Receipt": "core.intake",
    "Recommender": "recommender",
    "Result": "core.queries",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the client and `freshrec --help` do not load the engine."""
    if name not in __all__:
        raise AttributeError(f"module 'freshrec' has no attribute {name!r}")
    if name == "Recommender" and not find_spec("freshrec.recommender"):
        raise ImportError(
            "Recommender needs the whole of freshrec, and only freshrec-client is installed. Install freshrec from "
            "its wheel or repository, or use Client with a running server."
        )
    return getattr(import_module(f"freshrec.{_MODULES.get(name, 'core.errors')}"), name)
