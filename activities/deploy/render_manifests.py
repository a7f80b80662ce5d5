"""From an intent to a revision, its plan and its rollout's stages. Nothing is written."""

from contextlib import suppress
from datetime import UTC, datetime

from pydantic import Field

from servesmith.activities.queries.platform import blaming_pod_defaults
from servesmith.activities.state import read_head, read_state
from servesmith.activities.steps import Activities, step, this_run
from servesmith.backends.cluster.discovery import discovered, missing_ingress_class
from servesmith.backends.cluster.objects import dry_run
from servesmith.core import workloads
from servesmith.core.api import Plan
from servesmith.core.errors import ForbiddenError, error_from
from servesmith.core.kubernetes import kinds
from servesmith.core.kubernetes.finalizers import held_by_finalizers
from servesmith.core.models import Json, Output, canonical_json, stored_as
from servesmith.core.policy import guards
from servesmith.core.proxy.keys import opening_warnings
from servesmith.core.record import Head, Revision
from servesmith.core.report import Outcome
from servesmith.core.rollout import changes
from servesmith.core.rollout.canaries import Incumbent
from servesmith.core.rollout.changes import DeployIntent, Images
from servesmith.core.rollout.stages import Stage
from servesmith.core.rollout.strategies import Baseline, deploy_stages, foreseen
from servesmith.core.rollout.target import Track
from servesmith.core.scalers import keda
from servesmith.core.spec import EndpointSpec
from servesmith.core.traffic.service import front_of
from servesmith.core.values.fields import Change
from servesmith.core.weights.pins import statuses


class RenderManifestsInput(Output):
    intent: DeployIntent = stored_as("order")
    images: Images
    stable: Track | None = None
    """What runs now. Without it there are no stages, which a plan does not need."""


class RenderManifestsResult(Output):
    plan: Plan
    revision: Revision
    stages: list[Stage] = Field(default_factory=list)
    settled: bool
    pods_served: bool = stored_as("proven")
    check_passed: bool = stored_as("checked")

    def stages_from(self, stable: Track) -> list[Stage]:
        """A run of the first release recorded no stages, only these facts."""
        baseline = Baseline(
            stable, self.settled, self.pods_served, self.pods_served, self.check_passed
        )
        return self.stages or deploy_stages(self.revision, self.plan, baseline)


