"""What the sandbox makes of the machine that it finds."""

import socket
import subprocess
import sys
import traceback

import pytest

from servesmith.core.errors import MisconfiguredError, SandboxError
from servesmith.sandbox import Sandbox, commands, debian, host
from servesmith.sandbox.cache import Cache
from servesmith.sandbox.network import Ports
from servesmith.sandbox.state import State, cache_directory


def test_asking_whether_a_sandbox_runs_loads_nothing_heavy(tmp_path):
    script = (
        "import pathlib, sys; from servesmith.sandbox import Sandbox\n"
        "print(Sandbox(pathlib.Path(sys.argv[1])).running())\n"
        "print({'rattler', 'cryptography', 'psutil'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed == "False\nset()\n"


def test_directories_follow_our_variables_then_xdg(monkeypatch, tmp_path):
    for name in ("SERVESMITH_SANDBOX", "SERVESMITH_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert Sandbox().directory == tmp_path / "state/servesmith/sandbox"
    assert cache_directory() == tmp_path / ".cache/servesmith"
    monkeypatch.setenv("SERVESMITH_SANDBOX", "~/chosen")
    assert Sandbox().directory == tmp_path / "chosen"


def test_a_directory_with_other_things_in_it_is_neither_used_nor_purged(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(MisconfiguredError, match="not empty, and is no sandbox"):
        Sandbox(tmp_path).up()
    Sandbox(tmp_path).down(purge=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_pid_left_by_an_earlier_boot_is_not_signalled(tmp_path):
    state = State(tmp_path)
    state.create()
    state.run.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        state.supervisor_lock.write_text(str(bystander.pid))
        state.family_lock.touch()
        assert not Sandbox(tmp_path).running()
        Sandbox(tmp_path).down()
    assert bystander.returncode == 0


def test_a_stopped_sandbox_says_how_to_start_it(tmp_path):
    assert Sandbox(tmp_path).status().state == "stopped"
    with pytest.raises(SandboxError, match=r"No sandbox is running .* servesmith sandbox up"):
        Sandbox(tmp_path).environment()


def test_a_build_that_was_cut_short_is_begun_afresh_and_a_whole_one_is_kept(tmp_path):
    def cut_short(entry):
        (entry / "half").touch()
        raise KeyboardInterrupt

    cache = Cache(tmp_path, print)
    with pytest.raises(KeyboardInterrupt):
        cache.entry("tools", 1, cut_short)
    entry = cache.entry("tools", 1, lambda entry: (entry / "whole").touch(mode=0o700))
    assert [(path.name, path.stat().st_mode & 0o777) for path in entry.iterdir()] == [
        ("whole", 0o755)
    ]
    assert cache.entry("tools", 1, cut_short) == entry
    assert cache.entry("tools", 2, lambda _: None) != entry


def test_a_cache_that_cannot_be_written_names_its_variable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SandboxError, match="SERVESMITH_CACHE"):
        Cache(tmp_path / "file", print).entry("tools", 1, print)


def test_a_remembered_port_is_kept_unless_it_is_taken():
    free = Ports({})["free"]
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        ports = Ports({"ui": taken, "api": free})
        assert ports["ui"] != taken
        assert ports["api"] == free
    assert ports.moved() == {"ui": (taken, ports["ui"])}


@pytest.mark.parametrize(
    "table", ["ada:200000:65536", "# note\nbob:100000:65536\nada:9:10\n1000:200000:70000\n"]
)
def test_a_users_range_is_found_by_name_or_by_uid(table):
    assert host.first_subordinate_id({"uid": table, "gid": ""}, "uid", "ada", 1000) == 200000


def test_a_user_with_no_range_is_offered_one_that_nobody_has():
    tables = {"uid": "bob:100000:65536", "gid": "bob:300000:65536"}
    with pytest.raises(SandboxError, match="/etc/subuid gives ada no range") as raised:
        host.first_subordinate_id(tables, "uid", "ada", 1000)
    assert raised.value.hint == (
        "Run: sudo usermod --add-subuids 365536-431071 --add-subgids 365536-431071 ada"
    )


@pytest.mark.parametrize(
    ("sysctls", "remedy"),
    [
        ({"kernel.unprivileged_userns_clone": "0"}, "kernel.unprivileged_userns_clone=1"),
        ({"kernel.apparmor_restrict_unprivileged_userns": "1"}, "unprivileged_userns=0"),
        ({"user.max_user_namespaces": "96000"}, "--privileged"),
    ],
)
def test_the_remedy_names_what_forbids_namespaces(sysctls, remedy):
    assert remedy in host.namespace_remedy(sysctls)


def test_without_apt_the_missing_packages_are_named(tmp_path):
    for name in ("containerd", "containerd-shim-runc-v2", "registry"):
        (tmp_path / name).touch()
    (tmp_path / "busybox").symlink_to(sys.executable)  # It needs libraries, so it will not do.
    with pytest.raises(SandboxError, match="needs busybox-static, iptables, which"):
        debian.locate([str(tmp_path)])


def test_a_traceback_has_the_words_of_the_program_that_failed():
    with pytest.raises(SandboxError) as caught:
        commands.run("sh", "-c", "echo no space left >&2; exit 1", to="unpack it")
    shown = "".join(traceback.format_exception_only(caught.value))
    assert shown.endswith("Could not unpack it.\noutput: ['no space left']\n")
