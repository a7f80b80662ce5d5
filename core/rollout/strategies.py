"""Which stages take an endpoint to a revision, with `rollout.check` before any request or task."""

from dataclasses import dataclass, field

from servesmith.core import names, workloads
from servesmith.core.api import ExtraCapacity, Plan
from servesmith.core.canary.shifting import whole_of
from servesmith.core.diagnosis.controllers import is_judged
from servesmith.core.kubernetes import kinds
from servesmith.core.record import Revision
from servesmith.core.rollout import canaries
from servesmith.core.rollout.canaries import Incumbent
from servesmith.core.rollout.changes import CREATE, KEEP, makes_workload, min_replicas
from servesmith.core.rollout.stages import (
    Apply,
    AwaitReady,
    AwaitRemoval,
    Check,
    ConfirmConfig,
    FillCache,
    Skip,
    Stage,
    StartScaler,
    Withdraw,
)
from servesmith.core.rollout.target import Target, Track, changed_objects
from servesmith.core.traffic.service import Front
from servesmith.core.values.fields import Change

_APPLY, _WAIT, _CHECK = "apply_manifests", "wait_for_readiness", "check_rollout"
_CANARY_IN_THE_WAY = (
    "Another revision's canary is there, and is rolled back first. While its deploy still runs, "
    "that takes --supersede."
)


@dataclass(frozen=True)
class Baseline:
    """How a deploy finds the endpoint, and what earlier revisions have shown of the new one."""

    stable: Track
    settled: bool = False
    """The cluster and the record already say all that the deploy asks for."""
    pods_served: bool = False
    """Pods like the new ones have been seen to serve."""
    config_served: bool = False
    """They did so with this user_config, and are still the endpoint's pods."""
    check_passed: bool = False
    """And with this rollout.check."""
    new_config: bool = False
    """The running pods get another user_config."""
    config_taken: bool = False
    """The running pods are known to have taken the user_config that they have."""
    front: Front | None = None
    """Where the Service leads, if there is one."""
    may_hold_tasks: bool = False
    """Its queue has been open, so a real pod would take tasks as soon as it was ready."""
    incumbent: Incumbent = field(default_factory=Incumbent)


def deploy_stages(revision: Revision, plan: Plan, baseline: Baseline) -> list[Stage]:
    spec = revision.endpoint_spec
    is_tried = baseline.pods_served and not (plan.restarts_pods or baseline.new_config)
    has_no_old_pods = plan.change == Change.CREATE and spec.readiness.stable_for is None
    stages = _Stages(
        revision,
        min_replicas(spec, proven=baseline.config_served),
        stable_for=0 if is_tried or has_no_old_pods else spec.readiness.stable_seconds,
        actions=None if baseline.settled else plan.objects,
        new_config=baseline.new_config,
        config_taken=baseline.config_taken,
        judged=_judged(revision, plan),
        front=None if (baseline.front == "proxy") == bool(spec.active_proxy) else baseline.front,
    )
    weight, recreates = baseline.stable.weight, spec.rollout.strategy == "recreate"
    is_first = makes_workload(revision.manifests, plan.objects) and not (
        baseline.pods_served or baseline.may_hold_tasks
    )

    if baseline.incumbent.is_split:
        stages.withdraw_canary(canaries.WITHDRAW)
    has_new_pods = plan.restarts_pods or makes_workload(revision.manifests, plan.objects)
    if has_new_pods and any(each.cache for each in spec.all_weights):
        stages.fill_cache()
    if spec.rollout.has_own_track and stages.promote_canary(plan, baseline):
        stages.replace_stable(100)
    elif baseline.check_passed or not spec.rollout.check:
        stages.replace_stable(weight)
    elif not spec.max_replicas or (baseline.pods_served and recreates):
        stages.skip(_CHECK, "there is no new pod to check, and no room is kept for one")
        stages.replace_stable(weight)
    elif is_first or (recreates and not spec.queue):
        # There are no old pods to protect, so a real pod is checked before the Service leads to it.
        stages.replace_stable(weight=0, then_check=True)
    else:
        # In a rolling update the old pods go too soon for a check, and in an async endpoint a real
        # pod would take tasks at once. So the check gets a pod of its own.
        if recreates:
            stages.make_room(baseline.stable)
        stages.check_candidate(beside=[] if recreates else [baseline.stable])
        stages.replace_stable(weight)
    return stages.ending_in("finalize")


