"""`ChatPrompt`: a conversation as a prompt, with the reply that may follow it."""

import reprlib
from collections.abc import Sequence

from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.constraints.tool_calls import ReplyGrammar
from keras_samplers.datatypes.reply_format import ThinkingTags
from keras_samplers.text.chat import grammars, messages, omissions
from keras_samplers.text.chat.grammars import Thought
from keras_samplers.text.chat.messages import Message
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.chat.renderer import Renderer
from keras_samplers.text.chat.reply import ExpectedReply
from keras_samplers.text.chat.shown_tokens import ShownTokens
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.incremental import partial_match_length
from keras_samplers.text.tokenizer import Tokenizer

_REPLY = "Aa0zZ"  # Stands for what the model adds. No template writes or changes it.
_USER_LEVEL = 6  # The `stacklevel` of the line that called `generate`.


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
        last = self._renderer.checked[-1]
        self._begun: Message | None = None
        if not _continues(last, options.continue_final_message):
            self._text = self._renderer.write(self._renderer.messages, True)
        elif _has_open_thought(last["content"], self._renderer.reply_format.thinking):
            self._text = self._text_within_thought()
            self._begun = last
        else:
            self._text, self._begun = self._continued_text()
        if options.tools:
            omissions.require_tools_written(self._renderer)
        omissions.warn_of_left_out_messages(self._renderer, stacklevel=_USER_LEVEL)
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
        is_begun = bool(self._begun_text)
        grammar = grammars.grammar_for(self._options, reply_format, thought, is_begun)
        if grammar and thought is not Thought.OPEN:
            _check_opens_no_call(self._begun_text, grammar)
        thinking = None if thought is Thought.OVER else reply_format.thinking
        return ExpectedReply(
            shown_tokens=self._shown_tokens(),
            thinking=grammar.thinking if grammar else thinking,
            in_thought=thought is Thought.OPEN,
            grammar=grammar,
            content_has_calls=not reply_format.writes_calls,
            begun=self._begun,
        )

    def thought(self) -> Thought:
        """How far the prompt has taken the thought of the coming reply."""
        tags = self._renderer.reply_format.thinking
        if tags is None or tags.closing in self._begun_text:
            return Thought.OVER
        if _has_open_thought(self._begun_text, tags):
            return Thought.OPEN
        earlier = self._renderer.messages
        text = self._text
        if self._begun is not None:  # Only the template's tags count.
            *earlier, last = earlier
            text = self._renderer.write([*earlier, last | {"content": _REPLY}])
            text = text.rpartition(_REPLY)[0]
        thought = self._thought_after(earlier, text, tags)
        has_answer = self._begun_text.strip() and thought is not Thought.OPEN
        return Thought.OVER if has_answer else thought

    def _thought_after(
        self, earlier: list[Message], text: str, tags: ThinkingTags
    ) -> Thought:
        """What the template has written of a thought in `text`, after `earlier`."""
        history = self._renderer.try_write(earlier) or ""
        turn = text[common_prefix_length(history, text) :]
        if turn.rfind(tags.opening) > turn.rfind(tags.closing):
            return Thought.OPEN
        return Thought.SKIPPED if tags.closing in turn else Thought.POSSIBLE

    @property
    def _begun_text(self) -> str:
        return self._begun["content"] if self._begun else ""

    def _continued_text(self) -> tuple[str, Message]:
        """The text up to the last message's end, and that message as it is there."""
        conversation = _with_text_added(self._renderer.messages, f"{_REPLY} ")
        before, is_written, after = self._renderer.write(conversation).rpartition(
            _REPLY
        )
        if not is_written:
            raise ValueError(
                "The last message cannot be continued, since the chat template leaves "
                "out its end. Pass `continue_final_message=False` for a new turn."
            )
        last = self._renderer.checked[-1]
        if after.startswith(" "):
            return before, last
        # The template trims a message, so the model has never seen a space at the end.
        content = last["content"].rstrip()
        return before.rstrip() if content else before, last | {"content": content}

    def _text_within_thought(self) -> str:
        """A new turn with the last message's text, which a template would mangle."""
        tags = self._renderer.reply_format.thinking
        assert tags is not None
        *earlier, last = self._renderer.messages
        prompt = self._renderer.write(earlier, add_generation_prompt=True)
        if self._thought_after(earlier, prompt, tags) is not Thought.POSSIBLE:
            prompt = prompt.rpartition(tags.opening)[0]  # The message opens it anew.
        return prompt + messages.with_plain_content(last)["content"].lstrip()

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


def _continues(last_message: Message, requested: bool | None) -> bool:
    is_reply = last_message["role"] == "assistant"
    can_continue = is_reply and not last_message.get("tool_calls")
    if requested and not can_continue:
        expected = "None or False, unless the last message is the assistant's text"
        raise ValueError(complaint("continue_final_message", expected, requested))
    return can_continue and requested is not False


def _has_open_thought(text: str, tags: ThinkingTags | None) -> bool:
    if tags is None or tags.closing in text:
        return False
    return text.lstrip().startswith(tags.opening)


def _check_opens_no_call(begun_text: str, grammar: ReplyGrammar) -> None:
    """The constraint sees only what is generated, so it must see all of a call."""
    triggers = grammar.triggers
    opens_call = (
        begun_text.lstrip().startswith(grammar.call_format.opening)
        or any(trigger in begun_text for trigger in triggers)
        or (
            not grammar.call_format.is_bare
            and partial_match_length(begun_text, triggers) > 1
        )
    )
    if opens_call:
        raise ValueError(
            "With `tools`, a reply that is continued cannot open a call. To force one, "
            f"pass `tool_choice`. Received: content={reprlib.repr(begun_text)}"
        )


def _with_text_added(conversation: list[Message], text: str) -> list[Message]:
    return [*conversation[:-1], messages.with_text_added(conversation[-1], text)]
