"""The table agrees with the classes, the flags and the files that follow from it."""

import pytest

import keras_samplers as ks
from keras_samplers.cli.flags.sampler_flags import SETTINGS_WITH_FLAGS
from keras_samplers.litert.runtime.settings import RUNTIME_SETTINGS
from keras_samplers.samplers.registry import CLASSES
from keras_samplers.settings import resolver, table


def test_each_sampler_has_a_class():
    class_names = [(name, cls.__name__) for name, cls in CLASSES.items()]
    assert class_names == [(name, x.class_name) for name, x in table.SAMPLERS.items()]


@pytest.mark.parametrize("name", table.SAMPLERS)
def test_a_constructor_takes_what_the_table_says(name):
    spec = table.SAMPLERS[name]
    arguments = (*spec.arguments, *table.SHARED_SETTINGS)
    defaults = {argument: spec.default(argument) for argument in arguments}
    parameters = CLASSES[name]._parameters().values()
    assert {parameter.name: parameter.default for parameter in parameters} == defaults
    assert ks.get(name).get_config() == defaults


def test_every_setting_has_a_sampler_and_a_flag():
    settings = {name for cls in CLASSES.values() for name in cls._parameters()}
    assert settings == set(table.SETTINGS)
    assert settings - set(SETTINGS_WITH_FLAGS) == {"return_all_beams", "processors"}


@pytest.mark.parametrize("name", RUNTIME_SETTINGS)
def test_a_file_accepts_the_value_that_switches_an_input_off(name):
    setting = RUNTIME_SETTINGS[name]
    checked = setting.kind.check(name, setting.off)
    assert (checked, type(checked)) == (setting.off, type(setting.off))


@pytest.mark.parametrize("name", table.CUT_SAMPLERS)
def test_the_default_cuts_are_those_of_the_class(name):
    cuts = {cut: x for cut, x in ks.get(name)._cuts().items() if x is not None}
    cuts.pop("xtc_threshold", None)  # It does nothing without `xtc_probability`.
    expected = {"temperature": 0.0} if name == "greedy" else cuts
    assert resolver.default_cuts(name) == expected


@pytest.mark.parametrize(
    ("sampler", "flags", "override", "expected"),
    [
        ("top_p", {"p": 0.5, "k": 3}, {"top_p": 0.7}, {"k": 3, "top_p": 0.7}),
        ("MinPSampler", {"min_p": 0.5}, {"p": 0.7}, {"p": 0.7}),
        ("contrastive", {"k": 3}, {"top_k": 4}, {"k": 3, "top_k": 4}),
    ],
)
def test_an_override_replaces_its_alias(sampler, flags, override, expected):
    assert resolver.overridden(sampler, flags, override) == expected
