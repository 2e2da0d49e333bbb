"""`serve`: a model behind HTTP."""

from contextlib import suppress
from typing import Annotated

from regraft import options
from regraft.display.progress import showing_progress
from regraft.events import Note, emit
from regraft.options import Option, documented
from regraft.runs.loading import open_predictor
from regraft.web.listening import listen, local_names, require_extra, server_of, url_of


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
    """Serve predictions over HTTP, with a page to try it on.

    It runs until it is stopped. It has no authentication, so by default only this machine can
    reach it.
    """
    require_extra("Serving")
    from regraft.web.app import create_app

    predictor = open_predictor(model, device)
    with listen(host, port) as listener:
        app = create_app(predictor, local_names(listener, host))
        with showing_progress():
            classes = len(predictor.classes)
            emit(Note(f"Serving {classes:,} classes at {url_of(listener)} (Ctrl-C stops it)"))
        with suppress(KeyboardInterrupt):
            server_of(app).run([listener])
