"""Where the machine's processor time goes, by program."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_ROLES = {"worker": "worker", "servesmith.workers.proxy": "agent", "/model/cfg": "model"}
"""By the last word of the command."""


@contextmanager
def charged_to(spent: Counter[str]) -> Iterator[None]:
    """Adds the milliseconds that each program takes meanwhile."""
    before = _so_far()
    yield
    spent.update(_so_far() - before)


def in_words(spent: Counter[str], units: int) -> str:
    shares = (f"{name} {round(total / units)}" for name, total in spent.most_common(7))
    return f"{round(spent.total() / units)}: {', '.join(shares)}"


def _so_far() -> Counter[str]:
    """The client is this process, and the programs that it has run to their end."""
    spent, here = Counter[str](), psutil.Process()
    for process in psutil.process_iter(["name", "cmdline", "cpu_times"]):
        name, words, times = (process.info[key] for key in ("name", "cmdline", "cpu_times"))
        if process == here:
            spent["client"] += round(1000 * sum(times[:4]))
        elif times:
            spent[_program(name, words)] += round(1000 * (times.user + times.system))
    return spent


def _program(name: str, words: list[str] | None) -> str:
    if not words:
        return "kernel"
    return _ROLES.get(words[-1], name)
