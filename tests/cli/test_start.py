"""What the command line does about a slow start."""

import threading

import pytest

import keras_samplers as ks
from keras_samplers.cli import loading
from keras_samplers.cli.parser import make_parser
from keras_samplers.cli.waits import shown as show_waits
from keras_samplers.process import waits


def wait_for_timers():
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join(timeout=5)


@pytest.mark.parametrize("shown", [True, False])
def test_a_long_wait_is_named_once_and_a_short_one_never(shown, monkeypatch, capsys):
    with show_waits(shown):
        with waits.announced("Short..."):
            pass
        monkeypatch.setattr(waits, "_LONG_SECONDS", 0)
        for _ in range(2):
            with waits.announced("Long, at 100%..."):
                wait_for_timers()
    assert capsys.readouterr() == ("", "Long, at 100%...\n" * shown)


@pytest.mark.parametrize(
    ("variable", "flags", "expected"),
    [
        ("", [], True),
        ("", ["--no-compilation-cache"], False),
        ("0", [], False),
        ("0", ["--compilation-cache"], True),
    ],
)
def test_the_cache_can_be_switched_off(variable, flags, expected, monkeypatch):
    monkeypatch.setenv("KERAS_SAMPLERS_COMPILATION_CACHE", variable)
    args = make_parser().parse_args(["generate", "a", *flags])
    assert args.compilation_cache is expected


def test_a_folder_that_cannot_be_written_costs_only_a_warning(monkeypatch):
    def refuse():
        raise PermissionError("Permission denied: '/cache'")

    monkeypatch.setattr(ks, "enable_compilation_cache", refuse, raising=False)
    with pytest.warns(UserWarning, match="not kept. Permission denied"):
        loading._enable_compilation_cache()
