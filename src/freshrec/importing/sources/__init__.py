"""Files and topics in their own shape, as events.

    with Log([Input(paths, source)]) as log:  # or Log(configured_inputs(settings))
        for batch in log.batches():
            intake = check_events(batch.events, settings.weights)
            places = [batch.place(index) for index, _ in intake.rejected]

Nothing here judges an event: that is `check_events`. What cannot be mapped stands in its place as an `Unreadable`.
"""

from freshrec.importing.sources.files import Input, configured_inputs
from freshrec.importing.sources.log import Batch, Log
from freshrec.importing.sources.messages import check_source, map_messages

__all__ = ["Batch", "Input", "Log", "check_source", "configured_inputs", "map_messages"]
