"""The operator's guard rails. They judge rendered objects, so the way to those is no matter."""

from collections.abc import Iterator
from contextlib import suppress

from servesmith.core import names, scalers, workloads
from servesmith.core.errors import Code, ForbiddenError, InvalidSpecError, ServesmithError
from servesmith.core.kubernetes import kinds
from servesmith.core.models import Json
from servesmith.core.policy.pod_security import check_pod
from servesmith.core.proxy import access
from servesmith.core.settings import Settings
from servesmith.core.spec import EndpointSpec
from servesmith.core.values.images import ImageReference
from servesmith.core.values.sources import Source

_KINDS = {(kind.api_version, kind.name) for kind in kinds.RENDERED}


def require_allowed(endpoint: names.Endpoint, manifests: list[Json], settings: Settings) -> None:
    """Raises ForbiddenError, with every rule that is broken."""
    require_own(endpoint, manifests, settings)
    try:
        broken = list(dict.fromkeys(_broken(manifests, settings)))
    except (AttributeError, TypeError) as error:
        raise InvalidSpecError(
            "A container's resources or an image volume is not as Kubernetes spells it.",
            hint="Correct that part of pod_patch.",
        ) from error
    if broken:
        raise ForbiddenError(
            f"The worker's guard rails refuse {endpoint}: {'; '.join(broken)}.",
            hint="Change the spec, or ask the operator to change the setting that is named.",
        )


def require_allowed_namespace(namespace: str, settings: Settings) -> None:
    if not settings.allows(namespace):
        allowed = ", ".join(settings.allowed_namespaces or ["none"])
        raise ForbiddenError(
            f"This worker does not serve the namespace {namespace}. It serves: {allowed}.",
            hint="Use one of those, or add it to the worker's allowed_namespaces.",
        )


def require_allowed_weights(spec: EndpointSpec, settings: Settings) -> None:
    allowed = settings.allowed_weights
    for weights in spec.all_weights:
        if allowed is not None and not Source.parse(weights.source).is_allowed_by(allowed):
            raise ForbiddenError(
                f"{weights.source} is not among allowed_weights ({', '.join(allowed) or 'none'}).",
                hint="Change the spec, or ask the operator to change that setting.",
            )


def allows_images(template: Json, settings: Settings) -> bool:
    return not any(_foreign_images(template["spec"], settings))


def require_own(endpoint: names.Endpoint, manifests: list[Json], settings: Settings) -> None:
    """A record is only a ConfigMap, and must not lend its editor the worker's permissions."""
    for manifest in manifests:
        if not _is_own(endpoint, manifest):
            raise ServesmithError(
                f"The record of {endpoint} holds {kinds.title(manifest)}, which is not its own.",
                hint="Someone has edited the record. Delete that revision, and deploy again.",
                code=Code.RECORD_UNREADABLE,
            )
    for workload in filter(kinds.has_pods, manifests):
        for template in workloads.templates_of(workload):
            check_pod(template, settings.allowed_capabilities)


def _is_own(endpoint: names.Endpoint, manifest: Json) -> bool:
    if (manifest["apiVersion"], manifest["kind"]) not in _KINDS or not endpoint.owns(manifest):
        return False
    return kinds.kind_of(manifest) not in kinds.ACCESS or access.is_genuine(endpoint, manifest)


def _broken(manifests: list[Json], settings: Settings) -> Iterator[str]:
    replicas = scalers.max_replicas(manifests)
    if settings.max_replicas is not None and replicas > settings.max_replicas:
        yield f"it may grow to {replicas} replicas, and max_replicas is {settings.max_replicas}"
    for workload in filter(kinds.has_pods, manifests):
        labels = workload["metadata"]["labels"]
        if missing := [key for key in settings.required_labels if not labels.get(key)]:
            yield f"its labels lack {', '.join(missing)}, which required_labels asks for"
        pods = [template["spec"] for template in workloads.templates_of(workload)]
        copies = workloads.of(workload).pods_per_replica(workload) * max(replicas, 1)
        yield from _too_many_gpus(pods, copies, settings)
        for pod in pods:
            yield from _foreign_images(pod, settings)
            own = names.Endpoint.owning(workload).proxy if names.is_proxys(workload) else None
            if not own or pod.get("serviceAccountName") != own:
                yield from _foreign_account(pod, settings)


def _containers(pod: Json) -> list[Json]:
    return [*pod.get("initContainers", ()), *pod["containers"]]


def _too_many_gpus(pods: list[Json], copies: int, settings: Settings) -> Iterator[str]:
    if settings.max_gpus is None:
        return
    if any(pod.get("resourceClaims") for pod in pods):
        yield "it has resourceClaims, whose GPUs cannot be counted against max_gpus"
    total = copies * max(sum(_gpus(each, settings) for each in _containers(pod)) for pod in pods)
    if total > settings.max_gpus:
        yield f"it may come to hold {total:g} GPUs, and max_gpus is {settings.max_gpus}"


def _gpus(container: Json, settings: Settings) -> float:
    known = {each.resource for each in settings.gpu_types.values()}
    resources = container.get("resources", {})
    amounts = resources.get("requests", {}) | resources.get("limits", {})
    gpus = [
        amount
        for name, amount in amounts.items()
        if name in known or name.startswith("nvidia.com/") or "gpu" in name
    ]
    with suppress(TypeError, ValueError):
        return sum(map(float, gpus))
    return float("inf")  # A spelling such as 1k.


def _foreign_images(pod: Json, settings: Settings) -> Iterator[str]:
    if (allowed := settings.allowed_registries) is None:
        return
    own = filter(None, (settings.forwarder_image, settings.proxy_image, settings.build_repository))
    operators = {ImageReference.parse(each).name for each in own}
    mounted = [each["image"].get("reference") for each in pod.get("volumes", ()) if "image" in each]
    for image in [*(each.get("image") for each in _containers(pod)), *mounted]:
        name = ""
        with suppress(ValueError):
            name = ImageReference.parse(str(image)).name
        if name not in operators and not any(f"{name}/".startswith(f"{x}/") for x in allowed):
            listed = ", ".join(allowed) or "none"
            yield f"the image {name or image} is not from allowed_registries ({listed})"


def _foreign_account(pod: Json, settings: Settings) -> Iterator[str]:
    account = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
    if (allowed := settings.allowed_service_accounts) is not None and account not in allowed:
        listed = ", ".join(allowed) or "none"
        yield f"its service_account, {account}, is not in allowed_service_accounts ({listed})"
