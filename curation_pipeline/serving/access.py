"""Who may ask."""

import base64
import secrets
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.network import is_loopback, names_loopback
from curation_pipeline.serving.limits import Refusal


@dataclass(frozen=True)
class Access:
    token: str | None = None
    anyone: bool = False

    def require_safe(self, host: str) -> None:
        if self.token and self.anyone:
            raise ConfigError("--no-token contradicts --token or CURATION_TOKEN. Give one or the other.")
        if not (self.token or self.anyone or is_loopback(host)):
            raise ConfigError(
                f"Other machines can reach {host}. Set a secret in CURATION_TOKEN or --token, "
                "or pass --no-token to let anyone in."
            )

    def check(self, headers: Headers) -> None:
        if self.token:
            if not secrets.compare_digest(_offered(headers), self.token.encode()):
                raise Refusal("Send 'Authorization: Bearer TOKEN', or use the address http://:TOKEN@HOST:PORT.", 401)
        elif "origin" in headers:
            raise Refusal("Without a token, this server answers no web page.", 403)
        elif not (self.anyone or names_loopback(headers.get("host", ""))):
            raise Refusal("Without a token, this server answers only at a loopback address, such as 127.0.0.1.", 403)


def _offered(headers: Headers) -> bytes:
    """A password in the address lets a trainer's client send the token with no change to its code."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""
