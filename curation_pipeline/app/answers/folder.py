"""Reads the files in the folder of answers, and locks them for a change. Threads and running apps may share it.

An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes.
"""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from curation_pipeline.app.answers.history import UndoHistory
from curation_pipeline.app.answers.lines import (
    AnswerFileContents,
    Line,
    describe_problem,
    format_of,
    json_object,
    parse_file,
)
from curation_pipeline.core.config.answers import ANSWERS_FORMAT, AnswerFile, answer_files
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import stamp_with_inode
from curation_pipeline.core.store.journal import (
    LOCK_FILE,
    finish_change,
    has_unfinished_change,
    sync_folder,
    write_together,
)
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.store.records import encode_record, refuse_newer_format
from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.words import SETTINGS_FILE


class AnswerFolder:
    """The folder in which the app keeps answers, picks, review decisions and settings.

    Attributes:
        path: Where it is. It is made by the first change.
        history: The changes that have been made to it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.history = UndoHistory(path)
        # Only writers wait for the first. A reader may be within a `cached_property`, which in Python 3.11 holds a
        # lock of its own for all instances, and a writer may need that one.
        self._writing_lock = threading.RLock()
        self._parsing_lock = threading.Lock()
        self._contents_by_name: dict[str, AnswerFileContents] = {}

    def files(self) -> list[AnswerFile]:
        """Returns the aspect and way of each file of answers, with those of the oldest aspect first."""
        if has_unfinished_change(self.path):
            self._finish_abandoned_change()
        return answer_files(self.path)

    def locate(self, aspect: str, way: str) -> AnswerFile:
        """Returns the file that has the answers for an aspect in one way, or that is to have them."""
        usual = AnswerFile(aspect, way)
        if usual.name == f"{aspect}.{way}.jsonl":
            return usual
        return next((file for file in self.files() if (file.aspect, file.way) == (aspect, way)), usual)

    def read(self, file: AnswerFile) -> AnswerFileContents:
        """Returns a file's answers, or none if it does not exist. It is parsed again only if it has changed."""
        path = self.path / self.locate(file.aspect, file.way).name
        with self._parsing_lock:
            earlier = self._contents_by_name.get(path.name, AnswerFileContents())
            try:
                stamp = stamp_with_inode(path.stat())
                if stamp == earlier.stamp:
                    return earlier
                if path.name not in os.listdir(self.path):  # a disk that ignores case has found another aspect's file
                    return AnswerFileContents()
                contents = parse_file(path, file.way, _read_text(path), stamp, earlier)
            except (FileNotFoundError, NotADirectoryError):
                return AnswerFileContents()
            self._contents_by_name[path.name] = contents
            return contents

    def write(
        self, lines_by_file: Mapping[AnswerFile, Sequence[Line]], other_files: Mapping[str, bytes | None]
    ) -> None:
        """Replaces files of answers and other files, all or none. The caller holds the lock.

        A file of answers with no line left is deleted, since the pipeline takes an empty one for a failed export. So is
        another file whose content is None.
        """
        contents = dict(other_files)
        for file, lines in lines_by_file.items():
            contents[file.name] = "".join([f"{line.text}\n" for line in lines]).encode() or None
        write_together(self.path, contents)
        for file, lines in lines_by_file.items():
            self._contents_by_name.pop(file.name, None)
            if lines:
                problems = [describe_problem(file.name, at, line) for at, line in enumerate(lines, 1) if line.problem]
                stamp = stamp_with_inode((self.path / file.name).stat())
                self._contents_by_name[file.name] = AnswerFileContents(stamp, lines, problems)

    def settings(self, aspect: str) -> dict[str, Any]:
        """Returns what the user has typed for an aspect: words under `like` and `dislike`, and `classes`."""
        defaults = {"like": "", "dislike": "", "classes": []}
        return defaults | self.settings_by_aspect().get(aspect, {})

    def settings_by_aspect(self) -> dict[str, dict[str, Any]]:
        """Returns the settings of each aspect that has any."""
        return self.read_document(SETTINGS_FILE, ANSWERS_FORMAT).get("aspects", {})

    def read_document(self, name: str, newest_format: int) -> dict[str, Any]:
        """Returns one of the folder's JSON files, such as its settings, or an empty dict if there is none.

        One that is damaged, or of a format after `newest_format`, is an error, so that it is never written over.
        """
        path = self.path / name
        if not path.exists():
            return {}
        document = json_object(_read_text(path))
        if not document:
            raise StoreError(f"{path} is not a valid JSON object. Correct it, or move it away.")
        refuse_newer_format(path, format_of(document), newest_format)
        document.pop("format_version", None)
        return document

    @contextmanager
    def editing_document(self, name: str, format_version: int) -> Iterator[dict[str, Any]]:
        """Yields one of the folder's JSON files as a dict to change, under the lock, and then writes it back."""
        with self.locked():
            document = self.read_document(name, format_version)
            yield document
            write_atomically(self.path / name, encode_record(document, format_version))
            sync_folder(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the files against other threads and other running apps, and finishes a change that a crash cut off."""
        with self._writing_lock, hold_lock(self.path / LOCK_FILE, str(self.path)):
            finish_change(self.path)
            yield

    def _finish_abandoned_change(self) -> None:
        """Finishes a change that a crash cut off, unless another thread is writing or the folder is read-only."""
        if not self._writing_lock.acquire(blocking=False):
            return
        try:
            with suppress(StoreError), self.locked():
                pass
        finally:
            self._writing_lock.release()


def _read_text(path: Path) -> str:
    """Returns a file's text in whatever encoding an editor may have saved it."""
    return decode_text(path.read_bytes(), str(path)).text
