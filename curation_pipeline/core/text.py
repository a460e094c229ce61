"""Turning the bytes of a user's file into text."""

import re
from typing import NamedTuple

from curation_pipeline.errors import InputError

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Given Cyrillic or other Latin code pages too, chardet takes many short Windows-1252 files for one of those.
_WINDOWS_ENCODINGS = ("cp1252", "cp1253", "cp1255", "cp1256")
_EAST_ASIAN_ENCODINGS = ("gb18030", "cp932", "cp949", "big5hkscs", "euc_jis_2004")
_PLAIN_ASCII = re.compile(rb"[ -~\t\r\n]+")
_CHARACTERS_QUOTED = 20


class DecodedText(NamedTuple):
    """A file's text, without any byte order mark, and the encoding that it was read in."""

    text: str
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """Whether the encoding is ASCII or a UTF. Any other is only a guess, unless the caller stated it."""
        return self.encoding in _UNICODE_ENCODINGS


def decode_text(data: bytes, name: str = "", *, encoding: str | None = None, errors: str = "strict") -> DecodedText:
    """Decodes a file's bytes in the stated `encoding`, or else in the one that chardet detects.

    Args:
        name: What an error calls the file.
        errors: As for `bytes.decode`. With "replace", which suits captions, no error is raised.

    Raises:
        InputError: A byte does not fit the encoding. The message names the file and the line.
    """
    if not encoding and _PLAIN_ASCII.fullmatch(data):
        encoding = "ascii"  # as chardet would say, but only after loading every codec that Python has
    if not encoding:
        import chardet

        candidates = _UNICODE_ENCODINGS + _WINDOWS_ENCODINGS + _EAST_ASIAN_ENCODINGS
        detected = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=candidates)
        encoding = detected["encoding"] or "utf-8"  # chardet names none for text with many control characters
    try:
        return DecodedText(data.decode(encoding, errors).removeprefix("\ufeff"), encoding)
    except UnicodeDecodeError as error:
        raise InputError(_describe_bad_byte(error, name, encoding)) from None


def _describe_bad_byte(error: UnicodeDecodeError, name: str, encoding: str) -> str:
    """Returns a message that says where the byte is, and what to do about it."""
    text_before = error.object[: error.start].decode(encoding, "replace")
    # The dot stands for the byte itself, which may begin a line. Bytes, unlike texts, split only at \r and \n.
    line = len(f"{text_before}.".encode().splitlines())
    return (
        f"{name}, line {line}: the byte {error.object[error.start]:#04x} after {text_before[-_CHARACTERS_QUOTED:]!r} "
        f"is not valid {encoding.removesuffix('-sig')}. Type that character again, or if the whole file has another "
        "encoding, save it as UTF-8. For a feedback file you can also name it in the entry, as in 'encoding: gbk'."
    )
