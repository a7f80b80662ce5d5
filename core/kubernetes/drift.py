"""How live objects differ from ours, and who owns which of their fields.

Field ownership is read from managedFields:
https://kubernetes.io/docs/reference/using-api/server-side-apply/#field-management
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from servesmith.core import names
from servesmith.core.kubernetes import kinds
from servesmith.core.models import Json

_TEMPLATES = (
    "template",
    "leaderWorkerTemplate.leaderTemplate",
    "leaderWorkerTemplate.workerTemplate",
)
_CONTAINER_LISTS = [
    [f"f:{step}" for step in f"spec.{template}.spec.{listing}".split(".")]
    for template in _TEMPLATES
    for listing in ("containers", "initContainers")
]
_SHARED_LISTS = ("containers", "initContainers", "volumes")
_INDIVISIBLE = ("selector", "nodeSelector")
"""An apply replaces these whole, so a key that was added to one is drift."""
_RELOADER = "STAKATER_"
"""Reloader restarts pods by setting such a variable. To remove it would restart them again."""
_BOOKKEEPING = {"managedFields", "resourceVersion", "generation", "annotations"}


def differences(live: Json, applied: Json) -> list[str]:
    """The fields that an apply would change, given what the server's dry run made of the object.

    Both sides have been through the server, so its defaults and respellings cancel out.
    """
    return [path.removeprefix(".") for path in _differing(_content(live), _content(applied), "")]


def resembles(live: Json, manifest: Json, min_replicas: int) -> bool:
    """True only if an apply would change nothing. False may be no more than a respelling."""
    asleep = min_replicas and is_asleep(live, manifest)
    return includes(live, manifest) and not asleep and not intruders(live)


def leaves_count_to_autoscaler(manifest: Json) -> bool:
    return kinds.is_workload(manifest) and "replicas" not in manifest["spec"]


def is_asleep(live: Json, manifest: Json) -> bool:
    """An autoscaler does not touch a Deployment that is at zero."""
    return leaves_count_to_autoscaler(manifest) and live["spec"]["replicas"] == 0


def obstacle(live: Json, manifest: Json) -> Json | None:
    """A merge patch of `spec` that clears away an edit with which no apply would be valid.

    An apply would set our port beside a renumbered one of the same name, and `Recreate` beside
    someone else's `rollingUpdate`.
    """
    if live["kind"] == kinds.SERVICE.name:
        ours, ports = manifest["spec"]["ports"], live["spec"].get("ports", [])
        # An apply itself removes a port that an earlier one set.
        known = {*map(_port_key, ours), *_our_spec(live).get("f:ports", ())}
        others = [port for port in ports if _port_key(port) not in known]
        clashing = {None, *(port["name"] for port in ours)}
        kept = [port for port in others if port.get("name") not in clashing]
        return {"ports": [*ours, *kept]} if kept != others else None
    wanted = manifest.get("spec", {}).get("strategy", {})
    if wanted.get("type") == "Recreate" and "rollingUpdate" in live["spec"]["strategy"]:
        foreign = "f:rollingUpdate" not in _our_spec(live).get("f:strategy", {})
        return {"strategy": wanted | {"rollingUpdate": None}} if foreign else None
    return None


def tampering(live: Json, manifest: Json) -> str:
    """Where others have made edits that a plain apply would not remove, in words."""
    if managers := intruders(live):
        return f"its containers, which {' and '.join(managers)} changed"
    return ", ".join(f"spec.{name}" for name in obstacle(live, manifest) or ())


def intruders(live: Json) -> list[str]:
    """The other managers that have fields in our containers."""
    entries = live["metadata"].get("managedFields", [])
    ours: Json = next(filter(_ours, entries), {})
    return [
        theirs["manager"]
        for theirs in entries
        if not _ours(theirs)
        and not all(
            _only_reloads(_fields(theirs, path)[container])
            for path, container in _shared_containers(ours, theirs)
        )
    ]


def we_own_replicas(deployment: Json) -> bool:
    return "f:replicas" in _our_spec(deployment)


def reclaimed_fields(live: Json) -> list[Json] | None:
    """managedFields in which all that is in our containers is ours. None if it already is.

    An apply leaves a `command` added by hand, and fails on a probe whose handler was swapped. Once
    they are ours, the next apply removes them in the same write, with no rollout in between.
    Containers that others injected, and everything outside containers, stay theirs.
    """
    if not intruders(live):
        return None
    entries: list[Json] = deepcopy(live["metadata"]["managedFields"])
    ours = next(filter(_ours, entries))
    for theirs in (entry for entry in entries if not _ours(entry)):
        for path, container in list(_shared_containers(ours, theirs)):
            _absorb(_fields(ours, path)[container], _fields(theirs, path).pop(container))
            if not _fields(theirs, path):  # An empty set would claim the list itself.
                del _fields(theirs, path[:-1])[path[-1]]
    return entries


def _shared_containers(ours: Json, theirs: Json) -> Iterator[tuple[list[str], str]]:
    for path in _CONTAINER_LISTS:
        shared = _fields(ours, path).keys() & _fields(theirs, path).keys()
        yield from ((path, container) for container in sorted(shared - {"."}))


def _only_reloads(container: Json) -> bool:
    variables = container.get("f:env", {}).keys() - {"."}
    return container.keys() == {"f:env"} and all(
        key.startswith(f'k:{{"name":"{_RELOADER}') for key in variables
    )


def includes(live: Any, wanted: Any, key: str = "") -> bool:
    """The server adds defaults, and others may add containers and volumes of their own."""
    if live == wanted or (live is None and wanted in ("", [])):
        return True
    if isinstance(live, dict) and isinstance(wanted, dict) and key not in _INDIVISIBLE:
        return all(includes(live.get(name), value, name) for name, value in wanted.items())
    if not (isinstance(live, list) and isinstance(wanted, list)):
        return False
    if key in _SHARED_LISTS:
        ours = {item.get("name") for item in wanted}
        live = [item for item in live if item.get("name") in ours]
    elif key == "env":
        live = [item for item in live if item in wanted or not item["name"].startswith(_RELOADER)]
    return len(live) == len(wanted) and all(map(includes, live, wanted))


def _differing(before: Any, after: Any, path: str) -> Iterator[str]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            yield from _differing(before.get(key), after.get(key), f"{path}.{key}")
    else:
        yield path


def _port_key(port: Json) -> str:
    return f'k:{{"port":{port["port"]},"protocol":"{port["protocol"]}"}}'


def _ours(entry: Json) -> bool:
    return bool(entry["manager"] == names.FIELD_MANAGER and entry["operation"] == "Apply")


def _our_spec(live: Json) -> Json:
    entries = live["metadata"].get("managedFields", [])
    return next((entry["fieldsV1"].get("f:spec", {}) for entry in entries if _ours(entry)), {})


def _fields(entry: Json, path: list[str]) -> Json:
    fields: Json = entry.get("fieldsV1", {})
    for step in path:
        fields = fields.get(step, {})
    return fields


def _absorb(into: Json, fields: Json) -> None:
    for key, inner in fields.items():
        _absorb(into.setdefault(key, {}), inner)


def _content(live: Json) -> Json:
    metadata = {key: value for key, value in live["metadata"].items() if key not in _BOOKKEEPING}
    annotations = live["metadata"].get("annotations", {})
    metadata["annotations"] = {k: v for k, v in annotations.items() if k != names.WRITER_ANNOTATION}
    return live | {"metadata": metadata, "status": None}
