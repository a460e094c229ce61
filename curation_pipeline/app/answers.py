"""The app's answers on disk: a JSON Lines file for each aspect and way of labelling, such as `reward.stars.jsonl`.

An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes. A change
replaces its file whole, under a lock, so that neither a reader nor a crash ever meets half a line.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from curation_pipeline.core.config.answers import ANSWERS_FORMAT, LABELLING_WAYS, AnswerFile, answer_files
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.store.records import encode_record, refuse_newer_format
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import Rejected, StoreError
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.curation_ui import ROLES_BY_KIND
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Label, ReadContext
from curation_pipeline.feedback.readers.base import numbered_lines
from curation_pipeline.feedback.taken_back import record_taken_back

SETTINGS_FILE = "settings.json"  # each aspect's classes, and the words for what the user likes and dislikes


class Answer(NamedTuple):
    """One rater's answer to one question.

    Attributes:
        id: Made up by the page, so that the answer can be sent again or taken back.
        rater: The name that was typed in.
        images: The ids of the images, in the order in which they were shown.
        label: The answer, as text and as numbers.
    """

    id: str
    rater: str | None
    images: tuple[str, ...]
    label: Label

    @property
    def as_seen(self) -> tuple[tuple[str, ...], str | None, str | None]:
        """The images, the rater and the label's text. A review decision records these, and is matched by them."""
        return self.images, self.rater, self.label.text


class AnswerFileContents(NamedTuple):
    """One file of answers, as it was read.

    Attributes:
        stamp: The file's size and times as a text, which changes whenever the file does. Empty if there is no file.
        text: The whole file.
        answers: Those of its lines that can be used.
        problems: A sentence on each line that cannot be used, as after an edit by hand. Such lines stay in the file.
    """

    stamp: str
    text: str
    answers: list[Answer]
    problems: list[str]


def timestamp_now() -> str:
    """Returns the time in UTC as JavaScript writes it, so that it sorts together with times from the report's page."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_answer(way: str, record: dict[str, Any]) -> Answer:
    """Parses one line's JSON object as the pipeline will, and raises Rejected where the pipeline would reject it."""
    feedback_entry = AnswerFile("-", way).entry("")  # the aspect and the folder play no part in parsing
    kind = KINDS[LABELLING_WAYS[way]["kind"]].for_source(feedback_entry)
    cells = Cells(record)
    images = tuple(map(str, kind.images(cells)))
    if not _are_image_ids(images):
        raise Rejected("an image is not named by its id")
    return Answer(str(record.get("id")), cells.optional_text("rater"), images, kind.label(cells, ReadContext("")))


