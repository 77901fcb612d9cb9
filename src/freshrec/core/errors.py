"""The errors that users meet. Each message names the place and the cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class FreshrecError(Exception):
    """The base of freshrec's errors. The command line prints one as a single line, without a traceback."""


class InputError(FreshrecError, ValueError):
    """An event, query, setting or file is not valid."""


class StateError(FreshrecError):
    """Stored state cannot be used as it is, and trying again will not help."""


class Unavailable(FreshrecError):
    """A disk or service cannot do the work now. Nothing was acknowledged, so trying again is safe."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is none of `known`, suggesting the nearest."""
    choices = sorted(known)
    shown = str(name)[:80]
    near = get_close_matches(shown, choices, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"known: {', '.join(choices) or 'none'}"
    return InputError(f"unknown {what} {shown!r}; {hint}")
