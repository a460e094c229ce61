"""The files in which `curation ui` keeps answers. Each is feedback, although the project file does not list it."""

import json
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig

ANSWERS_FORMAT = 1
EXPORTS_FOLDER = "curation_exports"
_NO_TIME = "unknown"  # it sorts after every date
# Each way of labelling, and the feedback entry that reads its file.
LABELLING_WAYS: dict[str, dict[str, Any]] = {
    "stars": {"kind": "rating", "range": (1, 5)},
    "likes": {"kind": "rating", "range": (0, 1)},
    "pairs": {"kind": "pair"},
    "choices": {"kind": "choice"},
    "classes": {"kind": "class"},
}


class AnswerFile(NamedTuple):
    aspect: str
    way: str

    @property
    def name(self) -> str:
        return f"{quote(self.aspect, safe='')}.{self.way}.jsonl"

    def entry(self, folder: str) -> FeedbackSettings:
        path = posixpath.join(folder, self.name)
        return FeedbackSettings(path=path, format="curation_ui", aspect=self.aspect, **LABELLING_WAYS[self.way])


def answer_files(folder: Path) -> list[AnswerFile]:
    """Returns the folder's files of answers, the oldest aspect's first, so that a new one never becomes the default."""
    parts = (path.stem.rpartition(".") for path in sorted(folder.glob("*.jsonl")))
    found = (AnswerFile(unquote(aspect), way) for aspect, _, way in parts if aspect and way in LABELLING_WAYS)
    files = [file for file in found if (folder / file.name).exists() and not file.name.startswith("._")]
    started: dict[str, str] = {}
    for file in files:
        started[file.aspect] = min(started.get(file.aspect, _NO_TIME), _time_of_first_answer(folder / file.name))
    return sorted(files, key=lambda file: started[file.aspect])


def _time_of_first_answer(path: Path) -> str:
    """The file's own times are no use, since each answer replaces it. Whoever reads the answers reports any fault."""
    with suppress(OSError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                answer = json.loads(line)
                if isinstance(answer, dict) and isinstance(answer.get("time"), str):
                    return answer["time"]
    return _NO_TIME


def with_answers(config: ProjectConfig) -> ProjectConfig:
    """Adds an entry for each file of answers that has none of the user's own."""
    listed = {config.resolve(entry.path) for entry in config.feedback if entry.path}
    folder = config.answers_path
    added = [file.entry(config.answers) for file in answer_files(folder) if folder / file.name not in listed]
    return config.model_copy(update={"feedback": [*config.feedback, *added]}) if added else config
