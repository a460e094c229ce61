"""Keeping out other users, other machines, and other sites that are open in the same browser."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from curation_pipeline.core.network import names_loopback

_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


class Guard:
    """Lets in requests whose path starts with the token, and leads `/?token=...` to the page at `/<token>/`.

    The token is never a cookie, which a browser would also send to another user's server on any port of this host.
    Unless `any_host` is set, the `Host` must be a loopback name, since a foreign one may have been pointed here.
    """

    def __init__(self, app: ASGIApp, token: str, *, any_host: bool) -> None:
        self._app = app
        self._token = token
        self._any_host = any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "")
        if not (self._any_host or names_loopback(host)):
            return PlainTextResponse("This app answers only at a loopback address, such as 127.0.0.1.", 403)
        given_token, _, route = request.scope["path"].removeprefix("/").partition("/")
        is_foreign_origin = request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}")
        is_from_another_site = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign_origin or (is_from_another_site and route):  # a link may lead to the page itself
            return PlainTextResponse("This app answers only its own page.", 403)
        if self._is_token(given_token):
            return None
        if self._is_token(request.query_params.get("token", "")):
            return RedirectResponse(f"/{self._token}/")
        return PlainTextResponse("Open the whole address that 'curation ui' printed. It is new at each start.", 403)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())
