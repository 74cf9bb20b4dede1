"""What a checkpoint's small files decide, and that it is saved."""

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
def made(tmp_path_factory):
    folder = write_llama(tmp_path_factory.mktemp("llama"), generation=CONFIG)
    made = ks.Generator.from_preset(folder)
    made.compile(sampler="model", run_eagerly=True)
    return made


def new_count(made, **arguments):
    return int(array(made.decode("the", strip_prompt=True, **arguments).lengths)[0, 0])


def test_no_token_is_added_but_to_an_empty_prompt(made):
    texts = ["<s>the\n\n  fox", "the"]
    assert made.tokenize(texts) == [tokenizer("bytes").encode(x).ids for x in texts]
    assert made.tokenize("") == [1]
    assert ks.Generator(made.model).tokenize("the") == made.tokenize("the")


@pytest.mark.parametrize(
    "end", [7, 2, 4], ids=["generation config", "config", "template"]
)
def test_every_end_id_stops_and_has_no_text(made, end):
    fox = made.tokenize(" fox")
    assert made.generate("the", **saying([*fox, end, *fox])) == "the fox"
    assert (
        made.generate("the", **saying([*fox, end, *fox]), stop_token_ids=None)
        == "the fox fox"
    )


def test_the_configs_limits_apply_where_a_call_gives_none(made):
    assert made.sampler.banned_token_ids == [2, 4, 7]
    assert (
        new_count(made)
        == new_count(made, sampler=made.sampler.replace(min_length=1))
        == 3
    )
    assert new_count(made, max_new_tokens=5) == new_count(made, max_length=6) == 5
    (x,) = made.tokenize("x")
    eager = made.sampler.replace(logit_bias={x: 99})
    plain = ks.deserialize(ks.serialize(eager))
    assert made.generate(["a", "a"], 3, sampler=[eager, plain]) == ["a", "axx"]
    assert made.generate("a", sampler=eager, stop_strings=[]) == "axxx"


def test_an_old_checkpoint_has_its_sampler_in_its_config(tmp_path):
    made = ks.Generator.from_preset(write_llama(tmp_path, num_beams=2, max_length=3))
    made.compile(sampler="model", run_eagerly=True)
    assert (made.sampler.num_beams, new_count(made)) == (2, 2)
    with pytest.raises(ValueError, match="`max_length`, 3 tokens, leaves no room"):
        made.generate("the fox ran")


def test_the_context_comes_from_the_config(made):
    with pytest.raises(ValueError, match="the model's context, 300 tokens"):
        made.generate([5] * 301)
    assert len(made.generate([5] * 298, max_new_tokens=9)) == 300


@pytest.mark.parametrize("way", ["keras", "uncompiled", "pickle", "ensemble"])
def test_all_of_it_is_saved(made, way, tmp_path):
    own = (
        ks.Generator.ensemble([made, made])
        if way == "ensemble"
        else ks.Generator(made.model)
    )
    own.compile(sampler="model", run_eagerly=True)
    assert own.chat_template == TEMPLATE
    own.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    own.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(
        tmp_path / "model.keras", compile=way != "uncompiled"
    )
    loaded = pickle.loads(pickle.dumps(loaded)) if way == "pickle" else loaded
    assert loaded.tokenize([{"role": "user", "content": "a\n\nb"}]) == made.tokenize(
        "<s>a\n\nb"
    )
    assert loaded.generate("the") == made.generate("the")
    assert new_count(loaded) == new_count(loaded, sampler="model") == 3
    assert new_count(loaded, **saying([7, 9])) == 1
    with pytest.raises(ValueError, match="the model's context, 300 tokens"):
        loaded.generate([5] * 301)


def test_fit_tokenizes_as_generate_does(made):
    text = "the\n\nfox"
    ids = np.int32([made.tokenize(text)])
    logits = array(made.model({"token_ids": ids, "padding_mask": ids >= 0}))
    np.testing.assert_allclose(
        made.predict([text], verbose=0)[:, : ids.size], logits, atol=1e-4
    )
    total = -log_softmax(logits[0, :-1], -1)[range(ids.size - 1), ids[0, 1:]].sum()
    padded = 1 << (ids.size - 2).bit_length()  # Keras divides by the padding too.
    for data in ([text], tf.data.Dataset.from_tensor_slices([text]).batch(1)):
        assert made.evaluate(data, verbose=0) == pytest.approx(total / padded, 1e-4)


def test_fit_learns_a_conversation(tmp_path):
    made = ks.Generator.from_preset(write_llama(tmp_path))
    made.compile(
        keras.optimizers.Adam(0.05), sampler=ks.GreedySampler(run_eagerly=True)
    )
    question = [{"role": "user", "content": "the fox"}]
    made.fit(
        [[*question, {"role": "assistant", "content": "ran home"}]],
        epochs=60,
        verbose=0,
    )
    assert made.generate(question) == "ran home"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"without": "model.layers.0.mlp.up_proj.weight"}, "mlp.up_proj.weight"),
        ({"without": "lm_head.weight"}, "lm_head.weight"),
        ({"attention_bias": True}, "Received: attention_bias=True"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "Received: rope_type='yarn'"),
        ({"model_type": "marian"}, "no converter"),
    ],
)
def test_a_checkpoint_that_would_load_wrongly_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message) as error:
        ks.Generator.from_preset(write_llama(tmp_path, **changes))
    assert len(str(error.value)) < 450


def test_only_a_checkpoint_has_a_sampler_of_its_own():
    with pytest.raises(ValueError, match="Received: sampler='model'"):
        ks.Generator(alphabet()).compile(sampler="model")
