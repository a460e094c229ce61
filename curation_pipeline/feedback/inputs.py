"""A project's image sources and feedback entries, opened and checked."""

import glob
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.config.inputs import FeedbackSettings, ImageSourceSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.urls import has_secrets, without_secrets
from curation_pipeline.feedback.entries import loss_name
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.formats.from_images import RatingFunction
from curation_pipeline.images.locations import File, suffix
from curation_pipeline.images.sources import ImageSource, open_source

_SERVER = re.compile(r"[^/]+://[^/]*@[^/]*/")


class Inputs:
    def __init__(self, config: ProjectConfig) -> None:
        self._config = config
        self._files: dict[ImageSource, list[File]] = {}
        self.formats = [_open_format(entry, config) for entry in config.feedback]
        self.image_sources = [self._open(settings) for settings in config.images]
        _refuse_lookalikes(self.paths)
        _refuse_repeats("images", [source.label for source in self.image_sources])
        _refuse_repeats("feedback", [f"{e.source} ({e.kind or e.format}, aspect {e.aspect})" for e in config.feedback])
        paths = dict.fromkeys(entry.path for entry in config.feedback if entry.path)
        self._feedback_sources = {
            path: [source for source in self.image_sources if source.settings.path == path]
            or [self._open(ImageSourceSettings(path=path))]
            for path in paths
        }

    @property
    def paths(self) -> list[str]:
        """As the project file writes them, with any password or signature."""
        return [own.path for own in self._config.images] + [own.path for own in self._config.feedback if own.path]

    def with_login(self, location: str) -> str:
        """Gives a stored location the password with which the project reads feedback from the same server."""
        for path in filter(has_secrets, self._feedback_sources):
            server = _SERVER.match(path)
            if server and location.startswith(plain := without_secrets(server[0])):
                return server[0] + location.removeprefix(plain)
        return location

    def files(self, source: ImageSource) -> list[File]:
        """Listed once a run."""
        if source not in self._files:
            self._files[source] = source.files()
        return self._files[source]

    def feedback_files(self, entry: FeedbackSettings) -> Iterator[tuple[ImageSource, File]]:
        """With no path, the feedback is the rows of the image sources themselves."""
        for source in self._feedback_sources[entry.path] if entry.path else self.image_sources:
            files = self.files(source)
            if not entry.path or source.is_folder:
                containers = [file for file in files if source.is_container(file.name)]
                if entry.path and not containers and not glob.has_magic(entry.path):
                    raise ConfigError(f"feedback '{entry.path}' is a folder. Name a file, or a glob such as '*.csv'.")
                files = containers if containers or not entry.path else files
            yield from ((source, file) for file in files)

    @cached_property
    def feedback_containers(self) -> dict[ImageSource, list[File]]:
        """Feedback files that may hold images of their own, as Pick-a-Pic's do, and that `images` does not cover."""
        seen = {s.locate(f.name) for s in self.image_sources for f in self.files(s) if s.is_container(f.name)}
        found: dict[ImageSource, list[File]] = {}
        for format in self.formats:
            for source, file in () if format.reads_images else self.feedback_files(format.settings):
                if (
                    source.is_container(file.name)
                    and suffix(file.name) != ".jsonl"
                    and source.locate(file.name) not in seen
                ):
                    seen.add(source.locate(file.name))
                    found.setdefault(source, []).append(file)
        return found

    @cached_property
    def sources(self) -> dict[str, ImageSource]:
        """Every source that a row of `raw_images` may name."""
        for_feedback = (source for sources in self._feedback_sources.values() for source in sources)
        return {source.label: source for source in (*for_feedback, *self.image_sources)}

    def _open(self, settings: ImageSourceSettings) -> ImageSource:
        config = self._config
        if config.losses.uses_score_function and suffix(settings.path) == ".jsonl" and not settings.image_column:
            settings = settings.model_copy(update={"image_column": config.losses.image_key})
        ours = [config.work_path, Path(str(config.cache_path)), config.answers_path, config.root / EXPORTS_FOLDER]
        return open_source(settings, config.root, ours)


def _open_format(entry: FeedbackSettings, config: ProjectConfig) -> Format:
    format = (RatingFunction if entry.function else FORMATS[entry.format] if entry.format else Format)(
        entry, config.root
    )
    if len({kind.name for kind in format.kinds}) == 1:
        loss_name(format.kinds[0].for_source(entry), entry)
    return format


def _refuse_lookalikes(paths: list[str]) -> None:
    """They may be one file or two, and under one name their rows would be mixed."""
    names = Counter(map(without_secrets, set(paths)))
    if alike := next((name for name in sorted(names) if names[name] > 1), None):
        raise ConfigError(
            f"Two URLs in the project file differ only in a password or a signature: {alike}. If they are one file, "
            "write them alike. If not, end each with a name of its own, such as '#second', which is not sent."
        )


def _refuse_repeats(setting: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"'{setting}' lists {name} twice. Remove one.")
