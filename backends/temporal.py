"""Temporal, from outside a workflow: connecting, and reading how an operation stands or ended."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from pydantic import ValidationError
from temporalio import client
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError
from temporalio.runtime import Runtime
from temporalio.service import RetryConfig, RPCError, RPCStatusCode

from servesmith.backends.temporal_failures import connection_failure, unreachable
from servesmith.core import names
from servesmith.core.api import STATUS_QUERY, WAKE_SIGNAL, Workflow
from servesmith.core.errors import (
    ForbiddenError,
    MisconfiguredError,
    NotFoundError,
    NoWorkerError,
    ServesmithError,
    UnavailableError,
    error_from,
)
from servesmith.core.jobs.models import JobId
from servesmith.core.models import Json
from servesmith.core.record import REPAIR, Lease
from servesmith.core.report import Problem, Progress, Report

Handle: TypeAlias = client.WorkflowHandle[Any, Any]

DEFAULT_ADDRESS = "localhost:7233"
CALL_TIMEOUT = 5
"""Seconds for one call."""
BRIEF_RETRY = RetryConfig(max_elapsed_time_millis=2000)
"""Ends within that time, so that the caller hears Temporal's own reason and not only a timeout."""

_UPDATE_TIMEOUT = 30
_OPERATIONS = {Workflow.DEPLOY: "deploy", Workflow.DELETE: "delete", Workflow.REPAIR: REPAIR}
_REFUSALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
_UNANSWERED = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
)
_STUCK = "Workflow Task in failed state"
"""Why Temporal refuses a query, once workers have failed the same workflow task a few times."""
_MISTAKES = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.FAILED_PRECONDITION)


async def connect(
    address: str | None = None, *, runtime: Runtime | None = None, retry: RetryConfig | None = None
) -> client.Client:
    """By Temporal's own configuration: TEMPORAL_ADDRESS, its TLS and API key, or temporal.toml."""
    options = _configuration()
    address = options["target_host"] = address or options.get("target_host") or DEFAULT_ADDRESS
    try:
        async with asyncio.timeout(CALL_TIMEOUT):
            return await client.Client.connect(
                **options,
                data_converter=pydantic_data_converter,
                runtime=runtime,
                retry_config=retry,
            )
    except ValueError as error:
        raise MisconfiguredError(
            f"Temporal cannot be used at {address!r}: {error}.",
            hint="TEMPORAL_ADDRESS is host:port.",
        ) from error
    except (RuntimeError, TimeoutError) as error:
        raise connection_failure(options, error) from error


def configured_address() -> str | None:
    return _configuration().get("target_host")


def address_of(temporal: client.Client) -> str:
    return temporal.service_client.config.target_host


@asynccontextmanager
async def calling(
    temporal: client.Client, timeout: float | None = CALL_TIMEOUT
) -> AsyncIterator[None]:
    """Bounds the calls inside, and turns their failures into ours."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError as error:
        raise unreachable(address_of(temporal), error) from error
    except RPCError as error:
        message = f"Temporal refused: {error.message.rstrip('.')}."
        if error.status in _REFUSALS:
            hint = "Check TEMPORAL_API_KEY or the TEMPORAL_TLS_* variables, and TEMPORAL_NAMESPACE."
            raise ForbiddenError(message, hint=hint) from error
        if error.status is RPCStatusCode.NOT_FOUND and error.message.startswith("Namespace "):
            raise MisconfiguredError(message, hint="Check TEMPORAL_NAMESPACE.") from error
        if error.status is RPCStatusCode.NOT_FOUND:
            hint = "Temporal forgets an operation after its namespace's retention period."
            raise NotFoundError(message, hint=hint) from error
        if error.status is RPCStatusCode.RESOURCE_EXHAUSTED and "rate limit" in error.message:
            raise UnavailableError(
                f"Temporal is limiting the rate of requests: {error.message.rstrip('.')}.",
                hint="Try again shortly, or raise the Temporal namespace's rate limit.",
            ) from error
        if error.status in _MISTAKES:
            raise ServesmithError(message) from error
        raise unreachable(address_of(temporal), error) from error


def no_worker(task_queue: str) -> NoWorkerError:
    return NoWorkerError(
        f"No worker is polling the task queue {task_queue!r}.",
        hint="Start one with `servesmith worker`, or set SERVESMITH_TASK_QUEUE to the right queue.",
    )


async def pollers(temporal: client.Client, task_queue: str) -> list[PollerInfo]:
    """Workers that polled in the last minutes, so some may have died since."""
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    async with calling(temporal):
        return list((await temporal.workflow_service.describe_task_queue(request)).pollers)


async def namespace_id(temporal: client.Client) -> str:
    """It changes when the namespace is made again, or the server loses its state."""
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    async with calling(temporal):
        return (await temporal.workflow_service.describe_namespace(request)).namespace_info.id


async def wake_scaler(
    temporal: client.Client, task_queue: str, endpoint: names.Endpoint, *, woken: bool
) -> None:
    """Starts the namespace's ScaleQueues if need be. `woken` has it give the endpoint a pod."""
    async with calling(temporal):
        await temporal.start_workflow(
            Workflow.SCALE,
            {"namespace": endpoint.namespace},
            id=endpoint.scaler_id(task_queue),
            task_queue=task_queue,
            start_signal=WAKE_SIGNAL,
            start_signal_args=[endpoint.name] if woken else [],
            static_summary=f"Scale the async endpoints in {endpoint.namespace}",
        )


