"""Every operation, at every step, under every fault, ends in the new state or the old one.

Many endpoints are brought each to its own point, and one fault then strikes them all. `make chaos`
runs the whole matrix. Otherwise each fault gets a sample of it, drawn by CHAOS_SEED.
"""

import asyncio
import json
import os
import random
import signal
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from servesmith import ServesmithError
from tests.e2e.callers import Caller
from tests.e2e.relay import Relay
from tests.e2e.stack import eventually, queues_in, start_repair

DEPLOY = "validate resolve_image create_queue render_manifests apply_manifests start_scaler"
REMOVAL = "delete_objects wait_for_removal delete_queue remove_record"
ACTIVITIES = {
    "create": f"{DEPLOY} wait_for_readiness finalize",
    "update": f"{DEPLOY} wait_for_readiness finalize",
    "undo": "begin_undo finalize",
    "delete": f"validate_delete drain_queue {REMOVAL}",
    "repair": "validate_repair find_drift apply_manifests create_queue start_scaler "
    "wait_for_readiness finalize",
}
CANARY_ACTIVITIES = {
    "update": "change_target shift_traffic promote_canary apply_manifests",
    "undo": "withdraw_canary apply_manifests",
}
"""The undone canary is ready, and answers every request with a 500."""
KINDS = {
    "sync": {},
    "async": {"type": "async", "autoscaling": {"max": 2}},
    "proxied": {"proxy": {"replicas": 1}},
    "canary": {
        "proxy": {"replicas": 1},
        "rollout": {
            "strategy": "canary",
            "steps": [{"percent": 50, "duration": "0s"}],
            "analysis": {"min_requests": 30, "max_latency_ratio": 1000},
        },
    },
}
"""An update of a proxied endpoint adds the proxy, and the undone one would have removed it."""
ONLY_ASYNC = {"create_queue", "start_scaler", "drain_queue", "delete_queue"}
PAST_CANCELLING = {"begin_undo", "withdraw_canary", "finalize", *REMOVAL.split()}
ASK_NO_CLUSTER = ("resolve_image", "start_scaler", "validate_repair")
OUTAGES = {
    "cluster": lambda activity: activity not in ASK_NO_CLUSTER,
    "registry": lambda activity: activity == "resolve_image",
    "queue": lambda activity: activity.endswith("_queue"),
}
FAULTS = ("kill", "cancel", "terminate", "temporal", *OUTAGES)
BATCH, SAMPLE = 16, 2
CHOSEN = os.environ.get("CHAOS")
"""`all`, or one operation or kind."""
WHOLE = bool(CHOSEN)


@dataclass(frozen=True)
class Case:
    kind: str
    operation: str
    activity: str
    moment: str

    @property
    def name(self):
        return "-".join((self.kind, self.operation, self.activity, self.moment)).replace("_", "-")

    def has_proxy(self, version):
        lacks_it = version == "broken" or (self.operation, version) == ("update", "old")
        return self.kind == "canary" or (self.kind == "proxied" and not lacks_it)

    @property
    def is_past_cancelling(self):
        return self.activity in PAST_CANCELLING or self.operation == "undo"


def matrix(fault):
    # An outage that begins after one activity is one that begins before the next.
    moments = ("before",) if fault in OUTAGES else ("before", "after")
    return [
        Case(kind, operation, activity, moment)
        for kind in KINDS
        for operation, activities in (CANARY_ACTIVITIES if kind == "canary" else ACTIVITIES).items()
        for activity in [
            *activities.split(),
            *["change_target"] * ((kind, operation) == ("proxied", "update")),
        ]
        for moment in moments
        if (kind == "async" or activity not in ONLY_ASYNC) and OUTAGES.get(fault, bool)(activity)
    ]


def batches():
    for fault in FAULTS:
        cases = [
            case for case in matrix(fault) if CHOSEN in (None, "all", case.operation, case.kind)
        ]
        if not WHOLE:
            cases = [case for case in cases if case.kind != "canary"]  # They need steady traffic.
            cases = random.Random(os.environ.get("CHAOS_SEED", "0") + fault).sample(cases, SAMPLE)
        for start in range(0, len(cases), BATCH):
            marks = [pytest.mark.alone] if fault == "temporal" else []
            marks += [pytest.mark.full] if fault not in ("kill", "terminate") else []
            yield pytest.param(
                fault, cases[start : start + BATCH], id=f"{fault}-{start}", marks=marks
            )


