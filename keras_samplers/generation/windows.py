"""Lets `transcribe` decode its windows with a live model."""

from keras_samplers.datatypes.result import Result
from keras_samplers.generation.checkpoint_sampler import sampler_of
from keras_samplers.generation.request import Request
from keras_samplers.generation.scheduler import Scheduler
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.speech.transcription import WindowDecoder
from keras_samplers.text.generate_inputs import Inputs


def window_decoder(pipeline: Pipeline, identifier: object) -> WindowDecoder:
    """`identifier` names the call's sampler. `None` means the compiled one."""
    sampler = pipeline.sampler
    if identifier is not None:
        sampler = sampler_of(identifier, pipeline.checkpoint)

    def decode(inputs: Inputs) -> Result:
        request = Request.read(
            pipeline,
            inputs,
            max_length=None,
            max_new_tokens=None,
            stop_token_ids="auto",
            stop_strings=None,
            seed=None,
            strip_prompt=False,
            batch_size=None,
            verbose=False,
            sampler=sampler,
            cache=None,
            constraint=None,
        )
        return Scheduler(request, with_log_probs=False).run()

    count = sampler._strategy.config.num_return_sequences
    return WindowDecoder(pipeline.adapter, pipeline.tokenizer, count, decode)
