"""One step of a canary: moving traffic to it, and judging it until the step passes or fails."""

import asyncio
import time
from datetime import UTC, datetime

from pydantic import ConfigDict

from servesmith.activities.canary.evidence import EvidenceInput, with_evidence
from servesmith.activities.canary.queries import QueryReader
from servesmith.activities.canary.tracks import Side, Tracks, stored_revision
from servesmith.activities.context import Context
from servesmith.activities.steps import (
    Activities,
    Claim,
    StepResult,
    heartbeat_every,
    last_checkpoint,
    save_checkpoint,
    send_progress,
    show_progress,
    show_rollout,
    step,
)
from servesmith.backends.cluster.observations import with_logs
from servesmith.backends.cluster.pods import UNREACHABLE_HINT
from servesmith.backends.cluster.tallies import TallyReader
from servesmith.core import names
from servesmith.core.canary.analysis import Analysis, Judgement, Look
from servesmith.core.canary.quota import Quota
from servesmith.core.canary.shifting import Split
from servesmith.core.canary.status import Wait, after_the_steps, track_status, wait_in
from servesmith.core.canary.tally import Tally
from servesmith.core.diagnosis.verdicts import judge_wake
from servesmith.core.errors import Code, UnavailableError, error_from
from servesmith.core.kubernetes.objects import container_statuses
from servesmith.core.models import Json, Output
from servesmith.core.report import Problem, RolloutStatus, TrackStatus, Verdict
from servesmith.core.rollout.stages import Shift
from servesmith.core.spec import CanaryAnalysis

_LOOK = 1
_LONGEST_LOOK = 10
"""Seconds. Time in which nobody was looking does not count towards a step's duration."""
_BRISK_HEARTBEAT, _SLOW_HEARTBEAT, _BRISK_FOR = 1, 5, 600


class ShiftInput(Claim):
    stage: Shift
    canary: int
    """Its revision."""
    began: datetime
    earlier: RolloutStatus | None = None
    """How the step before ended."""


class _Checkpoint(Output):
    model_config = ConfigDict(frozen=False)

    analysis: Analysis = Analysis()
    in_use: int | None = None
    reached: Split | None = None
    judged_for: float = 0
    restarts: int | None = None


class ShiftActivities(Activities):
    @step
    async def shift_traffic(self, request: ShiftInput) -> StepResult:
        context, numbers = self.context, (request.stage.stable, request.canary)
        stable, canary = [await stored_revision(context, request.endpoint, x) for x in numbers]
        async with Tracks.open(context, request, stable, canary, request.began) as tracks:
            tracks.front = "proxy" if canary.endpoint_spec.active_proxy else tracks.front
            running = _Step(context, request, tracks)
            querying = asyncio.create_task(running.queries.follow())
            try:
                return await running.run()
            finally:
                querying.cancel()
                await send_progress()


