"""Short ways to write events and read results."""

import shutil
from pathlib import Path

from freshrec import Recommender

T0 = 1_700_000_000


def click(user, item, time=None, type="click", **rest):
    return {"type": type, "user": user, "item": item, "time": time, **rest}


def item(name, time=None, **fields):
    return {"type": "item", "item": name, "time": time, "fields": fields}


def impression(user, items, time=None, **rest):
    return {"type": "impression", "user": user, "items": items, "time": time, **rest}


def ids(result):
    return [entry.item for entry in result.items]


def ingested(events, clock="wall", **settings):
    """An in-memory recommender that has taken `events`."""
    recommender = Recommender(clock=clock, settings=settings)
    receipt = recommender.ingest(events)
    assert receipt.rejected == []
    return recommender


def counters(recommender):
    return recommender.runtime.scorer.models.counters


def model_folder(name, folder):
    """A folder of links to the files of a cached model."""
    from huggingface_hub import snapshot_download

    cached = snapshot_download(name, local_files_only=True)
    return shutil.copytree(cached, Path(folder).resolve(), copy_function=lambda old, new: Path(new).symlink_to(old))
