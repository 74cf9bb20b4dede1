"""`export`: checks the arguments against the model, then writes and tests the file."""

import os
import textwrap
import warnings
from collections.abc import Callable

import keras

from keras_samplers.arguments import checks, size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import Constraint, token_table
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.table_layout import TokenTable
from keras_samplers.litert.export import (
    cache_reuse,
    converter,
    destination,
    litert_file,
    one_by_one,
    portable_tokenizer,
    probes,
    runtime_settings,
    saved_model,
    self_test,
    source_inputs,
    tool_constraints,
    verification,
)
from keras_samplers.litert.export.calibration import Calibration
from keras_samplers.litert.export.inputs import FileInputs
from keras_samplers.litert.export.options import ExportOptions
from keras_samplers.litert.export.progress import ExportProgress
from keras_samplers.litert.export.signatures import Signatures
from keras_samplers.litert.export.text_output import TextOutput
from keras_samplers.litert.runtime import stored_spec
from keras_samplers.litert.runtime.manifest import Manifest
from keras_samplers.models.adapters.model_set import GuardedAdapter, ModelSet
from keras_samplers.models.keras_hub import private
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.models.transformer.layers import Deployment
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.text.chat import tools
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import PromptBatch


def export(
    pipeline: Pipeline,
    draft: keras.Model | None,
    filepath: str | os.PathLike[str],
    options: ExportOptions,
    calibration_samples: Callable[[], list[PromptBatch]],
) -> None:
    """Writes a LiteRT file or a SavedModel, once it agrees with the live model.

    Args:
        pipeline: The model, with its tokenizer and its sampler.
        draft: The draft model. It goes into the file only if the sampler needs one.
        filepath: Where to write. If the export fails, what was there stays.
        options: The other arguments of `Generator.export`.
        calibration_samples: Makes the sequences that int4 learns its rounding from.
    """
    strategy = pipeline.sampler._strategy
    strategy.check_draft(draft is not None)
    keras_models = [pipeline.models.target]
    if strategy.config.needs_draft:
        keras_models.append(draft)
    if is_hub(pipeline.models.target, "MoonshineAudioToText"):
        raise ValueError(
            "A KerasHub task's file takes only token ids, and this task reads audio. "
            "Wrap it in an `EncoderDecoder`, which exports with a source of floats. "
            f"Received: model={type(pipeline.models.target).__name__}"
        )
    live_models = ModelSet([GuardedAdapter(model) for model in keras_models])
    live_models.check(strategy.config)
    constraints = [*options.constraints, *tool_constraints.for_file(pipeline, options)]
    inputs = _file_inputs(pipeline, live_models, options, constraints)

    text_output = None
    if options.text_output:
        text_output = TextOutput(pipeline, inputs, options.chat, constraints)

    deployment = _deployment(options)
    file_models = ModelSet(
        [GuardedAdapter(model, deployment) for model in keras_models]
    )
    spec = inputs.encoder_decoder
    if spec is not None and _runs_one_by_one(keras_models, spec, inputs, options):
        file_models.adapters = [
            one_by_one.adapter_for(adapter, spec) for adapter in file_models.adapters
        ]
    signatures = Signatures(
        file_models,
        inputs,
        for_litert=options.is_litert,
        for_web=options.is_for_web,
        text_output=text_output,
    )
    if options.is_litert:
        converter.check_installed()
        litert_file.check_size(keras_models, file_models, options)

    calibrates = options.calibrates(inputs.seq2seq)
    num_stages = (4 if options.is_litert else 2) + calibrates
    progress = ExportProgress(num_stages, options.verbose)
    with destination.replacing(filepath, is_folder=not options.is_litert) as path:
        calibration = None
        if calibrates:
            progress.begin_stage("Calibrating")
            calibration = _calibrate(keras_models, calibration_samples, options)
        progress.begin_stage("Tracing")
        if options.is_litert:
            manifest = _manifest(pipeline, inputs, options, constraints)
            litert_file.write(
                path, signatures, manifest, options.weight_bits, calibration, progress
            )
            loaders = litert_file.loaders(path)
        else:
            saved_model.write(path, signatures)
            loaders = saved_model.loaders(path)

        progress.begin_stage("Checking the file beside the live model")
        live_signatures = Signatures(
            live_models,
            probes.live_inputs(inputs),
            for_litert=False,
            text_output=text_output,
        )
        # A sampler that owns its randomness cannot be made to repeat itself.
        exact = options.quantize is None and strategy.config.hook is None
        verification.verify(inputs, live_signatures.trace_generate(), loaders, exact)
        if options.is_litert:
            self_test.add(path, inputs, options.quantize is not None)


