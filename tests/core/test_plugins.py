"""Loading plug-ins from the config and from entry points."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from freshrec import InputError, Recommender
from freshrec.cli import main
from freshrec.core import plugins
from freshrec.core.config import make_settings
from freshrec.recall.retriever import CHANNELS
from tests.plugin_support import Broken, Drop, Picks, table

SUPPORT = "tests.plugin_support"


class Idle:
    name = "idle"


class OneArgument(Idle):
    def recall(self, request):
        return {}


class Awaited(Idle):
    async def recall(self, request, n):
        return {}


class Named(Picks):
    def __init__(self, name):
        self.name = name


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the metadata of an installed package that has these entry points."""
    monkeypatch.setattr(plugins, "_loaded", {})

    def write(package, entry_points):
        (folder := tmp_path / package / f"{package}-1.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(folder.parent)

    return write


def load(tables):
    return plugins.load_plugins(make_settings({"plugins": tables}))


def names(loaded):
    return [[plugin.name for plugin in each] for each in loaded]


def test_a_configured_class_is_made_once_with_its_options():
    loaded = load(table(Picks, items=["a"]) | table(Drop))
    assert names(loaded) == [["picks"], ["drop"]] and loaded.channels[0].items == ["a"]
    assert load(table(Picks, items=["a"]) | table(Drop)) is loaded
    assert load(table(Picks, items=["b"]) | table(Drop)).channels[0].items == ["b"]


def test_installed_plugins_are_on_and_the_config_orders_sets_and_disables_them(install):
    rules = f"[freshrec.rules]\ndrop = {SUPPORT}:Drop\nbroken = {SUPPORT}:Broken\n"
    install("mine", f"[freshrec.channels]\npicks = {SUPPORT}:Picks\n{rules}")
    assert names(load({})) == [["picks"], ["broken", "drop"]]
    assert names(load({"drop": {}, "broken": {}, "picks": {"enabled": False}})) == [[], ["drop", "broken"]]
    assert load({"picks": {"options": {"items": ["a"]}}}).channels[0].items == ["a"]
    with pytest.raises(InputError, match=r"plugins\.pick: .* did you mean 'picks'"):
        load({"pick": {"enabled": False}})


def test_an_installed_plugin_that_cannot_load_can_be_turned_off(install):
    install("mine", f"[freshrec.channels]\ndrop = {SUPPORT}:Drop\n")
    with pytest.raises(InputError, match=r"plug-in 'drop': .* needs a method recall\(request, n\)"):
        load({})
    assert names(load({"drop": {"enabled": False}})) == [[], []]


def test_the_config_chooses_between_two_packages_with_one_name(install):
    install("mine", f"[freshrec.channels]\npicks = {SUPPORT}:Picks\n")
    install("theirs", "[freshrec.channels]\npicks = theirs:Picks\n")
    with pytest.raises(InputError, match=r"Picks and as theirs:Picks; choose one with the setting plugins\.picks"):
        load({})
    assert names(load(table(Picks))) == [["picks"], []]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"picks": {"class": "picks.Picks"}}, r'plugins\.picks: class: must be written as "module:Class"'),
        ({"picks": {"clas": "a:B"}}, r"did you mean 'plugins\.picks\.class'"),
        ({"picks": {"class": "no_such_module:Picks"}}, "cannot import no_such_module:Picks: ModuleNotFoundError"),
        ({"picks": {"class": f"{SUPPORT}:Pick"}}, "cannot import .*:Pick: AttributeError"),
        (table(Picks, size=3), "plug-in 'picks': cannot construct .*unexpected keyword argument 'size'"),
        (table(Picks, items=object()), "options: must be values that a config file can hold"),
        ({"other": table(Broken)["broken"]}, "must have name = 'other', as it is registered, but has 'broken'"),
        ({"My Picks": table(Picks)["picks"]}, "a name is a lower-case letter"),
        *(({kind.name: table(Picks)["picks"]}, "a built-in channel or stage has that name") for kind in CHANNELS),
        (table(Idle), r"needs a method recall\(request, n\) or rerank\(request, entries\)"),
        (table(OneArgument), r"needs a method recall\(request, n\)$"),
        (table(Awaited), "must not be async"),
        ({f"c{n}": table(Named, name=f"c{n}")["picks"] for n in range(17)}, "17 channels are enabled; the most is 16"),
    ],
)
def test_a_bad_plugin_stops_the_start_with_its_cause(tables, message):
    with pytest.raises(InputError, match=message):
        Recommender(settings={"plugins": tables})


def test_config_check_loads_plugins_and_masks_their_options():
    Path("freshrec.toml").write_text(f'[plugins.picks]\nclass = "{SUPPORT}:Picks"\noptions = {{items = "hunter2"}}')
    output = CliRunner().invoke(main, ["config", "check"]).output
    assert f'plugins.picks.class = "{SUPPORT}:Picks"\nplugins.picks.options = {{items = "***"}}' in output
    Path("freshrec.toml").write_text('plugins.picks.class = "no_such_module:Picks"')
    result = CliRunner().invoke(main, ["config", "check"])
    assert result.exit_code and "plug-in 'picks': cannot import no_such_module:Picks" in result.output
