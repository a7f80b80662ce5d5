"""What several commands take, and how they find the stack to talk to."""

import getpass
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servesmith.cli.output import say
from servesmith.sandbox import Sandbox

if TYPE_CHECKING:
    from servesmith.client import Client

Name = Annotated[str, typer.Argument(metavar="NAME", help="The endpoint's name.")]
SpecFile = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="A YAML or JSON file, - for standard input, or app.py:name."
    ),
]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The endpoint's namespace.")]
Actor = Annotated[str | None, typer.Option(help="Who.", show_default="your login")]
Rebuild = Annotated[bool, typer.Option("--rebuild", help="Resolve the pip requirements afresh.")]
Config = Annotated[
    Path | None, typer.Option(help="A YAML file of settings.", show_default="$SERVESMITH_CONFIG")
]


def whoami() -> str | None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return None


def fall_back_on_sandbox() -> None:
    """With no Temporal configured, aims this process at a running sandbox, and says so."""
    if os.environ.get("TEMPORAL_ADDRESS") or not (sandbox := Sandbox()).running():
        return
    from servesmith.backends.temporal import configured_address

    if configured_address():
        return
    variables = sandbox.environment()
    own_settings = {k: v for k, v in os.environ.items() if k.startswith("SERVESMITH_")}
    os.environ.update(variables | own_settings)
    say(f"Using the sandbox at {variables['TEMPORAL_ADDRESS']}.", "dim")


class _Saying(logging.Handler):
    """What the SDK logs is progress, to someone at a terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def say_what_the_sdk_logs() -> None:
    logger = logging.getLogger("servesmith")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Saying()]


async def connect() -> "Client":
    from servesmith.client import Client  # Offline commands do without Temporal's import.

    fall_back_on_sandbox()
    say_what_the_sdk_logs()
    return await Client.connect()
