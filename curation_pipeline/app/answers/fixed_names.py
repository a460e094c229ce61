"""The names that cannot be changed in the app, since the user's own files depend on them. It never changes those."""

import fnmatch
from collections.abc import Iterator

from curation_pipeline.app.answers.history import NameKind
from curation_pipeline.app.answers.names import Names
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig


def why_name_is_fixed(names: Names, results: PipelineResults, kind: NameKind, name: str, aspect: str) -> str | None:
    """Returns why an aspect, a rater or a class of `aspect` cannot be renamed or deleted, or None if it can."""
    config = results.config
    if kind == "aspect" and name in names.aspects_in_label_files:
        return f"The aspect “{name}” comes from your label files, so it can be changed only in {config.file.name}."
    if kind == "class" and name in names.classes_in_label_files(aspect):
        return f"The class “{name}” is in your label files, which the app never changes. Change it there first."
    scores = results.outputs.get("image_scores")
    if kind == "aspect" and config.checkpoint and scores and name in scores.metadata.get("meanings", {}):
        return f"The aspect “{name}” comes from the checkpoint that {config.file.name} names, so it cannot be changed."
    setting = next(_settings_that_name(names.project_file, names, kind, name, aspect), None)
    if setting:
        return f"{config.file.name} names the {kind} “{name}” under '{setting}'. Take it out there first."
    return None


def _settings_that_name(project: ProjectConfig, names: Names, kind: NameKind, name: str, aspect: str) -> Iterator[str]:
    """Yields the settings of the project file that would no longer work, or would mean something else."""
    listed = [entry for entry in project.feedback if names.is_file_of_answers(entry)]
    if kind == "aspect":
        if project.curate.aspect == name:
            yield "curate"
        if project.label_next.aspect == name:
            yield "label_next"
        if any(entry.aspect == name or _reads_aspect(entry, names, name) for entry in listed):
            yield "feedback"
        return
    for entry in listed:
        if kind == "class" and not _reads_aspect(entry, names, aspect):
            continue
        if name in entry.where.get(kind, []):
            yield "where"
        if kind == "rater" and isinstance(entry.exclude_raters, list) and name in entry.exclude_raters:
            yield "exclude_raters"
        if kind == "class" and name in (entry.scores or {}):
            yield "scores"


def _reads_aspect(entry: FeedbackSettings, names: Names, aspect: str) -> bool:
    """Whether an item of `feedback` that reads from the folder of answers reads one of this aspect's files."""
    pattern = entry.source.replace("\\", "/").rpartition("/")[2]
    return any(file.aspect == aspect and fnmatch.fnmatchcase(file.name, pattern) for file in names.files)
