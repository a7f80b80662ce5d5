"""A canary as data: its spec, its stages, its objects, and how replicas move between tracks."""

from dataclasses import replace
from itertools import product

import pytest

from servesmith import InvalidSpecError, Plan
from servesmith.core.canary.shifting import Capacity, next_split, replicas_in_use
from servesmith.core.diagnosis import Condition
from servesmith.core.kubernetes import kinds
from servesmith.core.loading import parse_spec
from servesmith.core.proxy.servers import Routing
from servesmith.core.report import Replicas
from servesmith.core.rollout.canaries import Incumbent
from servesmith.core.rollout.strategies import Baseline, deploy_stages, foreseen, restore_stages
from servesmith.core.rollout.target import Target, Track, objects
from servesmith.core.scalers.concurrency import ConcurrencyPolicy
from servesmith.core.traffic.service import is_split, routed, stable_weight
from servesmith.core.values.shares import part_of
from tests.core.test_rollout import IMAGE, revision

CANARY = {"rollout": {"strategy": "canary"}}
SERVING = Condition(health="ready", replicas=Replicas(ready=8, desired=8))


def canary_with(**fields):
    return {"rollout": {"strategy": "canary"} | fields}


def query(**fields):
    return canary_with(analysis={"queries": [{"name": "q", "query": "up", "min": 1} | fields]})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (canary_with(steps=[]), "steps"),
        (canary_with(steps=[{"percent": 0}]), "percent"),
        (canary_with(steps=[{"percent": 100}]), "percent"),
        (canary_with(steps=[{"percent": 50}, {"percent": 10}]), "10% comes after 50%"),
        (canary_with(analysis={"max_error_rate": 5}), "max_error_rate"),
        (canary_with(analysis={"max_latency_ratio": 0.5}), "max_latency_ratio"),
        ({"rollout": {"steps": [{"percent": 10}]}}, "set strategy: canary"),
        ({"rollout": {"strategy": "blue_green", "analysis": {}}}, "blue_green has no analysis"),
        (query(min=None), "give min, max or both"),
        (query(max=0), "min (1) is above max (0)"),
        (query(query="up{a='$name'}"), "$name is not replaced"),
        (CANARY | {"proxy": {"enabled": False}}, "a canary needs the proxy"),
        (CANARY | {"resources": {"nodes_per_replica": 2}}, "several nodes"),
    ],
)
def test_a_canary_that_makes_no_sense_is_refused(fields, words):
    with pytest.raises(InvalidSpecError) as refusal:
        parse_spec({"name": "web", "image": "web:1"} | fields)
    assert words in refusal.value.message


def planned(new, old, operation="deploy", change="restart", served=False, **incumbent):
    new = new.model_copy(update={"operation": operation})
    plan = Plan(
        endpoint="web",
        namespace="team",
        change=change,
        restarts_pods=True,
        image=IMAGE,
        fields=[],
        objects=dict.fromkeys(map(kinds.title, new.manifests), "keep"),
    )
    found = Incumbent(**{"revision": old, "has_served": True, "condition": SERVING} | incumbent)
    front = "proxy" if old and old.endpoint_spec.active_proxy else "model"
    baseline = Baseline(
        Track(revision=1), pods_served=served, front=front if old else None, incumbent=found
    )
    return deploy_stages(new, plan, baseline), foreseen(new, plan, baseline)


def test_a_canary_is_checked_judged_and_promoted_before_its_revision_is_applied():
    new = revision(2, replicas=8, resources={"gpus": 2}, **canary_with(check={"path": "/"}))
    stages, plan = planned(new, revision(1))
    assert [(each.step, each.kind) for each in stages[:9]] == [
        *[("start_canary", kind) for kind in ("apply", "await_ready", "await_ready")],
        ("check_rollout", "check"),
        *[("analyze_canary", "shift")] * 2,
        *[("promote_canary", kind) for kind in ("shift", "promote")],
        ("apply_manifests", "apply"),
    ]
    assert stages[0].target.names == {"stable", "canary", "proxy"}
    assert [each.percent for each in stages if each.kind == "shift"] == [10, 50, 100]
    assert (set(stages[8].actions.values()), stages[8].target.front) == ({"update", "delete"}, None)
    assert (plan.extra_capacity.replicas, plan.extra_capacity.gpus) == (1, 2)


