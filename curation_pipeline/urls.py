"""Keeping the passwords and signatures in URLs out of logs, tables and ids.

`without_secrets` decides what a secret is, and the rest builds on it. An exported reward carries a copy of this file,
so it imports only the standard library and must run on Python 3.10.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

# The "user:password@" after a scheme, and for the web also a lone "token@". A port is no password. A password may
# hold a slash or an @, as keys that were pasted unquoted do.
_LOGIN = re.compile(
    r"""(?<=://)[^\s/:"\[]*:(?!:|\d*(?:[/?\#\s"\\]|$))[^\s"@]*@(?:[^\s"/?\#]*@)?
    | (?:(?<=http://)|(?<=https://))[^\s"/?\#]*@""",
    re.VERBOSE | re.IGNORECASE,
)
# A query or a fragment, from its opening mark up to a space, a quote or the next fragment.
_PARAMETER_LIST = re.compile(r"""[?#&](?:[^\s"<>\\'#]+|'(?![,\]]))+""")
_WHOLE_URL = re.compile(r"[a-z][a-z0-9+.-]*://[^?]*(\?\S*)?", re.IGNORECASE)
_WEB_URL_WITH_QUERY = re.compile(r"(https?://[^?]*)(\?.*)", re.DOTALL)

_SECRET_NAME = re.compile(
    r".*(signature|token|secret|pass(w(or)?d|code|phrase|key)|credentials?|(api|access|auth|account|private|rl)[-_]?key|hmac|jwt).*"
    r"|(.*[-_])?(sig|sign|auth|authorization|key|pass|pwd|pw|pin|otp|code|hash|md5|session(_?id)?|sas|ticket|hdnts|hdnea)"
    r"|hm|oh|tempauth|sessionid|verify",
    re.IGNORECASE,
)
# These come with a signature, and change when it is made again: AWS, Google, Azure, Tencent, Discord and Meta.
_SIGNATURE_COMPANION_NAME = re.compile(
    r"(x-(amz|goog|oss|bce|tos)|q|response)-.*|_nc_.*|.*(expires?|expiry|expiration|accessid).*|key-pair-id|policy"
    r"|s[eiprstv]|spr|sip|srt|ses|sdd|sk(oid|tid|t|e|s|v)|rsc[cdelt]|exp?|e|is|oe|t|ts|timestamp|nonce|x-id",
    re.IGNORECASE,
)
# These say which file is meant, so they stay even if their values look random.
_FILE_SELECTOR_NAME = re.compile(r".*(id|name|file|path|sheet|version|revision|ref|rev|sha|commit)|d", re.IGNORECASE)
# A long run of letters and digits, a JSON web token, or a UUID.
_RANDOM_LOOKING_VALUE = re.compile(
    r"(?=.*\d)(?=.*[a-z])[\w+/=~-]*[a-z\d]{16}[\w+/=~-]*|eyJ[\w.-]+|[a-f\d-]{36}", re.IGNORECASE | re.ASCII
)
_MAX_CHARACTERS_TESTED_FOR_RANDOMNESS = 512  # that pattern is slow on a long text
_FILE_NAME = re.compile(r".*\.[a-z][a-z0-9]{1,6}")
_SENTENCE_PUNCTUATION = ".,:;)'"
_LINK_MARK = re.compile(r"#link-[0-9a-f]{16}$")  # what `storable_name` appends


def without_secrets(text: str) -> str:
    """Returns a text with the login and the signature taken out of each URL in it. Other URLs stay as they are.

    What is left is the same however often the URL is signed anew. Stored ids depend on it, so it must not change.
    """
    if "://" not in text:
        return text
    punctuation = "" if is_whole_url(text) else _SENTENCE_PUNCTUATION
    without_logins = _LOGIN.sub("", text)
    return _PARAMETER_LIST.sub(lambda match: _without_secret_parameters(match[0], punctuation), without_logins)


def has_secrets(text: str) -> bool:
    """Returns whether the text holds a URL with a login or a signature."""
    return without_secrets(text) != text


def record_without_secrets(record: Any) -> Any:
    """Returns a copy of nested lists and dicts in which no text, and no key, holds a URL's login or signature."""
    return _map_texts(without_secrets, record, keys_too=True)


def is_whole_url(text: str) -> bool:
    """Returns whether the text is one URL, as against a sentence that holds one."""
    return _WHOLE_URL.fullmatch(text) is not None


def split_query(location: str) -> tuple[str, str]:
    """Returns a web address without its query, and the query with its question mark.

    Any other location comes back whole, with an empty query: there a question mark is part of a name.
    """
    match = _WEB_URL_WITH_QUERY.fullmatch(location)
    return (match[1], match[2]) if match else (location, "")


def storable_name(text: str) -> str:
    """Returns a name that may be stored in place of a URL with secrets. Any other text stays as it is.

    The name is the URL without its secrets, and a mark such as `#link-0123456789abcdef`. The mark is a hash of the
    query, since two URLs may differ in nothing but a token. By it, a reader of images finds the real URL again.
    """
    public_url = without_secrets(text)
    if public_url == text or not is_whole_url(text):
        return text
    _, query = split_query(text)
    return f"{public_url}#link-{hashlib.sha256(query.encode()).hexdigest()[:16]}"


def stands_for_secret_url(name: str) -> bool:
    """Returns whether `storable_name` made this name of a URL with secrets, so that it cannot be fetched as it is."""
    return _LINK_MARK.search(name) is not None


def display_name(name: str) -> str:
    """Returns a path or URL to show to the user: without secrets, and without the mark that `storable_name` adds."""
    if "://" not in name:
        return name
    return _LINK_MARK.sub("", storable_name(name))


def with_storable_names(value: Any) -> Any:
    """Returns a copy of nested lists and dicts in which each URL with secrets is replaced by its `storable_name`."""
    return _map_texts(storable_name, value, keys_too=False)


def secret_links(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the `storable_name` and the URL itself for each URL with secrets in a table's row, lists included."""
    for value in values.values():
        cells = value if isinstance(value, list) else [value]
        for cell in cells:
            if not isinstance(cell, str):
                continue
            name = storable_name(cell)
            if name != cell:
                yield name, cell


def _map_texts(function: Callable[[str], str], value: Any, *, keys_too: bool) -> Any:
    """Returns a copy of nested lists and dicts with the function applied to every text."""

    def mapped(part: Any) -> Any:
        if isinstance(part, dict):
            return {mapped(key) if keys_too else key: mapped(item) for key, item in part.items()}
        if isinstance(part, list):
            return [mapped(item) for item in part]
        return function(part) if isinstance(part, str) else part

    return mapped(value)


class _Parameter(NamedTuple):
    """One `name=value` of a query: as it was written, and its two sides without percent-encoding."""

    written: str
    name: str
    value: str

    @classmethod
    def parse(cls, written: str) -> "_Parameter":
        """Reads one pair. In a URL that was copied from HTML, where `&` is `&amp;`, it begins with `amp;`."""
        name, _, value = written.removeprefix("amp;").partition("=")
        return cls(written, unquote(name), unquote(value))

    @property
    def is_secret(self) -> bool:
        """Whether its name is one that secrets have, or its value looks random and does not say which file is meant."""
        if _SECRET_NAME.fullmatch(self.name):
            is_object_key = self.name.lower() == "key" and _FILE_NAME.fullmatch(self.value)
            return not is_object_key
        if _FILE_SELECTOR_NAME.fullmatch(self.name):
            return False
        content = self.value or self.name
        return _RANDOM_LOOKING_VALUE.fullmatch(content[:_MAX_CHARACTERS_TESTED_FOR_RANDOMNESS]) is not None

    @property
    def belongs_to_signature(self) -> bool:
        """Whether it is a secret, or comes with one, as the time at which a signature expires does."""
        return self.is_secret or _SIGNATURE_COMPANION_NAME.fullmatch(self.name) is not None


def _without_secret_parameters(written: str, punctuation: str) -> str:
    """Returns a query or a fragment without its secrets and their companions. One with no secret stays as it is.

    Args:
        written: The parameters, beginning with their `?`, `#` or `&`.
        punctuation: Characters that, at the end, belong to the surrounding sentence and are kept.
    """
    query = written.rstrip(punctuation)
    opening_mark = query[0]
    parameters = [_Parameter.parse(pair) for pair in query[1:].split("&")]
    is_plain_fragment = opening_mark == "#" and "=" not in query
    if is_plain_fragment or not any(parameter.is_secret for parameter in parameters):
        return written
    kept = [parameter.written for parameter in parameters if parameter.written and not parameter.belongs_to_signature]
    public_query = opening_mark + "&".join(kept) if kept else ""
    return public_query + written[len(query) :]
