"""The named subsets that `--subset` takes, as the beginnings of their tests' ids."""

SUBSETS = {
    # For the newest and the lowest versions of Keras and TensorFlow.
    "versions": (
        "tests/backend",
        "tests/decoding",
        "tests/logits",
        "tests/samplers",
        "tests/generation/test_generator.py",
        "tests/generation/test_training.py::test_the_loss_is_the_mean_over_real_tokens",
        "tests/models/test_lora.py::test_only_the_lora_trains_and_a_copy_goes_on_alike",
        "tests/models/encoder_decoder/test_models.py",
        "tests/litert/test_export.py::test_the_file_gives_what_decode_gives",
    ),
    # For JAX and PyTorch: what a user of either would notice.
    "backends": (
        "tests/backend",
        "tests/calls",
        "tests/decoding",
        "tests/logits",
        "tests/generation/test_continuous.py",
        "tests/generation/test_details.py",
        "tests/generation/test_generator.py",
        "tests/generation/test_prompt_cache.py::test_a_conversation_is_read_once",
        "tests/generation/test_settings_per_call.py",
        "tests/generation/test_training.py::test_a_loss_of_ones_own_is_reported_alike",
        "tests/generation/test_training.py::test_the_loss_is_the_mean_over_real_tokens",
        "tests/models/test_lora.py::test_only_the_lora_trains_and_a_copy_goes_on_alike",
        "tests/models/test_keras_hub.py::test_drop_in_greedy_equals_keras_hubs",
        "tests/models/test_keras_hub.py::test_drop_in_sampling_advances_its_seed",
        "tests/models/encoder_decoder/test_sources.py::test_a_bad_source_of_ids",
        "tests/models/encoder_decoder/test_styles.py::test_a_batch_gives_what_each_source_gives_alone",
        "tests/models/encoder_decoder/test_styles.py::test_beams_in_each_mode",
        "tests/models/encoder_decoder/test_training.py::test_a_generator_learns_captions_and_keeps_them",
        "tests/models/test_own_cache.py",
        "tests/models/test_own_models.py",
        "tests/models/transformer",
        "tests/speech/test_whisper.py::test_stream_score_and_evaluate_agree_with_transformers",
        "tests/text/chat/test_tool_calls.py::test_tool_choice",
        "tests/text/test_constrained.py",
        "tests/text/test_streaming.py",
    ),
}
