"""The command line: a thin layer over the SDK."""

import io
import os
import sys
from typing import Annotated

import typer

from servesmith.cli.commands import LazyGroup
from servesmith.cli.output import FAILED, say, show

app = typer.Typer(
    name="servesmith",
    cls=LazyGroup,
    help="Turn a short spec into a model-serving endpoint on Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"servesmith {version('servesmith')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # As standard error does.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="servesmith")
    except Exception as error:
        if os.environ.get("PYTHONDEVMODE"):
            raise
        say(f"error (internal): {type(error).__name__}: {error}", "red")
        say("hint: This is a fault in Servesmith. PYTHONDEVMODE=1 shows the traceback.")
        sys.exit(FAILED)