class Trial:
    def __init__(self, namespace, worker, cases):
        self.namespace, self.worker, self.cases = namespace, worker, cases
        self.client = worker.client

    def spec(self, case, version):
        fields = KINDS[case.kind] if case.kind != "proxied" or case.has_proxy(version) else {}
        if case.kind == "canary":
            env = {"VERSION": version, "STATUS": "500" if version == "broken" else "200"}
            return self.namespace.server(name=case.name, env=env, **fields)
        script = "exit 1" if version == "broken" else ""
        return self.namespace.spec(script, name=case.name, env={"VERSION": version}, **fields)

    async def each(self, act, cases=None):
        return await asyncio.gather(*map(act, self.cases if cases is None else cases))

    async def prepare(self, case):
        if case.operation != "create":
            await (await self.client.deploy(self.spec(case, "old"))).result()

    async def start(self, case):
        if case.operation == "repair":
            await self.namespace.kubectl("delete", f"service/{case.name}", "--ignore-not-found")
            return await start_repair(self.worker, self.namespace, case.name)
        if case.operation == "delete":
            return await self.client.delete(case.name, namespace=self.namespace.name)
        return await self.client.deploy(
            self.spec(case, "broken" if case.operation == "undo" else "new")
        )

    async def settled_reports(self):
        """A busy kubelet can call a pod unready for a second, just after it first was ready."""

        async def none_is_starting():
            reports = await self.client.list(namespace=self.namespace.name)
            return all(report.health != "starting" for report in reports)

        with suppress(TimeoutError):
            await eventually(none_is_starting, timeout=10)
        return {r.endpoint: r for r in await self.client.list(namespace=self.namespace.name)}

    async def evidence(self, reports):
        """What they report, and what their pods say, since the sandbox goes with the run."""
        lines = [report.model_dump_json() for report in reports]
        for report in reports:
            pods = await self.namespace.get(
                "pods", "-l", f"servesmith.dev/endpoint={report.endpoint}"
            )
            lines += [json.dumps(pod["status"]) for pod in pods["items"]]
        warnings = await self.namespace.get("events", "--field-selector", "type=Warning")
        lines += [f"{x['involvedObject']['name']}: {x['message']}" for x in warnings["items"]]
        return "\n".join(lines)

    async def assert_states(self, queues, expected):
        """`expected` is each endpoint's version, or None for one that is not there."""
        present = {case: version for case, version in expected.items() if version}
        objects = (
            await self.namespace.get(
                "deployments,services,pdb,configmaps,serviceaccounts,roles,rolebindings",
                "-l",
                "servesmith.dev/endpoint,!servesmith.dev/record",
            )
        )["items"]

        def kinds(case):
            yield from ("Deployment", "Service", "ConfigMap")
            if case.kind == "async":
                yield "PodDisruptionBudget"
            if case.has_proxy(present[case]):
                yield from ("Deployment", "ServiceAccount", "Role", "RoleBinding")

        assert {
            x["metadata"]["name"]
            for x in objects
            if x["kind"] == "Service" and "proxy" in x["spec"]["selector"].values()
        } == {case.name for case, version in present.items() if case.has_proxy(version)}
        assert sorted(
            (x["metadata"]["labels"]["servesmith.dev/endpoint"], x["kind"]) for x in objects
        ) == sorted((case.name, kind) for case in present for kind in kinds(case))
        pods = (await self.namespace.pods()).values()
        running = [
            (
                pod["metadata"]["labels"]["servesmith.dev/endpoint"],
                pod["spec"]["containers"][0]["env"][-1]["value"],
            )
            for pod in pods
            if pod["metadata"]["labels"]["servesmith.dev/track"] != "proxy"
        ]
        assert sorted(running) == sorted((case.name, version) for case, version in present.items())
        # The wait below must not hide an operation that ended before the startup probes passed.
        assert not [
            x for pod in pods for x in pod["status"]["containerStatuses"] if not x["started"]
        ]
        listed = await self.settled_reports()
        unready = [listed[case.name] for case in present if listed[case.name].health != "ready"]
        assert not unready, await self.evidence(unready)
        assert not [r for r in listed.values() if r.outcome in ("running", "interrupted")]
        owned = [listed[case.name].queue.name for case in present if case.kind == "async"]
        assert await queues_in(self.namespace, queues) == sorted(owned)


async def ending(operation):
    try:
        return await operation.result()
    except ServesmithError as error:
        return error.report


def version_after(case, report):
    if case.operation == "repair":
        return "old"
    if case.operation == "delete":
        return None if report.outcome == "succeeded" else "old"
    return "new" if report.outcome == "succeeded" else None if case.operation == "create" else "old"


async def has_met_the_outage(operation):
    report = await operation.report()
    return report.outcome != "running" or any(
        s.waiting_for in ("retry", "cluster") or "cannot be counted" in s.detail
        for s in report.steps
        if s.state == "running"
    )


