"""The size of Whisper's exported files, and their word errors against float32.

python -m benchmarks.whisper_files [--model hf://openai/whisper-base]
"""

import argparse
import re
import tempfile
from pathlib import Path

import jiwer

import keras_samplers as ks
from benchmarks.text import PROSE
from tests.support import speech

RECORDINGS = ("short", "medium", "long")


def words(text):
    """The text in lower case, without punctuation."""
    return " ".join(re.findall(r"[\w']+", text.lower()))


def transcripts(path):
    file = ks.load_litert(path)
    return [words(file.transcribe(speech.samples(name)).text) for name in RECORDINGS]


def errors(references, texts):
    counts = jiwer.process_words(references, texts)
    wrong = counts.substitutions + counts.deletions + counts.insertions
    return f"{wrong} of {sum(map(len, counts.references))} ({counts.wer:.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hf://openai/whisper-tiny")
    model = ks.Generator.from_preset(parser.parse_args().model)
    spoken = [words(speech.RECORDINGS[name][0]) for name in RECORDINGS]
    print("| Weights | MB | Word errors against float32 | against the spoken text |")
    print("| --- | --- | --- | --- |")
    other_speech = [speech.speak(x)[: 30 * 16_000] for x in PROSE.split("\n\n")]
    kinds = {
        "float32": {},
        "int8": {"quantize": "int8"},
        "int4, calibrated": {"quantize": "int4", "calibration": other_speech},
        "int4": {"quantize": "int4"},
    }
    texts = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "whisper.tflite")
        for name, options in kinds.items():
            model.export(path, "litert", max_length=448, **options)
            texts[name] = transcripts(path)
            print(
                f"| {name} | {path.stat().st_size / 1e6:.0f} "
                f"| {errors(texts['float32'], texts[name])} "
                f"| {errors(spoken, texts[name])} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