def _calibrate(
    keras_models: list[keras.Model],
    samples: Callable[[], list[PromptBatch]],
    options: ExportOptions,
) -> Calibration | None:
    """A model that fails on its own samples gets plain rounding, with a warning."""
    try:
        return Calibration(keras_models, samples())
    except Exception as error:  # A model may be anybody's code.
        if options.calibration is not None:
            raise
        warnings.warn(
            "The model failed on its own samples, so its weights are rounded plainly, "
            "which is less exact. Pass samples as `calibration`, or False. "
            f"Received: {type(error).__name__}: {textwrap.shorten(str(error), 200)}",
            stacklevel=4,
        )
        return None


def _deployment(options: ExportOptions) -> Deployment:
    """The form in which the fast path has to write the model's pass."""
    if options.quantize:
        return Deployment.QUANTIZED
    return Deployment.LITERT if options.is_litert else Deployment.SAVED_MODEL


def _runs_one_by_one(
    keras_models: list[keras.Model],
    spec: EncoderDecoderSpec,
    inputs: FileInputs,
    options: ExportOptions,
) -> bool:
    """Whether the file has to run an `EncoderDecoder` on one source at a time."""
    layers = (layer for model in keras_models for layer in private.all_layers(model))
    is_recurrent = any(isinstance(layer, keras.layers.RNN) for layer in layers)
    needs_fixed_rows = is_recurrent and options.is_litert and not inputs.batch_size
    return needs_fixed_rows or one_by_one.reads_padding(spec)


def _file_inputs(
    pipeline: Pipeline,
    models: ModelSet,
    options: ExportOptions,
    constraints: list[Constraint],
) -> FileInputs:
    """Checks the options that depend on the model, and describes the file's inputs."""
    adapter = models.adapters[0]
    strategy = pipeline.sampler._strategy
    strategy.check_ids(adapter.vocab_size)
    stop_ids = pipeline.stop_ids(options.stop_token_ids)
    length = _checked_length(options.max_length, models.context)
    batch_size = checks.optional_integer("batch_size", options.batch_size, 1)
    models.check_memory(strategy.config, batch_size or 1, length, length, length)
    if batch_size is None and options.is_for_web:
        batch_size = 1
    chooses_tool_constraint = options.is_litert and bool(
        options.chat.tools and constraints
    )
    default_settings = runtime_settings.defaults(pipeline.sampler, length)
    file_id = None
    if options.prompt_cache:
        file_id = cache_reuse.new_file_id(models, strategy.config)
    return FileInputs(
        strategy=strategy,
        length=length,
        batch_size=batch_size,
        vocab_size=adapter.vocab_size,
        seq2seq=adapter.seq2seq,
        encoder_decoder=source_inputs.file_spec(
            models.encoder_decoder, options.source_shape, length, pipeline.tokenizer
        ),
        stop_ids=stop_ids,
        settings=default_settings if options.runtime_settings else {},
        token_tables=_token_tables(pipeline, constraints, adapter.vocab_size, stop_ids),
        chooses_constraint=options.chooses_constraint or chooses_tool_constraint,
        processor_tables=adapter.processor_tables,
        file_id=file_id,
    )


