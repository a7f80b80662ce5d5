"""What goes straight to the cluster, with the caller's own credentials: logs, calls, ports."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
from pydantic import JsonValue

from servesmith.backends.cluster import Cluster
from servesmith.backends.cluster.failures import failure, status_message
from servesmith.backends.cluster.logs import LogLine, read_logs
from servesmith.backends.cluster.observations import how_to_wake
from servesmith.backends.cluster.port_forward import listening
from servesmith.backends.cluster.proxies import proxy_pods
from servesmith.backends.cluster.services import headers_for, proxied
from servesmith.backends.cluster.tunnels import Tunnels
from servesmith.core import names
from servesmith.core.api import EndpointRequest, InvokeRequest
from servesmith.core.diagnosis.findings import quoted
from servesmith.core.errors import (
    Code,
    ForbiddenError,
    NotFoundError,
    ServesmithError,
    UnavailableError,
    no_such_endpoint,
)
from servesmith.core.kubernetes import kinds
from servesmith.core.kubernetes.services import ready_ports_named
from servesmith.core.loading import parse_request
from servesmith.core.proxy.config import LOCAL_PORT_NAME
from servesmith.core.traffic.service import front_of
from servesmith.core.values.bodies import Body

_ERROR_BYTES = 4096


@dataclass(frozen=True)
class ClusterAccess:
    namespace: str
    name: str
    kubeconfig: str | None = None

    @asynccontextmanager
    async def reach(self) -> AsyncIterator[tuple[Cluster, names.Endpoint]]:
        """A caller need not know the installation: the endpoint's own labels say which it is."""
        parse_request(EndpointRequest, {"name": self.name, "namespace": self.namespace})
        wanted = names.Endpoint("", self.namespace, self.name)
        async with await Cluster.connect(self.kubeconfig) as cluster:
            for kind, name in ((kinds.SERVICE, self.name), (kinds.CONFIG_MAP, wanted.head_map)):
                live = await cluster.get(kind, self.namespace, name)
                if live and (endpoint := names.Endpoint.owning(live)).name == self.name:
                    yield cluster, endpoint
                    return
        raise NotFoundError(
            no_such_endpoint(wanted).message,
            hint="`servesmith list` shows the endpoints and their namespaces, in the worker's "
            f"cluster. Your kubeconfig leads to {cluster.connection.host}.",
        )

    @asynccontextmanager
    async def call(
        self,
        path: str,
        body: Body | bytes | JsonValue,
        *,
        timeout: float,
        method: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The model's response, as it begins. `timeout` is how long the model may be silent."""
        parse_request(InvokeRequest, {"path": path})
        sent = None if body is None else Body.of(body)
        method = method or ("POST" if sent else "GET")
        try:
            async with (
                self.reach() as (cluster, endpoint),
                _sent(cluster, endpoint, method, path, sent, timeout) as response,
            ):
                if not response.ok:
                    raise await _refusal(cluster, endpoint, f"{method} {path}", response)
                yield response
        except UnavailableError as error:
            if isinstance(error.__cause__, aiohttp.SocketTimeoutError):
                message = f"{self.name} said nothing for {timeout:g} s."
            elif isinstance(error.__cause__, aiohttp.ClientPayloadError):
                message = f"The answer from {self.name} broke off."
            else:
                raise
            hint = f"Look at {names.command('logs', self.namespace, self.name)}."
            raise ServesmithError(message, hint=hint, code=Code.REQUEST_FAILED) from error

    @asynccontextmanager
    async def port_forward(self, address: str, port: int) -> AsyncIterator[str]:
        async with (
            self.reach() as (cluster, endpoint),
            listening(Tunnels(cluster, endpoint), address, port) as url,
        ):
            yield url

    async def logs(
        self, container: str, *, follow: bool, previous: bool, tail: int | None
    ) -> AsyncGenerator[LogLine, None]:
        # A container's previous run has ended, so there is nothing to follow.
        options = {"previous": "true"} if previous else {"follow": "true"} if follow else {}
        options |= {} if tail is None else {"tailLines": str(tail)}
        async with (
            self.reach() as (cluster, endpoint),
            aclosing(read_logs(cluster, endpoint, container, options)) as lines,
        ):
            async for line in lines:
                yield line


@asynccontextmanager
async def _sent(
    cluster: Cluster,
    endpoint: names.Endpoint,
    method: str,
    path: str,
    body: Body | None,
    silence: float,
) -> AsyncIterator[aiohttp.ClientResponse]:
    """The API server's proxy keeps the Authorization header for itself, so it can pass no key on.

    Whoever may forward a port could reach the model's pods anyway, and is asked for no key.
    """
    if not await _asks_for_keys(cluster, endpoint):
        async with proxied(cluster, endpoint, method, path, body, silence=silence) as response:
            yield response
        return
    limits = aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
    async with listening(Tunnels(cluster, endpoint, LOCAL_PORT_NAME), "127.0.0.1", 0) as url:
        try:
            async with aiohttp.request(
                method,
                url + path,
                data=body.content if body else None,
                headers={"Connection": "close"} | headers_for(body),
                timeout=limits,
                allow_redirects=False,
            ) as response:
                yield response
        except aiohttp.ClientError as error:
            raise UnavailableError(f"The tunnel to {endpoint} broke off.") from error


async def _asks_for_keys(cluster: Cluster, endpoint: names.Endpoint) -> bool:
    service = await cluster.get(kinds.SERVICE, endpoint.namespace, endpoint.name)
    with suppress(ForbiddenError):  # Without keys, the right to call the Service is enough.
        if service and front_of(service) == "proxy":
            return bool(ready_ports_named(LOCAL_PORT_NAME, await proxy_pods(cluster, endpoint)))
    return False


async def _refusal(
    cluster: Cluster, endpoint: names.Endpoint, request: str, response: aiohttp.ClientResponse
) -> ServesmithError:
    content = await response.content.read(_ERROR_BYTES)
    if (words := status_message(content)) is None:
        return ServesmithError(
            f"{endpoint} answered {request} with HTTP {response.status}.",
            hint=f"Check --path and the body, or look at {endpoint.command('logs')}.",
            code=Code.REQUEST_FAILED,
            evidence={"status": response.status, "body": content.decode(errors="replace")},
        )
    if response.status in (401, 403):
        return failure(f"pass a request to {endpoint}", response.status, content)
    if how := await how_to_wake(cluster, endpoint):
        return UnavailableError(f"{endpoint} is idle, so no pod can take the request.", hint=how)
    return UnavailableError(
        f"No pod of {endpoint} took the request: {quoted(words)}",
        hint=f"{endpoint.command('status')} shows how its pods are.",
    )
