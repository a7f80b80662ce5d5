"""A service that asks us to slow down. Unlike an outage, that is quick to learn and soon over."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from servesmith.core.errors import UnavailableError

T = TypeVar("T")

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds. Each is stretched by up to half at random, so that callers do not return together."""


class ThrottledError(UnavailableError):
    """The service refused the call for its rate or its quota."""


async def with_backoff(
    call: Callable[[], Awaitable[T]], refusals: Sequence[type[Exception]] = (ThrottledError,)
) -> T:
    """Repeats a call while it is refused, and raises the refusal that follows the last pause."""
    for pause in PAUSES:
        with suppress(*refusals):
            return await call()
        await asyncio.sleep(pause * random.uniform(1, 1.5))
    return await call()
