"""Deploys that push the same layers at once, to a registry that rewrites its links in place."""

import asyncio
from contextlib import contextmanager, nullcontext

import aiohttp
import pytest
from aiohttp import web

from servesmith.backends import throttling
from servesmith.backends.building.store import Store, part
from servesmith.backends.oci.layers import pack
from servesmith.core.errors import MisconfiguredError, UnavailableError
from tests.backends.building.workshop import write
from tests.backends.registry.servers import serving


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(throttling, "PAUSES", [pause / 20 for pause in throttling.PAUSES])


@pytest.fixture
def blobs(tmp_path):
    return tmp_path / "blobs"


@pytest.fixture
def layer(tmp_path, blobs):
    return pack(write(tmp_path / "code", {"app.py": "shared"}), blobs)


@pytest.fixture
def being_rewritten(shop, folder):
    """Holds the repository's links as they are in the middle of another push: empty."""
    home = folder / "storage/docker/registry/v2/repositories" / shop.repository.partition("/")[2]

    @contextmanager
    def being_rewritten():
        links = {link: link.read_bytes() for link in home.rglob("link")}
        for link in links:
            link.write_bytes(b"")
        yield
        for link, content in links.items():
            link.write_bytes(content)

    return being_rewritten


async def test_a_push_and_a_pull_get_through_when_each_request_meets_another_push(
    shop, being_rewritten, layer, blobs, tmp_path
):
    asked, refusals = set(), set()

    async def relay(request):
        is_new = (request.method, request.path) not in asked and "uploads" not in request.path
        asked.add((request.method, request.path))
        url, body = f"http://{shop.registry}{request.raw_path}", await request.read()
        with being_rewritten() if is_new else nullcontext():
            async with aiohttp.request(
                request.method, url, headers=request.headers, data=body
            ) as answer:
                content = await answer.read()
        if answer.status in (400, 500):
            refusals.add((request.method, request.path.split("/")[-2]))
        return web.Response(status=answer.status, headers=answer.headers, body=content)

    first, second = part(layer, number=1), part(layer, number=2)
    await shop.store.put("first", first, blobs)
    async with serving(relay) as server:
        store = Store(shop.registries, shop.repository.replace(shop.registry, server.host))
        assert not await store.put("first", first, blobs)
        assert await store.put("second", second, blobs)
        assert (await store.get("second")).digest == second.digest
        await store.contents.download(layer.digest, layer.size, tmp_path / "pulled")

    reads = {(method, kind) for method in ("HEAD", "GET") for kind in ("blobs", "manifests")}
    assert refusals == {*reads, ("PUT", "manifests")}


async def test_many_pushes_of_one_image_at_once_all_succeed(shop, layer, blobs):
    async def push_and_read(repository):
        store = Store(shop.registries, repository)
        await store.put("same", part(layer), blobs)
        return (await store.get("same")).digest

    for number in range(5):
        pushes = (push_and_read(f"{shop.repository}/{number}") for _ in range(8))
        assert await asyncio.gather(*pushes) == [part(layer).digest] * 8


async def test_a_layer_that_stays_missing_is_reported(shop, layer):
    with pytest.raises(MisconfiguredError, match=r"does not find a layer .* collecting garbage"):
        await shop.store.put("alone", part(layer))


async def test_a_registry_that_keeps_failing_is_an_outage(shop, being_rewritten, layer, blobs):
    await shop.store.put("stuck", part(layer), blobs)
    with being_rewritten(), pytest.raises(UnavailableError, match="HTTP 500"):
        await shop.store.get("stuck")
