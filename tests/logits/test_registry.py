"""The list of processors, and the names by which a batch addresses them."""

import importlib
import pkgutil

import pytest

from keras_samplers.logits import processors
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.processors.base import Processor
from keras_samplers.logits.processors.registry import PROCESSORS, processor_class
from keras_samplers.logits.processors.stop_strings import StopStrings
from keras_samplers.logits.processors.token_automaton import TokenAutomaton
from keras_samplers.settings.table import PROCESSOR_SETTINGS


def test_every_processor_in_the_folder_is_listed_once():
    classes = set()
    for module in pkgutil.iter_modules(processors.__path__, f"{processors.__name__}."):
        members = vars(importlib.import_module(module.name)).values()
        classes |= {x for x in members if Processor in getattr(x, "__mro__", ())[1:]}
    assert set(PROCESSORS) == classes
    assert len(PROCESSORS) == len(classes)


def test_every_keyword_names_a_listed_processor():
    for keyword in PROCESSOR_SETTINGS.values():
        assert processor_class(keyword.processor) in PROCESSORS


def test_a_processor_that_is_not_listed_is_refused():
    with pytest.raises(KeyError, match=r"`PROCESSORS`.*'Unlisted'"):
        Chain({"Unlisted.bonus": 1.0}, (), None, None)


def test_inputs_are_named_after_their_processor():
    assert StopStrings.batch_tables(1) == {"StopStrings.transitions": 1}
    assert TokenAutomaton.batch_params(base=0) == {"TokenAutomaton.base": 0}
    assert TokenAutomaton.batch_params(start=2) == {"TokenAutomaton.start": 2}
