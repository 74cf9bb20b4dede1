"""Checks the arguments of an export, then writes and tests the file."""

import dataclasses
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_samplers import _checks, _limits, backend
from keras_samplers._checks import complaint
from keras_samplers._garbage import paused_collection
from keras_samplers.constraints import Constraint, token_table
from keras_samplers.models import request
from keras_samplers.models.adapters.model_set import ModelSet, Watched
from keras_samplers.models.export import (
    check,
    files,
    litert,
    portable_tokenizer,
    runtime_settings,
)
from keras_samplers.models.export.inputs import FileInputs
from keras_samplers.models.export.signatures import Signatures
from keras_samplers.models.litert.manifest import NAME, SIGNATURES, Manifest
from keras_samplers.models.request import Setup
from keras_samplers.models.transformer.layers import Target

_BITS = {None: 32, "int8": 8, "int4": 4}
# LiteRT.js has 2 GB for the file, and a packed copy for each pass of the model in it.
_BROWSER_COPIES = 5


class Options(NamedTuple):
    """The arguments of `Generator.export` after its path."""

    format: Any
    max_length: Any
    batch_size: Any
    stop_token_ids: Any
    quantize: Any
    runtime_settings: Any
    constraint: Any
    target: Any
    verbose: Any

    @property
    def constraints(self) -> list[Constraint]:
        if isinstance(self.constraint, list | tuple):
            return list(self.constraint)
        return [] if self.constraint is None else [self.constraint]


def export(setup: Setup, draft: Any, filepath: Any, options: Options) -> None:
    strategy, lite = setup.sampler._strategy, _check_choices(options)
    strategy.check_draft(draft is not None)
    needed = [setup.models.target, draft][: 1 + strategy.config.needs_draft]
    live = ModelSet([Watched(model) for model in needed])
    live.check(strategy.config)
    inputs = _file_inputs(setup, live, options)
    target = Target.LITERT if lite else Target.SAVED_MODEL
    target = Target.QUANTIZED if options.quantize else target
    models = ModelSet([Watched(model, target) for model in needed])
    signatures = Signatures(models, inputs, lite, options.target == "web")
    if lite:
        litert.check_installed()
        _check_size(needed, models, options)
    say = _progress(options.verbose, 4 if lite else 2)
    with files.replacing(filepath, folder=not lite) as path:
        say("Tracing")
        if lite:
            _write_litert(
                signatures, _manifest(setup, inputs, options), options, path, say
            )
        else:
            _save(signatures, path)
        say("Checking the file beside the live model")
        reference = Signatures(live, inputs, lite=False).generate()
        # A sampler that owns its randomness cannot be made to repeat itself.
        exact = options.quantize is None and strategy.config.hook is None
        check.verify(inputs, reference, _runtimes(path, lite), exact)


def _check_choices(options: Options) -> bool:
    """Returns whether the format is LiteRT."""
    formats = "tf_saved_model", "litert"
    lite = _checks.choice("format", options.format, formats) == "litert"
    for name, known in (("quantize", tuple(_BITS)), ("target", (None, "web"))):
        if (value := _checks.choice(name, getattr(options, name), known)) and not lite:
            raise ValueError(
                complaint(name, 'None, unless the format is "litert"', value)
            )
    _checks.flag("runtime_settings", options.runtime_settings)
    _checks.choice("verbose", options.verbose, (False, True, 0, 1))
    listed = options.constraints
    if not all(isinstance(x, Constraint) for x in listed) or options.constraint in (
        [],
        (),
    ):
        expected = "a `Regex`, `Choice` or `JsonSchema`, or a list of these"
        raise TypeError(complaint("constraint", expected, options.constraint))
    return lite


def _file_inputs(setup: Setup, models: ModelSet, options: Options) -> FileInputs:
    adapter, tokenizer = models.adapters[0], setup.tokenizer
    strategy = setup.sampler._strategy
    strategy.check_ids(adapter.vocab_size)
    stop_ids = request.stop_ids(options.stop_token_ids, adapter, tokenizer)
    length = _checks.integer("max_length", options.max_length, 2)
    if length > (models.context or length):
        expected = f"at most the model's context, {models.context}"
        raise ValueError(complaint("max_length", expected, length))
    _checks.integer("max_length", length, 2, _limits.EXPORT_LENGTH)
    batch_size = _checks.optional_integer("batch_size", options.batch_size, 1)
    models.check_memory(strategy.config, batch_size or 1, length, length, length)
    if options.constraints and (tokenizer is None or strategy.token_table):
        expected = "None without a tokenizer, or if the sampler's `processors` hold one"
        raise ValueError(complaint("constraint", expected, options.constraint))
    tables = (
        token_table.table_for(
            x, setup.vocabularies.get(tokenizer, adapter.vocab_size), _listed(stop_ids)
        )
        for x in options.constraints
    )
    settings = runtime_settings.defaults(setup.sampler, length)
    return FileInputs(
        strategy,
        length,
        batch_size or (1 if options.target == "web" else None),
        adapter.vocab_size,
        adapter.seq2seq,
        stop_ids,
        settings if options.runtime_settings else {},
        tuple(tables),
        chooses=isinstance(options.constraint, list | tuple),
    )


