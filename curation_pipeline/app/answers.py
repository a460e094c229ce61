"""The answers on disk: a JSON Lines file for each aspect and way of labelling.

A change replaces its file whole, under a lock, so a reader or a crash never meets half a line.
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
from curation_pipeline.core.errors import Rejected, StoreError
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.store.records import encode_record, refuse_newer_format
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.text import decode_text
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.curation_ui import ROLES_BY_KIND
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Label, ReadContext
from curation_pipeline.feedback.readers.base import numbered_lines
from curation_pipeline.feedback.taken_back import record_taken_back

SETTINGS_FILE = "settings.json"


class Answer(NamedTuple):
    id: str
    rater: str | None
    images: tuple[str, ...]
    label: Label

    @property
    def as_seen(self) -> tuple[tuple[str, ...], str | None, str | None]:
        """What a decision about it records."""
        return self.images, self.rater, self.label.text


class Contents(NamedTuple):
    stamp: str
    text: str
    answers: list[Answer]
    problems: list[str]  # of lines that somebody has edited, which stay in the file


def now() -> str:
    """As JavaScript writes it, so that the two sort together."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_answer(way: str, record: dict[str, Any]) -> Answer:
    """As the pipeline reads it. Raises Rejected."""
    entry, cells = AnswerFile("-", way).entry(""), Cells(record)
    kind = KINDS[LABELLING_WAYS[way]["kind"]].for_source(entry)
    images = tuple(map(str, kind.images(cells)))
    try:
        if len(pack_ids(images)) != len(images):
            raise ValueError
    except ValueError:
        raise Rejected("an image is not named by its id") from None
    return Answer(str(record.get("id")), cells.optional_text("rater"), images, kind.label(cells, ReadContext("")))


class AnswerFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.RLock()
        self._known: dict[AnswerFile, Contents] = {}

    def files(self) -> list[AnswerFile]:
        return answer_files(self.path)

    def read(self, file: AnswerFile) -> Contents:
        with self._lock:
            path = self.path / file.name
            if not path.exists():
                return Contents("", "", [], [])
            stamp = file_stamp(path.stat())
            if file not in self._known or self._known[file].stamp != stamp:
                self._known[file] = _parsed(path, file.way, stamp)
            return self._known[file]

    def add(self, file: AnswerFile, id: str, rater: str, images: list[str], answer: Any, **about: Any) -> None:
        """Returns once it is on disk. An answer that is sent twice is kept once."""
        *roles, answer_role = ROLES_BY_KIND[LABELLING_WAYS[file.way]["kind"]]
        if roles != ["images"] and len(roles) != len(images):
            raise Rejected(f"an answer in {file.way} is about {len(roles)} image(s), not {len(images)}")
        named = {"images": images} if roles == ["images"] else dict(zip(roles, images, strict=True))
        record = {"format_version": ANSWERS_FORMAT, answer_role: answer, "rater": rater, **about, **named}
        record |= {"time": now(), "id": id}
        parsed = parse_answer(file.way, record)
        with self.changing():
            before, path = self.read(file), self.path / file.name
            if all(own.id != id for own in before.answers):
                text = "".join(
                    [
                        before.text.rstrip(),
                        "\n" * bool(before.text.strip()),
                        json.dumps(record, ensure_ascii=False),
                        "\n",
                    ]
                )
                write_atomically(path, text.encode())
                self._known[file] = Contents(file_stamp(path.stat()), text, [*before.answers, parsed], before.problems)

    def remove(self, file: AnswerFile, id: str) -> None:
        """Takes an answer back. It is counted, so that the pipeline does not take it for a lost one."""
        with self.changing():
            before = [line + "\n" for _, line in numbered_lines(self.read(file).text)]
            lines = [line for line in before if _record(line).get("id") != id]
            if len(lines) < len(before):
                record_taken_back(self.path, file.name, len(before) - len(lines))
            if lines:
                write_atomically(self.path / file.name, "".join(lines).encode())
            else:  # the pipeline takes an empty file for a failed export
                (self.path / file.name).unlink(missing_ok=True)

    def document(self, name: str, version: int) -> dict[str, Any]:
        """One of the folder's JSON files. One that cannot be read is an error, so that it is never written over."""
        if not (path := self.path / name).exists():
            return {}
        if not (found := _record(decode_text(path.read_bytes(), str(path)).text)):
            raise StoreError(f"{path} is not a valid JSON object. Correct it, or move it away.")
        refuse_newer_format(path, own if isinstance(own := found.pop("format_version", 1), int) else 1, version)
        return found

    @contextmanager
    def editing(self, name: str, version: int) -> Iterator[dict[str, Any]]:
        with self.changing():
            yield (document := self.document(name, version))
            write_atomically(self.path / name, encode_record(document, version))

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Against other threads and other apps. The folder is synced too, or a power cut could undo a rename."""
        with self._lock, hold_lock(self.path / ".lock", str(self.path)):
            yield
            if os.name == "posix":
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _record(text: str) -> dict[str, Any]:
    try:
        return found if isinstance(found := json.loads(text), dict) else {}
    except ValueError:
        return {}


def _parsed(path: Path, way: str, stamp: str) -> Contents:
    contents = Contents(stamp, decode_text(path.read_bytes(), str(path)).text, [], [])
    for number, line in numbered_lines(contents.text):
        record = _record(line)
        refuse_newer_format(path, own if isinstance(own := record.get("format_version"), int) else 1, ANSWERS_FORMAT)
        try:
            if not record:
                raise Rejected("not a JSON object")
            contents.answers.append(parse_answer(way, record))
        except Rejected as problem:
            contents.problems.append(f"{path.name}, line {number} is not used: {problem}.")
    return contents
