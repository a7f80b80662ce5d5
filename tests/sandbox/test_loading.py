"""Images get into the sandbox, and pods run them under the names they had."""

import json
import socket
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from servesmith.core.errors import SandboxError
from servesmith.sandbox.plan import SandboxPlan
from servesmith.sandbox.state import State
from tests.sandbox.harness import cli, create, eventually, kubectl, output_of, run

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def elsewhere(sandbox, tmp_path_factory):
    """The port of another registry, which holds team/model:1. That image has a file /name."""
    directory = tmp_path_factory.mktemp("elsewhere")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": f"127.0.0.1:{port}"}}
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "name").write_text("model")
    with tarfile.open(directory / "layer.tar", "w") as layer:
        layer.add(directory / "name", "name")

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    programs = SandboxPlan.read(State(sandbox.directory).plan("host")).programs
    registry = next(program.argv[0] for program in programs if program.name == "registry")
    argv = [registry, "serve", directory / "config.json"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(accepts)
            base, image = f"{sandbox.status().registry}/busybox:1", f"localhost:{port}/team/model:1"
            run(sandbox, "crane", "append", "-b", base, "-f", directory / "layer.tar", "-t", image)
            yield port
        finally:
            server.kill()


def test_a_port_lent_to_the_node_serves_pulls_until_it_is_taken_back(sandbox, elsewhere):
    image = f"localhost:{elsewhere}/team/model:1"
    ask = sandbox.in_node(["sh", "-c", "cat /proc/net/tcp"])
    listener = f"0100007F:{elsewhere:04X} 00000000:0000 0A"
    with sandbox.exposed(elsewhere):
        assert listener in run(sandbox, *ask)
        assert output_of(sandbox, "lent", image, "cat", "/name") == "model"
    eventually(lambda: listener not in run(sandbox, *ask))


def test_an_image_is_copied_from_a_registry(sandbox, elsewhere):
    done = cli("load", f"localhost:{elsewhere}/team/model:1", "--dir", sandbox.directory)
    assert done.stdout == f"{sandbox.status().registry}/team/model:1\n"
    assert output_of(sandbox, "copied", done.stdout.strip(), "cat", "/name") == "model"


def test_an_image_named_by_digest_keeps_it(sandbox, elsewhere):
    digest = run(sandbox, "crane", "digest", f"localhost:{elsewhere}/team/model:1").strip()
    reference = sandbox.load(f"localhost:{elsewhere}/team/model@{digest}")
    assert reference == f"{sandbox.status().registry}/team/model@{digest}"
    assert run(sandbox, "crane", "digest", reference).strip() == digest


def test_a_saved_image_runs_under_its_public_name_by_tag_and_by_digest(
    sandbox, elsewhere, tmp_path
):
    saved, source = tmp_path / "saved.tar", f"localhost:{elsewhere}/team/model:1"
    run(sandbox, "crane", "mutate", source, "--label=a=b", "--tag=saved:2", f"--output={saved}")
    done = cli("load", saved, "-o", "json", "--dir", sandbox.directory)
    assert json.loads(done.stdout) == {"image": "docker.io/library/saved:2"}

    digest = run(sandbox, "crane", "digest", f"{sandbox.status().registry}/library/saved:2").strip()
    pinned = f"docker.io/library/saved@{digest}"
    assert output_of(sandbox, "by-digest", pinned, "cat", "/name") == "model"
    assert output_of(sandbox, "by-tag", "saved:2", "cat", "/name") == "model"


def test_a_layout_is_loaded_under_a_name_of_any_registry(sandbox, elsewhere, tmp_path):
    run(sandbox, "crane", "pull", "--format=oci", f"localhost:{elsewhere}/team/model:1", tmp_path)
    reference = sandbox.load(tmp_path, name="models.test/laid/out:3")
    assert reference == "models.test/laid/out:3"
    assert output_of(sandbox, "laid-out", reference, "cat", "/name") == "model"


def test_loads_of_one_image_that_start_together_all_succeed(sandbox, elsewhere, tmp_path):
    source = f"localhost:{elsewhere}/team/model:1"
    run(sandbox, "crane", "pull", "--format=oci", source, tmp_path)
    names = [f"models.test/together/{number}:1" for number in range(40) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda name: sandbox.load(tmp_path, name=name), names)) == names


def test_an_image_that_was_not_loaded_is_sought_in_the_sandbox_alone(sandbox):
    create(sandbox, "Pod", "absent", spec={"containers": [{"name": "a", "image": "absent:1"}]})
    why = "--output=jsonpath={.status.containerStatuses[0].state.waiting.message}"
    message = eventually(lambda: kubectl(sandbox, "get", "pod/absent", why))
    assert "not found" in message
    assert "registry-1.docker.io" not in (sandbox.status().logs / "containerd.log").read_text()


def test_an_unknown_tag_fails_with_the_registrys_words(sandbox, elsewhere):
    with pytest.raises(SandboxError, match="Could not load") as raised:
        sandbox.load(f"localhost:{elsewhere}/team/model:absent")
    assert "MANIFEST_UNKNOWN" in str(raised.value.problem.evidence)


def test_a_malformed_reference_is_bad_input(sandbox):
    done = cli("load", "Not An Image", "--dir", sandbox.directory)
    assert done.returncode == 2
    assert "'Not An Image' is not an image" in done.stderr
