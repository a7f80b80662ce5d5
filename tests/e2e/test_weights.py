"""Weights on real pods, from a hub whose branches move and whose downloads stall."""

import asyncio
import base64

import boto3
import psutil
import pytest

from servesmith.sandbox.queues import BUCKET
from tests.backends.weights.rig import MIB, MODEL, noise
from tests.e2e.stack import deploy_all, eventually, failure_of, query, reaching, start_repair
from tests.e2e.test_sleeping import sleepy, until_asleep
from tests.e2e.weights import claim, hub_in_node


@pytest.fixture(scope="module")
async def served(stack, tmp_path_factory):
    async with (
        hub_in_node(stack, tmp_path_factory.mktemp("hub")) as (hub, options),
        stack.worker(**options) as worker,
    ):
        yield hub, worker, options


@pytest.fixture
def hub(served):
    served[0].set(gate=None, down=False, stall_at=None)
    return served[0]


@pytest.fixture
def worker(served):
    return served[1]


def spec_with(namespace, **weights):
    """Its server's files are the weights."""
    weights = [{"source": MODEL, "mount_path": "/www/weights"} | weights]
    return namespace.spec(weights=weights)


def commit(hub, version, size=2000):
    return hub.commit("team/model", {"version": version, "large": noise(size, version)})


async def loaded(namespace):
    """What each of the endpoint's pods has."""
    names = (pod["metadata"]["name"] for pod in (await namespace.pods()).values())
    reads = (
        namespace.kubectl("exec", name, "--", "cat", "/www/weights/version")
        for name in names
        if "-fetch-" not in name
    )
    return [read.stdout for read in await asyncio.gather(*reads)]


async def finished(operation):
    return await (await operation).result()


async def test_each_revision_keeps_its_bytes_after_the_branch_has_moved(namespace, hub, worker):
    client, here, spec = worker.client, {"namespace": namespace.name}, spec_with(namespace)
    first = commit(hub, "one")
    [report] = await deploy_all(client, spec)
    assert [(x.source, x.resolved, x.bytes) for x in report.weights] == [
        (MODEL, f"{MODEL}@{first}", 2003)
    ]
    assert (await client.plan(spec)).change == "none"

    second = commit(hub, "two")
    await finished(client.scale("web", 2, **here))
    assert await loaded(namespace) == ["one", "one"]
    await namespace.kubectl("delete", "deployment", "web", "--cascade=foreground")
    await finished(start_repair(worker, namespace, "web"))
    assert await loaded(namespace) == ["one", "one"]

    [moved] = (x for x in (await client.plan(spec)).fields if x.field == "weights")
    assert (moved.before, moved.after, moved.change) == (
        f"{MODEL}@{first}",
        f"{MODEL}@{second}",
        "restart",
    )
    await deploy_all(client, spec | {"replicas": 2})
    assert await loaded(namespace) == ["two", "two"]
    commit(hub, "three")
    await finished(client.rollback("web", **here))
    assert await loaded(namespace) == ["one", "one"]
    assert (await client.status("web", **here)).weights == report.weights


async def test_a_gated_model_fails_before_any_pod_and_its_token_enters_no_history(
    stack, namespace, hub, worker
):
    commit(hub, "gated", 4 * MIB)
    hub.set(gate="hf_hush", stall_at=2 * MIB)
    for weights, code in (
        ({}, "weights_denied"),
        ({"secret": "hf"}, "missing_secret"),
        ({"include": ["*.gguf"]}, "weights_not_found"),
    ):
        error = await failure_of(await worker.client.deploy(spec_with(namespace, **weights)))
        assert (error.code, error.report.step("resolve_weights").attempt) == (code, 1)
    assert await namespace.ours() == {}

    await namespace.apply("Secret", "hf", stringData={"HF_TOKEN": "hf_hush\n"})
    operation = await worker.client.deploy(spec_with(namespace, secret="hf"))
    async for report in operation.watch():
        if report.step("wait_for_readiness").detail.startswith("Fetched "):
            break
    assert report.step("wait_for_readiness").waiting_for == "weights"
    step = await query(stack, report.workflow_id, "--type", "step", "--input", '"resolve_weights"')
    assert step["detail"].endswith(", 4.0 MiB")

    [pod] = (await namespace.pods()).values()
    [fetcher] = (
        x
        for x in psutil.process_iter(["cmdline", "environ"])
        if "servesmith.workers.fetcher" in (x.info["cmdline"] or ())
        and (x.info["environ"] or {}).get("HOSTNAME") == pod["metadata"]["name"]
    )
    fetcher.kill()
    hub.set(stall_at=None)
    await operation.result()
    assert await loaded(namespace) == ["gated"]

    handle = (await stack.temporal()).get_workflow_handle(report.workflow_id)
    events = b"".join(each.SerializeToString() for each in (await handle.fetch_history()).events)
    written = (
        events + (await namespace.kubectl("get", "configmaps,pods", "-o", "json")).stdout.encode()
    )
    assert b"hf_hush" not in written
    assert base64.b64encode(b"hf_hush\n") not in written


