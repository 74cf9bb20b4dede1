"""`constraint=`, from text."""

import functools
import json
import re

import jsonschema
import keras
import pytest

import keras_samplers as ks
from tests.support import array
from tests.support.models import (
    FEW_STEPS,
    Letters,
    alphabet,
    generator,
    llama_checkpoint,
    pretrained,
    random_model,
    shared_generator,
    text_gpt2,
)

NEW = {"strip_prompt": True, "max_new_tokens": 12}
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


@functools.cache
def unconstrained_text():
    model = shared_generator(random_model, tokenizer=Letters, **FEW_STEPS)
    return model.generate("c", seed=[2], sampler="random", **NEW)


def test_each_prompt_has_its_own_constraint_or_none(mode):
    model = shared_generator(random_model, tokenizer=Letters, **mode)
    constraints = [ks.Regex("[ab]{2,4}c"), None, ks.Choice(["d", "def"])]
    call = {"inputs": ["ab", "c", "nml"], "seed": [1, 2, 3], "sampler": "random", **NEW}
    texts = model.generate(**call, constraint=constraints)
    assert re.fullmatch("[ab]{2,4}c", texts[0])
    assert texts[2] in ("d", "def")
    assert texts[1] == unconstrained_text()
    pieces = model.stream(**call, constraint=constraints)
    assert ["".join(x) for x in zip(*pieces, strict=True)] == texts


def test_another_constraint_compiles_nothing(traces):
    model = generator(alphabet(), tokenizer=Letters())
    assert model.generate("a", constraint=ks.Regex("n{2}"), **NEW) == "nn"
    traces.clear()
    assert model.generate("a", constraint=ks.Choice(["ka", "kl"]), **NEW) == "kl"
    assert not traces


def test_stop_means_that_the_text_is_whole_and_valid():
    model = shared_generator(alphabet, tokenizer=Letters, run_eagerly=True)
    call = {"constraint": ks.Regex("[a-n]{4,}"), **NEW}
    assert model.generate("a", stop_strings=["c", "f"], **call) == "bcdef"
    assert model.generate("a", stop_token_ids=[8], **call) == "bcdef"
    assert "".join(model.stream("a", stop_token_ids=[8], **call)) == "bcdef"
    with pytest.warns(UserWarning, match="may not meet their constraint"):
        assert model.generate("a", **call | {"max_new_tokens": 2}) == "bc"


def test_bad_arguments():
    model = shared_generator(alphabet, tokenizer=Letters)
    rule = ks.Regex("a")
    with pytest.raises(ValueError, match="1 constraints for 2 prompts"):
        model.generate(["a", "b"], constraint=[rule])
    with pytest.raises(TypeError, match="a `Regex`, `Choice` or `JsonSchema`"):
        model.generate("a", constraint="a+")
    with pytest.raises(ValueError, match="needs a tokenizer"):
        shared_generator(alphabet).generate([1], constraint=rule)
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


@pytest.mark.hub
@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram"])
def test_spaces_and_bytes_reach_the_text_as_they_were_checked(kind):
    """Tokenizers drop the first space of a reply, and tidy that before a full stop."""
    model = shared_generator(llama_checkpoint, kind, jit_compile=False)
    pattern = r" ?(the|fox) \." + "(é|日)" * (kind != "unigram")
    call = {
        "sampler": ks.RandomSampler(temperature=3.0),
        "constraint": ks.Regex(pattern),
        "seed": 1,
        "strip_prompt": True,
        "max_new_tokens": 20,
    }
    for prompt in ("ran", [{"role": "user", "content": "ran"}]):
        texts = model.generate([prompt] * 24, **call)
        assert all(re.fullmatch(pattern, text) for text in texts)
        assert {text[0] for text in texts} == set(" tf")
        pieces = zip(*model.stream([prompt] * 24, **call), strict=True)
        assert ["".join(x) for x in pieces] == texts
        if kind == "pieces" and prompt != "ran":
            result = model.decode([prompt] * 24, **call)
            rows = zip(array(result.token_ids), array(result.lengths), strict=True)
            answers = [ids[0, : lengths[0]].tolist() for ids, lengths in rows]
            assert model.detokenize(answers) == texts


@pytest.mark.hub
def test_contrastive_search_and_keras_hubs_own_generate():
    task = text_gpt2()
    pattern = "[xy]{3}é"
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


def assert_valid_records(name, count, search):
    top_p = ks.TopPSampler(0.95, seed=0, temperature=1.5)
    samplers = {
        "top_p": top_p,
        "beam": ks.BeamSampler(3, temperature=1.5),
        "prompt_lookup": ks.PromptLookupSampler(3, 2, top_p),
    }
    texts = shared_generator(pretrained, name).generate(
        [f"Person {i}, as JSON:\n" for i in range(count)],
        sampler=samplers[search],
        constraint=ks.JsonSchema(RECORD),
        strip_prompt=True,
        max_new_tokens=250,
    )
    assert len(texts) == count
    for text in texts:
        jsonschema.validate(json.loads(text), RECORD)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(3)
@pytest.mark.parametrize("search", ["top_p", "beam", "prompt_lookup"])
def test_distilgpt2_gives_only_valid_records(search):
    assert_valid_records(DISTILGPT2, 4, search)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(12)
@pytest.mark.parametrize("search", ["top_p", "beam", "prompt_lookup"])
@pytest.mark.parametrize(("name", "count"), [(DISTILGPT2, 40), (SMOLLM2, 24)])
def test_real_models_give_many_valid_records(name, count, search):
    assert_valid_records(name, count, search)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(4)
def test_flan_t5_classifies_by_choice():
    model = ks.Generator.from_preset("hf://google/flan-t5-small")
    reviews = ["I loved this film.", "This film was awful."]
    prompts = [f"Review: {x}\nIs the review positive or negative?" for x in reviews]
    labels = ["positive", "negative"]
    call = {"sampler": "greedy", "constraint": ks.Choice(labels)}
    assert model.generate(prompts, **call) == labels
    # Each is one token, whose space is dropped at the start of a text.
    assert array(model.decode(prompts, strip_prompt=True, **call).lengths).max() == 1
