"""Prints the rate of durable ingest for each part of a file. It uses only `Recommender`, so any version can run it.

python benchmarks/ingest_file.py PARTS.json
"""

import gc
import json
import sys
import tempfile
import time
from pathlib import Path

from freshrec import Recommender

BATCH = 1000


def rates(parts, folder):
    found = {}
    with Recommender(folder) as recommender:
        for name, events in parts.items():
            started = time.perf_counter()
            for start in range(0, len(events), BATCH):
                assert not recommender.ingest(events[start : start + BATCH]).rejected
            found[name] = len(events) / (time.perf_counter() - started)
    return found


if __name__ == "__main__":
    parts = json.loads(Path(sys.argv[1]).read_bytes())
    gc.freeze()  # or each full collection walks the whole log
    with tempfile.TemporaryDirectory() as folder:
        rates({name: events[:3000] for name, events in parts.items()}, Path(folder, "warm"))  # loads the kernels
        print(json.dumps(rates(parts, Path(folder, "timed"))))
