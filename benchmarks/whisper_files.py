"""The size of Whisper's exported files, and their word errors against float32.

python -m benchmarks.whisper_files [--model hf://openai/whisper-base]
"""

import argparse
import re
import tempfile
from pathlib import Path

import jiwer

import keras_samplers as ks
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
    texts = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "whisper.tflite")
        for quantize in (None, "int8", "int4"):
            model.export(path, "litert", max_length=448, quantize=quantize)
            texts[quantize] = transcripts(path)
            print(
                f"| {quantize or 'float32'} | {path.stat().st_size / 1e6:.0f} "
                f"| {errors(texts[None], texts[quantize])} "
                f"| {errors(spoken, texts[quantize])} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
