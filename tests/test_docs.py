"""The README, the guides and the example config, run as written."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from freshrec import Recommender
from freshrec.core.config import load_settings, make_settings
from freshrec.core.settings import Settings
from tools.services import free_port

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_script(script, folder, **addresses):
    """Only addresses are changed, to those of this test's own servers. Returns what it printed."""
    port = str(free_port())
    for written, own in {"8000": port, **addresses}.items():
        script = script.replace(written, own)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(["bash", "-e", "-c", script], stdout=output, env=environment, start_new_session=True)
    try:
        assert shell.wait(400) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "output").read_text()


def titles(output):
    return re.findall(r'"channels":\[[^\]]*\],"fields":\{"title":"([^"]+)"', output)


@pytest.mark.parametrize("page", ["README.md", "docs/queries.md", "docs/revenue.md", "docs/scenarios.md"])
def test_python_examples_run(page):
    [example] = blocks(page, "python")
    assert "assert " in example
    exec(example, {})


def test_the_plugin_page_s_example_runs_and_passes_its_contract_tests(tmp_path):
    (tmp_path / "test_page.py").write_text("".join(blocks("docs/plugins.md", "python")))
    assert " passed" in run_script("pytest test_page.py", tmp_path)


def test_the_readme_s_server_example(tmp_path):
    [example] = [block for block in blocks("README.md", "sh") if "curl" in block]
    assert '"item":"moon"' in run_script(example, tmp_path)


def test_the_shop_guide(tmp_path):
    output = run_script("".join(blocks("docs/guide-shop.md", "sh")), tmp_path)
    assert titles(output) == ["Copper kettle", "Loose tea", "Copper kettle", "Tea cups", "Loose tea", "Trowel"]
    rows, audience = (
        json.JSONDecoder().raw_decode(output, output.index(start))[0] for start in ('{"variants"', '{"users"')
    )
    assert {(row["experiment"], row["value_per_user"]["value"]) for row in rows["variants"]} == {("home", 20)}
    assert sum(row["users"] for row in rows["variants"]) == 4
    assert {member["user"] for member in audience["users"]} == {"13047", "12583"}
    emailed = {line.split(",")[0].strip('"') for line in (tmp_path / "email.csv").read_text().splitlines()}
    assert emailed == {"user", "17850", "13047", "12583", "15100"}


def test_the_news_guide(tmp_path, kafka, redis_server):
    addresses = {"127.0.0.1:19092": kafka.address, "127.0.0.1:16379": redis_server.address}
    output = run_script("".join(blocks("docs/guide-news.md", "sh")), tmp_path, **addresses)
    assert titles(output) == ["Ferry halted"]
    assert '"accepted":1' in output


def test_the_example_config_holds_the_defaults():
    assert load_settings(ROOT / "freshrec.example.toml") == Settings()


def test_every_config_and_event_in_the_docs_is_valid():
    for page in PAGES:
        for block in blocks(page, "toml"):
            assert make_settings(tomllib.loads(block)) != Settings(), page
    events = [json.loads(line) for line in blocks("docs/events.md", "json")[0].splitlines()]
    assert Recommender().ingest(events).rejected == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []
