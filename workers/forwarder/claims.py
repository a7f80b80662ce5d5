"""Taking a task in its record, showing that its holder is alive, and writing how it ended."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from servesmith.backends.results import ABSENT, ResultStore, StoredValue
from servesmith.backends.tasks.leases import RENEW_SECONDS
from servesmith.core.errors import ServesmithError
from servesmith.core.queues.models import LEASE_SECONDS, ForwarderConfig
from servesmith.core.tasks.attempts import AttemptOutcome
from servesmith.core.tasks.messages import Malformed, TaskRequest
from servesmith.core.tasks.records import Rules, TaskClaim, TaskRecord, renewed

ALIVE_SECONDS = 3 * RENEW_SECONDS
"""Less than a lease, so that a dead pod's claim has run out when its message comes again."""


class Claimant:
    """One try at claiming one task. Each of its writes can be repeated."""

    def __init__(
        self,
        config: ForwarderConfig,
        store: ResultStore,
        message: TaskRequest | Malformed,
        message_id: str,
        *,
        shared: bool,
        canary: bool = False,
    ) -> None:
        self._rules = Rules(config.max_attempts, config.result_ttl)
        self._longest_attempt = timedelta(seconds=config.task_timeout + LEASE_SECONDS)
        self._store = store
        self._message = message
        self._message_id = message_id
        self._shared, self._canary = shared, canary
        self._token = secrets.token_hex(8)
        self._entry = ABSENT

    async def claim(self) -> TaskRecord:
        message, now = self._message, datetime.now(UTC)
        claim = TaskClaim(
            message_id=self._message_id,
            token=self._token,
            until=now + self._longest_attempt,
            alive_until=now + timedelta(seconds=ALIVE_SECONDS),
            shared=self._shared or None,
            canary=self._canary or None,
        )
        if isinstance(message, Malformed):
            self._entry = await self._store.update(
                message.id,
                lambda record: self._rules.refused(
                    record or TaskRecord(), claim, message.reason, now
                ),
            )
            return _record(self._entry)
        # Most often the record is just as `submit` left it, or another producer has left none.
        submitted = TaskRecord(submitted_at=message.envelope.submitted_at)
        self._entry = await self._store.update(
            message.id,
            lambda record: self._rules.claimed(record or submitted, claim, now),
            likely=self._store.presume(submitted) if submitted.submitted_at else ABSENT,
        )
        return _record(self._entry)

    def holds(self, record: TaskRecord) -> bool:
        return record.state == "pending" and record.is_claimed_by(self._token)

    async def renewing(self, attempt: Callable[[], Awaitable[AttemptOutcome]]) -> AttemptOutcome:
        """Renews the claim for as long as the attempt takes. A short one costs only a timer."""
        renewals: asyncio.Handle | asyncio.Task[None]

        def begin_renewing() -> None:
            nonlocal renewals
            renewals = asyncio.create_task(self._renew())

        renewals = asyncio.get_running_loop().call_later(RENEW_SECONDS, begin_renewing)
        try:
            return await attempt()
        finally:
            renewals.cancel()

    async def settle(self, outcome: AttemptOutcome) -> TaskRecord:
        held, now = _record(self._entry), datetime.now(UTC)
        entry = await self._store.update(
            self._message.id,
            lambda record: self._rules.settled(record or held, held.claim, outcome, now),
            answer=outcome.answer.content if outcome.answer else b"",
            likely=self._entry,
        )
        return _record(entry)

    async def _renew(self) -> None:
        while True:
            until = datetime.now(UTC) + timedelta(seconds=ALIVE_SECONDS)
            with suppress(ServesmithError):  # While the store is down, nobody else can claim it.
                change = partial(renewed, token=self._token, until=until)
                entry = await self._store.update(self._message.id, change, likely=self._entry)
                if entry.record and self.holds(entry.record):
                    self._entry = entry
            await asyncio.sleep(RENEW_SECONDS)


def _record(entry: StoredValue) -> TaskRecord:
    assert entry.record is not None, "every change made here leaves a record"
    return entry.record
