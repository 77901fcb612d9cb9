"""The arguments and flags that name logs and say how to read them."""

from collections.abc import Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, get_args

import click
import msgspec

from freshrec.cli.options import Command
from freshrec.core.errors import InputError, unknown
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import TOPIC_SETTINGS, Format, SourceSettings

if TYPE_CHECKING:
    from freshrec.importing.sources import Input

_FLAGS: dict[str, dict[str, Any]] = {
    "--format": {"type": click.Choice(get_args(Format)), "help": "[default: by the file's name]"},
    "--type": {"metavar": "TYPE", "help": "The type of every event, such as click or item."},
    "--map": {"metavar": "KEY=VALUE", "multiple": True, "help": "An event's key, from a column or SQL expression."},
    "--where": {"metavar": "SQL", "help": "Take only the rows for which this holds."},
    "--time-zone": {"metavar": "ZONE", "help": "For times that name none, such as Europe/Lisbon.  [default: UTC]"},
    "--time-format": {"metavar": "LAYOUT", "help": "For times in an unusual layout, such as '%Y%m%d%H%M'."},
    "--day-first/--month-first": {"help": "How to read 03/12/2026.  [default: as the column shows]"},
    "--since": {"metavar": "TIME", "help": "Take events from this time on."},
    "--until": {"metavar": "TIME", "help": "Take events before this time."},
    "--separator": {"metavar": "TEXT", "help": "Between cells, such as ';', '\\t' or '::'.  [default: found]"},
    "--columns": {"metavar": "A,B,C", "help": "The names of the columns of a file with no header."},
    "--skip-lines": {"metavar": "N", "type": int, "help": "Lines to pass over at the top of a CSV file."},
    "--quotes/--no-quotes": {"help": 'Whether " encloses a cell.  [default: it does]'},
    "--encoding": {"metavar": "NAME", "help": "Of a CSV file, such as cp1252.  [default: utf-8]"},
    "--sheet": {"metavar": "NAME", "help": "Of a workbook that has several."},
    "--decimal-comma/--decimal-point": {"help": "Whether 1,200 is 1.2 or 1200.  [default: as the column shows]"},
    "--missing": {"metavar": "A,B,C", "help": "Cells that mean no value.  [default: NULL, NaN, N/A and the like]"},
}


def with_sources(command: Command) -> Command:
    """Adds `LOG…` and a source's flags, and hands the command their sum as `inputs`. Goes below `with_settings`."""

    @wraps(command)
    def run(settings: Settings, logs: Sequence[str], source: Sequence[str], **arguments: Any) -> None:
        names = (flag.partition("/")[0].removeprefix("--").replace("-", "_") for flag in _FLAGS)
        flags = {name: value for name in names if (value := arguments.pop(name)) not in (None, ())}
        command(settings=settings, inputs=_inputs(settings, logs, source, flags), **arguments)

    decorated: Command = run
    for flag, details in reversed(_FLAGS.items()):
        decorated = click.option(flag, default=None, **details)(decorated)
    source_help = "Read as [sources.NAME] in the config does. With no LOG, its own paths are read."
    decorated = click.option("--source", metavar="NAME", multiple=True, help=source_help)(decorated)
    return click.argument("logs", metavar="[LOG]...", nargs=-1)(decorated)


def _inputs(settings: Settings, logs: Sequence[str], names: Sequence[str], flags: dict[str, Any]) -> list["Input"]:
    from freshrec.importing.sources import Input, configured_inputs

    for name in names:
        if name not in settings.sources:
            raise unknown("source", name, settings.sources)
        if not logs and not settings.sources[name].paths:
            raise InputError(f"source {name!r} has no paths; name a file of its messages, or - for standard input")
    if logs and len(names) > 1:
        raise InputError("give one --source with LOG, or several with none")
    inputs = [Input(logs or settings.sources[name].paths, settings.sources[name]) for name in names]
    inputs = inputs or ([Input(logs)] if logs else configured_inputs(settings))
    if not inputs:
        raise click.UsageError("name a LOG, or give a [sources.NAME] in the config its paths")
    return [each._replace(source=_overridden(each.source, flags), feedback_types=settings.weights) for each in inputs]


def _overridden(source: SourceSettings, flags: dict[str, Any]) -> SourceSettings:
    mapped = {}
    for pair in flags.get("map", ()):
        key, _, value = (part.strip() for part in pair.partition("="))
        if not value:
            raise InputError(f"--map {pair}: must be KEY=VALUE, such as user=CustomerID")
        if key in mapped:
            raise InputError(f"--map {key}: is given twice")
        mapped[key] = value
    tree = {name: value for name, value in msgspec.structs.asdict(source).items() if name not in TOPIC_SETTINGS}
    tree |= ({"type": None} if "type" in mapped else {}) | flags
    tree["map"] = {key: value for key, value in source.mapped.items() if key != "type" or "type" not in flags} | mapped
    tree |= {
        name: [each.strip() for each in flags[name].split(",")] for name in ("columns", "missing") if name in flags
    }
    try:
        return msgspec.convert(tree, SourceSettings)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
