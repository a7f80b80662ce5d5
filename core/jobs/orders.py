"""From a request and the endpoint that it names, to all that the job's steps need."""

from servesmith.core.errors import Code, ForbiddenError, InvalidSpecError, MisconfiguredError
from servesmith.core.jobs.models import JobRequest, JobStore, is_url
from servesmith.core.models import Output
from servesmith.core.names import Endpoint
from servesmith.core.queues.models import QueueIdentity
from servesmith.core.record import KEPT_REVISIONS, Head, Revision
from servesmith.core.settings import Settings
from servesmith.core.spec import EndpointSpec, QueueSpec
from servesmith.core.spec.llm import CHAT_PATH
from servesmith.core.spec.probes import StartTimeouts
from servesmith.core.values.durations import seconds
from servesmith.core.values.sources import Source

_USUAL_MOST_IN_FLIGHT = 256
_EACH_REPLICA = 4
_ATTEMPTS = 3


class JobOrder(Output):
    endpoint: Endpoint
    input: str
    output: str
    store: JobStore
    concurrency: int
    queue: QueueIdentity | None
    result_ttl: int
    path: str
    timeout: int
    max_attempts: int
    patience: int
    """Seconds for which the endpoint may have no pod that serves."""
    kept_for: int


def order_for(
    request: JobRequest, endpoint: Endpoint, served: Revision, run_id: str, settings: Settings
) -> JobOrder:
    spec, queue = served.endpoint_spec, served.queue
    given = [x for x in ("path", "timeout", "max_attempts") if getattr(request, x) is not None]
    if queue and given:
        raise InvalidSpecError(
            f"{endpoint} is async, so a job cannot set {given[0]}.",
            hint="Leave that out. The spec's `queue` has the path, the timeout and the attempts.",
            code=Code.INVALID_REQUEST,
        )
    if not spec.max_replicas:
        raise InvalidSpecError(
            f"{endpoint} has no replicas, and nothing would start one.",
            hint=f"Run {endpoint.command('scale', '1')} first.",
            code=Code.INVALID_REQUEST,
        )
    if not (results_url := settings.results_url or (queue and queue.results_url)):
        raise MisconfiguredError(
            "A job's lines travel through the result store, and the worker has no results_url.",
            hint="Set SERVESMITH_RESULTS_URL, or the same in the worker's --config file.",
        )
    owner = Endpoint(endpoint.installation, endpoint.namespace, f"_job-{run_id}")
    return JobOrder(
        endpoint=endpoint,
        input=request.input,
        output=request.output,
        store=JobStore(results_url=results_url, aws_region=settings.aws_region, owner=owner),
        concurrency=request.concurrency or usual_concurrency(spec),
        queue=queue,
        result_ttl=seconds((spec.queue or QueueSpec()).result_ttl),
        path=request.path or (CHAT_PATH if spec.llm else QueueSpec().request_path),
        timeout=seconds(request.timeout or QueueSpec().task_timeout),
        max_attempts=request.max_attempts or _ATTEMPTS,
        patience=StartTimeouts.of(spec.readiness).total,
        kept_for=seconds(settings.job_ttl),
    )


def usual_concurrency(spec: EndpointSpec) -> int:
    """Enough to fill the batches and to scale out, and little for a live caller to wait behind."""
    target = spec.autoscaling and spec.autoscaling.target
    batch = spec.runtime_env and spec.runtime_env.batch
    each = max(
        2 * spec.queue.concurrency if spec.queue else 0,
        (target and (target.backlog or target.concurrency)) or 0,
        batch.max_size if batch else _EACH_REPLICA,
    )
    most = _USUAL_MOST_IN_FLIGHT
    if proxy := spec.active_proxy:
        each = min(each, 2 * (proxy.max_concurrency or each))
        most = min(most, max(proxy.max_queued // 2, 1))
    return min(each * spec.max_replicas, most)


def require_allowed(request: JobRequest, settings: Settings) -> None:
    for url in filter(is_url, (request.input, request.output)):
        if not (source := Source.parse(url)).is_allowed_by(settings.allowed_buckets):
            listed = ", ".join(settings.allowed_buckets) or "none"
            raise ForbiddenError(
                f"{url} is not among the worker's allowed_buckets ({listed}).",
                hint=f"Use a local file, or ask the operator to allow {source.scheme}://{source.host}.",
            )


def unproven_warnings(endpoint: Endpoint, head: Head, served_by: list[int]) -> list[str]:
    """A job is served as any caller is, and so also by a revision that is then rolled back."""
    remembered = (number for number in served_by if number > head.latest_revision - KEPT_REVISIONS)
    return [
        f"Some lines may have been answered by revision {number}, whose rollout has not succeeded. "
        f"If {endpoint.command('history')} shows that it failed, consider running the job again."
        for number in remembered
        if head.revision and number not in head.good_revisions
    ]
