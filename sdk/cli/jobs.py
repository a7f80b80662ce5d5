"""The commands for batch jobs. Here `--output` names the file, and `-o` the report's format."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from servesmith.cli.common import Name, Namespace, connect
from servesmith.cli.output import (
    Format,
    exit_status,
    failures_reported,
    printable,
    say,
    say_problem,
    show,
    show_facts,
    show_json,
    show_table,
    stderr,
)
from servesmith.core.errors import ServesmithError
from servesmith.core.jobs.models import JobReport
from servesmith.core.report import Outcome, StepState
from servesmith.core.reporting.jobs import in_words

if TYPE_CHECKING:
    from servesmith.client import Client
    from servesmith.job import Job

T = TypeVar("T")

JobIdArgument = Annotated[str, typer.Argument(metavar="ID", help="As `job run` printed it.")]
ReportFormat = Annotated[Format, typer.Option("--format", "-o", help="How to print the report.")]
_ReadFormat = Annotated[Format, typer.Option("--format", "--output", "-o", help="How to print it.")]
_LOG_EVERY = 10

app = typer.Typer(
    name="job", help="Send a file of JSON Lines through an endpoint.", no_args_is_help=True
)


@app.command()
def run(
    name: Name,
    source: Annotated[str, typer.Option("--input", metavar="FILE_OR_URL", help="JSON Lines.")],
    output: Annotated[str, typer.Option(metavar="FILE_OR_URL", help="Gets a line for each.")],
    namespace: Namespace = "default",
    concurrency: Annotated[
        int | None, typer.Option(help="Lines in flight.", show_default="by the endpoint's size")
    ] = None,
    path: Annotated[
        str | None, typer.Option(help="Where lines are posted.", show_default="/predict")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(help="For one attempt.", show_default="10m")
    ] = None,
    max_attempts: Annotated[int | None, typer.Option(help="For a line.", show_default="3")] = None,
    wait: Annotated[bool, typer.Option(help="Whether to wait for the end.")] = True,
    how: ReportFormat = Format.TEXT,
) -> None:
    """Start a job, and follow it to its end."""

    async def start(client: "Client") -> None:
        job = await client.run_job(
            name,
            source,
            output,
            namespace=namespace,
            concurrency=concurrency,
            path=path,
            timeout=timeout,
            max_attempts=max_attempts,
        )
        if wait:
            say(f"Job {job.id} has started. It goes on if you leave.")
            await _finish(job, None, how)
            return
        say(f"`servesmith job attach {job.id}` follows the job, and saves a local output.")
        show_json(await job.report()) if how is Format.JSON else show(job.id)

    _ask(start, how)


@app.command()
def attach(
    job_id: JobIdArgument,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the output here.", show_default="as in `job run`"),
    ] = None,
    how: ReportFormat = Format.TEXT,
) -> None:
    """Follow a job to its end, and save a local output."""
    _ask(lambda client: _finish(client.job(job_id), output, how), how)


@app.command()
def status(job_id: JobIdArgument, how: _ReadFormat = Format.TEXT) -> None:
    """Show a job's progress, or how it ended."""
    report = _ask(lambda client: client.job(job_id).report(), how)
    _show(report, how)
    if report.error and how is Format.TEXT:
        say_problem(report.error, show)


@app.command("list")
def latest(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only this one's.")
    ] = None,
    how: _ReadFormat = Format.TEXT,
) -> None:
    """List the last 50 jobs."""
    reports = _ask(lambda client: client.jobs(namespace=namespace), how)
    if how is Format.JSON:
        show_json(reports)
    elif not reports:
        say("There are no jobs.")
    else:
        show_table(
            {
                "ID": each.job_id,
                "STARTED": each.started_at and f"{each.started_at.astimezone():%Y-%m-%d %H:%M}",
                "OUTCOME": each.outcome,
                "PROGRESS": in_words(each.progress),
            }
            for each in reports
        )


@app.command()
def cancel(job_id: JobIdArgument, how: _ReadFormat = Format.TEXT) -> None:
    """Stop a job. Its output has the lines that are done, and an error for each of the rest."""

    async def stop(client: "Client") -> JobReport:
        await (job := client.job(job_id)).cancel()
        report, _ = await _delivered(job, None)
        return report

    _show(_ask(stop, how), how)


def _ask(call: Callable[["Client"], Awaitable[T]], how: Format) -> T:
    async def asked() -> T:
        return await call(await connect())

    with failures_reported(how):
        return asyncio.run(asked())


async def _finish(job: "Job", output: Path | None, how: Format) -> None:
    try:
        await job.report()
        await (_bar if stderr.is_terminal else _log)(job.watch())
    except asyncio.CancelledError:
        say(f"The job goes on. `servesmith job attach {job.id}` follows it, and `cancel` stops it.")
        raise
    report, error = await _delivered(job, output)
    _show(report, how)
    if error:
        say_problem(error.problem)
        raise typer.Exit(exit_status(error.problem))


async def _delivered(job: "Job", output: Path | None) -> tuple[JobReport, ServesmithError | None]:
    """The job's own failure is returned, and a failure to save its output is raised."""
    try:
        return await job.result(output), None
    except ServesmithError as error:
        if (report := await job.report()).error != error.problem:
            raise
        return report.but(output=str(output)) if output else report, error


async def _bar(reports: AsyncIterator[JobReport]) -> None:
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        async for report in reports:
            lines, words = report.progress, printable(_state(report))
            bar.update(
                task, total=lines.total, completed=lines.succeeded + lines.failed, description=words
            )


async def _log(reports: AsyncIterator[JobReport]) -> None:
    said_at = float("-inf")
    async for report in reports:
        is_due = time.monotonic() > said_at + _LOG_EVERY
        if (
            is_due
            and report.outcome == Outcome.RUNNING
            and (report.progress.total or report.warnings)
        ):
            say(_state(report))
            said_at = time.monotonic()


def _state(report: JobReport) -> str:
    running = [step for step in report.steps if step.state == StepState.RUNNING]
    remarks = [step.detail for step in running if step.waiting_for]
    return " ".join([f"{in_words(report.progress)}.", *remarks, *report.warnings])


def _show(report: JobReport, how: Format) -> None:
    if how is Format.JSON:
        show_json(report)
        return
    is_running = report.outcome == Outcome.RUNNING
    show(f"Job {report.job_id} {'is running' if is_running else report.outcome}", "bold")
    is_written = is_running or report.has_output
    show_facts(
        {
            "Progress": _state(report) if is_running else in_words(report.progress),
            "Input": report.input,
            "Output": report.output and f"{report.output}{'' if is_written else ' (not written)'}",
            "Revisions": ", ".join(map(str, report.revisions)),
        }
    )
    for failure in report.line_errors:
        show(f"  line {failure.line}: {failure.message}", "yellow")
    for warning in () if is_running else report.warnings:
        show(f"warning: {warning}", "yellow")
