"""From the body of a request, in each protocol, to images and prompts. No text in it is taken for a path or a URL."""

import base64
import json
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from curation_pipeline.core.errors import InputError
from curation_pipeline.feedback.texts import one_prompt_each
from curation_pipeline.serving.limits import MOST_IMAGES, MOST_JSON_VALUES, MOST_PROMPT_CHARACTERS, RequestRefused
from curation_pipeline.serving.plain_pickle import load_plain


class Upload(NamedTuple):
    images: list[bytes]
    prompts: list[str | None]
    names: list[str | None]


def from_pickle(body: bytes) -> Upload:
    """Flow-GRPO's and verl-omni's."""
    fields = _fields(load_plain(body))
    images = _images(fields, "images")
    if not all(isinstance(image, bytes) for image in images):
        raise RequestRefused("Each of 'images' must be the bytes of an image file. No path or URL is opened.")
    return _upload(images, _prompts(fields, "prompts", "prompt"))


def from_flow_factory(body: bytes) -> Upload:
    fields = _fields(_json(body))
    if fields.get("video") and not fields.get("image"):
        raise RequestRefused("This reward scores images, not videos.")
    return _upload(_from_base64(_images(fields, "image")), _prompts(fields, "prompt", "prompts"))


def from_json(body: bytes) -> Upload:
    fields = _fields(_json(body))
    _refuse_others(set(fields))
    return _upload(_from_base64(_images(fields, "images")), fields.get("prompts"))


async def from_form(headers: Headers, body: bytes) -> Upload:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    try:
        form = await MultiPartParser(headers, stream(), max_files=MOST_IMAGES, max_fields=MOST_IMAGES).parse()
    except (MultiPartException, ValueError) as error:
        raise RequestRefused(f"The form cannot be read: {getattr(error, 'message', error)}") from None
    try:
        _refuse_others(set(form))
        files, prompts = form.getlist("images"), form.getlist("prompts")
        uploaded = [file for file in files if not isinstance(file, str)]
        if not files or len(uploaded) < len(files):
            raise RequestRefused(
                "Each of 'images' must be a file, as in: curl -F images=@a.png. No path or URL is opened."
            )
        upload = _upload([await file.read() for file in uploaded], prompts[0] if len(prompts) == 1 else prompts or None)
        return upload._replace(names=[file.filename for file in uploaded])
    finally:
        await form.close()


def _refuse_others(names: set[str]) -> None:
    """A misspelt 'prompts' would otherwise give scores without them."""
    if others := sorted(names - {"images", "prompts"}):
        raise RequestRefused(f"There is no field {others[0][:60]!r}. The fields are 'images' and 'prompts'.")


def _json(body: bytes) -> Any:
    # Parsed, a body of empty lists would take thirty times its size.
    if sum(body.count(mark) for mark in b",[{") > MOST_JSON_VALUES:
        raise RequestRefused(f"The JSON has more than {MOST_JSON_VALUES:,} values.", 413)
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise RequestRefused("The body is not JSON.") from None


def _fields(parsed: Any) -> dict[str, Any]:
    if not isinstance(parsed, dict):
        raise RequestRefused(f"The body must hold a dict, not a {type(parsed).__name__}.")
    return parsed


def _images(fields: dict[str, Any], name: str) -> list[Any]:
    if not isinstance(images := fields.get(name), list):
        raise RequestRefused(f"'{name}' must be a list of images.")
    if len(images) > MOST_IMAGES:
        raise RequestRefused(f"There are {len(images):,} images, over the limit of {MOST_IMAGES} in one request.", 413)
    return images


def _from_base64(texts: list[Any]) -> list[bytes]:
    images = []
    for position, text in enumerate(texts):
        try:
            payload = text.partition(",")[2] if text.startswith("data:") else text
            images.append(base64.b64decode(payload.replace("\n", ""), validate=True))
        except (AttributeError, ValueError):
            raise RequestRefused(f"Image {position} is not a file in base64. No path or URL is opened.") from None
    return images


def _upload(images: list[bytes], prompts: Any) -> Upload:
    for prompt in prompts if isinstance(prompts, list) else [prompts]:
        if not isinstance(prompt, str | None):
            raise RequestRefused(f"A prompt must be a string, not a {type(prompt).__name__}.")
        if prompt and len(prompt) > MOST_PROMPT_CHARACTERS:
            raise RequestRefused(
                f"A prompt has {len(prompt):,} characters, over the limit of {MOST_PROMPT_CHARACTERS:,}.", 413
            )
    try:
        return Upload(images, one_prompt_each(prompts or None, len(images)), [None] * len(images))
    except InputError as error:
        raise RequestRefused(str(error)) from None


def _prompts(fields: dict[str, Any], key: str, mistaken: str) -> Any:
    """Trainers send other keys too, so only the one that would silently lose the prompts is refused."""
    if mistaken in fields and key not in fields:
        raise RequestRefused(f"This route takes '{key}', not '{mistaken}'.")
    return fields.get(key)
