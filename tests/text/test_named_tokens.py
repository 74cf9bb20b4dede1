"""The tokens that a chat template can name, such as `eos_token`."""

import json

import pytest

import keras_samplers as ks
from keras_samplers.litert.runtime.tokenizer import from_stored
from keras_samplers.models.adapters.choice import tokenizer_for
from keras_samplers.text.chat.training_replies import encode_whole
from keras_samplers.text.hugging_face import named_tokens
from keras_samplers.text.hugging_face.fast_tokenizer import FastTokenizer
from tests.support import checkpoints
from tests.support.models import pretrained

pytestmark = pytest.mark.hub

CHAT = [{"role": "user", "content": "a"}]
BASE = {"model_type": "llama"}
GPT2 = {"model_type": "gpt2"}
# The contents of `config.json`, `tokenizer_config.json` and `special_tokens_map.json`.
CONFIGS = [
    *(({"model_type": x}, {}, {}) for x in named_tokens._CLASS_BY_MODEL_TYPE),
    *(({"model_type": x}, {}, {}) for x in ("llama", "smollm3", "gpt_oss", "gemma4")),
    *(
        (BASE, {"tokenizer_class": f"{x}Tokenizer"}, {})
        for x in named_tokens._DEFAULTS_BY_CLASS
    ),
    *(
        ({"model_type": x}, {"tokenizer_class": y}, {})
        for x in ("gpt2", "mistral", "phi3", "qwen2", "qwen3", "qwen3_5")
        for y in ("GemmaTokenizerFast", "PreTrainedTokenizerFast")
    ),
    (BASE | {"tokenizer_class": "T5Tokenizer"}, {}, {}),
    (GPT2, {"bos_token": None, "eos_token": "</s>", "image_token": "<s>"}, {}),
    (GPT2, {"extra_special_tokens": {"image_token": "<s>"}}, {}),
    (GPT2, {"eos_token": "<s>"}, {"eos_token": {"content": "</s>"}}),
    (GPT2, {"eos_token": "<s>", "added_tokens_decoder": {}}, {"eos_token": "</s>"}),
]


def definition_for(config, tokenizer_config):
    """A `tokenizer.json` of the algorithm that the tokenizer's class insists on."""
    from tokenizers import Tokenizer, models

    class_name = named_tokens._class_name(tokenizer_config, config)
    if class_name in ("T5", "MBart", "XLMRoberta"):
        return checkpoints.tokenizer("unigram")
    vocabulary = {x: i for i, x in enumerate(checkpoints.SPECIAL)}
    if class_name == "Bert":
        return Tokenizer(models.WordPiece(vocabulary))
    return Tokenizer(models.BPE(vocabulary, []))


def assert_as_in_transformers(folder, tokenizer, config, tokenizer_config, token_map):
    from transformers import AutoTokenizer

    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    (folder / "special_tokens_map.json").write_text(json.dumps(token_map))
    complete = named_tokens.complete_config(
        tokenizer_config, token_map, config, tokenizer.to_str()
    )
    names = FastTokenizer(tokenizer.to_str(), complete, [], "").named_tokens
    expected = AutoTokenizer.from_pretrained(folder).special_tokens_map
    assert names == expected, (config, tokenizer_config)


@pytest.mark.peers
@pytest.mark.slow
def test_each_class_and_model_type_has_the_tokens_of_transformers(tmp_path):
    for configs in CONFIGS:
        assert_as_in_transformers(tmp_path, definition_for(*configs[:2]), *configs)
    padded = checkpoints.tokenizer("bytes")
    padded.enable_padding(pad_token="<unk>")
    mislabelled = {"tokenizer_class": "LlamaTokenizer"}
    assert_as_in_transformers(tmp_path, padded, BASE, mislabelled, {})


def with_config(**config):
    """A checkpoint's tokenizer with this `tokenizer_config.json`."""
    files = {
        "tokenizer.json": checkpoints.tokenizer("pieces").to_str(),
        "tokenizer_config.json": json.dumps(config),
    }
    return from_stored(files, seq2seq=False)


def test_a_token_that_nobody_defines_is_undefined():
    tokenizer = with_config(bos_token="<s>")
    assert encode_whole(CHAT, tokenizer, "{{ bos_token }}{{ eos_token }}") == [1]
    with pytest.raises(ValueError, match="'eos_token' is undefined"):
        encode_whole(CHAT, tokenizer, "{{ bos_token + eos_token }}")


def test_a_token_that_the_vocabulary_lacks_is_refused_where_it_is_written():
    tokenizer = with_config(bos_token="<s>", eos_token="<end>")
    assert encode_whole(CHAT, tokenizer, "{{ bos_token }}") == [1]
    with pytest.raises(ValueError, match=r"writes `eos_token`.*eos_token='<end>'"):
        encode_whole(CHAT, tokenizer, "{{ eos_token }}")


@pytest.mark.peers
def test_a_users_tokenizer_gives_all_its_named_tokens():
    from transformers import PreTrainedTokenizerFast

    peer = PreTrainedTokenizerFast(
        tokenizer_object=checkpoints.tokenizer("bytes"),
        sep_token="</s>",
        extra_special_tokens={"image_token": "<s>"},
    )
    template = "{{ sep_token }}{{ image_token }}"
    assert encode_whole(CHAT, tokenizer_for(None, peer), template) == [2, 1]


@pytest.mark.slow
def test_distilgpt2_has_the_end_token_of_its_class():
    model = ks.Generator(pretrained())
    model.chat_template = "{{ eos_token }}"
    assert model.tokenize(CHAT) == [50256]


def test_a_files_tokenizer_has_the_tokens_of_its_model_type():
    files = {
        "tokenizer.json": checkpoints.tokenizer("pieces").to_str(),
        "config.json": '{"model_type": "bart"}',
    }
    template = "{{ bos_token }}{{ unk_token }}{{ eos_token }}"
    assert encode_whole(CHAT, from_stored(files, seq2seq=False), template) == [1, 0, 2]
