"""`servesmith sandbox`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from servesmith.cli.output import Format, FormatOption, failures_reported, say, show, show_json
from servesmith.sandbox import Sandbox, SandboxStatus

app = typer.Typer(
    name="sandbox",
    help="Run Temporal, Kubernetes, a registry, queues and a worker on this machine.",
    no_args_is_help=True,
)

Directory = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        help="Where the sandbox keeps its state.",
        show_default="$SERVESMITH_SANDBOX, else ~/.local/state/servesmith/sandbox",
    ),
]


@app.command()
def up(
    directory: Directory = None,
    kube_context: Annotated[
        str | None, typer.Option(help="Use this cluster, and start only Temporal and the worker.")
    ] = None,
    worker: Annotated[bool, typer.Option(help="Whether to run a worker.")] = True,
    output: FormatOption = Format.TEXT,
) -> None:
    """Start the sandbox, fetching its programs on first use, and wait until it works."""
    with failures_reported(output):
        _show(Sandbox(directory).up(kube_context=kube_context, worker=worker, progress=say), output)
    named = f" --dir {shlex.quote(str(directory))}" if directory else ""
    say(f'To aim kubectl and temporal at it: eval "$(servesmith sandbox env{named})"', "dim")


@app.command()
def env(directory: Directory = None, output: FormatOption = Format.TEXT) -> None:
    """Print the `export` lines that aim a shell at the sandbox."""
    with failures_reported(output):
        variables = Sandbox(directory).environment()
    if output is Format.JSON:
        show_json(variables)
    else:  # For a shell to read, so exactly as they are.
        sys.stdout.writelines(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items())


@app.command()
def status(directory: Directory = None, output: FormatOption = Format.TEXT) -> None:
    """Show the sandbox's addresses and the state of each part."""
    with failures_reported(output):
        _show(Sandbox(directory).status(), output, parts=True)


@app.command()
def load(
    image: Annotated[
        str, typer.Argument(help="An image reference, a `docker save` file or an OCI layout.")
    ],
    name: Annotated[str | None, typer.Option(help="Load it under this name instead.")] = None,
    directory: Directory = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Copy an image into the sandbox's registry, and print the reference to put in a spec."""
    with failures_reported(output):
        say(f"Loading {image}")
        reference = Sandbox(directory).load(image, name=name)
    if output is Format.JSON:
        show_json({"image": reference})
    else:
        show(reference)


@app.command()
def down(
    directory: Directory = None,
    purge: Annotated[bool, typer.Option("--purge", help="Also remove all its state.")] = False,
) -> None:
    """Stop the sandbox. Its endpoints, workflows and images return with the next `up`."""
    with failures_reported():
        sandbox = Sandbox(directory)
        sandbox.down(purge=purge, progress=say)
    if purge and not sandbox.directory.exists():
        say(f"Nothing is left in {sandbox.directory}.")
    else:
        say(f"No sandbox is running in {sandbox.directory} now.")


def _show(status: SandboxStatus, output: Format, parts: bool = False) -> None:
    if output is Format.JSON:
        show_json(status)
        return
    show(f"The sandbox in {status.directory} is {status.state}.", "bold")
    facts = {
        "Temporal UI": status.ui_url,
        "Temporal": status.temporal_address,
        "Cluster": status.kube_context,
        "Kubeconfig": status.kubeconfig,
        "Registry": status.registry,
        "Redis": status.queues.get("redis"),
        "SQS and S3": status.queues.get("sqs"),
        "Pub/Sub": status.queues.get("pubsub"),
        "Logs": status.logs.exists() and status.logs,
    }
    for label, value in facts.items():
        if value:
            show(f"  {label:<13}{value}")
    if parts and status.parts:
        show(f"\n  {'PART':<25}{'STATE':<12}RESTARTS", "dim")
        for part in status.parts:
            style = "" if part.state == "running" else "yellow"
            show(f"  {part.name:<25}{part.state:<12}{part.restarts}", style)
