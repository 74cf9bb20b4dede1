import codecs
import json
import os
import sys

import pytest

from keras_samplers.arguments import size_limits
from keras_samplers.cli.files import prompt_file

PROMPTS = ["Grüße, 世界 🙂", "  indented, and open ", "a\u2028b\x0cc", '"quoted"']
CLEAN = {
    "prompts.txt": PROMPTS,
    "prompts.jsonl": [json.dumps({"prompt": x}, ensure_ascii=False) for x in PROMPTS],
}
SAVED = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "no final newline": lambda text: text[:-1].encode(),
    "joined": lambda text: text.replace("\n", "\n\ufeff").encode(),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("named", [True, False])
def test_files_as_people_save_them(read, name, way, named):
    content = SAVED[way]("\n".join(CLEAN[name]) + "\n")
    prompts = read(name if named else "prompts", content)
    assert prompts == [{"prompt": x} for x in PROMPTS]


def test_standard_input(monkeypatch):
    source, sink = os.pipe()
    os.write(sink, '{"prompt": "é", "id": 7}\r\n'.encode("utf-16"))
    os.close(sink)
    with open(source) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        prompts = list(prompt_file.read("-", None, None))
    assert prompts == [("standard input, line 1", {"prompt": "é", "id": 7})]


@pytest.mark.parametrize(
    ("line", "options", "fields"),
    [
        ('"a\\nb"', {}, {"prompt": "a\nb"}),
        ('{"text": "a", "id": 1}', {}, {"prompt": "a", "id": 1}),
        ('{"text": "b", "prompt": "a"}', {}, {"prompt": "a", "text": "b"}),
        ('{"q": "a", "prompt": 1}', {"key": "q"}, {"prompt": "a", "input_prompt": 1}),
        ("[4, 5]", {}, {"prompt": [4, 5]}),
        ('{"a": ', {"format": "text"}, {"prompt": '{"a": '}),
    ],
)
def test_where_the_prompt_is(read, line, options, fields):
    assert read("x.jsonl", line, **options) == [fields]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "a"', "valid JSON. Expecting ',' delimiter at column 15"),
        (b"{", "all of them in an array"),
        (b"plain words", "--input-format text"),
        (b'{"question": "a"}', r"--prompt-key.*fields=\['question'\]"),
        (b'{"prompt": null}', "Received: prompt=None"),
        (b'{"prompt": ["a"]}', "a text, a list of token ids or a list of messages"),
        (b'{"prompt": [1]}', "all texts, or all ids"),
        (b'"\\ud83d"', "half a character"),
        (b"[" * 100_000, "too deep"),
        (b'"caf\xe9"', "Character 5 is not text in UTF-8"),
        (b'"a\0"', "Character 3 is not text"),
        (b" " * (size_limits.LINE + 1), "at most 4,194,304 characters"),
    ],
    ids=lambda x: x[:12],
)
def test_a_bad_line_is_named_by_its_number(read, line, message):
    with pytest.raises(ValueError, match=f"x.jsonl, line 3: .*{message}"):
        read("x.jsonl", b'"good"\r\n\r\n' + line + b'\n"good"\n')


def test_a_line_may_be_as_long_as_the_limit(read):
    line = "é" * size_limits.LINE
    assert read("x.txt", f"{line}\r\n") == [{"prompt": line}]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n \n", "no prompt in"), ("a\nb".encode("utf-16")[:-1], "line 2: .*not text")],
)
def test_an_empty_or_cut_file_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read("x.txt", content)
