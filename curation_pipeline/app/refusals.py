"""Turning an error into a response with a sentence for the user. No validator's own wording gets through."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from curation_pipeline.errors import Rejected

_OUTDATED_PAGE = "The app does not understand this request. Reload the page."
# What is wrong with a value, by pydantic's type of error. The braces name the limits that come with that type.
_COMPLAINTS = {
    "string_too_short": "cannot be empty",
    "string_too_long": "is too long: it may have up to {max_length} characters",
    "string_unicode": "has a character that cannot be stored",
    "too_short": "cannot be fewer than {min_length}",
    "too_long": "cannot be more than {max_length}",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be {expected}",
    "missing": "must be given",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a number"),
}


def parse_request(request_model: type[BaseModel], body: bytes) -> BaseModel:
    """Parses a request's JSON body. What is wrong with it raises Rejected, which names the field by its `title`."""
    try:
        return request_model.model_validate_json(body)
    except ValidationError as error:
        raise Rejected(_explain(error, request_model)) from None


def error_response(request: Request, error: Exception) -> Response:
    """Returns an expected error as JSON, with a sentence under `error`. The status is 500 if trying again may help."""
    if isinstance(error, OSError):
        return JSONResponse({"error": f"Cannot use {error.filename or 'the disk'}: {error.strerror or error}."}, 500)
    message = _explain(error, BaseModel) if isinstance(error, ValidationError) else str(error)
    if isinstance(error, Rejected):  # its text may be written as the end of a sentence
        message = message[:1].upper() + message[1:]
        if not message.endswith((".", "?")):
            message += "."
    status = 404 if request.method == "GET" else 400
    return JSONResponse({"error": message}, status)


def _explain(error: ValidationError, request_model: type[BaseModel]) -> str:
    """Returns a sentence on the first field that is wrong."""
    problems = error.errors()
    field_path = problems[0]["loc"][:1]
    # A field that may be a number or a text fails as each. The failure of the type that it has is the telling one.
    problems_of_field = [problem for problem in problems if problem["loc"][:1] == field_path]
    problem = min(problems_of_field, key=lambda problem: problem["type"].endswith(("_type", "_parsing")))
    if problem["type"] == "value_error":  # from a validator of ours, and so in plain words already
        return problem["msg"].removeprefix("Value error, ")
    if not field_path or problem["type"] == "extra_forbidden":
        return _OUTDATED_PAGE
    return f"{_title_of(str(field_path[0]), request_model)} {_complaint(problem)}."


def _title_of(field_name: str, request_model: type[BaseModel]) -> str:
    field = request_model.model_fields.get(field_name)
    if field and field.title:
        return field.title
    return f"The {field_name.replace('_', ' ')}"


def _complaint(problem: Mapping[str, Any]) -> str:
    return _COMPLAINTS.get(problem["type"], "cannot be used as given").format(**problem.get("ctx", {}))
