"""The verbs of the Kubernetes API. They know nothing of endpoints or of who owns what."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import nullcontext, suppress
from typing import Self

import aiohttp

from servesmith.backends.cluster.connection import Connection
from servesmith.backends.cluster.failures import failure
from servesmith.core import names
from servesmith.core.errors import ForbiddenError, NotFoundError
from servesmith.core.kubernetes.kinds import POD, Kind, kind_of, title
from servesmith.core.loading.jsonyaml import json_as_yaml
from servesmith.core.models import Json

_PAGE = 500
_WATCH_SECONDS = 60
"""Short, so that a connection which died without a word is noticed soon."""
_NO_LOG = (b"unable to retrieve container logs", b"failed to try resolving symlinks")
"""What a kubelet sends, with a 200, for the log of a container that has just been removed."""


class Cluster:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @classmethod
    async def connect(cls, kubeconfig: str | None = None) -> Self:
        return cls(await Connection.open(kubeconfig))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.connection.close()

    async def version(self) -> str:
        return str((await self.call("GET", "/version", "tell its version"))["gitVersion"])

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        try:
            return await self.call("GET", path(kind, namespace, name), f"read {kind.name}/{name}")
        except NotFoundError:
            return None

    async def page(self, kind: Kind, namespace: str | None, **params: str) -> Json:
        """One list response. `params` are the API's own, such as labelSelector."""
        action = f"list {kind.plural} in {namespace or 'all namespaces'}"
        listing = await self.call("GET", path(kind, namespace), action, params=params)
        typed = {"apiVersion": kind.api_version, "kind": kind.name}  # Items come without them.
        return listing | {"items": [typed | item for item in listing.get("items") or ()]}

    async def pages(self, kind: Kind, namespace: str | None, **params: str) -> AsyncIterator[Json]:
        """To the last, or else it raises."""
        while True:
            yield (listing := await self.page(kind, namespace, limit=str(_PAGE), **params))
            if not listing["metadata"].get("continue"):
                return
            params["continue"] = listing["metadata"]["continue"]

    async def snapshot(
        self, kind: Kind, namespace: str | None, **params: str
    ) -> tuple[list[Json], str]:
        """Every page's items, and the version that a watch would go on from."""
        listings = [listing async for listing in self.pages(kind, namespace, **params)]
        items = [item for listing in listings for item in listing["items"]]
        return items, listings[-1]["metadata"]["resourceVersion"]

    async def select(self, kind: Kind, namespace: str | None, selector: str) -> list[Json]:
        items, _ = await self.snapshot(kind, namespace, labelSelector=selector)
        return items

    async def select_among(
        self, kinds: Iterable[Kind], namespace: str | None, selector: str
    ) -> list[Json]:
        """A cluster without an optional kind has none, nor did we make any without the right."""

        async def of(kind: Kind) -> list[Json]:
            with suppress(NotFoundError, ForbiddenError) if kind.optional else nullcontext():
                return await self.select(kind, namespace, selector)
            return []

        return [live for listing in await asyncio.gather(*map(of, kinds)) for live in listing]

    async def watch(
        self, kind: Kind, namespace: str, version: str, **params: str
    ) -> AsyncIterator[Json]:
        """Events after `version`, until the server ends the watch. Raises ExpiredError on 410."""
        action = f"watch {kind.plural} in {namespace}"
        params |= {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 10, sock_connect=5)
        async with self.connection.request(
            "GET", path(kind, namespace), params=params, timeout=timeout
        ) as response:
            if not response.ok:
                raise failure(action, response.status, await response.read())
            async for line in response.content:
                if not line.endswith(b"\n"):
                    return  # Cut off in the middle of an event.
                event = json.loads(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    raise failure(action, status["code"], json.dumps(status).encode())
                yield event

    async def apply(
        self,
        manifest: Json,
        *,
        manager: str = names.FIELD_MANAGER,
        dry_run: bool = False,
        warnings: list[str] | None = None,
    ) -> Json:
        """A server-side apply that takes over the fields it sets."""
        params = {"fieldManager": manager, "force": "true", "fieldValidation": "Strict"}
        return await self.call(
            "PATCH",
            _path_of(manifest),
            f"apply {title(manifest)}",
            manifest,
            params=params | ({"dryRun": "All"} if dry_run else {}),
            content_type="application/apply-patch+yaml",
            warnings=warnings,
        )

    async def create(self, manifest: Json) -> Json:
        """Raises ConflictError if it exists."""
        where = path(kind_of(manifest), manifest["metadata"]["namespace"])
        return await self.call("POST", where, f"create {title(manifest)}", manifest)

    async def replace(self, manifest: Json, live: Json) -> Json:
        """Raises ConflictError unless the object is still `live`."""
        body = manifest | {"metadata": manifest["metadata"] | preconditions(live)}
        return await self.call("PUT", _path_of(manifest), f"update {title(manifest)}", body)

    async def patch(self, kind: Kind, live: Json, patch: Json) -> Json:
        namespace, name = live["metadata"]["namespace"], live["metadata"]["name"]
        return await self.call(
            "PATCH",
            path(kind, namespace, name),
            f"patch {kind.name}/{name}",
            patch,
            content_type="application/merge-patch+json",
        )

    async def scale(self, live: Json, replicas: int) -> None:
        """Raises ConflictError unless the workload is still `live`."""
        version = {"resourceVersion": live["metadata"]["resourceVersion"]}
        await self.call(
            "PATCH",
            f"{_path_of(live)}/scale",
            f"scale {title(live)}",
            {"metadata": version, "spec": {"replicas": replicas}},
            params={"fieldManager": names.PROXY_MANAGER},
            content_type="application/merge-patch+json",
        )

    async def delete(self, live: Json) -> None:
        """Raises ConflictError unless the object is still `live`. One that has gone is fine."""
        options = {"preconditions": preconditions(live), "propagationPolicy": "Background"}
        try:
            await self.call("DELETE", _path_of(live), f"delete {title(live)}", options)
        except NotFoundError:
            return

    async def logs(self, pod: Json, container: str, **params: str) -> AsyncIterator[str]:
        """Lines without their ends. `params` are the API's own, such as tailLines and follow."""
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        silence = None if "follow" in params else 20
        async with self.connection.request(
            "GET",
            f"{path(POD, namespace, name)}/log",
            params=params | {"container": container},
            timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=silence),
        ) as response:
            if not response.ok:
                raise failure(f"read the log of {name}", response.status, await response.read())
            pending = b""
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    yield line.decode(errors="replace").removesuffix("\r")
            if pending and not pending.startswith(_NO_LOG):
                yield pending.decode(errors="replace")

    async def call(
        self,
        method: str,
        where: str,
        action: str,
        body: Json | None = None,
        *,
        params: dict[str, str] | None = None,
        content_type: str = "application/json",
        warnings: list[str] | None = None,
    ) -> Json:
        """`action` completes the sentence "Kubernetes could not". `warnings` gets the server's."""
        text = json_as_yaml(json.dumps(body, ensure_ascii=False)) if body else None
        async with self.connection.request(
            method,
            where,
            params=params,
            body=text.encode() if text else None,
            headers={"Content-Type": content_type, "Accept": "application/json"},
        ) as response:
            content = await response.read()
            if response.status >= 300:
                error = failure(action, response.status, content)
                if (delay := response.headers.get("Retry-After", "")).isdecimal():
                    error.add_evidence(retry_after=int(delay))
                raise error
            if warnings is not None:
                warnings += map(_warning, response.headers.getall("Warning", []))
            result: Json = json.loads(content)
            return result


def path(kind: Kind, namespace: str | None, name: str = "") -> str:
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.api_version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{kind.plural}/{name}".removesuffix("/")


def preconditions(live: Json) -> Json:
    """The version alone is not enough: an apply would bring a deleted object back."""
    return {key: live["metadata"][key] for key in ("uid", "resourceVersion")}


def _path_of(manifest: Json) -> str:
    metadata = manifest["metadata"]
    return path(kind_of(manifest), metadata["namespace"], metadata["name"])


def _warning(header: str) -> str:
    return re.sub(r'^\d+ \S+ "|"$|\\(?=")', "", header)
