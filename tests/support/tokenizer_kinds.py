"""A tiny `Tokenizer` of each kind that does not come from a checkpoint."""

import functools
import io

import keras

from keras_samplers.models.adapters.choice import tokenizer_for
from tests.support import checkpoints
from tests.support.models import shared_model, text_gpt2


def keras_hub_bpe():
    return tokenizer_for(shared_model(text_gpt2), None)


@functools.cache
def sentence_piece():
    import sentencepiece
    from keras_hub import models

    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(checkpoints.CORPUS),
        model_writer=proto,
        vocab_size=290,
        model_type="BPE",
        byte_fallback=True,
        minloglevel=2,
    )
    tokenizer = models.LlamaTokenizer(proto.getvalue())
    preprocessor = models.LlamaCausalLMPreprocessor(tokenizer)
    model = models.LlamaCausalLM(models.LlamaBackbone(290, 1, 2, 8, 8, 2), preprocessor)
    return tokenizer_for(model, None)


def text_vectorization():
    layer = keras.layers.TextVectorization(vocabulary=["the", "fox", "ran"])
    return tokenizer_for(None, layer)


def tokenizers_library():
    return tokenizer_for(None, checkpoints.tokenizer("pieces"))
