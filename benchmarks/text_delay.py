"""How soon a new item is found by its meaning, and the CPU time of the text model. The titles are made up.

python -m benchmarks.text_delay [MODEL]
"""

import sys
import time

from benchmarks.common import report, report_latency
from freshrec import Recommender

ROUNDS = 30


def measure(recommender):
    delays = []
    for number in range(ROUNDS + 1):
        started = time.perf_counter()
        recommender.ingest({"type": "item", "item": number, "fields": {"title": f"Sofa {number}", "number": number}})
        while not recommender.search("couch", filter={"number": number}).items:
            time.sleep(0.005)
        delays.append(time.perf_counter() - started)
    report_latency("from an item's event until a search finds it by meaning", delays[1:])  # the first loads kernels

    encoder, started = recommender.runtime.scorer.models.attachments["text"].own, time.thread_time()
    for number in range(ROUNDS):
        encoder.query(f"red couch {number}")
    report("CPU for a search's text", 1000 * (time.thread_time() - started) / ROUNDS, "ms")
    started = time.thread_time()
    encoder.items([f"Hanging glass tea light holder, set of {number}" for number in range(ROUNDS)])
    report("CPU for a title in a batch", 1000 * (time.thread_time() - started) / ROUNDS, "ms")


if __name__ == "__main__":
    with Recommender(settings={"text": {"model": [*sys.argv[1:], "Xenova/all-MiniLM-L6-v2"][0]}}) as opened:
        measure(opened)
