"""A healthy run logs its start and its end, and nothing else."""

import json
import logging

import httpx

from freshrec import Client
from freshrec.core.config import make_settings
from freshrec.training.loop import LASTING_REFUSALS, NOT_FINITE, WORSE, TrainingData, TrainingLoop
from freshrec.training.tower_trainer import TowerTrainer
from tests.recall.test_tree import visits
from tests.serving_support import serve_command
from tools.cluster import eventually


def test_a_server_that_trains_and_builds_an_index_logs_nothing_of_it():
    with serve_command() as (process, url), Client(url) as client:
        client.ingest([event | {"time": None} for event in visits()])
        with httpx.Client(base_url=url, timeout=300) as http:
            eventually(lambda: http.get("/v1/status").json()["attachments"]["embedding"]["version"], 300)
        process.terminate()
        assert [json.loads(line)["message"] for line in process.stderr] == ["stopped"]


def test_a_refused_version_is_counted_and_only_a_fault_or_a_lasting_refusal_warns(caplog, monkeypatch):
    training = TrainingLoop(TowerTrainer(make_settings({})), None)
    data = TrainingData(None, 10_000, None, [], {}, None)
    monkeypatch.setattr(training.trainer, "build", lambda *_: {})

    def warnings_after(*problems):
        for problem in problems:
            monkeypatch.setattr(training, "_learn", lambda *_, problem=problem: problem)
            training.earn(training.section.batch, None)
            assert (training.run(data) is None) == bool(problem)
        return sum(record.levelno >= logging.INFO for record in caplog.records)

    nearly = [WORSE] * (LASTING_REFUSALS - 1)
    assert (warnings_after(*nearly, None, *nearly), training.refused) == (0, 2 * len(nearly))
    assert warnings_after(WORSE) == 1
    assert warnings_after(NOT_FINITE) == 2
