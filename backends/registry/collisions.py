"""Two pushes of the same layer or tag at the same moment, as two deploys of one project make.

The Distribution registry, storing on a file system, empties the file that links a layer or a tag
before it writes it again. A read at that moment gets HTTP 500, and a new manifest is told that its
layer is missing. Nothing is damaged, and the same request succeeds once the file is written.
"""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from servesmith.backends.registry.transport import InternalServerError
from servesmith.backends.throttling import with_backoff
from servesmith.core.errors import MisconfiguredError

P = ParamSpec("P")
T = TypeVar("T")

MISSING_BLOB_CODES = frozenset({"DIGEST_INVALID", "MANIFEST_BLOB_UNKNOWN"})


class MissingBlobError(MisconfiguredError):
    """A manifest was refused because the registry does not find a blob that it names."""


def retrying_collisions(call: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(call)
    async def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        refusals = (InternalServerError, MissingBlobError)
        return await with_backoff(partial(call, *args, **kwargs), refusals)

    return retrying
