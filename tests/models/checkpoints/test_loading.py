"""What a checkpoint's small files decide, and that a saved model keeps it."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import keras_samplers as ks
from tests.support import array
from tests.support.checkpoints import TEMPLATE, saying, tokenizer, write_llama
from tests.support.models import alphabet

pytestmark = pytest.mark.hub
CONFIG = {
    "max_new_tokens": 3,
    "stop_strings": ["x"],
    "eos_token_id": [7, 2],
    "suppress_tokens": [2, 4, 7],
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = write_llama(tmp_path_factory.mktemp("llama"), generation=CONFIG)
    model = ks.Generator.from_preset(folder)
    model.compile(sampler="model", run_eagerly=True)
    return model


def num_new_tokens(model, **arguments):
    return int(array(model.decode("the", strip_prompt=True, **arguments).lengths)[0, 0])


def test_no_token_is_added_but_to_an_empty_prompt(llama):
    texts = ["<s>the\n\n  fox", "the"]
    assert llama.tokenize(texts) == [tokenizer("bytes").encode(x).ids for x in texts]
    assert llama.tokenize("") == [1]
    assert ks.Generator(llama.model).tokenize("the") == llama.tokenize("the")


@pytest.mark.parametrize(
    "end", [7, 2, 4], ids=["generation config", "config", "template"]
)
def test_every_end_id_stops_and_has_no_text(llama, end):
    fox = llama.tokenize(" fox")
    assert llama.generate("the", **saying([*fox, end, *fox])) == "the fox"
    assert (
        llama.generate("the", **saying([*fox, end, *fox]), stop_token_ids=None)
        == "the fox fox"
    )


def test_the_configs_limits_apply_where_a_call_gives_none(llama):
    assert llama.sampler.banned_token_ids == [2, 4, 7]
    assert (
        num_new_tokens(llama)
        == num_new_tokens(llama, sampler=llama.sampler.replace(min_length=1))
        == 3
    )
    assert (
        num_new_tokens(llama, max_new_tokens=5)
        == num_new_tokens(llama, max_length=6)
        == 5
    )
    (x_id,) = llama.tokenize("x")
    biased = llama.sampler.replace(logit_bias={x_id: 99})
    plain = ks.deserialize(ks.serialize(biased))
    assert llama.generate(["a", "a"], 3, sampler=[biased, plain]) == ["a", "axx"]
    assert llama.generate("a", sampler=biased, stop_strings=[]) == "axxx"


def test_an_old_checkpoint_has_its_sampler_in_its_config(tmp_path):
    llama = ks.Generator.from_preset(write_llama(tmp_path, num_beams=2, max_length=3))
    llama.compile(sampler="model", run_eagerly=True)
    assert (llama.sampler.num_beams, num_new_tokens(llama)) == (2, 2)
    with pytest.raises(ValueError, match="`max_length`, 3 tokens, leaves no room"):
        llama.generate("the fox ran")


def test_the_context_comes_from_the_config(llama):
    with pytest.raises(ValueError, match="the model's context, 300 tokens"):
        llama.generate([5] * 301)
    assert len(llama.generate([5] * 298, max_new_tokens=9)) == 300


@pytest.mark.parametrize("way", ["keras", "uncompiled", "pickle", "ensemble"])
def test_all_of_it_is_saved(llama, way, tmp_path):
    if way == "ensemble":
        saved = ks.Generator.ensemble([llama, llama])
    else:
        saved = ks.Generator(llama.model)
    saved.compile(sampler="model", run_eagerly=True)
    assert saved.chat_template == TEMPLATE
    saved.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    saved.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(
        tmp_path / "model.keras", compile=way != "uncompiled"
    )
    if way == "pickle":
        loaded = pickle.loads(pickle.dumps(loaded))
    conversation = [{"role": "user", "content": "a\n\nb"}]
    assert loaded.tokenize(conversation) == llama.tokenize("<s>a\n\nb")
    assert loaded.generate("the") == llama.generate("the")
    assert num_new_tokens(loaded) == num_new_tokens(loaded, sampler="model") == 3
    assert num_new_tokens(loaded, **saying([7, 9])) == 1
    with pytest.raises(ValueError, match="the model's context, 300 tokens"):
        loaded.generate([5] * 301)


def test_fit_tokenizes_as_generate_does(llama):
    text = "the\n\nfox"
    ids = np.int32([llama.tokenize(text)])
    logits = array(llama.model({"token_ids": ids, "padding_mask": ids >= 0}))
    np.testing.assert_allclose(
        llama.predict([text], verbose=0)[:, : ids.size], logits, atol=1e-4
    )
    total = -log_softmax(logits[0, :-1], -1)[range(ids.size - 1), ids[0, 1:]].sum()
    mean = total / (ids.size - 1)
    for data in ([text], tf.data.Dataset.from_tensor_slices([text]).batch(1)):
        assert llama.evaluate(data, verbose=0) == pytest.approx(mean, 1e-4)


def test_fit_learns_a_conversation(tmp_path):
    llama = ks.Generator.from_preset(write_llama(tmp_path))
    llama.compile(
        keras.optimizers.Adam(0.05),
        sampler=ks.GreedySampler(run_eagerly=True),
        jit_compile=False,
    )
    question = [{"role": "user", "content": "the fox"}]
    conversation = [*question, {"role": "assistant", "content": "ran home"}]
    llama.fit([conversation] * 60, batch_size=1, verbose=0)
    assert llama.generate(question) == "ran home"


def test_only_a_checkpoint_has_a_sampler_of_its_own():
    with pytest.raises(ValueError, match="Received: sampler='model'"):
        ks.Generator(alphabet()).compile(sampler="model")
