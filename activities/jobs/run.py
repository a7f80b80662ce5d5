"""Running a job's lines, and writing its output. Both take up from what the result store holds."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from itertools import count

from temporalio import activity

from servesmith.activities.jobs.watch import EndpointWatch
from servesmith.activities.steps import (
    Activities,
    StepResult,
    heartbeat_every,
    is_called_off,
    show_job,
    step,
)
from servesmith.backends.concurrency import first_of
from servesmith.backends.jobs import runner
from servesmith.backends.jobs.http import HttpSender
from servesmith.backends.jobs.inputs import Input
from servesmith.backends.jobs.ledger import Ledger
from servesmith.backends.jobs.outputs import Parts, Totals
from servesmith.backends.jobs.tasks import TaskSender
from servesmith.backends.tasks.submitter import Tasks
from servesmith.core.errors import ServesmithError, UnavailableError
from servesmith.core.jobs.models import JobId, is_url
from servesmith.core.jobs.orders import JobOrder, unproven_warnings
from servesmith.core.models import Output
from servesmith.core.queues.models import Inbox
from servesmith.core.record import Head
from servesmith.core.report import JobProgress

_TICK = 1
_TICKS_TO_A_LOOK = 4
_RATE_WINDOW = 30


class LinesInput(Output):
    order: JobOrder
    total: int


class WriteOutputResult(StepResult):
    totals: Totals
    revisions: list[int]
    has_output: bool


class JobActivities(Activities):
    @step
    async def run_lines(self, job: LinesInput) -> None:
        order, store = job.order, self.context.results.open_job(job.order.store)
        heartbeat_every(_TICK)
        ledger = await Ledger.take_over(store)
        if ledger.done < job.total:
            async with AsyncExitStack() as resources:
                watch = EndpointWatch(self.context, order, resources)
                await watch.look_again()
                send = await resources.enter_async_context(self._sender(order, watch))
                lines = runner.run_lines(Input(store), ledger, send, order.concurrency)
                await first_of(lines, _follow(watch, ledger, job.total))
                with suppress(ServesmithError):
                    await watch.look_last()
        runner.require_hope(ledger)

    @step
    async def write_output(self, job: LinesInput) -> WriteOutputResult:
        """A job that was stopped with no result at all leaves an existing output alone."""
        order, store = job.order, self.context.results.open_job(job.order.store)
        ledger, parts = await Ledger.take_over(store), Parts(store)
        await ledger.save(to_the_end=True)
        has_output = ledger.done > ledger.failed or ledger.done == job.total
        if has_output and ledger.in_order < job.total:
            reason = "The job was stopped before this line was done."
            await runner.fill_in_the_rest(Input(store), ledger, reason)
        if has_output and is_url(order.output):
            await self.context.job_object(order, "output").write(parts.content(job.total))
        await Input(store).remove()
        revisions = sorted(await parts.revisions())
        head = await self._deregister(order)
        return WriteOutputResult(
            totals=ledger.totals.model_copy(update={"lines": ledger.done, "failed": ledger.failed}),
            revisions=revisions,
            warnings=unproven_warnings(order.endpoint, head, revisions) if head else [],
            has_output=has_output,
            summary=f"{job.total:,} lines" if has_output else "no line has a result",
        )

    @asynccontextmanager
    async def _sender(self, order: JobOrder, watch: EndpointWatch) -> AsyncIterator[runner.Send]:
        if not order.queue:
            async with aclosing(HttpSender(order, watch)) as requests:
                yield requests.send
            return
        store = self.context.results.open(order.queue)
        inbox = Inbox(
            queue=order.queue, result_ttl=order.result_ttl, marker=await store.open_marker()
        )
        tasks = Tasks(self.context.queues.open(order.queue), store, inbox)
        sender = TaskSender(tasks, order.store.owner.name, order.result_ttl)
        try:
            yield sender.send
        except (asyncio.CancelledError, ServesmithError) as error:
            has_failed = isinstance(error, ServesmithError) and not isinstance(
                error, UnavailableError
            )
            if has_failed or is_called_off():  # Or else the next attempt takes the tasks over.
                await sender.withdraw()
            raise

    async def _deregister(self, order: JobOrder) -> Head | None:
        """Only to keep the record tidy: a delete asks Temporal whether a job still runs."""
        ours = str(JobId.parse(activity.info().workflow_id or ""))
        with suppress(ServesmithError):
            return await self.context.record(order.endpoint).amend(
                lambda head: head.updated(jobs=[x for x in head.jobs or () if x != ours] or None)
            )
        return None


async def _follow(watch: EndpointWatch, ledger: Ledger, total: int) -> None:
    samples: deque[tuple[float, int]] = deque(maxlen=int(_RATE_WINDOW / _TICK))
    for tick in count(1):
        samples.append((time.monotonic(), ledger.done))
        (began, before), (now, done) = samples[0], samples[-1]
        rate = (done - before) / (now - began) if done > before else None
        progress = JobProgress(
            total=total,
            succeeded=done - ledger.failed,
            failed=ledger.failed,
            lines_per_second=rate and round(rate, 3),
            seconds_left=round((total - done) / rate) if rate else None,
        )
        show_job(progress, "endpoint" if watch.trouble else None, watch.trouble or "")
        await asyncio.sleep(_TICK)
        if not tick % _TICKS_TO_A_LOOK:
            await watch.is_serving()
