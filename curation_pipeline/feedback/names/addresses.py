"""Works out what a URL in a feedback file says about the file behind it. Nothing is fetched.

Beside ordinary URLs, there are two that Label Studio makes up for the user's own files: a *local file* is
`/data/local-files/?d=<path>`, and an *upload* is `/data/upload/<project>/<random prefix>-<rewritten name>`.
"""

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
# These parameters sign, size or cache a file, so URLs that differ only in them show one image.
_IRRELEVANT_PARAMETER = re.compile(
    r"x-(amz|goog|oss)-.*|response-.*|.*(signature|token|expires?|accesskeyid|accessid)|key-pair-id|policy|auth|hmac"
    r"|sig|s[eprstv]|spr|sk[a-z]+|ex|is|hm|exp|download|dl|raw|alt|v|ver|version|t|ts|cb|_|utm_.*"
    r"|w|h|q|width|height|size|quality|fit|crop|auto|fm|format|dpr",
    re.IGNORECASE,
)

_LABEL_STUDIO_PATH = re.compile(r"/data/(upload|local-files)/|/storage-data/|^upload/\d+/[0-9a-f]{8}-")
_UPLOAD = re.compile(
    r"(?:^|/data/|/(?=upload/\d+/[0-9a-f]{8}-))"
    r"(?P<stored_path>upload/(?:\d+/)?(?P<prefix>[0-9a-f]{8}-|[0-9a-f]{32}-)?(?P<name>[^/]+))$"
)
# Label Studio cuts a longer stored path to this length, and ends its stem with seven random characters.
_MAX_UPLOAD_PATH_LENGTH = 100
_CUT_SHORT_NAME = re.compile(r"(?P<start>.+)_[A-Za-z0-9]{7}(?P<end>\.[^/]+)")


class Address(NamedTuple):
    """What a URL says about its file.

    Attributes:
        parts: The host, the folders and the file's name, without percent-encoding.
        spellings: The names under which a download may be saved, the most exact first.
        parameters: Those of the query that may choose the image.
        local_path: For one of Label Studio's local files, its path.
        upload: For an upload to Label Studio, its own name as that was rewritten.
        cut_short: For an upload whose name was too long, the start and the end of that name.
    """

    parts: tuple[str, ...]
    spellings: tuple[str, ...]
    parameters: tuple[tuple[str, str], ...] = ()
    local_path: str | None = None
    upload: str | None = None
    cut_short: tuple[str, str] | None = None

    @property
    def is_image(self) -> bool:
        """Whether the file's name has an image's suffix."""
        return suffix(self.parts[-1]) in IMAGE_SUFFIXES


def address_of(name: str) -> Address | None:
    """Returns what a URL says about its file, or None if the name is an ordinary path."""
    url = _split_url(name)
    if not (url["scheme"] or url["host"] or _LABEL_STUDIO_PATH.search(url["path"])):
        return None
    host = url["host"] or ""
    path = unquote(url["path"])
    query = parse_qsl(url["query"] or "")
    parameters = tuple((key, value) for key, value in query if not _IRRELEVANT_PARAMETER.fullmatch(key))

    images_in_query = [value for _, value in query if suffix(value) in IMAGE_SUFFIXES]
    if suffix(path) not in IMAGE_SUFFIXES and len(images_in_query) == 1:  # as in download.php?file=cat.png
        image_path = images_in_query[0]
        if "/local-files" in path:
            parts = _path_parts(image_path)
            return Address(parts, parts[-1:], local_path=image_path)
        parts = _path_parts(f"{host}/{image_path}")
        return _upload_address(image_path) or Address(parts, parts[-1:], parameters)
    if upload := _upload_address(path):
        return upload

    parts = _path_parts(f"{host.lower()}/{path}")
    encoded_name = url["path"].rpartition("/")[2]
    with_query = encoded_name + name[url.end("path") :]
    # wget keeps the query in the name, curl keeps the percent-encoding, and S3 writes a space as a plus.
    spellings = (unquote(with_query), with_query, parts[-1], encoded_name, unquote(encoded_name.replace("+", " ")))
    return Address(parts, tuple(dict.fromkeys(spellings)), parameters)


def shortened_url(name: str) -> str:
    """Shortens a URL to what names its file: no user or password, and of the query only a parameter with that name.

    An ordinary path is returned as it is.
    """
    address = address_of(name)
    if address is None:
        return name
    url = _split_url(name)
    server = "" if url["host"] is None else f"{url['scheme'] or ''}//{url['host']}"
    if address.is_image and suffix(url["path"]) not in IMAGE_SUFFIXES:
        for parameter in (url["query"] or "").split("&"):
            if unquote(parameter).endswith(address.parts[-1]):
                return f"{server}{url['path']}?{parameter}"
    return server + url["path"]


def upload_names(file_name: str) -> set[str]:
    """Returns the names that Label Studio may give an uploaded file.

    It turns spaces into underscores and drops punctuation. It also loses the accents that a Mac sends apart from their
    letters, so there may be two names.
    """
    names = set()
    for form in ("NFC", "NFD"):
        with_underscores = unicodedata.normalize(form, file_name).strip().replace(" ", "_")
        names.add(unicodedata.normalize("NFC", re.sub(r"[^-\w.]", "", with_underscores)))
    return names


def _split_url(name: str) -> re.Match[str]:
    """Splits any text into `scheme`, `host`, `path` and `query`. `urlsplit` raises on a host with a bracket."""
    url = _URL.fullmatch(name)
    assert url is not None
    return url


def _path_parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", ".")) or ("",)


def _upload_address(path: str) -> Address | None:
    """Returns the address of an upload to Label Studio, or None if the path is not that of one."""
    upload = _UPLOAD.search(path)
    if not upload:
        return None
    name = upload["name"]
    cut = _CUT_SHORT_NAME.fullmatch(name) if len(upload["stored_path"]) == _MAX_UPLOAD_PATH_LENGTH else None
    # The folder of uploads may itself be the images, and then the files have their prefixes.
    spellings = (upload["prefix"] + name,) if upload["prefix"] else ()
    return Address((name,), spellings, upload=name, cut_short=(cut["start"], cut["end"]) if cut else None)
