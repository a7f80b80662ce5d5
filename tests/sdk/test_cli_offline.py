"""The commands that need no server, and what every command does with text and with failure."""

import json
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from rich.console import Console
from typer.testing import CliRunner

import servesmith
from servesmith import MisconfiguredError, read_settings
from servesmith.cli import app
from servesmith.cli.bodies import body_from
from servesmith.cli.commands import MODULE_OF, commands_in
from servesmith.cli.steps import step_table
from servesmith.core.errors import InvalidSpecError
from servesmith.core.names import OperationId
from servesmith.core.report import Report, Step
from servesmith.core.reporting import markdown

EVERY_FIELD = str(Path(__file__).parents[1] / "core/every_field.yaml")
HOSTILE = "[red]x[/] \x1b[2J ![a](http://a.test/b.png) <img src=x> `a` | b\n# c"


def run(*args, stdin=None, **env):
    return CliRunner().invoke(app, args, input=stdin, env=env, catch_exceptions=False)


def test_validate_prints_the_effective_specs_with_full_image_references():
    result = run("validate", "-", "-o", "json", stdin="name: a\nimage: busybox\n")
    [spec] = json.loads(result.stdout)
    assert (spec["image"], spec["replicas"], spec["port"]) == (
        "docker.io/library/busybox:latest",
        1,
        8080,
    )


def test_a_patch_of_the_forwarder_is_valid_without_the_operators_settings():
    patch = "pod_patch: {initContainers: [{name: forwarder, workingDir: /tmp}]}"
    assert run("validate", "-", stdin=f"name: a\ntype: async\nimage: b\n{patch}").exit_code == 0


def test_bad_input_exits_2_with_json_on_stdout_and_words_on_stderr():
    result = run("validate", "-", "-o", "json", stdin="name: a\nimag: b\n")
    error = json.loads(result.stdout)["error"]
    assert (result.exit_code, error["code"]) == (2, "invalid_spec")
    assert {"field": "imag", "file": "<stdin>", "line": 2}.items() <= error["evidence"]["faults"][
        1
    ].items()
    assert "<stdin>:2: imag: unknown field: did you mean image?" in result.stderr


@pytest.mark.parametrize(
    ("args", "env", "complaint"),
    [
        (["validate", "missing.yaml"], {}, "missing.yaml cannot be read: No such file"),
        (["render", "."], {}, "cannot be read: Is a directory"),
        (
            ["worker"],
            {"SERVESMITH_INSTALATION": "a", "TEMPORAL_ADDRESS": "127.0.0.1:1"},
            "did you mean installation?",
        ),
    ],
)
def test_a_bad_path_or_setting_exits_2(args, env, complaint):
    result = run(*args, **env)
    assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_validate_refuses_an_unsafe_pod():
    result = run("validate", "-", stdin="name: a\nimage: b\npod_patch: {hostPID: true}")
    assert (result.exit_code, "hostPID" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "runs",
    [
        "",
        "type: async",
        "auth: {api_keys: keys}",
        "import_path: json:loads",
    ],
)
@pytest.mark.parametrize(
    ("rail", "refusing", "allowing"),
    [
        ("allowed_namespaces", "[models]", "[default]"),
        ("allowed_registries", "[ghcr.io/acme]", "[docker.io/team]"),
        ("allowed_registries", "[]", "null"),
        ("allowed_service_accounts", "[models]", "[default]"),
        ("allowed_weights", "[s3://other]", "[s3://models]"),
        ("max_gpus", "1", "2"),
        ("max_replicas", "1", "2"),
        ("required_labels", "[owner]", "[team]"),
    ],
)
def test_validate_applies_a_guard_rail_that_is_the_only_setting(
    tmp_path, monkeypatch, runs, rail, refusing, allowing
):
    monkeypatch.chdir(tmp_path)
    spec = (
        "name: a\nimage: team/b\nreplicas: 2\nlabels: {team: c}\nresources: {gpus: 1}\n"
        f"weights: [{{source: s3://models/d}}]\n{runs}"
    )

    def validate(value):
        Path("settings.yaml").write_text(f"{rail}: {value}")
        return run("validate", "-", "--config", "settings.yaml", "-o", "json", stdin=spec)

    allowed, refused = validate(allowing), validate(refusing)
    assert allowed.exit_code == 0, allowed.stderr
    assert (refused.exit_code > 0, rail in refused.stderr) == (True, True)
    assert json.loads(refused.stdout)["error"]["code"] == "forbidden"


def test_render_quotes_whatever_another_parser_might_misread():
    result = run("render", "-", stdin="name: a\nimage: b\nargs: [y, 1e3, 0o17, on, 1.10]")
    assert all(f'- "{word}"' in result.stdout for word in ("y", "1e3", "0o17", "on", "1.10"))


