"""`load_litert` and the command line, beside the `Generator` that wrote the file."""

import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.models.adapters.choice import tokenizer_for
from keras_samplers.models.export import portable_tokenizer
from keras_samplers.models.litert.tokenizer import from_stored
from tests import ROOT
from tests.support import checkpoints, litert, models
from tests.support.exports import assert_same, exported

hub, slow = pytest.mark.hub, pytest.mark.slow
SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": ["é", 7]}},
    "required": ["a"],
    "additionalProperties": False,
}
RULES = [ks.JsonSchema(SCHEMA), ks.Regex("[0-9]{3}")]
TEXTS, CHAT = (
    ["the fox", "is n't it 🦊 home ?", ""],
    [{"role": "user", "content": "<s>"}],
)
FIRST_RELEASE = ROOT / "tests/release/stored/1/generator.tflite"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = checkpoints.write_llama(tmp_path_factory.mktemp("llama"))
    made = ks.Generator.from_preset(folder)
    made.compile(sampler=ks.TopPSampler(0.8, temperature=0.7), run_eagerly=True)
    return made


@pytest.fixture(scope="module")
def path(made, tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / "model.tflite"
    made.export(path, "litert", max_length=80, runtime_settings=True, constraint=RULES)
    return path


@pytest.fixture(scope="module")
def file(path):
    return ks.load_litert(path)


@hub
@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (TEXTS, {"seed": 2**40 + 3}),
        (TEXTS[0], {"strip_prompt": True, "sampler": "greedy"}),
        ([CHAT, CHAT], {"seed": [4, 5], "sampler": ks.MinPSampler(0.1, temperature=2)}),
        (TEXTS, {"max_new_tokens": [0, 5, 1], "batch_size": 2, "sampler": "top_k"}),
        ([[5, 9], [7]], {"max_length": 4}),
        (TEXTS, {"max_new_tokens": 40, "constraint": [RULES[0], None, RULES[1]]}),
        ([], {}),
    ],
)
def test_it_answers_as_the_generator_does(made, file, inputs, options):
    options = {"max_new_tokens": 6, "seed": 1} | options
    expected = made.generate(inputs, **options)
    assert file.generate(inputs, **options) == expected
    assert_same(vars(file.decode(inputs, **options)), made.decode(inputs, **options))
    assert file.tokenize(inputs) == made.tokenize(inputs)


@hub
def test_a_stop_string_ends_its_row(made, file):
    options = {"max_new_tokens": 12, "seed": 1, "strip_prompt": True}
    text = made.generate(TEXTS, **options)[0]
    options["stop_strings"] = next(x for x in text[3:] if x.isascii())
    expected = made.generate(TEXTS, **options)
    assert len(expected[0]) < len(text)
    assert file.generate(TEXTS, **options) == expected
    assert "".join(file.stream(TEXTS[0], **options)) == expected[0]
    assert_same(vars(file.decode(TEXTS, **options)), made.decode(TEXTS, **options))


@hub
def test_streams_and_threads_share_a_file(file):
    calls = [{"inputs": x, "seed": 1, "max_new_tokens": 40} for x in (CHAT, TEXTS[0])]
    expected = [file.generate(**x) for x in calls]
    first, second = (file.stream(**x) for x in calls)
    begun = next(first)
    assert ["".join(second), begun + "".join(first)] == expected[::-1]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda x: file.generate(**x), calls * 4)] == expected * 4
    assert file.generate("a", 30) != file.generate("a", 30)


