"""`freshrec demo`."""

import logging
import math
import time

import click
from msgspec.structs import replace

from freshrec.cli.options import with_settings
from freshrec.cli.running import start_logging, stop_event
from freshrec.cli.serve import key_option, with_key
from freshrec.core.settings import Settings


@click.command()
@with_settings("host", "port")
@key_option
@click.option("--seconds", type=click.FloatRange(min=0), help="End after this long.  [default: at Ctrl-C]")
def demo(settings: Settings, key: str | None, seconds: float | None) -> None:
    """Runs a simulated site on an embedded server, with the dashboard and an example shop. Nothing is saved."""
    settings = with_key(settings, key)
    start_logging(settings, logging.WARNING)
    click.echo("Starting. The first run compiles kernels, which takes one to two minutes.")

    from freshrec.cli.demo_shop import FIELDS, ExampleShop
    from freshrec.cli.demo_site import VISITS_A_SECOND, SimulatedSite
    from freshrec.client import Client
    from freshrec.serving.answers import Answers
    from freshrec.serving.http.server import Server
    from freshrec.serving.warming import warm_up
    from freshrec.streams.runtime.embedded import EmbeddedRuntime

    admin_key = next(iter(settings.server.admin_keys), None)
    shop = ExampleShop(is_private=bool(settings.server.keys))
    settings = replace(settings, server=replace(settings.server, page_fields=(*settings.server.page_fields, *FIELDS)))
    with (
        EmbeddedRuntime(settings) as runtime,
        Server(settings, shop.routes()) as server,
        Client(server.url, admin_key, trust_env=False) as client,
    ):
        warm_up(settings)
        server.service.notice, server.service.shop = "simulated visitors", shop.path
        server.service.access.tokens.keys.append(shop.key)  # a secret in the settings would lock the dashboard
        server.service.open(Answers(runtime))
        site = SimulatedSite(client, settings.seed)
        click.echo(f"Loaded {site.load_history():,} events of a simulated news site.\n")
        click.echo("\n".join(site.show_a_click()))
        stop, end = stop_event(), time.monotonic() + (math.inf if seconds is None else seconds)
        click.echo(f"\nDashboard: {click.style(server.url, bold=True)}")
        click.echo(f"Example shop: {click.style(server.url + shop.path, bold=True)}")
        click.echo("Simulated visitors are browsing. Ctrl-C ends the demo.")
        while time.monotonic() < end and not stop.wait(1 / VISITS_A_SECOND):
            site.visit()
    click.echo(f"Served {site.visits:,} simulated visits.")
