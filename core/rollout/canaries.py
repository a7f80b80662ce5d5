"""The stages of a canary or a blue-green rollout, up to where the new pods are the stable ones."""

from dataclasses import dataclass
from functools import partial

from servesmith.core import names
from servesmith.core.api import Plan
from servesmith.core.canary.shifting import whole_of
from servesmith.core.diagnosis import Condition
from servesmith.core.kubernetes import kinds
from servesmith.core.record import Revision
from servesmith.core.report import Health
from servesmith.core.rollout.changes import DELETE, KEEP, UPDATE
from servesmith.core.rollout.stages import Apply, AwaitReady, Check, Promote, Shift, Skip, Stage
from servesmith.core.rollout.target import Target, Track, objects
from servesmith.core.values.fields import Change

WITHDRAW, START, ANALYZE, PROMOTE = (
    f"{verb}_canary" for verb in ("withdraw", "start", "analyze", "promote")
)


@dataclass(frozen=True)
class Incumbent:
    """What a canary would be compared with."""

    revision: Revision | None = None
    has_served: bool = False
    condition: Condition = Condition(health=Health.ABSENT)  # noqa: RUF009 (it is frozen)
    is_split: bool = False
    """An earlier canary was cut short, and still has some of its traffic."""


def skipping(
    revision: Revision, plan: Plan, incumbent: Incumbent, *, pods_served: bool
) -> Skip | None:
    """Why the new pods get no track of their own. It warns if that leaves new code unjudged."""
    spec, old, condition = revision.endpoint_spec, incumbent.revision, incumbent.condition
    step = ANALYZE if spec.rollout.canary_steps else START

    def unjudged(reason: str) -> Skip:
        warning = f"The strategy {spec.rollout.strategy} was not followed, since {reason}."
        return Skip(step=step, reason=reason, warning=warning)

    if plan.change == Change.CREATE:
        return Skip(step=step, reason="a first deploy has nothing to compare with")
    if old and revision.template == old.template:
        return Skip(step=step, reason="the pods stay as they are")
    is_untried = revision.operation == "rollback" and not pods_served
    if revision.operation != "deploy" and not is_untried:
        return Skip(step=step, reason=f"a {revision.operation} brings no new code")
    if plan.change == Change.REPLACE:
        return unjudged("the endpoint is being replaced by one of another kind")
    if not spec.max_replicas:
        return unjudged("the endpoint is to have no replicas")
    is_asleep = old and old.endpoint_spec.max_replicas and condition.health == Health.IDLE
    will_serve = is_asleep or condition.health == Health.STARTING or incumbent.is_split
    if not (incumbent.has_served and (condition.replicas.ready or will_serve)):
        return unjudged("no pod of a revision that served is there to compare with")
    return None


def first_replicas(revision: Revision, incumbent: Incumbent) -> int:
    """What the new track starts with, which is also the most that the rollout adds."""
    spec = revision.endpoint_spec
    return 1 if spec.rollout.canary_steps else whole_of(spec, incumbent.condition.replicas.desired)


def stages(
    revision: Revision, plan: Plan, old: Revision, incumbent: Incumbent, *, adds_proxy: bool
) -> list[Stage]:
    spec, stable = revision.endpoint_spec, Track(revision=old.number)
    replicas, running = first_replicas(revision, incumbent), incumbent.condition.replicas.desired
    canary, steps = _canary(revision, replicas), spec.rollout.canary_steps
    proxies = []
    if adds_proxy and (proxy := spec.active_proxy):
        count = proxy.replicas or 1
        proxies = [Track(name=names.PROXY, revision=revision.number, min_replicas=count, weight=0)]

    def change(summary: str, before: list[Track], after: list[Track]) -> Apply:
        previous, target = Target.of(stable, *before), Target.of(stable, *after)
        return Apply(step=START, summary=summary, previous=previous, target=target)

    found: list[Stage] = []
    if _own_titles(revision) & plan.objects.keys():
        found.append(change("Remove the canary that an earlier deploy left", [canary], []))
    found.append(change("Start the new pods, with no traffic", [], [canary, *proxies]))
    found.append(AwaitReady(step=START, track=canary, stable_for=spec.readiness.stable_seconds))
    found += [AwaitReady(step=START, track=each) for each in proxies]
    if spec.rollout.check:
        found.append(Check(step="check_rollout", track=canary))
    shift = partial(Shift, stable=old.number, replicas_before=running)
    found += [
        shift(step=ANALYZE, percent=step.percent, number=number)
        for number, step in enumerate(steps, 1)
    ]
    last = shift(step=PROMOTE, percent=100, replicas=None if steps else replicas)
    return [*found, last, Promote(step=PROMOTE)]


def abortable(found: list[Stage]) -> list[Stage]:
    """Those of a rollout's stages in which its canary can be aborted."""
    steps = [each.step for each in found]
    last = next((index for index, each in enumerate(found) if isinstance(each, Promote)), None)
    return [] if last is None else found[steps.index(START) : last]


def actions_after(revision: Revision, plan: Plan) -> dict[str, str]:
    """The stages write objects that the plan would keep, and leave some of their own."""
    actions = {title: UPDATE if each == KEEP else each for title, each in plan.objects.items()}
    return actions | dict.fromkeys(sorted(_own_titles(revision)), DELETE)


def _canary(revision: Revision, replicas: int) -> Track:
    number = revision.number
    return Track(
        name=names.CANARY, revision=number, replicas=replicas, min_replicas=replicas, weight=0
    )


def _own_titles(revision: Revision) -> set[str]:
    return set(map(kinds.title, objects(Target.of(_canary(revision, 1)), [revision])))
