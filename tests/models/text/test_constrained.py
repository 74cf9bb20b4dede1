"""`constraint=`, from text."""

import json
import re

import jsonschema
import keras
import pytest

import keras_samplers as ks
from tests.support import array, checkpoints
from tests.support.models import Letters, alphabet, generator, random_model, text_gpt2

hub, slow = pytest.mark.hub, pytest.mark.slow
NEW = {"strip_prompt": True, "max_new_tokens": 12}
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 18, "maximum": 99},
        "mood": {"enum": ["calm", "très fâché"]},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    },
    "required": ["name", "age", "mood", "tags"],
    "additionalProperties": False,
}


def test_each_prompt_has_its_own_constraint_or_none(mode):
    model = generator(random_model(), "random", Letters(), **mode)
    constraints = [ks.Regex("[ab]{2,4}c"), None, ks.Choice(["d", "def"])]
    call = {"inputs": ["ab", "c", "nml"], "seed": [1, 2, 3], **NEW}
    found = model.generate(**call, constraint=constraints)
    assert re.fullmatch("[ab]{2,4}c", found[0])
    assert found[2] in ("d", "def")
    assert found[1] == model.generate("c", seed=[2], **NEW)
    pieces = model.stream(**call, constraint=constraints)
    assert ["".join(x) for x in zip(*pieces, strict=True)] == found


def test_another_constraint_compiles_nothing(traces):
    model = generator(alphabet(), tokenizer=Letters())
    assert model.generate("a", constraint=ks.Regex("n{2}"), **NEW) == "nn"
    traces.clear()
    assert model.generate("a", constraint=ks.Choice(["ka", "kl"]), **NEW) == "kl"
    assert not traces


def test_stop_means_that_the_text_is_whole_and_valid():
    model = generator(alphabet(), tokenizer=Letters(), run_eagerly=True)
    call = {"constraint": ks.Regex("[a-n]{4,}"), **NEW}
    assert model.generate("a", stop_strings=["c", "f"], **call) == "bcdef"
    assert model.generate("a", stop_token_ids=[8], **call) == "bcdef"
    assert "".join(model.stream("a", stop_token_ids=[8], **call)) == "bcdef"
    with pytest.warns(UserWarning, match="may not meet their constraint"):
        assert model.generate("a", **call | {"max_new_tokens": 2}) == "bc"


def test_bad_arguments():
    model, rule = generator(alphabet(), tokenizer=Letters()), ks.Regex("a")
    with pytest.raises(ValueError, match="1 constraints for 2 prompts"):
        model.generate(["a", "b"], constraint=[rule])
    with pytest.raises(TypeError, match="a `Regex`, `Choice` or `JsonSchema`"):
        model.generate("a", constraint="a+")
    with pytest.raises(ValueError, match="needs a tokenizer"):
        generator(alphabet()).generate([1], constraint=rule)
    sampler = ks.GreedySampler(processors=[rule.bind([None, None, b"a"])])
    with pytest.raises(ValueError, match="takes one constraint"):
        model.generate("a", sampler=sampler, constraint=rule)


def test_a_bound_constraint_is_saved_in_a_model(tmp_path):
    sampler = ks.GreedySampler(
        processors=[ks.Regex("ba").bind([None, None, b"a", b"b"])]
    )
    generator(alphabet(), sampler, run_eagerly=True).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.generate([5], max_new_tokens=5) == [5, 3, 2]


@hub
@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram"])
def test_spaces_and_bytes_reach_the_text_as_they_were_checked(kind, tmp_path):
    """Tokenizers drop the first space of a reply, and tidy that before a full stop."""
    model = ks.Generator.from_preset(checkpoints.write_llama(tmp_path, kind))
    model.compile(sampler=ks.RandomSampler(temperature=3.0), jit_compile=False)
    pattern = r" ?(the|fox) \." + "(é|日)" * (kind != "unigram")
    call = {"constraint": ks.Regex(pattern), "seed": 1, **NEW, "max_new_tokens": 20}
    for prompt in ("ran", [{"role": "user", "content": "ran"}]):
        found = model.generate([prompt] * 24, **call)
        assert all(re.fullmatch(pattern, text) for text in found)
        assert {text[0] for text in found} == set(" tf")
        pieces = zip(*model.stream([prompt] * 24, **call), strict=True)
        assert ["".join(x) for x in pieces] == found
        result = model.decode([prompt] * 24, **call)
        if kind == "pieces" and prompt != "ran":
            rows = zip(array(result.token_ids), array(result.lengths), strict=True)
            assert model.detokenize([x[0, : n[0]].tolist() for x, n in rows]) == found


@hub
def test_contrastive_search_and_keras_hubs_own_generate():
    task, pattern = text_gpt2(), "[xy]{3}é"
    model = generator(task, "contrastive", jit_compile=False)
    assert re.fullmatch(
        pattern, model.generate("a", constraint=ks.Regex(pattern), **NEW)
    )
    tokenizer = task.preprocessor.tokenizer
    letters = {tokenizer.token_to_id(x): x.encode() for x in "xy"}
    token_bytes = [letters.get(i) for i in range(tokenizer.vocabulary_size())]
    processor = ks.Regex("x{2}y").bind(token_bytes, [tokenizer.end_token_id])
    task.compile(sampler=ks.TopKSampler(processors=[processor]))
    assert task.generate("a", max_length=12) == "axxy"


@hub
@slow
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.by_hand),
    ],
)
@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.by_hand)])
def test_real_models_give_only_valid_records(name, count):
    model = ks.Generator.from_preset(f"hf://{name}")
    prompts = [f"Person {i}, as JSON:\n" for i in range(count)]
    top_p = ks.TopPSampler(0.95, seed=0, temperature=1.5)
    beams, lookup = (
        ks.BeamSampler(3, temperature=1.5),
        ks.PromptLookupSampler(3, 2, top_p),
    )
    for sampler in (top_p, beams, lookup):
        call = {"sampler": sampler, "strip_prompt": True, "max_new_tokens": 250}
        texts = model.generate(prompts, constraint=ks.JsonSchema(RECORD), **call)
        assert len(texts) == count
        for text in texts:
            jsonschema.validate(json.loads(text), RECORD)


@hub
@slow
@pytest.mark.by_hand
def test_flan_t5_classifies_by_choice():
    model = ks.Generator.from_preset("hf://google/flan-t5-small")
    reviews = ["I loved this film.", "This film was awful."]
    prompts = [f"Review: {x}\nIs the review positive or negative?" for x in reviews]
    labels = ["positive", "negative"]
    call = {"sampler": "greedy", "constraint": ks.Choice(labels)}
    assert model.generate(prompts, **call) == labels
    # Each is one token, whose space is dropped at the start of a text.
    assert array(model.decode(prompts, strip_prompt=True, **call).lengths).max() == 1
