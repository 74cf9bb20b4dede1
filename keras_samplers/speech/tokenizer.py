"""`WhisperTokenizer`: a Whisper checkpoint's tokenizer, for the decoder's text."""

from keras_samplers.speech.whisper_spec import WhisperSpec
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.hugging_face.checkpoint_tokenizer import CheckpointTokenizer


class WhisperTokenizer(CheckpointTokenizer):
    """Gives timestamps no text, and leaves the decoder's prompt to the `spec`."""

    def __init__(self, checkpoint: Checkpoint, spec: WhisperSpec) -> None:
        super().__init__(checkpoint, seq2seq=False, preprocessor=None)
        self._spec = spec

    def has_text(self, token: int) -> bool:
        no_timestamps_id = self._spec.no_timestamps_id
        is_timestamp = no_timestamps_id is not None and token > no_timestamps_id
        return not is_timestamp and super().has_text(token)

    def encode_targets(
        self, texts: list[str], decoder_prompts: list[list[int]]
    ) -> list[list[int]]:
        return [[*self.encode_parts([text]), self._spec.end_token_id] for text in texts]
