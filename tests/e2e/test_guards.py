"""Guard rails hold on the worker, whoever starts the workflow and whatever the record says."""

import json

import pytest

from tests.e2e.stack import deploy_all, failure_of, start_repair
from tests.e2e.test_failing_fast import assert_failed_fast


async def test_guard_rails_refuse_deploys_scaling_rollbacks_and_repairs(
    stack, namespace, deploy, cluster
):
    ns = namespace.name
    rails = {"max_replicas": 0, "required_labels": ["team"], "allowed_namespaces": [ns]}
    async with stack.worker(**rails, allowed_registries=["docker.io/library"]) as worker:
        client = worker.client
        sidecar = {"initContainers": [{"name": "fetch", "image": "elsewhere.test/tool:1"}]}
        error = await failure_of(await client.deploy(namespace.model(pod_patch=sidecar)))
        assert all(rail in error.message for rail in ("max_replicas", "team", "elsewhere.test"))
        await assert_failed_fast(namespace, error.report, "forbidden", "validate")

        await deploy(namespace.spec(replicas=0))  # By a worker that has no such rails.
        await namespace.kubectl("delete", "service/web")
        [repair] = (await client.reconcile()).repairs
        assert (repair.error.code, (await namespace.get("services"))["items"]) == ("forbidden", [])

        await deploy_all(client, namespace.spec(replicas=0, labels={"team": "search"}))
        written = await namespace.written()
        for start in (client.scale("web", 1, namespace=ns), client.rollback("web", namespace=ns)):
            error = await failure_of(await start)
            assert (error.code, error.problem.step) == ("forbidden", "validate")
        assert await namespace.written() == written

        stored = await namespace.get("configmap/web.revision-2")
        revision = json.loads(stored["data"]["record.json"])
        revision["manifests"][0]["metadata"]["namespace"] = "default"
        await cluster.delete(stored)
        identity = {key: stored["metadata"][key] for key in ("name", "namespace", "labels")}
        data = {"record.json": json.dumps(revision)}
        await cluster.create(stored | {"metadata": identity, "data": data})
        error = await failure_of(await start_repair(worker, namespace, "web"))
        assert (error.code, "not its own" in error.message) == ("record_unreadable", True)


@pytest.mark.full
async def test_pod_defaults_fit_a_restricted_namespace_and_restart_nothing(stack, namespace):
    defaults = {
        "securityContext": {"runAsNonRoot": True, "runAsUser": 1000},
        "containers": [{"name": "model", "securityContext": {"capabilities": {"add": None}}}],
    }
    label = "pod-security.kubernetes.io/enforce=restricted"
    await stack.run("kubectl", "label", "namespace", namespace.name, label)
    async with stack.worker(pod_defaults=defaults) as worker:
        assert (await (await worker.client.deploy(namespace.server())).result()).health == "ready"
    async with stack.worker(pod_defaults=defaults | {"dnsPolicy": "Default"}) as worker:
        assert (await (await worker.client.deploy(namespace.server())).result()).change == "none"
        await (await worker.client.restart("web", namespace=namespace.name)).result()
    template = (await namespace.get("deployment/web"))["spec"]["template"]
    assert template["spec"]["dnsPolicy"] == "Default"


@pytest.mark.full
@pytest.mark.parametrize(
    ("defaults", "patch", "code"),
    [
        ({"securityContext": {"runAsUsr": 1000}}, {}, "misconfigured"),
        ({"hostNetwork": True}, {}, "misconfigured"),
        ({"dnsPolicy": "Default"}, {"dnsPolcy": "Default"}, "invalid_spec"),
    ],
)
async def test_a_mistake_in_a_pod_is_blamed_on_whoever_made_it(
    stack, namespace, defaults, patch, code
):
    async with stack.worker(pod_defaults=defaults) as worker:
        error = await failure_of(await worker.client.deploy(namespace.spec(pod_patch=patch)))
    assert (error.code, "pod_defaults" in error.hint) == (code, code == "misconfigured")
