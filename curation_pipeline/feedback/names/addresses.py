"""What a URL in a feedback file says of the file behind it. Nothing is fetched."""

import re
import unicodedata
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

_URL = re.compile(
    r"(?:(?P<scheme>[a-z][a-z0-9+.-]+:)?//(?:[^/?#]*@)?(?P<host>[^/?#]*))?(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?.*",
    re.IGNORECASE | re.DOTALL,
)
_LABEL_STUDIO_PATH = re.compile(r"/data/(upload|local-files)/|/storage-data/|^upload/\d+/[0-9a-f]{8}-")
_UPLOAD = re.compile(
    r"(?:^|/data/|/(?=upload/\d+/[0-9a-f]{8}-))(upload/(?:\d+/)?([0-9a-f]{8}-|[0-9a-f]{32}-)?([^/]+))$"
)
# Label Studio cuts a longer stored path to this length, and ends its stem with seven random characters.
_LONGEST_UPLOAD, _RANDOM_END = 100, re.compile(r"(.+)_[A-Za-z0-9]{7}(\.[^/]+)")
# These parameters sign, size or cache a file, so URLs that differ only in them show one image.
_SAME_IMAGE = re.compile(
    r"x-(amz|goog|oss)-.*|response-.*|.*(signature|token|expires?|accesskeyid|accessid)|key-pair-id|policy|auth|hmac"
    r"|sig|s[eprstv]|spr|sk[a-z]+|ex|is|hm|exp|download|dl|raw|alt|v|ver|version|t|ts|cb|_|utm_.*"
    r"|w|h|q|width|height|size|quality|fit|crop|auto|fm|format|dpr",
    re.IGNORECASE,
)


class Address(NamedTuple):
    parts: tuple[str, ...]  # the host, the folders and the file's name, without percent-encoding
    spellings: tuple[str, ...]  # the names under which a download may be saved, the most exact first
    parameters: tuple[tuple[str, str], ...] = ()  # those of the query that may choose the image
    local_path: str | None = None  # of one of Label Studio's local files
    upload: str | None = None  # an upload's own name, as Label Studio rewrote it
    cut_short: tuple[str, str] | None = None  # the start and the end of an upload's name that was too long

    @property
    def is_image(self) -> bool:
        return suffix(self.parts[-1]) in IMAGE_SUFFIXES


def address_of(name: str) -> Address | None:
    """Returns None for an ordinary path."""
    url = _split(name)
    if not (url["scheme"] or url["host"] or _LABEL_STUDIO_PATH.search(url["path"])):
        return None
    path, query = unquote(url["path"]), parse_qsl(url["query"] or "")
    chosen = tuple(pair for pair in query if not _SAME_IMAGE.fullmatch(pair[0]))
    named = [value for _, value in query if suffix(value) in IMAGE_SUFFIXES]
    if suffix(path) not in IMAGE_SUFFIXES and len(named) == 1:  # as in download.php?file=cat.png
        if "/local-files" in path:
            return Address(parts := _parts(named[0]), parts[-1:], local_path=named[0])
        parts = _parts(f"{url['host'] or ''}/{named[0]}")
        return _upload(named[0]) or Address(parts, parts[-1:], chosen)
    if upload := _upload(path):
        return upload
    parts, written = _parts(f"{(url['host'] or '').lower()}/{path}"), url["path"].rpartition("/")[2]
    # wget keeps the query in the name, curl keeps the percent-encoding, and S3 writes a space as a plus.
    whole = written + name[url.end("path") :]
    spellings = (unquote(whole), whole, parts[-1], written, unquote(written.replace("+", " ")))
    return Address(parts, tuple(dict.fromkeys(spellings)), chosen)


def shown_name(name: str) -> str:
    """A URL without its user, its password, and all of its query that does not name an image file."""
    if (address := address_of(name)) is None:
        return name
    url = _split(name)
    start = "" if url["host"] is None else f"{url['scheme'] or ''}//{url['host']}"
    pairs = (url["query"] or "").split("&")
    kept = [pair for pair in pairs if address.is_image and unquote(pair).endswith(address.parts[-1])]
    is_needed = kept and suffix(url["path"]) not in IMAGE_SUFFIXES
    return start + url["path"] + (f"?{kept[0]}" if is_needed else "")


def as_uploaded(file_name: str) -> set[str]:
    """The names that Label Studio may give a file. It loses accents that a Mac sends apart from their letters."""
    forms = (unicodedata.normalize(form, file_name).strip().replace(" ", "_") for form in ("NFC", "NFD"))
    return {unicodedata.normalize("NFC", re.sub(r"[^-\w.]", "", form)) for form in forms}


def _split(name: str) -> re.Match[str]:
    """`urlsplit` raises on some texts that people write, such as a host with a bracket."""
    url = _URL.fullmatch(name)
    assert url is not None
    return url


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", ".")) or ("",)


def _upload(path: str) -> Address | None:
    if not (found := _UPLOAD.search(path)):
        return None
    stored, prefix, name = found.groups()
    cut = _RANDOM_END.fullmatch(name) if len(stored) == _LONGEST_UPLOAD else None
    # The folder of uploads may itself be the images, and then the files have their prefixes.
    spellings = (prefix + name,) if prefix else ()
    return Address((name,), spellings, upload=name, cut_short=(cut[1], cut[2]) if cut else None)
