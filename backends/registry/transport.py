"""HTTP to registries and their token services: proxies, redirects, limits, and outages.

aiohttp's exceptions hold the request that failed, with its Authorization header, and its URLs may
be signed. So none of them leaves this module, not even as a cause, and messages name only hosts.
"""

import asyncio
import math
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Self
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from multidict import CIMultiDictProxy
from yarl import URL

from servesmith.backends.registry.payloads import read_capped
from servesmith.backends.registry.transfers import Transfer
from servesmith.core.errors import Code, MisconfiguredError, ServesmithError, UnavailableError
from servesmith.core.values.images import is_loopback

_MAX_BODY = 4 << 20  # What the distribution spec expects a manifest to stay within.
_MAX_REDIRECTS = 5
_TRANSFER_TIMEOUT = 8  # In timeouts. A registry is silent while it stores a big blob.
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# What versions of OpenSSL make of a plain-HTTP answer to their greeting.
_NOT_TLS = frozenset({"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"})


class PlainHttpError(MisconfiguredError):
    """HTTPS was spoken to a host that answers in plain HTTP."""


class InternalServerError(UnavailableError):
    """HTTP 500: one request went wrong, in a registry that is up."""


@dataclass(frozen=True)
class Download:
    """Where the body of a successful answer is streamed to. More than `size` is not waited for."""

    file: Path
    size: int


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: URL
    headers: Mapping[str, str] = field(default_factory=dict)
    authorization: str | None = None
    form: Mapping[str, str] | None = None
    body: bytes | Path | None = None
    """A file is streamed, and read anew each time that the request is sent."""
    download: Download | None = None


@dataclass(frozen=True, repr=False)
class Response:
    url: URL
    """Who answered, after any redirects."""
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes


class Transport:
    def __init__(self, tls: ssl.SSLContext, timeout: float) -> None:
        self._timeout = timeout
        self._proxies = getproxies_environment()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            timeout=aiohttp.ClientTimeout(),  # Each exchange keeps its own deadline.
            headers={"User-Agent": "servesmith"},
            cookie_jar=aiohttp.DummyCookieJar(),  # A session cookie would be everyone's login.
            trust_env=False,  # It would bring ~/.netrc along with the proxy variables.
        )

    @classmethod
    async def open(cls, timeout: float) -> Self:
        return cls(await asyncio.to_thread(ssl.create_default_context), timeout)

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request) -> Response:
        """Follows redirects. Raises for outages and throttling; other statuses are the caller's."""
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self._exchange(request)
            if response.status in (408, 429) or response.status >= 500:
                raise _outage(response)
            if response.status not in _REDIRECTS:
                return response
            request = redirected(request, response)
        raise unreachable(request.url, f"redirected more than {_MAX_REDIRECTS} times")

    async def _exchange(self, request: Request) -> Response:
        authorization = {"Authorization": request.authorization} if request.authorization else {}
        body, download = request.body, request.download
        streams = download or isinstance(body, Path)
        timeout = self._timeout * (_TRANSFER_TIMEOUT if streams else 1)
        deadline = asyncio.timeout(timeout)
        transfer = Transfer(deadline, timeout)
        try:
            async with (
                deadline,
                self._session.request(
                    request.method,
                    request.url,
                    headers={**request.headers, **authorization},
                    data=transfer.read(body) if isinstance(body, Path) else body or request.form,
                    proxy=self._proxy_for(request.url),
                    allow_redirects=False,
                ) as answer,
            ):
                if download and answer.status == 200:
                    await transfer.write(answer.content, download.file, download.size)
                    return Response(request.url, answer.status, answer.headers, b"")
                if (content := await read_capped(answer.content, _MAX_BODY)) is not None:
                    return Response(request.url, answer.status, answer.headers, content)
                failure: ServesmithError = unreachable(
                    request.url, f"answered with more than {_MAX_BODY >> 20} MiB"
                )
        except TimeoutError:
            failure = _no_connection(request.url, f"did not answer within {timeout:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            failure = _explain(request.url, error)
        raise failure  # Out here, so that aiohttp's exception is not even its context.

    def _proxy_for(self, url: URL) -> str | None:
        proxy, host = self._proxies.get(url.scheme), host_of(url)
        if not proxy or is_loopback(host) or proxy_bypass_environment(host, self._proxies):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def host_of(url: URL) -> str:
    return url.host_port_subcomponent or ""


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def follow(base: URL, link: str) -> URL | None:
    """Where a server points us, less any login in the link. None unless that is an HTTP(S) URL."""
    try:
        url = base.join(URL(link, encoded=True)).with_user(None)
        return url if link and url.scheme in ("http", "https") and url.host and url.port else None
    except ValueError:
        return None


def unreachable(
    url: URL, what: str, hint: str = "Check the registry's health."
) -> UnavailableError:
    return UnavailableError(f"{host_of(url)} {what}.", hint=hint, code=Code.REGISTRY_UNREACHABLE)


def retry_after(header: str, now: datetime) -> int | None:
    """The seconds that a Retry-After header asks for, whether as a number or as a date."""
    try:
        if header.isdecimal():
            return int(header)
        moment = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return max(0, math.ceil((moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds()))


def redirected(request: Request, response: Response) -> Request:
    """The request, sent to where the response points. No login goes to another host."""
    target = follow(request.url, response.headers.get("Location", ""))
    if target is None:
        raise unreachable(request.url, "redirected to something that is not an HTTP(S) address")
    if same_origin(target, request.url):
        return replace(request, url=target)
    if (request.url.scheme, target.scheme) == ("https", "http"):
        raise MisconfiguredError(
            f"{host_of(request.url)} redirected from HTTPS to plain HTTP, at {host_of(target)}.",
            hint="Correct the address that the registry, or the proxy before it, gives for itself.",
        )
    return replace(request, url=target, authorization=None, form=None)


def _outage(response: Response) -> UnavailableError:
    throttled = response.status == 429
    wait = retry_after(response.headers.get("Retry-After", ""), datetime.now(UTC))
    kind = InternalServerError if response.status == 500 else UnavailableError
    return kind(
        f"{host_of(response.url)} is {'limiting requests' if throttled else 'failing'}: "
        f"it answered HTTP {response.status}.",
        hint="Try again later; a login or a mirror may raise the limit."
        if throttled
        else "Try again later, or check the registry's health.",
        code=Code.REGISTRY_UNREACHABLE,
        evidence={"status": response.status} | ({} if wait is None else {"retry_after": wait}),
    )


def _no_connection(url: URL, what: str) -> UnavailableError:
    hint = (
        "Check the host's name, and the worker's network and proxy variables. If only the nodes "
        "can reach this registry, list it in the `unresolved_registries` setting."
    )
    return unreachable(url, what, hint)


def _explain(url: URL, error: Exception) -> ServesmithError:
    host = host_of(url)
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=cause):
            reason = getattr(cause, "verify_message", "verification failed").rstrip(".")
            return MisconfiguredError(
                f"The certificate of {host} is not trusted: {reason}.",
                hint="Set SSL_CERT_FILE on the worker to a bundle that holds the certificate's "
                "authority, or give the registry a valid certificate.",
            )
        case aiohttp.ClientSSLError(os_error=ssl.SSLError(reason=reason)) if reason in _NOT_TLS:
            return PlainHttpError(
                f"{host} does not speak HTTPS.",
                hint=f"For plain HTTP, add {host} to the worker's `insecure_registries` setting.",
            )
        case aiohttp.ClientSSLError():
            return _no_connection(url, "failed the TLS handshake")
        case aiohttp.ClientHttpProxyError(status=status):
            return _no_connection(url, f"cannot be reached: the proxy answered HTTP {status}")
        case aiohttp.ClientProxyConnectionError():
            return _no_connection(url, "cannot be reached: the proxy takes no connections")
        case aiohttp.ClientConnectorDNSError():
            return _no_connection(url, "cannot be reached: its name, or its proxy's, is not in DNS")
        case OSError(errno=int(number)) if number > 0:
            return _no_connection(url, f"cannot be reached: {os.strerror(number).lower()}")
        case _:
            return _no_connection(url, f"gave no usable answer ({type(error).__name__})")