async def scaler_runs(temporal: client.Client, task_queue: str, endpoint: names.Endpoint) -> bool:
    return await _is_running(temporal, temporal.get_workflow_handle(endpoint.scaler_id(task_queue)))


async def is_under_way(temporal: client.Client, lease: Lease) -> bool:
    """Whether the operation that took a lease still runs."""
    run = Run(temporal, names.OperationId.parse(lease.operation_id))
    return await _is_running(temporal, run.handle)


async def running_jobs(temporal: client.Client, job_ids: list[str]) -> list[str]:
    handles = {each: JobId.parse(each) for each in job_ids}
    return [
        text
        for text, job in handles.items()
        if job and await _is_running(temporal, temporal.get_workflow_handle(job.workflow_id))
    ]


async def closed_at(temporal: client.Client, workflow_id: str, run_id: str) -> datetime | None:
    """None while it runs, and long ago for one that Temporal has forgotten."""
    with suppress(NotFoundError):
        async with calling(temporal):
            handle = temporal.get_workflow_handle(workflow_id, run_id=run_id)
            return (await handle.describe()).close_time
    return datetime.fromtimestamp(0, UTC)


async def latest_progress(
    temporal: client.Client, run: client.WorkflowExecutionDescription
) -> list[Progress]:
    """Figures go with a step's heartbeats, which add nothing to the history."""
    found: list[Progress] = []
    for pending in run.raw_description.pending_activities:
        details = await temporal.data_converter.decode(pending.heartbeat_details.payloads)
        found += map(Progress.model_validate, details[1:2])
    return found


async def ask_status(temporal: client.Client, handle: Handle) -> object:
    """Needs a worker. For a terminated run, it still says `running`."""
    try:
        async with calling(temporal, CALL_TIMEOUT + 1):
            return await handle.query(STATUS_QUERY, rpc_timeout=timedelta(seconds=CALL_TIMEOUT))
    except client.WorkflowQueryFailedError as error:
        hint = "Check the worker's log, and that it is no older than the operation."
        raise UnavailableError(f"The worker could not answer: {error}.", hint=hint) from error
    except ServesmithError as error:
        if not _went_unanswered(error):
            raise
        async with calling(temporal):
            task_queue = (await handle.describe()).task_queue
        if _STUCK in str(error.__cause__):
            raise NoWorkerError(
                f"The workers on the task queue {task_queue!r} keep failing to run {handle.id}.",
                hint="Their log says why. If they are older than it is, it waits for newer ones.",
            ) from error
        raise NoWorkerError(
            f"No worker on the task queue {task_queue!r} answered within {CALL_TIMEOUT} s.",
            hint="They are busy, or have stopped. `servesmith doctor` checks them.",
        ) from error


async def _is_running(temporal: client.Client, handle: Handle) -> bool:
    with suppress(NotFoundError):  # Temporal forgets a run some time after its end.
        async with calling(temporal):
            return (await handle.describe()).status is client.WorkflowExecutionStatus.RUNNING
    return False


