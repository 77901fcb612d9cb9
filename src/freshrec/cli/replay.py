"""`freshrec replay`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from freshrec.cli.options import with_settings
from freshrec.cli.source_options import with_sources
from freshrec.core.errors import InputError
from freshrec.core.events import Event
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import ENTRY_KEYS
from freshrec.core.times import format_time

if TYPE_CHECKING:
    from freshrec.importing.replay import Outcome
    from freshrec.importing.sources import Input, Log


@click.command()
@click.option("--to", metavar="TARGET", help="A data folder, http://HOST:PORT or kafka://HOST:PORT[/TOPIC].")
@click.option("--key", metavar="KEY", envvar="FRESHREC_KEY", help="For an HTTP server.  [default: $FRESHREC_KEY]")
@click.option("--dry-run", is_flag=True, help="Send nothing: show the first events, unused columns and rejections.")
@click.option("--show", metavar="N", type=click.IntRange(0), default=5, help="How many events a dry run shows.")
@click.option("--speed", metavar="X", type=click.FloatRange(1e-6), help="X times real time.  [default: flat out]")
@click.option("--shift-to-now", is_flag=True, help="Move all times so that the log ends now; if paced, starts now.")
@click.option("--snapshot", is_flag=True, help="The items are the whole catalogue: hide all others.")
@click.option("--again", is_flag=True, help="Send also what was sent to this target before.")
@with_settings("redis")
@with_sources
def replay(
    settings: Settings, inputs: list["Input"], to: str | None, key: str | None, dry_run: bool, show: int, **how: Any
) -> None:
    """Send logs, in time order, to a folder, a server or Kafka.

    LOG is a JSON Lines, CSV, Parquet or Excel file, a folder or a glob of them, or - for standard input. With none,
    the config's sources are read. The same command again sends only what is new.

    \b
    freshrec replay orders/ --to ./data --type purchase --where 'Quantity > 0' \\
        --map user=CustomerID --map item=StockCode --map time=InvoiceDate
    """
    from freshrec.importing import replay as replaying
    from freshrec.importing.sources import Log
    from freshrec.importing.targets import open_target

    options = replaying.Options(**how)
    to = to or settings.data or (settings.kafka.servers and "kafka://")
    if not (to or dry_run):
        raise click.UsageError("give --to a folder, http://HOST:PORT or kafka://HOST:PORT, or try --dry-run")
    with Log(inputs) as log:
        if dry_run:
            with _reading_then("checking", log) as advance:
                outcome = replaying.dry_run(log, settings, options, show, advance)
        else:
            with open_target(str(to), settings, key, options.snapshot) as target:
                run = replaying.Replay(log, target, options)
                with _reading_then("sending", log) as advance:
                    outcome = run.run(advance)
        _report(log, outcome, "valid" if dry_run else "accepted")
    if outcome.failure:
        raise InputError(outcome.failure)
    outcome.require_valid_event()


@contextmanager
def _reading_then(doing: str, log: "Log") -> Iterator[Callable[[int], object]]:
    """Reads the log, then gives a bar for the next step. Bars are drawn only on a terminal."""
    from tqdm import tqdm

    with tqdm(desc="reading", unit=" rows", unit_scale=True, disable=None, leave=False) as bar:
        log.read(bar.update)
    with tqdm(desc=doing, total=log.events, unit=" events", unit_scale=True, disable=None, leave=False) as bar:
        yield bar.update


def _as_sent(event: Event) -> dict[str, Any]:
    """The event as a user would write it: the time in ISO 8601, and what belongs to an item beside its id."""
    shown = msgspec.to_builtins(event) | ({} if event.time is None else {"time": format_time(event.time)})
    if by_key := {key: shown.pop(name) for name, key in ENTRY_KEYS.items() if name in shown}:
        entries = [{key: given.pop(item) for key, given in by_key.items() if item in given} for item in shown["items"]]
        shown["items"] = [{"item": i} | entry if entry else i for i, entry in zip(shown["items"], entries, strict=True)]
    return shown


def _report(log: "Log", outcome: "Outcome", good: str) -> None:
    for event in outcome.first_events:
        click.echo(msgspec.json.encode(_as_sent(event)).decode())
    counts = {
        "duplicates": outcome.duplicates,
        "left out by --where, --since or --until": log.rows - log.events,
        "items hidden": outcome.hidden,
        "rows sent before": outcome.rows_sent_before,
        "files sent before": outcome.files_sent_before,
    }
    more = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    click.echo(f"{outcome.accepted:,} {good}, {outcome.rejected:,} rejected{more}")
    if outcome.types:
        click.echo("types: " + ", ".join(f"{count:,} {kind}" for kind, count in outcome.types.most_common()))
    if bounds := log.span.bounds():
        click.echo(f"times: {format_time(bounds[0])} to {format_time(bounds[1])}, strays aside")
    if log.unused:
        click.echo(f"unused columns: {', '.join(list(log.unused)[:50])}{', …' * (len(log.unused) > 50)}")
    for reason in sorted(outcome.reasons.values(), key=lambda reason: -reason.count):
        click.echo(f"rejected {reason.count:,}: {reason.example} (first at {reason.place})")
    for note in log.notes:
        click.echo(f"note: {note}")
    if outcome.rows_sent_before or outcome.files_sent_before:
        click.echo("note: --again sends what was sent before")
