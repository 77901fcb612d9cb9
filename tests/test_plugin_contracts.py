"""The shipped contract tests pass for correct plug-ins and the example package, and fail for each kind of fault."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from freshrec.plugins import Entry
from freshrec.testing import ChannelContract, RuleContract
from tests.plugin_support import Drop, Picks

EXAMPLE = Path(__file__).parent.parent / "examples" / "shop_plugins"
CALLS = itertools.count(1)


class TestPicks(ChannelContract):
    plugin_class = Picks


class TestDrop(RuleContract):
    plugin_class = Drop
    options = {"items": ["item3"]}


@pytest.mark.parametrize(
    ("method", "answer", "test", "arguments", "message"),
    [
        ("recall", lambda request, n: {}, "a_known_user", [], "the answer is empty"),
        ("recall", lambda request, n: ["a"], "a_known_user", [], "must return a mapping"),
        ("recall", lambda request, n: {7: 1}, "a_known_user", [], "is not a string"),
        ("recall", lambda request, n: {"a": -1}, "a_known_user", [], "must be zero or more"),
        ("recall", lambda request, n: {"a": float("inf")}, "a_known_user", [], "must be zero or more"),
        ("recall", lambda request, n: {"a": 1, "b": 1}, "it_returns_at_most_n_items", [1], "2 items where n is 1"),
        ("recall", lambda request, n: {"a": next(CALLS)}, "the_same_request_gets_the_same_answer", [], "second call"),
        ("recall", lambda request, n: {request.history[0]: 1}, "an_empty_history", [], "index out of range"),
        ("recall", lambda request, n: {"a": {"known-user": 1}[request.user]}, "an_unknown_user", [], "unknown-user"),
        ("rerank", lambda request, entries: [Entry("new", 1, [])], "a_known_user", [], "added 'new'"),
        ("rerank", lambda request, entries: entries * 2, "a_known_user", [], "an item twice"),
        ("rerank", lambda request, entries: [each.item for each in entries], "a_known_user", [], "must return entries"),
        ("rerank", lambda request, entries: [entries[0]], "few_candidates", [0], "index out of range"),
        ("rerank", lambda request, entries: [entries[0].fields["price"]], "an_unknown_candidate", [], "price"),
    ],
)
def test_the_contract_catches_a_fault(method, answer, test, arguments, message):
    contract = ChannelContract() if method == "recall" else RuleContract()
    plugin = type("Faulty", (), {method: staticmethod(answer)})()
    with pytest.raises((AssertionError, LookupError), match=message):
        getattr(contract, f"test_{test}")(plugin, *arguments)


class FailsInSearch(Picks):
    def recall(self, request, n):
        return None if request.kind == "search" else {}


class TestAFailureThatTheRecommenderSurvives:
    plugin_class, options, items, history = FailsInSearch, {}, ChannelContract.items, ChannelContract.history
    user_fields = context = {}
    settings, recommender = ChannelContract.settings, ChannelContract.recommender

    def test_is_caught(self, request):
        with pytest.raises(AssertionError, match="the plug-in failed"):
            ChannelContract.test_it_never_fails_in_a_recommender(self, request)


USE_THE_EXAMPLE = """
from freshrec import Recommender
shop = Recommender(settings={"embedding": {"enabled": False}})
fields = {"kettle": {"accessories": ["mug", "descaler"]}, "mug": {"price": 30}, "descaler": {"price": 5}, "hat": {}}
shop.ingest({"type": "item", "item": item, "fields": own} for item, own in fields.items())
shop.ingest({"type": "click", "user": "ann", "item": "kettle"})
for context in ({}, {"budget": 10}):
    print(*(entry.item for entry in shop.recall("ann", channels=["accessories"], context=context).items))
"""


@pytest.mark.slow
def test_the_example_installs_passes_its_contract_tests_and_is_on_with_no_config(other_processes, tmp_path):
    install = ["pip", "install", "--python", sys.executable, "--target", tmp_path / "site", EXAMPLE]
    subprocess.run([find_uv_bin(), "--quiet", "--system-certs", *install], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": path}
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("-m", "pytest", "-p", "no:cacheprovider", "-c", EXAMPLE / "pyproject.toml", EXAMPLE / "tests")
    assert python("-c", USE_THE_EXAMPLE).splitlines() == ["mug descaler", "descaler mug"]