class _Step:
    def __init__(self, context: Context, request: ShiftInput, tracks: Tracks) -> None:
        spec, stage = tracks.canary.revision.endpoint_spec, request.stage
        self._context, self._request, self._tracks = context, request, tracks
        self._steps = spec.rollout.canary_steps
        self._rules = spec.rollout.analysis or CanaryAnalysis()
        self._step = self._steps[stage.number - 1] if stage.number else None
        self._tallies, self._quota = TallyReader(context.pods, bool(spec.queue)), Quota()
        self.queries = QueryReader(context.settings, request.endpoint, self._rules.queries)
        self._state = last_checkpoint(_Checkpoint)
        in_use = self._state.in_use or stage.replicas
        self._state.in_use = in_use or tracks.in_use(stage.replicas_before)
        self._looked_at = time.monotonic()

    async def run(self) -> StepResult:
        save_checkpoint(self._state)
        while True:
            is_young = self._state.judged_for < _BRISK_FOR
            heartbeat_every(_BRISK_HEARTBEAT if is_young else _SLOW_HEARTBEAT)
            try:
                if not (wait := await self._look()):
                    return StepResult(summary=self._summary)
            except UnavailableError as error:  # No reason to end a step that may be days old.
                wait = Wait("cluster", error.message)
            number = self._request.stage.number
            where = f"Step {number} of {len(self._steps)}. " if number else ""
            show_progress(wait.waiting_for, where + wait.detail)
            await asyncio.sleep(_LOOK)

    async def _look(self) -> Wait | None:
        """None once the step has passed."""
        tracks, state, canary = self._tracks, self._state, self._tracks.canary.pods
        await tracks.look()
        await self._require_stable_pod()
        look = await self._read_counts()
        judgement = await self._judge(look)
        needed = 1 if state.reached else canary.seen.replicas.desired
        finding = (await canary.judge(at_least=needed)).finding
        starting = Wait(finding.waiting_for, finding.message) if finding else None

        split = state.reached or tracks.next_split(self._request.stage.percent, state.in_use or 1)
        await self._share_tasks(look, split.percent)
        await tracks.move_to(split)
        show_rollout(self._status(judgement))
        if not split.is_reached:
            return starting or self._shifting
        state.reached = split

        if not self._step:
            return None
        if silence := self._tallies.silence:
            return Wait("traffic", f"The counts cannot be read: {silence}. {UNREACHABLE_HINT}")
        if finding and (finding.relapse or not canary.seen.replicas.ready):
            show_rollout(self._status(Judgement(Verdict.INCONCLUSIVE)))
            return starting
        return wait_in(self._step, judgement, state.judged_for, self._request.endpoint)

    async def _require_stable_pod(self) -> None:
        """The first step waits for one that is asleep or starting, but not if it cannot come."""
        stable, seen = self._tracks.stable, self._tracks.stable.pods.seen
        if not self._step or self._tracks.percent or seen.replicas.ready:
            return
        if cause := judge_wake(seen, datetime.now(UTC)):
            told = {
                "message": f"The stable revision {stable.revision.number} cannot start a pod to "
                f"compare the canary with. {cause.message}",
                "hint": "To replace it unjudged, deploy with rollout.strategy: rolling.",
            }
            problem = cause.model_copy(update=told)
            raise error_from(await with_logs(self._context.cluster, seen.pods, problem))

    async def _read_counts(self) -> Look:
        models = [*self._tracks.stable.pods.seen.pods, *self._tracks.canary.pods.seen.pods]
        counting = models if self._tallies.counts_tasks else self._proxies
        tallies = await self._tallies.since_last(counting)
        before, self._looked_at = self._looked_at, time.monotonic()
        return Look(min(self._looked_at - before, _LONGEST_LOOK), *tallies, self.queries.latest)

    async def _judge(self, look: Look) -> Judgement:
        """Raises for a canary that is worse."""
        state, pods = self._state, self._tracks.canary.pods.seen.pods
        restarts = sum(each["restartCount"] for pod in pods for each in container_statuses(pod))
        if state.restarts is not None and restarts > state.restarts:
            state.analysis, state.judged_for = state.analysis.after_a_crash(), 0
        state.restarts = restarts
        if self._steps and self._tracks.percent:
            state.analysis = state.analysis.after(look, self._rules)
            state.judged_for += look.seconds if state.reached and not self._tallies.silence else 0
        judgement = state.analysis.judgement(self._rules)
        show_rollout(status := self._status(judgement))
        if judgement.verdict != Verdict.WORSE:
            return judgement
        hint = (
            "Find the cause in the evidence. If the new revision is meant to be so, loosen "
            "rollout.analysis, or deploy it with rollout.strategy: rolling."
        )
        problem = Problem(code=Code.CANARY_FAILED, message=judgement.reason, hint=hint)
        found = EvidenceInput(endpoint=self._request.endpoint, problem=problem, status=status)
        raise error_from(await with_evidence(self._context, found))

    async def _share_tasks(self, look: Look, percent: int) -> None:
        """Before the pods move, so that a canary is free to take them all once it is alone."""
        if self._tallies.counts_tasks:
            stable, canary = (x.pods.seen for x in (self._tracks.stable, self._tracks.canary))
            ready = stable.replicas.ready, canary.replicas.ready
            await self._tallies.allow(canary.pods, self._quota.allowance(look, percent, *ready))

    @property
    def _proxies(self) -> list[Json]:
        seen = self._tracks.view.look(names.PROXY)
        return seen.pods if seen else []

    @property
    def _shifting(self) -> Wait:
        if not self._tracks.stable.pods.seen.replicas.ready and self._step:
            return Wait("rollout", "Waiting for a stable pod to compare with.")
        return Wait("rollout", f"Moving replicas and traffic, to {self._request.stage.percent}%.")

    def _status(self, judgement: Judgement) -> RolloutStatus:
        tracks, analysis, steps = self._tracks, self._state.analysis, len(self._steps)

        def of(side: Side, tally: Tally | None, queries: dict[str, float | None]) -> TrackStatus:
            replicas = side.pods.seen.replicas
            return track_status(side.revision.number, replicas, tally if steps else None, queries)

        status = RolloutStatus(
            step=self._request.stage.number or steps,
            steps=steps,
            percent=tracks.percent,
            verdict=judgement.verdict,
            stable=of(
                tracks.stable, analysis.stable, {x.name: x.stable for x in analysis.readings}
            ),
            canary=of(
                tracks.canary, analysis.canary, {x.name: x.canary for x in analysis.readings}
            ),
        )
        return status if self._step else after_the_steps(status, self._request.earlier)

    @property
    def _summary(self) -> str:
        if not self._step:
            return "the new pods have all the traffic"
        canary = self._state.analysis.canary
        return f"healthy at {self._step.percent}%, with {canary.errors} errors in {canary.requests}"
