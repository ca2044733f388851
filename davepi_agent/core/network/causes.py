"""Why a connection failed, in words that hold no URL: a URL may carry a token, or a proxy's password."""

import os
import socket
import ssl


def why_unreachable(error: BaseException) -> str:
    """Looks through every error that led to this one, those hidden by `from None` too. Empty if none says why."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    reason = next(filter(None, map(_reason, reversed(chain))), "")
    # By name, since each HTTP library has classes of its own.
    if proxied := next((each for each in chain if "Proxy" in type(each).__name__), None):
        status = getattr(proxied, "status", None)
        return f"the proxy in HTTPS_PROXY or HTTP_PROXY failed: {f'HTTP {status}' if status else reason or 'refused'}"
    return reason


def _reason(error: BaseException) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            problem = getattr(error, "verify_message", "").rstrip(".") or "not trusted"
            return f"its TLS certificate was refused: {problem}. A private authority goes in SSL_CERT_FILE"
        case ssl.SSLError():
            return f"the TLS handshake failed with {error.reason}. If the server has no TLS, use http://"
        case socket.gaierror():
            return "its host name was not found"
        case TimeoutError():
            return "it did not answer in time"
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number).lower()
    return ""
