"""The two distributions, built from this checkout and installed outside it."""

import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from tests.serving_support import served

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", "--system-certs", *arguments], check=True)


def install(*arguments):
    uv("pip", "install", "--python", "venv", *arguments)


def python(code):
    done = subprocess.run(["venv/bin/python", "-c", code], capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each is built from its sdist."""
    folder = tmp_path_factory.mktemp("dist")
    for project in (ROOT, ROOT / "client"):
        uv("build", "--python", sys.executable, "--out-dir", folder, project)
    return {wheel.name.partition("-")[0]: wheel for wheel in folder.glob("*.whl")}


@pytest.fixture
def client_only(wheels, empty_working_folder):
    uv("venv", "--python", sys.executable, "venv")
    install(wheels["freshrec_client"])


def test_the_client_has_the_product_s_version_and_floors():
    product, client = (
        tomllib.loads((path / "pyproject.toml").read_text())["project"] for path in (ROOT, ROOT / "client")
    )
    assert (client["version"], client["requires-python"]) == (product["version"], product["requires-python"])
    assert set(client["dependencies"]) < set(product["dependencies"])
    assert not [name for name in product["dependencies"] if name.startswith("freshrec")]


def test_the_product_s_wheel_holds_every_source_file(wheels):
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    with ZipFile(wheels["freshrec"]) as wheel:
        assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= set(wheel.namelist())


def test_the_client_alone_is_small_and_talks_to_a_server(client_only):
    code = """
from freshrec import Client, Entry, FreshrecError, InputError, Receipt, Result, StateError, Unavailable
client = Client({url!r})
print(client.ingest({{"type": "click", "user": "eve", "item": "tides"}}).accepted, len(client.recommend("eve").items))
"""
    with served() as site:
        assert python(code.format(url=site.url)) == "1 3\n"
    assert sum(path.stat().st_size for path in Path("venv/lib").rglob("*")) < 20e6
    assert "only freshrec-client is installed" in python("from freshrec import Recommender")


def test_type_checkers_see_the_client(client_only):
    Path("app.py").write_text("from freshrec import Client\nreveal_type(Client().recommend('u').items[0].item)\n")
    command = [sys.executable, "-m", "mypy", "--python-executable", "venv/bin/python", "app.py"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0 and 'str"' in checked.stdout, checked.stdout


@pytest.mark.parametrize("editable", [False, True])
def test_the_product_wins_beside_the_client_and_either_can_be_removed(client_only, wheels, editable):
    has_engine = "from freshrec import Client; import importlib.util as u; print(bool(u.find_spec('freshrec.cli')))"
    product = ["--editable", ROOT] if editable else [wheels["freshrec"]]
    install("--no-deps", *product)
    assert python(has_engine) == "True\n"
    uv("pip", "uninstall", "--python", "venv", "freshrec")
    assert python(has_engine) == "False\n"
    install("--no-deps", *product)
    uv("pip", "uninstall", "--python", "venv", "freshrec-client")
    assert python(has_engine) == "True\n"
