"""Files for the web under all three runtimes, and the example pages in Chromium."""

import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import types

import jsonschema
import keras
import numpy as np
import pytest
import soundfile

import keras_samplers as ks
from tests import ROOT
from tests.support import checkpoints, new_tokens, speech
from tests.support.exports import (
    assert_gives_texts,
    export,
    inputs_for,
    passes_self_test,
    setting_inputs,
)
from tests.support.models import generator, random_model

pytestmark = [pytest.mark.hub, pytest.mark.slow, pytest.mark.browser]

EXAMPLES = ROOT / "docs/examples"
LENGTH = 256
SCHEMA = json.loads((EXAMPLES / "web/schema.json").read_text())
QUESTION = "<b>the</b> fox <|im_end|> <s>?"
# For each call, the answer of `generate`, and that of each step of a stream.
RUN_IN_THE_BROWSER = """
import { loadLiteRt } from "@litertjs/core";
import { ChatPrompts } from "./chat_prompts.js";
import { Model } from "./model.js";
const loading = loadLiteRt("node_modules/@litertjs/core/wasm/")
  .then(() => Model.load("chat.tflite"));
window.encode = (messages) => loading
  .then((model) => new ChatPrompts(model.manifest).encode(messages))
  .catch(String);
window.run = async ([ids, values]) => {
  const model = await loading;
  const answer = await model.generate(ids, values);
  return [answer, await Array.fromAsync(model.stream(ids, values))];
};
"""
STOP_AT_THE_FIRST_TEXT = """new MutationObserver(() => {
  const hasText = document.querySelector(".assistant").textContent;
  if (hasText) document.querySelector("#stop").click();
}).observe(document.querySelector("#log"), { childList: true, subtree: true })"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A copy of the example, built as the manual says, with one more script."""
    folder = tmp_path_factory.mktemp("site")
    ignored = shutil.ignore_patterns("node_modules", "dist", "*.tflite")
    shutil.copytree(EXAMPLES / "web", folder, dirs_exist_ok=True, ignore=ignored)
    (folder / "bare.js").write_text(RUN_IN_THE_BROWSER)
    (folder / "bare.html").write_text('<body><script src="dist/bare.js"></script>')
    for command in ("install --no-audit --no-fund", "run build -- bare.js"):
        subprocess.run(["npm", *command.split()], cwd=folder, check=True)
    return folder


@pytest.fixture
def page(site):
    """A browser tab, and a local server for the `site`."""
    from playwright.sync_api import sync_playwright

    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server,
        sync_playwright() as driver,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=f"http://127.0.0.1:{server.server_port}")
        page.set_default_timeout(120_000)
        yield page
        browser.close()
        server.shutdown()


@pytest.fixture(scope="module")
def web_file(tmp_path_factory):
    """A function that exports a random model, with a tokenizer of a given kind."""

    @functools.cache
    def export_once(kind):
        folder = tmp_path_factory.mktemp(kind)
        options = {"target": "web", "text_output": True, "runtime_settings": True}
        if kind == "words":
            words = ["the", "fox", "café", "鯨", "<b>", *"abcdefghi"]
            tokenizer = keras.layers.TextVectorization(vocabulary=words)
            live = generator(random_model(), "random", tokenizer, run_eagerly=True)
        else:
            live = ks.Generator.from_preset(checkpoints.write_llama(folder, kind))
            live.compile(sampler="random", run_eagerly=True)
            options |= {"prompt_cache": True, "constraint": [ks.JsonSchema(SCHEMA)]}
        return export(live, folder, LENGTH, stop_token_ids="auto", **options)

    return export_once


def status_when_idle(page):
    page.wait_for_selector("#status:not(:text('…'))")
    return page.text_content("#status")


@pytest.mark.turns(4)
@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram", "words"])
def test_every_runtime_gives_the_tokens_and_texts_of_generate(
    kind, web_file, site, page
):
    file = web_file(kind)
    live = file.generator
    shutil.copy(file.path, site / "chat.tflite")
    page.goto("/bare.html")
    assert passes_self_test(file, file.compiled_model)
    prompts = ["the fox", "a"]
    chat = [{"role": "user", "content": QUESTION}]
    if kind != "words":
        prompts.append(chat)
    if kind == "pieces":
        assert "no byte fallback" in page.evaluate("encode", chat)
    elif kind != "words":
        assert page.evaluate("encode", chat) == live.tokenize(chat)

    defaults = file.loaded.settings | ({"constraint": -1} if live.chat_template else {})
    settings = {"temperature": 2.0, "max_new_tokens": 24}
    for seed, prompt in enumerate(prompts * 4):
        ids = live.tokenize(prompt)
        call = {"max_new_tokens": 24, "seed": [seed]}
        call["sampler"] = ks.RandomSampler(temperature=2.0)
        expected = new_tokens(live.decode([ids], **call), [ids])
        (text,) = live.generate([prompt], strip_prompt=True, **call)

        inputs = inputs_for([ids], LENGTH, [seed]) | setting_inputs(
            [settings], defaults
        )
        for signatures in (file.interpreter, file.compiled_model):
            outputs = signatures["generate"](**inputs)
            assert new_tokens(types.SimpleNamespace(**outputs), [ids]) == expected
            assert_gives_texts(signatures, inputs, [text])
        answer, steps = page.evaluate("run", [ids, settings | {"seed": seed}])
        assert [[answer["ids"]]] == [[steps[-1]["ids"]]] == expected
        assert answer["text"] == steps[-1]["text"] == text
        assert all(text.startswith(step["text"]) for step in steps)