async def input_of(temporal: client.Client, handle: Handle) -> object:
    async with calling(temporal):
        first = await anext(handle.fetch_history_events(page_size=1))
    payloads = first.workflow_execution_started_event_attributes.input.payloads
    return next(iter(await temporal.data_converter.decode(payloads)), None)


def failure_details(
    error: client.WorkflowFailureError | client.WorkflowUpdateFailedError,
) -> Report | Problem | None:
    """What one of our workflows failed with."""
    if isinstance(error.cause, ApplicationError) and error.cause.details:
        for model in (Report, Problem):
            with suppress(ValidationError):
                return model.model_validate(error.cause.details[0])
    return None


class Run:
    """One run of an operation. It is addressed by run id, since the workflow id is shared."""

    def __init__(self, temporal: client.Client, operation: names.OperationId) -> None:
        self.temporal = temporal
        self.operation = operation
        self.handle: Handle = temporal.get_workflow_handle(
            operation.workflow_id, run_id=operation.run_id
        )

    @classmethod
    async def latest(
        cls, temporal: client.Client, task_queue: str | None, namespace: str, name: str
    ) -> "Run | None":
        """A run on another task queue is another cluster's, and says nothing about ours.

        With no `task_queue`, any run will do.
        """
        try:
            async with calling(temporal):
                found = await temporal.get_workflow_handle(
                    names.workflow_id(namespace, name)
                ).describe()
        except NotFoundError:
            return None
        operation = names.OperationId(namespace, name, found.run_id)
        return cls(temporal, operation) if task_queue in (None, found.task_queue) else None

    async def describe(self) -> client.WorkflowExecutionDescription:
        async with calling(self.temporal):
            return await self.handle.describe()

    async def is_running(self) -> bool:
        return (await self.describe()).status is client.WorkflowExecutionStatus.RUNNING

    async def input(self) -> object:
        return await input_of(self.temporal, self.handle)

    async def report(self) -> Report:
        return await (self.query() if await self.is_running() else self.ending())

    async def query(self) -> Report:
        report = Report.model_validate(await ask_status(self.temporal, self.handle))
        if report.rollout:
            for progress in await latest_progress(self.temporal, await self.describe()):
                report = report.with_progress(progress)
        return report

    async def update(self, name: str, request: Json) -> None:
        """Raises the problem with which the workflow refused it."""
        try:
            async with calling(self.temporal, _UPDATE_TIMEOUT):
                await self.handle.execute_update(name, request)
        except client.WorkflowUpdateFailedError as error:
            if isinstance(problem := failure_details(error), Problem):
                raise error_from(problem) from None
            hint = "Check that the worker is no older than this client."
            raise UnavailableError(
                f"The worker refused {name}: {error.cause}.", hint=hint
            ) from None

    async def ending(self) -> Report:
        """Waits for the run to close. Needs no worker."""
        try:
            async with calling(self.temporal, timeout=None):
                return Report.model_validate(await self.handle.result(follow_runs=False))
        except client.WorkflowFailureError as error:
            details = failure_details(error)
            return details if isinstance(details, Report) else await self._cut_short(error)

    async def _cut_short(self, error: client.WorkflowFailureError) -> Report:
        how = f"ended without a report ({error.cause})"
        if isinstance(error.cause, TerminatedError | CancelledError):
            how = f"was terminated ({error.cause.message})"
        try:
            report = await self.query()
        except ServesmithError:
            kind = (await self.describe()).workflow_type
            report = Report.of(self.operation, _OPERATIONS.get(Workflow(kind), kind))
        return report.interrupted(f"The {report.operation} {how}.")


def _went_unanswered(error: ServesmithError) -> bool:
    """Temporal lets a query time out, or refuses it when nobody has polled for some time."""
    if isinstance(cause := error.__cause__, RPCError):
        return cause.status in _UNANSWERED
    return isinstance(cause, TimeoutError)


def _configuration() -> ClientConnectConfig:
    try:
        options = ClientConfig.load_client_connect_config()
    except (OSError, RuntimeError, ValueError) as error:
        raise MisconfiguredError(
            f"Temporal's configuration cannot be read: {error}.",
            hint="Check the TEMPORAL_* variables and temporal.toml.",
        ) from error
    if key := options.get("api_key"):  # With a file's last newline, no key at all would be sent.
        options["api_key"] = key.strip()
    return options
