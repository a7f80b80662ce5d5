"""A pyproject.toml, read without running its build backend.

https://packaging.python.org/en/latest/specifications/pyproject-toml/
"""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from servesmith.backends.projects.declared import Declared, Place, place_at
from servesmith.core.models import Json, lookup

_OPTIONAL = "optional-dependencies"
_ONLY_FOR_UV = ("sources", "index", "workspace", "override-dependencies", "constraint-dependencies")


@dataclass(frozen=True)
class TomlFile:
    file: Path
    text: str
    data: Json
    declared: Declared

    @classmethod
    def read(cls, file: Path, declared: Declared, place: Place) -> Self | None:
        if (text := declared.text_of(file, place)) is None:
            return None
        try:
            return cls(file, text, tomllib.loads(text), declared)
        except tomllib.TOMLDecodeError as error:
            line = re.search(r"at line (\d+)", str(error))
            here = place_at(file, int(line[1]) if line else len(text.splitlines()))
            declared.refuse(here, f"not valid TOML: {error}")
        return None

    @cached_property
    def lines(self) -> list[str]:
        """Stripped, and with each comment line left empty."""
        stripped = (line.strip() for line in self.text.splitlines())
        return ["" if line.startswith("#") else line for line in stripped]

    def place(self, *needles: str) -> Place:
        """The first line with the first needle, or else the next. The parser keeps no lines."""
        found = (
            number
            for needle in needles
            for number, line in enumerate(self.lines, start=1)
            if needle in line
        )
        return place_at(self.file, next(found, 1))


class Pyproject(TomlFile):
    @classmethod
    def find(cls, folder: Path, declared: Declared, place: Place) -> Self | None:
        file = folder / "pyproject.toml"
        return cls.read(file, declared, place) if file.is_file() else None

    @property
    def name(self) -> str:
        return str(lookup(self.data, "project", "name") or "")

    @property
    def is_dynamic(self) -> bool:
        return "dependencies" in (lookup(self.data, "project", "dynamic") or ())

    @property
    def is_static(self) -> bool:
        """Whether its dependencies can be known without a build."""
        return bool(self.name and (not self.is_dynamic or self.requirements_files([])))

    def requires_python(self) -> str | None:
        if (versions := lookup(self.data, "project", "requires-python")) is None:
            return None
        try:
            return str(SpecifierSet(str(versions)))
        except InvalidSpecifier:
            self.declared.refuse(self.place("requires-python"), "write versions, such as >=3.11")
        return None

    def groups(self) -> dict[str, list[str]]:
        """The requirements of each extra, and under "" those that are always needed."""
        found: Json = {"": lookup(self.data, "project", "dependencies") or []}
        if isinstance(optional := lookup(self.data, "project", _OPTIONAL), dict):
            found |= {canonicalize_name(extra): texts for extra, texts in optional.items()}
        for extra, texts in found.items():
            if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
                message = 'must be a list of requirements, such as ["numpy>=2"]'
                self.declared.refuse(self.place(extra or "dependencies"), message)
                found[extra] = []
        return found

    def require_extras(self, extras: list[str], place: Place) -> None:
        groups = self.groups()
        for extra in extras:
            if canonicalize_name(extra) not in groups and not self._files(_OPTIONAL, extra):
                known = ", ".join(filter(None, groups)) or "none"
                self.declared.refuse(place, f"{self.name} has no extra {extra}: it has {known}")

    def requirements(self, extras: list[str], asked_at: Place) -> Iterator[tuple[str, Place]]:
        self.require_extras(extras, asked_at)
        groups = self.groups()
        for extra in ("", *map(canonicalize_name, extras)):
            yield from ((text, self.place_of(text)) for text in groups.get(extra, ()))

    def place_of(self, requirement: str) -> Place:
        return self.place(f'"{requirement}"', f"'{requirement}'", requirement[:20], "dependencies")

    def requirements_files(self, extras: list[str]) -> list[Path]:
        """Those that setuptools is told to take them from."""
        optional = (file for extra in extras for file in self._files(_OPTIONAL, extra))
        return [*self._files("dependencies"), *optional]

    def refuse_sources(self) -> None:
        """pip would ignore them, and might take a stranger's package of the same name."""
        if key := next((x for x in _ONLY_FOR_UV if lookup(self.data, "tool", "uv", x)), None):
            self.declared.refuse(
                self.place(f"tool.uv.{key}", key),
                f"tool.uv.{key} counts only through a lock file: run `uv lock`, and set "
                "runtime_env.pip to uv.lock",
            )

    def _files(self, *keys: str) -> list[Path]:
        names = lookup(self.data, "tool", "setuptools", "dynamic", *keys, "file") or []
        return [self.file.parent / str(x) for x in (names if isinstance(names, list) else [names])]
