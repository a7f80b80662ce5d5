"""Many callers' requests in one round trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Batches(Generic[Request, Reply]):
    """One call is under way at a time. What is asked meanwhile goes together in the next.

    With `rest`, the next waits that many seconds for more. A lone caller never waits.
    """

    def __init__(
        self,
        call: Callable[[Sequence[Request]], Awaitable[Sequence[Reply]]],
        most: int,
        rest: float = 0,
    ) -> None:
        self._call = call
        self._most, self._rest = most, rest
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._sending: asyncio.Task[None] | None = None

    async def ask(self, request: Request) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())
        return await reply

    async def _send(self) -> None:
        while batch := self._waiting[: self._most]:
            del self._waiting[: self._most]
            try:
                results = await self._call([request for request, _ in batch])
            except Exception as error:
                for _, reply in batch:
                    if not reply.cancelled():
                        reply.set_exception(error)
            else:
                for (_, reply), result in zip(batch, results, strict=True):
                    if not reply.cancelled():
                        reply.set_result(result)
            if self._rest and 0 < len(self._waiting) < self._most:
                await asyncio.sleep(self._rest)
