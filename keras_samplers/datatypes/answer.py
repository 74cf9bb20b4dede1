"""`Answer`: one generated sequence, with its details."""

import dataclasses
from typing import Any

from keras_samplers.datatypes.result import FinishReason


@dataclasses.dataclass(frozen=True)
class Answer:
    """What `generate(..., details=True)` gives for each sequence, in plain Python.

    `stream(..., details=True)` gives one for each piece, with only what is new. The
    pieces' texts, thoughts, calls, ids and log-probabilities join to those of the whole
    answer, and their scores add up to its score.

    Attributes:
        text: The generated text without the prompt, as with `strip_prompt=True`. In a
            conversation it has neither the thought nor the tool calls. `None` if the
            model has no tokenizer.
        token_ids: The generated tokens, including any stop token.
        token_log_probs: The model's own log-probability of each of them, whatever the
            sampler's settings.
        score: For beams the score that they are ranked by, and otherwise the sum of
            `token_log_probs`.
        finish_reason: Why the sequence ended. In a stream only the sequence's last
            piece has it, and the others have `None`.
        prompt_length: The number of tokens in the prompt, as `tokenize` gives them.
        reasoning: What the model wrote between its thinking tags, or `None`.
        tool_calls: Each complete call, as `{"type": "function", "function": {"name":
            ..., "arguments": {...}}}`.
        message: For a conversation, the reply as a message to append to it, and
            otherwise `None`. A continued reply is whole in it, so it replaces the last
            message. In a stream only the last piece has it.

    Example:

    >>> table = keras.layers.Embedding(8, 8, weights=[np.eye(8, k=1)])  # A fake model.
    >>> generator = ks.Generator(keras.Sequential([table]))
    >>> answer = generator.generate(
    ...     [1, 2], stop_token_ids=[4], sampler="greedy", details=True
    ... )
    >>> answer.token_ids, answer.finish_reason, answer.prompt_length
    ([3, 4], <FinishReason.STOP: 1>, 2)
    """

    text: str | None
    token_ids: list[int]
    token_log_probs: list[float]
    score: float
    finish_reason: FinishReason | None
    prompt_length: int
    reasoning: str | None = None
    tool_calls: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    message: dict[str, Any] | None = None
