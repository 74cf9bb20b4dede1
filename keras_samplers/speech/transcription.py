"""`transcribe`: from recordings of any length to transcripts, a window at a time."""

import dataclasses
import itertools
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.result import LENGTH, NO_TOKEN, STOP, Result
from keras_samplers.datatypes.transcript import Segment, Transcript
from keras_samplers.speech import audio as audio_reader
from keras_samplers.speech import features
from keras_samplers.speech.segments import TokenSegment, split_window
from keras_samplers.speech.whisper_spec import WhisperSpec
from keras_samplers.text import prompt_checks
from keras_samplers.text.generate_inputs import Inputs
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import (
    SOURCE_CONTEXT,
    SOURCE_FLOATS,
    PromptBatch,
    ragged,
)
from keras_samplers.text.tokenizer import Tokenizer

_BATCH_SIZE = 8
_FRAMES_PER_SECOND = audio_reader.SAMPLING_RATE // features.HOP_LENGTH
_SECONDS_BEFORE_PROGRESS = 3
_PROGRESS_FORMAT = "Transcribing {l_bar}{bar}| {elapsed}<{remaining}"


class WindowDecoder(NamedTuple):
    """A live model or an exported file, with the sampler of one call.

    Attributes:
        model: Its sources and its context.
        tokenizer: Its tokenizer, if it has one.
        num_return_sequences: That of the sampler.
        decode: Runs a batch of windows, and returns a `Result` of NumPy arrays.
    """

    model: ModelFacts
    tokenizer: Tokenizer | None
    num_return_sequences: int
    decode: Callable[[Inputs], Result]


@dataclasses.dataclass
class _Job:
    """A recording that is being transcribed.

    Attributes:
        prompt: The decoder's prompt. The first window fills in its language.
        position: The first frame of the next window.
        segments: Those so far, with their times in the whole recording.
    """

    recording: features.Recording
    prompt: list[int]
    position: int = 0
    segments: list[TokenSegment] = dataclasses.field(default_factory=list)

    @property
    def share_done(self) -> float:
        return min(self.position / self.recording.num_frames, 1.0)


