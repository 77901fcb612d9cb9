"""What a text model adds for items with no feedback, and to the next click.

    python -m benchmarks.text {retail,movies} PATH [--model NAME] [--clicks N]

The first clicks of the log are replayed after its items' titles (and the movies' genres), with the model and without.
All feedback on one item in five is withheld. Evenly spaced clicks of the second half are predicted from all before
them, each by a user with a history and on an item that is new to that user. A hit is a place in the top 20.
"""

from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import polars as pl

from benchmarks.accuracy import ingest
from benchmarks.public_logs import READERS, read_table
from freshrec import Recommender
from freshrec.core.keys import key_of
from freshrec.recall.content_match import content_matches

N = 20


def retail_fields(path):
    table = read_table(path).drop_nulls(["CustomerID", "Description"]).unique("StockCode", keep="first")
    return {item: {"title": title.strip()} for item, title in table.select("StockCode", "Description").rows()}


def movie_fields(path):
    rows = [line.split("::") for line in path.with_name("movies.dat").read_text("utf-8").splitlines()]
    return {item: {"title": title, "genres": genres.split("|") if genres else []} for item, title, genres in rows}


def is_withheld(item):
    return key_of(item) % 5 == 0


def cases_of(events, queries):
    """For each place that is tested, the user's latest item that is not withheld."""
    latest, seen, cases = {}, set(), {True: {}, False: {}}
    for place, event in enumerate(events):
        user, item = event["user"], event["item"]
        if place >= len(events) // 2 and user in latest and (user, item) not in seen:
            cases[is_withheld(item)][place] = latest[user]
        seen.add((user, item))
        if not is_withheld(item):
            latest[user] = item
    return dict(case for kind in cases.values() for case in list(kind.items())[:: max(len(kind) // queries, 1)])


def best_matches(recommender, user, withheld):
    """The withheld items in the order of the match that gives out the places for new items."""
    runtime = recommender.runtime
    models, state = runtime.scorer.models, runtime.stored_user(user).user_state(user, runtime.settings.limits.history)
    with runtime.scorer.recall.open(state, runtime.now(), {}) as request:
        matches = content_matches(models, request, models.catalogue.find(withheld), np.arange(len(withheld)))
    return [withheld[index] for index in np.argsort(-matches, kind="stable")[:N]]


def hits_of(recommender, fields, events, cases):
    withheld, hits, done = sorted(filter(is_withheld, fields)), defaultdict(list), 0

    def has(result, item):
        return any(entry.item == item for entry in result.items)

    # A reserved field, which filters see and the models do not.
    marked = {item: own | {"url": str(is_withheld(item))} for item, own in fields.items()}
    start = events[0]["time"]
    ingest(recommender, [{"type": "item", "item": item, "time": start, "fields": own} for item, own in marked.items()])
    for place, previous in sorted(cases.items()):
        ingest(recommender, [event for event in events[done:place] if not is_withheld(event["item"])])
        user, item, done = events[place]["user"], events[place]["item"], place
        if is_withheld(item):
            towers = recommender.recall(user, N, channels=["embedding"], filter={"url": "True"})
            hits["withheld: the towers, among those"].append(has(towers, item))
            hits["withheld: the match for new items"].append(item in best_matches(recommender, user, withheld))
            hits["withheld: its `similar` has the click before"].append(has(recommender.similar(item, N), previous))
        else:
            hits["others: `recommend`"].append(has(recommender.recommend(user, N, at=events[place]["time"]), item))
            hits["others: `similar` of the click before"].append(has(recommender.similar(previous, N), item))
    return hits


@click.command()
@click.argument("name", type=click.Choice(["retail", "movies"]))
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="Xenova/all-MiniLM-L6-v2", show_default=True)
@click.option("--clicks", default=20_000, show_default=True, help="How much of the log to take.")
@click.option("--queries", default=1000, show_default=True, help="About so many clicks of each kind are tested.")
def main(name, path, model, clicks, queries):
    events = READERS[name](path).head(clicks).with_columns(type=pl.lit("click")).to_dicts()
    described = {"retail": retail_fields, "movies": movie_fields}[name](path)
    fields = {item: described[item] for item in sorted({event["item"] for event in events}, key=key_of)}
    cases, runs = cases_of(events, queries), []
    print(f"{len(events):,} clicks, {len(fields):,} items, {sum(map(is_withheld, fields)):,} withheld", flush=True)
    for text in ({}, {"model": model}):
        with Recommender(clock="events", settings={"text": text}) as recommender:
            runs.append(hits_of(recommender, fields, events, cases))
    print(f"{f'HR@{N}':<46}{'queries':>8}{'without':>9}{'with':>7}  standard error of the difference")
    for measure in sorted(runs[0]):
        without, with_model = (np.array(run[measure], float) for run in runs)
        error = (with_model - without).std() / np.sqrt(len(without))
        print(f"{measure:<46}{len(without):>8}{without.mean():>9.3f}{with_model.mean():>7.3f}  {error:.3f}")


if __name__ == "__main__":
    main()
