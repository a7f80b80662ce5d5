"""The runtime's requests a second: with a model that does nothing, and with a real one."""

import sys
from collections.abc import AsyncIterator
from functools import partial

from huggingface_hub import snapshot_download

from benchmarks import load
from benchmarks.bench import PEERS, ROOT, Bench, quiet
from benchmarks.figures import Comparison, in_turns
from servesmith.sandbox import conda
from servesmith.sandbox.cache import Cache
from servesmith.sandbox.state import cache_directory

_RUNTIME = ROOT / "workers/runtime/__main__.py"
_ISOLATED = (
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
)
_ENV = {
    "SERVESMITH_HOST": "127.0.0.1",
    "SERVESMITH_PORT": str(load.PORT),
    "PYTHONPATH": str(PEERS),
    "RAY_USAGE_STATS_ENABLED": "0",
}


async def runtime(bench: Bench) -> AsyncIterator[Comparison]:
    ours, starlette, ours_sync, starlette_sync, ray = await in_turns(
        partial(_rate, bench, _RUNTIME, "echo:echo"),
        partial(_rate, bench, "on_starlette.py", "echo"),
        partial(_rate, bench, _RUNTIME, "echo:blocking_echo"),
        partial(_rate, bench, "on_starlette.py", "blocking_echo"),
        partial(_rate, bench, "on_ray.py"),
        rounds=3,
        warm_up=False,
    )
    work, unit = "The runtime: JSON echo, 32 connections", "a second"
    yield Comparison(f"{work}, async def", "Starlette", unit, ours, starlette, least=0.7)
    yield Comparison(f"{work}, plain def", "Starlette", unit, ours_sync, starlette_sync, least=0.7)
    yield Comparison(f"{work}, async def", "Ray Serve, one replica", unit, ours, ray)


async def application(bench: Bench) -> AsyncIterator[Comparison]:
    ours, bare = await in_turns(
        partial(_rate, bench, _RUNTIME, "on_fastapi:app"),
        partial(_rate, bench, "on_fastapi.py"),
        rounds=15,
        warm_up=False,
    )
    work = "A FastAPI application: JSON echo, 32 connections"
    yield Comparison(work, "bare uvicorn", "a second", ours, bare, least=0.9)


async def batching(bench: Bench) -> AsyncIterator[Comparison]:
    files = ["onnx/model.onnx", "tokenizer.json"]
    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files)
    rate = partial(_rate, bench, path="/predict", SERVESMITH_WEIGHTS=folder)
    batched = partial(
        rate, _RUNTIME, "minilm:embed", SERVESMITH_BATCH_SIZE="32", SERVESMITH_MAX_CONCURRENCY="64"
    )
    single = partial(rate, _RUNTIME, "minilm:embed_one", SERVESMITH_MAX_CONCURRENCY="64")
    peers = {
        f"{name}, waiting {wait} ms": partial(rate, script, wait / 1000)
        for name, script in (
            ("LitServe", "minilm_on_litserve.py"),
            ("Ray Serve", "minilm_on_ray.py"),
        )
        for wait in (1, 10)
    }
    ours, unbatched, *theirs = await in_turns(
        batched, single, *peers.values(), rounds=3, warm_up=False
    )
    work, unit = "Batching: all-MiniLM-L6-v2 on ONNX Runtime", "a second"
    for peer, rates in zip(peers, theirs, strict=True):
        yield Comparison(f"{work}, 32 callers", peer, unit, ours, rates, least=1)
    yield Comparison(f"{work}, 32 callers", "no batching", unit, ours, unbatched)

    alone = (partial(each, connections=1) for each in (batched, single))
    ours, unbatched = await in_turns(*alone, rounds=9, warm_up=False)
    yield Comparison(f"{work}, one caller", "no batching", unit, ours, unbatched, least=0.9)


async def _rate(
    bench: Bench, *server: object, connections: int = 32, path: str = "/", **env: str
) -> float:
    wrk = conda.fetch(Cache(cache_directory(), print), "wrk", ["wrk ==4.2.0"]) / "bin/wrk"
    argv = (
        *_ISOLATED,
        sys.executable,
        load.__file__,
        wrk,
        connections,
        path,
        bench.peers_python,
        *server,
    )
    await quiet()
    process = await bench.stack.start(*argv, env=_ENV | env, cwd=PEERS)
    rate, said = await process.communicate()
    if process.returncode:
        raise AssertionError(said.decode())
    return float(rate)
