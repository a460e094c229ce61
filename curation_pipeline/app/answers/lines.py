"""One answer, and one file of them, which has a JSON object on each line.

A *way* is how an answer is given: by stars, likes, pairs, choices or classes. A *question* is a rater and some images.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from curation_pipeline.core.config.answers import ANSWERS_FORMAT, LABELLING_WAYS, AnswerFile
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.curation_ui import ROLES_BY_KIND, question_key
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Kind, Label, ReadContext
from curation_pipeline.feedback.readers.base import numbered_lines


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


class Line(NamedTuple):
    """One line of a file of answers.

    Attributes:
        text: The line as it is written.
        answer: What it says, or None if it cannot be used, as after an edit by hand. Such a line stays in its file.
        question: Its `question_key`, or "" if it cannot be used.
        time: When it was answered, in ISO format.
        problem: Why it cannot be used.
    """

    text: str
    answer: Answer | None = None
    question: str = ""
    time: str = ""
    problem: str = ""

    @property
    def record(self) -> dict[str, Any]:
        """Its JSON object."""
        return json_object(self.text)


@dataclass(frozen=True)
class AnswerFileContents:
    """One file of answers, as it was read.

    Attributes:
        stamp: A text that changes whenever the file does. Empty if there is no file.
        lines: All that are not blank.
        problems: A sentence on each line that cannot be used.
    """

    stamp: str = ""
    lines: Sequence[Line] = ()
    problems: Sequence[str] = ()

    @cached_property
    def latest(self) -> dict[str, Line]:
        """The line that counts for each question, which is its last."""
        return {line.question: line for line in self.lines if line.answer}

    @cached_property
    def answers(self) -> list[Answer]:
        """The answers that count, in the file's order."""
        latest = self.latest
        return [line.answer for line in self.lines if line.answer and latest[line.question] is line]

    @cached_property
    def repeats(self) -> list[list[Line]]:
        """The lines of each question that has several. The first release wrote such, and so does a merge."""
        lines_by_question: dict[str, list[Line]] = {}
        for line in self.lines:
            if line.answer:
                lines_by_question.setdefault(line.question, []).append(line)
        return [lines for lines in lines_by_question.values() if len(lines) > 1]

    @cached_property
    def raters(self) -> list[str]:
        """The names on its answers, in the order in which they first occur."""
        return list({line.answer.rater: None for line in self.lines if line.answer and line.answer.rater})


def timestamp_now() -> str:
    """Returns the time in UTC as JavaScript writes it, so that it sorts together with times from the report's page."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_answer(way: str, record: dict[str, Any]) -> Answer:
    """Parses one line's JSON object as the pipeline will, and raises Rejected where the pipeline would reject it."""
    kind = _kind_of(way)
    cells = Cells(record)
    images = tuple(map(str, kind.images(cells)))
    if not _are_image_ids(images):
        raise Rejected("an image is not named by its id")
    answer_id = str(record.get("id") or json_digest(record)[:24])  # a line that was added by hand may have none
    return Answer(answer_id, cells.optional_text("rater"), images, kind.label(cells, ReadContext("")))


def line_of(way: str, record: dict[str, Any], text: str | None = None) -> Line:
    """Returns the line for a JSON object, which is written as `text` if that is given. It may raise Rejected."""
    answer = parse_answer(way, record)
    text = text or json.dumps(record, ensure_ascii=False)
    return Line(text, answer, question_key(answer.rater, answer.images), str(record.get("time") or ""))


def new_line(way: str, id: str, rater: str, images: Sequence[str], answer: Any, **more_fields: Any) -> Line:
    """Returns the line for an answer that is given now. One that the pipeline would not read raises Rejected.

    Args:
        way: The way of labelling. Its kind of feedback names the columns: a pair has `image_a`, `image_b` and `winner`.
        id: The answer's id.
        rater: Who gave it.
        images: The ids of its images.
        answer: The rating, the class, or which image won.
        more_fields: Also written into the line.
    """
    *image_columns, label_column = ROLES_BY_KIND[LABELLING_WAYS[way]["kind"]]
    image_fields: dict[str, Any]
    if image_columns == ["images"]:
        image_fields = {"images": list(images)}
    elif len(image_columns) == len(images):
        image_fields = dict(zip(image_columns, images, strict=True))
    else:
        raise Rejected(f"an answer in {way} is about {len(image_columns)} image(s), not {len(images)}")
    record = {
        "format_version": ANSWERS_FORMAT,
        label_column: answer,
        "rater": rater,
        **more_fields,
        **image_fields,
        "time": timestamp_now(),
        "id": id,
    }
    return line_of(way, record)


def parse_line(path: Path, way: str, text: str) -> Line:
    """Parses a line of the file at `path`. A bad one gets a `problem`, but a newer release's is an error."""
    record = json_object(text)
    refuse_newer_format(path, format_of(record), ANSWERS_FORMAT)
    try:
        if not record:
            raise Rejected("not a JSON object")
        return line_of(way, record, text)
    except Rejected as problem:
        return Line(text, problem=str(problem))


def parse_file(path: Path, way: str, text: str, stamp: str, earlier: AnswerFileContents) -> AnswerFileContents:
    """Parses a file's text. Lines that its `earlier` contents had are not parsed again."""
    known_lines = {line.text: line for line in earlier.lines}
    lines = []
    problems = []
    for number, line_text in numbered_lines(text):
        line = known_lines.pop(line_text, None) or parse_line(path, way, line_text)
        lines.append(line)
        if line.problem:
            problems.append(describe_problem(path.name, number, line))
    return AnswerFileContents(stamp, lines, problems)


def describe_problem(file_name: str, number: int, line: Line) -> str:
    """Returns the sentence on a line that cannot be used. `number` counts from 1."""
    return f"{file_name}, line {number} is not used: {line.problem}."


def json_object(text: str) -> dict[str, Any]:
    """Returns the JSON object in the text, or an empty dict if the text is anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def format_of(record: dict[str, Any]) -> int:
    """Returns a record's `format_version`, or 1 if it has none."""
    version = record.get("format_version")
    return version if isinstance(version, int) else 1


@cache
def _kind_of(way: str) -> Kind:
    feedback_entry = AnswerFile("-", way).entry("")  # the aspect and the folder play no part in parsing
    return KINDS[LABELLING_WAYS[way]["kind"]].for_source(feedback_entry)


def _are_image_ids(names: tuple[str, ...]) -> bool:
    try:
        return len(pack_ids(names)) == len(names)
    except ValueError:
        return False