def foreseen(revision: Revision, plan: Plan, baseline: Baseline) -> Plan:
    """The plan, with what those stages will need, and a warning if they skip a canary."""
    spec, replicas = revision.endpoint_spec, _extra_replicas(revision, plan, baseline)
    gpus = replicas * spec.resources.nodes_per_replica * (spec.resources.gpus or 0)
    skip = spec.rollout.has_own_track and _skipping(revision, plan, baseline)
    warnings = [skip.warning] if skip and skip.warning else []
    if baseline.incumbent.is_split:
        warnings.append(_CANARY_IN_THE_WAY)
    return plan.model_copy(
        update={
            "extra_capacity": ExtraCapacity(replicas=replicas, gpus=gpus) if replicas else None,
            "warnings": [*plan.warnings, *warnings],
        }
    )


def _skipping(revision: Revision, plan: Plan, baseline: Baseline) -> Skip | None:
    return canaries.skipping(revision, plan, baseline.incumbent, pods_served=baseline.pods_served)


def _extra_replicas(revision: Revision, plan: Plan, baseline: Baseline) -> int:
    spec, incumbent = revision.endpoint_spec, baseline.incumbent
    if spec.rollout.has_own_track and not _skipping(revision, plan, baseline):
        return canaries.first_replicas(revision, incumbent)
    running = incumbent.condition.replicas.desired
    if not running or spec.rollout.strategy == "recreate":
        return 0
    if plan.restarts_pods and spec.max_replicas:
        return workloads.for_spec(spec).surge(whole_of(spec, running))
    return int(bool(spec.rollout.check and spec.max_replicas and not baseline.check_passed))


def _judged(revision: Revision, plan: Plan) -> list[str] | None:
    titles = [kinds.title(manifest) for manifest in revision.manifests if is_judged(manifest)]
    return [title for title in titles if plan.objects.get(title, KEEP) != KEEP] if titles else None


def restore_stages(
    revision: Revision,
    *,
    min_replicas: int,
    stable_for: int,
    weight: int = 100,
    actions: dict[str, str] | None = None,
    is_split: bool = False,
) -> list[Stage]:
    """For an undo or a repair, which put a recorded revision back and send no check.

    Workflows call this themselves, so a change to its result needs `workflow.patched`.
    """
    stages = _Stages(revision, min_replicas, stable_for, actions or {})
    if is_split:
        stages.withdraw_canary(_APPLY)
    stages.replace_stable(weight, scaler_step="create_queue")
    return stages.ending_in(_WAIT)


