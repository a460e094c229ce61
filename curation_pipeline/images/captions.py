"""Captions, and the quality tags in them, such as "best quality", which are labels and must not reach a model."""

import re

from curation_pipeline.core.text import decode_text

CAPTION_SUFFIXES = (".txt", ".caption")  # of an image that has both files, the first is read
MAX_CAPTION_BYTES = 1 << 20
CAPTION_TOO_LONG = f"its caption file is over the limit of {MAX_CAPTION_BYTES:,} bytes"  # why its image is rejected

_TAG_SEPARATOR = re.compile(r"[,\r\n]")
_QUALITY_TAG = re.compile(
    r"[\s(\[{]*"  # prompt tools write emphasis with brackets and a weight, as in "(best quality:1.2)"
    r"([^\W_]+(?:-[^\W_]+)*)"  # one word, which may have hyphens
    r"[ _]quality"
    r"(?::[\d.]+)?[\s)\]}.]*",
    re.IGNORECASE,
)


def decode_caption(data: bytes) -> str:
    """Returns the text of a caption file, in whatever encoding. A byte that makes no sense becomes U+FFFD."""
    return decode_text(data, errors="replace").text


def quality_words(caption: str) -> list[str]:
    """Returns the word of each quality tag in a caption, in lower case: ["best"] for "a cat, Best quality"."""
    matches = map(_QUALITY_TAG.fullmatch, _TAG_SEPARATOR.split(caption))
    return [match[1].lower() for match in matches if match]


def prompt_from_caption(caption: str | None) -> str | None:
    """Returns the prompt that a model may read: the caption without its quality tags. None if nothing is left."""
    if caption is None:
        return None
    if "quality" not in caption.lower() or not quality_words(caption):  # the first test is only quicker
        return caption.strip() or None
    other_tags = (tag.strip() for tag in _TAG_SEPARATOR.split(caption) if not _QUALITY_TAG.fullmatch(tag))
    return ", ".join(tag for tag in other_tags if tag) or None
