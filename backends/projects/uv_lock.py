"""A uv.lock: whether it is up to date, and the exact packages that it gives.

`uv lock --check` would need the project's Python and its indexes on this machine. So what the lock
says it was made from is compared with pyproject.toml here.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote_plus

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from servesmith.backends.projects.declared import Editable, Place, place_at, shown
from servesmith.backends.projects.editables import source_root
from servesmith.backends.projects.lines import logical_lines
from servesmith.backends.projects.pyproject import Pyproject, TomlFile
from servesmith.backends.projects.requirements_files import Requirements
from servesmith.core.models import Json, lookup
from servesmith.core.policy.indexes import address_of

_FOLDERS = ("directory", "editable", "virtual")
_SOURCES = {*_FOLDERS, "git", "index", "path", "url"}


class UvLock(TomlFile):
    @classmethod
    def of(cls, project: Pyproject, place: Place) -> Self | None:
        """The one beside it, or that of the workspace that it is a member of."""
        folder = project.file.parent
        for file in (each / "uv.lock" for each in (folder, *folder.parents)):
            lock = cls.read(file, project.declared, place) if file.is_file() else None
            if lock and (file.parent == folder or folder in lock._local_packages()):
                return lock
        return None

    def declare(
        self, project: Pyproject, module: str, extras: list[str], into: Requirements, place: Place
    ) -> None:
        """What the project needs, and so does any member of its workspace that has `module`."""
        declared, packages = self.declared, self._local_packages()
        locked_as = lookup(packages.get(project.file.parent), "name") or ""
        if locked_as != canonicalize_name(project.name):
            declared.refuse(project.place("name"), self._stale(f"has no project {project.name}"))
        members = []
        for folder, package in packages.items():
            if (member := Pyproject.find(folder, declared, place)) and member.name:
                members.append(member)
                if not member.is_dynamic:
                    self._check(member, package)
        wanted = [x for x in members if x.file == project.file or _has_module(x, module)] or members
        if wanted:
            (project if project.name else wanted[0]).require_extras(extras, place)
        if declared.faults:
            return

        declared.options |= {"is_locked": True, "requires_python": self.data.get("requires-python")}
        for each in wanted:
            into.add_editable(each)
        numbers = {line: number for number, line in enumerate(self.lines, start=1)}
        for _, line in logical_lines(self._export(wanted, extras, place)):
            name = line.partition("==")[0].partition(" @")[0]
            here = place_at(self.file, numbers.get(f'name = "{name}"', 1))
            into.read_line(line, self.file.parent, here)
        self._add_indexes(project, place)

    def _export(self, projects: list[Pyproject], extras: list[str], place: Place) -> str:
        exported = subprocess.run(
            [
                *(find_uv_bin(), "export", "--frozen", "--format=requirements.txt", "--offline"),
                *("--no-default-groups", "--no-header", "--no-annotate", "--color=never"),
                *(f"--package={each.name}" for each in projects),
                *(f"--no-emit-package={each.name}" for each in projects),
                *(f"--extra={extra}" for extra in extras),
            ],
            cwd=self.file.parent,
            env={name: value for name, value in os.environ.items() if not name.startswith("UV_")},
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        if exported.returncode:
            message = f"uv cannot read {shown(self.file)}: {exported.stderr.strip()}"
            self.declared.refuse(place, message)
        return exported.stdout

    def _add_indexes(self, project: Pyproject, place: Place) -> None:
        """Only those that the project names. Any other was the default of whoever locked it.

        The operator's default takes that one's place, and the hashes show that it has the same.
        """
        declared = self.declared
        files = (project.file, *map(self.file.with_name, ("pyproject.toml", "uv.toml")))
        settings = [TomlFile.read(file, declared, place) for file in files if file.is_file()]
        wanted = {canonicalize_name(Requirement(text).name) for text in declared.requirements}
        used = (lookup(x, "source", "registry") for x in self._packages() if x["name"] in wanted)
        for registry in dict.fromkeys(filter(None, used)):
            if "://" not in registry:
                declared.found_wheels += sorted((self.file.parent / registry).glob("*.whl"))
                continue
            location = (url := address_of(registry)).partition("://")[2]
            if naming := next((each for each in settings if each and location in each.text), None):
                declared.indexes.setdefault(url, naming.place(location))
                declared.extend("extra_index_urls", url)

    def _check(self, project: Pyproject, package: Json) -> None:
        locked = lookup(package, "metadata", "requires-dist") or []
        accounted_for = [each for each in locked if each["name"] == package["name"]]
        for extra, text, requirement in _requirements(project):
            name = canonicalize_name(requirement.name)
            source = lookup(project.data, "tool", "uv", "sources", requirement.name)
            same_name = [each for each in locked if each["name"] == name]
            agreeing = [each for each in same_name if _agrees(each, requirement, extra, source)]
            accounted_for += agreeing or same_name
            if not agreeing and name != package["name"]:
                self.declared.refuse(project.place_of(text), self._stale(f"does not have {text}"))
        for name in sorted({each["name"] for each in locked if each not in accounted_for}):
            self.declared.refuse(project.place("dependencies"), self._stale(f"still has {name}"))

    def _stale(self, how: str) -> str:
        return f"{shown(self.file)} is out of date, as it {how}: run `uv lock`"

    def _packages(self) -> list[Json]:
        listed = self.data.get("package")
        return [each for each in listed if lookup(each, "name")] if isinstance(listed, list) else []

    def _local_packages(self) -> dict[Path, Json]:
        return {
            (self.file.parent / str(path)).resolve(): package
            for package in self._packages()
            for kind in _FOLDERS
            if (path := lookup(package, "source", kind))
        }


def _has_module(project: Pyproject, module: str) -> bool:
    root = source_root(Editable(project.file.parent, project.data))
    return bool(module) and any((root / name).exists() for name in (module, f"{module}.py"))


def _requirements(project: Pyproject) -> Iterator[tuple[str, str, Requirement]]:
    for extra, texts in project.groups().items():
        for text in texts:
            try:
                yield extra, text, Requirement(text)
            except InvalidRequirement:
                project.declared.refuse(project.place_of(text), f"{text!r} is not a requirement")


def _agrees(entry: Json, requirement: Requirement, extra: str, source: Any) -> bool:
    """Markers are not compared, as uv rewrites them."""
    marker, has_source = entry.get("marker", ""), bool(_SOURCES & entry.keys())
    revisions = (lookup(source, key) for key in ("rev", "tag", "branch"))
    # A path or a repository has whatever version it has, and the lock leaves the specifier out.
    is_any_version = has_source and "specifier" not in entry
    return (
        (f"extra == '{extra}'" in marker if extra else "extra ==" not in marker)
        and set(entry.get("extras", ())) == set(map(canonicalize_name, requirement.extras))
        and (is_any_version or SpecifierSet(entry.get("specifier", "")) == requirement.specifier)
        and (has_source or not isinstance(source, dict) or "marker" in source)
        and all(quote_plus(each) in entry.get("git", "") for each in revisions if each)
    )
