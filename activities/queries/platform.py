"""`doctor`'s checks of how the settings fit the platform, which a first deploy would else find."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from servesmith.activities.context import Context
from servesmith.activities.queries.checks import Advice
from servesmith.backends.cluster.access import check_permissions, has_kind
from servesmith.backends.cluster.discovery import class_of, gateway_of, missing_ingress_class
from servesmith.core import traffic, workloads
from servesmith.core.diagnosis.findings import quoted
from servesmith.core.errors import (
    ForbiddenError,
    InvalidSpecError,
    MisconfiguredError,
    NotFoundError,
    RolloutError,
)
from servesmith.core.kubernetes import kinds
from servesmith.core.kubernetes.objects import condition
from servesmith.core.models import Json
from servesmith.core.names import Endpoint
from servesmith.core.policy.permissions import Permission
from servesmith.core.queues import provisioning
from servesmith.core.rollout.changes import DeployIntent, preview
from servesmith.core.settings import Settings
from servesmith.core.spec import EndpointSpec
from servesmith.core.traffic.gateway import admits, has_timeouts


async def pods(context: Context, namespace: str) -> str | Advice:
    """Has the API server try out an endpoint's Deployment and its pod, with pod_defaults."""
    cluster, warnings = context.cluster, list[str]()
    try:
        manifests = preview(_sample(context.settings, namespace), None, context.settings)
        workload = workloads.workload_in(manifests)
        await cluster.apply(workload, dry_run=True, warnings=warnings)
    except InvalidSpecError as error:
        raise MisconfiguredError(error.message, hint="Correct the worker's pod_defaults.") from None
    except (ForbiddenError, NotFoundError):
        return "not tried, since the worker cannot deploy there"
    except RolloutError as error:
        hint = "If it wants a label, list that in required_labels, and give it in each spec."
        return Advice(f"The cluster refuses a plain endpoint. {error.message}", hint)

    hint = "Meet that in the worker's pod_defaults, or else in every spec."
    try:
        await check_permissions(cluster, namespace, [Permission("create", "", kinds.POD.plural)])
    except ForbiddenError:
        if warnings:
            return Advice(f"The cluster objects to a plain endpoint: {' '.join(warnings)}", hint)
        return "a plain endpoint's Deployment is accepted. To try its pod takes `create pods`."
    try:
        await cluster.apply(_pod_of(workload), dry_run=True)
    except (ForbiddenError, InvalidSpecError, RolloutError) as error:
        return Advice(f"The cluster refuses a plain endpoint's pod. {error.message}", hint)
    return "a plain endpoint's Deployment and its pod are accepted"


@asynccontextmanager
async def blaming_pod_defaults(context: Context, namespace: str) -> AsyncIterator[None]:
    """If a plain endpoint is refused too, the mistake is the operator's and not the spec's."""
    try:
        yield
    except InvalidSpecError:
        if context.settings.pod_defaults:
            await pods(context, namespace)
        raise


def _pod_of(workload: Json) -> Json:
    template, metadata = workloads.template_of(workload), workload["metadata"]
    placed = template["metadata"] | {"namespace": metadata["namespace"]}
    return kinds.POD.manifest(metadata["name"], template | {"metadata": placed})


def _sample(settings: Settings, namespace: str) -> DeployIntent:
    """It is async if it can be, so that it has a forwarder too."""
    endpoint = Endpoint(settings.installation, namespace, "servesmith-doctor")
    spec = EndpointSpec(
        name=endpoint.name,
        namespace=namespace,
        type="sync" if provisioning.missing_settings(settings) else "async",
        image=settings.forwarder_image or "example.invalid/model:1",
        labels=dict.fromkeys(settings.required_labels, "doctor"),
    )
    spec = provisioning.with_backend(spec.effective(), settings)
    queue = provisioning.queue_for(endpoint, spec, settings)
    return DeployIntent(endpoint=endpoint, spec=spec, queue=queue)


async def metrics_server(context: Context) -> str:
    if await has_kind(context.cluster, kinds.POD_METRICS):
        return "the cluster has a metrics server"
    return "there is no metrics server, which matters only for autoscaling on CPU"


async def keda(context: Context) -> str | Advice:
    settings = context.settings
    if settings.keda and (name := settings.keda.authentication):
        return f"its triggers use the {settings.keda.authentication_kind} {name} (not checked)"
    if clouds := sorted(provisioning.locations(settings).keys() - {"redis"}):
        return Advice(
            f"KEDA cannot read {' or '.join(clouds)} queues without any, so deploys will fail.",
            "Make a ClusterTriggerAuthentication, and name it in keda.authentication.",
        )
    return "its triggers have none, which serves a Redis with no password"


async def routing(context: Context, namespaces: Collection[str]) -> str | Advice:
    settings = context.settings
    if missing := traffic.missing_settings(settings):
        message = f"`expose` will be refused until the worker has {', '.join(missing)}."
        return Advice(message, "Set those and restart it.")
    try:
        if settings.routing == "gateway":
            return await _gateway(context, namespaces)
        if settings.routing == "ingress":
            return await _ingress_class(context)
    except ForbiddenError:
        return "the worker has the settings, and needs the chart's rbac.readRouting to check more"
    return "the worker has the settings"


async def _gateway(context: Context, namespaces: Collection[str]) -> str | Advice:
    settings, title = context.settings, f"Gateway {context.settings.routing_gateway}"
    if not (gateway := await gateway_of(context.cluster, settings)):
        return Advice(f"There is no {title}.", "Create it, or correct routing_gateway.")
    if (programmed := condition(gateway, "Programmed")).get("status") != "True":
        why = quoted(programmed.get("message") or "no controller has taken it up")
        return Advice(f"The {title} does not serve: {why}", "Check its class and its controller.")
    for namespace in namespaces:
        host = (settings.routing_host or "").format(name="NAME", namespace=namespace)
        if not admits(gateway, namespace, host):
            message = f"No listener of the {title} admits routes for {host} from {namespace}."
            return Advice(message, "Widen a listener's hostname or its allowedRoutes.")
    if has_timeouts(await class_of(context.cluster, gateway) or {}) is False:
        message = f"The {title} does not support timeouts, so routing_timeout has no effect."
        return Advice(message, "Set the limit in its controller's own way.")
    return f"the {title} serves"


async def _ingress_class(context: Context) -> str | Advice:
    if problem := await missing_ingress_class(context.cluster, context.settings):
        return Advice(problem.message, problem.hint)
    return f"Ingresses go to the {context.settings.ingress_class or 'default'} class"
