"""From a request to an intent. What is refused here is refused before anything is written."""

from base64 import b64decode
from typing import Any

from servesmith.activities.canary.queries import check_queries
from servesmith.activities.context import require_lock
from servesmith.activities.queries.platform import blaming_pod_defaults
from servesmith.activities.state import EndpointState, read_head, read_state
from servesmith.activities.steps import Activities, StepResult, step
from servesmith.backends import queues, results
from servesmith.core import builds
from servesmith.core.api import DeployRequest, PlanRequest
from servesmith.core.errors import Code, NotOwnedError, RolloutError, no_such_endpoint
from servesmith.core.kubernetes import kinds
from servesmith.core.loading import parse_request, parse_spec
from servesmith.core.models import stored_as
from servesmith.core.names import Endpoint
from servesmith.core.policy import guards
from servesmith.core.proxy.keys import key_warnings
from servesmith.core.queues import provisioning
from servesmith.core.queues.models import QueueIdentity
from servesmith.core.record import Head, Revision, lost_revision
from servesmith.core.rollout import changes, rollback
from servesmith.core.rollout.changes import DeployIntent
from servesmith.core.spec import EndpointSpec


class ValidateResult(StepResult):
    intent: DeployIntent = stored_as("order")
    state: EndpointState = stored_as("standing")


