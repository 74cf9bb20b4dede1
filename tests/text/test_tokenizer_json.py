"""A `tokenizer.json` gives the same ids on both APIs of the `tokenizers` library.

`LITERT_PYTHON` has the newest version, and the `hub` extra has one below 1.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests import ROOT
from tests.support import checkpoints

SCRIPT = """
import json, sys
from keras_samplers.text.hugging_face.fast_tokenizer import FastTokenizer
definition, texts = json.load(sys.stdin)
tokenizer = FastTokenizer(definition, {"pad_token": "a"}, [], "")
ids = tokenizer.encode(texts)
print(json.dumps([ids, tokenizer.decode(ids), tokenizer.encode_parts([1, "<s>", 2])]))
"""


@pytest.mark.hub
@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram"])
def test_each_version_of_the_library_gives_whole_texts_the_same_ids(kind):
    rng = np.random.default_rng(0)
    peer = checkpoints.tokenizer(kind)
    texts = [checkpoints.random_text(rng) for _ in range(50)]
    cutting = peer.from_str(peer.to_str())
    cutting.enable_truncation(3)
    cutting.enable_padding(length=40)
    done = subprocess.run(
        [os.environ.get("LITERT_PYTHON", sys.executable), "-c", SCRIPT],
        input=json.dumps([cutting.to_str(), texts]),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    ids, decoded, literal = json.loads(done.stdout)
    peer.add_special_tokens(["a"])
    assert ids == [peer.encode(text).ids for text in texts]
    assert decoded == peer.decode_batch(ids)
    assert (literal[0], literal[-1], literal.count(1)) == (1, 2, 1)
    assert "<s>" in peer.decode(literal)
