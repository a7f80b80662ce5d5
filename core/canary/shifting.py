"""Moving traffic between the tracks, with at most one replica more than the endpoint needs.

Each move starts a pod on one track, gives it traffic once it is ready, and only then stops a pod
of the other. It is worked out from what runs now, so it goes either way, from wherever it stopped.
"""

from dataclasses import dataclass
from typing import Self

from servesmith.core.kubernetes.objects import has_ended, is_leaving
from servesmith.core.spec import EndpointSpec
from servesmith.core.values.shares import part_of
from servesmith.core.workloads.observation import Observation


@dataclass(frozen=True)
class Capacity:
    """Of one track."""

    whole: int
    """The replicas that it would take to carry all the traffic."""
    desired: int
    ready: int
    leaving: int = 0
    """Pods that are stopping, and still hold their GPUs."""
    staying: int = 0

    @classmethod
    def of(cls, seen: Observation, whole: int) -> Self:
        pods = [pod for pod in seen.pods if not has_ended(pod)]
        leaving, replicas = sum(map(is_leaving, pods)), seen.replicas
        ready = min(replicas.ready, replicas.desired)
        return cls(whole, replicas.desired, ready, leaving, len(pods) - leaving)

    @property
    def held(self) -> int:
        return max(self.desired, self.staying) + self.leaving

    @property
    def bearable(self) -> int:
        """The percent of the traffic that its ready pods can carry."""
        return min(100 * self.ready // self.whole, 100)


@dataclass(frozen=True)
class Split:
    stable: int
    canary: int
    percent: int
    """The canary's."""
    is_reached: bool = False


def next_split(stable: Capacity, canary: Capacity, percent: int, goal: int) -> Split:
    """One move from `percent` towards `goal`. The canary keeps one pod, even at 0."""
    stable_goal = part_of(stable.whole, 100 - goal)
    canary_goal = max(part_of(canary.whole, goal), 1)
    if goal < percent:
        has_room = stable.ready >= stable_goal
        percent = goal if has_room else max(goal, min(percent, 100 - stable.bearable))
    elif stable.ready or not stable_goal:  # Otherwise the canary would get every request.
        has_room = canary.ready >= canary_goal
        percent = goal if has_room else min(goal, max(percent, canary.bearable))

    counts = (
        _next_count(stable, canary, stable_goal, 100 - percent),
        _next_count(canary, stable, canary_goal, percent),
    )
    is_carried = canary.ready >= canary_goal if goal else stable.ready >= stable_goal
    is_reached = is_carried and percent == goal and counts == (stable_goal, canary_goal)
    return Split(*counts, percent, is_reached)


def _next_count(track: Capacity, other: Capacity, goal: int, percent: int) -> int:
    if track.desired >= goal:
        # Percents are rounded, so the other track's new pod may not have won a whole pod's share.
        uncovered = -(-track.whole * (other.whole - other.ready) // other.whole)
        needed = min(part_of(track.whole, percent), uncovered)
        return max(goal, min(track.ready, needed))
    room = max(track.whole, other.whole) + 1 - other.held - track.leaving
    return min(goal, max(track.desired, room))


def replicas_in_use(stable: int, canary: int, percent: int, before: int = 0) -> int:
    """How many replicas the load takes at present, by what the tracks' autoscalers have.

    Each track keeps a pod whatever the load, so two count as two only if there were two `before`.
    """
    if stable == canary == 1 and before < 2:
        return 1
    shares = ((stable, 100 - percent), (canary, percent))
    unrounded = min(count * 100 // share for count, share in shares if share)
    return max(unrounded, stable + canary - 1)


def whole_of(spec: EndpointSpec, in_use: int) -> int:
    return max(min(in_use, spec.max_replicas), spec.min_replicas, 1)
