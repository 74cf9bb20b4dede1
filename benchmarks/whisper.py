"""Whisper beside Transformers and CTranslate2, and how its cost grows with the audio.

python -m benchmarks.whisper           # From samples to text, for 12 s of speech.
python -m benchmarks.whisper --long    # Time and memory for 6 and for 60 minutes.

The speech is made by espeak-ng.
"""

import argparse
import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import memory
from benchmarks.timing import print_setup, print_table, take_turns

RATE = 16_000
BEAMS = {"greedy": 1, "5 beams": 5}
MAX_LENGTH = 448  # Whisper's context.
# Takes samples and the number of beams. Returns the text with its timestamp tokens.
Transcribe = Callable[[np.ndarray, int], str]
_transcribers: dict[str, Transcribe] = {}  # In a worker: its side, once it is loaded.


def speech(name: str) -> np.ndarray:
    from tests.support.speech import samples

    return samples(name)


def in_new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def with_timestamps(transcript) -> str:
    """A `Transcript`, as the peers' tokenizer spells the tokens behind it."""
    return "".join(
        f"<|{segment.start:.2f}|>{segment.text.strip()}<|{segment.end:.2f}|>"
        for segment in transcript.segments
    )


def decode_tokens(tokenizer, token_ids: list[int]) -> str:
    text = tokenizer.decode(
        token_ids, skip_special_tokens=True, decode_with_timestamps=True
    )
    return text.replace("|> ", "|>")


def our_sampler(num_beams: int):
    import keras_samplers as ks

    return ks.BeamSampler(num_beams) if num_beams > 1 else ks.GreedySampler()


def ours(name: str, folder: Path) -> Transcribe:
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{name}")

    def transcribe(samples: np.ndarray, num_beams: int) -> str:
        sampler = our_sampler(num_beams)
        return with_timestamps(
            model.transcribe(samples, language="en", sampler=sampler)
        )

    return transcribe


def export(name: str, folder: Path, quantize: str | None) -> None:
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{name}")
    for num_beams in BEAMS.values():
        model.compile(sampler=our_sampler(num_beams))
        path = folder / f"{quantize}-{num_beams}.tflite"
        model.export(
            path, "litert", max_length=MAX_LENGTH, quantize=quantize, verbose=False
        )


def our_file(name: str, folder: Path, quantize: str | None) -> Transcribe:
    import keras_samplers as ks

    files = {
        num_beams: ks.load_litert(folder / f"{quantize}-{num_beams}.tflite")
        for num_beams in BEAMS.values()
    }
    return lambda samples, num_beams: with_timestamps(
        files[num_beams].transcribe(samples, language="en")
    )


def transformers(name: str, folder: Path) -> Transcribe:
    import torch
    from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor, logging

    logging.set_verbosity_error()
    torch.set_num_threads(os.cpu_count())
    model = AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype="float32")
    processor = AutoProcessor.from_pretrained(name)

    def transcribe(samples: np.ndarray, num_beams: int) -> str:
        inputs = processor(
            samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True
        )
        token_ids = model.generate(
            **inputs, language="en", num_beams=num_beams, return_timestamps=True
        )
        return decode_tokens(processor.tokenizer, token_ids[0].tolist())

    return transcribe


def ctranslate2(name: str, folder: Path, dtype: str) -> Transcribe:
    import ctranslate2
    from transformers import AutoProcessor, logging

    logging.set_verbosity_error()
    processor = AutoProcessor.from_pretrained(name)
    converted = str(folder / f"ctranslate2-{dtype}")
    converter = ctranslate2.converters.TransformersConverter(name)
    converter.convert(converted, quantization=dtype)
    model = ctranslate2.models.Whisper(
        converted, compute_type=dtype, intra_threads=os.cpu_count()
    )
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>"]

    def transcribe(samples: np.ndarray, num_beams: int) -> str:
        inputs = processor(samples, sampling_rate=RATE, return_tensors="np")
        features = ctranslate2.StorageView.from_array(inputs.input_features)
        (result,) = model.generate(features, [prompt], beam_size=num_beams)
        return decode_tokens(processor.tokenizer, result.sequences_ids[0])

    return transcribe


