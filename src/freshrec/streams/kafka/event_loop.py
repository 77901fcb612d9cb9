"""The event loop: uvloop's, except on Windows, which uvloop does not support."""

import sys

if sys.platform == "win32":
    from asyncio import new_event_loop, run
else:
    from uvloop import new_event_loop, run

__all__ = ["new_event_loop", "run"]
