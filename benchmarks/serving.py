"""/v1/recommend on `freshrec serve --data`, beside an empty route on the same server. Needs Linux and wrk.

python -m benchmarks.serving [--data FOLDER] [LOG and the flags of replay]

It uses only the public interface, so it also measures another version: put that one's `src` on PYTHONPATH.
"""

import asyncio
import json
import os
import random
import re
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path
from urllib.parse import quote

import click
import numpy as np
import uvloop

from benchmarks.served import HOST, Server, freshrec, report
from freshrec import Recommender
from freshrec.simulator import Simulator, World

SCRIPT = """
local paths, turn = {}, 0
function init() for line in io.lines("paths") do paths[#paths + 1] = wrk.format("GET", line) end end
function request() turn = turn % #paths + 1; return paths[turn] end
"""


def build(folder, log, events):
    """The server trains the towers afterwards, which takes less time than training them during a replay."""
    if log:
        untrained = os.environ | {"FRESHREC_EMBEDDING_ENABLED": "false"}
        subprocess.run(freshrec("replay", *log, "--to", folder), env=untrained, check=True)
        return
    print("Simulated data.")
    with Recommender(folder, settings={"embedding": {"enabled": False}}) as recommender:
        for chunk in Simulator(World(users=events // 8, items=5000, start=time.time() - events)).stream(events):
            recommender.ingest(chunk)


def latest_users(folder):
    with subprocess.Popen(freshrec("export", "--data", folder), stdout=subprocess.PIPE) as export:
        return [event["user"] for event in map(json.loads, deque(export.stdout, 20_000)) if "user" in event]


def flat_out(server, paths, seconds):
    """Returns the requests a second, and the server's CPU seconds for each."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "paths").write_text("\n".join(paths))
        Path(folder, "script.lua").write_text(SCRIPT)
        command = ["wrk", "-t1", "-c32", f"-d{seconds}", "-s", "script.lua", f"http://{HOST}:{server.port}"]
        before = server.cpu_seconds()
        output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in output, output
    requests = int(re.search(r"(\d+) requests in", output)[1])
    return float(re.search(r"Requests/sec:\s*(\S+)", output)[1]), (server.cpu_seconds() - before) / max(requests, 1)


async def paced(port, paths, rate, duration):
    """Requests fall due at random. Each is timed from when it was due, so a stall counts against all that it delays."""
    idle, seconds = asyncio.Queue(), []
    for _ in range(32):
        idle.put_nowait(await asyncio.open_connection(HOST, port))

    async def ask(path, due):
        reader, writer = await idle.get()
        writer.write(f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        seconds.append(time.perf_counter() - due)
        idle.put_nowait((reader, writer))

    async with asyncio.TaskGroup() as group:
        due = time.perf_counter()
        for number in range(int(rate * duration)):
            due += random.expovariate(rate)
            if due > time.perf_counter():
                await asyncio.sleep(max(due - time.perf_counter(), 0.001))
            group.create_task(ask(paths[number % len(paths)], due))
    return seconds


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("log", nargs=-1, type=click.UNPROCESSED)
@click.option("--data", type=Path, help="Keeps the folder here, and uses it again if it exists.")
@click.option("--events", default=1_500_000, show_default=True, help="How many to simulate if there is no LOG.")
@click.option("--processes", type=int, help="[default: the server's own]")
@click.option("--seconds", default=6, show_default=True, help="Of each measurement.")
@click.option("--wait", default=600, show_default=True, help="The most seconds to wait for the trainer.")
def main(log, data, events, processes, seconds, wait):
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := data or Path(scratch, "data")).exists():
            build(folder, log, events)
        paths = [f"/v1/recommend?user={quote(user)}" for user in latest_users(folder)]
        with Server(folder, processes) as server:
            if not server.wait_until_idle(wait):
                print("The trainer may still be at work.")
            report("processes", len(server.pids()))
            flat_out(server, paths, 1)
            for name, asked in (("empty route", ["/healthz"]), ("/v1/recommend", paths)):
                rate, cpu_seconds = flat_out(server, asked, seconds)
                report(name, rate, "requests/s")
                report("  the server's CPU time for each", cpu_seconds * 1e6, "µs")
            waits = uvloop.run(paced(server.port, paths, rate / 2, seconds))
            for name, percentile in (("median", 50), ("p99", 99)):
                report(f"/v1/recommend at half that load, {name}", 1000 * np.percentile(waits, percentile), "ms")


if __name__ == "__main__":
    main()
