"""Requests about the name of an aspect, a rater, or a class of the request's aspect."""

from typing import Literal

from pydantic import Field

from curation_pipeline.app.requests.answers import ChangeRequest
from curation_pipeline.app.requests.base import AspectRequest, Name


class ChosenName(AspectRequest):
    """A name that the user has typed, to judge that aspect or to answer as that rater."""

    id: Name
    kind: Literal["aspect", "rater"]
    name: Name = Field(title="The name")


class NameChange(AspectRequest):
    """Renames `name` to `new_name`, which merges the two if that is in use. With None, it is deleted."""

    kind: Literal["aspect", "class", "rater"]
    name: str
    new_name: Name | None = Field(title="The new name")


class RenameRequest(NameChange, ChangeRequest):
    """A change of name to carry out. A merge needs `merge`, which says that the user has been told that it is one."""

    merge: bool = False
