"""Lets Transformers make tiny checkpoints, and compares our answers with its own."""

import json

import numpy as np

import keras_samplers as ks
from keras_samplers.text.prompt_batch import resize
from tests.support import array
from tests.support.checkpoints import write_tokenizer

TOLERANCE = 1e-3
PROMPT_LENGTH = 21  # Longer than any sliding window in a tiny config.
NEW_TOKENS = 3
GREEDY = ks.GreedySampler(run_eagerly=True)


class Mismatch(AssertionError):
    """Our log-probabilities differ from those of Transformers."""


def _auto_class(config):
    import transformers

    if config.model_type == "whisper":
        return transformers.AutoModelForSpeechSeq2Seq
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if hasattr(config, "text_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def write(folder, config, *, resaved=False):
    """Writes a checkpoint with random weights. Only a seq2seq one has a tokenizer.

    Args:
        folder: Where to write it.
        config: The contents of its `config.json`.
        resaved: Whether to keep the config that Transformers itself saves, with
            sharded weights in bfloat16.
    """
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    parsed = transformers.AutoConfig.from_pretrained(folder)
    model = _auto_class(parsed).from_config(parsed, dtype=torch.float32)
    randomize(model.named_parameters())
    if resaved:
        model.bfloat16().save_pretrained(folder, max_shard_size="100KB")
    else:
        model.save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps(config))
    if parsed.is_encoder_decoder:  # Without one, it would take only dicts.
        write_tokenizer(folder, "unigram")
    return folder


def randomize(named_parameters, seed=0):
    """Draws all weights, norms and biases too, large enough for any fault to show."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    for name, parameter in named_parameters:
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim < 2:
            is_gain = "norm" in name or ".ln_" in name
            parameter.data = 0.2 * noise + (is_gain and name.endswith("weight"))
        else:
            parameter.data = noise * min(parameter.shape[-2:]) ** -0.5


def load_peer(folder):
    """Transformers' model in float32. Its default attention would drop soft caps."""
    import torch
    import transformers

    auto_class = _auto_class(transformers.AutoConfig.from_pretrained(folder))
    return auto_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def load(folder):
    return ks.Generator.from_preset(folder, preprocessor=None)


def prompt():
    return np.random.default_rng(0).integers(5, 60, PROMPT_LENGTH).tolist()


def samples():
    """The source of a tiny Whisper."""
    return np.random.default_rng(0).uniform(-1, 1, 2000).astype("float32")


def _window(config):
    """`samples()`, padded to what a Whisper of this config reads."""
    return resize(samples(), config.max_source_positions * 320)


def peer_log_probs(peer, ids):
    """`[len(ids), vocabulary]`. A seq2seq model decodes `ids` from `prompt()`."""
    import torch
    import transformers

    inputs = {"input_ids": torch.tensor([ids])}
    if peer.config.model_type == "whisper":
        extract = transformers.WhisperFeatureExtractor(peer.config.num_mel_bins)
        options = {"sampling_rate": 16000, "padding": "longest", "return_tensors": "pt"}
        features = extract(_window(peer.config), **options)
        inputs = {**features, "decoder_input_ids": inputs["input_ids"]}
    elif peer.config.is_encoder_decoder:
        source = torch.tensor([prompt()])
        inputs = {"input_ids": source, "decoder_input_ids": inputs["input_ids"]}
    with torch.no_grad():
        output = peer(**inputs, use_cache=False, return_dict=True)
    return output.logits[0].log_softmax(-1).numpy()


def compare(ours, peer):
    """Raises `Mismatch` unless generating, scoring and the task's own pass agree."""
    is_whisper = peer.config.model_type == "whisper"
    source = samples() if is_whisper else prompt()
    result = ours.decode(
        source, max_new_tokens=NEW_TOKENS, stop_token_ids=None, sampler=GREEDY
    )
    ids = array(result.token_ids)[0, 0, : array(result.lengths)[0, 0]].tolist()
    log_probs = peer_log_probs(peer, ids)
    chosen = log_probs[np.arange(len(ids) - 1), ids[1:]]
    generated = array(result.token_log_probs)[0, 0, len(ids) - NEW_TOKENS : len(ids)]
    _require_close("generating", generated, chosen[-NEW_TOKENS:])
    _require_close("greedy's choice", generated, log_probs[-NEW_TOKENS - 1 : -1].max(1))

    ours.compile(sampler=GREEDY, run_eagerly=True)
    if is_whisper:
        context = source
        inputs = [_window(peer.config)[None], np.int32([ids])]
    elif peer.config.is_encoder_decoder:
        context = source
        inputs = _masked("encoder_", prompt()) | _masked("decoder_", ids)
    else:
        context = ids[:1]
        inputs = _masked("", ids)
    _require_close("scoring", ours.score(context, ids[1:], per_token=True), chosen)
    if (
        is_whisper or inputs.keys() == ours.model.input.keys()
    ):  # Others want images too.
        logits = array(ours.model(inputs))[0]
        own_log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
        _require_close("the task's own pass", own_log_probs, log_probs)


def _masked(prefix, ids):
    ids = np.int32([ids])
    return {f"{prefix}token_ids": ids, f"{prefix}padding_mask": np.ones_like(ids)}


def _require_close(what, actual, expected):
    error = np.abs(actual - expected).max()
    if not error < TOLERANCE:
        raise Mismatch(f"In {what}, a log-probability is off by {error:.2g}.")