class RenderActivities(Activities):
    @step
    async def render_manifests(self, request: RenderManifestsInput) -> RenderManifestsResult:
        intent, images = request.intent, request.images
        spec, record = intent.spec, self.context.record(intent.endpoint)
        settings = await discovered(self.context.cluster, self.context.settings, spec)
        operation_id = str(this_run().operation)
        head = await read_head(self.context.cluster, intent.endpoint)
        current = await record.revision(head.revision)
        if replayed := await record.revision(intent.replay):
            manifests = changes.replay(intent, replayed, settings)
        else:
            manifests = changes.render_intent(intent, images, current, settings, operation_id)
        guards.require_allowed(intent.endpoint, manifests, settings)

        known = (each for each in (current, replayed) if each)
        served = [each.endpoint_spec for each in known if _has_served(each, head, manifests)]
        # Pods that served once may start no more, if their image or their weights have gone.
        keeps_pods = bool(current and current.template == _template(manifests))
        config_served = keeps_pods and any(_config(each) == _config(spec) for each in served)
        min_replicas = changes.min_replicas(spec, proven=config_served)
        recorded = _relied_on(head, current)
        async with blaming_pod_defaults(self.context, intent.endpoint.namespace):
            preview = await dry_run(
                self.context.cluster, intent.endpoint, manifests, min_replicas, recorded
            )
        if held := held_by_finalizers(preview.existing):
            raise error_from(held)
        keda.require_unpaused(preview.existing, min_replicas)
        if spec.expose and settings.routing == "ingress":
            with suppress(ForbiddenError):  # The chart grants this only on request.
                if problem := await missing_ingress_class(self.context.cluster, settings):
                    preview.warnings.append(f"{problem.message} {problem.hint}")
        preview.warnings += opening_warnings(current.endpoint_spec if current else None, spec)
        planned, fields = changes.compare(current, spec, images.model, manifests, intent.weights)
        plan = Plan(
            endpoint=intent.endpoint.name,
            namespace=intent.endpoint.namespace,
            # The cluster has the last word: it may have drifted from the record, or outlived it.
            change=changes.as_found(planned, manifests, preview.actions, preview.restarts_pods),
            restarts_pods=preview.restarts_pods,
            image=images.model,
            weights=statuses(intent.weights),
            fields=fields,
            objects=preview.actions,
            warnings=list(dict.fromkeys(preview.warnings)),
        )
        unchanged = current if planned is Change.NONE else None
        revision = unchanged or Revision(
            number=await record.free_number(head),
            operation_id=operation_id,
            operation=intent.action,
            previous=head.revision,
            created_at=datetime.now(UTC),
            actor=intent.actor,
            message=intent.message,
            change=plan.change,
            spec=spec.model_dump(mode="json"),
            image=images.model,
            build=images.build,
            weights=intent.weights,
            queue=intent.queue,
            manifests=manifests,
        )
        baseline = Baseline(
            stable=request.stable or Track(revision=head.revision),
            front=next(
                (front_of(x) for x in preview.existing if kinds.kind_of(x) is kinds.SERVICE), None
            ),
            settled=plan.change == Change.NONE and _at_rest(head, intent),
            pods_served=bool(served),
            config_served=config_served,
            check_passed=any(_tried(each) == _tried(spec) for each in served),
            may_hold_tasks=bool(head.good_revision and intent.queue in head.queues),
            new_config=bool(current and _config(current.endpoint_spec) != _config(spec)),
            config_taken=bool(current and _has_succeeded(head)),
            incumbent=await self._incumbent(request, head, current),
        )
        plan = foreseen(revision, plan, baseline)
        return RenderManifestsResult(
            plan=plan,
            revision=revision,
            stages=deploy_stages(revision, plan, baseline) if request.stable else [],
            settled=baseline.settled,
            pods_served=baseline.pods_served,
            check_passed=baseline.check_passed,
        )

    async def _incumbent(
        self, request: RenderManifestsInput, head: Head, current: Revision | None
    ) -> Incumbent:
        """It is looked at afresh, since a build may have taken an hour."""
        intent = request.intent
        is_plain_deploy = request.stable and not intent.spec.rollout.has_own_track
        if not head.revision or (is_plain_deploy and _has_succeeded(head)):
            return Incumbent(current)
        state = await read_state(self.context.cluster, intent.endpoint, head)
        has_served = head.revision == head.good_revision
        return Incumbent(current, has_served, state.condition, bool(state.is_split))


def _has_served(revision: Revision, head: Head, manifests: list[Json]) -> bool:
    """Whether a revision has served with the very pods that these manifests ask for."""
    served = revision.number in head.good_revisions and revision.endpoint_spec.max_replicas > 0
    return served and revision.template == _template(manifests)


def _template(manifests: list[Json]) -> Json:
    return workloads.template_of(workloads.workload_in(manifests))


def _config(spec: EndpointSpec) -> str:
    return canonical_json(spec.user_config)


def _tried(spec: EndpointSpec) -> object:
    return _config(spec), spec.rollout.check


def _has_succeeded(head: Head) -> bool:
    succeeded = head.report is not None and head.report.outcome == Outcome.SUCCEEDED
    return succeeded and head.lease is None and head.good_revision == head.revision


def _relied_on(head: Head, current: Revision | None) -> list[Json] | None:
    """What the endpoint has, unless an operation may have left something else behind."""
    if not (head.latest_revision or head.report or head.took_over):
        return []
    return current.manifests if current and _has_succeeded(head) else None


def _at_rest(head: Head, intent: changes.DeployIntent) -> bool:
    agrees = head.queues in ([], [intent.queue]) and intent.application in (None, head.application)
    return agrees and _has_succeeded(head)
