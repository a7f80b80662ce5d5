"""The stable track and a canary side by side: their pods, and the split between them."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from temporalio import activity

from servesmith.activities.context import Context
from servesmith.activities.rollout.pod_watch import PodWatch, WaitForReadinessInput
from servesmith.activities.steps import Claim
from servesmith.backends.cluster.objects import live_objects
from servesmith.backends.cluster.records import RecordStore
from servesmith.backends.cluster.watches import View
from servesmith.backends.cluster.writer import Writer
from servesmith.backends.temporal import wake_scaler
from servesmith.core import names
from servesmith.core.canary.shifting import Capacity, Split, next_split, replicas_in_use, whole_of
from servesmith.core.kubernetes import kinds
from servesmith.core.models import Json
from servesmith.core.policy import guards
from servesmith.core.record import Revision, lost_revision
from servesmith.core.rollout.target import Target, Track, objects
from servesmith.core.traffic.service import Front, front_of, weights_of

_REWRITE = 60
"""Seconds. No repair runs beside a deploy, and this one may take days."""


async def stored_revision(
    context: Context, endpoint: names.Endpoint, number: int | None
) -> Revision:
    if not (revision := await RecordStore(context.cluster, endpoint).revision(number)):
        raise lost_revision(endpoint, number)
    guards.require_own(endpoint, revision.manifests, context.settings)
    return revision


@dataclass(frozen=True)
class Side:
    revision: Revision
    pods: PodWatch

    @property
    def name(self) -> str:
        return self.pods.rollout.track

    def capacity(self, in_use: int) -> Capacity:
        return Capacity.of(self.pods.seen, whole_of(self.revision.endpoint_spec, in_use))


@dataclass
class Tracks:
    writer: Writer
    view: View
    stable: Side
    canary: Side
    front: Front
    percent: int
    """The canary's, as the Service has it."""
    _written: list[Json] = field(default_factory=list)
    _rewrite_at: float = 0
    _has_written: bool = False
    _has_woken_scaler: bool = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls, context: Context, claim: Claim, stable: Revision, canary: Revision, began: datetime
    ) -> AsyncIterator[Self]:
        endpoint = claim.endpoint
        service = await context.cluster.get(kinds.SERVICE, endpoint.namespace, endpoint.name)
        service = service or kinds.the(stable.manifests, kinds.SERVICE)

        def side(track: str, revision: Revision) -> Side:
            readiness = revision.endpoint_spec.readiness
            judged = WaitForReadinessInput(
                endpoint=endpoint, readiness=readiness, min_replicas=1, began=began, track=track
            )
            return Side(revision, PodWatch(context, judged, view))

        async with context.watches.view(endpoint) as view:
            writer = Writer(context.cluster, endpoint, claim.lease)
            sides = side(names.STABLE, stable), side(names.CANARY, canary)
            percent = weights_of(service).get(names.CANARY, 0)
            tracks = cls(writer, view, *sides, front_of(service), percent)
            await tracks.look()
            yield tracks

    async def look(self) -> None:
        for side in (self.stable, self.canary):
            await side.pods.look(after_writing=self._has_written)
        self._has_written = False

    def in_use(self, before: int = 0) -> int:
        stable, canary = (side.pods.seen.replicas.desired for side in (self.stable, self.canary))
        return replicas_in_use(stable, canary, self.percent, before)

    def next_split(self, goal: int, in_use: int) -> Split:
        stable, canary = (side.capacity(in_use) for side in (self.stable, self.canary))
        return next_split(stable, canary, self.percent, goal)

    async def move_to(self, split: Split) -> None:
        """At the goal, a track with a share is left to its autoscaler. On the way none runs."""
        stable = None if split.is_reached and split.percent < 100 else split.stable
        canary = None if split.is_reached and 0 < split.percent < 100 else split.canary
        await self._write(split.percent, stable, canary)
        has_scaler = self.stable.revision.scale_policy or self.canary.revision.scale_policy
        if split.is_reached and has_scaler and not self._has_woken_scaler:
            task_queue = activity.info().task_queue
            await wake_scaler(activity.client(), task_queue, self.writer.endpoint, woken=False)
            self._has_woken_scaler = True

    async def _write(self, percent: int, stable: int | None, canary: int | None) -> None:
        sides = ((self.stable, stable, 100 - percent), (self.canary, canary, percent))
        running = (
            Track(name=x.name, revision=x.revision.number, replicas=n, min_replicas=1, weight=w)
            for x, n, w in sides
        )
        target = Target.of(*running, front=self.front)
        found = objects(target, [self.stable.revision, self.canary.revision])
        # The Service comes first, so that traffic leaves a track before its pods do.
        manifests = sorted(
            filter(_is_split, found), key=lambda each: each["kind"] != kinds.SERVICE.name
        )
        if time.monotonic() > self._rewrite_at:
            self._written, self._rewrite_at = [], time.monotonic() + _REWRITE
        if manifests == self._written:
            return

        cluster, endpoint = self.writer.cluster, self.writer.endpoint
        wanted, self._has_written = set(map(kinds.title, manifests)), True
        for live in await live_objects(cluster, endpoint, kinds.SCALERS):
            if kinds.title(live) not in wanted:
                await self.writer.delete(live)
        for manifest in manifests:
            if manifest not in self._written:
                await self.writer.apply(manifest)
        self._written, self.percent = manifests, percent


def _is_split(manifest: Json) -> bool:
    """Whether the split has a say in it."""
    kind = kinds.kind_of(manifest)
    return kind is kinds.SERVICE or kind in kinds.SCALERS or kinds.is_workload(manifest)
