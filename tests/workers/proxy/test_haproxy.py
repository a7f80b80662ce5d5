"""Our configuration on the real HAProxy, steered through its runtime API, before real servers."""

import asyncio
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from servesmith.backends.haproxy import HAProxy
from servesmith.core.errors import UnavailableError
from servesmith.core.names import Endpoint
from servesmith.core.proxy import haproxy
from servesmith.core.proxy.config import HEALTH_PATH, ProxyConfig
from servesmith.core.proxy.keys import callers_by_digest
from servesmith.core.proxy.servers import Server
from servesmith.core.proxy.traffic import traffic_of
from servesmith.sandbox.cache import Cache
from servesmith.sandbox.haproxy import command
from servesmith.sandbox.state import cache_directory
from servesmith.workers.proxy.meter import Meter
from servesmith.workers.proxy.steering import limits_in
from tests.backends.queues.servers import free_port
from tests.e2e.stack import eventually


class Model:
    """It answers with its name, at once or when it is let go."""

    def __init__(self, name):
        self.server, self.seen = Server(f"stable.{name}.0", "127.0.0.1", free_port()), []
        self.name, self.go = name, asyncio.Event()

    async def handle(self, request):
        self.seen.append(request)
        await request.read()
        if request.path == "/socket":
            await (socket := web.WebSocketResponse()).prepare(request)
            await socket.send_str(await socket.receive_str())
            return socket
        if request.path in ("/stream", "/broken"):
            await (response := web.StreamResponse()).prepare(request)
            await response.write(b"first\n")
        if request.path in ("/die", "/broken"):
            request.transport.close()
        if request.path in ("/slow", "/stream"):
            await self.go.wait()
        return response if request.path == "/stream" else web.Response(text=self.name)


class Rig:
    def __init__(self, folder, session):
        self.proxy, self.meter, self.session = HAProxy(folder, haproxy.SOCKET), Meter(), session
        self.port, self.local = free_port(), free_port()
        self.a, self.b, self.reading = Model("a"), Model("b"), asyncio.Event()

    async def lead_to(self, *models, limit=0):
        for name, found in (await self.proxy.backends()).items():
            if name in ("model", "checks"):
                await self.proxy.keep_servers(name, found, {m.server: limit for m in models})

    async def split_off(self, model, percent, limit=0):
        model.server = replace(model.server, name=f"canary.{model.name}.0")
        found = (await self.proxy.backends())["minor"]
        await self.proxy.keep_servers("minor", found, {model.server: limit})
        await self.proxy.replace_map(haproxy.STATE_MAP, {haproxy.MINOR_PERCENT: str(percent)})

    async def call(self, path="/", method="POST", port=None, **headers):
        url = f"http://127.0.0.1:{port or self.port}{path}"
        async with self.session.request(method, url, headers=headers) as response:
            self.headers = response.headers
            return response.status, await response.text()

    async def has(self, requests):
        async def counted():
            return (await self.proxy.backends())["model"].requests == requests

        await eventually(counted)

    async def ended(self, count):
        """The statuses that the meter has, once there are so many."""
        await eventually(lambda: sum(n for _, n in self.meter.status().requests) >= count)
        return sorted(r.status for r, n in self.meter.status().requests for _ in range(n))

    async def read_log(self):
        while True:
            with suppress(UnavailableError):
                async for lines in self.proxy.log(haproxy.LOG_RING):
                    await self.proxy.backends()
                    self.reading.set()
                    self.meter.count(lines)
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(**fields):
    if not (program := command(Cache(cache_directory(), print))):
        pytest.skip("HAProxy is fetched with apt, which this machine lacks.")
    defaults = {"max_concurrency": None, "max_queued": 10, "queue_timeout": 60, "api_keys": None}
    config = ProxyConfig(
        endpoint=Endpoint("a", "b", "c"),
        workload="Deployment",
        health_paths=["/healthz", "/metrics", "/it's#odd"],
        pre_stop_delay=1,
        **defaults | fields,
    )
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            rig = Rig(Path(folder), session)
            addresses = (f"127.0.0.1:{port}" for port in (rig.port, rig.local, free_port()))
            for name, text in haproxy.files(config, folder, haproxy.Listeners(*addresses)).items():
                (rig.proxy.folder / name).write_text(text)
            runners = []
            for model in (rig.a, rig.b):
                runners.append(web.ServerRunner(web.Server(model.handle), shutdown_timeout=0.01))
                await runners[-1].setup()
                await web.TCPSite(runners[-1], "127.0.0.1", model.server.port).start()
            file = f"{folder}/{haproxy.CONFIG_FILE}"
            process = await asyncio.create_subprocess_exec(*program, "-db", "-f", file)
            reading = asyncio.create_task(rig.read_log())
            try:
                await eventually(lambda: rig.reading.is_set() or process.returncode is not None)
                assert process.returncode is None
                yield rig
            finally:
                reading.cancel()
                if process.returncode is None:
                    process.kill()
                await process.wait()
                for runner in runners:
                    await runner.cleanup()


