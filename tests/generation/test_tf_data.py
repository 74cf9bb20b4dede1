"""`Generator` with TensorFlow's datasets and text layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.models import (
    Letters,
    alphabet,
    generator,
    shared_generator,
    table_model,
)

from_rows = tf.data.Dataset.from_tensor_slices


@pytest.mark.parametrize(
    "batch", [lambda x: x, lambda x: x.batch(2)], ids=["flat", "batched"]
)
def test_datasets(batch):
    model = shared_generator(alphabet, tokenizer=Letters)
    assert model.generate(batch(from_rows(["a", "bc", "d"])), 3) == [
        "abc",
        "bcd",
        "def",
    ]
    ragged = tf.ragged.constant([[2], [3, 4], [5]])
    assert model.generate(batch(from_rows(ragged)), 2) == [[2, 3], [3, 4], [5, 6]]
    arrays = {"token_ids": [[2, 0]] * 3, "padding_mask": [[True, False]] * 3}
    assert (
        model.generate(batch(from_rows(arrays)))["token_ids"].tolist() == [[2, 3]] * 3
    )


def test_an_endless_dataset_is_refused():
    with pytest.raises(ValueError, match="must end"):
        shared_generator(alphabet).generate(from_rows([[2]]).repeat())


def test_text_vectorization_is_a_tokenizer_that_saves(tmp_path):
    words = keras.layers.TextVectorization(
        vocabulary=["one", "two", "three"], output_sequence_length=4
    )
    model = generator(table_model(30 * np.eye(5, k=1)), tokenizer=words)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.generate("One", max_new_tokens=2) == "One two three"
    with pytest.raises(ValueError, match="would be cut"):
        loaded.generate("one " * 5)
