"""Keeping the pages of other sites from using a local app."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SameOrigin:
    """A browser says where each request comes from. Another site may only link to the page."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http" and not _is_allowed(scope):
            refusal = JSONResponse({"detail": "Only the app's own page may ask for this."}, 403)
            await refusal(scope, receive, guarded)
        else:
            await self._app(scope, receive, guarded)


def _is_allowed(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    own = f"http://{headers.get('host')}"
    is_own = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    is_link = (scope["method"], scope["path"]) == ("GET", "/")
    return is_link or (is_own and headers.get("origin", own) == own)
