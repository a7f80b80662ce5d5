"""Looking at endpoints once, and gathering the evidence that would go when a pod does."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import replace

from servesmith.backends.cluster.client import Cluster
from servesmith.core import names, workloads
from servesmith.core.diagnosis import Observation
from servesmith.core.errors import ForbiddenError, ServesmithError
from servesmith.core.kubernetes import kinds
from servesmith.core.kubernetes.objects import is_ready
from servesmith.core.manifests.forwarder import config_in
from servesmith.core.models import Json
from servesmith.core.report import Problem
from servesmith.core.scalers.concurrency import ConcurrencyPolicy
from servesmith.core.workloads import observation_of

_PODS_EXAMINED = 3
_LOG_LINES = 30
_LOG_LINE_LENGTH = 300


async def observe(
    cluster: Cluster, namespace: str | None, selector: str
) -> defaultdict[names.Endpoint, Observation]:
    """Every endpoint that a selector matches, in one listing of each kind, without events."""
    watched = (kinds.WORKLOADS, [kinds.REPLICA_SET], [kinds.POD])
    listings = await asyncio.gather(
        *(cluster.select_among(each, namespace, selector) for each in watched)
    )
    owned: dict[names.Endpoint, list[list[Json]]] = defaultdict(lambda: [[] for _ in watched])
    for index, listing in enumerate(listings):
        for live in listing:
            owned[names.Endpoint.owning(live)][index].append(live)
    stable = {owner: observation_of(names.STABLE, *found) for owner, found in owned.items()}
    return defaultdict(Observation, stable)


async def observe_one(cluster: Cluster, endpoint: names.Endpoint) -> Observation:
    if not (workload := await workload_of(cluster, endpoint)):
        return Observation()
    where = endpoint.namespace, names.selector(endpoint.owner_labels)
    replica_sets, pods = await asyncio.gather(
        cluster.select(kinds.REPLICA_SET, *where), cluster.select(kinds.POD, *where)
    )
    return await with_events(cluster, observation_of(names.STABLE, [workload], replica_sets, pods))


async def workload_of(cluster: Cluster, endpoint: names.Endpoint) -> Json | None:
    for workload in workloads.ALL.values():
        kind, name = workload.kind, workload.name(endpoint, names.STABLE)
        with suppress(ForbiddenError) if kind.optional else nullcontext():
            if (live := await cluster.get(kind, endpoint.namespace, name)) and endpoint.owns(live):
                return live
    return None


async def with_events(cluster: Cluster, seen: Observation) -> Observation:
    """Adds the warnings about the oldest few pods that are not ready."""
    unready = [pod for pod in seen.new_pods if not is_ready(pod)]
    unready.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
    listings = await asyncio.gather(*(warnings_about(cluster, x) for x in unready[:_PODS_EXAMINED]))
    events = [event for listing in listings for event in listing]
    return await with_refusals(cluster, replace(seen, events=events))


async def warnings_about(cluster: Cluster, live: Json) -> list[Json]:
    metadata = live["metadata"]
    fields = f"involvedObject.uid={metadata['uid']},type=Warning"
    events, _ = await cluster.snapshot(kinds.EVENT, metadata["namespace"], fieldSelector=fields)
    return events


async def with_refusals(cluster: Cluster, seen: Observation) -> Observation:
    """Adds the events that say why pods could not be made, where the workload itself does not."""
    if not (seen.workload and seen.refusal_reasons):
        return seen
    namespace, events = seen.workload["metadata"]["namespace"], list(seen.events)
    for reason in seen.refusal_reasons:
        found, _ = await cluster.snapshot(kinds.EVENT, namespace, fieldSelector=f"reason={reason}")
        events += found
    return replace(seen, events=events)


async def with_logs(cluster: Cluster, pods_seen: list[Json], problem: Problem) -> Problem:
    """Adds the last lines of the container at fault, if it has written any."""
    pods = {pod["metadata"]["name"]: pod for pod in pods_seen}
    pod, container = pods.get(problem.evidence.get("pod")), problem.evidence.get("container")
    if not (pod and container):
        return problem
    # A crashed container may have been started again by now, and have said nothing yet.
    for which in ({}, {"previous": "true"}) if "exit_code" in problem.evidence else ({},):
        with suppress(ServesmithError):  # The verdict stands without them.
            log = cluster.logs(pod, container, tailLines=str(_LOG_LINES), **which)
            lines = [line[:_LOG_LINE_LENGTH] async for line in log]
            if lines:
                return problem.model_copy(update={"evidence": problem.evidence | {"logs": lines}})
    return problem


async def last_line(cluster: Cluster, pod: Json, container: str) -> str:
    """Of a container's log. Empty if there is none to be had."""
    with suppress(ServesmithError):
        lines = [line async for line in cluster.logs(pod, container, tailLines="1")]
        return "".join(lines)[:_LOG_LINE_LENGTH]
    return ""


async def how_to_wake(cluster: Cluster, endpoint: names.Endpoint) -> str | None:
    """A hint for an endpoint that wants no replicas at present, and otherwise None."""
    workload = None
    with suppress(ForbiddenError):  # Someone who may only read logs still gets the general hint.
        workload = await workload_of(cluster, endpoint)
    if not workload or workload["spec"].get("replicas") != 0:
        return None
    if ConcurrencyPolicy.on(workload):
        return "The next request starts a pod."
    if config_in(workloads.template_of(workload)):
        return "It takes tasks, and not requests. If it is autoscaled, a task starts a pod."
    return f"{endpoint.command('scale', '1')} starts a pod."
