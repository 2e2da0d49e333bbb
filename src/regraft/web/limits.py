"""What keeps the server's memory bounded, whatever it is sent."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 32_000_000  # of one request
MAX_FILES = 32
MAX_PIXELS = 64_000_000  # of one image
LARGE_PIXELS = 8_000_000  # images with more are decoded one at a time, unless they are JPEG
MAX_REQUESTS = 64  # in progress at once
UPLOAD_SECONDS = 60

_TOO_LARGE = f"The upload is over {MAX_BYTES // 1_000_000} MB."


class Limits:
    """Refuses a POST before its body is read, or as soon as it proves too large or too slow."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._in_progress = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self._app(scope, receive, send)
        elif int(Headers(scope=scope).get("content-length", 0)) > MAX_BYTES:
            await JSONResponse({"detail": _TOO_LARGE}, 413)(scope, receive, send)
        elif self._in_progress >= MAX_REQUESTS:
            busy = JSONResponse(
                {"detail": "The server is busy. Try again."}, 503, {"Retry-After": "1"}
            )
            await busy(scope, receive, send)
        else:
            self._in_progress += 1
            try:
                await self._app(scope, _metered(receive), send)
            finally:
                self._in_progress -= 1


def _metered(receive: Receive) -> Receive:
    deadline, received = asyncio.get_running_loop().time() + UPLOAD_SECONDS, 0

    async def metered() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS} seconds.") from None

        received += len(message.get("body", b""))
        if received > MAX_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return metered
