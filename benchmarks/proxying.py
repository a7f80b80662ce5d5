"""The proxy in real pods: its cost for each request, its wake, and its balance."""

import re
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.bench import PEERS, Bench, quiet
from benchmarks.costs import charged_to, in_words
from benchmarks.figures import Comparison, in_turns, judged
from servesmith.core.settings import PROXY_IMAGE
from servesmith.sandbox import conda, ingress
from servesmith.sandbox.cache import Cache
from servesmith.sandbox.state import cache_directory
from tests.e2e.callers import Caller
from tests.e2e.stack import Namespace, eventually

_KEY = "a-key-of-the-usual-length-0123456789abcdef"
_CONSTANT = """
defaults
  mode http
  timeout client 1m
frontend model
  bind :8080
  http-request return status 200 content-type text/plain string ok
"""
_SECONDS = 5
_CLIENT = PEERS / "timed_caller.py"


async def overhead(bench: Bench) -> AsyncIterator[Comparison | str]:
    """The model is a HAProxy that gives a constant answer, so that it is never what is measured."""
    async with bench.namespace() as namespace:
        await namespace.apply("Secret", "keys", stringData={"caller": _KEY})
        await namespace.apply("ConfigMap", "model", data={"cfg": _CONSTANT})
        model = namespace.spec(
            image=PROXY_IMAGE,
            command=["haproxy", "-W", "-db", "-n", "1000", "-f", "/model/cfg"],
            volumes=[{"mount_path": "/model", "config_map": "model"}],
        )
        await bench.deploy(model | {"auth": {"api_keys": "keys"}, "proxy": {"replicas": 1}})
        await bench.deploy(model | {"name": "plain"})
        backend = {"service": {"name": "plain", "port": {"number": 80}}}
        rule = {
            "host": "plain.test",
            "http": {"paths": [{"pathType": "Prefix", "path": "/", "backend": backend}]},
        }
        await namespace.apply("Ingress", "plain", "networking.k8s.io/v1", spec={"rules": [rule]})
        addresses = [(await Caller.of(namespace, name)).address for name in ("web", "plain")]
        proxy, direct, traefik = (*addresses, "{}:{}".format(*ingress.ADDRESS))

        costs = {address: Counter[str]() for address in (proxy, traefik)}
        loads = (partial(_wrk, bench, address, 32, costs[address]) for address in costs)
        await _wrk(bench, proxy, 32)
        await _wrk(bench, traefik, 32)
        rates = await in_turns(*loads, rounds=5, warm_up=False)
        medians = await in_turns(
            *(partial(_wrk, bench, x, 1) for x in (proxy, traefik, direct)), rounds=3
        )
    work = "The proxy, with a key and metrics"
    yield Comparison(f"{work}: 32 connections", "Traefik", "a second", *rates, least=2)
    for who, cost, rate in zip(("ours", "Traefik's"), costs.values(), rates, strict=True):
        thousands = round(sum(rate) * _SECONDS / 1000)
        yield f"    processor µs each, {who}: {in_words(cost, thousands)}"
    yield Comparison(f"{work}: median latency", "Traefik", "µs", *medians[:2])
    yield Comparison(f"{work}: median latency", "a plain Service", "µs", medians[0], medians[2])
    added = median(medians[0]) - median(medians[2])
    yield f"    {'added':<32}{added:.0f} µs{judged('under 1000', added < 1000)}"


async def wake(bench: Bench) -> AsyncIterator[Comparison]:
    async with bench.namespace() as namespace:
        model = namespace.spec("echo ok > /www/answer", image=await bench.pinned("busybox:1"))
        await bench.deploy(model | {"autoscaling": {"min": 0, "max": 1, "scale_down_delay": "0s"}})
        await bench.deploy(model | {"name": "plain", "replicas": 0})
        proxy = (await Caller.of(namespace)).address
        direct = (await namespace.get("service/plain"))["spec"]["clusterIP"]

        async def first_answer(*how: str) -> float:
            await namespace.kubectl("scale", "deployment/plain", "--replicas=0")
            await eventually(partial(_has_no_model, namespace))
            await quiet()
            return float(await _call(bench, "first", *how))

        scale = ("kubectl", "-n", namespace.name, "scale", "deployment/plain", "--replicas=1")
        ours, theirs = await in_turns(
            partial(first_answer, proxy), partial(first_answer, direct, *scale), rounds=7
        )
    yield Comparison(
        "A wake's first answer", "kubectl scale, and polling", "s", ours, theirs, most=1
    )


