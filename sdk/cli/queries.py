"""Commands that show endpoints. Those about one endpoint still work while Temporal is down."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from servesmith.cli.common import Name, Namespace, connect
from servesmith.cli.output import (
    Format,
    FormatOption,
    failures_reported,
    say,
    say_problem,
    show,
    show_facts,
    show_json,
    show_table,
    stdout,
)
from servesmith.cli.steps import rollout_lines, step_table
from servesmith.cli.top import in_words
from servesmith.cli.yaml_output import show_yaml
from servesmith.core.api import RevisionSummary
from servesmith.core.errors import Code, NotFoundError, ServesmithError
from servesmith.core.names import Endpoint
from servesmith.core.report import Outcome, QueueStatus, Report
from servesmith.core.spec import EndpointSpec
from servesmith.core.spec.stored import read_stored
from servesmith.core.weights.pins import in_units

if TYPE_CHECKING:
    from servesmith.activities.queries.status import Inspector
    from servesmith.client import Client

T = TypeVar("T")

app = typer.Typer()


@app.command()
def status(
    name: Name, namespace: Namespace = "default", output: FormatOption = Format.TEXT
) -> None:
    """Show an endpoint's health and its last operation."""
    with failures_reported(output):
        report = _read(
            namespace,
            name,
            lambda client: client.status(name, namespace=namespace),
            lambda inspector, endpoint: inspector.status(endpoint),
        )
    if output is Format.JSON:
        show_json(report)
        return
    show(f"{namespace}/{name} is {report.health}: {_ready(report)} replicas ready", "bold")
    facts = {
        "URL": report.url,
        "Revision": report.revision,
        "Image": report.image and report.image.requested,
        "Pinned to": report.image and report.image.pinned and report.image.resolved,
        "Weights": "; ".join(f"{x.resolved}, {in_units(x.bytes)}" for x in report.weights or ()),
        "Queue": report.queue and _queue(report.queue),
        "Traffic": report.traffic and in_words(report.traffic),
        "Operation": f"{report.operation}, {report.outcome} ({report.operation_id})",
    }
    show_facts(facts)
    if report.steps:
        stdout.print("", step_table(report), sep="\n")
    for line in rollout_lines(report) if report.outcome == Outcome.RUNNING else ():
        show(line)
    for warning in report.warnings:
        show(f"warning: {warning}", "yellow")
    if report.error:
        say_problem(report.error, show)


@app.command("list")
def list_endpoints(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only this one.", show_default="all")
    ] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show every endpoint and its health."""

    async def listing() -> list[Report]:
        return await (await connect()).list(namespace=namespace)

    with failures_reported(output):
        reports = asyncio.run(listing())
    if output is Format.JSON:
        show_json(reports)
    elif not reports:
        say(f"There are no endpoints{f' in {namespace}' if namespace else ''}.")
    else:
        show_table(
            {
                "NAMESPACE": report.namespace,
                "NAME": report.endpoint,
                "HEALTH": report.health,
                "READY": _ready(report),
                "REVISION": report.revision,
                "OPERATION": f"{report.operation} {report.outcome}",
                "CAUSE": report.error and report.error.code,
                "IMAGE": report.image and report.image.requested,
            }
            for report in reports
        )


@app.command()
def get(name: Name, namespace: Namespace = "default", output: FormatOption = Format.TEXT) -> None:
    """Print the spec that an endpoint runs. JSON has every default, and the revision too."""
    with failures_reported(output):
        deployed = _read(
            namespace,
            name,
            lambda client: client.get(name, namespace=namespace),
            lambda inspector, endpoint: inspector.deployed(endpoint),
        )
    if output is Format.JSON:
        show_json(deployed)
        return
    show(f"# Revision {deployed.revision}, running {deployed.image.resolved}", "dim")
    try:
        spec = read_stored(EndpointSpec, deployed.spec)
        show_yaml(spec.model_dump(mode="json", exclude_defaults=True))
    except ValueError:  # A newer worker's spec, whose defaults we do not know.
        show_yaml(deployed.spec)


@app.command()
def history(
    name: Name, namespace: Namespace = "default", output: FormatOption = Format.TEXT
) -> None:
    """Show an endpoint's last ten revisions."""

    async def from_cluster(inspector: "Inspector", endpoint: Endpoint) -> list[RevisionSummary]:
        found = await inspector.history(endpoint)
        for warning in found.warnings:
            say(warning, "yellow")
        return found.revisions

    with failures_reported(output):
        revisions = _read(
            namespace,
            name,
            lambda client: client.history(name, namespace=namespace),
            from_cluster,
        )
    if output is Format.JSON:
        show_json(revisions)
        return
    show_table(
        {
            "REVISION": f"{each.revision}{' (current)' if each.current else ''}",
            "WHEN": f"{each.created_at.astimezone():%Y-%m-%d %H:%M}",
            "OPERATION": each.operation,
            "CHANGE": each.change,
            "SERVED": _served(each, is_newest=each is revisions[0]),
            "IMAGE": _built(each) if each.import_path else each.image.requested,
            **({"WEIGHTS": _commits(each)} if any(x.weights for x in revisions) else {}),
            "ACTOR": each.actor,
            "MESSAGE": each.message,
        }
        for each in revisions
    )


def _served(revision: RevisionSummary, *, is_newest: bool) -> str:
    if revision.served:
        return "yes"
    return f"no: {revision.error.code}" if revision.error else "not yet" if is_newest else "no"


def _read(
    namespace: str,
    name: str,
    by_temporal: Callable[["Client"], Awaitable[T]],
    by_cluster: Callable[["Inspector", Endpoint], Awaitable[T]],
) -> T:
    async def directly(outage: ServesmithError) -> T:
        from servesmith.activities.queries.status import Inspector
        from servesmith.cluster_access import ClusterAccess

        say(f"{outage.message} Trying the cluster directly.", "yellow")
        try:
            async with ClusterAccess(namespace, name).reach() as (cluster, endpoint):
                return await by_cluster(Inspector(cluster), endpoint)
        except NotFoundError:
            raise
        except ServesmithError as error:
            say(error.message, "yellow")
            raise outage from None

    async def read() -> T:
        try:
            return await by_temporal(await connect())
        except ServesmithError as error:
            if error.code != Code.TEMPORAL_UNREACHABLE:
                raise
            return await directly(error)

    return asyncio.run(read())


def _built(revision: RevisionSummary) -> str:
    digest = revision.image.resolved.rpartition(":")[2]
    return f"{revision.import_path}, built as {digest[:12]}"


def _queue(queue: QueueStatus) -> str:
    depth = "unknown" if queue.depth is None else queue.depth
    dead = f", dead letters {queue.dead_letters}" if queue.dead_letters else ""
    return f"{queue.name} on {queue.backend}, depth {depth}{dead}"


def _ready(report: Report) -> str:
    return f"{report.replicas.ready}/{report.replicas.desired}"


def _commits(revision: RevisionSummary) -> str:
    return ", ".join(each.resolved.rpartition("@")[2][:12] for each in revision.weights or ())
