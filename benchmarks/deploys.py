"""One small endpoint whose image the node has: to ready, and again with nothing changed."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import partial
from itertools import cycle

from benchmarks.bench import Bench, quiet
from benchmarks.figures import Comparison, in_turns, timed
from servesmith.core.models import Json
from tests.e2e.stack import Namespace, eventually

ROUNDS = 7


async def through_the_sdk(bench: Bench) -> AsyncIterator[Comparison]:
    our_phases, their_phases = _phases(), _phases()
    async with bench.namespace() as namespace:
        pinned = namespace.spec(image=await bench.pinned("busybox:1"))

        async def ours() -> float:
            return await _to_ready(
                namespace, bench.deploy(namespace.spec(name=bench.name("ours"))), our_phases
            )

        async def kubectl() -> float:
            name = bench.name("peer")
            objects = await bench.objects(pinned | {"name": name})
            return await _to_ready(
                namespace, _apply_and_ask(namespace, name, objects), their_phases
            )

        samples = await in_turns(ours, kubectl, rounds=ROUNDS)
    yield Comparison("To ready, by the SDK", "kubectl", "s", *samples, most=1.25)


async def through_the_cli(bench: Bench) -> AsyncIterator[Comparison]:
    our_phases, their_phases = _phases(), _phases()
    async with bench.namespace() as namespace:
        chart = await bench.chart(namespace.spec(image=await bench.pinned("busybox:1")))

        async def ours() -> float:
            file = bench.stack.folder / "spec.json"
            file.write_text(json.dumps(namespace.spec(name=bench.name("ours"))))
            return await _to_ready(namespace, bench.stack.cli("deploy", file), our_phases)

        async def peer() -> float:
            return await _to_ready(
                namespace, helm(namespace, "install", bench.name("peer"), chart), their_phases
            )

        samples = await in_turns(ours, peer, rounds=ROUNDS)
    yield Comparison("To ready, by the CLI", "helm install --wait", "s", *samples, most=1.15)


async def update(bench: Bench) -> AsyncIterator[Comparison]:
    """The peer does not wait to see whether its new pod stays ready."""
    async with bench.namespace() as namespace:
        image = await bench.pinned("busybox:1")

        def changed(name: str, **readiness: str) -> Json:
            spec = namespace.spec(name=name, image=image, env={"VERSION": bench.name("v")})
            return spec | {"readiness": {"path": "/healthz", **readiness}}

        async def ours(name: str, **readiness: str) -> float:
            await quiet()
            return await timed(bench.deploy(changed(name, **readiness)))

        async def kubectl() -> float:
            objects = await bench.objects(changed("peer", stable_for="0s"))
            await quiet()
            return await timed(_apply_and_ask(namespace, "peer", objects))

        careful, hasty = partial(ours, "careful"), partial(ours, "hasty", stable_for="0s")
        *samples, theirs = await in_turns(careful, hasty, kubectl, rounds=5)
    for how, sample in zip(("its default", "0s"), samples, strict=True):
        yield Comparison(f"An update by the SDK, stable_for {how}", "kubectl", "s", sample, theirs)


async def unchanged(bench: Bench) -> AsyncIterator[Comparison]:
    async with bench.namespace() as namespace:
        chart = await bench.chart(namespace.spec(image=await bench.pinned("busybox:1")))
        await bench.deploy(namespace.spec())
        await helm(namespace, "install", "peer", chart)
        await quiet()
        samples = await in_turns(
            lambda: timed(bench.deploy(namespace.spec())),
            lambda: timed(helm(namespace, "upgrade", "peer", chart)),
            rounds=3 * ROUNDS,
        )
    yield Comparison("Nothing changed, by the SDK", "helm upgrade --wait", "s", *samples, most=1)


async def helm(namespace: Namespace, *args: object, check: bool = True) -> str:
    argv = ("helm", *args, "--wait", "--namespace", namespace.name)
    return str((await namespace.stack.run(*argv, check=check)).stderr)


async def _apply_and_ask(namespace: Namespace, name: str, objects: str) -> None:
    await namespace.kubectl("apply", "--server-side", "--filename", "-", stdin=objects)
    await namespace.kubectl("rollout", "status", f"deployment/{name}")
    proxy = f"/api/v1/namespaces/{namespace.name}/services/{name}:http/proxy/healthz"
    while (await namespace.kubectl("get", "--raw", proxy, check=False)).status:
        pass


def _phases() -> Iterator[float]:
    """The kubelet looks at its pods once a second, so each side starts at every part of one.

    The wait for an empty node ends on such a tick, and would round every time up to whole seconds.
    """
    return cycle(number / ROUNDS for number in range(ROUNDS))


async def _to_ready(
    namespace: Namespace, work: Awaitable[object], phases: Iterator[float]
) -> float:
    """Each run has the node to itself."""

    async def is_empty() -> bool:
        return not (await namespace.get("pods"))["items"]

    await namespace.kubectl("delete", "deployments,services", "--all")
    await namespace.kubectl("delete", "pods", "--all", "--now")
    await eventually(is_empty)
    await quiet()
    await asyncio.sleep(next(phases))
    return await timed(work)
