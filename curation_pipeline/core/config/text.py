"""Users' files as text."""

import chardet

from curation_pipeline.core.errors import InputError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Given Cyrillic or other Latin code pages too, chardet takes many short Windows-1252 files for one of those.
_CANDIDATES = (
    *_UNICODE,
    "cp1252",
    "cp1253",
    "cp1255",
    "cp1256",
    "gb18030",
    "cp932",
    "cp949",
    "big5hkscs",
    "euc_jis_2004",
)
_SAVE_AS_UTF8 = "save it as UTF-8"
_NAME_THE_ENCODING = "name it in the feedback entry, as in 'encoding: gbk'"


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=_CANDIDATES)
    return found["encoding"] or "utf-8"


def is_unicode(encoding: str) -> bool:
    return encoding in _UNICODE


def decode_text(data: bytes) -> str:
    """For captions, where a byte that makes no sense may show as U+FFFD."""
    return data.decode(encoding_of(data), "replace")


def decode_file(data: bytes, name: str) -> str:
    """For settings, answers and decisions, of which no byte may be lost."""
    return _decode(data, name, None, _SAVE_AS_UTF8)[0]


def decode_table(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """Returns a feedback file's text, and what to tell the user of it."""
    text, used = _decode(data, name, encoding, _NAME_THE_ENCODING)
    if encoding or is_unicode(used):
        return text, []
    example = next((line.strip() for line in text.splitlines() if not line.isascii()), "")
    return text, [
        f"{name} is not Unicode and was read as {used}, which gives {example[:80]!r}. If that is right, add "
        f"'encoding: {used}' to its feedback entry; if not, name the right one there."
    ]


def _decode(data: bytes, name: str, encoding: str | None, remedy: str) -> tuple[str, str]:
    used = encoding or ("utf-8" if _is_damaged_utf8(data) else encoding_of(data))
    try:
        return data.decode(used).removeprefix("\ufeff"), used
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(used, "replace")
        line = len(f"{before}.".encode().splitlines())
        raise InputError(
            f"{name}, line {line}: the byte {error.object[error.start]:#04x} after {before[-20:]!r} is not valid "
            f"{used.removesuffix('-sig')}. Type that character again, or if the whole file has another encoding, "
            f"{remedy}."
        ) from None


def _is_damaged_utf8(data: bytes) -> bool:
    """Such a file is refused. Read in any one encoding, its accented prompts would change, with their ids."""
    sound = data.decode("utf-8", "ignore")
    return 0 < len(data) - len(sound.encode()) <= len(sound) - len(sound.encode("ascii", "ignore"))