class AnswerFolder:
    """The folder in which the app keeps answers, review decisions and settings. Threads and apps may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread_lock = threading.RLock()
        self._cached_contents: dict[AnswerFile, AnswerFileContents] = {}

    def files(self) -> list[AnswerFile]:
        """Returns the aspect and way of each file of answers, with those of the oldest aspect first."""
        return answer_files(self.path)

    def read(self, file: AnswerFile) -> AnswerFileContents:
        """Returns a file's answers, or none if it does not exist. It is parsed again only if it has changed."""
        with self._thread_lock:
            path = self.path / file.name
            if not path.exists():
                return AnswerFileContents("", "", [], [])
            stamp = file_stamp(path.stat())
            if file not in self._cached_contents or self._cached_contents[file].stamp != stamp:
                self._cached_contents[file] = _parse_file(path, file.way, stamp)
            return self._cached_contents[file]

    def add(self, file: AnswerFile, id: str, rater: str, images: list[str], answer: Any, **more_fields: Any) -> None:
        """Appends an answer, and returns once it is on disk. One that the pipeline would not read raises Rejected.

        Args:
            file: The aspect and the way of labelling.
            id: The answer's id. If the file has it already, nothing is added, so sending an answer twice is safe.
            rater: Who gave it.
            images: The ids of its images.
            answer: The rating, the class, or which image won.
            more_fields: Also written into its line.
        """
        record = _new_record(file.way, id, rater, images, answer, more_fields)
        new_answer = parse_answer(file.way, record)
        with self._locked_for_writing():
            self._refuse_other_aspects_file(file)
            before = self.read(file)
            if any(earlier.id == id for earlier in before.answers):
                return
            text = before.text.rstrip()
            if text:
                text += "\n"
            text += json.dumps(record, ensure_ascii=False) + "\n"
            path = self.path / file.name
            write_atomically(path, text.encode())
            answers = [*before.answers, new_answer]
            self._cached_contents[file] = AnswerFileContents(file_stamp(path.stat()), text, answers, before.problems)

    def remove(self, file: AnswerFile, id: str) -> None:
        """Takes back the answer with this id, and deletes the file if no other line is left.

        The removal is recorded in the folder, so that the pipeline does not think that a label was lost.
        """
        path = self.path / file.name
        with self._locked_for_writing():
            lines = [line for _, line in numbered_lines(self.read(file).text)]
            kept_lines = [line for line in lines if _json_object(line).get("id") != id]
            if len(kept_lines) < len(lines):
                record_taken_back(self.path, file.name, len(lines) - len(kept_lines))
            if kept_lines:
                write_atomically(path, "".join(f"{line}\n" for line in kept_lines).encode())
            else:  # the pipeline takes an empty file for a failed export
                path.unlink(missing_ok=True)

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
        document = _json_object(_read_text(path))
        if not document:
            raise StoreError(f"{path} is not a valid JSON object. Correct it, or move it away.")
        refuse_newer_format(path, _format_of(document), newest_format)
        document.pop("format_version", None)
        return document

    @contextmanager
    def editing_document(self, name: str, format_version: int) -> Iterator[dict[str, Any]]:
        """Yields one of the folder's JSON files as a dict to change, under the lock, and then writes it back."""
        with self._locked_for_writing():
            document = self.read_document(name, format_version)
            yield document
            write_atomically(self.path / name, encode_record(document, format_version))

    def _refuse_other_aspects_file(self, file: AnswerFile) -> None:
        """Raises Rejected if the name leads to another aspect's file, as it can on Windows and macOS."""
        if (self.path / file.name).exists() and file.name not in os.listdir(self.path):
            raise Rejected(
                f"This disk cannot tell '{file.aspect}' from an aspect that differs only in capital letters. "
                "Use that one, or choose another name."
            )

    @contextmanager
    def _locked_for_writing(self) -> Iterator[None]:
        """Locks the folder's files against other threads and other running apps.

        Afterwards it syncs the folder, since a power cut could otherwise undo the renaming that replaced a file.
        """
        with self._thread_lock, hold_lock(self.path / ".lock", str(self.path)):
            yield
            if os.name == "posix":
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _new_record(
    way: str, id: str, rater: str, images: list[str], answer: Any, more_fields: dict[str, Any]
) -> dict[str, Any]:
    """Returns an answer's JSON object, with its images and label under the column names of its kind of feedback.

    A pair has `image_a`, `image_b` and `winner`, for example. It raises Rejected for the wrong number of images.
    """
    *image_columns, label_column = ROLES_BY_KIND[LABELLING_WAYS[way]["kind"]]
    image_fields: dict[str, Any]
    if image_columns == ["images"]:
        image_fields = {"images": images}
    elif len(image_columns) == len(images):
        image_fields = dict(zip(image_columns, images, strict=True))
    else:
        raise Rejected(f"an answer in {way} is about {len(image_columns)} image(s), not {len(images)}")
    return {
        "format_version": ANSWERS_FORMAT,
        label_column: answer,
        "rater": rater,
        **more_fields,
        **image_fields,
        "time": timestamp_now(),
        "id": id,
    }


def _parse_file(path: Path, way: str, stamp: str) -> AnswerFileContents:
    """Reads a file of answers. A bad line is only noted, but one from a newer release is an error."""
    text = _read_text(path)
    answers = []
    problems = []
    for line_number, line in numbered_lines(text):
        record = _json_object(line)
        refuse_newer_format(path, _format_of(record), ANSWERS_FORMAT)
        try:
            if not record:
                raise Rejected("not a JSON object")
            answers.append(parse_answer(way, record))
        except Rejected as problem:
            problems.append(f"{path.name}, line {line_number} is not used: {problem}.")
    return AnswerFileContents(stamp, text, answers, problems)


def _are_image_ids(names: tuple[str, ...]) -> bool:
    try:
        return len(pack_ids(names)) == len(names)
    except ValueError:
        return False


def _read_text(path: Path) -> str:
    """Returns a file's text in whatever encoding an editor may have saved it."""
    return decode_text(path.read_bytes(), str(path)).text


def _json_object(text: str) -> dict[str, Any]:
    """Returns the JSON object in the text, or an empty dict if the text is anything else."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _format_of(record: dict[str, Any]) -> int:
    version = record.get("format_version")
    return version if isinstance(version, int) else 1
