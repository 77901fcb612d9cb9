"""Settings of the objectives other than clicks."""

from freshrec.core.settings.section import Seconds, Section
from freshrec.core.times import DAY


class ConversionSettings(Section):
    window: Seconds = Seconds(14 * DAY)
    half_life: Seconds = Seconds(60 * DAY)

    def __post_init__(self) -> None:
        if not (self.window > 0 and self.half_life > 0):
            raise ValueError("window and half_life must be above zero")