@dataclass
class _Stages:
    revision: Revision
    min_replicas: int
    stable_for: int
    actions: dict[str, str] | None
    """None when there is nothing to write."""
    new_config: bool = False
    config_taken: bool = False
    judged: list[str] | None = None
    front: Front | None = None
    """Where the Service still leads, as long as that is not what the revision says."""
    _stages: list[Stage] = field(default_factory=list)

    def skip(self, step: str, reason: str) -> None:
        self._stages.append(Skip(step=step, reason=reason))

    def fill_cache(self) -> None:
        self._stages.append(FillCache(step="fetch_weights"))

    def withdraw_canary(self, step: str) -> None:
        self._stages.append(Withdraw(step=step))
        self.actions = {k: v for k, v in (self.actions or {}).items() if v != KEEP}

    def promote_canary(self, plan: Plan, baseline: Baseline) -> bool:
        """False if there is no call for one, which the report then says."""
        skip, incumbent = _skipping(self.revision, plan, baseline), baseline.incumbent
        if skip or not incumbent.revision:
            self._stages += [skip] if skip else []
            return False
        adds_proxy = self.front == "model"
        self._stages += canaries.stages(
            self.revision, plan, incumbent.revision, incumbent, adds_proxy=adds_proxy
        )
        self.actions = canaries.actions_after(self.revision, plan)
        self.front, self.new_config = None if adds_proxy else self.front, False
        return True

    def make_room(self, stable: Track) -> None:
        self._change(_CHECK, "Stop the old pods", [stable], [])
        self._stages.append(AwaitRemoval(step=_CHECK))
        workload = kinds.title(workloads.workload_in(self.revision.manifests))
        self.actions = (self.actions or {}) | {workload: CREATE}  # The dry run saw the old one.

    def check_candidate(self, beside: list[Track]) -> None:
        candidate = Track(
            name=names.CANDIDATE,
            revision=self.revision.number,
            replicas=1,
            min_replicas=1,
            weight=0,
            takes_tasks=False,
        )
        self._change(_CHECK, "Start one new pod, outside the Service", beside, [*beside, candidate])
        self._stages += [
            AwaitReady(step=_CHECK, track=candidate),
            Check(step=_CHECK, track=candidate),
        ]
        self._change(_CHECK, "Remove that pod", [*beside, candidate], beside)

    def replace_stable(
        self, weight: int, *, then_check: bool = False, scaler_step: str = _WAIT
    ) -> None:
        """With a weight of 0, the Service leads to the new pods only once they are ready."""
        track, step = self._stable(weight), _CHECK if then_check else _WAIT
        if self.actions is None:
            self.skip(_APPLY, "nothing has changed")
        else:
            summary = f"Record and apply revision {self.revision.number}"
            target = Target.of(track, front=self.front)
            self._stages.append(
                Apply(step=_APPLY, summary=summary, target=target, actions=self.actions)
            )
        if self.revision.scale_policy:
            self._stages.append(StartScaler(step=scaler_step))
        if proxy := self.revision.endpoint_spec.active_proxy:
            proxies = Track(
                name=names.PROXY,
                revision=track.revision,
                min_replicas=proxy.replicas or 1,
                weight=0,
            )
            self._stages.append(AwaitReady(step=_WAIT, track=proxies))
        if self.front == "model":
            self._switch(_WAIT, "Put the proxy in front of the pods", track, None)
        if then_check:
            self._stages += [
                AwaitReady(step=_WAIT, track=track, judged=self.judged),
                Check(step=step, track=track),
            ]
        if not weight:
            self._stages.append(AwaitReady(step=step, track=track))
            self._change(step, "Let the Service lead to the pods", [track], [self._stable()])
        self._await_serving(step)
        if self.front == "proxy":  # It has held the requests while the pods woke.
            self._switch(step, "Let the Service lead past the proxy", self._stable(), "model")
            self._stages.append(AwaitReady(step=step, track=self._stable()))

    def ending_in(self, step: str) -> list[Stage]:
        """Gives up what only the rollout needed: a proxy to go back to, or a pod to judge."""
        if self.front:
            self._switch(step, "Remove the proxy", self._stable(), None)
        held, at_rest = self._stable(), Track(revision=self.revision.number)
        if changed_objects(Target.of(held), Target.of(at_rest), [self.revision]):
            self._change(step, "Let the autoscaler scale to zero", [held], [at_rest])
        return self._stages

    def _await_serving(self, step: str) -> None:
        def ready(*, new_config: bool) -> AwaitReady:
            track = self._stable()
            return AwaitReady(
                step=step,
                track=track,
                stable_for=self.stable_for,
                new_config=new_config,
                judged=self.judged,
            )

        # Our runtime can say when it has taken user_config, so its pods are judged from then.
        is_our_runtime = bool(self.revision.endpoint_spec.import_path)
        self._stages.append(ready(new_config=self.new_config and not is_our_runtime))
        if is_our_runtime and self._config_is_in_doubt:
            self._stages.append(
                ConfirmConfig(step=step, judged_as=ready(new_config=self.new_config))
            )

    @property
    def _config_is_in_doubt(self) -> bool:
        """New pods take it before they are ready, and a settled deploy's took it long ago."""
        if self.actions is None:
            return False
        action = self.actions.get(kinds.title(kinds.the(self.revision.manifests, kinds.CONFIG_MAP)))
        return action != CREATE and not (action == KEEP and self.config_taken)

    def _stable(self, weight: int = 100) -> Track:
        return Track(revision=self.revision.number, min_replicas=self.min_replicas, weight=weight)

    def _change(self, step: str, summary: str, before: list[Track], after: list[Track]) -> None:
        previous, target = Target.of(*before, front=self.front), Target.of(*after, front=self.front)
        self._stages.append(Apply(step=step, summary=summary, previous=previous, target=target))

    def _switch(self, step: str, summary: str, track: Track, front: Front | None) -> None:
        previous, target = Target.of(track, front=self.front), Target.of(track, front=front)
        self._stages.append(Apply(step=step, summary=summary, previous=previous, target=target))
        self.front = front
