"""The settings and the clients that a worker's activities share. Each client is made once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from temporalio import activity

from servesmith.backends.building.builder import Builder
from servesmith.backends.cluster import Cluster
from servesmith.backends.cluster.access import check_kind, check_namespace, check_permissions
from servesmith.backends.cluster.pods import PodCaller
from servesmith.backends.cluster.records import RecordStore
from servesmith.backends.cluster.watches import Watches
from servesmith.backends.jobs.objects import JobObject
from servesmith.backends.queues import Queues
from servesmith.backends.registry import Registries
from servesmith.backends.results import ResultStores
from servesmith.core import workloads
from servesmith.core.builds import require_repository
from servesmith.core.errors import Code, InvalidSpecError
from servesmith.core.jobs.orders import JobOrder
from servesmith.core.names import Endpoint
from servesmith.core.policy import guards, indexes, permissions
from servesmith.core.report import ClusterIdentity
from servesmith.core.settings import Settings
from servesmith.core.spec import EndpointSpec


@dataclass(frozen=True)
class Context:
    settings: Settings
    cluster: Cluster
    watches: Watches
    registries: Registries
    queues: Queues
    results: ResultStores

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, kubeconfig: str | None = None) -> AsyncIterator[Self]:
        mirrors, insecure = settings.registry_mirrors, settings.insecure_registries
        async with (
            await Cluster.connect(kubeconfig) as cluster,
            Watches(cluster) as watches,
            Registries(mirrors=mirrors, insecure=insecure) as registries,
            Queues() as queues,
            ResultStores() as results,
        ):
            yield cls(settings, cluster, watches, registries, queues, results)

    @property
    def service_access(self) -> str:
        if self.settings.service_access != "auto":
            return self.settings.service_access
        return "direct" if self.cluster.connection.in_pod else "proxy"

    @property
    def pods(self) -> PodCaller:
        return PodCaller(self.cluster, direct=self.service_access == "direct")

    @cached_property
    def builder(self) -> Builder:
        repository = require_repository(self.settings)
        return Builder(
            self.registries,
            repository,
            self.settings.python_index_url,
            allowed_indexes=indexes.allowed_by(self.settings),
            conda_channel=self.settings.conda_channel,
        )

    @property
    def where(self) -> ClusterIdentity:
        server, installation = self.cluster.connection.host, self.settings.installation
        return ClusterIdentity(server=server, installation=installation)

    def record(self, endpoint: Endpoint, spec: EndpointSpec | None = None) -> RecordStore:
        return RecordStore(self.cluster, endpoint, spec.labels if spec else None)

    def job_object(self, order: JobOrder, role: Literal["input", "output"]) -> JobObject:
        return JobObject(getattr(order, role), role, self.settings.aws_region)

    def endpoint(self, namespace: str, name: str) -> Endpoint:
        self.require_allowed(namespace)
        return Endpoint(self.settings.installation, namespace, name)

    def require_allowed(self, namespace: str) -> None:
        guards.require_allowed_namespace(namespace, self.settings)

    async def require_access(self, namespace: str, spec: EndpointSpec) -> None:
        """That the namespace exists, and that we may do all that this spec takes."""
        await check_namespace(self.cluster, namespace)
        for kind, wanted_by in permissions.optional_kinds(self.settings, spec).items():
            await check_kind(self.cluster, kind, wanted_by)
        await self.require_permissions(namespace, spec)
        if spec.rollout.has_own_track:
            hint = f"The strategy {spec.rollout.strategy} needs these. The chart grants them."
            await check_permissions(self.cluster, namespace, permissions.FOR_PROMOTION, hint)
        if needed := permissions.for_weights(spec):
            hint = (
                "Weights with a cache or a Secret need these. The chart's rbac.weights grants them."
            )
            await check_permissions(self.cluster, namespace, needed, hint)
        if spec.active_proxy:
            needed = permissions.for_proxy(workloads.for_spec(spec), with_keys=bool(spec.auth))
            hint = "An endpoint with a proxy needs these. The chart's rbac.proxies grants them."
            await check_permissions(self.cluster, namespace, needed, hint)

    async def require_permissions(self, namespace: str, spec: EndpointSpec | None = None) -> None:
        needed = permissions.needed(
            proxy=self.service_access == "proxy",
            pod_proxy=permissions.needs_pod_proxy(self.service_access, spec),
            optional=permissions.optional_kinds(self.settings, spec),
        )
        await check_permissions(self.cluster, namespace, needed)


def require_lock(endpoint: Endpoint) -> None:
    """The workflow id is the endpoint's lock, so an operation under any other id holds nothing."""
    if (used := activity.info().workflow_id) != endpoint.workflow_id:
        raise InvalidSpecError(
            f"An operation on {endpoint} must have the workflow id {endpoint.workflow_id}, "
            f"not {used}.",
            hint=f"Start it with --workflow-id {endpoint.workflow_id}.",
            code=Code.INVALID_REQUEST,
        )
