"""The files in which `curation ui` keeps answers. Each is feedback, although the project file does not list it.

There is one file for each aspect and way of labelling, named `<aspect>.<way>.jsonl`, with an answer on each line. An
*aspect* is what is judged, such as quality. An *entry* is one item of the setting `feedback`.
"""

import json
import posixpath
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest

ANSWERS_FORMAT = 1
NAMES_FILE = "names.json"
"""Has `aspects_by_stem`, for files whose names are too short to spell their aspect; `first_answered`, a time for each
aspect; and `former_aspects`, `former_raters` and `former_classes`, the names that were renamed or deleted."""
NAMES_FORMAT = 1
TAKEN_BACK_FILE = "taken_back.json"  # under `answers`, how many have left each file on purpose
EXPORTS_FOLDER = "curation_exports"  # where the app writes its exports

_UNKNOWN_TIME = "unknown"  # it sorts after every date
_MAX_STEM_LENGTH = 100  # an encrypted Linux home allows 143 bytes in a name, and Windows 260 characters in a path
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # no file may be called so

LABELLING_WAYS: dict[str, dict[str, Any]] = {
    "stars": {"kind": "rating", "range": (1, 5)},
    "likes": {"kind": "rating", "range": (0, 1)},
    "pairs": {"kind": "pair"},
    "choices": {"kind": "choice"},
    "classes": {"kind": "class"},
}
"""Each way of labelling in the app, and the feedback settings with which its files are read."""


def name_key(name: str | None) -> str:
    """Returns a text that is equal for names of aspects, classes or raters that differ only in case or Unicode form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name or "").casefold())


def file_stem(aspect: str) -> str:
    """Returns how the names of an aspect's files begin, in a form that every file system can hold.

    That is the aspect, percent-encoded. Where this would be too long, it is its first ASCII letters and a hash.
    """
    stem = quote(aspect, safe="")
    if stem.startswith(".") or WINDOWS_DEVICE_NAME.match(stem):
        stem = f"%{ord(stem[0]):02X}{stem[1:]}"
    if len(stem) <= _MAX_STEM_LENGTH:
        return stem
    first_letters = re.sub("[^A-Za-z0-9]", "", aspect)[:40]
    return f"{first_letters or 'aspect'}~{json_digest(aspect)[:16]}"


class AnswerFile(NamedTuple):
    """Names one file of answers.

    Attributes:
        aspect: What was judged.
        way: The way of labelling, such as "stars".
        unusual_stem: How the file's name begins, if that is not `file_stem(aspect)`. The first release percent-encoded
            every aspect in full, and its files keep their names.
    """

    aspect: str
    way: str
    unusual_stem: str | None = None

    @property
    def name(self) -> str:
        """The file's name."""
        return f"{self.unusual_stem or file_stem(self.aspect)}.{self.way}.jsonl"

    def entry(self, folder: str) -> FeedbackSettings:
        """Returns the `feedback` entry that reads this file. `folder` is written as in the project file."""
        path = posixpath.join(folder, self.name)
        return FeedbackSettings(path=path, format="curation_ui", aspect=self.aspect, **LABELLING_WAYS[self.way])


def answer_files(folder: Path) -> list[AnswerFile]:
    """Returns the folder's files of answers, ordered by when each aspect was first answered.

    A project's first aspect is its default one, which a new aspect thus never becomes.
    """
    return list(first_answer_times(folder))


def first_answer_times(folder: Path) -> dict[AnswerFile, str]:
    """Returns for each file of answers when its aspect was first answered, in ISO format, with the earliest first."""
    aspects_by_stem = _section_of(folder / NAMES_FILE, "aspects_by_stem", str)
    time_by_aspect = _section_of(folder / NAMES_FILE, "first_answered", str)  # that answer may be gone
    files = []
    for path in sorted(folder.glob("*.jsonl")):
        file = _answer_file_at(path, aspects_by_stem)
        if file is None:
            continue
        time = _time_of_first_answer(path)
        is_macos_sidecar = path.name.startswith("._") and time == _UNKNOWN_TIME
        if not is_macos_sidecar:
            files.append(file)
            time_by_aspect[file.aspect] = min(time, time_by_aspect.get(file.aspect, _UNKNOWN_TIME))
    ways = list(LABELLING_WAYS)  # stars come first, since a score has the scale of its aspect's first ratings
    files.sort(key=lambda file: (time_by_aspect[file.aspect], file.aspect, ways.index(file.way)))
    return {file: time_by_aspect[file.aspect] for file in files}


def with_answers(config: ProjectConfig) -> ProjectConfig:
    """Returns the settings with a `feedback` entry added for each file of answers that the user has not listed.

    A listed file whose answers have all been taken back no longer exists, and its entry is left out.
    """
    listed_paths = {config.resolve(entry.path) for entry in config.feedback if entry.path}
    folder = config.answers_path
    added = [file.entry(config.answers) for file in answer_files(folder) if folder / file.name not in listed_paths]
    taken_back = _section_of(folder / TAKEN_BACK_FILE, "answers", int)
    emptied = {folder / name for name in taken_back if not (folder / name).exists()}
    listed = [entry for entry in config.feedback if not entry.path or config.resolve(entry.path) not in emptied]
    if not added and len(listed) == len(config.feedback):
        return config
    return config.model_copy(update={"feedback": [*listed, *added]})


def _answer_file_at(path: Path, aspects_by_stem: dict[str, str]) -> AnswerFile | None:
    """Returns the aspect and way that a file's name stands for, or None if the app gives no file that name."""
    stem, _, way = path.stem.rpartition(".")
    if not stem or way not in LABELLING_WAYS:
        return None
    as_spelled = unquote(stem)  # also for a shortened name whose aspect has been lost, so that its answers are not
    for aspect in (aspects_by_stem.get(stem, ""), as_spelled):
        if stem == file_stem(aspect):
            return AnswerFile(aspect, way)
    if stem == quote(as_spelled, safe=""):
        return AnswerFile(as_spelled, way, stem)
    return None


def _section_of(path: Path, section: str, value_type: type) -> dict[str, Any]:
    """Returns one section of a JSON file. Faults are passed over here, and reported by whoever reads the answers."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        entries = json.loads(path.read_bytes())[section]
        return {key: value for key, value in entries.items() if isinstance(value, value_type)}
    return {}


def _time_of_first_answer(path: Path) -> str:
    """Returns the time, in ISO format, of the first answer in the file that has one.

    The file's own times are no use, since each answer replaces the file. Faults are passed over here, and reported by
    whoever reads the answers.
    """
    with suppress(OSError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                answer = json.loads(line)
                if isinstance(answer, dict) and isinstance(answer.get("time"), str):
                    return answer["time"]
    return _UNKNOWN_TIME