class Transcriber:
    """One call of `transcribe`. Making it checks the arguments, except the audio."""

    def __init__(
        self, decoder: WindowDecoder, language: object, task: object, prompt: object
    ) -> None:
        spec = decoder.model.encoder_decoder
        if not isinstance(spec, WhisperSpec):
            raise ValueError(
                '`transcribe` needs a Whisper, such as "hf://openai/whisper-tiny". '
                "Received: another kind of model"
            )
        if decoder.tokenizer is None or spec.no_timestamps_id is None:
            raise ValueError(
                "`transcribe` needs a checkpoint with tokenizer.json, and with "
                "`no_timestamps_token_id` in its generation_config.json. Received: one "
                f"without the {'first' if decoder.tokenizer is None else 'second'}"
            )
        if decoder.num_return_sequences != 1:
            count = decoder.num_return_sequences
            raise ValueError(
                complaint("num_return_sequences", "1 to transcribe", count)
            )
        self._decoder = decoder
        self._spec = spec
        self._tokenizer = decoder.tokenizer
        self._first_timestamp_id = spec.no_timestamps_id + 1
        opening = (spec.start_token_id, spec.language_id(language), spec.task_id(task))
        self._prompt = self._previous_text(prompt)
        self._prompt += [token_id for token_id in opening if token_id is not None]

    def transcribe(
        self, audio: Any, sampling_rate: float | None
    ) -> Transcript | list[Transcript]:
        """Runs some recordings side by side, and reads each when its turn comes."""
        from tqdm import tqdm

        recordings, is_list = audio_reader.split_recordings(audio)
        waiting = enumerate(audio_reader.readers(recordings, sampling_rate))
        running: dict[int, _Job] = {}
        finished: dict[int, Transcript] = {}
        with tqdm(
            total=len(recordings),
            file=sys.stderr,
            delay=_SECONDS_BEFORE_PROGRESS,
            bar_format=_PROGRESS_FORMAT,
            smoothing=0,
            leave=False,
        ) as progress:
            while len(finished) < len(recordings):
                num_done = len(finished) + sum(x.share_done for x in running.values())
                if num_done:
                    progress.update(num_done - progress.n)
                for i, read in itertools.islice(waiting, _BATCH_SIZE - len(running)):
                    running[i] = self._start(read())
                self._advance(list(running.values()))
                for i in [i for i, job in running.items() if job.share_done == 1]:
                    finished[i] = self._transcript(running.pop(i))
        return [finished[i] for i in range(len(finished))] if is_list else finished[0]

    def _previous_text(self, prompt: object) -> list[int]:
        """The tokens of the user's `prompt`, which every window gets."""
        if not isinstance(prompt, str | None):
            raise TypeError(complaint("prompt", "a text or None", prompt))
        if prompt is None or not prompt.strip():
            return []
        if self._spec.previous_text_id is None:
            expected = "None, since this model has no token <|startofprev|>"
            raise ValueError(complaint("prompt", expected, prompt))
        prompt_checks.check_unicode([prompt], "prompt")
        token_ids = self._tokenizer.encode_parts([f" {prompt.strip()}"])
        if max(token_ids) >= self._first_timestamp_id:
            raise ValueError(complaint("prompt", "a text without timestamps", prompt))
        model = self._decoder.model
        assert model.context is not None
        if len(token_ids) >= model.context // 2:
            raise ValueError(
                f"`prompt` must have fewer tokens than half of {model.context_name}, "
                f"{model.context}. Received: a prompt of {len(token_ids)} tokens"
            )
        return [self._spec.previous_text_id, *token_ids]

    def _start(self, samples: np.ndarray) -> _Job:
        spec = self._spec
        recording = features.Recording(samples, spec.window_length, spec.num_mel_bins)
        return _Job(recording, self._prompt)

    def _advance(self, jobs: list[_Job]) -> None:
        """Decodes the next window of each recording."""
        windows = [job.recording.window(job.position) for job in jobs]
        model_inputs = {
            SOURCE_FLOATS: ragged([window.samples for window in windows]),
            SOURCE_CONTEXT: np.stack([window.context for window in windows]),
        }
        prompts = PromptBatch.from_rows([job.prompt for job in jobs])
        prompts = dataclasses.replace(prompts, model_inputs=model_inputs)
        result = self._decoder.decode(Inputs(prompts, "ids", has_start_token=True))
        for row, (job, window) in enumerate(zip(jobs, windows, strict=True)):
            reason = result.finish_reasons[row, 0]
            sequence = result.token_ids[row, 0, : result.lengths[row, 0]].tolist()
            if reason == STOP and sequence[-1] == self._spec.end_token_id:
                sequence.pop()
            job.prompt = sequence[: len(job.prompt)]
            new_segments, covered = split_window(
                sequence[len(job.prompt) :], self._first_timestamp_id, window.num_frames
            )
            self._warn_if_cut(reason, job.position)
            job.segments += [
                x._replace(start=job.position + x.start, end=job.position + x.end)
                for x in new_segments
            ]
            job.position += covered

    def _warn_if_cut(self, reason: int, position: int) -> None:
        """Warns of a window that ended where the checkpoint's limits would not."""
        model = self._decoder.model
        if reason == NO_TOKEN:
            cause = "the sampler allowed no token"
        elif reason == LENGTH and model.context != self._spec.max_target_length:
            cause = f"it filled {model.context_name}, {model.context} tokens"
        else:
            return
        warnings.warn(
            f"The text of the window at {position / _FRAMES_PER_SECOND:g} s may be "
            f"incomplete or less accurate, since {cause}.",
            stacklevel=5,
        )

    def _transcript(self, job: _Job) -> Transcript:
        rows = [
            [x for x in segment.token_ids if x < self._first_timestamp_id]
            for segment in job.segments
        ]
        *texts, whole = self._tokenizer.decode([*rows, [*itertools.chain(*rows)]])
        timed_texts = [
            Segment(x.start / _FRAMES_PER_SECOND, x.end / _FRAMES_PER_SECOND, text)
            for x, text in zip(job.segments, texts, strict=True)
        ]
        return Transcript(whole, self._spec.language_in(job.prompt), timed_texts)
