"""Where transcripts go: to standard output, or to a file for each recording."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from keras_samplers.cli.files import transcripts
from keras_samplers.cli.files.failures import writing
from keras_samplers.datatypes.transcript import Transcript


class StreamOutput:
    """Writes all transcripts to one stream, in UTF-8.

    With several recordings, each gets a line with its name, except in JSON.
    """

    def __init__(
        self, stdout: TextIO, audio_paths: Sequence[str], file_format: str
    ) -> None:
        self._stream = stdout.buffer
        self._format = file_format
        self._has_titles = len(audio_paths) > 1 and file_format != "json"

    def check(self, audio_path: str) -> None:
        """A stream takes any transcript."""

    def write(self, audio_path: str, transcript: Transcript) -> None:
        content = transcripts.render(transcript, self._format, audio_path).encode()
        if self._has_titles:
            content = b"==> %s <==\n%s" % (os.fsencode(audio_path), content)
        with writing("standard output"):
            self._stream.write(content)
            self._stream.flush()


class FolderOutput:
    """Writes the transcript of `talk.mp3` to a file such as `talk.srt` in a folder."""

    def __init__(
        self, folder: str, audio_paths: Sequence[str], file_format: str, overwrite: bool
    ) -> None:
        self._folder = Path(folder)
        self._format = file_format
        self._overwrite = overwrite
        self._check_names_differ(audio_paths)
        with writing(folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"Cannot write {folder}: Permission denied.")

    def check(self, audio_path: str) -> None:
        """Raises if the recording's transcript would replace a file unasked."""
        target = self._target(audio_path)
        if os.path.lexists(target) and not self._overwrite:
            raise FileExistsError(f"{target} exists. Pass `--overwrite` to replace it.")

    def write(self, audio_path: str, transcript: Transcript) -> None:
        """The file appears whole or not at all."""
        self.check(audio_path)
        target = self._target(audio_path)
        partial = self._folder / f".{os.getpid()}.partial"
        content = transcripts.render(transcript, self._format, audio_path).encode()
        with writing(str(target)):
            try:
                partial.write_bytes(content)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def _target(self, audio_path: str) -> Path:
        return self._folder / f"{Path(audio_path).stem}.{self._format}"

    def _check_names_differ(self, audio_paths: Sequence[str]) -> None:
        paths_by_name: dict[str, str] = {}
        for path in audio_paths:
            target = self._target(path)
            name = target.name.casefold()  # Many file systems ignore the case.
            if name in paths_by_name:
                raise ValueError(
                    f"Two transcripts would go to {target}. Rename a recording, or "
                    f"pass them in two runs. Received: {paths_by_name[name]} {path}"
                )
            paths_by_name[name] = path
