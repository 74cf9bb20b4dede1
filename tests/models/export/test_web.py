"""The example page, in headless Chromium, with distilgpt2."""

import functools
import http.server
import json
import shutil
import subprocess
import threading

import jsonschema
import numpy as np
import pytest

import keras_samplers as ks
from tests import ROOT
from tests.support import new_tokens
from tests.support.exports import (
    assert_same,
    compiled,
    inputs_for,
    interpreted,
    stepwise,
)
from tests.support.models import generator, pretrained

pytestmark = [pytest.mark.hub, pytest.mark.slow, pytest.mark.browser]

PAGE, PROMPT, LENGTH = ROOT / "docs/examples/web", "<b>Ann</b> is <i>", 40
SCHEMA = json.loads((PAGE / "schema.json").read_text())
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


def test_every_runtime_gives_the_tokens_of_decode(page, tmp_path):
    made = generator(pretrained(), ks.TopPSampler(0.9), jit_compile=False)
    path, rule = tmp_path / "model.tflite", ks.JsonSchema(SCHEMA)
    options = {"target": "web", "runtime_settings": True, "constraint": [rule]}
    made.export(path, "litert", max_length=LENGTH, **options)
    ids, cooler = made.tokenize(PROMPT), made.sampler.replace(temperature=0.5)
    call = {"max_length": LENGTH, "seed": 7, "sampler": cooler}
    expected = made.decode([ids], **call)

    settings = ks.load_litert(path).settings | {"temperature": 0.5, "constraint": -1}
    inputs = inputs_for([ids], LENGTH, [7]) | {
        k: np.array([x], f"{type(x).__name__}32") for k, x in settings.items()
    }
    for file in (interpreted(path), compiled(path)):
        assert_same(file["generate"](**inputs), expected)
        assert_same(stepwise(file, inputs)[-1], expected)

    page.route("**/page.js", lambda route: route.abort())  # Two would not fit.
    page.goto("/")
    found = page.evaluate(BOTH_WAYS, [ids, {"temperature": 0.5, "seed": 7}])
    assert found == new_tokens(expected, [ids])[0] * 2
    page.unroute("**/page.js")
    page.reload()

    def answer():
        page.click("button")
        page.wait_for_selector("button:enabled")
        return page.text_content("#answer")

    for name, value in {"prompt": PROMPT, "temperature": "0.5", "seed": "7"}.items():
        page.fill(f"[name={name}]", value)
    text = made.generate(PROMPT, strip_prompt=True, **call)
    assert answer() == text
    assert "<" in text
    assert page.locator("#answer *").count() == 0
    page.check("[name=json]")
    assert answer() == made.generate(PROMPT, strip_prompt=True, constraint=rule, **call)
    jsonschema.validate(json.loads(page.text_content("#answer")), SCHEMA)