def _checked_length(max_length: object, context: int | None) -> int:
    length = checks.integer("max_length", max_length, 2)
    if context and length > context:
        expected = f"at most the model's context, {context}"
        raise ValueError(complaint("max_length", expected, length))
    return checks.integer("max_length", length, 2, size_limits.EXPORT_LENGTH)


def _token_tables(
    pipeline: Pipeline,
    constraints: list[Constraint],
    vocab_size: int,
    stop_ids: Tensor | None,
) -> tuple[TokenTable, ...]:
    """One automaton over the tokenizer's tokens for each of the file's constraints."""
    if not constraints:
        return ()
    if pipeline.tokenizer is None or pipeline.sampler._strategy.token_table:
        expected = "None without a tokenizer, or if the sampler's `processors` hold one"
        raise ValueError(complaint("constraint", expected, constraints[0]))
    vocabulary = pipeline.vocabularies.get(pipeline.tokenizer, vocab_size)
    return tuple(
        token_table.table_for(constraint, vocabulary, _stop_id_list(stop_ids))
        for constraint in constraints
    )


def _stop_id_list(stop_ids: Tensor | None) -> list[int]:
    """The stop ids `[1, S]` as a list, which is empty for `None`."""
    return [] if stop_ids is None else stop_ids.numpy()[0].tolist()


def _manifest(
    pipeline: Pipeline,
    inputs: FileInputs,
    options: ExportOptions,
    constraints: list[Constraint],
) -> Manifest:
    """The file's manifest, except for its `state`, which only tracing reveals."""
    config = inputs.strategy.config
    spec = inputs.encoder_decoder
    if spec is None:
        tokenizer = portable_tokenizer.to_stored(
            pipeline.tokenizer, pipeline.checkpoint, inputs.seq2seq, inputs.vocab_size
        )
    else:
        tokenizer = portable_tokenizer.for_answers(
            pipeline.tokenizer, pipeline.checkpoint, spec, inputs.vocab_size
        )
    return Manifest(
        max_length=inputs.length,
        batch_size=inputs.batch_size,
        num_return_sequences=config.num_return_sequences,
        seq2seq=inputs.seq2seq,
        vocab_size=inputs.vocab_size,
        stop_token_ids=_stop_id_list(inputs.stop_ids),
        sampler=_describe_sampler(pipeline.sampler),
        revises=config.revises,
        rows_per_prompt=config.rows_per_prompt,
        settings=inputs.settings,
        call_defaults=dict(pipeline.sampler._call_defaults),
        constraints=[constraint.get_config() for constraint in constraints],
        constraint_special_ids=[list(x.special_ids) for x in inputs.token_tables],
        tools=[tools.to_stored(tool) for tool in options.chat.tools],
        chooses_constraint=inputs.chooses_constraint,
        chat_template=pipeline.chat_template,
        tokenizer=tokenizer,
        encoder_decoder=_describe_sources(pipeline, spec) if spec else None,
    )


def _describe_sources(
    pipeline: Pipeline, spec: EncoderDecoderSpec
) -> stored_spec.StoredSpec:
    tokenizer = spec.source_tokenizer or pipeline.tokenizer
    if tokenizer is None or not spec.takes_ids:
        return stored_spec.to_stored(spec, None, None)
    stored = portable_tokenizer.for_sources(tokenizer, pipeline.checkpoint)
    return stored_spec.to_stored(spec, stored, tokenizer.padding)


def _describe_sampler(sampler: Sampler) -> dict[str, object]:
    """The sampler's class name, and its settings that differ from the defaults.

    Under speculation this describes the base sampler, since that chooses the tokens.
    """
    sampler = getattr(sampler, "base_sampler", None) or sampler
    description: dict[str, object] = {"class_name": type(sampler).__name__}
    for name in sampler._changed():
        if name not in ("processors", "logit_bias"):  # JSON cannot hold these.
            description[name] = getattr(sampler, name)
    return description
