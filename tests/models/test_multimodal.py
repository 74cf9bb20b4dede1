"""KerasHub's models of images and audio generate, or say what they lack."""

import io

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, lay_out
from tests.support.models import generator

pytestmark = [pytest.mark.hub, pytest.mark.slow]
IMAGES = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype("float32")


def buffers(prompts, length):
    call = lay_out(prompts, length)
    return {"token_ids": call["prompt"], "padding_mask": call["mask"]}


def sentencepiece_model(*symbols):
    """The bytes of a tiny SentencePiece model, with these control symbols."""
    import sentencepiece

    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the fox ran home", "a quick dog sat down"]),
        model_writer=file,
        model_type="WORD",
        vocab_size=13 + len(symbols),
        pad_id=0,
        bos_id=1,
        eos_id=2,
        unk_id=3,
        control_symbols=list(symbols),
        minloglevel=2,
    )
    return file.getvalue()


def pali_gemma():
    from keras_hub import models

    from tests.support.tiny_models import random_task

    backbone = models.PaliGemmaBackbone(32, 8, 1, 2, 1, 16, 32, 8, 4, 2, 8, 1, 8)
    return random_task(models.PaliGemmaCausalLM, backbone)


def test_gemma3n_gives_keras_hubs_tokens():
    from keras_hub import models

    from tests.support.tiny_models import random_task

    backbone = models.Gemma3nBackbone(
        32, 8, 2, 0, 2, 1, 4, [16, 16], "gelu_approximate",
        ["sliding_attention", "full_attention"], 64, 10000.0, 256, 32, 2, 2, 1,
    )  # fmt: skip
    model = random_task(models.Gemma3nCausalLM, backbone)
    prompts = [[5, 9, 14], [7, 21]]
    model.compile(sampler="greedy", run_eagerly=True)
    expected = model.generate(buffers(prompts, 9), stop_token_ids=None)["token_ids"]
    wrapped = generator(model)
    assert wrapped.generate(prompts, 9) == expected.tolist()
    lookup = ks.PromptLookupSampler(2, run_eagerly=True)
    repeating = [[5, 9, 5, 9, 5]]
    assert wrapped.generate(repeating, 16, sampler=lookup) == wrapped.generate(
        repeating, 16, sampler=ks.GreedySampler(run_eagerly=True)
    )


def test_pali_gemma_does_contrastive_search():
    model = pali_gemma()
    inputs = buffers([[5, 9, 14], [7, 21]], 9) | {"images": IMAGES}
    model.compile(sampler="greedy", run_eagerly=True)
    greedy = model.generate(inputs, stop_token_ids=None)["token_ids"]
    wrapped = generator(model, ks.ContrastiveSampler(3, alpha=0))
    np.testing.assert_array_equal(wrapped.generate(inputs)["token_ids"], greedy)
    varied = wrapped.generate(inputs, sampler=ks.ContrastiveSampler(3, alpha=1))
    assert (varied["token_ids"] != greedy).any()
    with pytest.raises(ValueError, match=r"more inputs.*It lacks 'images'"):
        wrapped.generate([5, 9], 4)


def test_a_preprocessors_own_length_cuts_neither_prompt_nor_answer():
    from keras_hub import models

    class Tokenizer(models.PaliGemmaTokenizer):
        def _add_special_token(self, token, name):
            names = {"<bos>": "<s>", "<eos>": "</s>"}
            super()._add_special_token(names.get(token, token), name)

    model = pali_gemma()
    model.preprocessor = models.PaliGemmaCausalLMPreprocessor(
        Tokenizer(sentencepiece_model()), sequence_length=4
    )
    wrapped = generator(model, run_eagerly=True)
    inputs = {"prompts": ["the fox ran home a dog"], "images": IMAGES[:1]}
    result = wrapped.decode(inputs, max_new_tokens=5, stop_token_ids=None)
    assert array(result.lengths).tolist() == [[1 + 6 + 5]]
    with pytest.raises(ValueError, match="longer than `max_length`, 5"):
        wrapped.generate(inputs, 5)
    with pytest.raises(ValueError, match="such as a dict with images"):
        wrapped.generate("the fox")


def test_moonshine_takes_audio_alone():
    from keras_hub import layers, models

    from tests.support.tiny_models import random_task

    backbone = models.MoonshineBackbone(13, 16, 1, 1, 16, 32, 2, 2)
    model = random_task(models.MoonshineAudioToText, backbone)
    model.preprocessor = models.MoonshineAudioToTextPreprocessor(
        layers.MoonshineAudioConverter(),
        models.MoonshineTokenizer(sentencepiece_model()),
        12,
    )
    audio = {
        "audio": np.random.default_rng(0).normal(size=(2, 2000, 1)).astype("float32")
    }
    sampler = ks.GreedySampler(banned_token_ids=[0, 1, 2, 3])
    model.compile(sampler=sampler, run_eagerly=True)
    expected = model.generate(audio, 8)
    assert all(expected)
    assert generator(model, sampler).generate(audio, 8) == list(expected)
    with pytest.raises(ValueError, match="images or audio"):
        generator(model).generate("the fox")
