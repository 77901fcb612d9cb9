"""`freshrec config check`."""

import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from freshrec.cli import main
from freshrec.core.config import load_settings, make_settings


def check(text=None, **variables):
    if text is not None:
        Path("freshrec.toml").write_text(text)
    return CliRunner().invoke(main, ["config", "check"], env=variables)


def test_with_no_config_all_are_defaults():
    assert check().output == "# Valid. All are defaults.\n"


def test_it_prints_what_differs_as_a_config_that_means_the_same():
    Path("orders").mkdir()
    Path("orders/may.csv").write_text("type,who,item,name\nclick,u,a,Tea\n")
    result = check(
        """
        seed = 0
        feedback = {share = 3}
        profile.windows = ["90s", "forever"]
        ranker.crosses = [["context.device", "item.category"]]
        experiments.test = {plain = 1, "front page" = 2}
        [scenarios.plain]
        [scenarios."front page"]
        boosts = [{filter = {price = {lte = 5}}, factor = 2}]
        pins = [{item = 7}]
        [sources.shop]
        paths = ["orders/"]
        since = "2027-01-01"
        map = {user = "who", fields.title = "name"}
        """
    )
    assert "seed" not in result.output and 'profile.windows = ["90s", "forever"]' in result.output
    assert make_settings(tomllib.loads(result.output)) == load_settings()


@pytest.mark.parametrize(
    "url", ["redis://me:hunter2@db:6379", "redis://:a/hunter2@b@db", "unix:///run/redis?db=1&password=hunter2"]
)
def test_secrets_are_masked(url):
    text = 'kafka = {username = "me", password = "hunter2", certificate_file = "tls.pem", key_file = "tls.key"}'
    output = check(text, FRESHREC_REDIS=url).output
    assert "hunter2" not in output and "redis.url" in output
    assert 'kafka.password = "***"' in output and 'kafka.key_file = "tls.key"' in output


def test_the_servers_keys_are_masked():
    assert check('server.admin_keys = ["hunter2-hunter2-hunter2"]').output.endswith('server.admin_keys = "***"\n')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[itemcf]\nneighbors = 9", "unknown setting 'itemcf.neighbors'; did you mean 'itemcf.neighbours'?"),
        ("seed = ", "freshrec.toml: Invalid value"),
        ('scenarios.home.channels = ["itemfc"]', "scenarios.home.channels: unknown channel 'itemfc'; did you mean"),
        ('sources.shop.where = "price >"', "sources.shop"),
    ],
)
def test_an_error_names_its_place(text, message):
    result = check(text)
    assert result.exit_code == 1 and message in result.output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('paths = ["gone.csv"]', "gone.csv: no such file"),
        ('paths = ["log.csv"]\ntype = "click"\nmap.user = "Custommer ID"', "Custommer ID"),
        ('paths = ["log.csv"]\ntype = "click"\nmap.user = "who"', "unknown column 'who'"),
        ('paths = ["log.csv"]\nmap.user = "Customer ID"', "no column is the type"),
        ('paths = ["log.csv"]\ntype = "clik"\nmap.user = "Customer ID"', "did you mean 'click'"),
        ('paths = ["log.csv"]\ntype = "click"\nmap.time = "day"', "which is the month"),
        ('paths = ["log.csv"]\ntype = "item"\nmap.time = "day"\ntime_format = "%Y"', "does not fit the format"),
    ],
)
def test_it_refuses_what_replay_refuses(source, message):
    Path("log.csv").write_text("Customer ID,item,day\n7,a,01/02/2027\n")
    result = check(f"[sources.shop]\n{source}")
    assert result.exit_code == 1 and "setting sources.shop: " in result.output and message in result.output
    assert CliRunner().invoke(main, ["replay", "--dry-run"]).exit_code == 1


def test_it_takes_a_column_whose_name_is_no_expression_and_refuses_a_topic_s_unknown_type():
    Path("log.csv").write_text("Customer ID,item\n7,a\n")
    assert check('sources.shop = {paths = ["log.csv"], type = "click", map.user = "Customer ID"}').exit_code == 0
    assert "did you mean 'click'" in check('sources.shop = {topic = "clicks", type = "clik"}').output


REGISTRY = '[sources.shop]\ntopic = "products"\nregistry = "https://127.0.0.1:8081"\n'


def test_a_registry_s_password_is_masked():
    output = check(REGISTRY + 'registry_username = "me"\nregistry_password = "hunter2"').output
    assert output.endswith('sources.shop.registry_password = "***"\n')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REGISTRY.replace("//", "//me:hunter2@"), "give the login in registry_username"),
        (REGISTRY.replace("https://", ""), "must be one URL"),
        (REGISTRY.replace("8081", "8081,https://127.0.0.2:8081"), "must be one URL"),
        (REGISTRY.replace("https", "http") + 'registry_ca_file = "ca.pem"', "starts with https://"),
        (REGISTRY.replace('topic = "products"', ""), "needs both a topic and its URL"),
        (REGISTRY + 'registry_password = "hunter2"', "a login needs registry_username"),
        (REGISTRY + 'registry_username = "me"\nregistry_password_variable = "UNSET"', "the variable UNSET is not set"),
        (REGISTRY + 'registry_ca_file = "ca.pem"', "registry_ca_file: ca.pem: No such file"),
    ],
)
def test_a_wrong_registry_is_found_without_asking_it(text, message):
    result = check(text)
    assert result.exit_code == 1 and "setting sources.shop: " in result.output and message in result.output
    assert "hunter2" not in result.output


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "freshrec.importing.sources.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    assert "setting sources.shop: a source's registry needs the extra freshrec[registry]" in check(REGISTRY).output