def started(*calls):
    return asyncio.gather(*calls)


async def test_a_request_goes_to_the_least_busy_pod():
    async with running() as rig:
        await rig.lead_to(rig.a)
        slow = started(rig.call("/slow"))
        await rig.has(1)
        await rig.lead_to(rig.a, rig.b)
        assert {await rig.call() for _ in range(6)} == {(200, "b")}
        await rig.lead_to(rig.b)
        rig.a.go.set()
        assert await slow == [(200, "a")]


async def test_requests_queue_above_the_limit_and_are_refused_above_the_bound():
    async with running(max_queued=3) as rig:
        await rig.lead_to(rig.a, limit=2)
        waiting = started(*(rig.call("/slow") for _ in range(5)))
        await rig.has(5)
        assert ((await rig.call())[0], rig.headers["Retry-After"]) == (429, "1")
        assert (await rig.proxy.backends())["model"].in_flight == 2
        assert await rig.call("/healthz", "GET") == (200, "a")
        rig.a.go.set()
        assert await waiting == [(200, "a")] * 5


async def test_requests_are_held_within_the_bound_until_there_is_a_pod():
    async with running(max_queued=3) as rig:
        held = started(*(rig.call() for _ in range(3)))
        await rig.has(3)
        assert (await rig.call())[0] == 429
        await rig.lead_to(rig.a)
        assert await held == [(200, "a")] * 3


async def test_held_requests_get_the_cause_when_the_wake_fails():
    async with running() as rig:
        held = started(rig.call())
        await rig.has(1)
        await rig.proxy.replace_map(haproxy.STATE_MAP, {haproxy.REFUSAL: "crash_loop"})
        [(status, body)] = await held
        assert (status, '"code": "crash_loop"' in body) == (503, True)
        assert await rig.call("/healthz", "GET") == (status, body)
        await rig.proxy.replace_map(haproxy.STATE_MAP, {haproxy.REFUSAL: "unavailable"})
        assert "has no replica" in (await rig.call())[1]


async def test_a_request_waits_no_longer_than_the_queues_timeout():
    async with running(queue_timeout=1) as rig:
        status, body = await rig.call()
        assert (status, '"code": "unavailable"' in body) == (503, True)


async def test_health_checks_and_scrapes_are_no_load():
    async with running() as rig:
        assert (await rig.call("/healthz", "GET"))[0] == 200
        assert (await rig.call("/metrics", "GET"))[0] == 204
        assert (await rig.call("/", "GET", **{"User-Agent": "GoogleHC/1.0"}))[0] == 200
        assert (await rig.call(HEALTH_PATH, "GET"))[0] == 503
        await rig.proxy.replace_map(haproxy.STATE_MAP, {haproxy.SERVING: "yes"})
        assert (await rig.call(HEALTH_PATH, "GET"))[0] == 200
        await rig.lead_to(rig.a)
        await rig.call("/healthz")
        assert await rig.ended(1) == [200]


async def test_keys_are_checked_on_every_path_and_never_passed_on():
    async with running(api_keys="keys") as rig:
        await rig.lead_to(rig.a)
        assert (await rig.call(Authorization="Bearer "))[0] == 401
        keys = {f"n{n}": b"k%d" % n for n in range(50)}
        keys |= {"ann": "first\r\n".encode("utf-8-sig"), "empty": b""}
        await rig.proxy.replace_map(haproxy.KEYS_MAP, callers_by_digest(keys))
        for path in ("/", "/healthz", "/metrics", "/-/proxy/healthz/../../x", "/-/proxy/models"):
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
                assert (await rig.call(path, "GET", **headers))[0] == 401
        assert rig.a.seen == []

        forged = {"X-Servesmith-Caller": "root"}
        assert await rig.call(Authorization="bearer first", **forged) == (200, "a")
        assert await rig.call(port=rig.local) == (200, "a")
        assert [
            (r.headers["X-Servesmith-Caller"], "Authorization" in r.headers) for r in rig.a.seen
        ] == [
            ("ann", False),
            ("(invoke)", False),
        ]
        await rig.proxy.replace_map(haproxy.KEYS_MAP, {})
        assert (await rig.call(Authorization="Bearer first"))[0] == 401
        await rig.ended(19)
        traffic = traffic_of([rig.meter.status()])
        assert (traffic.callers.keys(), traffic.error_rate) == (
            {"ann", "(invoke)", "(anonymous)"},
            0,
        )


