"""The `regraft` command: its subcommands, and how errors become exit statuses."""

import functools
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import regraft
from regraft.cli import deploying, listings, searching, training, using
from regraft.display.text import console, plain
from regraft.errors import InputError, RegraftError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(regraft.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Labelled images in; a fine-tuned classifier and an honest score out.

    Start with `regraft demo`, then `regraft fit YOUR_PHOTOS/`.
    """


def _with_exit_status(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: object) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise  # the reader of our output has gone, as `head` does; Typer ends quietly
        except (RegraftError, OSError, KeyboardInterrupt) as error:
            label = "" if isinstance(error, KeyboardInterrupt) else "Error: "
            console(stderr=True).print(
                plain(label, "bold red") + plain(str(error) or "Stopped."), soft_wrap=True
            )
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None

    return guarded


_COMMANDS: tuple[Callable[..., None], ...] = (
    training.demo,
    training.inspect,
    training.fit,
    searching.tune,
    searching.compare,
    using.evaluate,
    using.predict,
    deploying.export,
    deploying.serve,
    listings.models,
    listings.recipes,
    listings.cache,
)
for _command in _COMMANDS:
    app.command()(_with_exit_status(_command))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page must not cost the results
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="regraft")
    finally:
        gc.freeze()  # or the interpreter spends half a second collecting torch's modules at exit
