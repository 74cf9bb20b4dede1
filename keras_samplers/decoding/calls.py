"""The outside of each way to call a sampler: checks, then a compiled form."""

import threading
from collections.abc import Callable
from typing import Any

from keras_samplers import _checks, backend
from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.backend import Mode
from keras_samplers.decoding import arguments, forms, prompts
from keras_samplers.decoding.external import ExternalSearch, read_prompts
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.programs import Form, Programs

# XLA takes a moment for each shape, and keeps memory. Only large rows pay that back.
_XLA_VOCABULARY, _XLA_SHAPES = 16384, 16


class Calls:
    """A method, and the mode that its sampler asks for."""

    def __init__(self, method: Method, mode: Mode | None) -> None:
        self.method = method
        self.mode = mode
        self._programs = Programs(method)
        # Reading and advancing the seed state are two ops, so threads take turns.
        self._seed_lock = threading.RLock()
        self._xla_shapes: set[Any] = set()

    def with_next(
        self,
        form: Form,
        /,
        next: NextFn,
        prompt: Tensor,
        cache: Tree = None,
        index: Tensor = 0,
        mask: Tensor | None = None,
        stop_token_ids: Any = None,
        hidden_states: Tensor | None = None,
        model: Any = None,
        *,
        max_new_tokens: Any = None,
        seed: Any = None,
        draft_next: NextFn | None = None,
        draft_cache: Tree = None,
        verify_next: Callable[..., Any] | None = None,
    ) -> Any:
        method = self.method
        method.check_draft(draft_next is not None)
        functions = {"next": next, "draft_next": draft_next, "verify_next": verify_next}
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == "next"):
                raise TypeError(complaint(name, "a function", function))
        ids = arguments.token_buffer("prompt", prompt)
        hidden = None
        if method.needs_hidden and hidden_states is not None:
            hidden = arguments.numeric("hidden_states", hidden_states, "numbers")
        call = forms.Call(
            prompt=ids,
            cache=arguments.tensors(cache),
            start=arguments.start_index(index, ids.shape[1]),
            mask=None if mask is None else arguments.mask_for(ids, mask),
            stop_ids=arguments.stop_ids(stop_token_ids),
            hidden=hidden,
            max_new_tokens=arguments.limits(max_new_tokens, ids.shape[0]),
            seed=self.seed(seed, ids.shape[0]),
            draft_cache=arguments.tensors(draft_cache) if method.needs_draft else None,
            mark_ends=model is not None,
        )
        if method.width > 1:
            caches = call.cache, call.draft_cache
            arguments.check_rows(ids, caches, method.width, method.reorders)
        program = self._programs.get(
            form,
            next,
            draft_next if method.needs_draft else None,
            verify_next if method.speculates else None,
        )
        # XLA may be unable to compile the user's function, so it is never the default.
        eager = getattr(model, "run_eagerly", False)
        return program(Mode.EAGER if eager else self.mode or Mode.GRAPH, call)

    def short(
        self,
        prompt: Any,
        token_probability_fn: Callable[[Tensor, Tensor], Tensor],
        max_length: int,
        mask: Any = None,
        end_token_id: int | None = None,
        from_logits: bool = True,
    ) -> Any:
        if not callable(token_probability_fn):
            name = "token_probability_fn"
            raise TypeError(complaint(name, "a function", token_probability_fn))
        self.method.check_draft(False)
        ids, kept, single = prompts.read(prompt, mask, max_length)
        arguments.check_rows(ids, None, self.method.width, reorders=False)
        stop_ids = arguments.stop_ids(end_token_id, "end_token_id")
        from_logits = _checks.flag("from_logits", from_logits)
        program = self._programs.get(forms.short, token_probability_fn)
        mode, words = self.mode or Mode.GRAPH, self.seed(None, None)
        ids, lengths = program(mode, ids, kept, stop_ids, words, from_logits)
        if end_token_id is None:
            return ids[0] if single else ids
        return (
            backend.to_row(ids[0], lengths[0])
            if single
            else backend.to_ragged(ids, lengths)
        )

    def start(
        self, prompts: Any, max_new_tokens: Any, stop_token_ids: Any, seed: Any
    ) -> ExternalSearch:
        if self.method.needs_hidden:
            raise TypeError(
                "`start` gives a search only logits, and this one needs hidden states "
                f"too; use `decode`. Received: sampler={self.method}"
            )
        ids, lengths = read_prompts(prompts)
        if (limits := arguments.limits(max_new_tokens, len(ids))) is None:
            raise TypeError(
                complaint("max_new_tokens", "an integer, or integers", None)
            )

        def run(form: Form, *args: Any) -> Any:
            return self._programs.get(form)(self.mode or Mode.GRAPH, *args)

        stop_ids, words = arguments.stop_ids(stop_token_ids), self.seed(seed, len(ids))
        return ExternalSearch(self.method, run, ids, lengths, limits, stop_ids, words)

    def sample(self, logits: Tensor, history: Any, seed: Any) -> Tensor:
        logits, history = self._step_inputs(logits, history)
        if seed is None and self.method.draws:
            # The program draws its own seed, which costs far less than eager ops.
            with self._seed_lock:
                return self._one_step(forms.sample, logits, history, None)
        words = self.seed(seed, logits.shape[0] if len(logits.shape) == 2 else 1)
        return self._one_step(forms.sample, logits, history, words)

    def distribution(self, logits: Tensor, history: Any) -> Tensor:
        if self.method.hook is not None:
            raise TypeError(
                "`distribution` is unknown for a sampler that overrides "
                f"`get_next_token`. Received: sampler={self.method.hook.__qualname__}"
            )
        return self._one_step(forms.distribution, *self._step_inputs(logits, history))

    def seed(self, seed: Any, batch_size: int | None) -> Tensor | None:
        """`Method.seed_words` for a call's `seed`."""
        if seed is not None and self.method.hook is not None:
            raise ValueError(
                "A sampler that overrides `get_next_token` owns its randomness, so a "
                f"call takes no seed. Received: seed={seed}"
            )
        if seed is not None:
            return self.method.seed_words(arguments.seed_words(seed, batch_size))
        with self._seed_lock:
            return self.method.seed_words(None)

    def _step_inputs(self, logits: Tensor, history: Any) -> tuple[Tensor, Any]:
        # The user's processors see the history as it was given.
        round_up = not self.method.controls.processors
        return arguments.step_inputs(logits, history, round_up)

    def _one_step(self, form: Form, logits: Tensor, history: Any, *args: Any) -> Tensor:
        mode = self.mode or self._auto_mode(logits, history)
        return self._programs.get(form)(mode, logits, history, *args)

    def _auto_mode(self, logits: Tensor, history: Tensor | None) -> Mode:
        if logits.shape[-1] < _XLA_VOCABULARY or self.method.runs_user_code:
            return Mode.GRAPH
        shape = *logits.shape, None if history is None else history.shape[-1]
        if len(self._xla_shapes) < _XLA_SHAPES:
            self._xla_shapes.add(shape)
        return Mode.XLA if shape in self._xla_shapes else Mode.GRAPH
