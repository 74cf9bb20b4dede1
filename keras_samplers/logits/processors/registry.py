"""All the processors, in the order in which they change the logits.

To add one, write a `Processor` in this folder and list it here. Then add its keywords
to `PROCESSOR_SETTINGS` in `settings/table.py`, with the name of its class.
"""

from collections import defaultdict
from collections.abc import Mapping

from keras_samplers.logits.params import Params
from keras_samplers.logits.processors.allowed_tokens import AllowedTokens
from keras_samplers.logits.processors.banned_sequences import BannedSequences
from keras_samplers.logits.processors.banned_tokens import BannedTokens
from keras_samplers.logits.processors.base import Processor
from keras_samplers.logits.processors.dry import Dry
from keras_samplers.logits.processors.first_and_last_tokens import FirstAndLastTokens
from keras_samplers.logits.processors.logit_bias import LogitBias
from keras_samplers.logits.processors.min_length import MinLength
from keras_samplers.logits.processors.no_repeat_ngram import NoRepeatNgram
from keras_samplers.logits.processors.penalties import Penalties
from keras_samplers.logits.processors.stop_sequences import StopSequences
from keras_samplers.logits.processors.stop_strings import StopStrings
from keras_samplers.logits.processors.suppressed_tokens import SuppressedTokens
from keras_samplers.logits.processors.timestamps import Timestamps
from keras_samplers.logits.processors.token_automaton import TokenAutomaton
from keras_samplers.logits.processors.top_n_sigma import TopNSigma
from keras_samplers.logits.processors.user import UserProcessor
from keras_samplers.settings.table import PROCESSOR_SETTINGS

ADJUSTMENTS: tuple[type[Processor], ...] = (LogitBias, Penalties, Dry)
"""The processors that raise or lower scores. They run before any ban."""

PROCESSORS: tuple[type[Processor], ...] = (
    *ADJUSTMENTS,
    # At this point `Chain` applies the `banned_ids` of all the processors at once.
    # Bans and stops follow, among which the order does not affect the logits.
    AllowedTokens,
    BannedSequences,
    BannedTokens,
    MinLength,
    NoRepeatNgram,
    StopSequences,
    StopStrings,
    TokenAutomaton,
    # A forced token overrides the bans.
    FirstAndLastTokens,
    # The model's own rules, which no sampler can override.
    SuppressedTokens,
    Timestamps,
    # One for each of the sampler's `processors`, in the user's order.
    UserProcessor,
    # A cut, which must see the final scores.
    TopNSigma,
)

_BY_NAME = {cls.__name__: cls for cls in PROCESSORS}


def processor_class(name: str) -> type[Processor]:
    """Returns the processor whose class has this name."""
    if name not in _BY_NAME:
        raise KeyError(f"List the processor in `PROCESSORS`. Received: name={name!r}")
    return _BY_NAME[name]


def processor_params(settings: Mapping[str, object]) -> Params:
    """Returns the params of the processors that a sampler's `settings` turn on."""
    settings_by_class: dict[type[Processor], dict[str, object]] = defaultdict(dict)
    for name, row in PROCESSOR_SETTINGS.items():
        if settings[name] not in (row.default, [], {}):
            settings_by_class[processor_class(row.processor)][name] = settings[name]
    params: Params = {}
    for cls, keywords in settings_by_class.items():
        params |= cls.qualify(cls.params_for(**keywords))
    return params
