"""An endpoint's status: its last operation's report, brought up to date with what is so now."""

from collections.abc import Sequence

from servesmith.core.diagnosis import Condition
from servesmith.core.diagnosis.controllers import refusal_of, silence_about
from servesmith.core.diagnosis.findings import no_proxy, quoted
from servesmith.core.errors import Code, InvalidSpecError, no_such_endpoint
from servesmith.core.kubernetes.finalizers import held_by_finalizers
from servesmith.core.kubernetes.objects import condition as condition_of
from servesmith.core.kubernetes.objects import is_ready
from servesmith.core.manifests.forwarder import config_in
from servesmith.core.models import Json
from servesmith.core.names import Endpoint
from servesmith.core.proxy.traffic import ProxyStatus, traffic_of
from servesmith.core.queues.models import Inbox, queue_status
from servesmith.core.record import Head, Revision
from servesmith.core.report import Health, Outcome, Problem, Report
from servesmith.core.traffic.service import front_of, stable_weight


def present(
    report: Report,
    endpoint: Endpoint,
    head: Head | None,
    condition: Condition,
    service: Json | None,
    judged: Sequence[Json] = (),
    proxies: Sequence[Json] = (),
) -> Report:
    """`judged` are the endpoint's objects of which another controller has a say, and `proxies`
    its proxy's pods.
    """
    health, cause = condition.health, condition.cause
    is_settled = report.outcome != Outcome.RUNNING and head and head.revision
    if is_settled and (
        breach := _breach(condition, service) or _lost_proxy(endpoint, service, proxies)
    ):
        health, cause = Health.DEGRADED, breach
    if is_settled:
        for refusal in filter(None, map(refusal_of, judged)):
            report = report.with_warnings(refusal.message) if cause else report
            health, cause = Health.DEGRADED, cause or refusal
        report = report.with_warnings(*filter(None, map(silence_about, judged)))

    report = report.updated(
        health=health,
        replicas=condition.replicas,
        queue=queue_status(head.queue if head else None),
    )
    if head and head.revision:
        url = head.url or endpoint.url
        report = report.updated(
            revision=head.revision, image=head.image, weights=head.weights, url=url
        )
    elif not head and health != Health.ABSENT:
        report = report.with_warnings(
            "The endpoint has lost its record. Deploy again to restore it."
        )

    if head and (hold := head.hold):
        why = ": ".join(filter(None, (hold.actor, hold.message)))
        report = report.with_warnings(
            f"It is held, and has not been repaired since {hold.since:%Y-%m-%d %H:%M %Z}"
            f"{why and f' ({why})'}. {endpoint.command('release')} ends that."
        )

    # `error` is the operation's if it has one, and otherwise says why the endpoint is degraded.
    if cause and report.error:
        is_told = cause.code == report.error.code
        return report if is_told else report.with_warnings(f"{cause.message} {cause.hint}".strip())
    return report.updated(error=cause) if cause and report.outcome != Outcome.RUNNING else report


def _breach(condition: Condition, service: Json | None) -> Problem | None:
    """What keeps requests from the pods, however well those are."""
    if not stable_weight(service):
        hint = "Deploy again, or roll back."
        message = "The Service leads to no pod, since none has passed rollout.check."
        return condition.cause or Problem(code=Code.CHECK_FAILED, message=message, hint=hint)
    if held := held_by_finalizers([service] if service else []):
        return held
    lost = "workload" if condition.health == Health.ABSENT else None if service else "Service"
    message = f"The endpoint's {lost} is missing."
    hint = "The next pass of reconciliation makes it again. `servesmith reconcile` runs one now."
    return Problem(code=Code.NOT_FOUND, message=message, hint=hint) if lost else None


def _lost_proxy(
    endpoint: Endpoint, service: Json | None, proxies: Sequence[Json]
) -> Problem | None:
    if not service or front_of(service) != "proxy" or any(map(is_ready, proxies)):
        return None
    return no_proxy(endpoint)


def with_traffic(report: Report, proxies: Sequence[ProxyStatus | None]) -> Report:
    warnings = [warning for status in proxies if status for warning in status.warnings]
    if None in proxies:
        warnings.append("The traffic is unknown, since a proxy pod did not answer.")
    return report.updated(traffic=traffic_of(proxies)).with_warnings(*warnings)


def scaling_warnings(autoscaler: Json | None) -> list[str]:
    active = condition_of(autoscaler or {}, "ScalingActive")
    is_kedas = bool(autoscaler and autoscaler["metadata"].get("ownerReferences"))
    # At zero replicas an HPA stands aside, and KEDA itself watches the queue.
    if active.get("status") != "False" or (is_kedas and active.get("reason") == "ScalingDisabled"):
        return []
    return [f"The autoscaler cannot scale: {quoted(active.get('message', 'it gives no reason'))}"]


def inbox_of(endpoint: Endpoint, head: Head, served: Revision | None, task_queue: str) -> Inbox:
    """Tasks go by the last revision that served, so that an undo never strands one."""
    told = served and config_in(served.template)
    if not told and head.queue:
        closed = "it has not yet served" if head.revision or head.lease else "it has no pods"
        deleted = head.closed or head.deleting
        return Inbox(
            queue=head.queue, result_ttl=0, closed="it is being deleted" if deleted else closed
        )
    if not (served or head.revision):  # Its record outlasts a delete, and an undone first deploy.
        raise no_such_endpoint(endpoint)
    if not (served and told):
        raise InvalidSpecError(
            f"{endpoint} has no queue, so it takes no tasks.",
            hint="Use `invoke`, or deploy it with `type: async`.",
            code=Code.INVALID_REQUEST,
        )
    policy = served.scale_policy
    return Inbox(
        queue=told.queue,
        result_ttl=told.result_ttl,
        callback_hosts=told.callback_hosts,
        closed="its queue is being drained for removal" if head.closed else None,
        scaler_id=endpoint.scaler_id(task_queue) if policy else None,
    )
