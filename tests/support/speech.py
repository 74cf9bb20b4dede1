"""Speech for tests and benchmarks, spoken by espeak-ng."""

import functools
import io
import shutil
import subprocess

import pytest
import soundfile
import soxr

SAMPLING_RATE = 16_000

SHORT = "Good morning. The train to the city leaves at seven, and we are late."
MEDIUM = (
    "My brother opened a small shop near the river last year. He sells books, maps "
    "and old pictures. On Sunday many people come to visit, and they often stay for "
    "a cup of tea."
)
LONG = (
    "We left the house early in the morning, before the sun was up. The road to the "
    "mountains was empty, and the children were sleeping in the back of the car. "
    "After two hours we stopped in a little village to buy bread and cheese. An old "
    "woman told us that the weather would change in the afternoon. We did not believe "
    "her, because the sky was completely blue. The path started behind the church and "
    "went up through a dark forest. Everyone was happy, and we talked about our plans "
    "for the summer. At the top we could see three lakes and a long white bridge. "
    "Then the wind became very strong, and it began to rain. We ran down as fast as we "
    "could, and found a restaurant with a big fire. The owner gave us hot soup and dry "
    "towels. His daughter played the piano while we waited for the storm to pass. It "
    "was nearly midnight when we finally arrived at home. Next time we will listen to "
    "the people who live there, and we will certainly take an umbrella. My sister has "
    "already written a letter to the old woman, to thank her for the good advice and "
    "to say that she was right."
)
GERMAN = "Guten Morgen. Wir fahren heute mit dem Zug nach Berlin und besuchen Freunde."
# Even whisper-tiny is sure of each word, so a lossy format does not change one.
CLEAR = "Good morning. Thank you very much for your help, and welcome to our house."

# Each recording's text and voice. They last about 5 s, 12 s, 65 s, 6 s and 5 s.
RECORDINGS = {
    "short": (SHORT, "en-us"),
    "medium": (MEDIUM, "en-us"),
    "long": (LONG, "en-us"),
    "german": (GERMAN, "de"),
    "clear": (CLEAR, "en-us"),
}


@functools.cache
def samples(name="short", sampling_rate=SAMPLING_RATE):
    """One of `RECORDINGS`, as float32 mono samples that all callers share."""
    return speak(*RECORDINGS[name], sampling_rate)


def speak(text, voice="en-us", sampling_rate=SAMPLING_RATE):
    """Float32 mono samples. It skips the test where espeak-ng is not installed."""
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    command = ["espeak-ng", "-v", voice, "-s", "155", "--stdout", text]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    spoken, spoken_rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    # Quieter, so that resampling does not overshoot the range of integer formats.
    return soxr.resample(0.8 * spoken, spoken_rate, sampling_rate)


def write(path, name="short", sampling_rate=SAMPLING_RATE, **options):
    """Writes a recording in the format that the suffix names, and returns `path`."""
    soundfile.write(path, samples(name, sampling_rate), sampling_rate, **options)
    return path
