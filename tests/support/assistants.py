"""Real chat templates, sample tools, and a model that says whatever a test wants."""

import functools
import importlib.util
import json
from pathlib import Path

import keras
import numpy as np
from keras import ops

import keras_samplers as ks
from keras_samplers.models.checkpoints import attached
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.token_bytes import bytes_by_token
from tests.support import checkpoints

TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
TAGS += ["<tool_response>", "</tool_response>"]
# Those of Llama 3 and Gemma, which are special in all of our tokenizers.
TURN_TOKENS = ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<turn|>"]
TURN_TOKENS += ["<|turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"]
TURN_TOKENS += ['<|"|>', "<start_of_turn>", "<end_of_turn>", "<|end|>"]
END = "<|im_end|>"
_VOCAB = 330
_LONGEST_SCRIPT = 1024

# Writes calls and thoughts as Qwen 3 does, in far fewer tokens.
SHORT_TEMPLATE = """\
{%- for tool in tools or [] %}{{ tool.function.name }} {% endfor %}
{%- for m in messages %}<|im_start|>{{ m.role + "\n" }}
{%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }}
{%- for call in m.tool_calls or [] %}
{{- '\n<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson + '}\n</tool_call>' }}
{%- endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>{{ "assistant\n" }}
{%- if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""


def template(name):
    """A real model's chat template, from the package `trl`."""
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    return (folder / f"{name}.jinja").read_text()


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool(name, required=None, **properties):
    parameters = {"type": "object", "properties": properties}
    parameters["required"] = list(properties) if required is None else required
    function = {"name": name, "description": "Does it.", "parameters": parameters}
    return {"type": "function", "function": function}


def call(tool_name, /, **arguments):
    return {"type": "function", "function": {"name": tool_name, "arguments": arguments}}


def tagged(tool_call):
    """A call as Qwen writes it."""
    return f"<tool_call>\n{json.dumps(tool_call['function'])}\n</tool_call>"


QUESTION = [turn("user", "is it?")]
TOOLS = [
    tool("note", text={"type": "string"}),
    tool("now"),
    tool(
        "add", a={"type": "integer"}, b={"type": "array", "items": {"type": "number"}}
    ),
    tool(
        "note_all",
        [],
        tags={"type": "object", "additionalProperties": {"type": "boolean"}},
    ),
]


@functools.cache
def checkpoint(kind="bytes", special_tags=False):
    """Its `TAGS` are added tokens as in Qwen, which are special only on request."""
    tokenizer = checkpoints.tokenizer(kind)
    tokenizer.add_special_tokens(TURN_TOKENS)
    (tokenizer.add_special_tokens if special_tags else tokenizer.add_tokens)(TAGS)
    config = {"model_type": "llama", "eos_token_id": tokenizer.token_to_id(END)}
    return Checkpoint(
        {
            "config.json": json.dumps(config),
            "tokenizer.json": tokenizer.to_str(),
            "tokenizer_config.json": '{"bos_token": "<s>", "eos_token": "</s>"}',
        }
    )


class _ScriptReader(keras.layers.Layer):
    """Looks up the logits by how many bytes follow the prompt."""

    def build(self, shape):
        self.sizes = self.add_weight((_VOCAB,), "zeros")
        self.prompt_size = self.add_weight((), "zeros")
        self.logits = self.add_weight((_LONGEST_SCRIPT, _VOCAB), "zeros")

    def call(self, token_ids):
        sizes = ops.cumsum(ops.take(self.sizes, token_ids), axis=1) - self.prompt_size
        offsets = ops.cast(ops.clip(sizes, 0, _LONGEST_SCRIPT - 1), "int32")
        return ops.take(self.logits, offsets, axis=0)


class Actor:
    """A model that prefers the tokens of a script, and then ends its turn.

    The script is in its weights, so a new one compiles nothing.
    """

    def __init__(self, kind, special_tags):
        self._reader = _ScriptReader()
        model = keras.Sequential([keras.Input((None,), dtype="int32"), self._reader])
        attached._CHECKPOINTS[model] = checkpoint(kind, special_tags)
        self.generator = ks.Generator(model)
        self.generator.compile(sampler="greedy")
        tokenizer = self.generator._text_tokenizer()
        self._spellings = bytes_by_token(tokenizer, _VOCAB)
        for text, token in tokenizer.special_tokens.items():
            self._spellings[token] = text.encode()
        self._reader.sizes.assign(np.float32([len(x) for x in self._spellings]))

    def learn(self, script, prompt_ids, by_letter=False):
        """Prefers the longest token that fits, or `by_letter` the shortest."""
        script = script.encode() + END.encode()
        logits = np.zeros((_LONGEST_SCRIPT, _VOCAB), "float32")
        for token, spelling in enumerate(self._spellings):
            # Where a constraint has led it off the script, it closes what is open.
            logits[:, token] = {b'"': 3, b"}": 2, b"]": 2, END.encode(): 4}.get(
                spelling, 0
            )
            is_short = by_letter and spelling != END.encode()
            start = script.find(spelling) if spelling else -1
            while start >= 0:
                logits[start, token] = 50 + len(spelling) * (-1 if is_short else 1)
                start = script.find(spelling, start + 1)
        self._reader.logits.assign(logits)
        self._reader.prompt_size.assign(
            sum(len(self._spellings[x]) for x in prompt_ids)
        )

    def saying(
        self, script, chat_template, messages=QUESTION, by_letter=False, **options
    ):
        """Returns a function that calls a method of the generator, by its name."""
        self.generator.chat_template = chat_template
        rendering = {key: x for key, x in options.items() if key in _RENDERING_OPTIONS}
        self.learn(script, self.generator.tokenize(messages, **rendering), by_letter)

        def run(method="generate", **more_options):
            arguments = {"max_new_tokens": 400} | options | more_options
            return getattr(self.generator, method)(messages, **arguments)

        return run


_RENDERING_OPTIONS = ("tools", "chat_template_kwargs", "continue_final_message")


def actor(kind="bytes", special_tags=False):
    """An `Actor` that all tests share. Each use sets its template and its script."""
    return _shared_actor(kind, special_tags)


_shared_actor = functools.cache(Actor)
