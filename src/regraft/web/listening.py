"""Opening a port, and running an app on it."""

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from regraft.errors import InputError, missing_extra
from regraft.flags import option

if TYPE_CHECKING:
    from fastapi import FastAPI
    from uvicorn import Server


def require_extra(purpose: str) -> None:
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("serve", purpose)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Try another {option('port')}."
        ) from None

    # Otherwise each small answer on a kept connection waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    return f"http://{_host_of(listener)}:{listener.getsockname()[1]}"


def local_names(listener: socket.socket, host: str) -> list[str] | None:
    """What a browser may call a loopback listener; None for one that is open to the network."""
    is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    return ["localhost", host, _host_of(listener)] if is_local else None


def server_of(app: FastAPI) -> Server:
    import uvicorn

    config = uvicorn.Config(app, log_level="error", access_log=False, timeout_graceful_shutdown=10)
    return uvicorn.Server(config)


@contextmanager
def running(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """In a thread, while the block does other work."""
    server = server_of(app)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _host_of(listener: socket.socket) -> str:
    address: str = listener.getsockname()[0]
    return f"[{address}]" if ":" in address else address
