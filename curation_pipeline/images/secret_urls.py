"""Names for the images that rows point to by a URL with a password or a signature, which must not be stored."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from curation_pipeline.core.urls import is_whole_url, without_secrets
from curation_pipeline.images.remote import split_query

_MARK = re.compile(r"#link-[0-9a-f]{16}$")


def storable_name(text: str) -> str:
    """Such a URL without its secrets, and with a mark by which its source finds it again. Other texts stay.

    The mark is a hash of the query, since two URLs may differ in nothing but a token.
    """
    if (plain := without_secrets(text)) == text or not is_whole_url(text):
        return text
    return f"{plain}#link-{hashlib.sha256(split_query(text)[1].encode()).hexdigest()[:16]}"


def stands_for_secret_url(name: str) -> bool:
    return _MARK.search(name) is not None


def display_name(name: str) -> str:
    """Without a URL's secrets, or the mark that stands for them."""
    return _MARK.sub("", storable_name(name)) if "://" in name else name


def with_storable_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_storable_names(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(with_storable_names, value))
    return storable_name(value) if isinstance(value, str) else value


def secret_links(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the name and the URL of each in a row."""
    for value in values.values():
        for cell in value if isinstance(value, list) else [value]:
            if isinstance(cell, str) and (name := storable_name(cell)) != cell:
                yield name, cell
