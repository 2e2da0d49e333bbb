"""`serve`: a model behind HTTP."""

import ipaddress
import socket
from contextlib import suppress
from importlib.util import find_spec

from regraft.display.progress import showing_progress
from regraft.errors import InputError, missing_extra
from regraft.events import Note, emit
from regraft.storage import PathLike
from regraft.workflows.load import load


def serve(
    model: PathLike, *, host: str = "127.0.0.1", port: int = 8000, device: str | None = None
) -> None:
    """Answer `POST /predict` until stopped. Port 0 takes any that is free.

    It has no authentication, so by default only this machine can reach it.
    """
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("serve", "Serving")

    import uvicorn

    from regraft.serving.app import create_app

    predictor = load(model, device=device)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Try another --port."
        ) from None

    with listener:
        address, port = listener.getsockname()[:2]
        shown = f"[{address}]" if ":" in address else address
        is_local = ipaddress.ip_address(address).is_loopback
        app = create_app(predictor, ["localhost", host, shown] if is_local else None)
        with showing_progress():
            emit(
                Note(
                    f"Serving {len(predictor.classes):,} classes at http://{shown}:{port} (Ctrl-C "
                    "stops it)"
                )
            )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])
