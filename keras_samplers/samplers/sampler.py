"""`Sampler`, the base class, with the ways to run any sampler."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import NextFn, Tensor, Tree
from keras_samplers.datatypes.result import Result
from keras_samplers.decoding.drivers import next_form, one_step, short_form
from keras_samplers.decoding.drivers.external import ExternalSearch
from keras_samplers.decoding.next_function import VerifyFn
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.logits_processor import LogitsProcessor
from keras_samplers.logits.truncation_params import truncation_params
from keras_samplers.samplers.configurable import Configurable
from keras_samplers.samplers.processor_checks import checked_processors
from keras_samplers.samplers.table_keywords import pop_keywords, with_keywords
from keras_samplers.settings.table import PROCESSOR_SETTINGS, SETTINGS

# The arguments that `decode` takes, and a plain call does not.
_DECODE_ONLY = ("max_new_tokens", "seed", "top_log_probs")

# Token ids, or an integer for all rows or for each, as a list, an array or a tensor.
Integers: TypeAlias = int | Sequence[int] | Tensor


class Sampler(Configurable):
    """The base class of all samplers.

    To make your own, override `get_next_token`. The subclass gets the loop, the
    arguments below and the three modes (XLA, graph and eager). It draws its own random
    numbers: keep a `keras.random.SeedGenerator` in an attribute.

    A call has two forms. KerasHub's takes `next`, `prompt`, `cache`, `index`, `mask`,
    `stop_token_ids`, `hidden_states` and `model`, as `decode` does, and returns ids
    `[batch, length]`. The short form takes the call arguments below.

    Args:
        temperature: Float of at least 0 that divides the logits. 0 is greedy.
        repetition_penalty: Float above 0. Divides a positive score, and multiplies a
            negative one, of each token that is in the prompt or the output.
        presence_penalty: Subtracted once from each token that is in the output.
        frequency_penalty: Subtracted for each time that a token is in the output.
        no_repeat_ngram_size: No n-gram of this size, in prompt and output, repeats.
        min_new_tokens: No stop comes before this many tokens are generated.
        logit_bias: A dict from token id to a number that is added to its logit.
        banned_token_ids: Ids that are never generated.
        banned_sequences: Lists of ids that are never completed.
        stop_sequences: Lists of ids that end a row when it generates one. They stay in
            the output.
        min_length: No stop comes before a sequence, prompt included, is this long.
        forced_first_token_id: Follows a prompt of one token, such as the start token
            of a seq2seq model's decoder. Longer prompts are left alone.
        forced_last_token_id: The token at a sequence's length limit.
        begin_banned_token_ids: Ids that are never the first token to be chosen.
        allowed_token_ids: The only ids that are generated. A stop id must be among
            them for a row to stop.
        dry_multiplier: Above 0, turns on DRY. A token that would extend a repeat of
            `n` tokens loses `dry_multiplier * dry_base**(n - dry_allowed_length)`.
        dry_base: Float of at least 1.
        dry_allowed_length: The shortest repeat that counts, from 1 to 64.
        dry_breaker_ids: Ids that no repeat contains and that DRY never penalizes, such
            as that of a newline.
        processors: A list of `LogitsProcessor` objects, which run after the settings
            above, and before the temperature.
        num_return_sequences: How many sequences `decode` returns for each prompt.
        jit_compile: `True` compiles the loop with XLA, and `False` runs it as a plain
            graph. `"auto"` chooses.
        run_eagerly: `True` runs the loop in Python, for debugging.

    Call arguments:
        prompt: Token ids as a list, or a dense or ragged tensor, in 1-D or 2-D.
        token_probability_fn: Takes the tokens and the mask of those filled so far,
            both `[batch, max_length]`, and returns `[batch, max_length, vocabulary]`.
            Position `i` is drawn from `[:, i - 1]`.
        max_length: The length of the result, prompt included.
        mask: Which tokens of a dense `prompt` are real. By default, all.
        end_token_id: The id that ends a row. With it the result is ragged, and each
            row is cut before that token.
        from_logits: Whether the function returns logits, or else probabilities.

    Example:

    >>> class SecondBestSampler(ks.Sampler):
    ...     def get_next_token(self, probabilities):
    ...         return keras.ops.top_k(probabilities, k=2)[1][:, 1]
    >>> def fake_model(tokens, mask):  # The same logits at every position.
    ...     return keras.ops.ones_like(tokens, "float32")[..., None] * [1.0, 3.0, 2.0]
    >>> SecondBestSampler()([0], fake_model, max_length=4).numpy()
    array([0, 2, 2, 2], dtype=int32)
    """

    temperature: float
    num_return_sequences: int
    jit_compile: bool | str
    run_eagerly: bool
    # For `sampler="model"`: the checkpoint's own length limits and stop strings.
    _call_defaults: Mapping[str, Any] = MappingProxyType({})

    @with_keywords(PROCESSOR_SETTINGS, after="temperature")
    def __init__(
        self,
        *,
        temperature: float = SETTINGS["temperature"].default,
        processors: Sequence[LogitsProcessor] | None = None,
        num_return_sequences: int = SETTINGS["num_return_sequences"].default,
        jit_compile: bool | str = SETTINGS["jit_compile"].default,
        run_eagerly: bool = SETTINGS["run_eagerly"].default,
        **kwargs: object,
    ) -> None:
        processor_settings = pop_keywords(PROCESSOR_SETTINGS, kwargs)
        checks.no_extras(type(self).__name__, kwargs, self._parameters())
        self._set(
            temperature=temperature,
            **processor_settings,
            processors=checked_processors(processors),
            num_return_sequences=num_return_sequences,
            jit_compile=jit_compile,
            run_eagerly=run_eagerly,
        )
        checks.mode_flags(jit_compile, run_eagerly)  # They exclude each other.

    def get_next_token(self, probabilities: Tensor) -> Tensor:
        """Chooses ids `[batch]` from `probabilities` `[batch, vocabulary]`.

        The probabilities are float32, with the shared keywords applied. An id
        outside the vocabulary ends its row with `FinishReason.NO_TOKEN`.
        """
        raise NotImplementedError

    @backend.without_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Fills in a buffer of token ids. The class docstring has the two forms."""
        if (count := self._strategy.config.num_return_sequences) > 1:
            raise ValueError(
                "A plain call returns one sequence for each prompt; use `decode` for "
                f"more. Received: num_return_sequences={count}"
            )
        if "token_probability_fn" in kwargs or (args and not callable(args[0])):
            run = functools.partial(short_form.run, self._strategy)
            prompt = args[0] if args else kwargs.get("prompt")
        elif extras := [name for name in _DECODE_ONLY if name in kwargs]:
            raise TypeError(f"Only `decode` takes these arguments. Received: {extras}")
        else:
            run = functools.partial(next_form.run, self._strategy, False)
            prompt = args[1] if len(args) > 1 else kwargs.get("prompt")
        self._check_call(run, args, kwargs)
        with backend.on_device_of(prompt):
            return run(*args, **kwargs)

    @backend.without_autograph
    def decode(
        self,
        next: NextFn,
        prompt: Tensor,
        cache: Tree = None,
        index: Tensor = 0,
        mask: Tensor | None = None,
        stop_token_ids: Integers | None = None,
        hidden_states: Tensor | None = None,
        model: Any = None,
        *,
        max_new_tokens: Integers | None = None,
        seed: Integers | None = None,
        top_log_probs: int | None = None,
        draft_next: NextFn | None = None,
        draft_cache: Tree = None,
        verify_next: VerifyFn | None = None,
    ) -> Result:
        """Generates sequences with their lengths, scores and finish reasons.

        Args:
            next: `next(prompt, cache, index)` returns the logits
                `[batch, vocabulary]` for position `index`, the hidden state or
                `None`, and the new cache.
            prompt: The buffer `[batch, length]` of token ids.
            cache: Any tree of tensors with the batch on axis 0.
            index: The first position to fill.
            mask: The positions to keep. By default, all before `index`. Any other
                position before `index` is padding.
            stop_token_ids: Ids that end a row when it generates one.
            hidden_states: The prompt's hidden states, `[batch, length, width]`.
            model: The KerasHub model that is calling. A row that ends without a stop
                id then gets one appended, since KerasHub knows no other end.
            max_new_tokens: An integer, or one for each row.
            seed: An integer, or one for each row. It leaves the sampler's own seed
                state alone.
            top_log_probs: How many of the model's likeliest tokens the result lists at
                each generated position.
            draft_next: For `SpeculativeSampler`, the `next` of the draft model.
            draft_cache: The draft model's cache.
            verify_next: For speculation. `verify_next(prompt, cache, index, k)` returns
                the logits `[batch, k + 1, vocabulary]` of the positions from `index`
                on, and the new cache. Without it, `next` is called for each position.

        Example:

        >>> def fake_next(prompt, cache, index):  # The same logits at every step.
        ...     return keras.ops.log([[0.1, 0.2, 0.7]]), None, cache
        >>> result = ks.GreedySampler().decode(
        ...     fake_next, prompt=[[1, 0, 0, 0]], index=1, max_new_tokens=2
        ... )
        >>> result.token_ids.numpy(), result.lengths.numpy()
        (array([[[1, 2, 2, 0]]], dtype=int32), array([[3]], dtype=int32))
        """
        with backend.on_device_of(prompt):
            return next_form.run(
                self._strategy,
                True,
                next,
                prompt,
                cache,
                index,
                mask,
                stop_token_ids,
                hidden_states,
                model,
                max_new_tokens=max_new_tokens,
                seed=seed,
                top_log_probs=top_log_probs,
                draft_next=draft_next,
                draft_cache=draft_cache,
                verify_next=verify_next,
            )

    def start(
        self,
        prompts: Sequence[Sequence[int]] | Tensor,
        max_new_tokens: Integers,
        stop_token_ids: Integers | None = None,
        seed: Integers | None = None,
    ) -> ExternalSearch:
        """Begins a search for a model that lives outside the graph.

        Args:
            prompts: Lists of token ids, of any lengths.
            max_new_tokens: An integer, or one for each prompt.
            stop_token_ids: Ids that end a row when it generates one.
            seed: An integer, or one for each prompt.

        Returns:
            A search. Until it is `done`, give the model's logits to its `step`, which
            returns the next `tokens` and their `beam_indices`. `result()` gives a
            `Result` at any time.

        Example:

        >>> search = ks.GreedySampler().start(prompts=[[2, 0]], max_new_tokens=2)
        >>> while not search.done:  # A fake model: the same logits at every step.
        ...     tokens, beam_indices = search.step(logits=[[0.0, 3.0, 1.0]])
        >>> search.result().token_ids.numpy()
        array([[[2, 0, 1, 1]]], dtype=int32)
        """
        return ExternalSearch(
            self._strategy, prompts, max_new_tokens, stop_token_ids, seed
        )

    @backend.without_autograph
    def sample(
        self,
        logits: Tensor,
        history: Tensor | None = None,
        seed: Integers | None = None,
    ) -> Tensor:
        """Draws one id from each row of `logits`; -1 where no token is usable.

        Args:
            logits: `[vocabulary]` or `[batch, vocabulary]`.
            history: The ids generated so far in each row, padded with -1.
            seed: An integer, or one for each row. The same seed gives different
                random numbers for each length of `history`.
        """
        with backend.on_device_of(logits):
            return one_step.sample(self._strategy, logits, history, seed)

    @backend.without_autograph
    def distribution(self, logits: Tensor, history: Tensor | None = None) -> Tensor:
        """The probabilities that `sample` draws from, in the shape of `logits`.

        A row with no usable token is all zeros.
        """
        with backend.on_device_of(logits):
            return one_step.distribution(self._strategy, logits, history)

    @staticmethod
    def _check_call(
        run: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        """Raises an error that shows both forms of a call, if `run` cannot be called.

        Python's own error would name a private function.
        """
        try:
            inspect.signature(run).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(
                "Call a sampler with `(prompt, token_probability_fn, max_length, ...)` "
                "or `(next, prompt, ...)`; its settings go to the constructor. "
                f"Received: {error}"
            ) from None

    def _overrides_hook(self) -> bool:
        """Whether `get_next_token` is the user's, not that of a built-in sampler."""
        module = type(self).get_next_token.__module__
        return not module.startswith("keras_samplers.samplers.")

    def _refuse_hook(self) -> None:
        """Raises if `get_next_token` is overridden, which a search would never call."""
        if self._overrides_hook():
            raise TypeError(
                "A search never calls `get_next_token`; to override it, subclass "
                f"`Sampler`. Received: sampler={type(self).__name__}"
            )

    @property
    def _mode(self) -> Mode | None:
        """The mode that the flags ask for, or `None` for `"auto"`."""
        return Mode.from_flags(self.jit_compile, self.run_eagerly)

    def _config_arguments(self, rows_per_prompt: int) -> dict[str, Any]:
        """The fields that every `SearchConfig` has."""
        return {
            "rows_per_prompt": rows_per_prompt,
            "num_return_sequences": self.num_return_sequences,
            "processors": tuple(self.processors or ()),
        }

    @functools.cached_property
    def _strategy(self) -> Strategy:
        """This sampler as the decoding engine takes it. It is built at first use."""
        return self._make_strategy()

    def _make_strategy(self) -> Strategy:
        """Translates the settings into a search algorithm and its params."""
        if type(self).get_next_token is Sampler.get_next_token:
            raise TypeError(
                "A sampler must override `get_next_token(probabilities)`. "
                f"Received: sampler={type(self).__name__}"
            )
        arguments = self._config_arguments(self.num_return_sequences)
        config = SamplingConfig(**arguments, hook=self.get_next_token)
        params = truncation_params(self.temperature)
        return Strategy(config, params, self._settings, self._mode)
