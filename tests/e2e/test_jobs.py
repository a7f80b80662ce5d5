"""Batch jobs on real pods, with files as people save them and models that misbehave."""

import asyncio
import json
from dataclasses import replace
from functools import partial

import boto3
import pytest

from servesmith import BlockingClient, BusyError, ServesmithError
from servesmith.sandbox.queues import DATA_BUCKET
from tests.e2e.stack import deploy_all, eventually, failure_of, query, start_with_temporal
from tests.e2e.test_proxy import pods_on, set_keys


def write(path, values):
    path.write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def echoes(values):
    return [{"line": number, "result": value} for number, value in enumerate(values, 1)]


async def having_done(job, count):
    async for report in job.watch():
        if report.progress.succeeded >= count and report.outcome == "running":
            return report
    raise AssertionError(f"It ended first: {report}")


async def test_a_file_goes_through_and_a_cancellation_keeps_what_is_done(
    stack, namespace, client, deploy, tmp_path
):
    await deploy(namespace.server())
    here, source, output = {"namespace": namespace.name}, tmp_path / "in", tmp_path / "[b]out"
    run = ("job", "run", "web", "-n", namespace.name, "--input", source, "--output", output)

    source.write_bytes(b'\xef\xbb\xbf{"a": "\xc3\xa9"}\r\n\r\nnot json\r\n{"status": 422}\r\n[5]')
    done = await stack.cli(*run)
    first, bad, refused, last = read(output)
    assert (first, last) == ({"line": 1, "result": {"a": "é"}}, {"line": 5, "result": [5]})
    assert (bad["line"], refused["line"], refused["error"]["status"]) == (3, 4, 422)
    assert all(
        words in done.stdout for words in ("4 of 4 lines, 2 failed", "[b]out", "line 3: The")
    )

    before = output.read_bytes()
    source.write_text("text,label\n" * 1000)
    hopeless = await stack.cli(*run, check=False)
    assert (hopeless.status, output.read_bytes()) == (1, before)
    assert "Every line has failed" in hopeless.stderr

    write(source, [*range(30), *[{"hold": True}] * 70])
    job = client.job((await stack.cli(*run, "--no-wait")).stdout.strip())
    await having_done(job, 30)
    assert "30 of 100 lines" in (await stack.cli("job", "status", job.id)).stdout
    refusal = await failure_of(await client.delete("web", **here))
    assert (type(refusal), refusal.problem.evidence["jobs"]) == (BusyError, [job.id])
    assert output.read_bytes() == before

    cancelled = (await stack.cli("job", "cancel", job.id, "-o", "json")).json()
    assert (cancelled["outcome"], cancelled["revisions"]) == ("cancelled", [1])
    assert read(output)[:30] == echoes(range(30))
    assert [(x["line"], x["error"]["code"]) for x in read(output)[30:]] == [
        (n, "cancelled") for n in range(31, 101)
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["[b]out", "in"]
    outcomes = [report.outcome for report in await client.jobs(**here)]
    assert outcomes == ["cancelled", "failed", "succeeded"]
    await (await client.delete("web", **here)).result()


async def test_a_job_wakes_a_queue_and_outlasts_its_results(namespace, client, deploy, tmp_path):
    scaling = {"min": 0, "max": 1, "scale_down_delay": "0s"}
    await deploy(namespace.model(autoscaling=scaling, queue={"result_ttl": "1s", "concurrency": 4}))
    await namespace.kubectl("scale", "deployment/web", "--replicas=0")
    values = [{"work": 0.1, "n": n} for n in range(100)]
    source = write(tmp_path / "in", [*values, {"status": 400}])
    job = await client.run_job("web", source, tmp_path / "out", namespace=namespace.name)
    report = await job.result()
    *good, refused = read(tmp_path / "out")
    assert (good, refused["error"]["status"]) == (echoes(values), 400)
    assert (report.progress.succeeded, report.progress.failed, report.revisions) == (100, 1, [1])
    await (await client.delete("web", namespace=namespace.name, force=True)).result()


@pytest.mark.full
async def test_the_report_names_a_revision_whose_pod_never_showed_as_ready(
    namespace, client, deploy, tmp_path
):
    await deploy(namespace.model())
    gated = {"spec": {"readinessGates": [{"conditionType": "example.com/never"}]}}
    patch = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}, "template": gated}}
    await namespace.kubectl("patch", "deployment/web", "--patch", json.dumps(patch))

    async def only_a_gated_pod():
        pods = (await namespace.get("pods"))["items"]
        return [bool(pod["spec"].get("readinessGates")) for pod in pods] == [True]

    await eventually(only_a_gated_pod)
    source = write(tmp_path / "in", [{"n": 1}])
    job = await client.run_job("web", source, tmp_path / "out", namespace=namespace.name)
    report = await job.result()
    assert (report.progress.succeeded, report.revisions) == (1, [1])
    await (await client.delete("web", namespace=namespace.name, force=True)).result()


