"""Parsing the body of a request, in each protocol, into images and prompts.

Flow-GRPO, verl-omni and Flow-Factory are *trainers*, which tune image generators. No text in a body is taken for a path
or a URL. Every function raises `RequestRefused` for a body that it cannot use.
"""

import base64
import json
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.texts import one_prompt_each
from curation_pipeline.serving.limits import MAX_JSON_VALUES, MAX_PROMPT_CHARACTERS, MAX_REQUEST_IMAGES, RequestRefused
from curation_pipeline.serving.plain_pickle import load_plain


class Upload(NamedTuple):
    """What a request asks to have scored. Each list has an entry for every image."""

    images: list[bytes]  # of image files, not yet decoded
    prompts: list[str | None]
    file_names: list[str | None]  # only a form has them


def parse_pickle(body: bytes) -> Upload:
    """Parses what Flow-GRPO and verl-omni send: a pickled dict with `images` as bytes, and optionally `prompts`."""
    fields = _require_dict(load_plain(body))
    images = _image_list(fields, "images")
    if not all(isinstance(image, bytes) for image in images):
        raise RequestRefused("Each of 'images' must be the bytes of an image file. No path or URL is opened.")
    return _with_prompts(images, _prompts_under(fields, "prompts", mistaken_key="prompt"))


def parse_flow_factory(body: bytes) -> Upload:
    """Parses what Flow-Factory sends: JSON with the list `image` in base64, and optionally `prompt`."""
    fields = _require_dict(_load_json(body))
    if fields.get("video") and not fields.get("image"):
        raise RequestRefused("This reward scores images, not videos.")
    images = _decode_base64(_image_list(fields, "image"))
    return _with_prompts(images, _prompts_under(fields, "prompt", mistaken_key="prompts"))


def parse_json(body: bytes) -> Upload:
    """Parses the JSON of the route `/score`: `images` in base64, and optionally `prompts`."""
    fields = _require_dict(_load_json(body))
    _refuse_unknown_fields(set(fields))
    images = _decode_base64(_image_list(fields, "images"))
    return _with_prompts(images, fields.get("prompts"))


async def parse_form(headers: Headers, body: bytes) -> Upload:
    """Parses a multipart form for the route `/score`: the files `images`, and optionally the fields `prompts`."""

    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(headers, stream(), max_files=MAX_REQUEST_IMAGES, max_fields=MAX_REQUEST_IMAGES)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise RequestRefused(f"The form cannot be read: {getattr(error, 'message', error)}") from None
    try:
        _refuse_unknown_fields(set(form))
        parts = form.getlist("images")
        files = [part for part in parts if not isinstance(part, str)]
        if not parts or len(files) < len(parts):
            raise RequestRefused(
                "Each of 'images' must be a file, as in: curl -F images=@a.png. No path or URL is opened."
            )
        images = [await file.read() for file in files]
        prompts = form.getlist("prompts")
        upload = _with_prompts(images, prompts[0] if len(prompts) == 1 else prompts)
        return upload._replace(file_names=[file.filename for file in files])
    finally:
        await form.close()


def _refuse_unknown_fields(names: set[str]) -> None:
    """Refuses any field but `images` and `prompts`. A misspelt `prompts` would otherwise give scores without them."""
    if unknown := sorted(names - {"images", "prompts"}):
        raise RequestRefused(f"There is no field {unknown[0][:60]!r}. The fields are 'images' and 'prompts'.")


def _load_json(body: bytes) -> Any:
    """Parses JSON, unless it has too many values: once parsed, a body of empty lists takes thirty times its size."""
    values_at_most = sum(body.count(mark) for mark in b",[{")
    if values_at_most > MAX_JSON_VALUES:
        raise RequestRefused(f"The JSON has more than {MAX_JSON_VALUES:,} values.", 413)
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise RequestRefused("The body is not JSON.") from None


def _require_dict(parsed: Any) -> dict[str, Any]:
    if not isinstance(parsed, dict):
        raise RequestRefused(f"The body must hold a dict, not a {type(parsed).__name__}.")
    return parsed


def _image_list(fields: dict[str, Any], key: str) -> list[Any]:
    """Returns the list under `key`, if it is one and is not too long. Its entries are not checked."""
    images = fields.get(key)
    if not isinstance(images, list):
        raise RequestRefused(f"'{key}' must be a list of images.")
    if len(images) > MAX_REQUEST_IMAGES:
        raise RequestRefused(
            f"There are {len(images):,} images, over the limit of {MAX_REQUEST_IMAGES} in one request.", 413
        )
    return images


def _decode_base64(texts: list[Any]) -> list[bytes]:
    """Returns the bytes of each file, from plain base64 or from a `data:` URL."""
    images = []
    for position, text in enumerate(texts):
        try:
            payload = text.partition(",")[2] if text.startswith("data:") else text
            images.append(base64.b64decode(payload.replace("\n", ""), validate=True))
        except (AttributeError, ValueError):  # it is no string, or no base64
            raise RequestRefused(f"Image {position} is not a file in base64. No path or URL is opened.") from None
    return images


def _prompts_under(fields: dict[str, Any], key: str, *, mistaken_key: str) -> Any:
    """Returns the prompts under `key`, or None.

    Trainers send other keys too, so only `mistaken_key` in place of `key` is refused: the prompts would be lost.
    """
    if mistaken_key in fields and key not in fields:
        raise RequestRefused(f"This route takes '{key}', not '{mistaken_key}'.")
    return fields.get(key)


def _with_prompts(images: list[bytes], prompts: Any) -> Upload:
    """Checks the prompts, of which there may be none, one for all images or one for each, and pairs them up."""
    for prompt in prompts if isinstance(prompts, list) else [prompts]:
        if not isinstance(prompt, str | None):
            raise RequestRefused(f"A prompt must be a string, not a {type(prompt).__name__}.")
        if prompt and len(prompt) > MAX_PROMPT_CHARACTERS:
            raise RequestRefused(
                f"A prompt has {len(prompt):,} characters, over the limit of {MAX_PROMPT_CHARACTERS:,}.", 413
            )
    try:
        prompt_of_each = one_prompt_each(prompts or None, len(images))
    except InputError as error:
        raise RequestRefused(str(error)) from None
    return Upload(images, prompt_of_each, file_names=[None] * len(images))
