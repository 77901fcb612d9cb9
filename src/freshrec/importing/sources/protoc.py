"""A registry's Protobuf schemas as descriptors.

Registries differ in whether they can give a schema compiled, but all give its text, so protoc compiles it here.
"""

import base64
import binascii
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import grpc_tools  # noqa: F401  It is run as a program; a missing one must be found at the start.
from google import protobuf
from google import type as common_types
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from freshrec.core.errors import Unavailable

Files = dict[str, FileDescriptorProto]
_ROOT = "freshrec/record.proto"
_PROTOC_SECONDS = 30
# A registry writes out the entry types of a producer's maps, which protoc refuses. Another option stands in for that.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\b")
# Confluent's serializers list no reference for these, nor for the files of google/protobuf and google/type.
_CONFLUENT_FILES = {
    "confluent/meta.proto": """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta {
            string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
}


def compile_schema(text: str, references: dict[str, str]) -> tuple[FileDescriptorProto, DescriptorPool]:
    """The schema's file, and a pool with all its types. Each of `references` comes after those that it imports."""
    files = dict(_built_in_files())
    for name, source in (references | {_ROOT: text}).items():
        if name not in files:
            files[name] = _compile(name, source, files)
    pool = DescriptorPool()
    for file in files.values():
        pool.Add(file)
    return files[_ROOT], pool


@lru_cache(maxsize=1)
def _built_in_files() -> Files:
    files: Files = {}
    for package in (protobuf, common_types):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if module.name.endswith("_pb2"):
                _add(import_module(module.name).DESCRIPTOR, files)
    for name, text in _CONFLUENT_FILES.items():
        files[name] = _compile(name, text, files)
    return files


def _add(file: FileDescriptor, files: Files) -> None:
    for dependency in file.dependencies:
        _add(dependency, files)
    files.setdefault(file.name, FileDescriptorProto.FromString(file.serialized_pb))


def _compile(name: str, text: str, imports: Files) -> FileDescriptorProto:
    try:  # Some registries keep the descriptor in Base64, as the producer sent it.
        file = FileDescriptorProto.FromString(base64.b64decode(text.encode(), validate=True))
    except binascii.Error:
        file = _run_protoc(name, _MAP_ENTRY.sub("option no_standard_descriptor_accessor", text), imports)
        _restore_map_entries(file.message_type)
    file.name = name
    return file


def _restore_map_entries(messages: Iterable[DescriptorProto]) -> None:
    """The entry types that protoc added go last, since a record's message indexes count only those in the text."""
    for message in messages:
        message.nested_type.sort(key=lambda nested: nested.options.map_entry)
        if message.options.no_standard_descriptor_accessor and message.name.endswith("Entry"):
            message.options.map_entry = True
        _restore_map_entries(message.nested_type)


def _run_protoc(name: str, text: str, imports: Files) -> FileDescriptorProto:
    """The registry's names never become paths: imports reach protoc as descriptors."""
    source = "freshrec-input.proto"
    command = [sys.executable, "-c", "import sys, grpc_tools.protoc as p; sys.exit(p.main(sys.argv))"]
    command += ["--proto_path=.", "--descriptor_set_in=imports", "--descriptor_set_out=output", source]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, source).write_text(text, encoding="utf-8")
            Path(folder, "imports").write_bytes(FileDescriptorSet(file=imports.values()).SerializeToString())
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_PROTOC_SECONDS)
            if done.returncode == 0:
                return FileDescriptorSet.FromString(Path(folder, "output").read_bytes()).file[0]
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"protoc cannot run; it needs a writable TMPDIR: {error}") from None
    lines = done.stderr.decode(errors="replace").splitlines()
    if faults := [line for line in lines if line.startswith(f"{source}:") and "warning:" not in line]:
        raise ValueError(faults[0].replace(source, "line" if name == _ROOT else name, 1))
    raise Unavailable(f"protoc failed with status {done.returncode}: {' '.join(lines)[-300:]}")
