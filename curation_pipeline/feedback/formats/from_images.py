"""Ratings that come from each image's own record: quality tags in its caption, or the user's function."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.errors import ConfigError, Rejected, first_line
from curation_pipeline.core.user_code import get_function, load_module
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.images.captions import quality_words

DEFAULT_TAGS = {"amazing": 10, "best": 8.5, "high": 7, "normal": 5, "low": 2.5, "worst": 0, "horrible": 0}


class _FromImages(Format):
    layouts = (Layout("rating", {"image": ["image"], "record": ["record"]}),)
    reads_images = True

    def rate(self, record: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        rating = self.rate(cells.raw("record"))
        if rating is None and self.settings.default_rating is None:
            raise Unlabelled("it has no rating")
        return {**cells.values, "rating": self.settings.default_rating if rating is None else rating}


class QualityTags(_FromImages):
    @cached_property
    def _ratings(self) -> dict[str, float]:
        given = self.settings.tags or {}
        return DEFAULT_TAGS | {(quality_words(tag) or [tag.lower()])[0]: rating for tag, rating in given.items()}

    def rate(self, record: Mapping[str, Any]) -> float | None:
        words = [word for word in quality_words(record["caption"] or "") if word in self._ratings]
        if len({self._ratings[word] for word in words}) > 1:
            raise Rejected(f"its caption has quality tags that disagree: {', '.join(words)}")
        return self._ratings[words[0]] if words else None


class RatingFunction(_FromImages):
    """`function: file.py:name`."""

    @property
    def file(self) -> Path:
        return resolve_path(self.root, self._parts[0])

    @property
    def _parts(self) -> tuple[str, str]:
        file, _, name = (self.settings.function or "").rpartition(":")
        if not file.endswith(".py"):
            raise ConfigError(f"feedback: write the function '{self.settings.function}' as 'file.py:name'.")
        return file, name

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return get_function(load_module(self.file), self._parts[1])

    def rate(self, record: Mapping[str, Any]) -> Any:
        function = self._function
        try:
            return function(dict(record))
        except Exception as error:
            raise Rejected(f"{self.settings.function} raised {type(error).__name__}: {first_line(error)}") from None
