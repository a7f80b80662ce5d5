"""Messages through one Redis stream. To send, receive or acknowledge is one round trip."""

import math
import time
from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis

from servesmith.backends.batches import Batches
from servesmith.backends.queues.interface import Channel, Delivery
from servesmith.backends.queues.redis import scripts as scripts
from servesmith.backends.redis_client import translated
from servesmith.core.errors import Code, InvalidSpecError, NotFoundError
from servesmith.core.queues.models import LEASE_SECONDS

TAGS_SUFFIX = ":servesmith-tags"
_SPENT_SUFFIX = ":servesmith-spent"
_FIELD = scripts.FIELD.encode()

_MOST_ACKNOWLEDGED = 64
_REST_SECONDS = 0.01
"""Between acknowledgements. No task waits for one, so they may as well go in larger batches."""
_RECLAIM_SECONDS = 0.5
"""How often a reader looks for leases that have run out, since Redis wakes nobody for them."""


class RedisStream(Channel):
    max_message_bytes = 1024 * 1024  # Redis takes more, but keeps it all in memory.

    def __init__(self, redis: Redis, name: str, dead_letter_name: str | None = None) -> None:
        self.name = name
        self.tags_key = name + TAGS_SUFFIX
        self.spent_key = name + _SPENT_SUFFIX
        self.keys = [name, self.tags_key, self.spent_key]
        self._script_keys = [*self.keys, dead_letter_name] if dead_letter_name else self.keys
        self._redis = redis
        self._acknowledge = redis.register_script(scripts.ACKNOWLEDGE)
        self._acknowledgements = Batches(self._acknowledge_all, _MOST_ACKNOWLEDGED, _REST_SECONDS)
        self._reclaim_at = 0.0

    async def send(self, body: bytes) -> None:
        if len(body) > self.max_message_bytes:
            raise InvalidSpecError(
                f"A message of {len(body):,} bytes is too large for the Redis stream {self.name}.",
                hint=f"Keep it within {self.max_message_bytes:,} bytes.",
                code=Code.INVALID_REQUEST,
            )
        with translated(f"add to the stream {self.name}"):
            added = await self._redis.xadd(self.name, {_FIELD: body}, nomkstream=True)
        if added is None:
            raise self.not_found()

    async def receive(self, most: int, wait: float) -> list[Delivery]:
        deadline = time.monotonic() + wait
        with translated(f"read the stream {self.name}"):
            if time.monotonic() >= self._reclaim_at and (due := await self._reclaim(most)):
                return due
            while True:
                block = min(deadline - time.monotonic(), _RECLAIM_SECONDS)
                deliveries = await self._read(most, block) or await self._reclaim(most)
                if deliveries or time.monotonic() >= deadline:
                    return deliveries

    async def renew(self, delivery: Delivery) -> None:
        with translated(f"renew a lease on the stream {self.name}"):
            await self.run(scripts.HOLD, delivery.message_id, delivery.count, scripts.LEASED, 0)

    async def acknowledge(self, delivery: Delivery) -> None:
        await self._acknowledgements.ask(delivery.message_id)

    async def give_back(self, delivery: Delivery, delay: float = 0) -> None:
        idle = max(0, scripts.LONGEST_DELAY_MS - round(delay * 1000))
        with translated(f"give an entry back to the stream {self.name}"):
            await self.run(scripts.HOLD, delivery.message_id, delivery.count, scripts.WAITING, idle)
        self._reclaim_at = min(self._reclaim_at, time.monotonic() + delay)

    async def run(self, script: str, *arguments: str | int) -> Any:
        return await self._redis.register_script(script)(self._script_keys, arguments)

    def not_found(self) -> NotFoundError:
        return NotFoundError(
            f"The Redis stream {self.name}, or its consumer group, does not exist.",
            hint="Deploy the endpoint again to make it.",
        )

    async def _acknowledge_all(self, ids: Sequence[str]) -> list[None]:
        with translated(f"acknowledge an entry of the stream {self.name}"):
            await self._acknowledge(self.keys, ids)
        return [None] * len(ids)

    async def _read(self, most: int, block: float) -> list[Delivery]:
        milliseconds = math.ceil(block * 1000) if block > 0 else None  # Zero would be for ever.
        streams: Any = await self._redis.xreadgroup(
            scripts.GROUP, scripts.LEASED, {self.name: ">"}, count=most, block=milliseconds
        )
        return [
            _delivery(entry_id, 1, fields.get(_FIELD, b""))
            for _, entries in streams
            for entry_id, fields in entries
        ]

    async def _reclaim(self, most: int) -> list[Delivery]:
        due = await self.run(scripts.RECLAIM, most, round(LEASE_SECONDS * 1000))
        if len(due) < most:
            self._reclaim_at = time.monotonic() + _RECLAIM_SECONDS
        return [_delivery(*entry) for entry in due]


def _delivery(entry_id: bytes, count: int, body: bytes) -> Delivery:
    return Delivery(body, entry_id.decode(), count, receipt=None)
