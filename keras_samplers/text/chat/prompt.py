"""`ChatPrompt`: a conversation as a prompt, with the reply that may follow it."""

import warnings
from collections.abc import Sequence

from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints.special_markers import token_pattern
from keras_samplers.text.chat import grammars, messages
from keras_samplers.text.chat.grammars import Thought
from keras_samplers.text.chat.messages import RESULT_ROLES, Message
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.chat.renderer import Renderer
from keras_samplers.text.chat.reply import ExpectedReply
from keras_samplers.text.chat.shown_tokens import ShownTokens
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.tokenizer import Tokenizer

_REPLY = "Aa0zZ"  # Stands for what the model adds. No template writes or changes it.


class ChatPrompt:
    """Renders a conversation as Transformers' `pipeline` does.

    Attributes:
        parts: The prompt as plain texts, and the ids of the special tokens that the
            template wrote.
        tokenizer: The one whose `encode_parts` takes those.
    """

    def __init__(
        self, conversation: Sequence[object], tokenizer: Tokenizer, options: ChatOptions
    ) -> None:
        self._renderer = Renderer(conversation, tokenizer, options)
        self._model_tokenizer = tokenizer
        self._options = options
        self._begun: Message | None = None
        if _continues(self._renderer.checked[-1], options.continue_final_message):
            self._text = self._continued_text()
        else:
            self._text = self._renderer.write(self._renderer.messages, True)
        self._check_tools_are_written()
        self._warn_of_left_out_messages()
        self.parts = self._renderer.split(self._text)
        self.tokenizer = self._renderer.tokenizer

    def token_ids(self) -> list[int]:
        return self.tokenizer.encode_parts(self.parts)

    def gap_before_reply(self) -> str:
        """The whitespace that the template writes between the prompt and a reply.

        Llama 2's prompt ends with `[/INST]`, for example, and a space opens each reply.
        """
        conversation = self._renderer.messages
        if self._begun is None:
            conversation = [*conversation, {"role": "assistant", "content": ""}]
        text = self._renderer.try_write(_with_text_added(conversation, _REPLY)) or ""
        before_reply, _, _ = text.rpartition(_REPLY)
        gap = before_reply[len(self._text) :]
        return gap if before_reply.startswith(self._text) and gap.isspace() else ""

    def expected_reply(self) -> ExpectedReply:
        """What the model may write next, and how to read it."""
        reply_format = self._renderer.reply_format
        thought = self.thought()
        grammar = grammars.grammar_for(self._options, reply_format, thought)
        begun_text = self._begun["content"] if self._begun else ""
        if (
            grammar
            and thought is not Thought.OPEN
            and grammar.call_format.opening in begun_text
        ):
            raise ValueError(
                "With `tools`, a reply that is continued cannot open a call. To force "
                "one, pass `tool_choice`. "
                f"Received: {grammar.call_format.opening!r} in the last message"
            )
        thinking = None if thought is Thought.OVER else reply_format.thinking
        return ExpectedReply(
            shown_tokens=self._shown_tokens(),
            thinking=grammar.thinking if grammar else thinking,
            in_thought=thought is Thought.OPEN,
            grammar=grammar,
            content_has_calls=not reply_format.writes_calls,
            begun=self._begun,
        )

    def _continued_text(self) -> str:
        """The text up to the end of the last message's content. It sets `_begun`."""
        text = self._renderer.write(
            _with_text_added(self._renderer.messages, f"{_REPLY} ")
        )
        before, is_written, after = text.rpartition(_REPLY)
        if not is_written:
            raise ValueError(
                "The last message cannot be continued, since the chat template leaves "
                "out its end. Pass `continue_final_message=False` for a new turn."
            )
        self._begun = self._renderer.checked[-1]
        if after.startswith(" "):
            return before
        # The template trims a message, so the model has never seen a space at the end.
        self._begun = self._begun | {"content": self._begun["content"].rstrip()}
        return before.rstrip() if self._begun["content"] else before

    def thought(self) -> Thought:
        """How far the prompt has taken the thought of the coming reply."""
        tags = self._renderer.reply_format.thinking
        if tags is None:
            return Thought.OVER
        earlier = self._renderer.messages[: -1 if self._begun else None]
        history = self._renderer.try_write(earlier) or ""
        turn = self._text[common_prefix_length(history, self._text) :]
        if turn.rfind(tags.opening) > turn.rfind(tags.closing):
            return Thought.OPEN
        if self._begun and self._begun["content"].strip():
            return Thought.OVER
        return Thought.SKIPPED if tags.closing in turn else Thought.POSSIBLE

    def _shown_tokens(self) -> ShownTokens:
        """The special tokens that mark a thought, and with tools a call."""
        reply_format = self._renderer.reply_format
        special_ids = self._model_tokenizer.special_tokens
        pattern = token_pattern(special_ids)
        tags = [*(reply_format.thinking or ())]
        if self._options.tools and reply_format.calls:
            tags += [reply_format.calls.head, reply_format.calls.tail]
        elif self._options.tools:  # Any token of the template may be a part of a call.
            stop_ids = self._model_tokenizer.stop_ids
            in_template = pattern.findall(self._renderer.template)
            tags += [text for text in in_template if special_ids[text] not in stop_ids]
        texts = pattern.findall(" ".join(tags))
        return ShownTokens({text: special_ids[text] for text in texts})

    def _check_tools_are_written(self) -> None:
        if not self._options.tools:
            return
        conversation = self._renderer.messages
        without_tools = self._renderer.try_write(conversation, True, tools=None)
        if without_tools == self._renderer.try_write(conversation, True):
            raise grammars.tools_ignored()

    def _warn_of_left_out_messages(self) -> None:
        """Some templates have no place for a call or its result, and say nothing."""
        conversation = self._renderer.messages
        emptied = {
            "a message's `tool_calls`": list(
                map(_without_separate_calls, conversation)
            ),
            "the result of a tool": list(map(_without_result, conversation)),
        }
        for subject, changed in emptied.items():
            if changed == conversation:
                continue
            if self._renderer.try_write(changed) == self._renderer.try_write(
                conversation
            ):
                warnings.warn(
                    f"The chat template leaves out {subject}, so the model does not "
                    "see it. Put it in the `content` of a message that is written.",
                    stacklevel=7,
                )


def _continues(last_message: Message, requested: bool | None) -> bool:
    can_continue = last_message["role"] == "assistant" and not last_message.get(
        "tool_calls"
    )
    if requested and not can_continue:
        expected = "None or False, unless the last message is the assistant's text"
        raise ValueError(complaint("continue_final_message", expected, requested))
    return can_continue and requested is not False


def _with_text_added(conversation: list[Message], text: str) -> list[Message]:
    return [*conversation[:-1], messages.with_text_added(conversation[-1], text)]


def _without_separate_calls(message: Message) -> Message:
    """`message` without its `tool_calls`, unless its content repeats them."""
    if not message.get("tool_calls") or '"name"' in str(message.get("content")):
        return message
    return {key: value for key, value in message.items() if key != "tool_calls"}


def _without_result(message: Message) -> Message:
    return message | {"content": ""} if message["role"] in RESULT_ROLES else message
