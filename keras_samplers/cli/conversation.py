"""The conversation of `keras-samplers chat`, between standard input and a model."""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any, TextIO

import keras_samplers as ks
from keras_samplers.cli.files import json_text
from keras_samplers.cli.files.output_file import show
from keras_samplers.settings.resolver import Values

Message = dict[str, Any]


class Conversation:
    """Answers each line of standard input. The line after a tool call is its result.

    Args:
        generator: A `Generator`, or the result of `load_litert`.
        call_arguments: For its `stream`.
        stdout: Gets the replies and the calls.

    Attributes:
        messages: The history.
    """

    def __init__(self, generator: Any, call_arguments: Values, stdout: TextIO) -> None:
        self.messages: list[Message] = []
        self._generator = generator
        self._arguments = call_arguments
        self._stdout = stdout
        self._has_tools = bool(
            call_arguments.get("tools") or getattr(generator, "tools", None)
        )
        if self._has_tools:  # Raises now if the model cannot use them.
            generator.stream([{"role": "user", "content": "Hello."}], **call_arguments)

    def hold(self) -> None:
        """Goes on until the input ends."""
        is_terminal = sys.stdin.isatty()
        if is_terminal:
            print("Ctrl-C ends a reply, and Ctrl-D the conversation.", file=sys.stderr)
        with contextlib.suppress(EOFError):
            while True:
                question = {"role": "user", "content": _read_line("> ")}
                try:
                    self.messages += self._exchange(question)
                except ValueError as error:
                    if not is_terminal:
                        raise
                    # At a terminal, the conversation goes on without this message.
                    print(f"keras-samplers: error: {error}", file=sys.stderr)
        if is_terminal:
            print(file=sys.stderr)

    def _exchange(self, question: Message) -> list[Message]:
        """The question, any calls with their results, and the final reply."""
        exchange = [question]
        reply = self._reply(exchange, self._arguments)
        while calls := reply.get("tool_calls"):
            exchange += [reply, *(self._result_of(call["function"]) for call in calls)]
            # If a call were forced again, the model could never answer.
            reply = self._reply(exchange, self._arguments | {"tool_choice": "auto"})
        if len(exchange) == 1 and not reply["content"]:
            return []
        return [*exchange, reply]

    def _reply(self, exchange: list[Message], arguments: Values) -> Message:
        """Prints a reply as it comes. After a Ctrl-C, it is as much as was shown."""
        pieces: Iterable[str | ks.Answer] = self._generator.stream(
            [*self.messages, *exchange], details=self._has_tools, **arguments
        )
        shown = ""
        message = None
        is_thinking = False
        with contextlib.suppress(KeyboardInterrupt):
            for piece in pieces:
                if isinstance(piece, str):
                    text = piece
                else:
                    text = piece.text or ""
                    message = piece.message
                    is_thinking = _show_thought(piece, is_thinking)
                shown += text
                show(self._stdout, text)
        message = message or {"role": "assistant", "content": shown}
        if shown or "tool_calls" not in message:
            show(self._stdout, "\n")
        return message

    def _result_of(self, call: dict[str, Any]) -> Message:
        show(self._stdout, json_text.dumps(call) + "\n")
        result = _read_line(f"result of {call['name']}> ")
        return {"role": "tool", "name": call["name"], "content": result}


def _show_thought(piece: "ks.Answer", was_thinking: bool) -> bool:
    """Prints what is new of the thought to standard error. Returns if it may go on."""
    print(piece.reasoning or "", end="", file=sys.stderr, flush=True)
    is_thinking = was_thinking or bool(piece.reasoning)
    if is_thinking and (piece.text or piece.finish_reason):
        print(file=sys.stderr)
        return False
    return is_thinking


def _read_line(prompt_sign: str) -> str:
    """The next line of standard input that is not blank. A terminal gets the sign."""
    while True:
        if sys.stdin.isatty():
            print(prompt_sign, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise EOFError
        if line := line.lstrip("\ufeff").strip():
            return line