async def test_streams_and_websockets_pass_at_once_and_count_as_load():
    async with running() as rig:
        await rig.lead_to(rig.a)
        url = f"http://127.0.0.1:{rig.port}"
        await started(rig.call(), rig.call())  # So that both go on connections that have been used.
        async with rig.session.get(f"{url}/stream") as stream:
            assert await stream.content.readline() == b"first\n"
            async with rig.session.ws_connect(f"{url}/socket") as socket:
                await rig.has(2)
                await socket.send_str("hello")
                assert await socket.receive_str() == "hello"
            rig.a.go.set()
            await stream.read()
        assert await rig.ended(4) == [101, 200, 200, 200]


async def test_a_post_that_reached_a_pod_is_never_sent_again():
    async with running() as rig:
        await rig.lead_to(rig.a, rig.b)
        # The last is on a kept-alive connection. If that just closed, clients would retry.
        assert [(await rig.call(path))[0] for path in ("/die", "/", "/die")] == [502, 200, 502]
        assert (len(rig.a.seen + rig.b.seen), await rig.ended(3)) == (3, [200, 502, 502])

        rig.a.server = Server("stable.gone.0", "127.0.0.1", free_port())
        await rig.lead_to(rig.a, rig.b)
        assert {await rig.call() for _ in range(4)} == {(200, "b")}


@pytest.mark.parametrize("is_kept_alive", [False, True])
async def test_a_caller_that_left_is_no_error_and_a_broken_answer_is_one(is_kept_alive):
    async with running() as rig:
        await started(*(rig.call("/healthz", "GET") for _ in range(3 * is_kept_alive)))
        for path in ("/", "/slow"):  # While it is held, and then while the pod works.
            leaving = asyncio.create_task(rig.call(path))
            await rig.has(1)
            leaving.cancel()
            await rig.has(0)
            await rig.lead_to(rig.a)
        assert [request.path for request in rig.a.seen] in ([], ["/slow"])
        with pytest.raises(aiohttp.ClientPayloadError):
            await rig.call("/broken")
        await rig.call()
        assert await rig.ended(4) == [200, 499, 499, 502]
        assert traffic_of([rig.meter.status()]).error_rate == 0.5


async def test_a_proxy_that_is_stopping_sends_kept_alive_callers_away():
    async with running() as rig:
        await rig.lead_to(rig.a)
        await rig.proxy.replace_map(haproxy.STATE_MAP, {haproxy.DRAINING: "yes"})
        assert (await rig.call(), rig.headers.get("Connection")) == ((200, "a"), "close")


async def test_a_canary_gets_its_share_of_one_connections_requests():
    async with running() as rig:
        await rig.lead_to(rig.a)
        await rig.split_off(rig.b, 25)
        answers = [(await rig.call())[1] for _ in range(400)]
        assert 50 < answers.count("b") < 150  # Nearly six standard deviations.
        await rig.ended(400)
        tracks = rig.meter.tallies().tracks
        assert tracks["canary"].requests == tracks["canary"].timed == answers.count("b")
        assert tracks["stable"].requests == answers.count("a")


async def test_nothing_waits_for_a_canary_that_is_full_or_gone():
    async with running() as rig:
        await rig.lead_to(rig.a)
        await rig.split_off(rig.b, 100, limit=1)
        slow = started(rig.call("/slow"))
        await eventually(lambda: rig.b.seen)
        assert {await rig.call() for _ in range(5)} == {(200, "a")}

        async def has_lasted():
            tracks = rig.meter.tallies(await rig.proxy.request_ages()).tracks
            return tracks["canary"].unanswered_for(1, 99) == 1

        await eventually(has_lasted)
        rig.b.go.set()
        assert await slow == [(200, "b")]
        await rig.proxy.keep_servers("minor", (await rig.proxy.backends())["minor"], {})
        assert await rig.call() == (200, "a")


async def test_a_pod_that_changes_backends_is_not_given_its_limit_twice():
    async with running() as rig:
        await rig.split_off(rig.b, 100, limit=2)
        slow = started(rig.call("/slow"))
        await eventually(lambda: rig.b.seen)
        promoted = replace(rig.b.server, name="stable.b.0")
        found = await rig.proxy.backends()
        assert limits_in("model", [promoted], 2, found) == {}
        await rig.proxy.keep_servers("minor", found["minor"], {})
        assert limits_in("model", [promoted], 2, await rig.proxy.backends()) == {promoted: 1}
        rig.b.go.set()
        await slow