def _listed(stop_ids: Any) -> list[int]:
    return [] if stop_ids is None else stop_ids.numpy()[0].tolist()


def _check_size(needed: list[Any], models: ModelSet, options: Options) -> None:
    """Off the fast path, the weights go through the converter."""
    counts = [model.count_params() for model in needed if model.built]
    converted = (
        n for n, x in zip(counts, models.adapters, strict=False) if not x.is_fast
    )
    if (size := 4 * sum(converted)) > _limits.FLATBUFFER_BYTES:
        raise ValueError(
            "A model off the fast path may have 2 GB of weights, as float32. "
            f"Received: {size / 2**30:.1f} GB of weights"
        )
    size = sum(counts) * _BITS[options.quantize] // 8
    if options.target == "web" and size * _BROWSER_COPIES > _limits.FLATBUFFER_BYTES:
        raise ValueError(
            "A browser has room for 400 MB of weights; `quantize` makes them smaller. "
            f"Received: {size / 1e6:.0f} MB of weights"
        )


def _manifest(setup: Setup, inputs: FileInputs, options: Options) -> Manifest:
    sampler, config = setup.sampler, inputs.strategy.config
    own = getattr(sampler, "base_sampler", None) or sampler
    plain = (x for x in own._changed() if x not in ("processors", "logit_bias"))
    facts = inputs.seq2seq, inputs.vocab_size
    return Manifest(
        inputs.length,
        inputs.batch_size,
        config.num_return_sequences,
        *facts,
        stop_token_ids=_listed(inputs.stop_ids),
        sampler={"class_name": type(own).__name__}
        | {x: getattr(own, x) for x in plain},
        revises=config.revises,
        rows_per_prompt=config.rows_per_prompt,
        settings=inputs.settings,
        call_defaults=dict(sampler._call_defaults),
        constraints=[x.get_config() for x in options.constraints],
        chooses_constraint=inputs.chooses,
        chat_template=setup.chat_template,
        tokenizer=portable_tokenizer.stored(setup.tokenizer, setup.checkpoint, *facts),
    )


def _progress(verbose: bool, count: int) -> Callable[[str], None]:
    began, numbers = time.monotonic(), iter(range(1, count + 1))

    def say(message: str) -> None:
        if verbose:
            place = f"{next(numbers)}/{count}, at {time.monotonic() - began:.0f} s"
            print(f"[{place}] {message}...", file=sys.stderr, flush=True)

    return say


def _save(signatures: Signatures, folder: Path) -> None:
    with paused_collection():
        archive = keras.export.ExportArchive()
        for name, function in signatures.all().items():
            archive.add_endpoint(name, function)
        archive.write_out(str(folder), verbose=False)


def _write_litert(
    signatures: Signatures,
    manifest: Manifest,
    options: Options,
    path: Path,
    say: Callable[[str], None],
) -> None:
    from keras_samplers.models.export import boundary, flatbuffer, weights

    with backend.collecting_stand_ins() as variables:
        _save(signatures, folder := path.with_name("saved_model"))
        shapes = signatures.default_shapes()
    say("Converting")
    content = litert.convert(folder)
    say("Storing the weights")
    with paused_collection():
        file = flatbuffer.File(content)
        weights.fill_in(file, variables, _BITS[options.quantize], manifest.vocab_size)
        boundary.replace_identities(file)
        if names := file.custom_ops():
            litert.refuse_ops(names)
        boundary.give_outputs_their_own_ops(file)
        boundary.set_default_shapes(file, shapes)
        manifest = dataclasses.replace(manifest, state=signatures.state_layout())
        file.add_metadata(NAME, manifest.encode())
        file.write(path)


def _runtimes(path: Path, lite: bool) -> dict[str, Callable[[], check.Functions]]:
    if lite:
        from keras_samplers.models.litert.runtimes import Compiled, Interpreted

        return {
            "`Interpreter`": lambda: Interpreted(path).functions(),
            "`CompiledModel`": lambda: Compiled(path).functions(),
        }

    def load() -> check.Functions:
        loaded = tf.saved_model.load(str(path))
        return {
            x: lambda x=x, **inputs: getattr(loaded, x)(**inputs) for x in SIGNATURES
        }

    return {"TensorFlow": load}
