"""Every sampler and every setting, with its default, range, help and aliases.

The constructors' defaults and checks, the configs, the command line's flags and the
inputs of exported files all follow from this table. It imports no Keras, so that
`--help` is instant and `load_litert` runs without a framework.

To add a setting that every sampler takes, add a row to `PROCESSOR_SETTINGS`. Write its
processor in `logits/processors/`, and list that in the `registry.py` there.

To add a way to truncate the distribution, add a row to `CUTS`, and write the cut in
`logits/cuts/`.

To add a sampler, add a row to `SAMPLERS`, and rows to `SETTINGS` for its arguments.
Write its class in `samplers/`, and list that in `samplers/registry.py`, `_api.py` and
`__all__`.
"""

# ruff: noqa: E501 (each row of a table stays on one line)

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_samplers.arguments import size_limits
from keras_samplers.settings.kinds import (
    Boolean,
    Instance,
    Integer,
    Kind,
    Number,
    OneOf,
    Seed,
    TokenBiases,
    TokenId,
    TokenIds,
    TokenSequences,
)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One row of the table.

    Attributes:
        default: The value if none is given. A cut or a processor is off at its
            default. A setting accepts `None` only if that is its default.
        kind: The type and range of its values.
        help: The help of its command-line flag, or `None` if it has no flag.
        processor: For a row of `PROCESSOR_SETTINGS`, the name of the class in
            `logits/processors/` that applies it.
        off_in_file: For a setting that an exported file can take as an input, the
            value that switches it off there. The input is int32 if this is an
            integer, and float32 otherwise.
    """

    default: Any  # Its type depends on `kind`.
    kind: Kind
    help: str | None
    processor: str = ""
    off_in_file: int | float | None = None


_POSITIVE = Number(0.0, excludes_low=True)
_FRACTION = Number(0.0, 1.0)
_MASS = Number(0.0, 1.0, excludes_low=True)
_CUTOFF = Number(0.0, 1.0, excludes_high=True)

# fmt: off
# The ways to truncate the distribution before a draw. `RandomSampler` takes them all.
CUTS = {
    "top_k": Setting(None, Integer(1), "keep this many of the likeliest tokens", off_in_file=0),
    "top_p": Setting(None, _MASS, "keep the likeliest tokens up to this mass", off_in_file=1.0),
    "min_p": Setting(None, _FRACTION, "keep tokens this many times as likely as the best", off_in_file=0.0),
    "typical_p": Setting(None, _MASS, "keep the most typical tokens up to this mass"),
    "top_n_sigma": Setting(None, Number(0.0), "keep scores this many deviations from the best"),
    "epsilon_cutoff": Setting(None, _CUTOFF, "drop tokens less likely than this"),
    "eta_cutoff": Setting(None, _CUTOFF, "the same, but lower where the entropy is high"),
    "xtc_probability": Setting(None, _FRACTION, "XTC: how often to drop the top choices"),
    "xtc_threshold": Setting(0.1, _FRACTION, "XTC: the probability of a top choice"),
}

# The settings that logits processors apply. Every sampler takes them.
PROCESSOR_SETTINGS = {
    "repetition_penalty": Setting(1.0, _POSITIVE, "above 1 discourages any repeated token", "Penalties", off_in_file=1.0),
    "presence_penalty": Setting(0.0, Number(), "subtracted once from a generated token", "Penalties", off_in_file=0.0),
    "frequency_penalty": Setting(0.0, Number(), "subtracted for each time it was generated", "Penalties", off_in_file=0.0),
    "no_repeat_ngram_size": Setting(0, Integer(0), "no n-gram of this size repeats", "NoRepeatNgram"),
    "min_new_tokens": Setting(0, Integer(0), "no stop before this many tokens", "MinLength"),
    "logit_bias": Setting(None, TokenBiases(), "added to these tokens' logits", "LogitBias"),
    "banned_token_ids": Setting(None, TokenIds(), "never generated", "BannedTokens"),
    "banned_sequences": Setting(None, TokenSequences(), "never completed", "BannedSequences"),
    "stop_sequences": Setting(None, TokenSequences(), "end the text", "StopSequences"),
    "min_length": Setting(0, Integer(0), "no stop before this length, prompt included", "MinLength"),
    "forced_first_token_id": Setting(None, TokenId(), "follows a prompt of one token", "FirstAndLastTokens"),
    "forced_last_token_id": Setting(None, TokenId(), "the token at the length limit", "FirstAndLastTokens"),
    "begin_banned_token_ids": Setting(None, TokenIds(), "never the first token", "FirstAndLastTokens"),
    "allowed_token_ids": Setting(None, TokenIds(may_be_empty=False), "no others are generated", "AllowedTokens"),
    "dry_multiplier": Setting(0.0, Number(0.0), "DRY: the cost of extending a repeat, such as 0.8", "Dry"),
    "dry_base": Setting(1.75, Number(1.0), "DRY: its factor for each further token", "Dry"),
    "dry_allowed_length": Setting(2, Integer(1, size_limits.DRY_REPEAT_LENGTH), "DRY: the shortest repeat that costs", "Dry"),
    "dry_breaker_ids": Setting(None, TokenIds(), "DRY: tokens that no repeat contains", "Dry"),
}

# The settings of all samplers, in the order in which `--help` lists them.
SETTINGS = {
    "seed": Setting(None, Seed(), "makes the draws repeatable"),
    "temperature": Setting(1.0, Number(0.0), "divides the logits; 0 is greedy", off_in_file=1.0),
    # Where `k` or `p` is an alias (see `SAMPLERS`), it has the range of its cut.
    "k": Setting(5, Integer(1, size_limits.BEAMS), "top_k and top_p: as --top-k; contrastive: the candidates"),
    "p": Setting(None, _FRACTION, "top_p: as --top-p; min_p: as --min-p"),
    **CUTS,
    "tau": Setting(5.0, _POSITIVE, "mirostat: the surprise to aim for, in bits"),
    "eta": Setting(0.1, Number(0.0), "mirostat: how fast it corrects"),
    "num_beams": Setting(5, Integer(1, size_limits.BEAMS), "beams to keep"),
    "return_all_beams": Setting(False, Boolean(), None),
    "length_penalty": Setting(1.0, Number(), "beams: higher favours longer sequences", off_in_file=0.0),
    "length_normalization": Setting("power", OneOf("power", "gnmt"), "beams: how length counts"),
    "early_stopping": Setting(False, OneOf(False, True, "never"), "beams: when a search ends"),
    "renormalize": Setting(False, Boolean(), "beams: log-softmax again after penalties"),
    "num_groups": Setting(3, Integer(1, size_limits.GROUPS), "group_beam: groups, which must divide the beams"),
    "diversity_penalty": Setting(1.0, Number(0.0), "group_beam: the cost of a token that an earlier group chose"),
    "alpha": Setting(0.6, _FRACTION, "contrastive: the weight of similarity, 0 to 1"),
    "num_speculative_tokens": Setting(5, Integer(1, size_limits.DRAFT_TOKENS), "speculation: draft tokens in a round"),
    "max_ngram_size": Setting(3, Integer(1, size_limits.DRAFT_TOKENS), "prompt_lookup: the most tokens to look up"),
    "base_sampler": Setting(None, Instance(), "speculation: the sampler that takes the other flags"),
    **PROCESSOR_SETTINGS,
    "processors": Setting(None, Instance(), None),
    "batch_beams": Setting("auto", OneOf("auto", True, False), "one model call for all beams"),
    "num_return_sequences": Setting(1, Integer(1, size_limits.RETURNED_SEQUENCES), "sequences to print"),
    "jit_compile": Setting("auto", OneOf("auto", True, False), "compile with XLA"),
    "run_eagerly": Setting(False, Boolean(), "run in Python, for debugging"),
}

# The limits on length, which belong to a call and not to a sampler.
LIMITS = {
    "max_new_tokens": Setting(None, Integer(0), "tokens to add (default: 256)", off_in_file=0),
    "max_length": Setting(None, Integer(1), "the most tokens, prompt included"),
}
# fmt: on

# They choose between XLA, the plain graph and eager execution.
MODE_SETTINGS = ("jit_compile", "run_eagerly")
# They do not change the distribution of the answers.
EXECUTION_SETTINGS = (*MODE_SETTINGS, "batch_beams", "seed")
# Every sampler takes these.
SHARED_SETTINGS = (
    "temperature",
    *PROCESSOR_SETTINGS,
    "processors",
    "num_return_sequences",
    *MODE_SETTINGS,
)
# Only the speculative samplers take these.
DRAFTING_SETTINGS = ("num_speculative_tokens", "max_ngram_size", "base_sampler")
_BEAM_SETTINGS = (
    "num_beams",
    "return_all_beams",
    "length_penalty",
    "length_normalization",
    "early_stopping",
    "batch_beams",
    "renormalize",
)


@dataclasses.dataclass(frozen=True)
class SamplerSpec:
    """One built-in sampler.

    Attributes:
        class_name: The name of its class in `samplers/`.
        arguments: The settings that it takes besides `SHARED_SETTINGS`.
        aliases: The cut that each short argument stands for, as `p` for `top_p`.
        default_overrides: Its defaults, where they are not those of `SETTINGS`.
    """

    class_name: str
    arguments: tuple[str, ...] = ()
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    default_overrides: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def takes(self, name: str) -> bool:
        """Whether `name` is an argument of its constructor."""
        return name in self.arguments or name in SHARED_SETTINGS

    def setting(self, name: str) -> Setting:
        """The row of `SETTINGS` for an argument, with this sampler's default."""
        row = SETTINGS[self.aliases.get(name, name)]
        if name in self.default_overrides:
            return dataclasses.replace(row, default=self.default_overrides[name])
        return row

    def default(self, name: str) -> Any:
        """The default of an argument of its constructor."""
        return self.setting(name).default