def test_rendered_yaml_and_json_hold_the_same_objects():
    as_json = json.loads(run("render", EVERY_FIELD, "-o", "json").stdout)["items"]
    assert list(yaml.safe_load_all(run("render", EVERY_FIELD).stdout)) == as_json


def test_the_schema_describes_every_field():
    for flags in ((), ("--settings",)):
        schema = json.loads(run("schema", *flags).stdout)
        models = [schema, *schema["$defs"].values()]
        fields = [field for model in models for field in model.get("properties", {}).values()]
        assert all(field.get("description") for field in fields)


def hostile_report():
    report = Report.of(OperationId("default", "a", ""), "deploy")
    return report.updated(steps=[Step(name="validate", state="running", detail=HOSTILE)])


def test_a_pods_words_stay_text_in_the_terminal():
    console = Console(record=True, width=200, quiet=False)
    with console.capture() as shown:
        console.print(step_table(hostile_report()))
    assert r"[red]x[/] \x1b[2J" in shown.get()


def test_a_pods_words_stay_one_code_span_in_the_temporal_ui():
    line = markdown.details(hostile_report(), None).splitlines()[-1]
    assert line == f"- validate: `` {' '.join(HOSTILE.split())} ``"


def test_a_form_carries_its_file_whole(tmp_path):
    (audio := tmp_path / "clip.wav").write_bytes(bytes(range(256)))
    body = body_from(None, None, ["language=en", f"file=@{audio}"], None)
    assert body.content_type.startswith("multipart/form-data; boundary=")
    assert b'filename="clip.wav"' in body.content
    assert bytes(range(256)) in body.content


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (("{a: 1}", None, None), "not JSON"),
        (("{}", "a", None), "one body"),
        ((None, None, ["a"]), "KEY=VALUE"),
    ],
)
def test_an_unclear_body_is_refused(options, complaint):
    with pytest.raises(InvalidSpecError, match=complaint):
        body_from(*options, None)


def test_every_public_name_imports():
    assert all(getattr(servesmith, name).__name__ == name for name in servesmith.__all__)


def test_the_blocking_client_has_every_method_of_the_async_one():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(servesmith.BlockingClient) == public(servesmith.Client)
    assert public(servesmith.BlockingOperation) | {"id"} == public(servesmith.Operation)


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("servesmith", "pydantic temporalio"),
        ("servesmith.cli", "yaml servesmith.core.spec"),
        (
            ", ".join(f"servesmith.cli.{module}" for module in dict.fromkeys(MODULE_OF.values())),
            "temporalio aiohttp kubernetes boto3 rattler cryptography",
        ),
        ("servesmith.client", "aiohttp kubernetes boto3 google.auth"),
    ],
)
def test_heavy_libraries_load_only_when_used(module, spared):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(spared.split()).isdisjoint(loaded)


@pytest.mark.parametrize("content", ["", "# max_gpus: 8\n", "\ufeff---\n"])
def test_an_empty_settings_file_is_not_taken_for_the_defaults(tmp_path, content):
    (file := tmp_path / "settings.yaml").write_text(content)
    with pytest.raises(MisconfiguredError, match="is empty"):
        read_settings(file)


def test_yaml_spells_out_what_would_reorder_a_terminals_text():
    value = "safe\u202egnp.exe"
    spec = {"name": "web", "image": "busybox", "env": {"FILE": value}}
    printed = run("render", "-", stdin=json.dumps(spec)).stdout
    assert "\u202e" not in printed
    [deployment] = (each for each in yaml.safe_load_all(printed) if each["kind"] == "Deployment")
    assert {"name": "FILE", "value": value} in deployment["spec"]["template"]["spec"]["containers"][
        0
    ]["env"]


def test_a_json_number_with_an_exponent_is_a_number():
    spec = '{"name": "web", "image": "busybox", "resources": {"cpu": 5E-01}}'
    assert 'cpu: "500m"' in run("render", "-", stdin=spec).stdout


def test_under_an_ascii_locale_yaml_is_utf8_and_other_text_is_spelt_out():
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def output_of(command, spec):
        argv = [sys.executable, "-m", "servesmith", command, "-"]
        done = subprocess.run(argv, input=spec.encode(), env=env, capture_output=True, check=True)
        return done.stdout.decode()

    assert "value: Zürich" in output_of("render", "{name: a, image: b, env: {CITY: Zürich}}")
    code = "{name: a, command: [echo, Zürich], runtime_env: {working_dir: ''}}"
    assert "Z\\xfcrich" in output_of("validate", code)


def test_every_command_of_every_module_is_listed():
    names = (each.name for each in pkgutil.iter_modules(servesmith.cli.__path__))
    modules = [name for name in names if hasattr(import_module(f"servesmith.cli.{name}"), "app")]
    assert {name: module for module in modules for name in commands_in(module)} == MODULE_OF
