"""Sending the lines that a ledger lacks, a bounded number at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

from servesmith.backends.jobs.inputs import Input
from servesmith.backends.jobs.ledger import Ledger
from servesmith.core.errors import Code, ServesmithError
from servesmith.core.jobs import lines
from servesmith.core.jobs.models import LineError
from servesmith.core.tasks.attempts import AttemptOutcome

Send: TypeAlias = Callable[[int, bytes], Awaitable[AttemptOutcome]]
"""Takes a line's number and content, and gives how its last attempt ended."""

HOPELESS_AFTER = 50
"""A job stops once so many lines from its first on have failed, and none has succeeded."""


async def run_lines(source: Input, ledger: Ledger, send: Send, concurrency: int) -> None:
    """When it is cancelled, or fails for another reason than the store, what is done is saved."""
    waiting: asyncio.Queue[tuple[int, bytes] | None] = asyncio.Queue(max(concurrency, 256))

    async def feed() -> None:
        async for item in _undone(source, ledger):
            await waiting.put(item)
        for _ in range(concurrency):
            await waiting.put(None)

    async def work() -> None:
        while item := await waiting.get():
            index, (number, content) = item[0], lines.parsed(item[1])
            if not ledger.has_room_for(index):
                await ledger.room_for(index)
            if fault := lines.fault_in(content):
                line = lines.error_line(number, Code.INVALID_REQUEST, fault)
            else:
                line = lines.output_line(number, await send(number, content))
            ledger.record(index, line)
            if ledger.in_order >= HOPELESS_AFTER:
                require_hope(ledger)

    saving = asyncio.create_task(ledger.keep_saving())
    working = [
        asyncio.create_task(each) for each in (feed(), *(work() for _ in range(concurrency)))
    ]
    finished = asyncio.gather(*working)
    try:
        either: list[asyncio.Future[Any]] = [saving, finished]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        await (saving if saving.done() else finished)
    finally:
        for task in working:
            task.cancel()
        await asyncio.gather(finished, *working, return_exceptions=True)
        ledger.stop_saving()
        with suppress(ServesmithError):
            await asyncio.shield(saving)
    await saving


async def fill_in_the_rest(source: Input, ledger: Ledger, reason: str) -> None:
    async for index, record in _undone(source, ledger):
        await ledger.fill_in(
            index, lines.error_line(lines.parsed(record)[0], Code.CANCELLED, reason)
        )
    await ledger.save(to_the_end=True)


def require_hope(ledger: Ledger) -> None:
    if ledger.in_order and ledger.failed == ledger.done:
        first = ledger.first_error()
        raise ServesmithError(
            f"Every line has failed so far. Line {first.line}: {first.message}",
            hint=_remedy(first),
            code=Code.JOB_FAILED,
        )


def _remedy(error: LineError) -> str:
    if error.code == Code.INVALID_REQUEST:
        return "The input must have one JSON value on each line. `jq -c '.[]'` converts an array."
    if error.status in (404, 405):
        return (
            "The model takes no POST at that path. Name the right one with --path, or for an async "
            "endpoint in queue.request_path. The default is /predict."
        )
    return "Each line is posted as it is. Try one with `servesmith invoke --path`, or `submit`."


async def _undone(source: Input, ledger: Ledger) -> AsyncIterator[tuple[int, bytes]]:
    async for chunk in source.chunks(ledger.in_order):
        for item in chunk:
            if not ledger.has(item[0]):
                yield item
