"""`freshrec evaluate`."""

from collections.abc import Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from freshrec.cli.options import Command
from freshrec.cli.source_options import with_sources
from freshrec.core.config import load_settings
from freshrec.core.errors import InputError
from freshrec.core.plugins import load_plugins
from freshrec.core.queries import MAX_N
from freshrec.core.settings import Settings

if TYPE_CHECKING:
    from freshrec.importing.sources import Input


def _with_configs(command: Command) -> Command:
    """Hands the command each config by its name, and the first as `settings`."""

    @click.option("--config", metavar="FILE", multiple=True, help="Repeat it to compare.  [default: freshrec.toml]")
    @wraps(command)
    def run(config: Sequence[str], **arguments: Any) -> None:
        configs = {file: _load(file) for file in config} or {"freshrec": _load(None)}
        command(settings=next(iter(configs.values())), configs=configs, **arguments)

    return run


def _load(file: str | None) -> Settings:
    from freshrec.serving.definitions import check_scenarios

    try:
        load_plugins(settings := load_settings(file))
        check_scenarios(settings)
    except InputError as error:
        raise InputError(f"{file}: {str(error).removeprefix(f'{Path(file)}: ')}" if file else str(error)) from None
    return settings


@click.command(context_settings={"show_default": True})
@click.option("-n", "--n", metavar="N", type=click.IntRange(1, MAX_N), default=20, help="The length of each list.")
@click.option("--queries", metavar="N", type=click.IntRange(1), default=5000, help="The most cases to score.")
@click.option("--warm-up", metavar="SHARE", type=click.FloatRange(0, 0.95), default=0.5, help="The share not scored.")
@click.option("--scenario", metavar="NAME", help="Ask for lists with this scenario of each config.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@click.option("--report", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Also write HTML.")
@_with_configs
@with_sources
def evaluate(
    settings: Settings,
    configs: dict[str, Settings],
    inputs: list["Input"],
    as_json: bool,
    report: Path | None,
    **how: Any,
) -> None:
    """Measure accuracy on a log, test-then-learn.

    LOG is read as `replay` reads it. Nothing is stored, and no server is needed.

    \b
    freshrec evaluate events.jsonl --config now.toml --config next.toml --report report.html
    """
    from tqdm import tqdm

    from freshrec import evaluation
    from freshrec.evaluation.log_reader import LogReader
    from freshrec.evaluation.page import as_html
    from freshrec.evaluation.text import as_text
    from freshrec.importing.sources import Log

    if report and not report.parent.is_dir():
        raise InputError(f"--report {report}: there is no folder {report.parent}")
    with Log(inputs) as log, tqdm(desc="reading", unit_scale=True, disable=None, leave=False) as bar:
        log.read(bar.update)
        bar.set_description("evaluating")
        bar.reset(2 * log.events)
        reader = LogReader(log, {kind for each in configs.values() for kind in each.weights}, bar.update)
        try:
            found = evaluation.evaluate(reader, configs, evaluation.Options(**how))
        except InputError as error:
            raise InputError("; ".join([str(error), *reader.notes])) from None
    found.notes += reader.notes
    click.echo(msgspec.json.format(msgspec.json.encode(found)) if as_json else as_text(found))
    if report:
        try:
            report.write_text(as_html(found, [file.name for file in log.files]), "utf-8", "replace")
        except OSError as error:
            raise InputError(f"--report {report}: {error.strerror}") from None
