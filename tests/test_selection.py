"""The plugin that lets tests take turns leaves none out for good."""

import itertools

import pytest

from tests import ROOT
from tests.support.selection import ROUND
from tests.support.subsets import SUBSETS

pytest_plugins = ["pytester"]

TESTS = """
import pytest

def test_plain(): ...

def test_one_case(mode): ...

@pytest.mark.parametrize("case", "abcd")
def test_grid(case, mode): ...

@pytest.mark.every_mode
@pytest.mark.parametrize("case", "abcd")
def test_central(case, mode): ...

@pytest.mark.turns(4)
@pytest.mark.parametrize("case", "abcdef")
def test_costly(case, mode): ...

@pytest.mark.by_hand
def test_large_download(): ...
"""
ALL_BUT_BY_HAND = 1 + 3 * (1 + 4 + 4 + 6)


@pytest.fixture
def collect(pytester, monkeypatch):
    """The names of the tests that a run with these options includes."""
    pytester.makepyfile(TESTS)
    pytester.makeini("[pytest]\nmarkers=\n turns\n every_mode\n by_hand")

    def names(*options):
        plugin = "-p", "tests.support.selection"
        run = pytester.inline_run("--collect-only", *plugin, *options)
        session = run.getcall("pytest_collection_finish").session
        return {item.name for item in session.items}

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *options: names("--modes=eager,graph,xla", *options)


def test_each_test_runs_within_one_round_of_commits(collect):
    everything = collect("--all-turns")
    turns = [collect(f"--turn={turn}") for turn in range(100, 100 + ROUND)]
    assert len(everything) == ALL_BUT_BY_HAND
    assert set().union(*turns) == everything
    always = {name for name in everything if "plain" in name or "central" in name}
    assert set.intersection(*turns) == always


def test_files_may_take_turns_and_still_every_test_runs(collect):
    options = "--modes=xla", "--file-turns=3"
    turns = [collect(f"--turn={turn}", *options) for turn in range(ROUND)]
    assert set().union(*turns) == collect("--all-turns", *options)
    assert sum("test_plain" in names for names in turns) == ROUND // 3


def test_modes_are_chosen_before_cases_take_turns(collect):
    grid = {name for name in collect("--turn=1", "--modes=xla") if "grid" in name}
    assert grid == {f"test_grid[xla-{case}]" for case in "abcd"}


def test_what_is_left_out_is_the_rest(collect):
    included = collect("--turn=5")
    left_out = collect("--turn=5", "--left-out")
    assert not included & left_out
    assert included | left_out == collect("--all-turns") | {"test_large_download"}


def test_each_subset_names_tests_that_exist():
    for name in itertools.chain(*SUBSETS.values()):
        path, _, test = name.partition("::")
        assert (ROOT / path).exists()
        assert not test or f"def {test}(" in (ROOT / path).read_text("utf-8")