@pytest.mark.timeout(600 if WHOLE else 200)
@pytest.mark.parametrize(("fault", "cases"), list(batches()))
async def test_it_ends_in_the_new_state_or_the_old(
    stack, namespace, cluster, queues, tmp_path, fault, cases
):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"points": {}}))
    temporal = await stack.temporal()
    async with AsyncExitStack() as running, AsyncExitStack() as calling:
        addresses = (
            cluster.connection.host,
            *(f"//{stack.env[v]}" for v in ("SANDBOX_REGISTRY", "REDIS_ADDRESS")),
        )
        relays = {
            name: await running.enter_async_context(Relay.to(urlsplit(address).port))
            for name, address in zip(OUTAGES, addresses, strict=True)
        }
        worker = await running.enter_async_context(
            stack.worker(
                command=(sys.executable, Path(__file__).parent / "pausing_worker.py", tmp_path),
                kubeconfig=stack.kubeconfig(server=f"https://127.0.0.1:{relays['cluster'].port}"),
                registry_mirrors={"*": f"localhost:{relays['registry'].port}"},
                env={"REDIS_ADDRESS": f"127.0.0.1:{relays['queue'].port}"},
            )
        )
        trial = Trial(namespace, worker, cases)
        await trial.each(trial.prepare)
        for case in cases:
            if case.kind == "canary":
                caller = await Caller.of(namespace, case.name)
                await calling.enter_async_context(caller.calling({}, times=1, pause=0.1))
        points = {case.name: [case.activity, case.moment] for case in cases}
        (tmp_path / "next").write_text(json.dumps({"points": points, "deaf": fault == "terminate"}))
        (tmp_path / "next").replace(plan)
        operations = dict(zip(cases, await trial.each(trial.start), strict=True))
        await eventually(
            lambda: all((tmp_path / case.name).exists() for case in cases), timeout=300
        )
        resume, expected = (tmp_path / "resume").touch, {}

        if fault == "kill":
            worker.process.kill()
            killed = datetime.now(UTC)
            await running.enter_async_context(stack.worker(task_queue=worker.task_queue))
        elif fault == "temporal":
            os.kill(stack.pid_of("temporal"), signal.SIGKILL)
            resume()
        elif fault == "cancel":
            await trial.each(lambda case: operations[case].cancel())
            stoppable = [case for case in cases if not case.is_past_cancelling]
            await trial.each(lambda case: ending(operations[case]), stoppable)
            resume()
        elif fault == "terminate":
            await trial.each(
                lambda case: temporal.get_workflow_handle(
                    f"endpoint/{namespace.name}/{case.name}"
                ).terminate()
            )

            async def follow_up(case):
                if case.kind == "canary" and case.moment == "before":
                    is_promoted = (case.operation, case.activity) == ("update", "apply_manifests")
                    expected[case] = "new" if is_promoted else "old"
                    return await (await start_repair(worker, namespace, case.name)).result()
                expected[case] = "next" if case.moment == "after" else None
                if expected[case]:
                    return await (await trial.client.deploy(trial.spec(case, "next"))).result()
                return await (
                    await trial.client.delete(case.name, namespace=namespace.name)
                ).result()

            await trial.each(follow_up)
            resume()
            worker.process.terminate()  # It ends only once the late activities have had their go.
            await worker.process.wait()
            await running.enter_async_context(stack.worker(task_queue=worker.task_queue))
        else:
            relays[fault].cut()
            resume()
            await trial.each(lambda case: eventually(lambda: has_met_the_outage(operations[case])))
            relays[fault].open = True

        reports = dict(
            zip(cases, await trial.each(lambda case: ending(operations[case])), strict=True)
        )
        for case, report in reports.items():
            if fault == "terminate":
                assert report.outcome == "interrupted"
            elif case.operation == "undo":
                code = "canary_failed" if case.kind == "canary" else "crash_loop"
                assert (report.outcome, report.error.code) == ("rolled_back", code), case
            elif fault == "cancel" and case.operation == "repair" and report.error:
                assert report.error.code == "cancelled", case
                await (await trial.start(case)).result()  # It has no undo: the next one goes on.
            elif fault == "cancel" and case.operation == "repair":
                assert case.activity in ("wait_for_readiness", "finalize"), case
            elif fault == "cancel" and case.activity not in PAST_CANCELLING:
                assert (report.error.code, report.warnings) == ("cancelled", []), case
            else:
                assert report.outcome == "succeeded", (case, report.error)
        expected = expected or {case: version_after(case, reports[case]) for case in cases}
        await calling.aclose()
        await trial.assert_states(queues, expected)
        if fault == "kill":
            await trial.each(
                lambda case: assert_resumed_in_time(temporal, reports[case], case, killed)
            )

        await trial.each(lambda case: delete(trial.client, namespace, case.name))
        assert (await namespace.ours(), await queues_in(namespace, queues)) == ({}, [])


async def delete(client, namespace, name):
    await (await client.delete(name, namespace=namespace.name)).result()


async def assert_resumed_in_time(temporal, report, case, killed):
    """By Temporal's own account of when the next attempt began."""
    events = (await temporal.get_workflow_handle(report.workflow_id).fetch_history()).events
    [began] = (
        event.event_time.ToDatetime(UTC)
        for event in events
        if (started := event.activity_task_started_event_attributes).attempt > 1
        and events[
            started.scheduled_event_id - 1
        ].activity_task_scheduled_event_attributes.activity_type.name
        == case.activity
    )
    print(f"{case.name} resumed after {(began - killed).total_seconds():.1f} s")
    assert began - killed < timedelta(seconds=30)