@pytest.mark.parametrize(
    ("strategy", "extra"), [("blue_green", 8), ("rolling", 2), ("recreate", 0)]
)
def test_a_plan_says_what_room_the_rollout_needs(strategy, extra):
    _, plan = planned(revision(2, replicas=8, rollout={"strategy": strategy}), revision(1))
    assert (plan.extra_capacity.replicas if plan.extra_capacity else 0) == extra


@pytest.mark.parametrize(
    ("old", "how", "reason", "warns"),
    [
        (None, {"change": "create"}, "a first deploy has nothing to compare with", False),
        (revision(2), {}, "the pods stay as they are", False),
        (
            revision(1),
            {"operation": "rollback", "served": True},
            "a rollback brings no new code",
            False,
        ),
        (revision(1), {"has_served": False}, "no pod of a revision that served", True),
        (revision(1), {"condition": Condition(health="degraded")}, "no pod of a revision", True),
    ],
)
def test_a_canary_that_is_skipped_says_why(old, how, reason, warns):
    stages, plan = planned(revision(2, **CANARY), old, **how)
    assert (stages[0].step, reason in stages[0].reason) == ("analyze_canary", True)
    assert (bool(plan.warnings), any(each.kind == "shift" for each in stages)) == (warns, False)


@pytest.mark.parametrize("health", ["idle", "starting"])
def test_stable_pods_that_are_asleep_or_on_their_way_are_waited_for(health):
    stages, plan = planned(revision(2, **CANARY), revision(1), condition=Condition(health=health))
    assert [each.percent for each in stages if each.kind == "shift"] == [10, 50, 100]
    assert not plan.warnings


def test_a_rollback_to_pods_that_never_served_is_a_canary_too():
    stages, _ = planned(revision(2, **CANARY), revision(1), operation="rollback")
    assert [each.percent for each in stages if each.kind == "shift"] == [10, 50, 100]


def test_whoever_finds_a_canary_half_done_withdraws_it_first():
    stages, _ = planned(revision(2), revision(1), is_split=True)
    restoring = restore_stages(revision(1), min_replicas=1, stable_for=0, is_split=True)
    assert [each.kind for each in (*stages[:2], *restoring[:2])] == ["withdraw", "apply"] * 2


def split_objects(percent, count=None, **fields):
    tracks = (("stable", 1, 100 - percent), ("canary", 2, percent))
    target = Target.of(*(Track(name=x, revision=n, weight=w, replicas=count) for x, n, w in tracks))
    found = objects(target, [revision(1, **fields), revision(2, **fields)])
    return lambda kind: [x for x in found if x["kind"] == kind and "proxy" not in kinds.title(x)]


def test_each_track_has_its_share_of_the_replicas_or_of_the_autoscalers_range():
    assert [each["spec"]["replicas"] for each in split_objects(30, replicas=8)("Deployment")] == [
        6,
        3,
    ]
    cpu = {"resources": {"cpu": "1"}, "autoscaling": {"min": 4, "max": 10}}
    found = split_objects(30, **cpu)
    scalers = [each["spec"] for each in found("HorizontalPodAutoscaler")]
    assert [(x["minReplicas"], x["maxReplicas"]) for x in scalers] == [(3, 7), (2, 3)]
    assert [x["scaleTargetRef"]["name"] for x in scalers] == [
        each["metadata"]["name"] for each in found("Deployment")
    ]
    found = split_objects(25, autoscaling={"min": 0, "max": 8})
    policies = map(ConcurrencyPolicy.on, found("Deployment"))
    assert [(x.min, x.max, x.percent) for x in policies] == [(1, 6, 75), (1, 2, 25)]
    found = split_objects(25, type="async", autoscaling={"min": 0, "max": 8})
    lags = [x["spec"]["triggers"][0]["metadata"]["lagCount"] for x in found("ScaledObject")]
    assert lags == ["7", "20"]


@pytest.mark.parametrize("fields", [{"resources": {"cpu": "1"}}, {"type": "async"}])
def test_nothing_scales_a_track_while_its_count_is_given(fields):
    found = split_objects(30, count=2, autoscaling={"max": 8}, **fields)
    assert [each["spec"]["replicas"] for each in found("Deployment")] == [2, 2]
    assert found("HorizontalPodAutoscaler") == found("ScaledObject") == []