# fmt: off
# Flags without `--sampler` choose the first of these that takes them all.
SAMPLERS = {
    "greedy": SamplerSpec("GreedySampler"),
    "random": SamplerSpec("RandomSampler", (*CUTS, "seed")),
    "top_k": SamplerSpec("TopKSampler", ("k", "seed"), {"k": "top_k"}, {"k": 5}),
    "top_p": SamplerSpec("TopPSampler", ("p", "k", "seed"), {"p": "top_p", "k": "top_k"}, {"p": 0.9}),
    "min_p": SamplerSpec("MinPSampler", ("p", "seed"), {"p": "min_p"}, {"p": 0.05}),
    "mirostat": SamplerSpec("MirostatSampler", ("tau", "eta", "seed")),
    "beam": SamplerSpec("BeamSampler", _BEAM_SETTINGS),
    "group_beam": SamplerSpec("GroupBeamSampler", (*_BEAM_SETTINGS, "num_groups", "diversity_penalty"), default_overrides={"num_beams": 6}),
    "contrastive": SamplerSpec("ContrastiveSampler", ("k", "alpha", "batch_beams")),
    "speculative": SamplerSpec("SpeculativeSampler", ("num_speculative_tokens", "base_sampler", "seed")),
    "prompt_lookup": SamplerSpec("PromptLookupSampler", (*DRAFTING_SETTINGS, "seed")),
}
# fmt: on

# The samplers that differ only in their temperature and cuts. An exported file with
# runtime settings can act as any of them.
CUT_SAMPLERS = ("greedy", "random", "top_k", "top_p", "min_p")