class ValidateActivities(Activities):
    @step
    async def validate(self, request: Any) -> ValidateResult:
        return await self.validated(parse_request(DeployRequest, request), locked=True)

    @step
    async def validate_plan(self, request: Any) -> ValidateResult:
        wanted = parse_request(PlanRequest, request)
        deploy = DeployRequest(spec=wanted.spec, rebuild=wanted.rebuild, replace=True)
        return await self.validated(deploy, locked=False)

    async def validated(self, request: DeployRequest, *, locked: bool) -> ValidateResult:
        context = self.context
        spec = None if request.spec is None else parse_spec(request.spec)
        place = (spec.namespace, spec.name) if spec else (request.namespace, request.name)
        endpoint = context.endpoint(place[0] or "default", place[1] or "")
        if locked:
            require_lock(endpoint)
        if spec:
            await context.require_access(
                endpoint.namespace, provisioning.with_backend(spec, context.settings)
            )

        head = await read_head(context.cluster, endpoint)
        current = await context.record(endpoint).revision(head.revision)
        _require_revision(endpoint, head, request.if_revision)
        _require_member(endpoint, head, request.application)
        state = await read_state(context.cluster, endpoint, head)
        warnings = []
        if head.revision and not current:
            warnings.append(lost_revision(endpoint, head.revision).message)
        unrecorded = (
            None
            if head.queues and (current or not head.revision)
            else next(iter(state.queues), None)
        )
        if spec:
            intent = self._from_spec(
                endpoint, spec, state.queues, current.queue if current else unrecorded
            )
            if current and not request.rebuild:
                intent.build = current.build
            intent.weights = current.weights if current and intent.spec.all_weights else None
        elif request.action == "rollback":
            intent, warnings = await self._rollback(endpoint, request, head)
        else:
            intent = self._from_current(endpoint, request, head, current)
        if not spec:
            await context.require_access(endpoint.namespace, intent.spec)
        if replayed := await context.record(endpoint).revision(intent.replay):
            manifests = changes.replay(intent, replayed, context.settings)
        else:
            async with blaming_pod_defaults(context, endpoint.namespace):
                manifests = changes.preview(intent, current, context.settings)
        guards.require_allowed(endpoint, manifests, context.settings)
        guards.require_allowed_weights(intent.spec, context.settings)
        if current and not request.replace:
            changes.require_replace(current, intent.spec)
        if unrecorded and unrecorded != intent.queue and not request.replace:
            raise changes.replace_needed(f"from {unrecorded}")
        if auth := intent.spec.auth:
            warnings += await self._check_keys(endpoint, auth.api_keys, is_new=bool(spec))
        if spec and (analysis := spec.rollout.analysis):
            await check_queries(context.settings, endpoint, analysis.queries)
        if intent.queue:
            queues.require_installed(intent.queue.backend)
            results.require_installed(intent.queue.results_url)

        intent.action, intent.force = request.action or "deploy", request.force
        intent.actor, intent.message = request.actor or None, request.message or intent.message
        intent.application = request.application or None
        return ValidateResult(
            intent=intent, state=state, warnings=warnings, summary=str(context.where)
        )

    async def _check_keys(self, endpoint: Endpoint, name: str, *, is_new: bool) -> list[str]:
        """Only a spec is refused. A rollback or a scale must get through."""
        secret = await self.context.cluster.get(kinds.SECRET, endpoint.namespace, name)
        if secret is None and is_new:
            create = f"kubectl create secret generic {name} -n {endpoint.namespace}"
            raise RolloutError(
                f"auth.api_keys names the Secret {name}, which is not in {endpoint.namespace}.",
                hint=f"Run `{create} --from-literal=CALLER=KEY`, or correct the name.",
                code=Code.MISSING_SECRET,
            )
        values = ((secret or {}).get("data") or {}).items()
        return key_warnings(name, {caller: b64decode(key) for caller, key in values})

    def _from_spec(
        self,
        endpoint: Endpoint,
        spec: EndpointSpec,
        known: list[QueueIdentity],
        had: QueueIdentity | None,
    ) -> DeployIntent:
        settings = self.context.settings
        spec = provisioning.with_backend(spec, settings, had.backend if had else None)
        queue = provisioning.queue_for(endpoint, spec, settings, known)
        builds.build_order(spec, settings, None)  # Refuses code that could not be built.
        return DeployIntent(endpoint=endpoint, spec=spec, queue=queue)

    async def _rollback(
        self, endpoint: Endpoint, request: DeployRequest, head: Head
    ) -> tuple[DeployIntent, list[str]]:
        if not head.revision:
            raise no_such_endpoint(endpoint)
        record = self.context.record(endpoint)
        await record.revision(request.to_revision)  # Refuses one of a newer release.
        revisions, _ = await record.revisions()
        to, superseded = request.to_revision, request.superseded
        target = rollback.rollback_target(endpoint, head, revisions, to, superseded)
        warnings = rollback.losses(endpoint, head, revisions) + rollback.untried_warnings(
            head, target
        )
        if not (to or superseded):
            warnings += rollback.rollback_warnings(endpoint, target, revisions)
        intent = _like(endpoint, target, f"Back to revision {target.number}")
        intent.replay = target.number
        return intent, warnings

    def _from_current(
        self, endpoint: Endpoint, request: DeployRequest, head: Head, current: Revision | None
    ) -> DeployIntent:
        if not current:
            raise (
                lost_revision(endpoint, head.revision)
                if head.revision
                else no_such_endpoint(endpoint)
            )
        if request.action == "restart":
            provisioning.queue_for(
                endpoint, current.endpoint_spec, self.context.settings, head.queues
            )
            intent = _like(endpoint, current, "Restart")
            intent.restart = True
        else:
            intent = _like(endpoint, current, f"Scale to {request.replicas}")
            intent.spec = rollback.scaled(intent.spec, request.replicas or 0)
        return intent


def _like(endpoint: Endpoint, revision: Revision, message: str) -> DeployIntent:
    return DeployIntent(
        endpoint=endpoint,
        spec=revision.endpoint_spec,
        queue=revision.queue,
        image=revision.image,
        build=revision.build,
        weights=revision.weights,
        message=message,
    )


def _require_revision(endpoint: Endpoint, head: Head, expected: int | None) -> None:
    if expected is not None and expected != (head.revision or 0):
        raise rollback.stale(endpoint, head.revision, expected)


def _require_member(endpoint: Endpoint, head: Head, application: str | None) -> None:
    if application and head.application not in (None, application):
        raise NotOwnedError(
            f"{endpoint} belongs to the application {head.application}.",
            hint="Give one of the two another name, or delete the endpoint first.",
        )