async def burst(bench: Bench) -> AsyncIterator[str]:
    """One proxy pod holds them all, and most of each body stays in the kernel's buffers."""
    async with bench.namespace() as namespace:
        scaling = {"min": 0, "max": 1, "scale_down_delay": "0s"}
        limits = {"replicas": 1, "max_concurrency": 16}
        await bench.deploy(namespace.server(autoscaling=scaling, proxy=limits))
        caller = await Caller.of(namespace)
        await eventually(partial(_has_no_model, namespace))
        [pod] = (await namespace.pods()).values()
        before = _peak_megabytes(bench, pod["metadata"]["name"])
        answers = await caller.send({"padding": "x" * 100_000}, times=1000)
        after = _peak_megabytes(bench, pod["metadata"]["name"])
    good = sum(count for answer, count in answers.items() if answer.startswith("200"))
    verdict = judged("all", good == 1000)
    yield f"1,000 requests of 100 kB at a sleeping endpoint: {good} answered{verdict}"
    for program in before:
        yield f"    {f'peak memory of {program}':<32}{after[program]} MB, from {before[program]}"


def _peak_megabytes(bench: Bench, pod: str) -> dict[str, int]:
    peaks: dict[str, int] = {}
    for process in psutil.Process(bench.stack.pid_of("node")).children(recursive=True):
        with suppress(psutil.Error):
            if process.environ().get("HOSTNAME") == pod:
                [kilobytes] = re.findall(
                    r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peaks[process.name()] = max(peaks.get(process.name(), 0), int(kilobytes) // 1024)
    return peaks


async def balance(bench: Bench) -> AsyncIterator[Comparison]:
    """Each of two replicas works on one request at a time, as a model that fills its GPU does."""
    async with bench.namespace() as namespace:
        model = namespace.server(replicas=2, env={"ONE_AT_A_TIME": "1"})
        await bench.deploy(model | {"proxy": {"max_concurrency": 1}})
        await bench.deploy(model | {"name": "default", "proxy": {}})
        await bench.deploy(model | {"name": "plain"})

        async def p99(name: str) -> float:
            await quiet()
            return float(await _call(bench, "uneven", (await Caller.of(namespace, name)).address))

        measures = (partial(p99, name) for name in ("web", "default", "plain"))
        limited, default, plain = await in_turns(*measures, rounds=3, warm_up=False)
    work = "p99 of uneven requests to two replicas"
    yield Comparison(
        f"{work}, max_concurrency: 1", "a plain Service", "s", limited, plain, most=0.7
    )
    yield Comparison(f"{work}, the proxy's defaults", "a plain Service", "s", default, plain)


async def _has_no_model(namespace: Namespace) -> bool:
    return not (await namespace.get("pods", "--selector=servesmith.dev/track=stable"))["items"]


async def _call(bench: Bench, *arguments: str) -> str:
    command = bench.stack.sandbox.in_node([sys.executable, str(_CLIENT), *arguments])
    return (await bench.stack.run(*command)).stdout


async def _wrk(
    bench: Bench, address: str, connections: int, cost: Counter[str] | None = None
) -> float:
    """Requests a second, or for one connection the median latency in microseconds."""
    wrk = conda.fetch(Cache(cache_directory(), print), "wrk", ["wrk ==4.2.0"]) / "bin/wrk"
    headers = ("-H", f"Authorization: Bearer {_KEY}", "-H", "Host: plain.test")
    load = [
        str(wrk),
        "-t1",
        f"-c{connections}",
        f"-d{_SECONDS}s",
        "--latency",
        *headers,
        f"http://{address}/",
    ]
    await quiet()
    with charged_to(Counter() if cost is None else cost):
        said = (await bench.stack.run(*bench.stack.sandbox.in_node(load))).stdout
    if re.search("Non-2xx|Socket errors", said):
        raise AssertionError(said)
    if connections > 1:
        return float(re.findall(r"Requests/sec:\s+([\d.]+)", said)[0])
    [(number, unit)] = re.findall(r"50%\s+([\d.]+)(us|ms)", said)
    return float(number) * (1000 if unit == "ms" else 1)
