"""Commands for reconciliation: a pass, holds, and the schedule."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from servesmith.cli.common import Actor, Name, Namespace, connect, whoami
from servesmith.cli.output import (
    FAILED,
    Format,
    FormatOption,
    failures_reported,
    say,
    say_cluster,
    show,
    show_facts,
    show_json,
    show_table,
)
from servesmith.core import names
from servesmith.core.reconcile.fleet import FleetReport, Schedule

if TYPE_CHECKING:
    from servesmith.client import Client

T = TypeVar("T")
Reason = Annotated[str | None, typer.Option("--message", "-m", help="Why, for those who look.")]

app = typer.Typer()
schedule = typer.Typer(help="Manage the schedule of reconciliation.", no_args_is_help=True)
app.add_typer(schedule, name="schedule")


@app.command()
def reconcile(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what is wrong.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Compare every endpoint with its record now, and repair what has drifted."""
    report = _ask(lambda client: client.reconcile(dry_run=dry_run), output)
    if output is Format.JSON:
        show_json(report)
    else:
        say_cluster(report.cluster)
        _show_pass(report)
    raise typer.Exit(0 if report.in_order else FAILED)


@app.command()
def hold(
    name: Name,
    namespace: Namespace = "default",
    message: Reason = None,
    actor: Actor = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Stop repairs of an endpoint, until it is released."""
    who = actor or whoami()
    state = _ask(lambda c: c.hold(name, namespace=namespace, actor=who, message=message), output)
    if output is Format.JSON:
        show_json(state)
    else:
        say_cluster(state.cluster)
        release = names.command("release", namespace, name)
        show(f"{namespace}/{name} is held: nothing repairs it until {release}.")


@app.command()
def release(
    name: Name, namespace: Namespace = "default", output: FormatOption = Format.TEXT
) -> None:
    """Let an endpoint be repaired again, at the next pass."""
    state = _ask(lambda client: client.release(name, namespace=namespace), output)
    if output is Format.JSON:
        show_json(state)
    else:
        say_cluster(state.cluster)
        show(f"{namespace}/{name} is released: the next pass repairs what has drifted.")


@schedule.command()
def create(
    interval: Annotated[
        str | None, typer.Option(help="The time between passes.", show_default="5m")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(help="When a pass counts as hung.", show_default="30m")
    ] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Create the schedule, or change the one that exists."""
    found = _ask(lambda client: client.create_schedule(interval=interval, timeout=timeout), output)
    _show_schedule(found, output)


@schedule.command("show")
def describe(output: FormatOption = Format.TEXT) -> None:
    """Show the interval, and the last and the next pass."""
    _show_schedule(_ask(lambda client: client.schedule(), output), output)


@schedule.command()
def pause(message: Reason = None, output: FormatOption = Format.TEXT) -> None:
    """Start no more passes. A worker's restart does not undo this."""
    _show_schedule(_ask(lambda client: client.pause_schedule(message), output), output)


@schedule.command()
def resume(output: FormatOption = Format.TEXT) -> None:
    """Start passes again."""
    _show_schedule(_ask(lambda client: client.resume_schedule(), output), output)


@schedule.command()
def trigger(output: FormatOption = Format.TEXT) -> None:
    """Start a pass now, paused or not, without waiting for it."""
    _show_schedule(_ask(lambda client: client.trigger_schedule(), output), output)


@schedule.command()
def delete() -> None:
    """Delete the schedule."""
    _ask(lambda client: client.delete_schedule(), Format.TEXT)
    say("There is no schedule now. A worker makes one at start, unless reconcile_schedule is off.")


def _ask(call: Callable[["Client"], Awaitable[T]], output: Format) -> T:
    async def asked() -> T:
        return await call(await connect())

    with failures_reported(output):
        return asyncio.run(asked())


def _show_pass(report: FleetReport) -> None:
    show_table(
        {"ENDPOINT": f.place, "FINDING": f.kind, "ACTION": f.action, "DETAIL": f.message}
        for f in report.findings
    )
    for repair in report.repairs:
        if error := repair.error:
            show(f"The repair of {repair.place} failed ({error.code}): {error.message}", "red")
            show(f"  {error.hint}".rstrip())
    found = ", ".join(f"{count} {kind}" for kind, count in report.counts.items()) or "nothing wrong"
    unlisted = sum(report.counts.values()) - len(report.findings)
    show(
        f"Endpoints: {report.endpoints}{f', {report.busy} of them busy' if report.busy else ''}. "
        f"Found {found}{f' ({unlisted} not listed)' if unlisted else ''}."
        f"{' Nothing was changed.' if report.dry_run and report.counts else ''}"
    )


def _show_schedule(found: Schedule, output: Format) -> None:
    if output is Format.JSON:
        show_json(found)
        return
    show(f"{found.id} is {'paused' if found.paused else 'active'}", "bold")
    facts = {
        "Note": found.note,
        "Every": found.interval or f"by a calendar: see `temporal schedule describe -s {found.id}`",
        "Timeout": found.timeout,
        "Next pass": found.next_run_at and f"{found.next_run_at:%Y-%m-%d %H:%M:%S %Z}",
        "Last pass": found.last_run_id and found.last_run_id + " (running)" * found.running,
    }
    show_facts(facts)
