"""A job's view of its endpoint: whether it is still there, where, and which revisions serve."""

import asyncio
import time
from base64 import b64decode
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime

from temporalio import activity

from servesmith.activities.context import Context
from servesmith.backends.cluster.observations import observe_one
from servesmith.backends.cluster.port_forward import listening
from servesmith.backends.cluster.services import url_of
from servesmith.backends.cluster.tunnels import Tunnels
from servesmith.backends.jobs.http import Address
from servesmith.backends.jobs.outputs import Parts
from servesmith.backends.temporal import wake_scaler
from servesmith.core import names, workloads
from servesmith.core.diagnosis import Observation, judge_health
from servesmith.core.errors import Code, NotFoundError, ServesmithError, UnavailableError
from servesmith.core.jobs.orders import JobOrder
from servesmith.core.kubernetes import drift, kinds
from servesmith.core.kubernetes.objects import is_ready
from servesmith.core.models import Json
from servesmith.core.proxy.keys import callers_by_digest
from servesmith.core.record import Head, Revision
from servesmith.core.rollout.tracks import revision_on
from servesmith.core.traffic.service import front_of, weights_of
from servesmith.core.values.durations import format_duration

_FRESH_FOR = 0.5
_WAKE_EVERY = 30
_OWN_CALLER = "job"


class EndpointWatch:
    def __init__(self, context: Context, order: JobOrder, resources: AsyncExitStack) -> None:
        self.trouble: str | None = None
        """Why no pod serves, if none does."""
        self._context, self._order, self._endpoint = context, order, order.endpoint
        self._resources, self._parts = resources, Parts(context.results.open_job(order.store))
        self._lock = asyncio.Lock()
        self._looked_at = self._woken_at = float("-inf")
        self._served_at = time.monotonic()
        self._current: Revision | None = None
        self._service: Json | None = None
        self._revisions: set[int] | None = None
        self._present: set[int] = set()
        """The revisions of the stable pods, ready or not."""
        self._is_idle = False
        self._tunnel: str | None = None
        self._key: tuple[float, str | None] | None = None

    async def is_serving(self) -> bool:
        """Raises once the endpoint has gone, or has had no serving pod for too long."""
        async with self._lock:
            if time.monotonic() > self._looked_at + _FRESH_FOR:
                await self._refresh()
        return not self.trouble

    async def look_again(self) -> None:
        self._looked_at = float("-inf")
        await self.is_serving()

    async def look_last(self) -> None:
        """A pod can answer before it shows as ready, so a short job may have seen none serve."""
        await self.look_again()
        if not self._revisions:
            await self._note(self._present)

    async def address(self, *, until_serving: bool) -> Address:
        while True:
            can_send = await self.is_serving() or (self._wakes_by_request and not until_serving)
            with suppress(UnavailableError):
                if can_send and self._service:
                    async with self._lock:
                        return Address(await self._origin(self._service), await self._api_key())
            await asyncio.sleep(1)

    @property
    def _wakes_by_request(self) -> bool:
        return bool(self._service and front_of(self._service) == "proxy" and self._is_idle)

    async def _refresh(self) -> None:
        try:
            await self._look()
        except UnavailableError as error:  # Pods serve on without the API server.
            self.trouble = self.trouble if self._service else error.message
        self._looked_at = now = time.monotonic()
        if not self.trouble:
            self._served_at = now
        elif now > self._served_at + self._order.patience:
            raise ServesmithError(
                f"{self._endpoint} has had no serving pod for "
                f"{format_duration(self._order.patience)}. {self.trouble}",
                hint=f"{self._endpoint.command('status')} shows how its pods are.",
                code=Code.JOB_FAILED,
            )

    async def _look(self) -> None:
        cluster, endpoint = self._context.cluster, self._endpoint
        head, seen, self._service = await asyncio.gather(
            self._context.record(endpoint).head(),
            observe_one(cluster, endpoint),
            cluster.get(kinds.SERVICE, endpoint.namespace, endpoint.name),
        )
        if not head or head.deleting or head.closed or not head.revision:
            raise self._gone("deleted")
        if not self._current or self._current.number != head.revision:
            self._current = await self._context.record(endpoint).revision(head.revision)
        if self._current and self._order.queue and self._current.queue != self._order.queue:
            raise self._gone("given another queue")

        ready = filter(is_ready, seen.pods)
        serving = self._stable_revisions(head, seen, ready) | await self._canary_revisions()
        self._present = self._stable_revisions(head, seen, seen.pods) or {
            head.good_revision or head.revision
        }
        await self._note(serving)
        condition = judge_health(seen, datetime.now(UTC))
        self._is_idle = not seen.replicas.desired
        cause = condition.cause.message if condition.cause else "No pod is ready yet."
        self.trouble = None if serving else cause
        if not serving:
            await self._wake()

    def _stable_revisions(self, head: Head, seen: Observation, pods: Iterable[Json]) -> set[int]:
        """New pods are the current revision's once that is applied. Others, the last good one's."""
        current = self._current
        live = seen.workload and workloads.template_of(seen.workload)
        is_applied = live and current and drift.includes(live, current.template)
        new = seen.new_pods if is_applied else []
        numbers = (head.revision if pod in new else head.good_revision for pod in pods)
        return {number or head.revision or 0 for number in numbers}

    async def _canary_revisions(self) -> set[int]:
        endpoint = self._endpoint
        if not (self._service and weights_of(self._service).get(names.CANARY)):
            return set()
        name = endpoint.deployment(names.CANARY)
        canary = await self._context.cluster.get(kinds.DEPLOYMENT, endpoint.namespace, name)
        number = canary and canary.get("status", {}).get("readyReplicas") and revision_on(canary)
        return {number} if number else set()

    async def _note(self, serving: set[int]) -> None:
        if self._revisions is None:
            self._revisions = await self._parts.revisions()
        if serving - self._revisions:
            await self._parts.note_revisions(self._revisions | serving)
            self._revisions |= serving

    async def _wake(self) -> None:
        """A queue's metrics can be minutes late."""
        is_due = time.monotonic() > self._woken_at + _WAKE_EVERY
        if is_due and self._current and self._current.scale_policy:
            task_queue = activity.info().task_queue
            await wake_scaler(activity.client(), task_queue, self._endpoint, woken=True)
            self._woken_at = time.monotonic()

    async def _origin(self, service: Json) -> str:
        if self._context.service_access == "direct":
            return url_of(service["spec"]["clusterIP"], names.SERVICE_PORT, "")
        if not self._tunnel:
            tunnels = Tunnels(self._context.cluster, self._endpoint)
            self._tunnel = await self._resources.enter_async_context(
                listening(tunnels, "127.0.0.1", 0)
            )
        return self._tunnel

    async def _api_key(self) -> str | None:
        """That of the caller named `job`, or else the first one's."""
        if not (auth := self._current and self._current.endpoint_spec.auth):
            return None
        if not self._key or self._key[0] < self._looked_at:
            cluster, namespace = self._context.cluster, self._endpoint.namespace
            secret = await cluster.get(kinds.SECRET, namespace, auth.api_keys) or {}
            keys = {name: b64decode(key) for name, key in (secret.get("data") or {}).items()}
            callers = sorted(callers_by_digest(keys).values(), key=lambda x: (x != _OWN_CALLER, x))
            self._key = self._looked_at, keys[callers[0]].strip().decode() if callers else None
        return self._key[1]

    def _gone(self, how: str) -> NotFoundError:
        return NotFoundError(
            f"{self._endpoint} was {how} while the job ran.",
            hint="Run the lines that the output marks as cancelled in another job.",
        )
