"""An `EncoderDecoder`'s file holds its encoder, and gives what a loop by hand gives."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.datatypes.result import NO_TOKEN
from tests import ROOT
from tests.support import array, exports, lay_out
from tests.support import encoder_decoders as toys
from tests.support.encoder_decoders import END, IMAGES, SOURCES, START, WIDTH, ByHand
from tests.support.models import Letters, alphabet, generator, shared_model

slow = pytest.mark.slow
LENGTH = 7
STEPS = LENGTH - 1
BEAMS = ks.BeamSampler(3, **toys.BEAM_SETTINGS)
TARGET_WORDS = ["", "[UNK]", "[start]", "[end]", *"abcdefgh"]
SOURCE_WORDS = ["", "[UNK]", *(f"w{i}" for i in range(2, toys.SOURCE_VOCAB))]


def vectorizer(words, **options):
    options = {"standardize": None} | options
    return layers.TextVectorization(vocabulary=words[2:], **options)


def text_of(ids):
    return " ".join(TARGET_WORDS[i] for i in ids if i not in (0, START, END))


def export(live, folder, **options):
    return exports.export(live, folder, LENGTH, stop_token_ids="auto", **options)


def inputs_for(sources, source_length=LENGTH):
    """The inputs of the signatures. Ids are padded with an id that a model reads."""
    inputs = exports.inputs_for([[START]] * len(sources), LENGTH, [0] * len(sources))
    if isinstance(sources[0], np.ndarray):
        return inputs | {"encoder_inputs": np.stack(sources)}
    lengths = np.int32([len(source) for source in sources])
    ids = lay_out(sources, source_length)["prompt"]
    ids = np.where(np.arange(source_length) < lengths[:, None], ids, 9).astype("int32")
    return inputs | {"encoder_token_ids": ids, "encoder_lengths": lengths}


def answers_in(outputs):
    rows = zip(array(outputs["token_ids"]), array(outputs["lengths"]), strict=True)
    return [ids[0, 1 : length[0]].tolist() for ids, length in rows]


def assert_gives(file, inputs, expected):
    assert answers_in(file.interpreter["generate"](**inputs)) == expected
    assert answers_in(exports.stepwise(file.interpreter, inputs)[-1]) == expected


class Cached(keras.Model):
    """A decoder whose own cache has a running sum, and keys as long as the source."""

    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(toys.VOCAB, WIDTH)
        self.key = layers.Dense(WIDTH)
        self.head = layers.Dense(toys.VOCAB)

    def predict_from(self, sums, keys):
        weights = ops.softmax(sums @ ops.transpose(keys, (0, 2, 1)))
        return self.head(4 * ops.sin(sums + weights @ keys))

    def call(self, inputs):
        encoding, target = inputs
        return self.predict_from(ops.cumsum(self.table(target), 1), self.key(encoding))

    def init_cache(self, batch_size, length, encoding):
        return ops.zeros((batch_size, 1, WIDTH)), self.key(encoding)

    def call_with_cache(self, inputs, cache, index):
        sums, keys = cache
        sums += self.table(inputs[1])
        return self.predict_from(sums, keys), (sums, keys)


def own_cache():
    """Its strided encoder reads padding, and needs two ids."""
    encoder = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(toys.SOURCE_VOCAB, WIDTH),
            layers.Conv1D(WIDTH, 2, strides=2),
        ]
    )
    decoder = Cached()
    decoder([np.ones((1, 3, WIDTH), "float32"), np.ones((1, 4), "int32")])
    return toys.wrapped(decoder, encoder=encoder)


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    """Floats, whole passes, a greedy sampler, runtime settings and a constraint."""
    live = generator(
        shared_model(toys.captioner),
        "greedy",
        vectorizer(TARGET_WORDS),
        run_eagerly=True,
    )
    constraints = [ks.Choice(["a b", "c d e"])]
    folder = tmp_path_factory.mktemp("captions")
    options = {"runtime_settings": True, "constraint": constraints, "text_output": True}
    return export(live, folder, **options)


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    """Texts, the fast path, beams, and a model that reads padding, by the command."""
    folder = tmp_path_factory.mktemp("translator")
    model = shared_model(toys.unmasked_hub_layers).model
    net = ks.EncoderDecoder(
        model,
        start_token_id=START,
        end_token_id=END,
        source_tokenizer=vectorizer(SOURCE_WORDS),
    )
    live = generator(net, BEAMS, vectorizer(TARGET_WORDS))
    live.save(folder / "model.keras")
    path = folder / "model.tflite"
    flags = ["--max-length", str(LENGTH), "--source-shape", "9"]
    assert not cli.main(
        ["export", str(path), "--model", f"{folder}/model.keras", *flags]
    )
    return exports.Export(live, path)


def greedy_captions():
    return [ByHand(shared_model(toys.captioner), x).greedy(STEPS) for x in IMAGES]


@slow
def test_floats_are_answered_with_text(captions):
    file = captions.loaded
    texts = list(map(text_of, greedy_captions()))
    assert file.generate(IMAGES) == texts
    assert file.generate(list(IMAGES.astype("float64")), batch_size=2) == texts
    assert "".join(file.stream(IMAGES[1])) == texts[1]
    answer = file.generate(IMAGES[2], details=True)
    assert answer.token_ids == greedy_captions()[2]
    assert file.detokenize([START, 4, 0, 5, END]) == "a b"


@slow
def test_an_app_gives_pixels_and_gets_utf8(captions):
    inputs = inputs_for(IMAGES) | {"constraint": np.int32([-1, 0, -1])}
    inputs |= exports.setting_inputs([{}] * 3, captions.loaded.settings)
    texts = list(map(text_of, greedy_captions()))
    texts[1] = captions.loaded.generate(IMAGES[1], constraint=0)
    exports.assert_gives_texts(captions.interpreter, inputs, texts)
    assert exports.passes_self_test(captions, captions.compiled_model)


@slow
def test_settings_and_constraints_act_as_in_the_live_model(captions):
    constraint = ks.Choice(["a b", "c d e"])
    for options in ({"sampler": ks.TopKSampler(5)}, {"constraint": constraint}):
        expected = captions.generator.decode(IMAGES, LENGTH, seed=4, **options)
        exports.assert_same(captions.loaded.decode(IMAGES, seed=4, **options), expected)
    assert set(captions.loaded.generate(IMAGES, constraint=0)) <= {"a b", "c d e"}


@slow
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_source_that_is_not_finite_spoils_only_its_row(captions, value):
    inputs = inputs_for(IMAGES) | {"constraint": np.int32([-1] * 3)}
    inputs |= exports.setting_inputs([{}] * 3, captions.loaded.settings)
    inputs["encoder_inputs"][1, 7, 7] = value
    first, _, last = greedy_captions()
    assert_gives(captions, inputs, [first, [], last])
    state = exports.stepwise(captions.interpreter, inputs)[-1]
    assert state["finish_reasons"][1, 0] == NO_TOKEN
    assert all(output.size != IMAGES.size for output in state.values())


@slow
def test_floats_that_do_not_fit_are_refused(captions, capsys):
    with pytest.raises(ValueError, match=r"shape \(8, 8, 1\).*\(7, 8, 1\)"):
        captions.loaded.generate(IMAGES[:, :7])
    with pytest.raises(ValueError, match="no NaN"):
        captions.loaded.generate(IMAGES * np.nan)
    for flags in ([], ["--scores"]):
        assert cli.main(["generate", "a dog", "--model", str(captions.path), *flags])
        assert "floats" in capsys.readouterr().err


@slow
def test_a_file_runs_without_tensorflow(captions, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    script = (
        "import json, sys, numpy;"
        "sys.modules.update(dict.fromkeys(['tensorflow', 'keras']));"
        "import keras_samplers as ks;"
        "print(json.dumps(ks.load_litert(sys.argv[1]).generate(numpy.load(sys.argv[2]))))"
    )
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    command = [python, "-c", script, captions.path, tmp_path / "images.npy"]
    process = subprocess.run(command, capture_output=True, check=True, cwd=ROOT)
    assert json.loads(process.stdout) == list(map(text_of, greedy_captions()))


@slow
@pytest.mark.hub
def test_unequal_sources_give_what_each_gives_alone(translator, capsys):
    net = translator.generator.model
    expected = [ByHand(net, source).beams(STEPS) for source in SOURCES]
    padded = [ByHand(net, [*x, *[0] * (9 - len(x))]).beams(STEPS) for x in SOURCES]
    assert padded != expected
    assert_gives(translator, inputs_for(SOURCES, 9), expected)
    assert translator.loaded.generate(SOURCES) == expected
    texts = [" ".join(SOURCE_WORDS[i] for i in source) for source in SOURCES]
    assert translator.loaded.tokenize(texts) == SOURCES
    assert translator.loaded.generate(texts) == list(map(text_of, expected))
    capsys.readouterr()
    assert not cli.main(["generate", texts[0], "--model", str(translator.path)])
    assert capsys.readouterr().out == text_of(expected[0]) + "\n"


@slow
@pytest.mark.hub
def test_ids_that_do_not_fit_are_refused_or_invalid(translator):
    with pytest.raises(ValueError, match=r"`source_shape`, 9 tokens.*has 10"):
        translator.loaded.generate([4] * 10)
    inputs = inputs_for([[4, toys.SOURCE_VOCAB], [4], [4], SOURCES[1]], 9)
    inputs["encoder_lengths"][1:3] = 0, 10
    alone = translator.loaded.generate(SOURCES[1])
    assert_gives(translator, inputs, [[], [], [], alone])


@slow
@pytest.mark.turns(12)
@pytest.mark.parametrize("method", ["greedy", "beams"])
@pytest.mark.parametrize("style", toys.STYLES, ids=lambda x: x.__name__)
def test_each_style_exports(style, method, tmp_path):
    net = shared_model(style)
    sources = toys.STYLES[style]
    options = {}
    if style is toys.listener:
        sources = sources[::2]
        options = {"source_shape": sources[0].shape}
    live = generator(net, BEAMS if method == "beams" else "greedy")
    expected = [getattr(ByHand(net, x), method)(STEPS) for x in sources]
    assert export(live, tmp_path, **options).loaded.generate(sources) == expected


@slow
@pytest.mark.hub
@pytest.mark.turns(12)
def test_a_custom_embedding_and_the_shape_of_the_first_call(tmp_path):
    from keras_hub import layers as hub

    memory = keras.Input((None, WIDTH))
    target = keras.Input((None,), dtype="int32")
    x = toys.PositionalEmbedding(toys.TARGET_POSITIONS, toys.VOCAB)(target)
    logits = layers.Dense(toys.VOCAB)(hub.TransformerDecoder(8, 2)(x, memory))
    encoder = layers.Conv1D(WIDTH, 3)
    clips = toys.CLIPS[::2]
    encoder(clips[0][None])
    net = toys.wrapped(keras.Model([memory, target], logits), encoder=encoder)
    live = generator(net, BEAMS)
    expected = [ByHand(net, clip).beams(STEPS) for clip in clips]
    assert export(live, tmp_path).loaded.generate(clips) == expected
    assert live._adapter().is_fast


@slow
@pytest.mark.turns(12)
def test_a_masked_bidirectional_encoder_takes_any_batch(tmp_path):
    source = keras.Input((None,), dtype="int32")
    target = keras.Input((None,), dtype="int32")
    encoder = layers.Bidirectional(layers.GRU(WIDTH), merge_mode="sum")
    state = encoder(layers.Embedding(toys.SOURCE_VOCAB, WIDTH, mask_zero=True)(source))
    x = layers.Embedding(toys.VOCAB, WIDTH)(target)
    x = layers.GRU(WIDTH, return_sequences=True)(x, initial_state=state)
    net = toys.wrapped(keras.Model([source, target], layers.Dense(toys.VOCAB)(8 * x)))
    expected = [ByHand(net, source).greedy(STEPS) for source in SOURCES]
    assert_gives(export(generator(net), tmp_path), inputs_for(SOURCES), expected)


@slow
@pytest.mark.turns(3)
def test_a_decoders_own_cache_is_cut_to_each_source(tmp_path):
    net = own_cache()
    file = export(generator(net, BEAMS), tmp_path)
    expected = [ByHand(net, source).beams(STEPS) for source in SOURCES]
    assert_gives(file, inputs_for([*SOURCES, [5]]), [*expected, []])
    with pytest.raises(ValueError, match=r"at least 2 tokens.*source 0 has 1"):
        file.loaded.generate([5])


@slow
@pytest.mark.turns(12)
@pytest.mark.parametrize("kind", ["ensemble", "draft"])
def test_a_model_that_masks_padding_with_one_that_reads_it(kind, tmp_path):
    masking = shared_model(toys.custom_layers)
    reading = shared_model(toys.unmasked_hub_layers)
    if kind == "ensemble":
        live = ks.Generator.ensemble([masking, reading])
        live.compile(sampler="top_k", run_eagerly=True)
    else:
        sampler = ks.SpeculativeSampler(2)
        live = generator(masking, sampler, draft_model=reading, run_eagerly=True)
    actual = export(live, tmp_path).loaded.decode(SOURCES, seed=1)
    exports.assert_same(actual, live.decode(SOURCES, LENGTH, seed=1))


@slow
@pytest.mark.turns(6)
def test_a_saved_model_takes_floats(tmp_path):
    live = generator(shared_model(toys.captioner))
    live.export(tmp_path / "model", max_length=LENGTH, verbose=False)
    loaded = tf.saved_model.load(tmp_path / "model")
    outputs = loaded.generate(**inputs_for(IMAGES))
    assert answers_in(outputs) == greedy_captions()


@slow
@pytest.mark.turns(6)
@pytest.mark.parametrize(("quantize", "bytes_each"), [("int8", 1), ("int4", 0.6)])
def test_an_encoder_is_quantized(quantize, bytes_each, tmp_path):
    keras.utils.set_random_seed(0)
    wide = layers.Dense(1024)
    convolution = [layers.Conv2D(16, 3, strides=2, padding="same"), layers.Flatten()]
    memory = [layers.Dense(96), layers.Reshape((16, 6))]
    encoder = keras.Sequential([keras.Input((8, 8, 1)), *convolution, wide, *memory])
    decoder = shared_model(toys.captioner).model
    net = ks.EncoderDecoder(decoder, encoder=encoder, start_token_id=START)
    live = generator(net, run_eagerly=True)
    file = export(live, tmp_path, quantize=quantize, target="web")
    assert file.path.stat().st_size < 2e5 + bytes_each * encoder.count_params()
    actual = file.loaded.decode(IMAGES, 2).scores
    np.testing.assert_allclose(actual, array(live.decode(IMAGES, 2).scores), atol=0.2)


@slow
@pytest.mark.turns(4)
def test_the_answers_tokenizer_never_reads_sources_in_anothers_place(tmp_path):
    net = ks.EncoderDecoder(
        shared_model(toys.custom_layers).model,
        start_token_id=START,
        end_token_id=END,
        source_tokenizer=Letters(),
    )
    words = vectorizer(TARGET_WORDS, standardize=lambda x: tf.strings.substr(x, 0, 9))
    with pytest.warns(UserWarning, match="no source tokenizer"):
        file = export(generator(net, "greedy", words), tmp_path, batch_size=2).loaded
    with pytest.raises(TypeError, match="no source tokenizer"):
        file.generate("a b")
    expected = [text_of(ByHand(net, source).greedy(STEPS)) for source in SOURCES]
    assert [x.text for x in file.generate(SOURCES, details=True)] == expected


@slow
@pytest.mark.hub
@pytest.mark.turns(6)
def test_one_tokenizer_whose_padding_the_model_reads(tmp_path):
    from keras_hub.tokenizers import WordPieceTokenizer

    pieces = ["[PAD]", *TARGET_WORDS[1:8], "##a", "##b", "##c", "##d"]
    tokenizer = WordPieceTokenizer(pieces, sequence_length=10, lowercase=True)
    net = shared_model(toys.unmasked_hub_layers)
    file = export(generator(net, "greedy", tokenizer), tmp_path).loaded
    ids = ByHand(net, [4, 9, 6, *[0] * 7]).greedy(STEPS)
    expected = tokenizer.detokenize([i for i in ids if i not in (START, END)])
    assert file.generate("AB c") == expected
    with pytest.raises(ValueError, match="the tokenizer's fixed length, 10"):
        file.generate("a " * 11)


def open_clips():
    return toys.listener(use_hub=False)


@pytest.mark.parametrize(
    ("build", "shape", "error", "message"),
    [
        (open_clips, None, ValueError, r"`source_shape` must be given.*\(None, 4\)"),
        (open_clips, (1, 9, 4), ValueError, "no batch axis"),
        (open_clips, (9, 5), ValueError, r"the model's \(None, 4\)"),
        (open_clips, (-1, 4), ValueError, "positive size"),
        (open_clips, (None, 4), TypeError, "a tuple of integers"),
        (alphabet, (9,), ValueError, "unless the model is an `EncoderDecoder`"),
        pytest.param(toys.custom_layers, (41,), ValueError, "1 to 40", marks=slow),
    ],
)
def test_source_shape_is_checked(build, shape, error, message, tmp_path):
    with pytest.raises(error, match=message):
        export(generator(shared_model(build)), tmp_path, source_shape=shape)


@slow
@pytest.mark.hub
@pytest.mark.turns(12)
def test_moonshine_exports_only_inside_an_encoder_decoder(tmp_path):
    from keras_hub import models

    task = models.MoonshineAudioToText(
        models.MoonshineBackbone(13, 16, 1, 1, 16, 32, 2, 2)
    )
    with pytest.raises(ValueError, match=r"reads audio.*MoonshineAudioToText"):
        export(generator(task), tmp_path)
    live = generator(ks.EncoderDecoder(task, start_token_id=1), run_eagerly=True)
    audio = np.random.default_rng(0).normal(size=(2, 2000, 1))
    file = export(live, tmp_path, source_shape=(2000, 1))
    exports.assert_same(file.loaded.decode(audio), live.decode(audio, LENGTH))
