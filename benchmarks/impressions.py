"""Durable ingest of simulated ten-item impressions and their clicks, and of clicks alone, on the live clock.

python -m benchmarks.impressions [--beside OTHER_CHECKOUT/src]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import click

from benchmarks.common import report
from freshrec.simulator import Simulator, World

FIRST = 30_000


def simulated_parts(items, later, impressions):
    world = World(items=items, users=items, list_length=10, start=time.time() - (FIRST + later))
    simulator = Simulator(world)
    parts = {"items and users": simulator.catalogue()}
    parts |= {"the first events": simulator.stream(FIRST, impressions), "later": simulator.stream(later, impressions)}
    return {name: list(chain.from_iterable(batches)) for name, batches in parts.items()}


def rates_of(path, source):
    command = [sys.executable, Path(__file__).with_name("ingest_file.py"), path]
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


@click.command()
@click.option("--items", default=50_000, show_default=True)
@click.option("--later", default=200_000, show_default=True, help=f"Events after the first {FIRST:,}.")
@click.option("--beside", type=click.Path(exists=True), help="The `src` folder of another version.")
def main(items, later, beside):
    for title, impressions in (("impressions and clicks", True), ("clicks alone", False)):
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(simulated_parts(items, later, impressions), file)
            file.flush()
            own, other = rates_of(file.name, None), rates_of(file.name, beside) if beside else {}
        for part, (rate, _) in own.items():
            report(f"{title}: {part}", rate, "events/s")
            if other:
                report("  the other version", other[part][0], "events/s")
                report("  ratio", rate / other[part][0], "x")


if __name__ == "__main__":
    main()
