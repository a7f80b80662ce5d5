"""Temporal behind TLS, with an API key and with client certificates."""

import asyncio

import pytest

from servesmith import Client, ServesmithError
from servesmith.backends.temporal import connect
from tests.secured_temporal import KEY, secured

CA = "TEMPORAL_TLS_SERVER_CA_CERT_PATH"
CERTIFICATE, ITS_KEY = "TEMPORAL_TLS_CLIENT_CERT_PATH", "TEMPORAL_TLS_CLIENT_KEY_PATH"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def variables(stack, folder):
    with secured(stack.env["TEMPORAL_ADDRESS"], folder) as found:
        yield found


@pytest.mark.parametrize("kind", ["key", pytest.param("mutual", marks=pytest.mark.full)])
async def test_a_deploy_succeeds_and_shows_its_cluster(stack, namespace, cluster, variables, kind):
    env = variables[kind] | ({"TEMPORAL_API_KEY": f"{KEY}\n"} if kind == "key" else {})
    async with stack.worker(env=env) as worker:
        env = env | {"SERVESMITH_TASK_QUEUE": worker.task_queue}
        deployed = await stack.cli("deploy", "-", stdin=namespace.spec(), env=env)
        deleted = await stack.cli("delete", "web", "--namespace", namespace.name, env=env)
    assert "is ready" in deployed.stdout
    assert all(f"the cluster is {cluster.connection.host}" in x.stderr for x in (deployed, deleted))


@pytest.mark.parametrize(
    ("kind", "changes", "said"),
    [
        ("key", {"TEMPORAL_API_KEY": "hunter2"}, "refused the API key"),
        ("key", {"TEMPORAL_API_KEY": None}, "needs an API key"),
        ("key", {CA: "other-ca.crt"}, "an authority that is not trusted"),
        ("key", {CA: None}, "an authority that is not trusted"),
        ("key", {"TEMPORAL_TLS_SERVER_NAME": "other.test"}, "a certificate for another name"),
        ("key", {CA: None, "TEMPORAL_API_KEY": None}, "needs TLS"),
        ("key", {"TEMPORAL_ADDRESS": "plain"}, "does not speak TLS"),
        ("mutual", {CERTIFICATE: None, ITS_KEY: None}, "needs a client certificate"),
        ("mutual", {CERTIFICATE: "other-admin.crt", ITS_KEY: "other-admin.key"}, "refused the cl"),
        ("mutual", {ITS_KEY: "other-admin.key"}, "the key is another's"),
        ("mutual", {CERTIFICATE: "haproxy.cfg"}, "not in PEM"),
    ],
)
async def test_each_wrong_credential_is_named(
    stack, variables, folder, monkeypatch, kind, changes, said
):
    monkeypatch.chdir(folder)
    for name, value in (variables[kind] | changes).items():
        if value:
            monkeypatch.setenv(name, stack.env[name] if value == "plain" else value)
    with pytest.raises(ServesmithError, match=said) as refused:
        await Client.connect()
    assert not any(text in str(refused.value) for text in ("hunter2", "tonic", "sandbox up"))


async def test_the_need_for_tls_is_named_at_whatever_moment_the_server_hangs_up(variables):
    address = variables["key"]["TEMPORAL_ADDRESS"]
    for _ in range(50):
        attempts = (connect(address) for _ in range(8))
        for error in await asyncio.gather(*attempts, return_exceptions=True):
            assert "needs TLS" in str(error)
