"""The aspects, classes and raters that a project has, and what has become of those that it had.

Names that differ only in case or Unicode form are one name, and its *spelling* is the one that is in use. A *former*
name was renamed or deleted. A browser tab may still send it, and must not bring it back by that.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import pyarrow.compute as pc

from curation_pipeline.app.answers.change import read_with_sections
from curation_pipeline.app.answers.folder import AnswerFolder
from curation_pipeline.app.answers.history import NameKind
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import NAMES_FILE, AnswerFile, name_key
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.loading import read_project_file
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.entries import expected_head
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS, SCORE
from curation_pipeline.reward.aspects import default_first, score_meanings

DEFAULT_ASPECT = "reward"
DEFAULT_RATER = "me"  # as in static/names.js
DELETED = ""  # what a former name maps to if it has no successor


class Names:
    """The names in a folder of answers and in the user's own label files, as they are at one moment.

    A method's `aspect` matters only where its `kind` is "class", since each aspect has its own classes.
    """

    def __init__(self, folder: AnswerFolder, results: PipelineResults) -> None:
        self._folder = folder
        self._results = results

    @cached_property
    def files(self) -> list[AnswerFile]:
        """The files of answers, with those of the oldest aspect first."""
        return self._folder.files()

    @cached_property
    def aspects(self) -> list[str]:
        """The aspects to choose from. The first is the default, as it is for the checkpoint in use."""
        results = self._results
        config = results.config
        from_user = [(aspect, head) for aspect, head in results.heads if aspect in self.aspects_in_label_files]
        answered = [(file.aspect, expected_head(file.entry(config.answers))) for file in self.files]
        # These two say, by aspect, what its score means. One that says how good an image is will be the default.
        in_feedback = score_meanings([*from_user, *answered])
        scores = results.outputs.get("image_scores")
        in_checkpoint = scores.metadata.get("meanings", {}) if scores else {}
        if not config.checkpoint and not in_checkpoint.keys() <= in_feedback.keys():
            in_checkpoint = {}  # an aspect has been renamed or has left, so the next run will train another checkpoint
        aspects = [*default_first(in_checkpoint | in_feedback), *self._folder.settings_by_aspect()]
        return list(dict.fromkeys(aspects)) or [DEFAULT_ASPECT]

    @cached_property
    def aspects_in_label_files(self) -> set[str]:
        """The aspects that have feedback from outside the app."""
        results = self._results
        of_app = {entry.aspect for entry in results.config.feedback if self.is_file_of_answers(entry)}
        of_user = {entry.aspect for entry in results.config.feedback if not self.is_file_of_answers(entry)}
        return {
            aspect
            for aspect, _ in results.heads
            if aspect not in of_app
            or aspect in of_user
            or any(results.has_label_files_for(aspect, head) for head in (SCORE, CLASSES, REGIONS))
        }

    @cached_property
    def raters(self) -> list[str]:
        """The names on the answers."""
        return list(dict.fromkeys(rater for file in self.files for rater in self._folder.read(file).raters))

    @property
    def raters_in_label_files(self) -> list[str]:
        """The raters of the feedback from outside the app, as of the last run."""
        return _raters_in_label_files(self._results)

    @cached_property
    def project_file(self) -> ProjectConfig:
        """The settings as the user has written them, without the files of answers that are feedback unasked."""
        return read_project_file(self._results.config.file)

    def classes(self, aspect: str) -> list[str]:
        """Returns an aspect's classes. Those that were typed in come first, so that each keeps its number key."""
        answers = self._folder.read(AnswerFile(aspect, "classes")).answers
        in_answers = {str(answer.label.text) for answer in answers}
        typed_in = self._folder.settings(aspect)["classes"]
        return list(dict.fromkeys([*typed_in, *sorted(in_answers | self.classes_in_label_files(aspect))]))

    def classes_in_label_files(self, aspect: str) -> set[str]:
        """Returns the classes that the user's own files have for an aspect, as of the last run."""
        return self._results.classes_in_label_files.get(aspect, set())

    def is_file_of_answers(self, entry: FeedbackSettings) -> bool:
        """Whether an item of the setting `feedback` reads from the folder of answers."""
        config = self._results.config
        return is_from_app(entry) and config.resolve(entry.source).parent == config.answers_path

    def in_use(self, kind: NameKind, aspect: str) -> list[str]:
        """Returns all aspects, all raters, or all classes of the aspect."""
        if kind == "class":
            return self.classes(aspect)
        return self.aspects if kind == "aspect" else self.raters

    def spelling(self, kind: NameKind, name: str, aspect: str = "") -> str:
        """Returns the name as the project spells it, or as it is if it is new."""
        spelling = find_name(name, self.in_use(kind, aspect))
        if spelling is None and kind == "rater":
            spelling = find_name(name, self.raters_in_label_files)
        return spelling or name

    def former(self, kind: NameKind, aspect: str = "") -> dict[str, str]:
        """Returns each former name that is not in use again, with its successor or with `DELETED`."""
        stored = former_names(self._document, kind, aspect)
        return {old: new for old, new in stored.items() if not find_name(old, self.in_use(kind, aspect))}

    def resolve(self, kind: NameKind, name: str, aspect: str = "") -> str:
        """Returns the name under which to store what a page has sent. It raises Rejected if that has been deleted."""
        former = self.former(kind, aspect)
        old = find_name(name, former)
        if old is None:
            return self.spelling(kind, name, aspect)
        if former[old] == DELETED:
            raise Rejected(f"The {kind} “{old}” has been deleted.")
        return self.spelling(kind, former[old], aspect)

    @cached_property
    def _document(self) -> dict[str, Any]:
        return read_with_sections(self._folder, NAMES_FILE)


@lru_cache(maxsize=1)
def _raters_in_label_files(results: PipelineResults) -> list[str]:
    if not results.judgements:
        return []
    table = results.judgements.table(["source", "rater"]).filter(~pc.field("source").isin(results.app_sources))
    return table["rater"].unique().drop_null().to_pylist()


def find_name(name: str, names: Iterable[str]) -> str | None:
    """Returns the one among `names` that is this name, in exactly its spelling if there is a choice, or else None."""
    key = name_key(name)
    matches = [other for other in names if name_key(other) == key]
    if name in matches:
        return name
    return matches[0] if matches else None


def former_names(document: Mapping[str, Any], kind: NameKind, aspect: str) -> dict[str, str]:
    """Returns the part of `names.json` that maps former names of this kind to their successors, as a dict to edit."""
    if kind == "class":
        return document["former_classes"].setdefault(aspect, {})
    return document[f"former_{kind}s"]


def retire(former: dict[str, str], old: str, new: str) -> None:
    """Notes in `former` that `old` has become `new`, which may be `DELETED`, and so has whatever had become `old`."""
    for earlier, successor in former.items():
        if successor == old:
            former[earlier] = new
    former[old] = new
    revive(former, new)


def revive(former: dict[str, str], name: str) -> None:
    """Takes a name out of `former`, since the user has chosen to use it."""
    for old in list(former):
        if name_key(old) == name_key(name):
            del former[old]
