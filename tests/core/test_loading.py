"""Specs and settings as people write them."""

import copy
import json
import pickle
from pathlib import Path

import jsonschema
import pytest
import yaml
from pydantic import BaseModel

from servesmith import EndpointSpec, InvalidSpecError, MisconfiguredError, read_specs
from servesmith.core.loading import load_settings, load_specs, parse_spec

BASE = "name: embed\nimage: team/embed:1.4\n"
FULL = (Path(__file__).parent / "every_field.yaml").read_text()
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


def load(text):
    [spec] = load_specs(text.encode(), "spec.yaml")
    return spec


def refusal(content):
    with pytest.raises(InvalidSpecError) as refused:
        load_specs(content if isinstance(content, bytes) else content.encode(), "spec.yaml")
    return refused.value.message


@pytest.mark.parametrize(
    "text", ["1.10", "0755", "off", "12:30", "True", "1e3", "0x1F", "2024-01-02"]
)
def test_unquoted_text_stays_as_typed(text):
    spec = load(f"{BASE}env:\n  A: {text}\nargs:\n- {text}\npod_annotations:\n  {'a'}: {text}\n")
    assert spec.env["A"] == spec.args[0] == spec.pod_annotations["a"] == text


def test_unquoted_labels_and_keys_stay_as_typed():
    spec = load(BASE + "labels: {version: 1.10, on: no, 007: 0755}")
    assert spec.labels == {"version": "1.10", "on": "no", "007": "0755"}


def test_user_config_has_json_types_and_no_surprises():
    spec = load(
        BASE + "user_config: {a: 0.5, b: 3, c: true, d: null, e: no, f: '3', g: 0755, h: 1e-3}"
    )
    assert spec.user_config == {
        "a": 0.5,
        "b": 3,
        "c": True,
        "d": None,
        "e": "no",
        "f": "3",
        "g": "0755",
        "h": 0.001,
    }


def test_a_switch_may_be_spelt_yes_or_no():
    assert load(BASE + "resources: {spot: yes}").resources.spot is True


def test_a_section_with_every_line_commented_out_is_unset():
    assert load(BASE + "env:\n#  A: b\nresources:\n") == load(BASE)


def test_every_fault_is_reported_at_once_with_its_line_and_the_nearest_key():
    text = BASE + "replica: 2\nport: 80\nport: 81\nresources:\n  memory: 16GB\n  gpuType: a100\n"
    assert refusal(text).splitlines() == [
        "4 problems:",
        "  spec.yaml:3: replica: unknown field: did you mean replicas?",
        "  spec.yaml:5: port: is repeated from line 4: keep one",
        "  spec.yaml:7: resources.memory: '16GB' has no unit that Kubernetes knows: "
        "did you mean 16G or 16Gi?",
        "  spec.yaml:8: resources.gpuType: unknown field: did you mean gpu_type?",
    ]


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("llama-3.2-3b", "llama-3-2-3b"),
        ("Qwen/Qwen3-8B", "qwen-qwen3-8b"),
        ("7b-chat", "model-7b-chat"),
    ],
)
def test_an_illegal_name_is_refused_with_a_legal_one(name, suggestion):
    assert f"such as {suggestion!r}" in refusal(f"name: {name}\nimage: a")


