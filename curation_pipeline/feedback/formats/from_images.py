"""Ratings that need no file of labels: they come from quality tags in an image's caption, or the user's function."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.user_code import get_function, load_module
from curation_pipeline.errors import ConfigError, Rejected, first_line
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.images.captions import quality_words

DEFAULT_TAGS = {"amazing": 10, "best": 8.5, "high": 7, "normal": 5, "low": 2.5, "worst": 0, "horrible": 0}


class _RatingsFromImages(Format):
    """A format that rates each image from its *record*: its path, size and caption, and its row's own columns."""

    layouts = (Layout("rating", {"image": ["image"], "record": ["record"]}),)
    reads_images = True

    def rate(self, record: Mapping[str, Any]) -> Any:
        """Returns the image's rating, or None if it has none."""
        raise NotImplementedError

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Adds the image's rating, or else the setting `default_rating`. Raises Unlabelled if there is neither."""
        rating = self.rate(cells.raw("record"))
        if rating is None:
            rating = self.settings.default_rating
        if rating is None:
            raise Unlabelled("it has no rating")
        return {**cells.values, "rating": rating}


class QualityTags(_RatingsFromImages):
    """`format: quality_tags`, which rates an image by a tag such as "best quality" in its caption."""

    def rate(self, record: Mapping[str, Any]) -> float | None:
        """Returns the rating of the caption's quality tag, if it has one. Rejects tags that disagree."""
        words = [word for word in quality_words(record["caption"] or "") if word in self._rating_by_word]
        if len({self._rating_by_word[word] for word in words}) > 1:
            raise Rejected(f"its caption has quality tags that disagree: {', '.join(words)}")
        return self._rating_by_word[words[0]] if words else None

    @cached_property
    def _rating_by_word(self) -> dict[str, float]:
        """The default ratings, changed by the setting `tags`. A key there may be "best" or "best quality"."""
        ratings = dict(DEFAULT_TAGS)
        for tag, rating in (self.settings.tags or {}).items():
            words = quality_words(tag)
            ratings[words[0] if words else tag.lower()] = rating
        return ratings


class RatingFunction(_RatingsFromImages):
    """`function: file.py:name`, which rates each image with the user's own function."""

    @property
    def file(self) -> Path:
        """The Python file that holds the function."""
        file_name, _ = self._file_and_function_name()
        return resolve_path(self.root, file_name)

    def rate(self, record: Mapping[str, Any]) -> Any:
        """Returns what the function gives for the record. If it raises an error, only this image is rejected."""
        function = self._function  # outside the `try`: a file that cannot be loaded stops the run
        try:
            return function(dict(record))
        except Exception as error:
            raise Rejected(f"{self.settings.function} raised {type(error).__name__}: {first_line(error)}") from None

    @cached_property
    def _function(self) -> Callable[..., Any]:
        _, function_name = self._file_and_function_name()
        return get_function(load_module(self.file), function_name)

    def _file_and_function_name(self) -> tuple[str, str]:
        file_name, _, function_name = (self.settings.function or "").rpartition(":")
        if not file_name.endswith(".py"):
            raise ConfigError(f"feedback: write the function '{self.settings.function}' as 'file.py:name'.")
        return file_name, function_name
