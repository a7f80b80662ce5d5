"""The sandbox as its users see it.

Every command of the CLI asks whether one is running, so what only `up` needs is imported there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from servesmith.core.errors import SandboxError
from servesmith.sandbox import files
from servesmith.sandbox.plan import ProgramState
from servesmith.sandbox.state import Progress, SandboxRecord, State, default_directory
from servesmith.sandbox.status import SandboxStatus, status_of


def _quiet(_: str) -> None:
    pass


class Sandbox:
    """A handle on the sandbox in a directory. Its processes outlive the handle, until `down`."""

    def __init__(self, directory: Path | None = None) -> None:
        self._state = State(directory.resolve() if directory else default_directory())

    @property
    def directory(self) -> Path:
        return self._state.root

    def up(
        self, *, kube_context: str | None = None, worker: bool = True, progress: Progress = _quiet
    ) -> SandboxStatus:
        """Returns once everything works. With `kube_context` it starts no cluster of its own."""
        from servesmith.sandbox import lifecycle

        self._state.create()
        with self._state.exclusively(progress):
            lifecycle.up(self._state, kube_context, worker, progress)
            return self.status()

    def down(self, *, purge: bool = False, progress: Progress = _quiet) -> None:
        """Ends every process. The state is kept for the next `up`, unless it is purged."""
        from servesmith.sandbox import daemon

        if not self._state.exists():
            return
        with self._state.exclusively(progress):
            daemon.stop(self._state)
            if purge:
                from servesmith.sandbox import lifecycle

                lifecycle.purge(self._state)

    def running(self) -> bool:
        return self._state.running()

    def status(self) -> SandboxStatus:
        return status_of(self._state)

    def environment(self) -> dict[str, str]:
        """The variables that aim the CLI, a worker, kubectl and temporal at this sandbox."""
        return self._record().environment()

    def load(self, image: str | Path, *, name: str | None = None) -> str:
        """Copies in an image, a `docker save` file or an OCI layout. Returns its reference."""
        from servesmith.sandbox import loading

        record = self._record_with_node("Use that cluster's way, such as `kind load docker-image`.")
        source = str(image.absolute()) if isinstance(image, Path) else image
        crane, registry = record.tools / "crane", record.exports["SANDBOX_REGISTRY"]
        with files.locked(self._state.load_lock):
            return loading.load(crane, registry, source, name)

    def in_node(self, argv: Sequence[str]) -> list[str]:
        """The command that runs a program of the host, with its files, in the node's network."""
        from servesmith.sandbox.host import is_root

        self._record_with_node()
        pid = self._state.programs().get("node", ProgramState()).pid
        if not pid:
            raise SandboxError("The sandbox's node is restarting.", hint="Try again in a moment.")
        as_user = [] if is_root() else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={pid}", "--net", *as_user, "--", *argv]

    @contextmanager
    def exposed(self, port: int) -> Iterator[None]:
        """Meanwhile, a port of the host's loopback answers on the node's, for image pulls too."""
        from servesmith.sandbox.exposure import exposed

        self._record_with_node()
        with exposed(self._state, port):
            yield

    def _record(self) -> SandboxRecord:
        if not self.running():
            raise SandboxError(
                f"No sandbox is running in {self.directory}.", hint="Run: servesmith sandbox up"
            )
        return SandboxRecord.read(self._state.record)

    def _record_with_node(self, hint: str = "Start it without --kube-context.") -> SandboxRecord:
        record = self._record()
        if record.kube_context is not None:
            raise SandboxError(
                f"The sandbox uses the context {record.kube_context!r}, "
                "and has no node or registry of its own.",
                hint=hint,
            )
        return record
