"""The keywords that every sampler takes, and the processors that apply them.

To add one, write a `Processor` in `logits/processors/` and list its keywords here.
The constructors, configs and command-line flags all follow from this list, which is
free of Keras so that `--help` is instant.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from keras_samplers import _checks, _limits


class Kind(NamedTuple):
    """The values that a keyword takes."""

    name: str  # Tells the command line how to parse one.
    check: Callable[[str, Any], Any]  # From the keyword and a value to the stored form.
    token_ids: Callable[[Any], list[int]] = lambda value: []  # The ids in a value.


NUMBER = Kind("number", _checks.number)
POSITIVE = Kind("number", partial(_checks.number, low=0.0, above=True))
AT_LEAST_0 = Kind("number", partial(_checks.number, low=0.0))
AT_LEAST_1 = Kind("number", partial(_checks.number, low=1.0))
COUNT = Kind("integer", partial(_checks.integer, minimum=0))
REPEAT = Kind("integer", partial(_checks.integer, minimum=1, maximum=_limits.REPEAT))
ID = Kind("integer", partial(_checks.optional_integer, minimum=0), lambda x: [x])
IDS = Kind("ids", _checks.id_list, list)
SOME_IDS = Kind("ids", _checks.some_ids, list)
ID_LISTS = Kind("id lists", _checks.id_lists, lambda x: [i for ids in x for i in ids])
BIASES = Kind("biases", _checks.id_to_bias, list)


class Keyword(NamedTuple):
    default: Any  # At which it is off.
    kind: Kind
    processor: str  # A class in `logits/processors/`, whose file has its name.
    help: str


# fmt: off
KEYWORDS = {
    "repetition_penalty": Keyword(1.0, POSITIVE, "Penalties", "above 1 discourages any repeated token"),
    "presence_penalty": Keyword(0.0, NUMBER, "Penalties", "subtracted once from a generated token"),
    "frequency_penalty": Keyword(0.0, NUMBER, "Penalties", "subtracted for each time it was generated"),
    "no_repeat_ngram_size": Keyword(0, COUNT, "NoRepeatNgram", "no n-gram of this size repeats"),
    "min_new_tokens": Keyword(0, COUNT, "MinLength", "no stop before this many tokens"),
    "logit_bias": Keyword(None, BIASES, "LogitBias", "added to these tokens' logits"),
    "banned_token_ids": Keyword(None, IDS, "BannedTokens", "never generated"),
    "banned_sequences": Keyword(None, ID_LISTS, "BannedSequences", "never completed"),
    "stop_sequences": Keyword(None, ID_LISTS, "StopSequences", "end the text"),
    "min_length": Keyword(0, COUNT, "MinLength", "no stop before this length, prompt included"),
    "forced_first_token_id": Keyword(None, ID, "FirstAndLastTokens", "follows a prompt of one token"),
    "forced_last_token_id": Keyword(None, ID, "FirstAndLastTokens", "the token at the length limit"),
    "begin_banned_token_ids": Keyword(None, IDS, "FirstAndLastTokens", "never the first token"),
    "allowed_token_ids": Keyword(None, SOME_IDS, "AllowedTokens", "no others are generated"),
    "dry_multiplier": Keyword(0.0, AT_LEAST_0, "Dry", "DRY: the cost of extending a repeat, such as 0.8"),
    "dry_base": Keyword(1.75, AT_LEAST_1, "Dry", "DRY: its factor for each further token"),
    "dry_allowed_length": Keyword(2, REPEAT, "Dry", "DRY: the shortest repeat that costs"),
    "dry_breaker_ids": Keyword(None, IDS, "Dry", "DRY: tokens that no repeat contains"),
}
# fmt: on
