"""Whom the reward server lets in, by a request's token, `Host` and origin, and what it replies to everyone else."""

import base64
from collections.abc import Mapping
from contextlib import suppress

from curation_pipeline.core.access import Access, Denial, WebPages, is_loopback
from curation_pipeline.errors import ConfigError
from curation_pipeline.serving.limits import RequestRefused

_MESSAGES = {
    Denial.FOREIGN_HOST: "Without a token, this server answers only at a loopback address, such as 127.0.0.1.",
    Denial.FOREIGN_PAGE: "Without a token, this server answers no request from a web page.",
    Denial.WRONG_TOKEN: "Send 'Authorization: Bearer TOKEN', or use the address http://:TOKEN@HOST:PORT.",
}


def server_access(host: str, token: str | None = None, *, no_token: bool = False) -> Access:
    """Returns whom a server that listens on `host` lets in.

    With a token, that is whoever sends it. Without one, it is any client but a web page, and only under a loopback
    name unless the user has passed `--no-token`.

    Raises:
        ConfigError: If other machines could reach the server, and the user has chosen neither a token nor
            `--no-token`; or if the user has chosen both.
    """
    if token and no_token:
        raise ConfigError("--no-token contradicts --token or CURATION_TOKEN. Give one or the other.")
    if token:
        return Access(token=token, any_host=True, web_pages=WebPages.ALL)
    if not (no_token or is_loopback(host)):
        raise ConfigError(
            f"Other machines can reach {host}. Set a secret in CURATION_TOKEN or --token, "
            "or pass --no-token to let anyone in."
        )
    return Access(token=None, any_host=no_token, web_pages=WebPages.NONE)


def require_access(access: Access, headers: Mapping[str, str]) -> None:
    """Refuses a request that is not let in: with the status 401 for a wrong token, and otherwise with 403."""
    denial = access.denial(headers, _offered_token(headers))
    if denial is not None:
        raise RequestRefused(_MESSAGES[denial], 401 if denial is Denial.WRONG_TOKEN else 403)


def _offered_token(headers: Mapping[str, str]) -> bytes:
    """Returns the bearer token or the password in the `Authorization` header, or no bytes if it has neither.

    A password in the address lets a trainer's client send the token with no change to its code.
    """
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.encode("latin-1")  # which gives back the bytes as they were sent
    if scheme.lower() == "basic":
        with suppress(ValueError):
            _user, _, password = base64.b64decode(credentials).partition(b":")
            return password
    return b""
