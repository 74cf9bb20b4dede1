"""What an app sees of one int8 file, which the command `export` wrote."""

import contextlib
import io
import types

import numpy as np
import pytest

from keras_samplers import cli
from tests.support.exports import Export, inputs_for, stepwise
from tests.support.models import generator, table_model

VOCAB_SIZE = 2000
LENGTH = 8


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Exports a table of logits under greedy search.

    After an id below 15, the model predicts the next id. After any other, it predicts
    16, which is banned like all higher ids. The remaining ids are then tied, except
    that 3 has a bias of 0.001, beside one of -10,000 for the id 0.
    """
    table = np.zeros((VOCAB_SIZE, VOCAB_SIZE), "float32")
    table[range(15), range(1, 16)] = 30
    table[15:, 16] = 30
    folder = tmp_path_factory.mktemp("command")
    live = generator(table_model(table))
    live.save(folder / "model.keras")
    file = Export(live, folder / "model.tflite")

    words = ["export", str(file.path), "--model", str(folder / "model.keras")]
    words += ["--max-length", str(LENGTH), "--quantize", "int8"]
    words += ["--sampler", "greedy", "--logit-bias", "0=-1e4", "3=1e-3"]
    words += ["--banned-token-ids", ",".join(map(str, range(16, VOCAB_SIZE)))]
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = cli.main(words)
    assert status == 0, err.getvalue()
    return types.SimpleNamespace(file=file, out=out.getvalue(), err=err.getvalue())


@pytest.fixture(scope="module")
def signatures(command):
    return command.file.interpreter


def test_the_command_prints_its_progress_and_the_path(command):
    assert command.out == f"{command.file.path}\n"
    assert "[2/4, at " in command.err


def test_int8_takes_a_byte_for_each_weight(command):
    assert command.file.path.stat().st_size < 1.1 * VOCAB_SIZE**2


def test_int8_keeps_bans_and_bias_exact(signatures):
    outputs = signatures["generate"](**inputs_for([[14]], LENGTH, [0]))
    assert outputs["token_ids"].tolist() == [[[14, 15, 3, 4, 5, 6, 7, 8]]]


def test_each_step_shows_one_more_token(signatures):
    steps = stepwise(signatures, inputs_for([[2, 3]], LENGTH, [0]))
    assert [step["lengths"].item() for step in steps] == [2, 3, 4, 5, 6, 7, 8]
    assert steps[2]["token_ids"][0, 0].tolist() == [2, 3, 4, 5, 0, 0, 0, 0]
    assert [step["finish_reasons"].item() for step in steps] == [0] * 6 + [2]


def test_a_row_that_is_no_prompt_gets_no_tokens(signatures):
    ids = np.full((6, LENGTH), -1, "int32")
    ids[:, 0] = [2, 2, 2, 5, VOCAB_SIZE, -3]
    ids[3] = 5
    lengths = np.int32([1, 0, -2, 99, 1, 1])
    outputs = signatures["generate"](
        token_ids=ids, prompt_lengths=lengths, seed=lengths
    )
    assert outputs["token_ids"][0, 0, :7].tolist() == list(range(2, 9))
    np.testing.assert_array_equal(outputs["token_ids"][1:, 0], ids[1:])
    assert outputs["lengths"][:, 0].tolist() == [8, 0, 0, 8, 1, 1]
    assert outputs["finish_reasons"][:, 0].tolist() == [2, 3, 3, 2, 3, 3]
