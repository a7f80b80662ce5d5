"""One delivery, from claim to acknowledgement.

The record is always written first and the message settled last. So wherever a pod dies, the
message comes again, and its record says what is left to do.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from servesmith.backends.gate import Gate
from servesmith.backends.queues.interface import Queue
from servesmith.backends.results import ResultStore
from servesmith.backends.tasks.dead_letters import DeadLetters
from servesmith.backends.tasks.leases import DeliveryLease
from servesmith.core.errors import ServesmithError
from servesmith.core.queues.models import LEASE_SECONDS, ForwarderConfig
from servesmith.core.tasks.attempts import LONGEST_DELAY, AttemptOutcome
from servesmith.core.tasks.messages import Malformed, TaskRequest, read_message
from servesmith.core.tasks.records import TaskClaim, TaskRecord
from servesmith.core.tasks.task import BODY_LIMIT
from servesmith.core.values.bodies import Body
from servesmith.workers.forwarder.callbacks import Callbacks
from servesmith.workers.forwarder.claims import Claimant
from servesmith.workers.forwarder.model import ModelClient
from servesmith.workers.forwarder.outages import Outages
from servesmith.workers.forwarder.trial import Trial
from servesmith.workers.forwarder.watchdog import Watchdog

log = logging.getLogger(__name__)

BUSY_SECONDS = 1.0
_NO_PAYLOAD = f"Its payload is not in the result store, or is over {BODY_LIMIT}."


class Handler:
    def __init__(
        self,
        config: ForwarderConfig,
        queue: Queue,
        store: ResultStore,
        model: ModelClient,
        gate: Gate,
        watchdog: Watchdog,
        callbacks: Callbacks,
        trial: Trial,
    ) -> None:
        self._config = config
        self._store = store
        self._dead_letters = DeadLetters(queue, store)
        self._model = model
        self._gate = gate
        self._watchdog = watchdog
        self._callbacks = callbacks
        self._trial = trial
        self._storing = Outages("Using the result store")
        self._settling = Outages("Settling messages")

    async def handle(
        self, lease: DeliveryLease, draining: Callable[[], bool], finished: Callable[[], None]
    ) -> None:
        """A task waits here for a busy model, since a queue allows only so many deliveries.

        `finished` is called once its end is on record, and only its message is left to remove.
        """
        message, alone = read_message(lease.delivery.body), False
        while True:
            async with self._gate.exclusive() if alone else self._gate.shared():
                record, outcome = await self._take_turn(lease, message, draining, alone=alone)
            if record is None:
                return await self.give_back(lease)
            if record.state != "pending":
                finished()
                return await self._conclude(lease, message, record)
            if outcome and outcome.kind == "busy":
                await asyncio.sleep(BUSY_SECONDS)
            elif outcome:
                return await self._retry(lease, message, record, outcome)
            elif record.claim:
                return await self._leave_to(record.claim, lease, message, record)
            elif record.for_stable and self._trial.is_on:
                return await self.give_back(lease, min(lease.delivery.count, LEASE_SECONDS))
            else:
                alone = True

    async def give_back(self, lease: DeliveryLease, delay: float = 0) -> None:
        try:
            await lease.give_back(delay)
        except ServesmithError as error:  # It comes back by itself, when the lease runs out.
            self._settling.failed(error)

    async def _take_turn(
        self,
        lease: DeliveryLease,
        message: TaskRequest | Malformed,
        draining: Callable[[], bool],
        *,
        alone: bool,
    ) -> tuple[TaskRecord | None, AttemptOutcome | None]:
        """No record if this pod cannot take the task now, and no outcome if it did not get it."""
        if draining() or not await self._model.is_ready():
            return None, None
        shared = self._config.concurrency > 1 and not alone
        message_id = lease.delivery.message_id
        claimant = Claimant(
            self._config, self._store, message, message_id, shared=shared, canary=self._trial.is_on
        )
        try:
            record = await self._storing.outlast(claimant.claim, unless=draining)
        except ServesmithError:
            return None, None
        if not (isinstance(message, TaskRequest) and claimant.holds(record)):
            return record, None
        attempt = partial(self._attempt, message, record.attempts, shared=shared)
        outcome = await claimant.renewing(attempt)
        # This holds on to the model's work, and to the lease, for as long as the store is down.
        return await self._storing.outlast(partial(claimant.settle, outcome)), outcome

    async def _attempt(self, order: TaskRequest, attempt: int, *, shared: bool) -> AttemptOutcome:
        content = order.content
        if content is None:
            content = await self._storing.outlast(partial(self._store.get, "payloads", order.id))
        if content is None:
            return AttemptOutcome("permanent", _NO_PAYLOAD)
        body, began = Body(content, order.envelope.content_type), time.monotonic()
        outcome = await self._trial.counted(self._model.run(order.id, attempt, body))
        return self._watchdog.judge(order.id, outcome, began, shared=shared)

    async def _retry(
        self,
        lease: DeliveryLease,
        message: TaskRequest | Malformed,
        record: TaskRecord,
        outcome: AttemptOutcome,
    ) -> None:
        if record.claim:  # Our lease ran out, and the message is now another pod's to settle.
            return
        if record.for_stable and self._trial.is_on:
            log.info("Task %s is left to the stable pods. %s", message.id, outcome.summary)
            await self.give_back(lease)
            return
        delay = outcome.delay(record.attempts, datetime.now(UTC), random.random())
        when = "alone" if outcome.kind == "interrupted" else f"in {delay:.0f} s"
        log.info("Task %s will be tried again %s. %s", message.id, when, outcome.summary)
        await self.give_back(lease, delay)

    async def _leave_to(
        self,
        holder: TaskClaim,
        lease: DeliveryLease,
        message: TaskRequest | Malformed,
        record: TaskRecord,
    ) -> None:
        """The task is running. Its own message must stay in the queue, in case its pod dies."""
        if holder.message_id != lease.delivery.message_id:
            await self._conclude(lease, message, record)
            return
        left = (holder.until - datetime.now(UTC)).total_seconds()
        delay = min(LEASE_SECONDS * max(lease.delivery.count - 1, 1), left, LONGEST_DELAY)
        log.info("Task %s was delivered again while it is running.", message.id)
        await self.give_back(lease, max(delay, 1))

    async def _conclude(
        self, lease: DeliveryLease, message: TaskRequest | Malformed, record: TaskRecord
    ) -> None:
        """Removes the message. A second one for the same task leaves the rest to the first."""
        first = record.claim is not None and record.claim.message_id == lease.delivery.message_id
        if record.state in ("succeeded", "cancelled"):
            await self._storing.outlast(partial(self._tidy, lease, message))
        elif record.state == "failed" and first:
            log.warning("Task %s has failed, after %d attempts.", message.id, record.attempts)
            cause = record.dead_letter(message.id)
            await self._settling.outlast(
                partial(self._dead_letters.add, lease.delivery.body, cause)
            )
        if first and isinstance(message, TaskRequest) and (url := message.envelope.callback_url):
            self._callbacks.announce(url, record.task(message.id))
        try:
            await lease.acknowledge()
        except ServesmithError as error:  # It will come again, and be found finished.
            self._settling.failed(error)

    async def _tidy(self, lease: DeliveryLease, message: TaskRequest | Malformed) -> None:
        if isinstance(message, TaskRequest) and message.content is None:
            await self._store.remove("payloads", message.id)
        await self._dead_letters.forget(message.id, lease.delivery.body)
