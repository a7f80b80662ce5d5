"""The stages that a rollout is a list of. The workflow walks the list, and decides nothing.

A deploy's list is recorded in its history, so a strategy can change without breaking a replay.
"""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from servesmith.core.models import Output, omitted_if_unset
from servesmith.core.rollout.target import Target, Track


class _Stage(Output):
    step: str
    """The step of the report in which it runs."""


class Apply(_Stage):
    kind: Literal["apply"] = "apply"
    summary: str
    target: Target
    previous: Target | None = None
    """With this, only what differs between the two is written. Without, the stable track's
    revision becomes the current one, and the cluster is made to agree with the whole target."""
    actions: dict[str, str] = Field(default_factory=dict)
    """What a dry run said of each object. Those that it would `keep` are not written."""


class FillCache(_Stage):
    """Fetches the weights that have a `cache`, while the old pods still serve."""

    kind: Literal["fill_cache"] = "fill_cache"


class StartScaler(_Stage):
    kind: Literal["start_scaler"] = "start_scaler"


class AwaitReady(_Stage):
    """For a track with a weight, this also waits for the Service to answer."""

    kind: Literal["await_ready"] = "await_ready"
    track: Track
    stable_for: int = 0
    """Seconds for which every pod must stay ready."""
    new_config: bool = False
    """The pods were given another user_config, so their time before that does not count."""
    judged: list[str] | None = None
    """Given when a Gateway or KEDA is to be heard: which of their objects the rollout writes."""


class ConfirmConfig(_Stage):
    """Asks our runtime in each pod whether it has taken user_config, and judges the pods again."""

    kind: Literal["confirm_config"] = "confirm_config"
    judged_as: AwaitReady


class Check(_Stage):
    """Sends `rollout.check` to one pod."""

    kind: Literal["check"] = "check"
    track: Track


class AwaitRemoval(_Stage):
    kind: Literal["await_removal"] = "await_removal"


class Shift(_Stage):
    """Moves traffic and replicas to the canary, and judges it all the while."""

    kind: Literal["shift"] = "shift"
    stable: int
    """The revision that it is compared with."""
    percent: int
    number: int | None = None
    """Which of `rollout.steps` it is, from 1. Any other ends as soon as the traffic has moved."""
    replicas: int | None = None
    """What all the traffic takes. By default, what the autoscalers then say."""
    replicas_before: int = 0
    """What it took before the canary."""


class Promote(_Stage):
    """Makes the canary's pods the stable ones. It has all the traffic by then."""

    kind: Literal["promote"] = "promote"


class Withdraw(_Stage):
    """Gives the stable track its replicas back, and then its traffic."""

    kind: Literal["withdraw"] = "withdraw"


class Skip(_Stage):
    kind: Literal["skip"] = "skip"
    reason: str
    warning: str | None = omitted_if_unset()


Stage: TypeAlias = Annotated[
    Apply
    | FillCache
    | StartScaler
    | AwaitReady
    | ConfirmConfig
    | Check
    | AwaitRemoval
    | Shift
    | Promote
    | Withdraw
    | Skip,
    Field(discriminator="kind"),
]
