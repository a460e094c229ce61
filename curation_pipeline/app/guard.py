"""Keeping out other users, other machines, and other sites that are open in the same browser."""

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from curation_pipeline.core.access import Access, Denial, WebPages

_MESSAGES = {
    Denial.FOREIGN_HOST: "This app answers only at a loopback address, such as 127.0.0.1.",
    Denial.FOREIGN_PAGE: "This app answers only its own page.",
    Denial.WRONG_TOKEN: "Open the whole address that 'curation ui' printed. It is new at each start.",
}
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


class Guard:
    """Middleware that lets in only requests whose path starts with the app's secret token.

    It redirects `/?token=...`, the address that the user is given, to the page at `/<token>/`.

    The token is never a cookie, which a browser would also send to another user's server on any port of this host.
    Unless `any_host` is set, the `Host` must be a loopback name, since a foreign one may have been pointed here.
    """

    def __init__(self, app: ASGIApp, token: str, *, any_host: bool) -> None:
        self._app = app
        self._access = Access(token=token, any_host=any_host, web_pages=WebPages.SAME_ORIGIN)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes a request to the app or refuses it, and adds the security headers to whichever response is sent."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _SECURITY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        responder = refusal or self._app
        await responder(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        """Returns the response that is sent in the app's place, or None if the request is let in."""
        token_in_path, _, route = request.scope["path"].removeprefix("/").partition("/")
        is_start_page = not route
        denial = self._access.denial(request.headers, token_in_path.encode(), may_be_linked=is_start_page)
        if denial is None:
            return None
        token_in_query = request.query_params.get("token", "")
        if denial is Denial.WRONG_TOKEN and self._access.is_token(token_in_query.encode()):
            return RedirectResponse(f"/{self._access.token}/")
        return PlainTextResponse(_MESSAGES[denial], 403)
