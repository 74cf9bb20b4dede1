"""`WhisperSpec`: the samples that a Whisper takes, and its special tokens.

Its decoder's prompt is `[previous text] start [language] [task] [no timestamps]`. The
end token in the place of the language asks the model to detect that.
"""

import dataclasses
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.speech import audio, features, languages
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec

TASKS = ("transcribe", "translate")
_INHERITED_KEYS = ("start_token_id", "end_token_id", "forced_ids", "max_new_tokens")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WhisperSpec(EncoderDecoderSpec):
    """All that a live model and an exported file need to know of a Whisper.

    Attributes:
        window_length: The samples that it reads at once: 480,000, or 30 s.
        num_mel_bins: The height of its spectrogram.
        max_target_length: The positions of its decoder.
        language_ids: The token of each language, by code. Empty if it knows only
            English.
        task_ids: The token of each of `TASKS`. Empty likewise.
        default_language: The code of the language to assume, or `None` to detect it.
        previous_text_id: The token that comes before a previous text, if it has one.
        no_timestamps_id: The token that turns timestamps off. All higher ids are
            timestamps. `None` if it has none.
        max_initial_timestamp: The latest that a window's first timestamp may be, as an
            index among the timestamps. `None` for any.
        suppressed_ids: The tokens that it never generates.
        first_suppressed_ids: Further tokens that it does not generate first.
    """

    end_token_id: int
    window_length: int
    num_mel_bins: int
    max_target_length: int
    language_ids: dict[str, int]
    task_ids: dict[str, int]
    default_language: str | None
    previous_text_id: int | None
    no_timestamps_id: int | None
    max_initial_timestamp: int | None
    suppressed_ids: list[int]
    first_suppressed_ids: list[int]

    prompt_inputs = MappingProxyType({"language": 0, "task": 0, "timestamps": 1})

    def get_config(self) -> dict[str, Any]:
        """The fields that differ between checkpoints. This is a stored format."""
        names = (*_INHERITED_KEYS, *WhisperSpec.__annotations__)
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        fields = dict(config)
        fields["forced_ids"] = tuple(config["forced_ids"])
        return cls(
            **fields,
            source_shape=(config["window_length"],),
            takes_ids=False,
            paddable=True,
            context_size=features.CONTEXT_SIZE,
        )

    def convert_source(self, array: np.ndarray) -> np.ndarray:
        """Scales integer samples, and refuses what is not one window of one channel."""
        # `[frames, channels]` looks like a batch of sources of a few samples each.
        lengths = range(audio.MAX_CHANNELS + 1, self.window_length + 1)
        if array.ndim != 1 or len(array) not in lengths:
            seconds = self.window_length / audio.SAMPLING_RATE
            raise ValueError(
                f"Whisper's source is up to {seconds:g} s of mono samples at 16 kHz. "
                "`transcribe` takes files, several channels and any length. "
                f"Received: a source of shape {array.shape}"
            )
        return audio.read(array)

    def language_id(self, language: object) -> int | None:
        """Checks a user's `language`, and returns what stands for it in a prompt.

        A model that knows only English has `None`: no such place.
        """
        language = self.default_language if language is None else language
        if language is None:
            return self.end_token_id if self.language_ids else None
        if not isinstance(language, str):
            raise TypeError(complaint("language", "a string or None", language))
        code = languages.code_of(language)
        if code in self.language_ids:
            return self.language_ids[code]
        if self.language_ids:
            expected = 'a code or a name that this model knows, as "de" or "German"'
            raise ValueError(complaint("language", expected, language))
        if code != "en":
            expected = '"en" or None, since this model knows only English'
            raise ValueError(complaint("language", expected, language))
        return None

    def task_id(self, task: object) -> int | None:
        """Checks a user's `task`, and returns its token, if the model has one."""
        name = checks.choice("task", task, TASKS)
        if name == "translate" and name not in self.task_ids:
            expected = '"transcribe", since this model knows only English'
            raise ValueError(complaint("task", expected, task))
        return self.task_ids.get(name)

    def language_in(self, prompt: list[int]) -> str:
        """The code of the language in a prompt that the model has completed."""
        codes = (code for code, i in self.language_ids.items() if i in prompt)
        return next(codes, "en")