SIDES = {
    "keras_samplers": ours,
    "Transformers": transformers,
    "CTranslate2": functools.partial(ctranslate2, dtype="float32"),
    "our int8 file": functools.partial(our_file, quantize="int8"),
    "CTranslate2 int8": functools.partial(ctranslate2, dtype="int8"),
}
# The side of ours that each side's time is divided by.
BASELINES = {
    side: "our int8 file" if "int8" in side else "keras_samplers" for side in SIDES
}


def _transcribe(
    side: str, name: str, folder: Path, samples: np.ndarray, num_beams: int
) -> str:
    if side not in _transcribers:
        _transcribers[side] = SIDES[side](name, folder)
    return _transcribers[side](samples, num_beams)


def compare(name: str, sides: list[str], rounds: int, folder: Path) -> None:
    """Each side has a process of its own, with a thread for each core."""
    if "our int8 file" in sides:
        with in_new_process() as pool:
            pool.submit(export, name, folder, "int8").result()
    samples = speech("medium")
    pools = {side: in_new_process() for side in sides}

    def run(side: str, num_beams: int) -> str:
        arguments = side, name, folder, samples, num_beams
        return pools[side].submit(_transcribe, *arguments).result()

    table = {side: [side] for side in sides}
    for num_beams in BEAMS.values():
        texts = {side: run(side, num_beams) for side in sides}
        assert texts["keras_samplers"] == texts["Transformers"], texts
        rivals = {side: functools.partial(run, side, num_beams) for side in sides}
        times = take_turns(rivals, rounds, turn_seconds=0)
        for side, seconds in times.items():
            over_ours = seconds / times[BASELINES[side]]
            is_same = texts[side] == texts["Transformers"]
            note = "" if is_same else " (other tokens)"
            table[side].append(f"{seconds:.2f}, {over_ours:.2f}{note}")
    title = f"Seconds for {len(samples) / RATE:.0f} s of speech, and time over ours"
    print_table([title, *BEAMS], table.values())
    for pool in pools.values():
        pool.shutdown()


def _cost(model_name: str, path: Path, warm_up: np.ndarray) -> tuple[float, int, int]:
    """The seconds and the peak memory to transcribe a file, and its number of words."""
    import keras_samplers as ks

    if model_name.endswith(".tflite"):
        model = ks.load_litert(model_name)
    else:
        model = ks.Generator.from_preset(f"hf://{model_name}")
    model.transcribe(warm_up, language="en")
    memory.reset_peak()
    start = time.perf_counter()
    transcript = model.transcribe(path, language="en")
    return time.perf_counter() - start, memory.peak(), len(transcript.text.split())


def scaling(name: str, minutes: float, folder: Path) -> None:
    """Transcribes 48 kHz stereo files of two lengths, each in a fresh process."""
    import soundfile

    from tests.support.speech import samples

    story = np.stack([samples("long", 48_000)] * 2, axis=1)
    rows = []
    times = []
    for length in (minutes / 10, minutes):
        path = folder / "long.wav"
        num_frames = round(length * 60 * 48_000)
        with soundfile.SoundFile(path, "w", 48_000, 2) as file:
            for start in range(0, num_frames, len(story)):
                file.write(story[: num_frames - start])
        with in_new_process() as pool:
            seconds, peak, words = pool.submit(
                _cost, name, path, speech("long")
            ).result()
        times.append(seconds)
        sample_bytes = length * 60 * RATE * 4
        megabytes = (round(x / 1e6) for x in (peak, sample_bytes, peak - sample_bytes))
        ratio = seconds / times[0]
        rows.append([f"{length:g}", words, f"{seconds:.1f}, {ratio:.1f}", *megabytes])
    header = ["Minutes", "Words", "Seconds, and over the first"]
    print_table([*header, "Peak MB", "of which samples", "the rest"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="openai/whisper-tiny", help="with --long, also a .tflite")
    add("--rounds", type=int, default=5)
    add("--no-int8", action="store_true", help="saves the time of two exports")
    add("--long", type=float, nargs="?", const=60, metavar="MINUTES")
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "ai-edge-litert", "transformers", "ctranslate2")
    with tempfile.TemporaryDirectory() as folder:
        if args.long:
            scaling(args.model, args.long, Path(folder))
        else:
            sides = [x for x in SIDES if not (args.no_int8 and "int8" in x)]
            compare(args.model, sides, args.rounds, Path(folder))


if __name__ == "__main__":
    main()
