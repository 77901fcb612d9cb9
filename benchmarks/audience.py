"""What share of the exact top `audience` finds, what it costs, and whether its users go on to take the item."""

import random
import time
from collections import Counter, defaultdict

import click
import numpy as np

from benchmarks.common import chunks, report, with_events
from freshrec import Recommender
from freshrec.core.keys import key_of
from freshrec.serving.audience.finder import scores_of
from freshrec.serving.audience.index import all_histories

HELD_OUT = 0.1
N = 100


@click.command()
@with_events(1_000_000)
@click.option("--items", default=30, show_default=True, help="Items of each kind to ask for.")
def main(settings, events, items):
    cut = int(len(events) * (1 - HELD_OUT))
    earlier, later = (takers_of(part, settings.weights) for part in (events[:cut], events[cut:]))
    with Recommender(clock="events", settings=settings) as recommender:
        for batch in chunks(events[:cut], 10_000):
            recommender.ingest(batch)
        # An item is chosen as often as users take it in the held-out events.
        wanted = sorted(later)
        drawn = random.Random(0).choices(wanted, [len(later[item]) for item in wanted], k=50 * items)
        known = [item for item in dict.fromkeys(drawn) if item in earlier][:items]
        copies = {f"copy of {item}": item for item in known if recommender.item(item)["fields"]}
        recommender.ingest(
            {"type": "item", "item": copy, "fields": recommender.item(item)["fields"]} for copy, item in copies.items()
        )
        histories = dict(all_histories(recommender.runtime))
        report("users", len(histories))
        started = time.process_time()
        recommender.audience(known[0])
        report("CPU time of the first query, which builds the indexes", time.process_time() - started, "s")
        active = [user for user, _ in Counter(user for users in earlier.values() for user in users).most_common()]

        for kind, asked in {"items with feedback": {item: item for item in known}, "new items": copies}.items():
            shares, seconds, hits, active_hits, random_hits = [], [], 0, 0, 0.0
            for item, original in asked.items():
                started = time.process_time()
                found = recommender.audience(item, N).users
                seconds.append(time.process_time() - started)
                exact = scores_of(list(histories.values()), key_of(item), *recommender._answers.audiences.prepare(item))
                if len(best := np.sort(exact[exact > 0])[-N:]):  # users with equal scores are equally good
                    shares.append(sum(member.score >= best[0] * (1 - 1e-6) for member in found) / len(best))
                seen = earlier[original]
                takers = (later[original] - seen) & histories.keys()
                hits += len(takers & {member.user for member in found})
                active_hits += len(takers & set([user for user in active if user not in seen][:N]))
                random_hits += N * len(takers) / (len(histories) - len(seen))
            if shares:
                print(f"{len(asked)} {kind}")
                report(f"  share of the exact top {N}, mean", np.mean(shares))
                report("  lowest", min(shares))
                report("  CPU time of a query, median", 1000 * np.median(seconds), "ms")
            if shares and asked is not copies:
                report("  members who went on to take the item", hits)
                report("  of as many of the most active users", active_hits)
                report("  of as many random users, expected", random_hits)


def takers_of(events, weights):
    takers = defaultdict(set)
    for event in events:
        if weights.get(event["type"], 0) > 0:
            for item in event.get("items") or [event["item"]]:
                takers[item].add(event["user"])
    return dict(takers)


if __name__ == "__main__":
    main()
