"""Fetches and runs a sentence-embedding model: on ONNX Runtime where it has an ONNX file, or else on PyTorch."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

MAX_TOKENS = 128
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_PLAIN_MODULES = ("Transformer", "Pooling", "Normalize")  # any other has weights that an ONNX file lacks
_MEAN, _FIRST = "mean", "cls"

Embed = Callable[[Sequence[str]], np.ndarray]


def load_model(name: str, threads: int) -> Embed:
    """`name` is a folder, or a name on the Hugging Face hub, which is asked only for a model that is not cached."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return _from_folder(Path(name), threads)
    if name.startswith((".", "/")):
        raise FileNotFoundError("there is no such folder")
    with suppress(Exception):  # not cached, or not whole
        return _from_folder(Path(snapshot_download(name, local_files_only=True)), threads)
    return _from_folder(_download(name), threads)


def _download(name: str) -> Path:
    """Of the weights, which a repository may hold in a dozen forms, it takes one."""
    from huggingface_hub import list_repo_files, snapshot_download

    files = list_repo_files(name)
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model"]))
    onnx = [f"{file}*" for file in _ONNX_FILES if file in files and _pooling(folder)]  # a large one has a second file
    for_torch = "*.safetensors" if any(file.endswith(".safetensors") for file in files) else "*pytorch_model.bin"
    snapshot_download(name, revision=folder.name, allow_patterns=onnx[:1] or [for_torch])
    return folder


def _from_folder(folder: Path, threads: int) -> Embed:
    files = [folder / file for file in _ONNX_FILES if (folder / file).exists()]
    if files and (pooling := _pooling(folder)):
        return _on_onnx(folder, files[0], pooling, threads)
    if not any(folder.rglob("*.safetensors")) and not any(folder.rglob("pytorch_model.bin")):
        raise FileNotFoundError("it has no model.safetensors, nor a model.onnx and a tokenizer.json")
    return _on_torch(folder, threads)


def _pooling(folder: Path) -> str | None:
    """How the tokens' vectors become the text's. None for a model that only sentence-transformers can run."""
    modules, config = _read(folder / "modules.json", []), _read(folder / "1_Pooling/config.json", {})
    if not (folder / "tokenizer.json").exists() or not all(each["type"].endswith(_PLAIN_MODULES) for each in modules):
        return None
    flags = [name.split("_")[2] for name, is_on in config.items() if name.startswith("pooling_mode_") and is_on]
    modes = flags or [config.get("pooling_mode", _MEAN)]
    return modes[0] if modes in ([_MEAN], [_FIRST]) else None


def _read(path: Path, default: Any) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else default


def _on_onnx(folder: Path, file: Path, pooling: str, threads: int) -> Embed:
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def embed_one(text: str) -> np.ndarray:
        """On a CPU, a batch saves about as much as its padding costs."""
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = np.atleast_2d(session.run(None, {name: inputs[name] for name in names})[0][0])
        return tokens.mean(axis=0) if pooling == _MEAN else tokens[0]

    return lambda texts: np.stack([embed_one(text) for text in texts])


def _on_torch(folder: Path, threads: int) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True, trust_remote_code=False)
    if (model.max_seq_length or 0) > MAX_TOKENS:
        with suppress(AttributeError):  # a static model has no limit to set
            model.max_seq_length = MAX_TOKENS

    def embed(texts: Sequence[str]) -> np.ndarray:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        return model.encode(list(texts), prompt="", show_progress_bar=False)

    return embed
