"""Opens and checks what a project file lists under `images` and `feedback`."""

import glob
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.config.inputs import FeedbackSettings, ImageSourceSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.entries import loss_name
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.formats.from_images import RatingFunction
from curation_pipeline.images.locations import File, suffix
from curation_pipeline.images.sources import ImageSource, open_source
from curation_pipeline.urls import has_secrets, without_secrets

_SERVER_WITH_LOGIN = re.compile(r"[^/]+://[^/]*@[^/]*/")


class Inputs:
    """A project's image sources and feedback files. Making one raises ConfigError for settings that cannot work.

    An *entry* is one item of `images` or `feedback` in the project file. A *source* lists the files under a path, a
    glob or a URL, and its *label* is the name under which it is stored. Feedback files are listed by sources too. A
    *container* is a file of rows that may hold or point to images, such as a tar, Parquet or JSON Lines file.

    Attributes:
        formats: The format of each entry of `feedback`, with that entry as its `settings`.
        image_sources: The source of each entry of `images`.
    """

    def __init__(self, config: ProjectConfig) -> None:
        self._config = config
        self._listings: dict[ImageSource, list[File]] = {}
        self.formats = [_open_format(entry, config) for entry in config.feedback]
        self.image_sources = [self._open_source(settings) for settings in config.images]
        _refuse_urls_that_differ_only_in_secrets(self.paths)
        _refuse_repeats("images", [source.label for source in self.image_sources])
        _refuse_repeats("feedback", [_describe(entry) for entry in config.feedback])
        feedback_paths = dict.fromkeys(entry.path for entry in config.feedback if entry.path)
        self._feedback_sources = {path: self._sources_for_feedback(path) for path in feedback_paths}

    @property
    def paths(self) -> list[str]:
        """The paths of all images and feedback as the project file writes them, with any password or signature."""
        image_paths = [settings.path for settings in self._config.images]
        return image_paths + [entry.path for entry in self._config.feedback if entry.path]

    @cached_property
    def sources(self) -> dict[str, ImageSource]:
        """Every source that an image of the project may come from, by label. Feedback files may hold images too."""
        feedback_sources = (source for sources in self._feedback_sources.values() for source in sources)
        return {source.label: source for source in (*feedback_sources, *self.image_sources)}

    @property
    def attachment_columns(self) -> set[str]:
        """The columns of containers whose images are labels, such as masks, and not images to be scored."""
        return {column for format in self.formats for column in format.attachment_columns}

    def with_login(self, location: str) -> str:
        """Returns a stored URL with the user and password of a feedback URL on the same server, if there is one."""
        for path in filter(has_secrets, self._feedback_sources):
            if match := _SERVER_WITH_LOGIN.match(path):
                server = without_secrets(match[0])
                if location.startswith(server):
                    return match[0] + location.removeprefix(server)
        return location

    def files(self, source: ImageSource) -> list[File]:
        """Returns a source's files. They are listed once, so that all steps of a run see the same ones."""
        if source not in self._listings:
            self._listings[source] = source.files()
        return self._listings[source]

    def feedback_files(self, entry: FeedbackSettings) -> Iterator[tuple[ImageSource, File]]:
        """Yields each file of a feedback entry, with its source.

        For an entry with no path, these are the containers among the images, whose rows are then the feedback. Raises
        ConfigError if the path is a folder with no container in it.
        """
        if not entry.path:
            for source in self.image_sources:
                yield from ((source, file) for file in self._containers(source))
            return
        for source in self._feedback_sources[entry.path]:
            files = self.files(source)
            if source.is_folder:
                containers = self._containers(source)
                if not containers and not glob.has_magic(entry.path):
                    raise ConfigError(f"feedback '{entry.path}' is a folder. Name a file, or a glob such as '*.csv'.")
                files = containers or files
            yield from ((source, file) for file in files)

    @cached_property
    def feedback_containers(self) -> dict[ImageSource, list[File]]:
        """Feedback files that may hold images of their own, as Pick-a-Pic's do, and that `images` does not cover."""
        covered = {source.locate(file.name) for source in self.image_sources for file in self._containers(source)}
        containers: dict[ImageSource, list[File]] = {}
        for format in self.formats:
            if format.reads_images:
                continue
            for source, file in self.feedback_files(format.settings):
                may_hold_images = source.is_container(file.name) and suffix(file.name) != ".jsonl"
                if may_hold_images and source.locate(file.name) not in covered:
                    covered.add(source.locate(file.name))
                    containers.setdefault(source, []).append(file)
        return containers

    def _containers(self, source: ImageSource) -> list[File]:
        return [file for file in self.files(source) if source.is_container(file.name)]

    def _sources_for_feedback(self, path: str) -> list[ImageSource]:
        """Returns the image sources with this very path, whose settings then apply, or else a new source for it."""
        with_same_path = [source for source in self.image_sources if source.settings.path == path]
        return with_same_path or [self._open_source(ImageSourceSettings(path=path))]

    def _open_source(self, settings: ImageSourceSettings) -> ImageSource:
        """Opens a source that passes over the folders which the pipeline itself writes."""
        config = self._config
        if config.losses.uses_score_function and suffix(settings.path) == ".jsonl" and not settings.image_column:
            settings = settings.model_copy(update={"image_column": config.losses.image_key})
        outputs = [config.work_path, Path(str(config.cache_path)), config.answers_path, config.root / EXPORTS_FOLDER]
        return open_source(settings, config.root, outputs)


def _open_format(entry: FeedbackSettings, config: ProjectConfig) -> Format:
    """Returns the format that reads a feedback entry's files.

    If all its layouts have one kind (rating, pair, ...), it raises ConfigError for settings that do not suit that.
    """
    format_class = Format
    if entry.function:
        format_class = RatingFunction
    elif entry.format:
        format_class = FORMATS[entry.format]
    format = format_class(entry, config.root)
    if len({kind.name for kind in format.kinds}) == 1:
        loss_name(format.kinds[0].for_source(entry), entry)  # both raise ConfigError
    return format


def _describe(entry: FeedbackSettings) -> str:
    return f"{entry.source} ({entry.kind or entry.format}, aspect {entry.aspect})"


def _refuse_urls_that_differ_only_in_secrets(paths: list[str]) -> None:
    """Raises ConfigError if two paths differ only in a password or a signature.

    They may be one file or two, and under one stored name their rows would be mixed.
    """
    counts = Counter(map(without_secrets, set(paths)))
    if shared_name := next((name for name in sorted(counts) if counts[name] > 1), None):
        raise ConfigError(
            f"Two URLs in the project file differ only in a password or a signature: {shared_name}. If they are one "
            "file, write them alike. If not, end each with a name of its own, such as '#second', which is not sent."
        )


def _refuse_repeats(setting: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"'{setting}' lists {name} twice. Remove one.")
