"""The files in which `curation ui` keeps answers. Each is feedback, although the project file does not list it.

There is one file for each aspect and way of labelling, named `<aspect>.<way>.jsonl`, with an answer on each line. An
*aspect* is what is judged, such as quality. An *entry* is one item of the setting `feedback`.
"""

import json
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig

ANSWERS_FORMAT = 1
EXPORTS_FOLDER = "curation_exports"  # where the app writes its exports
_UNKNOWN_TIME = "unknown"  # it sorts after every date

LABELLING_WAYS: dict[str, dict[str, Any]] = {
    "stars": {"kind": "rating", "range": (1, 5)},
    "likes": {"kind": "rating", "range": (0, 1)},
    "pairs": {"kind": "pair"},
    "choices": {"kind": "choice"},
    "classes": {"kind": "class"},
}
"""Each way of labelling in the app, and the feedback settings with which its files are read."""


class AnswerFile(NamedTuple):
    """Names one file of answers: the aspect that was judged, and the way of labelling, such as "stars"."""

    aspect: str
    way: str

    @property
    def name(self) -> str:
        """The file's name. The aspect is percent-encoded, since it may hold any character."""
        return f"{quote(self.aspect, safe='')}.{self.way}.jsonl"

    def entry(self, folder: str) -> FeedbackSettings:
        """Returns the `feedback` entry that reads this file. `folder` is written as in the project file."""
        path = posixpath.join(folder, self.name)
        return FeedbackSettings(path=path, format="curation_ui", aspect=self.aspect, **LABELLING_WAYS[self.way])


def answer_files(folder: Path) -> list[AnswerFile]:
    """Returns the folder's files of answers, ordered by when each aspect was first answered.

    A project's first aspect is its default one, which a new aspect thus never becomes.
    """
    files = []
    for path in sorted(folder.glob("*.jsonl")):
        quoted_aspect, _, way = path.stem.rpartition(".")
        if not quoted_aspect or way not in LABELLING_WAYS:
            continue
        file = AnswerFile(unquote(quoted_aspect), way)
        is_named_as_the_app_would = (folder / file.name).exists()
        is_macos_sidecar = file.name.startswith("._")
        if is_named_as_the_app_would and not is_macos_sidecar:
            files.append(file)
    first_answered: dict[str, str] = {}  # by aspect
    for file in files:
        earliest_so_far = first_answered.get(file.aspect, _UNKNOWN_TIME)
        first_answered[file.aspect] = min(earliest_so_far, _time_of_first_answer(folder / file.name))
    return sorted(files, key=lambda file: first_answered[file.aspect])


def with_answers(config: ProjectConfig) -> ProjectConfig:
    """Returns the settings with a `feedback` entry added for each file of answers that the user has not listed."""
    listed_paths = {config.resolve(entry.path) for entry in config.feedback if entry.path}
    folder = config.answers_path
    added = [file.entry(config.answers) for file in answer_files(folder) if folder / file.name not in listed_paths]
    if not added:
        return config
    return config.model_copy(update={"feedback": [*config.feedback, *added]})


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
