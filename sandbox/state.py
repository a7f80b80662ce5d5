"""A sandbox's directory: where each thing is kept, and what `up` decided."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from pydantic import Field

from servesmith.core.errors import MisconfiguredError, SandboxError
from servesmith.sandbox import files
from servesmith.sandbox.plan import Document, Observed, Probe, ProgramState, Side

STATE_VARIABLE = "SERVESMITH_SANDBOX"
CACHE_VARIABLE = "SERVESMITH_CACHE"

Progress: TypeAlias = Callable[[str], object]


def default_directory() -> Path:
    return _chosen(STATE_VARIABLE, "XDG_STATE_HOME", ".local/state", "servesmith/sandbox")


def cache_directory() -> Path:
    return _chosen(CACHE_VARIABLE, "XDG_CACHE_HOME", ".cache", "servesmith")


def _chosen(variable: str, xdg_variable: str, xdg_default: str, name: str) -> Path:
    base = Path(os.environ.get(xdg_variable) or f"~/{xdg_default}")
    chosen = Path(os.environ.get(variable) or base / name)
    with suppress(RuntimeError):  # A container's user may have no home, and needs no sandbox.
        chosen = chosen.expanduser()
    return chosen.resolve()


class SandboxRecord(Document):
    """What the last `up` decided. The ports are tried again by the next."""

    kube_context: str | None = None
    tools: Path = Path()
    """The directory with kubectl, temporal, crane and helm."""
    ports: dict[str, int] = Field(default_factory=dict)
    pod_addresses: dict[str, str] = Field(default_factory=dict)
    probes: dict[str, Probe] = Field(default_factory=dict)
    exports: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, str] = Field(default_factory=dict)
    """The worker's settings that were in the environment of `up`."""

    def environment(self) -> dict[str, str]:
        rest = [entry for entry in os.get_exec_path() if entry != str(self.tools)]
        return {**self.exports, **self.settings, "PATH": os.pathsep.join([str(self.tools), *rest])}


@dataclass(frozen=True)
class State:
    root: Path

    @property
    def record(self) -> Path:
        return self.root / "sandbox.json"

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def node(self) -> Path:
        """What the node sees of this directory. Part of it belongs to the node's own ids."""
        return self.root / "node"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def run(self) -> Path:
        """What is true only until `down`. Each start empties it."""
        return self.root / "run"

    @property
    def command_lock(self) -> Path:
        """Held by whichever command is changing the sandbox. It also marks the directory."""
        return self.root / "sandbox.lock"

    @property
    def supervisor_lock(self) -> Path:
        """Held by the host's supervisor, whose pid it contains."""
        return self.run / "supervisor.lock"

    @property
    def family_lock(self) -> Path:
        """Held by the supervisor and by every program that it started."""
        return self.run / "family.lock"

    @property
    def load_lock(self) -> Path:
        """Held while an image is loaded. The registry may refuse one of two pushes of a layer."""
        return self.run / "load.lock"

    @property
    def proven(self) -> Path:
        """Exists once every part has been seen to work."""
        return self.run / "proven"

    def plan(self, side: Side) -> Path:
        return self.run / f"{side}-plan.json"

    def observed(self, side: Side) -> Path:
        return self.run / f"{side}-observed.json"

    def log(self, program: str) -> Path:
        return self.logs / f"{program}.log"

    def exists(self) -> bool:
        try:
            return self.command_lock.exists()
        except OSError as error:
            message = f"Cannot look into {self.root}: {error.strerror}."
            raise SandboxError(message, hint="Run this as the user who started it.") from error

    def running(self) -> bool:
        return files.is_locked(self.supervisor_lock)

    def programs(self) -> dict[str, ProgramState]:
        host, node = Observed.read(self.observed("host")), Observed.read(self.observed("node"))
        node_runs = host.programs.get("node", ProgramState()).pid
        return host.programs | {
            name: program if node_runs else ProgramState()
            for name, program in node.programs.items()
        }

    def create(self) -> None:
        """Refuses a directory with other things in it, since `down --purge` would remove them."""
        hint = f"Name a new or empty directory with --dir or {STATE_VARIABLE}."
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if any(self.root.iterdir()) and not self.command_lock.exists():
                raise MisconfiguredError(f"{self.root} is not empty, and is no sandbox.", hint=hint)
            self.root.chmod(0o700)
            self.command_lock.touch()
        except OSError as error:
            message = f"Cannot keep a sandbox in {self.root}: {error.strerror}."
            raise MisconfiguredError(message, hint=hint) from error

    @contextmanager
    def exclusively(self, progress: Progress) -> Iterator[None]:
        waiting = "Waiting for another command to finish with this sandbox"
        try:
            with files.locked(self.command_lock, lambda: progress(waiting)):
                yield
        except OSError as error:
            raise SandboxError(
                f"Cannot change the sandbox in {self.root}: {error}.",
                hint="Check that the directory is this user's, and that its disk has room.",
            ) from error
