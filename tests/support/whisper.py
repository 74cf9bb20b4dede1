"""A tiny Whisper with random weights, and Transformers' transcripts from any."""

import json

import numpy as np

from tests.support import checkpoints, peer_checkpoints
from tests.support.tiny_configs import TINY_CONFIGS

WINDOW = 16_000  # The tiny model's, of one second.
CONTEXT = 24
LANGUAGES = ("en", "de", "fr")
_SPECIAL = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"]
_SPECIAL += ["startofprev", "notimestamps"]


def write(folder, multilingual=True, sizes=None, **generation):
    """Writes a checkpoint as OpenAI's are, with changes to its two configs."""
    import transformers

    tokenizer = checkpoints.tokenizer("bytes")
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _SPECIAL])
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(51)])
    ids = {name: tokenizer.token_to_id(f"<|{name}|>") for name in _SPECIAL}
    shared = dict.fromkeys(
        ("bos_token_id", "eos_token_id", "pad_token_id"), ids["endoftext"]
    )
    shared["decoder_start_token_id"] = ids["startoftranscript"]
    config = TINY_CONFIGS["whisper"] | shared
    config |= {
        "vocab_size": tokenizer.get_vocab_size(),
        "d_model": 32,
        "max_source_positions": 50,
        "max_target_positions": CONTEXT,
        **(sizes or {}),
    }
    peer_checkpoints.write(folder, config)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}")
    extractor = transformers.WhisperFeatureExtractor(
        config["num_mel_bins"], chunk_length=1
    )
    extractor.save_pretrained(folder)

    stored = shared | {
        "max_length": CONTEXT,
        "is_multilingual": multilingual,
        "suppress_tokens": [*range(0, 200, 2), *list(ids.values())[1:-1]],
        "begin_suppress_tokens": [*range(1, 100, 2), ids["endoftext"]],
        "no_timestamps_token_id": ids["notimestamps"],
        "prev_sot_token_id": ids["startofprev"],
        "max_initial_timestamp_index": 10,
        "forced_decoder_ids": [[1, ids["notimestamps"]]],
    }
    if multilingual:
        stored |= {
            "lang_to_id": {f"<|{code}|>": ids[code] for code in LANGUAGES},
            "task_to_id": {task: ids[task] for task in ("transcribe", "translate")},
            "forced_decoder_ids": [[1, None], [2, ids["transcribe"]]],
        }
    (folder / "generation_config.json").write_text(json.dumps(stored | generation))
    return folder


def noise(seconds, seed=0):
    """Noise that fades by 100 dB, so that its windows have very different peaks."""
    length = round(seconds * 16_000)
    gains = np.logspace(0, -5, length)
    return (np.random.default_rng(seed).uniform(-1, 1, length) * gains).astype(
        "float32"
    )


class Peer:
    """Transformers' model, feature extractor and tokenizer of a checkpoint."""

    def __init__(self, name):
        import transformers

        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)

    def features(self, samples):
        options = {"sampling_rate": 16_000, "return_tensors": "pt"}
        if len(samples) > self.extractor.n_samples:
            options |= {"truncation": False, "padding": "longest"}
        return self.extractor(samples, **options).input_features

    def generate(self, samples, **options):
        """The whole sequence of one window, with its prompt and its end token."""
        features = self.features(samples)
        output = self.model.generate(
            features, force_unique_generate_call=True, **options
        )
        return output[0].tolist()

    def language(self, samples):
        first_window = self.features(samples)[:, :, : self.extractor.nb_max_frames]
        token = self.model.detect_language(first_window).item()
        return self.tokenizer.convert_ids_to_tokens(token).strip("<|>")

    def segments(self, samples, prompt=None, **options):
        """The start, the end and the text of each."""
        import torch

        if prompt is not None:
            text = f"<|startofprev|> {prompt}"
            ids = self.tokenizer.encode(text, add_special_tokens=False)
            options["prompt_ids"] = torch.tensor(ids)
        output = self.model.generate(
            self.features(samples),
            return_timestamps=True,
            return_segments=True,
            **options,
        )
        return [
            (
                round(x["start"].item(), 2),
                round(x["end"].item(), 2),
                self.text(x["tokens"]),
            )
            for x in output["segments"][0]
        ]

    def text(self, token_ids):
        end_id = self.model.generation_config.eos_token_id
        text_ids = [int(token_id) for token_id in token_ids if token_id < end_id]
        return self.tokenizer.backend_tokenizer.decode(text_ids)


def segments_of(transcript):
    """As `Peer.segments` gives them."""
    return [(x.start, x.end, x.text) for x in transcript.segments]
