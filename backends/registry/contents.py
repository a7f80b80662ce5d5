"""The manifests and blobs of one repository. All that is read by digest is checked against it.

See https://github.com/opencontainers/distribution-spec/blob/main/spec.md.
"""

import asyncio
import hashlib
from pathlib import Path

from servesmith.backends.registry.collisions import (
    MISSING_BLOB_CODES,
    MissingBlobError,
    retrying_collisions,
)
from servesmith.backends.registry.manifests import MANIFEST_TYPES, manifest_digest
from servesmith.backends.registry.payloads import json_object
from servesmith.backends.registry.repository import Repository
from servesmith.backends.registry.transport import Download, Response
from servesmith.core.errors import ForbiddenError, ImageError, MisconfiguredError
from servesmith.core.models import Json
from servesmith.core.values.images import ImageReference, is_digest


class Contents:
    """Like the `Repository` that it wraps, it must never be shared between callers."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._image = repository.image

    @property
    def name(self) -> str:
        return self._image.name

    @retrying_collisions
    async def digest(self, tag: str) -> str | None:
        """That of the manifest with this tag, if there is one."""
        tagged = ImageReference(self._image.registry, self._image.repository, tag)
        return await manifest_digest(self._repository, tagged)

    @retrying_collisions
    async def manifest(self, version: str) -> Json | None:
        """By tag or digest. None when there is none."""
        headers = {"Accept": ", ".join(MANIFEST_TYPES)}
        response = await self._repository.request("GET", f"manifests/{version}", headers)
        return None if response.status == 404 else self._document(response, version)

    @retrying_collisions
    async def config(self, digest: str) -> Json:
        return self._document(await self._repository.request("GET", f"blobs/{digest}", {}), digest)

    @retrying_collisions
    async def download(self, digest: str, size: int, file: Path) -> None:
        response = await self._repository.request(
            "GET", f"blobs/{digest}", {"Accept-Encoding": "identity"}, download=Download(file, size)
        )
        if response.status != 200:
            raise self._unreadable(digest, f"answered HTTP {response.status}")
        if not await asyncio.to_thread(_file_matches, file, digest):
            raise self._unreadable(digest, "sent content with another digest")

    @retrying_collisions
    async def put_manifest(self, tag: str, media_type: str, manifest: bytes) -> None:
        headers = {"Content-Type": media_type}
        response = await self._repository.request("PUT", f"manifests/{tag}", headers, body=manifest)
        if (code := _error_code(response)) in MISSING_BLOB_CODES:
            raise MissingBlobError(
                f"{self.name} does not find a layer of the manifest {tag} ({code}).",
                hint="Check that the registry is not collecting garbage, and deploy again.",
            )
        self._expect_success(response, f"the manifest {tag}")

    @retrying_collisions
    async def put_blob(
        self, digest: str, content: bytes | Path, source: "Contents | None" = None
    ) -> bool:
        """False when it was there already. It is mounted from `source`, if the registry will."""
        if (await self._repository.request("HEAD", f"blobs/{digest}", {})).status == 200:
            return False
        response = await self._mount(digest, source) if source else None
        response = response or await self._repository.request("POST", "blobs/uploads/", {})
        if response.status == 202:
            response = await self._repository.finish_upload(response, digest, content)
        self._expect_success(response, f"the blob {digest}")
        return True

    async def _mount(self, digest: str, source: "Contents") -> Response | None:
        """A registry that does not mount either refuses or starts an upload instead."""
        if source._image.registry != self._image.registry:
            return None
        query = {"mount": digest, "from": source._image.repository}
        try:
            response = await self._repository.request("POST", "blobs/uploads/", {}, query=query)
        except ForbiddenError:
            return None  # The account that pushes need not be one that may read the source.
        return response if response.status in (201, 202) else None

    def _document(self, response: Response, version: str) -> Json:
        if response.status != 200:
            raise self._unreadable(version, f"answered HTTP {response.status}")
        algorithm, _, expected = version.partition(":")
        if is_digest(version) and hashlib.new(algorithm, response.body).hexdigest() != expected:
            raise self._unreadable(version, "sent content with another digest")
        if (document := json_object(response.body)) is None:
            raise self._unreadable(version, "sent something that is not a JSON object")
        return document

    def _unreadable(self, version: str, what: str) -> ImageError:
        return ImageError(
            f"Cannot read {version} from {self.name}: the registry {what}.",
            hint="Push the image again, or check for a proxy that rewrites the answers.",
        )

    def _expect_success(self, response: Response, what: str) -> None:
        if not 200 <= response.status < 300:
            complaint = f" ({code})" if (code := _error_code(response)) else ""
            raise MisconfiguredError(
                f"{self.name} refused {what} with HTTP {response.status}{complaint}.",
                hint="Check that the repository exists, takes OCI images and is not read-only, "
                "and that no quota or proxy limits the size of an upload.",
            )


def _file_matches(path: Path, digest: str) -> bool:
    algorithm, _, expected = digest.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _error_code(response: Response) -> str:
    """Only the code: the rest of an error may repeat a signed address."""
    match json_object(response.body):
        case {"errors": [{"code": str(code)}, *_]} if code.isidentifier():
            return code[:40]
        case _:
            return ""
