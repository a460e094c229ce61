"""Requests about the grid of files."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId


class Filter(BaseModel):
    """A test that a file's value in one column must pass. In a column of lists, any one item may pass it."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    column: str
    test: Literal["is", "is not", "contains", "at least", "at most", "is empty", "is not empty"]
    value: str = ""


class GridQuery(AspectRequest):
    """Which files the grid shows, and in what order.

    Attributes:
        sort: The column to order by. Without one, the paths are in rising order.
        descending: Whether the highest value of `sort` comes first.
        filters: A file must pass them all.
        name: Words that its path must all contain.
        words: Search the pictures for this text. The most alike then come first, whatever `sort` says.
        like: Search for pictures like this image, in the same way.
        top: How many of the most alike such a search keeps. Without it, the search decides.
    """

    sort: str | None = None
    descending: bool = True
    filters: tuple[Filter, ...] = ()
    name: str = ""
    words: str = ""
    like: ImageId | None = None
    top: int | None = Field(None, ge=1)


class ColumnRequest(AspectRequest):
    """Asks about one of the grid's columns."""

    column: str
