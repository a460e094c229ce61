"""URLs without their passwords and signatures. An exported reward carries this file."""

import re
from typing import Any
from urllib.parse import unquote

# A port is no password. A password may hold a slash or an @, as keys that were pasted unquoted do.
_LOGIN = re.compile(
    r"""(?<=://)[^\s/:"\[]*:(?!:|\d*(?:[/?\#\s"\\]|$))[^\s"@]*@(?:[^\s"/?\#]*@)?
    | (?:(?<=http://)|(?<=https://))[^\s"/?\#]*@""",
    re.VERBOSE | re.IGNORECASE,
)
_PARAMETERS = re.compile(r"""[?#&](?:[^\s"<>\\'#]+|'(?![,\]]))+""")
_WHOLE_URL = re.compile(r"[a-z][a-z0-9+.-]*://[^?]*(\?\S*)?", re.IGNORECASE)
_SECRET = re.compile(
    r".*(signature|token|secret|pass(w(or)?d|code|phrase|key)|credentials?|(api|access|auth|account|private|rl)[-_]?key|hmac|jwt).*"
    r"|(.*[-_])?(sig|sign|auth|authorization|key|pass|pwd|pw|pin|otp|code|hash|md5|session(_?id)?|sas|ticket|hdnts|hdnea)"
    r"|hm|oh|tempauth|sessionid|verify",
    re.IGNORECASE,
)
# These come with a signature, and change when it is made again: AWS, Google, Azure, Tencent, Discord and Meta.
_WITH_SIGNATURE = re.compile(
    r"(x-(amz|goog|oss|bce|tos)|q|response)-.*|_nc_.*|.*(expires?|expiry|expiration|accessid).*|key-pair-id|policy"
    r"|s[eiprstv]|spr|sip|srt|ses|sdd|sk(oid|tid|t|e|s|v)|rsc[cdelt]|exp?|e|is|oe|t|ts|timestamp|nonce|x-id",
    re.IGNORECASE,
)
_NAMES_A_FILE = re.compile(r".*(id|name|file|path|sheet|version|revision|ref|rev|sha|commit)|d", re.IGNORECASE)
_RANDOM = re.compile(
    r"(?=.*\d)(?=.*[a-z])[\w+/=~-]*[a-z\d]{16}[\w+/=~-]*|eyJ[\w.-]+|[a-f\d-]{36}", re.IGNORECASE | re.ASCII
)
_FILE = re.compile(r".*\.[a-z][a-z0-9]{1,6}")
_ENDS_OF_SENTENCES = ".,:;)'"


def without_secrets(text: str) -> str:
    """Takes the login and the signature out of each URL in a text. A URL that has neither stays as it is.

    What is left is the same however often the URL is signed. Sample ids depend on it.
    """
    if "://" not in text:
        return text
    ends = "" if is_whole_url(text) else _ENDS_OF_SENTENCES
    return _PARAMETERS.sub(lambda found: _unsigned(found[0], ends), _LOGIN.sub("", text))


def has_secrets(text: str) -> bool:
    return without_secrets(text) != text


def is_whole_url(text: str) -> bool:
    """As against a sentence that holds one."""
    return _WHOLE_URL.fullmatch(text) is not None


def record_without_secrets(value: Any) -> Any:
    """The same for every text in lists and dicts."""
    if isinstance(value, dict):
        return {record_without_secrets(key): record_without_secrets(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(record_without_secrets, value))
    return without_secrets(value) if isinstance(value, str) else value


def _unsigned(written: str, ends: str) -> str:
    query = written.rstrip(ends)
    pairs = [(pair, *map(unquote, pair.removeprefix("amp;").partition("=")[::2])) for pair in query[1:].split("&")]
    if not any(_is_secret(name, value) for _, name, value in pairs) or (query[0] == "#" and "=" not in query):
        return written
    kept = [pair for pair, name, value in pairs if pair and not _goes(name, value)]
    return (query[0] + "&".join(kept) if kept else "") + written[len(query) :]


def _goes(name: str, value: str) -> bool:
    return _is_secret(name, value) or _WITH_SIGNATURE.fullmatch(name) is not None


def _is_secret(name: str, value: str) -> bool:
    if _SECRET.fullmatch(name):
        return not (name.lower() == "key" and _FILE.fullmatch(value))
    return not _NAMES_A_FILE.fullmatch(name) and _RANDOM.fullmatch((value or name)[:512]) is not None