@pytest.mark.full
async def test_a_cache_is_filled_once_while_the_old_pod_serves(namespace, hub, worker):
    client, here = worker.client, {"namespace": namespace.name}
    spec = spec_with(namespace, cache="models") | {"rollout": {"strategy": "recreate"}}
    commit(hub, "one")
    assert (await failure_of(await client.deploy(spec))).code == "missing_claim"

    async with claim(namespace) as cache:
        before = len(hub.served)
        await deploy_all(client, spec | {"replicas": 2})
        assert sorted(path for path, *_ in hub.served[before:]) == ["large", "version"]
        old = await namespace.pods()

        commit(hub, "given up", 4 * MIB)
        hub.set(stall_at=MIB)
        operation = await client.deploy(spec | {"replicas": 2})
        await reaching(operation, "fetch_weights", "weights")
        await eventually(lambda: list(cache.glob("*.partial")))
        assert await loaded(namespace) == ["one", "one"]
        await operation.cancel()
        assert (await failure_of(operation)).report.outcome == "rolled_back"
        assert (await namespace.get("jobs"))["items"] == []
        assert old.keys() <= (await namespace.pods()).keys()

        commit(hub, "two")
        await deploy_all(client, spec)
        assert await loaded(namespace) == ["two"]
        assert sorted(x.read_text() for x in cache.glob("*/version")) == ["one", "two"]

        hub.set(down=True)
        await finished(client.restart("web", **here))
        assert await loaded(namespace) == ["two"]
        await finished(client.rollback("web", to=1, **here))
        assert await loaded(namespace) == ["one", "one"]


@pytest.mark.full
async def test_a_fetch_outlives_its_worker_and_goes_with_its_endpoint(
    stack, namespace, served, hub
):
    commit(hub, "one", 4 * MIB)
    hub.set(stall_at=MIB)

    async def jobs():
        return [job["metadata"]["uid"] for job in (await namespace.get("jobs"))["items"]]

    async def has_no_job():
        return not await jobs()

    async with claim(namespace), stack.worker(**served[2]) as first:
        spec = spec_with(namespace, cache="models")
        operation = await first.client.deploy(spec)
        await reaching(operation, "fetch_weights", "weights")
        began = await jobs()
        first.process.kill()
        async with stack.worker(task_queue=first.task_queue, **served[2]) as second:
            async for report in operation.watch():
                if report.step("fetch_weights").attempt > 1:
                    break
            assert await jobs() == began
            await (await stack.temporal()).get_workflow_handle(report.workflow_id).terminate()
            await finished(second.client.delete("web", namespace=namespace.name))
            await eventually(has_no_job)


@pytest.mark.full
async def test_a_pod_that_cannot_fetch_says_why_and_the_old_one_serves_on(namespace, hub, worker):
    commit(hub, "one")
    await deploy_all(worker.client, spec_with(namespace))
    commit(hub, "two")
    hub.set(garbled=True)
    try:
        error = await failure_of(await worker.client.deploy(spec_with(namespace)))
    finally:
        hub.set(garbled=False)
    assert (error.code, error.report.outcome) == ("weights_failed", "rolled_back")
    assert "is not the file that was pinned" in error.message
    assert await loaded(namespace) == ["one"]


@pytest.mark.full
async def test_a_queues_model_takes_its_weights_from_a_bucket(stack, namespace, client, deploy):
    key = f"weights/{namespace.name}"
    boto3.client("s3").put_object(Bucket=BUCKET, Key=f"{key}/version", Body=b"stored")
    weights = [{"source": f"s3://{BUCKET}/{key}", "mount_path": "/www/weights"}]
    await deploy(namespace.model(weights=weights))
    assert await loaded(namespace) == ["stored"]
    task = await client.submit("web", {"n": 1}, namespace=namespace.name)
    assert (
        await client.result("web", task.id, wait=True, namespace=namespace.name)
    ).state == "succeeded"


@pytest.mark.full
async def test_a_replaced_file_stops_a_restart_before_it_stops_the_pod(namespace, client, deploy):
    where, s3 = {"Bucket": BUCKET, "Key": f"weights/{namespace.name}/version"}, boto3.client("s3")
    s3.put_object(**where, Body=b"one")
    s3.put_object(Bucket=BUCKET, Key=f"weights/{namespace.name}/large", Body=b"the same")
    spec = spec_with(namespace, source=f"s3://{BUCKET}/weights/{namespace.name}")
    report = await deploy(spec | {"rollout": {"strategy": "recreate"}})
    assert any("keeps no versions" in each for each in report.warnings)
    await finished(client.restart("web", namespace=namespace.name))

    before = await namespace.pods()
    s3.put_object(**where, Body=b"two")
    error = await failure_of(await client.restart("web", namespace=namespace.name))
    assert (error.problem.step, "has been replaced" in error.message) == ("resolve_weights", True)
    assert ((await namespace.pods()).keys(), await loaded(namespace)) == (before.keys(), ["one"])


@pytest.mark.full
async def test_a_rollback_of_a_sleeping_endpoint_tries_a_pod_and_is_undone(
    namespace, client, deploy
):
    where, s3 = {"Bucket": BUCKET, "Key": f"weights/{namespace.name}/version"}, boto3.client("s3")
    weights = [{"source": f"s3://{BUCKET}/weights/{namespace.name}"}]
    for content in (b"one", b"two"):
        s3.put_object(**where, Body=content)
        await deploy(sleepy(namespace, weights=weights, proxy={"replicas": 1}))
    await until_asleep(namespace)

    error = await failure_of(await client.rollback("web", namespace=namespace.name))
    assert (error.code, error.report.outcome) == ("weights_failed", "rolled_back")
    answer = await client.invoke("web", {"n": 1}, path="/predict", namespace=namespace.name)
    assert answer.json() == {"n": 1}
