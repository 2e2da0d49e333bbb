"""The `regraft` command: its subcommands, and how errors become exit statuses."""

import functools
import inspect
import io
import os
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import regraft
from regraft.cli import commands
from regraft.cli.signatures import with_flags_of
from regraft.display.text import console, plain
from regraft.errors import InputError, RegraftError
from regraft.flags import naming_flags
from regraft.runtime.allocator import keep_freed_memory
from regraft.runtime.openmp import spin_briefly

COMMANDS = (
    *("demo", "label", "inspect", "fit", "tune", "compare", "evaluate"),
    *("predict", "embed", "export", "serve", "models", "recipes", "cache"),
)


class _PlainHelp:
    def get_help_option(self, ctx: Any) -> Any:
        """Typer would show `--help <bool>`."""
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.metavar = ""
        return option


class _Command(_PlainHelp, TyperCommand):
    pass


class _Group(_PlainHelp, TyperGroup):
    pass


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    app.callback()(_options)
    for name in names:
        printing = getattr(commands, name)
        lines = (inspect.getdoc(printing) or "").splitlines()
        examples = [f"Example: {line}" for line in lines]
        command = with_flags_of(getattr(regraft, name), printing)
        app.command(name, cls=_Command, epilog="\n\n".join(examples))(_with_exit_status(command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(regraft.__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", metavar="", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Labelled images in; a fine-tuned classifier and an honest score out.

    Start with `regraft demo`, then `regraft fit YOUR_PHOTOS/`.
    """


def _with_exit_status(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: object) -> None:
        try:
            with naming_flags():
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


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page must not cost the results
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.pop("MPLBACKEND", None)  # a notebook's own may not be installed here
    keep_freed_memory()
    spin_briefly()
    asked = [name for name in sys.argv[1:2] if name in COMMANDS]  # the others need not be imported
    build_app(asked or COMMANDS)(prog_name="regraft")