@hub
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "Received: temperature=-1"),
        ({"top_k": [1, 2]}, "one for each of 1 prompts"),
        ({"num_beams": 2}, "takes no other `num_beams`. It takes max_new_tokens"),
        ({"sampler": "beam"}, "Received: sampler='beam'"),
        ({"sampler": ks.TopPSampler(min_new_tokens=2)}, "Received: min_new_tokens=2"),
        ({"constraint": ks.Regex("a")}, "one of the 2 that the file was exported with"),
        ({"constraint": 2}, "Received: constraint=2"),
        ({"constraint": 0, "stop_strings": "a"}, "under beam search or a constraint"),
        ({"stop_token_ids": [7]}, "built in"),
        ({"inputs": [5] * 81}, "the file's `max_length`, 80 tokens"),
        ({"inputs": [5, 320]}, "Received: id=320"),
    ],
)
def test_what_the_file_cannot_do_is_refused(file, options, message):
    with pytest.raises(ValueError, match=message):
        file.stream(**{"inputs": "a"} | options)


@hub
def test_it_needs_neither_tensorflow_nor_keras(made, path):
    settings = [
        {"temperature": 0},
        {"temperature": 1.3, "top_k": 7},
        {"top_p": 0.5, "repetition_penalty": 1.4},
        {"top_p": 1, "min_p": 0.2, "presence_penalty": 1},
        {"frequency_penalty": 2},
    ]
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras"]))
import keras_samplers as ks
file = ks.load_litert({str(path)!r})
texts = [file.generate({CHAT}, max_new_tokens=8, seed=3, **x) for x in {settings}]
print(json.dumps([texts, file.generate("a", constraint=0, strip_prompt=True)]))
"""
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    done = subprocess.run(
        [python, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    texts, record = json.loads(done.stdout)
    start = ks.RandomSampler(top_p=0.8, temperature=0.7)
    samplers = [start.replace(**x) for x in settings]
    assert texts == made.generate(
        [CHAT] * 5, max_new_tokens=8, seed=[3] * 5, sampler=samplers
    )
    assert json.loads(record) in ({"a": "é"}, {"a": 7})


@hub
def test_the_command_line_takes_the_file(made, path, tmp_path, capsys, monkeypatch):
    def run(*words):
        flags = f"--model {path} --max-new-tokens 6 --seed 2 --temperature 1.5"
        return cli.main([*words, *flags.split()]), *capsys.readouterr()

    options = {"max_new_tokens": 6, "sampler": made.sampler.replace(temperature=1.5)}
    text = made.generate("the", seed=2, **options)
    assert (
        run("generate", "the")[:2]
        == run("generate", "the", "--stream")[:2]
        == (0, text + "\n")
    )
    monkeypatch.setattr("sys.stdin", io.StringIO("<s>\n"))
    assert run("chat")[:2] == (0, made.generate(CHAT, seed=2, **options) + "\n")
    lines = [
        {"prompt": "the"},
        {"prompt": "a", "settings_override": {"sampler": "greedy", "temperature": 0}},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    printed = run("generate", "-i", str(tmp_path / "in.jsonl"))[1].splitlines()
    greedy = made.generate("a", max_new_tokens=6, sampler="greedy")
    assert [json.loads(line)["text"] for line in printed] == [text, greedy]
    status, _, error = run("generate", "the", "--num-beams", "2")
    assert (status, error.count("\n"), "num_beams=2" in error) == (1, 1, True)


@slow
def test_a_file_without_runtime_settings_still_takes_a_limit(tmp_path):
    sampler = ks.BeamSampler(3, num_return_sequences=2, forced_last_token_id=4)
    made = models.generator(models.random_model(), sampler, models.letter_tokenizer())
    exported(made, tmp_path, batch_size=2, stop_token_ids=None)
    file, texts = ks.load_litert(tmp_path / "model.tflite"), ["abc", "d", "ef"]
    options = {"max_new_tokens": [3, 6, 2], "stop_token_ids": None}
    assert file.generate(texts, **options) == made.generate(texts, **options)
    assert_same(vars(file.decode(texts, **options)), made.decode(texts, **options))
    with pytest.raises(ValueError, match="Export it with `runtime_settings`"):
        file.generate("a", temperature=0.5)


@hub
@slow
@pytest.mark.by_hand
def test_a_real_seq2seq_model_translates_from_its_file(tmp_path):
    made = models.generator(models.pretrained("google-t5/t5-small"), ks.BeamSampler(2))
    made.export(tmp_path / "t5.tflite", "litert", max_length=32, quantize="int8")
    file = ks.load_litert(tmp_path / "t5.tflite")
    source = "translate English to German: The house is small."
    assert file.generate(source) == "Das Haus ist klein."


def sentence_piece_model():
    import keras_hub
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(checkpoints.CORPUS),
        model_writer=(proto := io.BytesIO()),
        vocab_size=290,
        model_type="BPE",
        byte_fallback=True,
        minloglevel=2,
    )
    hub = keras_hub.models
    preprocessor = hub.LlamaCausalLMPreprocessor(hub.LlamaTokenizer(proto.getvalue()))
    return hub.LlamaCausalLM(hub.LlamaBackbone(290, 1, 2, 8, 8, 2), preprocessor), None


def words():
    return None, keras.layers.TextVectorization(vocabulary=["the", "fox", "ran"])


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: (models.text_gpt2(), None), marks=hub),
        pytest.param(sentence_piece_model, marks=hub),
        words,
        pytest.param(lambda: (None, checkpoints.tokenizer("pieces")), marks=hub),
    ],
    ids=["KerasHub's BPE", "SentencePiece", "TextVectorization", "tokenizers"],
)
def test_other_tokenizers_travel_too(make):
    own = tokenizer_for(*make())
    copy = from_stored(
        json.loads(json.dumps(portable_tokenizer.stored(own, None, False, 260))), False
    )
    rng = np.random.default_rng(1)
    texts = ["The " + checkpoints.random_text(rng) for _ in range(50)]
    ids = own.encode(texts).token_ids.tolist()
    assert copy.encode(texts).token_ids.tolist() == ids
    assert copy.decode(ids) == own.decode(ids)


def test_a_tokenizer_that_cannot_travel_is_named():
    with pytest.warns(UserWarning, match="take only ids.*tokenizer=Letters"):
        assert (
            portable_tokenizer.stored(
                tokenizer_for(None, models.Letters()), None, False, 16
            )
            is None
        )


def test_a_file_of_the_first_release_takes_ids():
    file = ks.load_litert(FIRST_RELEASE)
    assert file.generate([[3], [7]], max_new_tokens=[5, 2]) == [[3, 4, 5, 6], [7, 8, 9]]
    with pytest.raises(TypeError, match="has no tokenizer"):
        file.generate("a")


def foreign(folder):
    saved = litert.save(lambda x: x + 1, [tf.TensorSpec([1], "int32")], folder)
    return tf.lite.TFLiteConverter.from_saved_model(saved, ["serve"]).convert()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda _: b"", "not a LiteRT file"),
        (lambda _: b"<html>Not found</html>", "not a LiteRT file"),
        (lambda _: FIRST_RELEASE.read_bytes()[:200], "cut short"),
        (lambda _: FIRST_RELEASE.read_bytes()[:-20], "cut short|damaged"),
        (foreign, "did not export"),
    ],
)
def test_a_file_that_is_not_ours_gets_one_line(content, cause, tmp_path):
    (tmp_path / "a.tflite").write_bytes(content(tmp_path / "saved"))
    with pytest.raises(ValueError, match=f"^[^\n]*({cause})[^\n]*a.tflite'$"):
        ks.load_litert(tmp_path / "a.tflite")


@hub
@pytest.mark.parametrize("kept", [0.001, 0.5, 0.9999])
def test_a_file_that_is_cut_short_says_so(path, kept, tmp_path):
    whole = path.read_bytes()
    (tmp_path / "a.tflite").write_bytes(whole[: int(len(whole) * kept)])
    with pytest.raises(ValueError, match="cut short"):
        ks.load_litert(tmp_path / "a.tflite")
