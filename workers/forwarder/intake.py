"""Fetching tasks: only while the model is ready, as many as can start, and never in a drain."""

import asyncio
import logging
import time

from servesmith.backends.gate import Gate
from servesmith.backends.queues.interface import Channel
from servesmith.backends.tasks.leases import DeliveryLease
from servesmith.core.errors import ServesmithError
from servesmith.core.queues.models import ForwarderStatus
from servesmith.workers.forwarder.handling import Handler
from servesmith.workers.forwarder.model import ModelClient
from servesmith.workers.forwarder.outages import Outages, pauses
from servesmith.workers.forwarder.trial import Trial

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
"""A poll that is cut off may strand what it took. So polls are short, and a drain waits for one.

A service that needs a longer request keeps it open from one poll to the next.
"""
PROBE_SECONDS = 0.2
_HUNG_SECONDS = POLL_SECONDS + 3
_MOST_FINISHED = 64


class Intake:
    def __init__(
        self,
        channel: Channel,
        model: ModelClient,
        gate: Gate,
        handler: Handler,
        trial: Trial,
        concurrency: int,
    ) -> None:
        self._channel = channel
        self._model = model
        self._gate = gate
        self._handler = handler
        self._trial = trial
        self._concurrency = concurrency
        self._outages = Outages("Fetching tasks")
        self._fetching: asyncio.Task[None] | None = None
        self._stopped = False
        self._holding = False
        """It is polling, or has messages that it has neither started nor given back."""
        self._in_flight: set[asyncio.Task[None]] = set()
        self._finished: set[DeliveryLease] = set()
        """Those in flight that need the model no more, so that the next task need not wait."""
        self._room_made = asyncio.Event()
        self._idle_since: float | None = None

    @property
    def status(self) -> ForwarderStatus:
        since = None if self._stopped else self._idle_since
        idle = 0 if since is None else time.monotonic() - since
        return ForwarderStatus(in_flight=len(self._in_flight), idle_seconds=round(idle, 3))

    def start(self) -> None:
        self._stopped, self._idle_since = False, None
        self._fetching = asyncio.create_task(self._fetch())

    async def drain(self) -> None:
        """Stops fetching, and returns when nothing is leased."""
        self._stopped = True
        if fetching := self._fetching:
            if self._holding:
                await asyncio.wait([fetching], timeout=_HUNG_SECONDS)
            fetching.cancel()
            await asyncio.wait([fetching])
        await self._channel.stop_listening()
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    @property
    def _room(self) -> int:
        """Finished tasks make room only up to a point, in case the queue is slow to remove them."""
        excused = min(len(self._finished), _MOST_FINISHED)
        return max(self._concurrency - len(self._in_flight) + excused, 0)

    async def _fetch(self) -> None:
        waits = pauses()
        while not self._stopped:
            if self._room == 0:
                self._room_made.clear()
                await self._room_made.wait()
            elif self._gate.is_closed:  # What we took now would wait, while other pods are free.
                await self._pause()
                await self._gate.opened()
            elif self._trial.room == 0 or not await self._model.is_ready():
                await self._pause()
                await asyncio.sleep(PROBE_SECONDS)
            elif await self._poll():
                waits = pauses()
            elif not self._stopped:
                await asyncio.sleep(next(waits))

    async def _pause(self) -> None:
        self._idle_since = None
        await self._channel.stop_listening()

    async def _poll(self) -> bool:
        """False if the queue could not be asked."""
        asked_at, self._holding = time.monotonic(), True
        try:
            room = self._room
            if (allowed := self._trial.room) is not None:
                room = min(room, max(allowed, 1))
            deliveries = await self._channel.listen(room, POLL_SECONDS)
            self._trial.took(len(deliveries))
            self._outages.passed()
            self._idle_since = None if deliveries else self._idle_since or asked_at
            if deliveries:
                await self._begin(
                    [DeliveryLease(self._channel, delivery) for delivery in deliveries]
                )
        except ServesmithError as error:
            self._idle_since = None
            self._outages.failed(error)
            return False
        except Exception:
            self._idle_since = None
            log.exception("Fetching tasks met an unforeseen error, and will be tried again.")
            return False
        finally:
            self._holding = False
        return True

    async def _begin(self, leases: list[DeliveryLease]) -> None:
        """Much may have happened during the poll. If the probe is cut off, they go back too."""
        ready = False
        try:
            ready = not self._stopped and await self._model.is_ready()
        finally:
            for lease in leases:
                task = asyncio.create_task(self._see_through(lease, ready))
                self._in_flight.add(task)

    async def _see_through(self, lease: DeliveryLease, ready: bool) -> None:
        def finished() -> None:
            self._finished.add(lease)
            self._room_made.set()

        try:
            if ready and not self._stopped:
                await self._handler.handle(lease, lambda: self._stopped, finished)
            else:
                await self._handler.give_back(lease)
        except Exception:
            log.exception("Message %s met an unforeseen error.", lease.delivery.message_id)
        finally:
            await lease.end()
            self._in_flight.discard(asyncio.current_task())
            self._finished.discard(lease)
            self._room_made.set()
