"""Past a limit comes a refusal, before anything of that size is made."""

import re

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import backend
from keras_samplers.arguments import size_limits
from keras_samplers.process import memory
from tests import ROOT
from tests.support import toys
from tests.support.models import alphabet, family, generator


@pytest.mark.parametrize(
    ("cls", "name", "most", "others"),
    [
        (ks.BeamSampler, "num_beams", 4096, {}),
        (ks.GroupBeamSampler, "num_groups", 256, {"num_beams": 256}),
        (ks.ContrastiveSampler, "k", 4096, {}),
        (ks.RandomSampler, "num_return_sequences", 65536, {}),
        (ks.SpeculativeSampler, "num_speculative_tokens", 1024, {}),
        (ks.PromptLookupSampler, "max_ngram_size", 1024, {}),
    ],
)
def test_a_setting_may_reach_its_limit_and_no_more(cls, name, most, others):
    assert getattr(cls(**{name: most}, **others), name) == most
    with pytest.raises(ValueError, match=f"most {most}. Received: {name}={most + 1}"):
        cls(**{name: most + 1}, **others)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: ks.GreedySampler()([1], lambda tokens, mask: tokens, n),
        lambda n: ks.GreedySampler().start([[1]], n - 1),
        lambda n: generator(alphabet()).generate([2], n),
        lambda n: generator(alphabet()).stream([2], max_new_tokens=n - 1),
    ],
)
@pytest.mark.parametrize("length", [2**20 + 1, 2**31 - 1])
def test_no_sequence_may_pass_the_length_limit(call, length):
    with pytest.raises(ValueError, match="at most 1048576"):
        call(length)


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda: 10**6)
    monkeypatch.setattr(backend, "has_accelerator", lambda: False)


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize(
    "call",
    [
        lambda sampler: sampler([1], lambda tokens, mask: tokens, 10**4),
        lambda sampler: sampler.start([[1]], 10**4),
        lambda sampler: sampler.start([[1]], 1).step(np.zeros((1, 10**4))),
        lambda sampler: sampler(
            toys.count_up(), [[1, 0]], cache=np.zeros((1, 10**4), "float32"), index=1
        ),
        lambda sampler: generator(alphabet(), sampler).generate([2], 9),
        pytest.param(
            lambda sampler: generator(family("llama")[0], sampler).generate([2], 9),
            marks=pytest.mark.hub,
        ),
    ],
)
def test_work_that_cannot_fit_in_memory_is_refused(call):
    with pytest.raises(ValueError, match=r"GB of memory.*rows for each=64"):
        call(ks.BeamSampler(64))


@pytest.mark.usefixtures("small_machine")
def test_a_smaller_batch_fits():
    model = generator(alphabet(), run_eagerly=True)
    prompts = [[2]] * 40
    with pytest.raises(ValueError, match="prompts at once=40"):
        model.generate(prompts, 2, batch_size=40)
    assert model.generate(prompts, 2, batch_size=20, verbose=0) == [[2, 3]] * 40


@pytest.mark.usefixtures("small_machine")
def test_an_answer_that_cannot_fit_is_refused_at_any_batch_size():
    with pytest.raises(ValueError, match="Received: sequences=1000,"):
        generator(alphabet()).generate([[2]] * 1000, 100, batch_size=1)


def test_a_book_is_refused_by_its_beginning():
    read = []

    class Tokenizer:
        def encode(self, text):
            read.append(len(text))
            return [2] * len(text.strip())

        def decode(self, ids):
            return "x" * len(ids)

    model = generator(alphabet(length=8), tokenizer=Tokenizer(), run_eagerly=True)
    with pytest.raises(ValueError, match=r"8 tokens\. Received: prompt 1 has far more"):
        model.generate(["a", "a" * 10**6])
    assert max(read) < 10**5
    assert model.generate("a" + " " * 10**6, max_new_tokens=1, strip_prompt=True) == "x"


def test_the_manual_states_each_limit():
    page = (ROOT / "docs/limits.md").read_text()
    stated = {int(x.replace(",", "")) for x in re.findall(r"\| ([\d,]+) ", page)}
    public = (name for name in vars(size_limits) if re.fullmatch("[A-Z][A-Z_]+", name))
    assert stated == {getattr(size_limits, name) for name in public}
