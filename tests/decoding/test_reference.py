"""The searches that Transformers ran.

Cases with the same search structure are run in one shape, so they share one program.
"""

import collections

import pytest

from keras_samplers.datatypes.result import map_fields
from tests.support import decode, reference, toys
from tests.support.models import pretrained, shared_generator
from tests.support.searches import assert_matches, drive, sampler_for

SEARCHES = reference("search")
MODEL = toys.Tables(**SEARCHES["tables"])
BUFFER_LENGTH = 21  # The longest prompt, and the most new tokens.
QUICK_STRUCTURES = {"greedy", "beam-2-never", "group_beam-2-2-True"}


def structure_of(case):
    """Names the settings that a program is compiled for."""
    options = case["options"]
    names = [x for x in ("num_beams", "num_groups", "early_stopping") if x in options]
    return "-".join([case["sampler"], *(str(options[name]) for name in names)])


BY_STRUCTURE = collections.defaultdict(list)
for _case in SEARCHES["cases"]:
    BY_STRUCTURE[structure_of(_case)].append(_case)


def marks(structure):
    return [] if structure in QUICK_STRUCTURES else [pytest.mark.slow]


def widest_case(case):
    """A case with all the options that those of its structure have.

    Once it has been started, its program serves them all.
    """
    options = {}
    for other in BY_STRUCTURE[structure_of(case)]:
        options |= other["options"]
    return case | {"options": options}


def all_beams_sampler(case, **flags):
    """Returns every beam, since `num_return_sequences` shapes the program too."""
    count = case["options"].get("num_beams", 1)
    options = case["options"] | {"num_return_sequences": count}
    return sampler_for(case | {"options": options}, **flags)


def stop_ids(case):
    """The case's stop ids, repeated to the greatest count in its structure."""
    count = max(len(x["stop_token_ids"]) for x in BY_STRUCTURE[structure_of(case)])
    return (case["stop_token_ids"] * count)[:count]


def assert_best_beams_match(case, result):
    count = case["options"].get("num_return_sequences", 1)
    assert_matches(case, map_fields(lambda field: field[:, :count], result))


def check_the_loop(case, **flags):
    def run(sampler, steps):
        return decode(
            sampler,
            MODEL.cached_next,
            case["prompts"],
            steps,
            length=BUFFER_LENGTH,
            cache=MODEL.cache(case["prompts"]),
            stop_token_ids=stop_ids(case),
        )

    run(all_beams_sampler(widest_case(case), **flags), 0)
    _, result = run(all_beams_sampler(case, **flags), case["max_new_tokens"])
    assert_best_beams_match(case, result)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case, id=f"{number}-{structure_of(case)}", marks=marks(structure_of(case))
        )
        for number, case in enumerate(SEARCHES["cases"])
    ],
)
@pytest.mark.reference
def test_the_loop(case):
    """In the default mode: a graph on TensorFlow, XLA on JAX and eager on PyTorch."""
    check_the_loop(case)


@pytest.mark.slow
@pytest.mark.turns(4)
@pytest.mark.parametrize("structure", BY_STRUCTURE)
@pytest.mark.parametrize("mode", ["eager", "xla"], indirect=True)
def test_the_loop_in_the_other_modes(structure, mode):
    for case in BY_STRUCTURE[structure]:
        check_the_loop(case, **mode)


@pytest.mark.turns(2)
@pytest.mark.parametrize(
    "structure", [pytest.param(x, marks=marks(x)) for x in BY_STRUCTURE]
)
def test_a_search_from_start(structure):
    for case in BY_STRUCTURE[structure]:
        arguments = case["prompts"], case["max_new_tokens"], stop_ids(case)
        all_beams_sampler(widest_case(case)).start(*arguments)
        search = all_beams_sampler(case).start(*arguments)
        assert_best_beams_match(case, drive(search, MODEL.logits, case["prompts"]))


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(6)
@pytest.mark.parametrize("case", reference("distilgpt2")["cases"])
def test_distilgpt2(case, mode):
    result = shared_generator(pretrained, **mode).decode(
        case["prompts"],
        max_new_tokens=case["max_new_tokens"],
        stop_token_ids=case["stop_token_ids"],
        sampler=sampler_for(case),
    )
    assert_matches(case, result, tolerance=1e-3)
