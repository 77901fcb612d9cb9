"""Servers and isolation for all tests."""

import functools
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import hypothesis
import pytest

from freshrec.core.config import PREFIX, make_settings
from freshrec.core.errors import InputError
from freshrec.core.settings import Settings
from freshrec.recall.text.encoder import TextEncoder
from freshrec.streams.runtime import embedded
from tools.services import Kafka, Missing, Redis, Server

pytest_plugins = ["tests.sites"]

REQUIRE_SERVICES = bool(os.environ.get("FRESHREC_REQUIRE_SERVICES"))

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow, hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--one-process", action="store_true", help="Skip each test that needs a second process.")


def pytest_configure(config: pytest.Config) -> None:
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]
    if config.getoption("--one-process"):
        sys.addaudithook(skip_at_a_new_process)
        embedded.is_worth_a_process = lambda _: False  # so a folder's models are trained in a thread


def skip_at_a_new_process(event: str, arguments: tuple) -> None:
    """Only for programs of this environment, since libraries start others, such as ldconfig, for their own ends."""
    if event == "subprocess.Popen" and str(Path(sys.executable).parent) in str(arguments[1]):
        pytest.skip("starts another process")


@pytest.fixture(scope="session")
def other_processes(pytestconfig: pytest.Config) -> None:
    """Each fixture of a server or a program asks for this."""
    if pytestconfig.getoption("--one-process"):
        pytest.skip("needs another process")


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Each test runs in its `tmp_path`, so that no freshrec.toml of the developer's reaches it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))


def lacking(reason: str) -> None:
    (pytest.fail if REQUIRE_SERVICES else pytest.skip)(reason)


@pytest.fixture(scope="session")
def program(other_processes: None) -> Callable[..., str]:
    """Finds the first of the named programs on PATH, or skips the test."""

    def find(*names: str) -> str:
        path = next(filter(None, map(shutil.which, names)), "")
        if not path:
            lacking(f"{names[0]} is not on PATH")
        return path

    return find


def serving(server: Server) -> Iterator[Server]:
    try:
        server.start()
    except Missing as error:
        lacking(f"no {type(server).__name__}: {error}")
    yield server
    server.kill()


@pytest.fixture(scope="session")
def kafka(other_processes: None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Shared by all tests. A test that stops a broker starts one of its own, and asks for this to be skipped alike."""
    yield from serving(Kafka(tmp_path_factory.mktemp("kafka")))


@pytest.fixture(scope="session")
def redis_server(other_processes: None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    yield from serving(Redis(tmp_path_factory.mktemp("redis")))


@pytest.fixture
def cluster(kafka: Kafka, redis_server: Redis) -> Settings:
    """Settings with a topic and a Redis prefix that no other test uses."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    return make_settings(
        {
            "kafka": {"servers": kafka.address, "topic": f"{name}.events"},
            "redis": {"url": redis_server.url, "prefix": name},
        }
    )


@pytest.fixture(scope="session")
def hub_model(other_processes: None) -> Callable[[str], str]:
    """Makes sure that a text model from the Hugging Face hub is cached, or skips the test. Returns its name."""

    @functools.cache
    def fetch(name: str) -> str:
        try:
            TextEncoder(name)
        except InputError as error:
            lacking(str(error))
        return name

    return fetch


@pytest.fixture(scope="session")
def text_model(hub_model: Callable[[str], str]) -> str:
    """MiniLM in ONNX, which is the quickest to load."""
    return hub_model("Xenova/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def chromium(other_processes: None) -> str:
    """The system's browser, or else the one that `make browser` fetches."""
    if path := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""):
        return path
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = playwright.chromium.executable_path
    if not Path(path).exists():
        lacking("no browser: run `make browser`, or on Debian `sudo apt-get install chromium`")
    return path
