"""Why Temporal cannot be reached, in our words. Its client says so only in Rust's debug text."""

import re

from temporalio.envconfig import ClientConnectConfig

from servesmith.core.errors import (
    Code,
    ForbiddenError,
    MisconfiguredError,
    ServesmithError,
    UnavailableError,
)

_CERTIFICATE = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
_MISTAKES = {
    "NotValidForName": (
        "has a certificate for another name",
        "Use that name in TEMPORAL_ADDRESS, or set TEMPORAL_TLS_SERVER_NAME to it.",
    ),
    r"InvalidCertificate\(Expired": ("has a certificate that has expired", "Have it renewed."),
    "InvalidCertificate": (
        "has a certificate from an authority that is not trusted",
        "Set TEMPORAL_TLS_SERVER_CA_CERT_PATH to that authority's certificate.",
    ),
    "InvalidContentType": (
        "does not speak TLS",
        "Set TEMPORAL_TLS=false. An API key or any TEMPORAL_TLS_* variable turns TLS on.",
    ),
    "KeyMismatch": (
        "cannot be given the client certificate, as the key is another's",
        f"Check that {_CERTIFICATE} are a pair.",
    ),
    "NoCertificatesPresented|PrivateKeyParse|CertificateParse": (
        "cannot be given the client certificate, as it or its key is not in PEM",
        f"Check {_CERTIFICATE}.",
    ),
}
_DROPPED = re.compile(
    r"after connection: .*hyper::Error|connection (closed|reset)|broken pipe|h2 protocol|GoAway",
    re.I,
)
"""The client's words depend on what it was doing just then, so any transport error counts."""


def connection_failure(options: ClientConnectConfig, error: Exception) -> ServesmithError:
    said, temporal = str(error), f"Temporal at {options['target_host']}"
    tls = options.get("tls")
    has_certificate = bool(getattr(tls, "client_cert", None))
    for sign, (what, hint) in _MISTAKES.items():
        if re.search(sign, said):
            return MisconfiguredError(f"{temporal} {what}.", hint=hint)
    if re.search("code: (Unauthenticated|PermissionDenied)", said):
        if options.get("api_key"):
            hint = "Check TEMPORAL_API_KEY, and that it is for TEMPORAL_NAMESPACE."
            return ForbiddenError(f"{temporal} refused the API key.", hint=hint)
        message, hint = f"{temporal} needs an API key.", "Set TEMPORAL_API_KEY."
        return ForbiddenError(message, hint=hint, code=Code.CREDENTIALS_MISSING)

    what = "refused the client certificate" if has_certificate else "needs a client certificate"
    hint = f"Set {_CERTIFICATE} to a pair that it trusts."
    if re.search(r"fatal alert: (UnknownCA|\w*Certificate)", said):
        return ForbiddenError(f"{temporal} {what}.", hint=hint)
    if not _DROPPED.search(said):
        return unreachable(options["target_host"], error)
    # A server that is restarting does the same, so this is no more than a likely cause.
    if not (tls or options.get("api_key")):
        what, hint = "needs TLS", "Set TEMPORAL_API_KEY or the TEMPORAL_TLS_* variables."
    return UnavailableError(
        f"{temporal} closed the connection. Unless it is restarting, it {what}.",
        hint=hint,
        code=Code.TEMPORAL_UNREACHABLE,
    )


def unreachable(address: str, error: Exception) -> UnavailableError:
    known = ("Connection refused", "dns error", "certificate", "connection closed")
    reason = next((sign for sign in known if sign in str(error)), str(error) or "no answer")
    return UnavailableError(
        f"Temporal at {address} cannot be reached: {reason}.",
        hint="Check TEMPORAL_ADDRESS, or start a local stack with `servesmith sandbox up`.",
        code=Code.TEMPORAL_UNREACHABLE,
    )
