"""Commands that need no server. They run the worker's own code, with local settings."""

import shlex
import sys
from typing import Annotated

import typer

from servesmith.cli.common import Config, SpecFile
from servesmith.cli.output import Format, FormatOption, failures_reported, say, show, show_json
from servesmith.cli.spec_options import (
    Assignments,
    NewImage,
    NewNamespace,
    OverlayFiles,
    read_given,
    with_image,
)
from servesmith.cli.yaml_output import show_yaml
from servesmith.core.builds import required_module
from servesmith.core.errors import InvalidSpecError
from servesmith.core.loading.faults import refusal
from servesmith.core.models import Json
from servesmith.core.names import Endpoint
from servesmith.core.policy import guards, indexes
from servesmith.core.queues.provisioning import queue_for, with_backend
from servesmith.core.rollout.changes import DeployIntent, preview
from servesmith.core.settings import Settings
from servesmith.core.spec import EndpointSpec
from servesmith.core.spec.application import ApplicationSpec
from servesmith.core.values.images import is_digest
from servesmith.files import read_settings

_QUEUE_SETTINGS = (
    "aws_region",
    "gcp_project_id",
    "servicebus_namespace",
    "redis_url",
    "results_url",
)

_SOME_FORWARDER = "forwarder-image.invalid/servesmith"
"""Stands for the operator's setting, which most people do not have.

allowed_registries always lets that image through, so it must be one that no spec runs.
"""

app = typer.Typer()


@app.command()
def validate(
    file: SpecFile,
    overlay: OverlayFiles = None,
    assignments: Assignments = None,
    namespace: NewNamespace = None,
    image: NewImage = None,
    config: Config = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Check specs, with no server."""
    with failures_reported(output):
        _, specs = read_given(file, overlay, assignments, namespace, image)
        specs, settings = [with_image(spec, image) for spec in specs], read_settings(config)
        for spec in specs:
            _check(spec, settings)
            _check_project(spec, settings)
    if output is Format.JSON:
        show_json([spec.effective() for spec in specs])
        return
    for spec in specs:
        show(f"{spec.namespace}/{spec.name} is valid: {spec.effective().type}, {_what_runs(spec)}")


@app.command()
def render(
    file: SpecFile,
    overlay: OverlayFiles = None,
    assignments: Assignments = None,
    namespace: NewNamespace = None,
    image: NewImage = None,
    config: Config = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Print the Kubernetes objects, with no server. Python code needs its built --image."""
    with failures_reported(output):
        _, specs = read_given(file, overlay, assignments, namespace, image)
        specs, settings = [with_image(spec, image) for spec in specs], read_settings(config)
        for spec in specs:
            _require_built(spec)
        manifests = [manifest for spec in specs for manifest in _manifests(spec, settings)]
    if any(spec.all_weights for spec in specs):
        say("warning: Only a deploy pins weights, so these objects would fetch none.", "yellow")
    if output is Format.JSON:
        show_json({"apiVersion": "v1", "kind": "List", "items": manifests})
    else:
        show_yaml(*manifests)


@app.command()
def schema(
    settings: Annotated[bool, typer.Option("--settings", help="Of the worker's settings.")] = False,
    application: Annotated[bool, typer.Option("--application", help="Of an application.")] = False,
    output: Annotated[Format, typer.Option("--output", "-o", hidden=True)] = Format.JSON,
) -> None:
    """Print the JSON Schema of a spec, for editors."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    model = Settings if settings else ApplicationSpec if application else EndpointSpec
    described = model.model_json_schema()
    if model is ApplicationSpec:  # A template or an override may leave anything out.
        for part in described["$defs"].values():
            part.pop("required", None)
        template = {"type": "string", "description": "The template that the endpoint starts from."}
        described["$defs"]["EndpointSpec"]["properties"]["template"] = template
    show_json(dialect | described)


def _manifests(spec: EndpointSpec, settings: Settings) -> list[Json]:
    guards.require_allowed_namespace(spec.namespace, settings)
    endpoint = Endpoint(settings.installation, spec.namespace, spec.name)
    spec = with_backend(spec, settings)
    if spec.all_weights and not settings.forwarder_image:
        settings = settings.model_copy(update={"forwarder_image": _SOME_FORWARDER})
    queue = queue_for(endpoint, spec, settings)
    manifests = preview(DeployIntent(endpoint=endpoint, spec=spec, queue=queue), None, settings)
    guards.require_allowed(endpoint, manifests, settings)
    guards.require_allowed_weights(spec, settings)
    return manifests


def _check(spec: EndpointSpec, settings: Settings) -> None:
    """Most people have none of the operator's settings, and a spec is not wrong for that."""
    given = settings.model_fields_set
    if "routing" not in given:
        spec = spec.model_copy(update={"expose": False})
    if "cloud_provider" not in given:  # The pod still gets its forwarder, which it may patch.
        stand_ins = dict.fromkeys(_QUEUE_SETTINGS, "unknown")
        stand_ins["forwarder_image"] = settings.forwarder_image or _SOME_FORWARDER
        settings = settings.model_copy(update=stand_ins)
    _manifests(spec, settings)


def _check_project(spec: EndpointSpec, settings: Settings) -> None:
    """Its dependencies and its code, as far as that needs no network."""
    if not (env := spec.runtime_env) or env.prebuilt:
        return
    from servesmith.backends.projects.project import Project

    project = Project.read(spec)
    for note in (*project.declared.notes, *project.selection.secrets_told()):
        say(f"warning: {note}", "yellow")
    if "allowed_indexes" in settings.model_fields_set:
        project.require_allowed(indexes.allowed_by(settings))
    is_uploaded = project.has_module or is_digest(env.working_dir or "")
    may_be_there = is_uploaded or env.pip or spec.image or settings.default_images
    if (module := required_module(spec)) and not (
        may_be_there or module in sys.stdlib_module_names
    ):
        fault = project.fault(f"there is no module {module} to upload", "import_path")
        hint = "Check its spelling, or set runtime_env.working_dir to the folder that has it."
        raise refusal(InvalidSpecError, [fault], hint)


def _require_built(spec: EndpointSpec) -> None:
    if spec.runtime_env and not spec.runtime_env.prebuilt:
        raise InvalidSpecError(
            f"{spec.name} is Python code, so its objects name an image that has yet to be built.",
            hint='Add --image "$(servesmith build FILE)".',
        )


def _what_runs(spec: EndpointSpec) -> str | None:
    if spec.llm:
        return f"{spec.llm.model} on {spec.llm.engine}"
    return spec.import_path or (shlex.join(spec.command or ()) if spec.is_code else spec.image)