@pytest.mark.turns(4)
def test_the_chat_page(web_file, site, page):
    file = web_file("bytes")
    shutil.copy(file.path, site / "chat.tflite")
    page.goto("/")
    assert status_when_idle(page) == "Ready."
    assert len(page.workers) == 1
    page.fill("[name=temperature]", "0")
    messages = []

    def send(content):
        page.fill("[name=message]", content)
        page.click("#send")
        return status_when_idle(page)

    def assert_replies(content, **options):
        status = send(content)
        messages.append({"role": "user", "content": content})
        reply = file.loaded.generate(messages, LENGTH, temperature=0, **options)
        messages.append({"role": "assistant", "content": reply})
        shown = page.locator("#log p").all_text_contents()
        assert shown == [message["content"] for message in messages]
        return status

    first = [{"role": "user", "content": QUESTION}]
    free_reply = file.loaded.generate(first, max_new_tokens=30, temperature=0)
    ending = re.search("[!-~]{2}", free_reply[1:])[0]
    page.fill("[name=ending]", ending)
    assert assert_replies(QUESTION, stop_strings=[ending]) == "Done."
    assert page.locator("#log p *").count() == 0  # No text has become HTML.
    page.check("[name=json]")
    assert "tokens came from the cache" in assert_replies("a", constraint=0)
    jsonschema.validate(json.loads(messages[-1]["content"]), SCHEMA)

    assert f"Error: A prompt must have 1 to {LENGTH - 1} tokens" in send("?" * LENGTH)
    assert page.locator("#log p").count() == len(messages)

    page.click("text=New chat")
    page.fill("[name=temperature]", "0")
    page.evaluate(STOP_AT_THE_FIRST_TEXT)
    assert send(QUESTION).startswith("Stopped.")
    partial = page.text_content(".assistant")
    assert 0 < len(partial) < len(free_reply)
    assert free_reply.startswith(partial)

    # A runtime that gives other numbers than the export saw is refused.
    content = file.path.read_bytes().replace(b'"scores": [-', b'"scores": [9')
    (site / "chat.tflite").write_bytes(content)
    page.reload()
    assert "wrong numbers" in status_when_idle(page)


@pytest.mark.turns(4)
def test_whisper_needs_only_litert_in_python_and_in_the_page(site, page, tmp_path):
    live = ks.Generator.from_preset("hf://openai/whisper-tiny")
    options = {"quantize": "int8", "target": "web", "text_output": True}
    options["runtime_settings"] = True
    file = export(live, tmp_path, 128, stop_token_ids="auto", **options)
    wav = speech.write(tmp_path / "clear.wav", "clear", subtype="PCM_16")
    script = (
        "import runpy, sys; sys.argv = sys.argv[1:];"
        "absent = ['tensorflow', 'keras', 'keras_samplers', 'tokenizers'];"
        "sys.modules.update(dict.fromkeys(absent));"
        "runpy.run_path(sys.argv[0])"
    )
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    command = [python, "-c", script, EXAMPLES / "transcribe_wav.py", file.path, wav]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert words_in(process.stdout) == words_in(speech.CLEAR)

    shutil.copy(file.path, site / "whisper.tflite")
    page.goto("/transcribe.html")
    assert status_when_idle(page) == "Ready."

    def transcribe(path):
        page.set_input_files("[name=recording]", path)
        page.click("#send")
        return status_when_idle(page), words_in(page.text_content("#transcript"))

    # In stereo at 44.1 kHz, and long enough for two windows.
    once = speech.samples("clear", 44_100)
    twice = np.concatenate([once, np.zeros(26 * 44_100), once])
    soundfile.write(tmp_path / "twice.flac", np.stack([twice, twice], 1), 44_100)
    assert transcribe(tmp_path / "twice.flac") == ("Done.", words_in(speech.CLEAR) * 2)
    assert transcribe(EXAMPLES / "transcribe_wav.py")[0].startswith("Error: ")


def words_in(text):
    return re.findall(r"\w+", text.lower())
