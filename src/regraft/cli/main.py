"""The process of the `regraft` command, which ends as soon as its work and clean-up are done."""

import atexit
import os
import sys


def main() -> None:
    status: object = None
    atexit.register(lambda: _leave(status))  # before any library's handler, so that it runs last
    from regraft.cli.app import run

    try:
        run()
    except SystemExit as stop:
        status = stop.code
        raise


def _leave(status: object) -> None:
    """Python would spend over a second on taking torch's modules apart."""
    if isinstance(status, int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
