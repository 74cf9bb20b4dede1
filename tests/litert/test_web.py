"""The example page, in headless Chromium, with distilgpt2."""

import functools
import http.server
import json
import shutil
import subprocess
import threading

import jsonschema
import pytest

import keras_samplers as ks
from tests import ROOT
from tests.support import new_tokens
from tests.support.exports import assert_gives, export, inputs_for, setting_inputs
from tests.support.models import generator, pretrained

pytestmark = [pytest.mark.hub, pytest.mark.slow, pytest.mark.browser]

PAGE = ROOT / "docs/examples/web"
PROMPT = "<b>Ann</b> is <i>"
LENGTH = 40
SCHEMA = json.loads((PAGE / "schema.json").read_text())
# The new tokens, from one call of `generate` and from a stream.
BOTH_WAYS = """async ([ids, settings]) => {
    const { loadLiteRt } = await import("@litertjs/core");
    await loadLiteRt("node_modules/@litertjs/core/wasm/");
    const model = await (await import("./model.js")).Model.load("model.tflite");
    let last;
    for await (last of model.stream(ids, settings));
    return [(await model.generate(ids, settings)).added, last.added];
}"""


@pytest.fixture
def page(tmp_path):
    """A browser tab, and a local server for a copy of the example in `tmp_path`."""
    from playwright.sync_api import sync_playwright

    ignored = shutil.ignore_patterns("node_modules", "*.tflite")
    shutil.copytree(PAGE, tmp_path, dirs_exist_ok=True, ignore=ignored)
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund"], cwd=tmp_path, check=True
    )
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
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


@pytest.mark.turns(4)
def test_every_runtime_gives_the_tokens_of_decode(page, tmp_path):
    live = generator(pretrained(), ks.TopPSampler(0.9), jit_compile=False)
    constraint = ks.JsonSchema(SCHEMA)
    file = export(
        live,
        tmp_path,
        LENGTH,
        stop_token_ids="auto",
        target="web",
        runtime_settings=True,
        constraint=[constraint],
    )
    ids = live.tokenize(PROMPT)
    cooler_sampler = live.sampler.replace(temperature=0.5)
    call = {"max_length": LENGTH, "seed": 7, "sampler": cooler_sampler}
    expected = live.decode([ids], **call)

    # In Python.
    defaults = ks.load_litert(file.path).settings | {"constraint": -1}
    inputs = inputs_for([ids], LENGTH, [7])
    inputs |= setting_inputs([{"temperature": 0.5}], defaults)
    assert_gives(file.interpreter, inputs, expected)
    assert_gives(file.compiled_model, inputs, expected)

    # In JavaScript, without the page's own script: two models would not fit in memory.
    page.route("**/page.js", lambda route: route.abort())
    page.goto("/")
    both_ways = page.evaluate(BOTH_WAYS, [ids, {"temperature": 0.5, "seed": 7}])
    assert both_ways == new_tokens(expected, [ids])[0] * 2

    # Through the page's form.
    page.unroute("**/page.js")
    page.reload()

    def answer():
        page.click("button")
        page.wait_for_selector("button:enabled")
        return page.text_content("#answer")

    for name, value in {"prompt": PROMPT, "temperature": "0.5", "seed": "7"}.items():
        page.fill(f"[name={name}]", value)
    text = live.generate(PROMPT, strip_prompt=True, **call)
    assert answer() == text
    assert "<" in text
    assert page.locator("#answer *").count() == 0  # The text did not become HTML.
    page.check("[name=json]")
    json_text = live.generate(PROMPT, strip_prompt=True, constraint=constraint, **call)
    assert answer() == json_text
    jsonschema.validate(json.loads(page.text_content("#answer")), SCHEMA)
