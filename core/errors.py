"""Every way in which Servesmith fails: a stable code, the cause, and the remedy.

The same error is raised in a backend, crosses Temporal as a `Problem`, and is raised again by the
SDK. Only `UnavailableError` is worth retrying: outages pass, mistakes do not.
"""

from enum import StrEnum
from typing import ClassVar

from servesmith.core.models import Json
from servesmith.core.names import Endpoint
from servesmith.core.report import Problem, Report


class Code(StrEnum):
    INVALID_SPEC = "invalid_spec"
    INVALID_REQUEST = "invalid_request"
    MISCONFIGURED = "misconfigured"
    CREDENTIALS_MISSING = "credentials_missing"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    NOT_OWNED = "not_owned"
    RECORD_UNREADABLE = "record_unreadable"
    BUSY = "busy"
    STALE_REVISION = "stale_revision"
    NOT_ACCEPTING = "not_accepting"
    QUEUE_NOT_EMPTY = "queue_not_empty"
    TASK_FAILED = "task_failed"
    JOB_FAILED = "job_failed"
    STILL_TERMINATING = "still_terminating"
    NO_WORKER = "no_worker"
    UNAVAILABLE = "unavailable"
    REGISTRY_UNREACHABLE = "registry_unreachable"
    TEMPORAL_UNREACHABLE = "temporal_unreachable"
    IMAGE_NOT_FOUND = "image_not_found"
    IMAGE_DENIED = "image_denied"
    IMAGE_PULL_FAILED = "image_pull_failed"
    BUILD_FAILED = "build_failed"
    WEIGHTS_NOT_FOUND = "weights_not_found"
    WEIGHTS_DENIED = "weights_denied"
    WEIGHTS_FAILED = "weights_failed"
    MODEL_TOO_LARGE = "model_too_large"
    COMMAND_NOT_FOUND = "command_not_found"
    CRASH_LOOP = "crash_loop"
    OUT_OF_MEMORY = "out_of_memory"
    MISSING_SECRET = "missing_secret"
    MISSING_CONFIG_MAP = "missing_config_map"
    MISSING_CLAIM = "missing_claim"
    MISSING_SERVICE_ACCOUNT = "missing_service_account"
    QUOTA_EXCEEDED = "quota_exceeded"
    ADMISSION_REFUSED = "admission_refused"
    UNSCHEDULABLE = "unschedulable"
    PROBE_FAILED = "probe_failed"
    CHECK_FAILED = "check_failed"
    CANARY_FAILED = "canary_failed"
    RECONFIGURE_FAILED = "reconfigure_failed"
    ROUTE_REFUSED = "route_refused"
    SCALER_NOT_READY = "scaler_not_ready"
    ROLLOUT_FAILED = "rollout_failed"
    REQUEST_FAILED = "request_failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    SANDBOX_FAILED = "sandbox_failed"
    INTERNAL = "internal"


class ServesmithError(Exception):
    """The base of our errors. `report` is set when an operation had started."""

    codes: ClassVar[tuple[Code, ...]] = (Code.INTERNAL,)
    """The codes that a class stands for. The first is its default."""

    def __init__(
        self, message: str, *, hint: str = "", code: str | None = None, evidence: Json | None = None
    ) -> None:
        super().__init__(message)
        self.problem = Problem(
            code=str(code or self.codes[0]), message=message, hint=hint, evidence=evidence or {}
        )
        self.report: Report | None = None

    @property
    def code(self) -> str:
        return self.problem.code

    @property
    def message(self) -> str:
        return self.problem.message

    @property
    def hint(self) -> str:
        return self.problem.hint

    def add_evidence(self, **evidence: object) -> None:
        self.problem = self.problem.model_copy(
            update={"evidence": self.problem.evidence | evidence}
        )

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".rstrip()


class InvalidSpecError(ServesmithError):
    """The spec, or the request around it, is wrong."""

    codes = (Code.INVALID_SPEC, Code.INVALID_REQUEST)


class MisconfiguredError(ServesmithError):
    """One of the operator's settings is wrong or missing."""

    codes = (Code.MISCONFIGURED,)