@pytest.mark.parametrize(
    ("extra", "complaint"),
    [
        ("autoscaling: {max: 2, target: {cpu: 70}}", "3: autoscaling: a cpu target is a share"),
        ("resources: {cpu: 1}\nautoscaling: {min: 3, max: 2}", "min (3) is above max (2)"),
        ("replicas: 2\nautoscaling: {max: 3}", "replicas and autoscaling both set the count"),
        ("autoscaling: {max: 2, target: {metric: a}}", "metric and value go together"),
        ("queue: {backend: sqs}", "3: queue: a sync endpoint has no queue"),
        ("autoscaling: {max: 2, target: {backlog: 5}}", "a backlog target needs a queue"),
        ("autoscaling: {min: 0, max: 2, target: {cpu: 70}}", "or a backlog target can wake"),
        ("resources: {memory: 512m}", "did you mean 512Mi?"),
        ("resources: {memory: 1Gi, shm: 2Gi}", "shm (2Gi) counts against memory (1Gi)"),
        ("resources: {gpu_type: a100}", "add gpus: 1"),
        ("env: {A: }", "env.A: has no value"),
        ("env: {A: {secret: s, kye: k}}", "env.A.kye: unknown field: did you mean key?"),
        ("env: [A=b]", "env: must be a mapping of keys to values, not a list"),
        ("weights: {source: 's3://a/b'}", 'weights: must be a list, not a mapping: put "- "'),
        ("proxy: true", "proxy: is a section, not a switch: write its fields or {}"),
        ("command: serve --fast", "command: must be a list, such as [a, b], not text"),
        ("args: []", "Kubernetes ignores an empty list"),
        ("port: '8080'", "port: must be a whole number: write it with no quotes"),
        ("replicas: true", "replicas: must be a whole number, not true"),
        ("labels: {team: a b}", "labels.team: 'a b' is not a label's value"),
        ("labels: {servesmith.dev/endpoint: x}", "is set by Servesmith"),
        ("readiness: {path: healthz}", "start with '/'"),
        ("readiness: {path: /%2e%2E/secrets}", "no '..'"),
        ("volumes: [{mount_path: /a}]", "volumes[0]: give exactly one of claim"),
        ("volumes: [{mount_path: /dev/shm/, scratch: 1Gi}]", "set resources.shm instead"),
        ("user_config: {a: 1e999}", "user_config"),
        ("env:\n\tA: b", "4: not valid YAML"),
        ("env: {A: !Ref b}", "the tag !Ref is not supported"),
        ("env: {A: {{ b }} }", "a key must be text"),
        ("user_config: &a {b: *a}", "*a has no anchor that ends above it"),
        ("env: {A: '\x1b'}", "3: the control character U+001B"),
        ("---\n" + BASE, "4: name: the spec at line 1 has this name"),
    ],
)
def test_a_mistake_is_refused_by_name(extra, complaint):
    assert complaint in refusal(BASE + extra)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name:\xa0a\nimage: b\n", "no-break spaces"),
        (f"{BASE}resources:\n  memory:\xa08Gi\n", "no-break spaces"),
        (f"```yaml\n{BASE}```\n", "remove the ``` lines"),
        ('{\n// why\n"name": "a",\n"image": "b"}', "not valid"),
        ('{"name": "a",\n// why\n"image": "b"}', "spec.yaml:2: not valid JSON"),
    ],
)
def test_text_pasted_from_elsewhere_is_refused_with_the_cause(text, complaint):
    assert complaint in refusal(text)


def test_a_value_in_the_wrong_place_is_not_repeated():
    assert "hunter2" not in refusal(BASE + "token: hunter2\nenv: hunter2")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: f"---\n# nothing\n---\n{text}\n...\n---\n".encode(),
        lambda text: json.dumps(load(text).given(), indent="\t").encode(),
        lambda text: json.dumps([load(text).model_dump(mode="json")]).encode(),
    ],
)
def test_however_a_file_was_saved_the_spec_is_the_same(saved):
    assert load_specs(saved(FULL), "spec.yaml") == [load(FULL)]


def test_a_legacy_encoding_is_refused_at_its_line():
    assert refusal((BASE + "env: {A: café}").encode("cp1252")).startswith(
        "spec.yaml:3: this is not UTF-8"
    )


def test_anchors_and_merges_read_as_if_written_out():
    anchored = "labels: &l {a: 1.10, b: x}\npod_labels: {<<: *l, b: y}\nenv: *l"
    plain = "labels: {a: 1.10, b: x}\npod_labels: {a: 1.10, b: y}\nenv: {a: 1.10, b: x}"
    assert load(BASE + anchored) == load(BASE + plain)


def test_each_document_is_a_spec():
    specs = load_specs(b"name: a\nimage: a\n---\nname: b\nimage: b\n", "spec.yaml")
    assert [spec.image for spec in specs] == [
        "docker.io/library/a:latest",
        "docker.io/library/b:latest",
    ]


def alias_bomb():
    levels = (f"  l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]\n" for i in range(1, 12))
    return BASE + "user_config:\n  l0: &l0 boom\n" + "".join(levels)


