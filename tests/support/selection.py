"""A pytest plugin that chooses which tests a run includes, in this order:

1. `--modes` chooses the values of the `mode` fixture.
2. Tests that need a missing extra, or lie outside `--subset`, are dropped.
3. Of the rest, some take turns. The turn is the commit's number in the history, so a
   commit always runs the same tests, and the commits after it run the others.

`--left-out` turns the last step round. With `--collect-only` it lists what a commit
leaves out, and without, it runs that.
"""

import collections
import importlib.util
import subprocess
import zlib

import keras
import pytest

from tests import ROOT
from tests.support.subsets import SUBSETS

ROUND = 12  # Each case of each test runs at least once in this many commits.
BACKEND = keras.config.backend()
MODES = {
    "eager": {"run_eagerly": True},
    "graph": {"jit_compile": False},
    "xla": {"jit_compile": True},
}
# On JAX and PyTorch, the flags come to fewer distinct modes.
DISTINCT_MODES = {
    "tensorflow": ["eager", "graph", "xla"],
    "jax": ["eager", "xla"],
    "torch": ["eager"],
}
# How the names of the files and folders begin that are for one backend.
ONLY_ON = {
    "tensorflow": ("test_tensorflow", "test_tf_", "litert", "tf_", "on_tensorflow"),
    "jax": ("test_jax", "jax_", "on_jax"),
    "torch": ("test_torch", "torch_", "on_torch"),
}
# The markers of tests that need more than the `test` extra, and what they import.
EXTRAS = {
    "browser": ["playwright"],
    "hub": ["keras_hub"],
    "jax": ["jax"],
    "notebooks": ["ipykernel", "matplotlib", "nbclient"],
    "templates": ["trl"],
    "peers": ["torch", "transformers", "openvino"],
}


def pytest_addoption(parser):
    group = parser.getgroup("selection")
    group.addoption(
        "--modes",
        default=",".join(DISTINCT_MODES[BACKEND]),
        help="the modes to run samplers in (default: %(default)s)",
    )
    group.addoption("--subset", choices=SUBSETS, help="run only this named subset")
    group.addoption("--turn", type=int, help="take this turn, whatever the commit")
    group.addoption(
        "--file-turns",
        type=int,
        default=1,
        metavar="N",
        help="run each file at every N-th turn, but for `reference` and `turns` tests",
    )
    group.addoption(
        "--all-turns", action="store_true", help="run the tests of every turn"
    )
    group.addoption(
        "--left-out",
        action="store_true",
        help="select only what this turn leaves out, and the tests marked by_hand",
    )


def pytest_ignore_collect(collection_path):
    for backend, prefixes in ONLY_ON.items():
        if backend != BACKEND and collection_path.name.startswith(prefixes):
            return True
    return None


def pytest_generate_tests(metafunc):
    """Gives the `mode` fixture its values, unless the test lists its own."""
    modes = metafunc.config.getoption("modes").split(",")
    listed = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "mode" in metafunc.fixturenames and "mode" not in listed:
        metafunc.parametrize("mode", modes, indirect=True)


@pytest.fixture
def mode(request):
    """The keywords that select each way to run a sampler."""
    return MODES[request.param]


@pytest.hookimpl(tryfirst=True)  # Before `-k` and `-m`, which must not move a turn.
def pytest_collection_modifyitems(config, items):
    candidates = [item for item in items if _can_run(item) and _in_subset(item)]
    left_out = set()
    if not config.getoption("all_turns"):
        turn = _turn(config)
        left_out = _waiting_for_their_turn(candidates, turn)
        left_out |= _in_waiting_files(candidates, turn, config.getoption("file_turns"))
    if "by_hand" not in config.getoption("markexpr"):
        left_out |= {item for item in candidates if item.get_closest_marker("by_hand")}
    wants_left_out = config.getoption("left_out")
    selected = [item for item in candidates if (item in left_out) == wants_left_out]
    config.hook.pytest_deselected(items=list(set(items) - set(selected)))
    items[:] = selected


def _can_run(item):
    if BACKEND != "tensorflow" and isinstance(item, pytest.DoctestItem):
        return False  # The examples call `numpy()`.
    modules = (x for mark in item.iter_markers() for x in EXTRAS.get(mark.name, ()))
    return all(map(importlib.util.find_spec, modules))


def _in_subset(item):
    subset = item.config.getoption("subset")
    return subset is None or item.nodeid.startswith(SUBSETS[subset])


def _turn(config):
    if config.getoption("turn") is not None:
        return config.getoption("turn")
    if not (ROOT / ".git").exists():
        return 0
    command = ["git", "rev-list", "--count", "HEAD", "--"]
    return int(subprocess.check_output(command, cwd=ROOT))


def _waiting_for_their_turn(items, turn):
    """The items that this turn leaves out."""
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    waiting = set()
    for name, variants in tests.items():
        # Each test starts its round at another place, which evens out the turns.
        shifted_turn = turn + zlib.crc32(name.rpartition("::")[2].encode())
        waiting |= set(variants) - set(_variants_to_run(variants, shifted_turn))
    return waiting


def _in_waiting_files(items, turn, period):
    """The items whose file does not have this turn. A file's tests share programs.

    A test with turns of its own keeps those, or its turn might never meet its file's.
    """
    return {
        item
        for item in items
        if (turn + zlib.crc32(item.nodeid.partition("::")[0].encode())) % period
        and not any(map(item.get_closest_marker, ("reference", "turns")))
    }


def _variants_to_run(variants, turn):
    """Which of one test's variants have this turn.

    A case is a value for each parameter but `mode`. One marked `turns(n)` runs at every
    n-th turn. Each case runs in one mode, and in the next mode the next time, unless
    it is marked `every_mode`.
    """
    cases = collections.defaultdict(list)
    for item in variants:
        cases[_case_id(item)].append(item)
    for number, in_each_mode in enumerate(cases.values()):
        first = in_each_mode[0]
        turns = first.get_closest_marker("turns")
        period = turns.args[0] if turns else 1
        if ROUND % period:
            raise pytest.UsageError(f"{first.nodeid}: its turns must divide {ROUND}.")
        rounds, wait = divmod(turn + number, period)
        if wait:
            continue
        if first.get_closest_marker("every_mode"):
            yield from in_each_mode
        else:
            yield in_each_mode[rounds % len(in_each_mode)]


def _case_id(item):
    """The item's id without its mode."""
    if not hasattr(item, "callspec"):
        return ()
    parts = item.callspec.id.split("-")
    mode = item.callspec.params.get("mode")
    if isinstance(mode, str) and mode in MODES:
        parts.remove(mode)
    return tuple(parts)
