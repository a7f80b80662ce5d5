"""`top`: live traffic. It asks the proxies through the cluster, so it costs Temporal nothing."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.live import Live
from rich.text import Text

from servesmith.cli.common import Namespace, fall_back_on_sandbox
from servesmith.cli.output import (
    Format,
    FormatOption,
    failures_reported,
    printable,
    show_json,
    show_table,
    stdout,
    table_lines,
)
from servesmith.core.api import EndpointRequest
from servesmith.core.errors import NotFoundError
from servesmith.core.loading import parse_request
from servesmith.core.report import Rates, Traffic

_INTERVAL = 1

app = typer.Typer()


@app.command()
def top(
    name: Annotated[
        str | None, typer.Argument(help="One endpoint, by track and by caller.", show_default="all")
    ] = None,
    namespace: Namespace = "default",
    once: Annotated[
        bool, typer.Option("--once", help="Print it once, as without a terminal.")
    ] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show the traffic of endpoints that have a proxy, until Ctrl-C."""
    from servesmith.backends.cluster import Cluster
    from servesmith.backends.cluster.proxies import traffic_in

    async def follow() -> None:
        async with await Cluster.connect() as cluster:
            if not (found := await traffic_in(cluster, namespace, name)):
                raise _no_proxy(namespace, name)
            if output is Format.JSON:
                show_json(found)
            elif once or not stdout.is_terminal:
                show_table(_rows(found, in_detail=bool(name)))
            else:
                with Live(console=stdout, auto_refresh=False) as live:
                    while True:
                        lines = table_lines(_rows(found, in_detail=bool(name)))
                        live.update(Text(printable("\n".join(lines)), no_wrap=True), refresh=True)
                        await asyncio.sleep(_INTERVAL)
                        found = await traffic_in(cluster, namespace, name)

    with failures_reported(output):
        parse_request(EndpointRequest, {"name": name or "any", "namespace": namespace})
        fall_back_on_sandbox()
        asyncio.run(follow())


def in_words(traffic: Traffic) -> str:
    """For `status`."""
    if traffic.in_flight is None:
        return "unknown"
    parts = [
        f"{traffic.in_flight} in flight, {traffic.queued} queued",
        f"{traffic.requests_per_second:.1f} requests/s",
        traffic.error_rate is not None and f"{traffic.error_rate:.1%} errors",
        traffic.p50_ms is not None and f"p50 {traffic.p50_ms} ms, p99 {traffic.p99_ms} ms",
    ]
    return ", ".join(part for part in parts if part)


def _rows(found: dict[str, Traffic], *, in_detail: bool) -> Iterator[dict[str, object]]:
    for name, traffic in found.items():
        yield _row(name, traffic, traffic.in_flight, traffic.queued)
        for kind, parts in (("track", traffic.tracks), ("caller", traffic.callers)):
            yield from (_row(f"{kind}={part}", parts[part]) for part in parts if in_detail)


def _row(
    name: str, rates: Rates, in_flight: int | None = None, queued: int | None = None
) -> dict[str, object]:
    def shown(value: float | None, form: str = "") -> str | None:
        return None if value is None else format(value, form)

    return {
        "NAME": name,
        "ACTIVE": shown(in_flight),
        "QUEUED": shown(queued),
        "REQ/S": shown(rates.requests_per_second, ".1f"),
        "REFUSED": shown(rates.refused_per_second, ".1f"),
        "ERRORS": shown(rates.error_rate, ".1%"),
        "P50": shown(rates.p50_ms),
        "P99": shown(rates.p99_ms),
    }


def _no_proxy(namespace: str, name: str | None) -> NotFoundError:
    subject = f"There is no endpoint {name} with" if name else "No endpoint has"
    return NotFoundError(
        f"{subject} a proxy in the namespace {namespace}, so no traffic is counted.",
        hint="Name another with --namespace, or add `proxy: {enabled: true}` to the spec.",
    )
