"""API keys, as a Secret holds them: each under its caller's name."""

import codecs
import hashlib
import re
from collections.abc import Mapping

from servesmith.core.spec import EndpointSpec

_SENDABLE = re.compile(rb"[!-~]+")


def callers_by_digest(secret: Mapping[str, bytes]) -> dict[str, str]:
    """HAProxy is given only the digests. What `echo` or an editor adds around a key is no part."""
    keys = {
        caller: key.removeprefix(codecs.BOM_UTF8).strip()
        for caller, key in sorted(secret.items(), reverse=True)
    }
    return {
        hashlib.sha256(key).hexdigest().upper(): caller
        for caller, key in keys.items()
        if _SENDABLE.fullmatch(key)
    }


def key_warnings(name: str, secret: Mapping[str, bytes]) -> list[str]:
    if not (callers := callers_by_digest(secret)):
        return [f"The Secret {name} has no API key, so nobody is let in."]
    warnings = []
    for caller in sorted(secret.keys() - callers.values()):
        if other := next(map(callers.get, callers_by_digest({caller: secret[caller]})), None):
            fault = f"has the same key as {other}, which works until both are removed"
        else:
            fault = "is not let in, since a key must be one word of ASCII"
        warnings.append(f"In the Secret {name}, the caller {caller} {fault}.")
    return warnings


def opening_warnings(before: EndpointSpec | None, after: EndpointSpec) -> list[str]:
    if not (before and before.auth) or after.auth:
        return []
    return ["This removes `auth`, so the endpoint no longer asks its callers for a key."]
