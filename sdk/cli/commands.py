"""Which module has each command. Only that of the command that is run gets imported."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

_COMMANDS = {  # In the order of --help.
    "offline": "validate render schema",
    "serve": "serve",
    "plans": "plan build",
    "operations": "deploy rollback restart scale delete attach",
    "canaries": "promote abort",
    "queries": "status list get history",
    "top": "top",
    "cluster_access": "invoke port-forward logs",
    "tasks": "submit result cancel dead-letters redrive",
    "fleet": "reconcile hold release schedule",
    "worker": "worker doctor",
    "jobs": "job",
    "sandbox": "sandbox",
}
MODULE_OF = {name: module for module, names in _COMMANDS.items() for name in names.split()}


@cache
def commands_in(module: str) -> Mapping[str, Any]:
    parent = typer.Typer(rich_markup_mode=None)
    parent.add_typer(import_module(f"servesmith.cli.{module}").app)
    return typer.main.get_group(parent).commands


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return commands_in(MODULE_OF[name])[name]

    def __iter__(self) -> Iterator[str]:
        return iter(MODULE_OF)

    def __len__(self) -> int:
        return len(MODULE_OF)


class LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _Commands()  # type: ignore[assignment]
