"""FTRL on simulated categorical data, hashing included, beside Vowpal Wabbit's --ftrl reading its cache file.

python -m benchmarks.ftrl
"""

import tempfile
from pathlib import Path

import click
import numba
import numpy as np
import polars as pl
from vowpalwabbit import Workspace

from benchmarks.common import report, timed
from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models.linear.ftrl import FEATURE, FTRL, Examples
from freshrec.online_models.structures.kernels import mix

FIELDS, BITS, BATCH = 30, 20, 2000


@numba.njit
def hash_into(values, features):
    for row in range(len(values)):
        for field in range(FIELDS):
            feature = features[row * FIELDS + field]
            feature["hash"], feature["value"] = mix(field, values[row, field]), 1


def learn(values, labels, probabilities):
    model, features = FTRL(FTRLSettings(bits=BITS, l1=0)), np.empty(BATCH * FIELDS, FEATURE)
    ends, offsets = np.arange(BATCH + 1) * FIELDS, np.zeros(BATCH)
    for start in range(0, len(labels), BATCH):
        part = slice(start, start + BATCH)
        hash_into(values[part], features)
        probabilities[part] = model.learn(Examples(features, ends, offsets), labels[part])


def run_vw(folder):
    """In this process, so that no start-up counts. Writes the cache file if it is missing. Returns the log loss."""
    options = ["--ftrl", "--ftrl_alpha=0.05", "--ftrl_beta=1", "--loss_function=logistic", "--noconstant", "--quiet"]
    peer = Workspace(arg_list=[*options, f"-b{BITS}", "-d", f"{folder}/data", "--cache_file", f"{folder}/cache"])
    loss = peer.get_sum_loss() / peer.get_weighted_examples()
    peer.finish()
    return loss


@click.command()
@click.option("--examples", default=1_000_000, show_default=True)
def main(examples):
    random = np.random.default_rng(0)
    values = random.zipf(1.3, (examples, FIELDS)) % np.geomspace(5, 100_000, FIELDS).astype(int)
    logits = random.normal(0, 0.3, (FIELDS, 100_000))[np.arange(FIELDS), values].sum(axis=1) - 2
    labels, probabilities = random.random(examples) < 1 / (1 + np.exp(-logits)), np.empty(examples)
    learn(values[:BATCH], labels[:BATCH], probabilities)
    rate = examples / timed(learn, values, labels, probabilities)

    with tempfile.TemporaryDirectory() as folder:
        columns = [
            pl.format(f"f{field}_{{}}", pl.Series(values[:, field])).alias(str(field)) for field in range(FIELDS)
        ]
        lines = pl.select(pl.Series(np.where(labels, "1 |", "-1 |")), *columns)
        lines.write_csv(Path(folder, "data"), separator=" ", include_header=False, quote_style="never")
        peer_loss = run_vw(folder)
        peer_rate = examples / timed(run_vw, folder)
    loss = -np.log(np.where(labels, probabilities, 1 - probabilities)).mean()
    report(f"freshrec, log loss {loss:.4f}", rate, "examples/s")
    report(f"Vowpal Wabbit, log loss {peer_loss:.4f}", peer_rate, "examples/s")
    report("  ratio", rate / peer_rate, "x")


if __name__ == "__main__":
    main()