class ForbiddenError(ServesmithError):
    """Credentials are absent, or do not allow the action."""

    codes = (Code.FORBIDDEN, Code.CREDENTIALS_MISSING)


class NotFoundError(ServesmithError):
    codes = (Code.NOT_FOUND,)


class NotOwnedError(ServesmithError):
    """Something with the name we need exists, and is not ours to change."""

    codes = (Code.NOT_OWNED,)


class BusyError(ServesmithError):
    """Another operation holds the endpoint or has changed it, or it takes no tasks at present."""

    codes = (Code.BUSY, Code.STALE_REVISION, Code.NOT_ACCEPTING)


class QueueNotEmptyError(ServesmithError):
    """Going on would destroy tasks or dead letters, or might."""

    codes = (Code.QUEUE_NOT_EMPTY,)


class NoWorkerError(ServesmithError):
    codes = (Code.NO_WORKER,)


class UnavailableError(ServesmithError):
    """A service is down or throttling. The same call may succeed later."""

    codes = (
        Code.UNAVAILABLE,
        Code.REGISTRY_UNREACHABLE,
        Code.TEMPORAL_UNREACHABLE,
        Code.STILL_TERMINATING,
    )


class ImageError(ServesmithError):
    codes = (Code.IMAGE_NOT_FOUND, Code.IMAGE_DENIED)


class BuildError(ServesmithError):
    """An image could not be built from the code and its requirements."""

    codes = (Code.BUILD_FAILED,)


class WeightsError(ServesmithError):
    """A model's files cannot be found, read or fetched, or cannot fit its GPUs."""

    codes = (
        Code.WEIGHTS_FAILED,
        Code.WEIGHTS_NOT_FOUND,
        Code.WEIGHTS_DENIED,
        Code.MODEL_TOO_LARGE,
    )


class RolloutError(ServesmithError):
    """The new pods did not come to serve. The code and the evidence say why."""

    codes = (
        Code.ROLLOUT_FAILED,
        Code.IMAGE_PULL_FAILED,
        Code.COMMAND_NOT_FOUND,
        Code.CRASH_LOOP,
        Code.OUT_OF_MEMORY,
        Code.MISSING_SECRET,
        Code.MISSING_CONFIG_MAP,
        Code.MISSING_CLAIM,
        Code.MISSING_SERVICE_ACCOUNT,
        Code.QUOTA_EXCEEDED,
        Code.ADMISSION_REFUSED,
        Code.UNSCHEDULABLE,
        Code.PROBE_FAILED,
        Code.CHECK_FAILED,
        Code.CANARY_FAILED,
        Code.RECONFIGURE_FAILED,
        Code.ROUTE_REFUSED,
        Code.SCALER_NOT_READY,
    )


class StoppedError(ServesmithError):
    """The operation was cancelled or terminated."""

    codes = (Code.CANCELLED, Code.INTERRUPTED)


class SandboxError(ServesmithError):
    """Its evidence is a program's last lines. A traceback shows them too, for the logs of CI."""

    codes = (Code.SANDBOX_FAILED,)

    def __init__(
        self, message: str, *, hint: str = "", code: str | None = None, evidence: Json | None = None
    ) -> None:
        super().__init__(message, hint=hint, code=code, evidence=evidence)
        for name, lines in self.problem.evidence.items():
            self.add_note(f"{name}: {lines}")


def error_from(problem: Problem, report: Report | None = None) -> ServesmithError:
    """The typed error for a problem. A code from a newer worker gets the base class."""
    public = (kind for kind in ServesmithError.__subclasses__() if kind.__module__ == __name__)
    kinds = (kind for kind in public if problem.code in kind.codes)
    error = next(kinds, ServesmithError)(problem.message)
    error.problem, error.report = problem, report
    return error


def no_such_endpoint(endpoint: Endpoint) -> NotFoundError:
    return NotFoundError(
        f"There is no endpoint {endpoint.name} in the namespace {endpoint.namespace}.",
        hint="`servesmith list` shows those that exist.",
    )
