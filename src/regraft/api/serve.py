"""`serve`: a model behind HTTP."""

import ipaddress
import socket
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

from regraft import options
from regraft.display.progress import showing_progress
from regraft.errors import InputError, missing_extra
from regraft.events import Note, emit
from regraft.flags import option
from regraft.options import Option, documented
from regraft.runs.loading import open_predictor


@documented
def serve(
    model: options.Model,
    *,
    host: Annotated[
        str, Option("HOST", "0.0.0.0 opens it to the network, without a password.")
    ] = "127.0.0.1",
    port: Annotated[int, Option("N", "0 takes any that is free.")] = 8000,
    device: options.Device = None,
) -> None:
    """Answer predictions over HTTP, with a page to try it on.

    It runs until it is stopped. It has no authentication, so by default only this machine can
    reach it.
    """
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("serve", "Serving")

    import uvicorn

    from regraft.web.app import create_app

    predictor = open_predictor(model, device)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Try another {option('port')}."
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
