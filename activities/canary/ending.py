"""The two ends of a canary: its pods become the stable ones, or those take it all back."""

from datetime import UTC, datetime

from servesmith.activities.canary.tracks import Tracks, stored_revision
from servesmith.activities.rollout.pod_watch import TICK
from servesmith.activities.steps import Activities, Claim, StepResult, show_progress, step, this_run
from servesmith.backends.cluster.observations import workload_of
from servesmith.backends.cluster.promotion import Handover
from servesmith.backends.cluster.tallies import TallyReader
from servesmith.backends.cluster.writer import Writer
from servesmith.core import names
from servesmith.core.canary.promotion import Promotion
from servesmith.core.canary.quota import Allowance
from servesmith.core.errors import RolloutError
from servesmith.core.kubernetes import kinds
from servesmith.core.models import Json
from servesmith.core.record import DamagedRecordError
from servesmith.core.rollout.tracks import revision_on
from servesmith.core.traffic import service


class PromoteInput(Claim):
    revision: int


class EndingActivities(Activities):
    @step
    async def promote_canary(self, request: PromoteInput) -> StepResult:
        context, endpoint = self.context, request.endpoint
        if not await self._finish_promotion(request) and (canary := await self._canary(endpoint)):
            revision = await stored_revision(context, endpoint, request.revision)
            writer = Writer(context.cluster, endpoint, request.lease)
            await context.record(endpoint).add(request.lease, revision)
            live = await context.cluster.get(kinds.SERVICE, endpoint.namespace, endpoint.name)
            either = dict.fromkeys((names.STABLE, names.CANARY), 100)
            manifest = kinds.the(revision.manifests, kinds.SERVICE)
            await writer.apply(service.routed(manifest, either, service.front_of(live or manifest)))
            promotion = Promotion(revision=revision.number, replicas=canary["spec"]["replicas"])
            await Handover(writer, revision, promotion).run()
        return StepResult(summary="the new pods are now the stable ones, and none was restarted")

    @step
    async def withdraw_canary(self, claim: Claim) -> StepResult:
        """A promotion that has begun is finished instead, and the next stages go on from there."""
        context, endpoint = self.context, claim.endpoint
        head = await context.record(endpoint).claim(claim.lease, this_run().is_running)
        if await self._finish_promotion(claim) or not (canary := await self._canary(endpoint)):
            return StepResult()
        try:
            numbers = head.good_revision, revision_on(canary)
            stable, new = [await stored_revision(context, endpoint, each) for each in numbers]
            async with Tracks.open(context, claim, stable, new, datetime.now(UTC)) as tracks:
                await self._take_back(tracks)
        except (RolloutError, DamagedRecordError) as error:  # Its room may be what they lack.
            warning = f"The canary goes before the stable pods are all back. {error.message}"
            return StepResult(warnings=[warning])
        return StepResult(summary="the stable pods have all the traffic again")

    async def _take_back(self, tracks: Tracks) -> None:
        in_use, stable = tracks.in_use(), tracks.stable.pods
        if tracks.canary.revision.queue:  # Tasks can wait for the stable pods, unlike requests.
            forwarders = TallyReader(self.context.pods, counts_tasks=True)
            await forwarders.allow(tracks.canary.pods.seen.pods, Allowance(tasks_per_second=0))
        while True:
            await tracks.move_to(split := tracks.next_split(0, in_use))
            if split.is_reached:
                return
            await tracks.view.changed(within=TICK)
            await tracks.look()
            finding = (await stable.judge(at_least=stable.seen.replicas.desired)).finding
            detail = f"The canary has {tracks.percent}% until the stable pods are back."
            show_progress(finding.waiting_for if finding else "rollout", detail)

    async def _finish_promotion(self, claim: Claim) -> bool:
        """False if none is under way."""
        stable = await workload_of(self.context.cluster, claim.endpoint)
        if not (stable and (promotion := Promotion.on(stable))):
            return False
        revision = await stored_revision(self.context, claim.endpoint, promotion.revision)
        writer = Writer(self.context.cluster, claim.endpoint, claim.lease)
        await Handover(writer, revision, promotion).run()
        return True

    async def _canary(self, endpoint: names.Endpoint) -> Json | None:
        name = endpoint.deployment(names.CANARY)
        live = await self.context.cluster.get(kinds.DEPLOYMENT, endpoint.namespace, name)
        return live if live and endpoint.owns(live) else None
