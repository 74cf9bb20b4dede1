"""On real checkpoints, `evaluate` gives the loss of Transformers' logits."""

import numpy as np
import pytest

import keras_samplers as ks
from tests.support.models import pretrained

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
PROMPTS = ["The capital of France is", "Q: Name two colours.\nA:", "Hello"]
ANSWERS = [" Paris", " Red and blue.", " there, my old friend"]


def peer_of(name, auto_class="AutoModelForCausalLM"):
    import transformers

    model = getattr(transformers, auto_class).from_pretrained(name, dtype="float32")
    return model, transformers.AutoTokenizer.from_pretrained(name)


def mean_loss(peer, rows):
    """The mean over all targets, of rows of ids and their labels. -100 is no target."""
    import torch

    skipped = 0 if peer.config.is_encoder_decoder else 1
    with torch.no_grad():
        losses = [
            peer(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
            for ids, labels in rows
        ]
    counts = [sum(x != -100 for x in labels[skipped:]) for _, labels in rows]
    return np.average(losses, weights=counts)


def assert_loss(model, expected, *data, **options):
    for batch_size in (1, 2):
        loss = model.evaluate(*data, batch_size=batch_size, verbose=0, **options)
        assert loss == pytest.approx(expected, abs=1e-3)


@pytest.mark.turns(3)
def test_texts_and_completions():
    peer, tokenizer = peer_of("distilbert/distilgpt2")
    model = ks.Generator(pretrained())
    assert_loss(model, 5.754, ["The capital of France is Paris"])
    texts = [prompt + answer for prompt, answer in zip(PROMPTS, ANSWERS, strict=True)]
    rows = [(ids, ids) for ids in map(tokenizer.encode, texts)]
    assert_loss(model, mean_loss(peer, rows), texts)
    rows = []
    for prompt, text in zip(PROMPTS, texts, strict=True):
        ids = [*tokenizer.encode(text), tokenizer.eos_token_id]
        start = len(tokenizer.encode(prompt))
        rows.append((ids, [-100] * start + ids[start:]))
    assert_loss(model, mean_loss(peer, rows), PROMPTS, ANSWERS)


@pytest.mark.turns(3)
def test_replies_alone():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    peer, tokenizer = peer_of(name)
    messages = [
        {"role": role, "content": text.strip()}
        for pair in zip(PROMPTS, ANSWERS, strict=True)
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    conversations = [messages[:2], messages, messages[2:]]

    def encode(messages, **options):
        return tokenizer.apply_chat_template(messages, **options)["input_ids"]

    rows = []
    for conversation in conversations:
        ids = encode(conversation)
        labels = [-100] * len(ids)
        for i in range(1, len(conversation), 2):
            start = len(encode(conversation[:i], add_generation_prompt=True))
            end = ids.index(tokenizer.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
        rows.append((ids, labels))
    model = ks.Generator(pretrained(name))
    assert_loss(model, mean_loss(peer, rows), conversations, assistant_only_loss=True)


@pytest.mark.turns(3)
def test_a_seq2seq_models_targets():
    name = "google-t5/t5-small"
    peer, tokenizer = peer_of(name, "AutoModelForSeq2SeqLM")
    pairs = zip(PROMPTS, ANSWERS, strict=True)
    expected = mean_loss(peer, [tuple(map(tokenizer.encode, pair)) for pair in pairs])
    model = ks.Generator(pretrained(name))
    assert_loss(model, expected, PROMPTS, ANSWERS)
    assert_loss(model, expected, {"encoder_text": PROMPTS, "decoder_text": ANSWERS})
