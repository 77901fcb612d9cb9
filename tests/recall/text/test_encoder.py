"""Real models, from the hub and from folders."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from freshrec import InputError, Recommender
from freshrec.cli import main
from freshrec.online_models.catalogue.text_vectors import is_same_model
from freshrec.recall.text.encoder import TextEncoder
from tests.support import model_folder

TEXTS = ["Leather sofa", "GARDEN TROWEL", "A long story. " * 200, "沙发 🛋", "\0"]


def test_onnx_and_torch_give_the_same_vectors(text_model, hub_model):
    onnx, torch = TextEncoder(text_model), TextEncoder(hub_model("sentence-transformers/all-MiniLM-L6-v2"))
    assert np.allclose(onnx.items(TEXTS), torch.items(TEXTS), atol=1e-4)
    assert np.allclose(np.linalg.norm(onnx.items(TEXTS), axis=1), 1)
    assert is_same_model(onnx.model, torch.model)


def test_a_folder_is_the_same_model_until_its_pooling_or_prefix_differs(text_model):
    folder, from_hub = model_folder(text_model, "model"), TextEncoder(text_model).model
    assert is_same_model(TextEncoder("model").model, from_hub) and TextEncoder("model").model.name == str(folder)
    assert not is_same_model(TextEncoder("model", item_prefix="passage: ").model, from_hub)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert not is_same_model(TextEncoder("model").model, from_hub)


def test_any_query_has_a_vector(text_model):
    encoder = TextEncoder(text_model)
    assert all(np.isfinite(encoder.query(text)).all() for text in ["", "\ud800", "x" * 100_000, *TEXTS])


def test_an_onnx_model_serves_without_torch_and_a_cached_one_without_the_hub(text_model):
    program = f"""
import socket, sys
socket.socket.connect = None
from freshrec import Recommender
site = Recommender(clock="events", settings={{"text": {{"model": {text_model!r}}}}})
site.ingest({{"type": "item", "item": "a", "fields": {{"title": "Sofa"}}}})
assert site.search("couch").items and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_model_that_cannot_be_loaded_stops_the_start(text_model):
    Path("empty").mkdir()
    damaged = model_folder(text_model, "damaged") / "onnx/model.onnx"
    damaged.unlink()
    damaged.write_bytes(b"not a model")
    causes = {"./absent": "no such folder", "empty": "no model.safetensors", "damaged": "model.onnx", "a/b/c": "a/b/c"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"setting text.model: cannot load .*{cause}"):
            Recommender("data", settings={"text": {"model": name}})
    Recommender("data").close()  # the folder was let go

    Path("freshrec.toml").write_text('[text]\nmodel = "./absent"')
    result = CliRunner().invoke(main, ["config", "check"])
    assert result.exit_code and "no such folder" in result.output


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"pip install 'freshrec\[text\]'"):
        Recommender(settings={"text": {"model": "./any"}})
    assert "text" not in Recommender().runtime.scorer.models.attachments