def test_a_service_without_a_proxy_leads_to_pods_all_through_a_promotion():
    service = kinds.the(revision(1).manifests, kinds.SERVICE)
    for (stable, canary), track in {
        (40, 60): "stable",
        (0, 100): "canary",
        (100, 100): None,
    }.items():
        split = routed(service, {"stable": stable, "canary": canary})
        assert split["spec"]["selector"].get("servesmith.dev/track") == track
        assert (is_split(split), stable_weight(split)) == (True, 100)
        assert routed(split, {"stable": 100}) == service


def test_the_proxy_queues_for_the_greater_track_and_for_one_that_is_alone():
    def routing(canary, *tracks, stable=None):
        pods = [
            {
                "metadata": {"name": x, "uid": x, "labels": {"servesmith.dev/track": x}},
                "spec": {"containers": []},
                "status": {"podIP": "10.0.0.1"},
            }
            for x in tracks
        ]
        found = Routing.of(pods, {"stable": stable or 100 - canary, "canary": canary})
        return (
            [x.name[:6] for x in found.major],
            [x.name[:6] for x in found.minor],
            found.minor_percent,
        )

    assert routing(10, "stable", "canary") == (["stable"], ["canary"], 10)
    assert routing(80, "stable", "canary") == (["canary"], ["stable"], 20)
    assert routing(80, "stable") == (["stable"], [], 0)
    assert routing(100, "stable", "canary", stable=100) == (["stable", "canary"], [], 0)


def walk(stable, canary, percent, goal):
    """Each state on the way. At each turn one pod of each track turns ready, and one stops."""

    def scaled(track, count):
        gone = max(track.staying - count, 0)
        ready = min(track.ready, count)
        return replace(
            track, desired=count, ready=ready, staying=count, leaving=track.leaving + gone
        )

    def later(track):
        return replace(
            track, ready=min(track.ready + 1, track.desired), leaving=max(track.leaving - 1, 0)
        )

    for _ in range(2000):
        split = next_split(stable, canary, percent, goal)
        stable, canary = scaled(stable, split.stable), scaled(canary, split.canary)
        yield stable, canary, (percent := split.percent)
        if split.is_reached:
            return
        stable, canary = later(stable), later(canary)
    raise AssertionError(f"It is stuck at {stable}, {canary} and {percent}%.")


@pytest.mark.parametrize(("old", "new"), [*product((1, 2, 3, 8), repeat=2), (130, 130)])
@pytest.mark.parametrize("goals", [(10, 50, 100), (1, 99, 0), (34, 0), (100, 0)])
def test_traffic_moves_with_one_extra_replica_and_never_to_pods_that_cannot_carry_it(
    old, new, goals
):
    state = Capacity(old, old, old, staying=old), Capacity(new, 1, 1, staying=1), 0
    for goal in goals:
        for state in walk(*state, goal):  # noqa: B020
            stable, canary, percent = state
            assert stable.held + canary.held <= max(old, new) + 1
            # A third is 33%, which leaves the others a little too much.
            assert stable.ready >= part_of(old, 99 - percent)
            assert canary.ready >= part_of(new, percent - 1)
        assert (percent, stable.desired) == (goal, part_of(old, 100 - goal))


def test_a_canary_gets_nothing_while_no_stable_pod_is_there_to_compare_with():
    split = next_split(Capacity(1, 0, 0), Capacity(1, 1, 1, staying=1), 0, 10)
    assert (split.stable, split.percent, split.is_reached) == (1, 0, False)


def test_a_canarys_crashing_pods_make_room_for_the_stable_ones_at_once():
    split = next_split(Capacity(4, 2, 2, staying=2), Capacity(4, 2, 0, staying=2), 50, 0)
    assert (split.stable, split.canary) == (3, 1)


@pytest.mark.parametrize(("whole", "percent"), list(product((1, 2, 4, 9), (0, 10, 50, 75))))
def test_the_replicas_in_use_are_not_lost_in_rounding(whole, percent):
    counts = part_of(whole, 100 - percent), max(part_of(whole, percent), 1)
    assert whole <= replicas_in_use(*counts, percent, before=whole) <= whole + 3


@pytest.mark.parametrize("before", [0, 1])
def test_the_pod_that_each_track_must_keep_is_no_sign_of_load(before):
    assert replicas_in_use(1, 1, 50, before) == 1
