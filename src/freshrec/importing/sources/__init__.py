"""Reads files and topics, and maps their rows to events.

    with Log([Input(paths, source)]) as log:  # or Log(configured_inputs(settings))
        for batch in log.batches():
            intake = check_events(batch.events, settings.weights)
            places = [batch.place(index) for index, _ in intake.rejected]

`check_events` validates the events afterwards. A row that cannot be mapped becomes an `Unreadable`.
"""

from freshrec.importing.sources.files import Input, configured_inputs
from freshrec.importing.sources.log import Batch, Log
from freshrec.importing.sources.messages import check_source, map_messages

__all__ = ["Batch", "Input", "Log", "check_source", "configured_inputs", "map_messages"]