@pytest.mark.full
async def test_what_is_wrong_is_refused_before_any_line(namespace, client, deploy, tmp_path):
    await deploy(namespace.server(name="stopped", replicas=0))
    source, output = write(tmp_path / "in", [1]), tmp_path / "out"
    for arguments, code, words in (
        (("absent", source, output), "not_found", "There is no endpoint absent"),
        (("stopped", source, output), "invalid_request", "has no replicas"),
        (("stopped", tmp_path / "absent", output), "invalid_request", "No such file"),
        (("stopped", source, tmp_path / "no/folder"), "invalid_request", "Cannot write the output"),
        (("stopped", source, tmp_path), "invalid_request", "not a plain file"),
        (("stopped", source, "-"), "invalid_request", "name of a file"),
        (("stopped", source, f"{output}/"), "invalid_request", "name of a file"),
        (("stopped", [1], output), "invalid_request", "name of a file"),
        (("stopped", source, source), "invalid_request", "would replace the input"),
        (("stopped", "s3://servesmith-results/a", output), "forbidden", "allowed_buckets"),
    ):
        with pytest.raises(ServesmithError) as caught:
            await client.run_job(*arguments, namespace=namespace.name)
        assert (caught.value.code, words in caught.value.message) == (code, True), caught.value
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.full
async def test_an_output_that_cannot_be_saved_as_asked_is_an_error(
    namespace, client, deploy, tmp_path
):
    await deploy(namespace.server())
    output, other = tmp_path / "out", tmp_path / "other"
    older, newer, tidied = [
        await client.run_job("web", write(tmp_path / "in", [n]), output, namespace=namespace.name)
        for n in range(3)
    ]
    next(tmp_path.glob(f".*{tidied.id[-8:]}.partial")).unlink()
    assert "its output is not at" in (await failure_of(tidied)).message
    await newer.result()
    assert "has changed since" in (await failure_of(older)).message
    assert (await older.result(other)).output == str(other)
    assert (read(output), read(other)) == (echoes([1]), echoes([0]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "other", "out"]


@pytest.mark.full
async def test_temporals_cli_runs_a_job_between_buckets(stack, namespace, tmp_path):
    s3, url = boto3.client("s3"), f"s3://{DATA_BUCKET}/{namespace.name}"
    values = [{"n": n, "pad": "x" * 20_000} for n in range(1000)]
    s3.upload_file(write(tmp_path / "in", values), DATA_BUCKET, f"{namespace.name}/in")
    request = {
        "name": "web",
        "namespace": namespace.name,
        "input": f"{url}/in",
        "output": f"{url}/out",
    }
    workflow_id = f"job/{namespace.name}/web/first"
    settings = {"allowed_buckets": [url], "results_url": "s3://servesmith-results", "job_ttl": "1s"}

    async with stack.worker(**settings) as worker:
        await deploy_all(worker.client, namespace.server())
        theirs = replace(stack, env=stack.env | {"SERVESMITH_TASK_QUEUE": worker.task_queue})
        start = partial(start_with_temporal, theirs, workflow="RunBatchJob")
        for its_id, changes, words in (
            ("mine", {}, f"job/{namespace.name}/web/WORD"),
            (workflow_id, {"input": "/etc/passwd"}, "a worker opens none"),
            (workflow_id, {"input": f"{url}/absent"}, "There is no object"),
        ):
            assert words in (await start(its_id, request | changes)).stdout
        assert not (await start(workflow_id, request)).status

        s3.download_file(DATA_BUCKET, f"{namespace.name}/out", tmp_path / "out")
        assert read(tmp_path / "out") == echoes(values)
        shown = await query(stack, workflow_id, "--type", "__temporal_workflow_metadata")
        assert "1,000 of 1,000 lines" in shown["currentDetails"]
        history = await (await stack.temporal()).get_workflow_handle(workflow_id).fetch_history()
        assert "xxxx" not in str(history.events)

        leftovers = {"Bucket": "servesmith-results", "Prefix": f"sandbox/{namespace.name}/"}
        assert s3.list_objects_v2(**leftovers)["KeyCount"]
        await eventually(lambda: not s3.list_objects_v2(**leftovers)["KeyCount"])


@pytest.mark.full
@pytest.mark.parametrize("in_node", [False, True], ids=["tunnels", "direct"])
async def test_a_line_that_kills_or_hangs_the_model_harms_no_other(
    stack, namespace, tmp_path, in_node
):
    values = [{"n": n, "work": 0.02} for n in range(200)]
    rude = {50: {"kill": True}, 120: {"hang": True}, 150: {"status": 503}}
    source = write(tmp_path / "in", [rude.get(n, value) for n, value in enumerate(values)])
    async with stack.worker_as_in_a_pod() if in_node else stack.worker() as worker:
        await deploy_all(worker.client, namespace.server(env={"FAILS_EVERY": "97"}))
        options = {"namespace": namespace.name, "concurrency": 8, "timeout": "2s"}
        await (await worker.client.run_job("web", source, tmp_path / "out", **options)).result()
    found = read(tmp_path / "out")
    errors = {each["line"] - 1: each["error"]["message"] for each in found if "error" in each}
    assert errors.keys() == rude.keys(), errors
    assert ("broke" in errors[50], "within 2s" in errors[120], "503" in errors[150]) == (True,) * 3
    assert [x for x in found if "result" in x] == [
        x for x in echoes(values) if x["line"] - 1 not in rude
    ]


@pytest.mark.full
async def test_a_job_wakes_an_endpoint_with_keys_and_ends_with_a_forced_delete(
    stack, namespace, client, deploy, tmp_path
):
    await set_keys(namespace, ann="sk-ann", job="sk-job")
    scaling = {"min": 0, "max": 1, "scale_down_delay": "5s"}
    await deploy(
        namespace.server(auth={"api_keys": "keys"}, autoscaling=scaling, proxy={"replicas": 1})
    )

    async def is_asleep():
        return not await pods_on(namespace, "stable")

    await eventually(is_asleep)
    source, here = write(tmp_path / "in", [{"work": 0.05}] * 10_000), {"namespace": namespace.name}
    job = await client.run_job("web", source, tmp_path / "out", **here)
    await having_done(job, 20)
    assert (await client.invoke("web", {"n": 1}, path="/predict", **here)).json() == {"n": 1}
    assert "job" in (await client.status("web", **here)).traffic.callers

    await (await client.delete("web", force=True, **here)).result()
    error = await failure_of(job)
    assert (error.code, "was deleted while the job ran" in error.message) == ("not_found", True)
    found = read(tmp_path / "out")
    assert (len(found), "result" in found[19], found[-1]["error"]["code"]) == (
        10_000,
        True,
        "cancelled",
    )
    assert (await job.report()).progress.failed == 0


@pytest.mark.full
async def test_each_queue_carries_a_job_and_a_cancellation_withdraws_its_tasks(
    stack, namespace, client, deploy, backend, tmp_path
):
    await deploy(namespace.model(backend))
    here, source = {"namespace": namespace.name}, write(tmp_path / "in", range(20))
    blocking = BlockingClient(client)
    await asyncio.to_thread(
        lambda: blocking.run_job("web", source, tmp_path / "out", **here).result()
    )
    assert read(tmp_path / "out") == echoes(range(20))

    write(source, [0, *[{"hold": True}] * 20])
    job = await client.run_job("web", source, tmp_path / "out", concurrency=4, **here)
    await eventually(lambda: holds(namespace))
    await job.cancel()
    assert (await failure_of(job)).code == "cancelled"
    await client.invoke("web", path="/release", **here)

    async def is_drained():
        return (await client.result("web", last.id, **here)).state == "succeeded"

    last = await client.submit("web", 1, **here)
    await eventually(is_drained)
    assert await holds(namespace) == 1
    await (await client.delete("web", force=True, **here)).result()


async def holds(namespace):
    return (await namespace.kubectl("logs", "deployment/web")).stdout.count("hold")
