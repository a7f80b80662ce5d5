"""Commands that go straight to the cluster. They work with no Temporal and no worker."""

import asyncio
from typing import Annotated

import typer

from servesmith.cli.bodies import ContentType, Data, File, Form, body_from
from servesmith.cli.common import Name, Namespace, fall_back_on_sandbox, say_what_the_sdk_logs
from servesmith.cli.output import (
    Format,
    FormatOption,
    answer_shown,
    failures_reported,
    say,
    show,
    show_json,
)
from servesmith.core.names import CANARY, MODEL_CONTAINER

app = typer.Typer()


@app.command()
def invoke(
    name: Name,
    namespace: Namespace = "default",
    path: Annotated[str, typer.Option(help="What to ask the model for.")] = "/",
    data: Data = None,
    file: File = None,
    form: Form = None,
    content_type: ContentType = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, help="Seconds of silence to put up with.")
    ] = 300,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="How to print a failure.")
    ] = Format.TEXT,
) -> None:
    """Send one request, and print the answer as it arrives. With a body it is a POST."""
    from servesmith.cluster_access import ClusterAccess

    async def call() -> None:
        body = body_from(data, file, form, content_type)
        async with ClusterAccess(namespace, name).call(path, body, timeout=timeout) as response:
            with answer_shown() as write:
                async for chunk in response.content.iter_any():
                    write(chunk)

    with failures_reported(output):
        fall_back_on_sandbox()
        asyncio.run(call())


@app.command()
def port_forward(
    name: Name,
    namespace: Namespace = "default",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The local port. 0 picks a free one.")
    ] = 8080,
    address: Annotated[str, typer.Option(help="The local address.")] = "127.0.0.1",
    output: FormatOption = Format.TEXT,
) -> None:
    """Make an endpoint answer on a local port, until Ctrl-C."""
    from servesmith.cluster_access import ClusterAccess

    async def forward() -> None:
        async with ClusterAccess(namespace, name).port_forward(address, port) as url:
            if output is Format.JSON:
                show_json({"endpoint": name, "namespace": namespace, "url": url}, indent=None)
            else:
                show(url)
            say(f"Forwarding to {namespace}/{name}. Ctrl-C stops it.", "dim")
            await asyncio.Event().wait()

    with failures_reported(output):
        fall_back_on_sandbox()
        say_what_the_sdk_logs()
        asyncio.run(forward())


@app.command()
def logs(
    name: Name,
    namespace: Namespace = "default",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as lines come.")] = False,
    previous: Annotated[
        bool, typer.Option("--previous", help="From before the last restart.")
    ] = False,
    container: Annotated[str, typer.Option("--container", "-c", help="Whose.")] = MODEL_CONTAINER,
    tail: Annotated[int | None, typer.Option(min=0, help="Only each pod's last lines.")] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Print the logs of an endpoint's pods. JSON has one object on each line."""
    from servesmith.cluster_access import ClusterAccess

    async def read() -> None:
        direct = ClusterAccess(namespace, name)
        async for line in direct.logs(container, follow=follow, previous=previous, tail=tail):
            if output is Format.JSON:
                show_json(line, indent=None)
            else:
                track = f"{line.track} " if line.track == CANARY else ""
                show(f"[{track}{line.pod.rpartition('-')[2][-5:]}] {line.text}")

    with failures_reported(output):
        fall_back_on_sandbox()
        asyncio.run(read())
