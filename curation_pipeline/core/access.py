"""The access check that the web app and the reward server share.

A request must pass up to three guards, in this order:

1. Its `Host` is a loopback name. This stops DNS rebinding, where a foreign name has been pointed at this machine.
2. It does not come from an unwanted web page, since any site that is open in a browser can send requests to loopback.
3. It has the secret token. This keeps out other users of this machine, and other machines.

Each server chooses which guards apply, takes the token from wherever its clients put it, and words its own refusals.
"""

import ipaddress
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


class WebPages(Enum):
    """The web pages that may send requests to a server."""

    NONE = auto()
    SAME_ORIGIN = auto()  # only those that the server itself has served
    ALL = auto()


class Denial(Enum):
    """The guard that a request has failed."""

    FOREIGN_HOST = auto()
    FOREIGN_PAGE = auto()
    WRONG_TOKEN = auto()


@dataclass(frozen=True, kw_only=True)
class Access:
    """Whom a server lets in.

    Attributes:
        token: The secret that every request must have, or None if none is needed.
        any_host: Whether the `Host` header may be other than a loopback name.
        web_pages: The web pages that may send requests.
    """

    token: str | None
    any_host: bool
    web_pages: WebPages

    def denial(self, headers: Mapping[str, str], offered_token: bytes, *, may_be_linked: bool = False) -> Denial | None:
        """Returns the first guard that a request fails, or None if it is let in.

        Args:
            headers: The request's headers, by their names in lower case.
            offered_token: What the request gives as the token. It is empty if the request gives none.
            may_be_linked: Whether a link on another site may lead to what is asked for, as to the app's start page.
        """
        if not (self.any_host or _is_loopback_header(headers.get("host", ""))):
            return Denial.FOREIGN_HOST
        if self._is_from_unwanted_page(headers, may_be_linked):
            return Denial.FOREIGN_PAGE
        if self.token is not None and not self.is_token(offered_token):
            return Denial.WRONG_TOKEN
        return None

    def is_token(self, offered: bytes) -> bool:
        """Returns whether this is the secret token. The time that it takes does not tell how much of it was right."""
        return self.token is not None and secrets.compare_digest(offered, self.token.encode())

    def _is_from_unwanted_page(self, headers: Mapping[str, str], may_be_linked: bool) -> bool:
        """Returns whether a web page that `web_pages` does not allow has sent the request.

        It judges by `Origin` and `Sec-Fetch-Site`, which a browser sets and a page cannot forge.
        """
        if self.web_pages is WebPages.ALL:
            return False
        if self.web_pages is WebPages.NONE:
            return "origin" in headers
        host = headers.get("host", "")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return True
        is_from_another_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        return is_from_another_site and not may_be_linked


def is_loopback(host: str) -> bool:
    """Returns whether a host name or an IP address, given without a port, can be reached from this machine alone."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_loopback_header(host_header: str) -> bool:
    """Returns whether a `Host` header, such as `localhost:8765` or `[::1]`, names a loopback address."""
    name, _, port = host_header.rpartition(":")
    host = name if port.isdigit() else host_header
    return is_loopback(host.strip("[]"))
