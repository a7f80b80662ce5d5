"""Canaries of HTTP endpoints, on real pods under load."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest

from tests import models
from tests.e2e.callers import Caller
from tests.e2e.prometheus import prometheus
from tests.e2e.stack import eventually, failure_of, reaching, start_repair
from tests.e2e.test_jobs import write
from tests.e2e.test_proxy import OK, pods_on
from tests.e2e.test_sleeping import until_asleep, until_at

ONE = {"n": 1}
SLEEPY = {"min": 0, "max": 1, "scale_down_delay": "0s", "target": {"concurrency": 50}}
WAITING = [{"percent": 50, "duration": "0s", "approve": True}]


def canary(namespace, version, steps=None, analysis=None, env=None, **fields):
    rollout = {
        "strategy": "canary",
        "steps": steps or [{"percent": 20, "duration": "2s"}, {"percent": 50, "duration": "2s"}],
        # Other tests share the processors, and their load falls on the pods unevenly.
        "analysis": {"min_requests": 30, "max_latency_ratio": 100} | (analysis or {}),
    }
    given = {
        "rollout": rollout,
        "proxy": {"replicas": 1},
        "env": {"VERSION": version} | (env or {}),
    }
    return namespace.server(**given | fields)


def errors_in(answers):
    return sum(count for answer, count in answers.items() if not answer.startswith("200"))


async def versions(namespace):
    pods = (await pods_on(namespace, "stable")).values()
    variables = (each for pod in pods for each in pod["spec"]["containers"][0]["env"])
    return sorted(each["value"] for each in variables if each["name"] == "VERSION")


async def assert_at_rest(namespace, worker_client, expected):
    """No trace of a canary is left, and nothing has drifted."""
    assert await versions(namespace) == expected
    selector = "--selector=servesmith.dev/track=canary"
    assert not (await namespace.get("deployments,configmaps,hpa,pdb", selector))["items"]
    spec = (await worker_client.get("web", namespace=namespace.name)).spec
    assert set((await worker_client.plan(spec)).objects.values()) == {"keep"}


@asynccontextmanager
async def pods_watched(namespace):
    """The most model pods that existed at once, and all that ever did."""
    selector = "--selector=servesmith.dev/track in (stable, canary)"
    watch = ("get", "pods", selector, "--watch", "--output-watch-events", "--output=json")
    file = namespace.stack.folder / f"{namespace.name}.json"
    with file.open("w") as output:
        process = await namespace.stack.start(
            "kubectl", "-n", namespace.name, *watch, stdout=output
        )
    seen, running = {"most": 0, "ever": set()}, set()
    try:
        await eventually(file.read_text)
        yield seen
    finally:
        process.terminate()
        await process.wait()
    for event in map(json.loads, file.read_text().split("\n")[:-1]):
        uid, phase = event["object"]["metadata"]["uid"], event["object"]["status"].get("phase")
        has_gone = event["type"] == "DELETED" or phase in ("Succeeded", "Failed")
        (running.discard if has_gone else running.add)(uid)
        seen["most"], seen["ever"] = max(seen["most"], len(running)), seen["ever"] | {uid}


@pytest.mark.full
@pytest.mark.timeout(600)
async def test_a_job_is_told_of_a_bad_canary_and_a_rollback_to_it_is_judged_again(
    namespace, client, deploy, tmp_path
):
    scaling, here = {"max": 2, "target": {"concurrency": 50}}, {"namespace": namespace.name}
    await deploy(canary(namespace, "1", autoscaling=scaling))
    source = write(tmp_path / "in", [{"work": 0.05}] * 100_000)
    job = await client.run_job("web", source, tmp_path / "out", concurrency=2, **here)
    steps, analysis = [{"percent": 50, "duration": "5m"}], {"min_requests": 1000}
    bad = canary(namespace, "2", steps, analysis, models.FAILS_ONE_IN_FIVE, autoscaling=scaling)
    assert (await failure_of(await client.deploy(bad))).code == "canary_failed"

    error = await failure_of(await client.rollback("web", to=2, **here))
    assert (error.code, await versions(namespace)) == ("canary_failed", ["1"])
    assert "Revision 2 has never served. Its rollout failed as" in error.report.warnings[0]

    async def has_only_one_model():
        return len((await namespace.get("pods"))["items"]) == 2

    await eventually(has_only_one_model)
    async with pods_watched(namespace) as seen:
        await deploy(canary(namespace, "3", autoscaling=scaling))
    assert (seen["most"], len(seen["ever"])) == (2, 2)

    await job.cancel()
    await failure_of(job)
    report = await job.report()
    blamed = [int(re.search(r"revision (\d+)", each)[1]) for each in report.warnings]
    assert (report.revisions, blamed) == ([1, 2, 3, 4], [2, 3])


@pytest.mark.timeout(600)
async def test_a_bad_canary_is_rolled_back_and_a_good_one_promoted_with_no_second_load(
    namespace, client, deploy
):
    first = await deploy(canary(namespace, "1", replicas=2))
    assert "nothing to compare with" in first.step("analyze_canary").detail
    old, caller = await pods_on(namespace, "stable"), await Caller.of(namespace)

    steps = [{"percent": 20, "duration": "5m"}]
    bad = canary(namespace, "2", steps, env=models.FAILS_ONE_IN_FIVE, replicas=2)
    async with caller.calling(ONE) as answers:
        error = await failure_of(await client.deploy(bad))
    report, evidence = error.report, error.problem.evidence
    print(f"callers saw {errors_in(answers)} errors in {sum(answers.values())}: {error.message}")
    assert (report.outcome, error.code, report.rollout.verdict) == (
        "rolled_back",
        "canary_failed",
        "worse",
    )
    assert 0 < evidence["canary_errors"] <= errors_in(answers) < 60
    assert (evidence["stable_errors"], "working on" in str(evidence["logs"])) == (0, True)
    assert (await pods_on(namespace, "stable")).keys() == old.keys()
    await assert_at_rest(namespace, client, ["1", "1"])

    async def has_only_those():
        return len((await namespace.get("pods"))["items"]) == 3

    await eventually(has_only_those)
    good = canary(namespace, "3", replicas=2)
    assert (await client.plan(good)).extra_capacity.replicas == 1
    async with pods_watched(namespace) as seen, caller.calling(ONE) as answers:
        report = await deploy(good)
    assert (list(answers), report.warnings) == ([OK], [])
    assert (report.rollout.verdict, report.rollout.step, report.rollout.percent) == (
        "healthy",
        2,
        100,
    )
    assert (seen["most"], len(seen["ever"])) == (3, 4)
    await assert_at_rest(namespace, client, ["3", "3"])


@pytest.mark.full
async def test_promoted_pods_follow_user_config_and_go_with_the_next_update(
    namespace, client, deploy
):
    await deploy(canary(namespace, "1", user_config={"v": 1}))
    good = canary(namespace, "3", user_config={"v": 3})
    async with (await Caller.of(namespace)).calling(ONE):
        await deploy(good)
    promoted = await pods_on(namespace, "stable")
    await deploy(good | {"user_config": {"v": 4}})
    assert (await pods_on(namespace, "stable")).keys() == promoted.keys()

    async def has_config():
        read = ("exec", "deployment/web", "--", "cat", "/etc/servesmith/user_config.json")
        return (await namespace.kubectl(*read)).json() == {"v": 4}

    await eventually(has_config)
    await (await client.rollback("web", namespace=namespace.name, to=1)).result()
    await assert_at_rest(namespace, client, ["1"])


@pytest.mark.full
async def test_a_canary_that_is_three_times_slower_is_rolled_back(namespace, client, deploy):
    await deploy(canary(namespace, "1"))
    steps, analysis = [{"percent": 20, "duration": "5m"}], {"max_latency_ratio": 1.5}
    slow = canary(namespace, "2", steps, analysis, models.THREE_TIMES_SLOWER)
    async with (await Caller.of(namespace)).calling({"work": 0.03}, times=4) as answers:
        error = await failure_of(await client.deploy(slow))
    print(f"{error.problem.evidence['canary_requests']} slow answers: {error.message}")
    assert (error.report.outcome, "slower" in error.message) == ("rolled_back", True)
    assert errors_in(answers) == 0


@pytest.mark.full
async def test_a_canary_that_hangs_on_patient_callers_is_rolled_back(namespace, client, deploy):
    await deploy(canary(namespace, "1"))
    steps = [{"percent": 10, "duration": "20s"}]
    hanging = canary(namespace, "2", steps, {"max_latency_ratio": 1.5}, {"HANGS_AFTER": "35"})
    async with (await Caller.of(namespace)).calling(ONE, times=8, pause=0.1):
        error = await failure_of(await client.deploy(hanging))
    assert (error.report.outcome, "canary hangs" in error.message) == ("rolled_back", True)


@pytest.mark.full
async def test_an_outage_of_both_tracks_pauses_the_canary_and_is_not_blamed_on_it(
    namespace, client, deploy
):
    await deploy(canary(namespace, "1"))
    caller = await Caller.of(namespace)
    async with caller.calling({"status": 500}):
        operation = await client.deploy(canary(namespace, "2"))
        async for report in operation.watch():
            assert report.outcome == "running"
            if report.rollout and report.rollout.canary.errors > 200:
                break
        assert "Both tracks fail" in report.step("analyze_canary").detail
    async with caller.calling(ONE):
        assert (await operation.result()).rollout.verdict == "healthy"


@pytest.mark.full
async def test_people_promote_and_abort_from_the_cli_and_from_temporal(
    stack, namespace, client, deploy
):
    """The endpoint has no proxy until its first canary."""
    await deploy(namespace.server(env={"VERSION": "1"}, replicas=2))
    where, caller = ("web", "--namespace", namespace.name), await Caller.of(namespace)
    steps = [{"percent": 10, "duration": "0s"}, *WAITING]
    operation = await client.deploy(canary(namespace, "2", steps, replicas=2))
    paused = await reaching(operation, "analyze_canary", "traffic")
    assert "fewer than min_requests (30)" in paused.step("analyze_canary").detail
    assert "step 1 of 2, canary at 10%: inconclusive" in (await stack.cli("status", *where)).stdout
    await stack.cli("promote", *where)

    async with pods_watched(namespace) as seen, caller.calling(ONE) as answers:
        waiting = await reaching(operation, "analyze_canary", "approval")
        assert (waiting.rollout.stable.replicas.desired, waiting.rollout.percent) == (1, 50)
        aborted = await stack.cli("abort", *where, "--actor", "ann", "-m", "[red]no[/red]")
    assert (aborted.stdout, list(answers)) == (
        f"{namespace.name}/web is back at revision 1.\n",
        [OK],
    )
    error = await failure_of(operation)
    assert error.message == "The canary was aborted by ann ([red]no[/red])."
    assert (error.problem.evidence["canary_requests"] >= 30, seen["most"]) == (True, 3)
    assert not await pods_on(namespace, "proxy")
    await assert_at_rest(namespace, client, ["1", "1"])

    operation = await client.deploy(canary(namespace, "3", steps, replicas=2))
    await reaching(operation, "analyze_canary")
    update = ("temporal", "workflow", "update", "execute", "--name", "promote")
    await stack.run(*update, "-w", f"endpoint/{namespace.name}/web", "-i", '{"full": true}')
    assert "Step 2 had no verdict" in (await operation.result()).warnings[-1]
    await assert_at_rest(namespace, client, ["3", "3"])


@pytest.mark.full
@pytest.mark.parametrize("proxy", [None, {"replicas": 1}])
async def test_blue_green_checks_the_whole_new_set_and_then_switches(
    namespace, client, deploy, proxy
):
    def spec(version, **env):
        rollout = {"strategy": "blue_green", "check": {"path": "/", "body": ONE}}
        return canary(namespace, version, env=env, rollout=rollout, proxy=proxy, replicas=2)

    await deploy(spec("1"))
    caller = await Caller.of(namespace)
    assert (await client.plan(spec("2"))).extra_capacity.replicas == 2
    async with caller.calling(ONE) as answers:
        error = await failure_of(await client.deploy(spec("2", STATUS="500")))
    assert (error.code, list(answers)) == ("check_failed", [OK])
    async with pods_watched(namespace) as seen, caller.calling(ONE) as answers:
        before = set(await namespace.pods())
        await deploy(spec("3"))
    # Without a proxy, this server drops its kept-alive connections as it stops.
    assert errors_in(answers) <= (0 if proxy else 1)
    assert set(await pods_on(namespace, "stable")) - before <= seen["ever"]
    assert all(
        "-canary-" in p["metadata"]["name"] for p in (await pods_on(namespace, "stable")).values()
    )
    await assert_at_rest(namespace, client, ["3", "3"])


@pytest.mark.full
async def test_both_tracks_scale_during_a_canary_and_the_endpoint_sleeps_again_after_it(
    namespace, client, deploy
):
    scaling = {"min": 0, "max": 4, "scale_down_delay": "0s", "target": {"concurrency": 2}}

    async def counts_are(*expected):
        found = (await namespace.get("deployments", "-l", "servesmith.dev/track!=proxy"))["items"]
        return tuple(each["spec"]["replicas"] for each in found) == expected

    await deploy(canary(namespace, "1", autoscaling=scaling))
    caller = await Caller.of(namespace)
    await eventually(lambda: counts_are(0))
    operation = await client.deploy(canary(namespace, "2", WAITING, autoscaling=scaling))
    await reaching(operation, "analyze_canary", "traffic")
    async with caller.calling({"work": 0.5}, times=12) as answers:
        await eventually(lambda: counts_are(2, 2))
        await reaching(operation, "analyze_canary", "approval")
    await eventually(lambda: counts_are(1, 1))
    await (await client.promote("web", namespace=namespace.name)).result()
    await eventually(lambda: counts_are(0))
    assert (errors_in(answers), await caller.one()) == (0, "200 2")


@pytest.mark.full
async def test_a_bad_release_is_caught_while_the_endpoint_wakes(namespace, client, deploy):
    await deploy(canary(namespace, "1", env=models.LOADS_SLOWLY, autoscaling=SLEEPY))
    caller = await Caller.of(namespace)
    await until_asleep(namespace)
    steps = [{"percent": 50, "duration": "5m"}]
    bad = canary(namespace, "2", steps, env=models.FAILS_ONE_IN_FIVE, autoscaling=SLEEPY)
    async with caller.calling({"work": 0.02}, times=2):
        await until_at(namespace, 1)
        error = await failure_of(await client.deploy(bad))
        assert (error.code, await versions(namespace)) == ("canary_failed", ["1"])


@pytest.mark.full
async def test_a_canary_says_why_no_stable_pod_comes_to_compare_it_with(namespace, client, deploy):
    await namespace.kubectl("create", "secret", "generic", "old", "--from-literal=token=1")
    env = {"TOKEN": {"secret": "old", "key": "token"}}
    await deploy(canary(namespace, "1", env=env, autoscaling=SLEEPY))
    await until_asleep(namespace)
    await namespace.kubectl("delete", "secret", "old")

    fixed = canary(namespace, "2", autoscaling=SLEEPY)
    error = await failure_of(await client.deploy(fixed))
    assert "The stable revision 1 cannot start a pod" in error.message
    assert 'secret "old" not found' in error.message
    assert "strategy: rolling" in error.hint
    assert not (await namespace.get("deployments", "-l", "servesmith.dev/track=canary"))["items"]
    await deploy(fixed | {"rollout": {"strategy": "rolling"}})
    assert await (await Caller.of(namespace)).one() == "200 2"


@pytest.mark.full
@pytest.mark.parametrize("then", ["repair", "deploy", "supersede", "delete"])
async def test_what_follows_in_the_middle_of_a_canary_loses_no_request(stack, namespace, then):
    """All but the superseding deploy and the delete find the canary terminated."""
    cpu = {"resources": {"cpu": "10m"}, "autoscaling": {"min": 2, "max": 4}}
    async with stack.worker() as worker:
        client = worker.client
        await (await client.deploy(canary(namespace, "1", **cpu))).result()
        operation = await client.deploy(canary(namespace, "2", WAITING, **cpu))
        await reaching(operation, "analyze_canary", "traffic")
        scalers = (await namespace.get("hpa"))["items"]
        assert [(x["spec"]["minReplicas"], x["spec"]["maxReplicas"]) for x in scalers] == [
            (1, 2)
        ] * 2
        if then == "delete":
            async with pods_watched(namespace) as seen:
                await (await client.delete("web", namespace=namespace.name)).result()
            assert await namespace.ours() == {}
            assert len(seen["ever"]) <= 4
            return

        async with (await Caller.of(namespace)).calling(ONE) as answers:
            if then != "supersede":
                handle = (await stack.temporal()).get_workflow_handle(
                    f"endpoint/{namespace.name}/web"
                )
                await handle.terminate()
            if then == "repair":
                await (await start_repair(worker, namespace, "web")).result()
            else:
                await (await client.deploy(canary(namespace, "3", **cpu), supersede=True)).result()
        assert list(answers) == [OK]
        await assert_at_rest(namespace, client, ["1" if then == "repair" else "3"] * 2)


@pytest.mark.full
async def test_a_new_worker_goes_on_with_the_counts_and_the_history_hardly_grows(stack, namespace):
    async with stack.worker() as first:
        await (await first.client.deploy(canary(namespace, "1"))).result()
        handle = (await stack.temporal()).get_workflow_handle(f"endpoint/{namespace.name}/web")
        async with (await Caller.of(namespace)).calling(ONE) as answers:
            operation = await first.client.deploy(canary(namespace, "2", WAITING))
            figures = set()
            async for report in operation.watch():
                figures |= {report.rollout.canary.requests} if report.rollout else set()
                if len(figures) == 60:
                    break
        signals = [
            event
            async for event in handle.fetch_history_events()
            if event.HasField("workflow_execution_signaled_event_attributes")
        ]
        assert (len(signals) < 40, list(answers)) == (True, [OK])
        first.process.kill()
    async with stack.worker(task_queue=first.task_queue) as second:
        operation = second.client.operation(operation.id)

        async def is_resumed():
            report = await operation.report()
            return (
                report.step("analyze_canary").attempt > 1
                and report.step("analyze_canary").waiting_for == "approval"
                and report
            )

        assert (await eventually(is_resumed)).rollout.canary.requests >= max(figures)
        await (await second.client.promote("web", namespace=namespace.name)).result()
        await assert_at_rest(namespace, second.client, ["2"])


@pytest.mark.full
@pytest.mark.timeout(1200)
async def test_of_twenty_rollouts_between_equals_at_most_one_is_rolled_back(
    namespace, client, deploy
):
    """Each revision fails one request in 200, and is judged by the default rules."""
    steps, rules = (
        [{"percent": 25, "duration": "5s"}],
        {"min_requests": 200, "max_latency_ratio": 1.5},
    )

    async def ten_rollouts(name):
        def spec(version):
            return canary(namespace, str(version), steps, rules, {"FAILS_ONE_IN": "200"}, name=name)

        await deploy(spec(0))
        reports = []
        async with (await Caller.of(namespace, name)).calling(ONE, times=3):
            for version in range(1, 11):
                *_, report = [each async for each in (await client.deploy(spec(version))).watch()]
                reports.append(report)
        return reports

    reports = [
        x for each in await asyncio.gather(*map(ten_rollouts, ("web", "other"))) for x in each
    ]
    print([(x.outcome, x.rollout.canary.errors, x.rollout.canary.requests) for x in reports])
    assert sum(report.outcome == "succeeded" for report in reports) >= 19
    assert sum(report.rollout.canary.errors for report in reports) > 0


@pytest.mark.full
async def test_queries_are_checked_in_validate_and_judged_on_prometheus(
    stack, namespace, client, tmp_path
):
    def spec(version, query, **bounds):
        queries = [{"name": "share", "query": query} | bounds]
        return canary(namespace, version, analysis={"queries": queries})

    share = (
        'sum(rate(servesmith_proxy_requests_total{endpoint_namespace="$namespace",'
        'endpoint_name="$endpoint",model_track="$track"}[10s])) / '
        "sum(rate(servesmith_proxy_requests_total[10s]))"
    )
    error = await failure_of(await client.deploy(spec("1", share, max=1)))
    assert (error.code, "prometheus_url" in error.message) == ("misconfigured", True)
    async with (
        prometheus(namespace, tmp_path) as server,
        stack.worker(in_node=True, prometheus_url=f"http://127.0.0.1:{server.port}") as worker,
    ):
        for query, words in {"sum(up": "parse error", "up[1m]": "not a number"}.items():
            error = await failure_of(await worker.client.deploy(spec("1", query, max=1)))
            assert (error.problem.step, words in error.message) == ("validate", True)
        assert await namespace.ours() == {}

        await (await worker.client.deploy(spec("1", share, max=1))).result()
        async with (await Caller.of(namespace)).calling(ONE):
            error = await failure_of(await worker.client.deploy(spec("2", share, min=0.6)))
            assert "below its min of 0.6" in error.message
            assert error.report.rollout.stable.queries["share"] > 0.6
            report = await (await worker.client.deploy(spec("3", share, max=1))).result()
        assert 0 < report.rollout.canary.queries["share"] < 1
