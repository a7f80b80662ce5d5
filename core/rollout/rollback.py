"""What starts from stored revisions: a rollback, a change of scale, a lost head's recovery."""

from servesmith.core.errors import BusyError, Code, InvalidSpecError, NotFoundError
from servesmith.core.kubernetes import drift, kinds
from servesmith.core.models import Json
from servesmith.core.names import Endpoint
from servesmith.core.record import Head, Revision, lost_revision
from servesmith.core.spec import EndpointSpec


def rollback_target(
    endpoint: Endpoint,
    head: Head,
    revisions: list[Revision],
    to: int | None,
    superseded: str | None,
) -> Revision:
    """`revisions` are newest first. `superseded` is the operation that this one cancelled."""
    by_number = {revision.number: revision for revision in revisions}
    if to is not None:
        if to not in by_number:
            kept = ", ".join(map(str, sorted(by_number)))
            raise NotFoundError(f"There is no revision {to}.", hint=f"Those kept are {kept}.")
        return by_number[to]

    good = [by_number[number] for number in reversed(head.good_revisions) if number in by_number]
    current = by_number.get(head.revision or 0)
    if superseded:  # It has undone itself, or it succeeded just before the cancellation came.
        good = [revision for revision in good if revision.operation_id != superseded]
    elif current and current.number == head.good_revision:
        good = [revision for revision in good if not _alike(revision, current)]
    if not good:
        raise NotFoundError(
            "There is no earlier revision that served.",
            hint=f"{endpoint.command('history')} lists the revisions, and --to takes any of them.",
        )
    return good[0]


def rollback_warnings(endpoint: Endpoint, target: Revision, revisions: list[Revision]) -> list[str]:
    """A second rollback goes back to what the first one left, which is seldom what is meant."""
    left = {each.previous for each in revisions if each.operation == "rollback"}
    if not any(each.number in left and _alike(each, target) for each in revisions):
        return []
    return [
        f"This puts back revision {target.number}, which an earlier rollback took away. To go "
        f"further back, give --to a revision from {endpoint.command('history')}."
    ]


def untried_warnings(head: Head, target: Revision) -> list[str]:
    if target.number in head.good_revisions:
        return []
    failure = head.failures.get(target.operation_id)
    why = f" Its rollout failed as {failure.code}: {failure.message}" if failure else ""
    return [f"Revision {target.number} has never served.{why}"]


def losses(endpoint: Endpoint, head: Head, revisions: list[Revision]) -> list[str]:
    """The revisions that the head counts on, and that cannot be read."""
    counted_on = {*head.good_revisions, *filter(None, [head.revision])}
    lost = sorted(counted_on - {revision.number for revision in revisions})
    return [lost_revision(endpoint, number).message for number in lost]


def salvaged(head: Head, revisions: list[Revision], objects: list[Json]) -> Head:
    """A lost head, from the revisions that outlived it. Current is the newest that is applied."""
    live = {kinds.title(each): each for each in objects}

    def is_applied(revision: Revision) -> bool:
        found = ((live.get(kinds.title(each)), each) for each in revision.manifests)
        return all(drift.resembles(it, manifest, 0) for it, manifest in found if it)

    head = head.past(revisions[0]) if revisions else head
    current = next(filter(is_applied, revisions), None)
    return head.at(current) if current else head


def stale(endpoint: Endpoint, found: int | None, expected: int) -> BusyError:
    return BusyError(
        f"{endpoint} is at revision {found or 0}, and this was meant for revision {expected}.",
        hint=f"Someone has deployed since. {endpoint.command('history')} says who and why.",
        code=Code.STALE_REVISION,
    )


def _alike(one: Revision, other: Revision) -> bool:
    return (one.endpoint_spec, one.image, one.weights) == (
        other.endpoint_spec,
        other.image,
        other.weights,
    )


def scaled(spec: EndpointSpec, replicas: int) -> EndpointSpec:
    if spec.autoscaling:
        raise InvalidSpecError(
            f"{spec.name} is autoscaled, so its autoscaler would undo a fixed count.",
            hint="Deploy it with another autoscaling.min or max, or with `replicas` instead.",
            code=Code.INVALID_REQUEST,
        )
    return spec.model_copy(update={"replicas": replicas})