def deep_through_aliases():
    return (
        BASE
        + "user_config:\n  l0: &l0 x\n"
        + "".join(f"  l{i}: &l{i} [*l{i - 1}]\n" for i in range(1, 40))
    )


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: "# nothing\n", "there is no spec here"),
        (lambda: "#" * (4 * 2**20 + 1), "limit of 4 MiB"),
        (lambda: BASE + "env: {A: " + "x" * 140_000 + "}", "limit is 128 KiB"),
        (lambda: BASE + "env: {A: " + "x" * 300_000 + "}", "limit of 128 KiB"),
        (lambda: BASE + "user_config: " + "[" * 100_000, "limit of 32 levels"),
        (lambda: "[" * 100_000 + "]" * 100_000, "limit of 32 levels"),
        (lambda: "name: a\n---\n" * 1001, "limit of 1000 endpoints"),
        (alias_bomb, "with its aliases expanded"),
        (deep_through_aliases, "limit of 32 levels"),
    ],
)
def test_past_a_limit_the_refusal_names_it(content, limit):
    assert limit in refusal(content())


def test_a_spec_is_equal_to_itself_however_it_travelled():
    class Holder(BaseModel):
        spec: EndpointSpec

    spec = load(FULL)
    copies = [
        EndpointSpec.model_validate(spec),
        EndpointSpec.model_validate(spec.model_dump()),
        EndpointSpec.model_validate_json(spec.model_dump_json()),
        Holder.model_validate_json(Holder(spec=spec).model_dump_json()).spec,
        parse_spec(json.loads(json.dumps(spec.given()))),
        copy.deepcopy(spec),
        pickle.loads(pickle.dumps(spec)),
    ]
    assert all(each == spec and hash(each) == hash(spec) for each in copies)
    assert spec != spec.model_copy(update={"port": 1})


def test_only_what_was_set_is_sent():
    given = EndpointSpec(name="a", image="b", resources={"cpu": 0.5}).given()
    assert given == {
        "name": "a",
        "image": "docker.io/library/b:latest",
        "resources": {"cpu": "500m"},
    }


def test_json_input_may_not_lose_a_trailing_zero():
    assert parse_spec({"name": "a", "image": "b", "env": {"N": 3}}).env == {"N": "3"}
    with pytest.raises(InvalidSpecError, match=r"env\.V: put this number in quotes"):
        parse_spec({"name": "a", "image": "b", "env": {"V": 1.10}})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    assert read_specs(path)


def test_the_schema_accepts_what_we_accept_and_flags_a_misspelling():
    validator = jsonschema.Draft202012Validator(EndpointSpec.model_json_schema())
    validator.check_schema(validator.schema)
    assert list(validator.iter_errors(yaml.safe_load(FULL))) == []
    assert not validator.is_valid(yaml.safe_load(BASE + "replica: 2"))


def test_variables_override_the_settings_file():
    content = b"task_queue: file\ninstallation: prod\nallowed_namespaces: [a]\n"
    environ = {
        "SERVESMITH_TASK_QUEUE": "1.10",
        "SERVESMITH_ALLOWED_NAMESPACES": "b, c",
        "SERVESMITH_REGISTRY_MIRRORS": '{"*": "localhost:5000"}',
        "SERVESMITH_INSTALLATION": "",
        "SERVESMITH_SANDBOX": "/anywhere",
    }
    assert load_settings(environ, content, "settings.yaml").given() == {
        "task_queue": "1.10",
        "installation": "prod",
        "allowed_namespaces": ["b", "c"],
        "registry_mirrors": {"*": "localhost:5000"},
    }


@pytest.mark.parametrize(
    ("environ", "content", "complaint"),
    [
        ({"SERVESMITH_TASKQUEUE": "a"}, "", "SERVESMITH_TASKQUEUE: taskqueue: unknown field: did"),
        ({"SERVESMITH_CLOUD_PROVIDER": "gpc"}, "", "must be 'aws', 'gcp', 'azure' or 'onprem'"),
        ({"SERVESMITH_GPU_TYPES": "{a: [}"}, "", "SERVESMITH_GPU_TYPES: not valid YAML"),
        (
            {"SERVESMITH_GPU_TYPES": "{a: {nodes: 1}}"},
            "",
            "SERVESMITH_GPU_TYPES: gpu_types.a.nodes",
        ),
        ({}, "\ninstalation: a", "settings.yaml:2: instalation: unknown field: did you mean inst"),
        ({}, "- a", "settings are lines of `name: value`"),
    ],
)
def test_a_wrong_setting_is_refused_where_it_was_set(environ, content, complaint):
    with pytest.raises(MisconfiguredError) as refused:
        load_settings(environ, content.encode(), "settings.yaml")
    assert complaint in refused.value.message
