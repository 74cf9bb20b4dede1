"""Puts a result into the form that the inputs had."""

from typing import Any

import numpy as np

from keras_samplers import _answers
from keras_samplers._answers import Answer
from keras_samplers.decoding.result import STOP, Result
from keras_samplers.models import results
from keras_samplers.models.call import Call
from keras_samplers.models.prompts import resize


def write(call: Call, result: Result) -> Any:
    """What `generate` returns."""
    if call.inputs.form == "dict":
        return _as_dict(call, result)
    numbers = np.arange(len(call.prompts))
    return nest(call, sequences(call, answers(call, numbers, result)))


def answers(call: Call, numbers: np.ndarray, result: Result) -> list[Answer]:
    """Each sequence of the prompts `numbers`, whose rows `result` has."""
    starts, found = call.prompts.lengths, []
    for row, number in enumerate(numbers):
        for n in range(call.counts[number]):
            new = result.token_ids[row, n, starts[number] : result.lengths[row, n]]
            stopped = result.finish_reasons[row, n] == STOP
            found.append(answer(call, number, new.tolist(), stopped))
    return found


def answer(call: Call, number: int, generated: list[int], stopped: bool) -> Answer:
    inputs, prompts = call.inputs, call.prompts
    prompt = (
        [] if inputs.chat else prompts.token_ids[number][prompts.mask[number]].tolist()
    )
    automaton = call.stop_automata[number]
    stop_strings = automaton.visible if automaton else ()
    text = None if inputs.texts is None else inputs.texts[number]
    if (constrained := call.constraints[number]) is None:
        return Answer(prompt, generated, stopped, stop_strings, text)
    # A stop string is part of the valid text, which must stay whole.
    spell = constrained.spell if constrained.vocabulary else None
    return Answer(prompt, generated, stopped, (), text, spell)


def sequences(call: Call, found: list[Answer]) -> list[Any]:
    """The text or the ids of each answer."""
    tokenizer, strip = call.tokenizer, call.strip_prompt
    if call.inputs.form != "text" or tokenizer is None:
        return [x.generated if strip else x.prompt + x.generated for x in found]
    return _answers.texts(found, tokenizer.decode, strip)


def nest(call: Call, flat: list[Any]) -> Any:
    """An item for each prompt: its sequence, or a list if it has several."""
    ends = np.cumsum(call.counts)
    items = [
        flat[end - 1] if count == 1 else flat[end - count : end]
        for end, count in zip(ends, call.counts, strict=True)
    ]
    return items[0] if call.inputs.single else items


def _as_dict(call: Call, result: Result) -> dict[str, np.ndarray]:
    prompts, places = call.prompts, np.arange(result.token_ids.shape[-1])
    if call.strip_prompt:
        result, real = results.without_prompts(result, prompts), np.array(True)
    else:
        real = (places >= prompts.lengths[:, None]) | resize(prompts.mask, len(places))
        real = real[:, None]
    arrays = call.adapter.write_dict(
        result.token_ids,
        real & (places < result.lengths[..., None]),
        None if call.strip_prompt else prompts,
    )
    return {k: x[:, 0] if x.shape[1] == 1 else x for k, x in arrays.items()}
