"""The CPU time that `freshrec batch` takes for a list, with reading the user and writing Parquet."""

import tempfile
import time
from pathlib import Path

import click
from msgspec.structs import replace

from benchmarks.common import chunks, report, with_events
from freshrec import Recommender
from freshrec.serving.batch.lists import write_lists


@click.command()
@with_events(100_000)
def main(settings, events):
    with tempfile.TemporaryDirectory() as folder:
        data, out, nobody = (Path(folder, name) for name in ("data", "lists.parquet", "nobody.txt"))
        with Recommender(data, clock="events", settings=settings) as recommender:
            for batch in chunks(events, 10_000):
                recommender.ingest(batch)
            options = {"at": recommender.runtime.now()}
        nobody.touch()

        def cpu_time(**choice):
            started = time.process_time()
            written = write_lists(replace(settings, data=str(data)), out, options, **choice)
            return time.process_time() - started, written.lists

        cpu_time()  # loads the kernels
        loading, _ = cpu_time(users=nobody)
        report("CPU time of loading the models", loading, "s")
        for name, similar in (("users", False), ("items", True)):
            seconds, lists = cpu_time(similar=similar)
            report(f"CPU time of a list, for {lists:,} {name}", 1e6 * (seconds - loading) / lists, "µs")
            report("  lists a second a core", lists / (seconds - loading))


if __name__ == "__main__":
    main()
