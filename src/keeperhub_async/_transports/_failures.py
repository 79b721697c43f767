"""Describes a failed exchange without the error's own text, which may quote a URL or a key."""

import os
import socket
import ssl

from keeperhub_core.machine import NoReply

from ._deadline import TIMED_OUT
from ._exchange import ExchangeError

_WRONG_HOST_CODES = (62, 64)  # OpenSSL's messages for these codes quote the host.


def no_reply(error: BaseException, *, sent: bool) -> NoReply:
    """Describe ``error`` by the first known failure in its chain of causes."""
    link: BaseException | None = error
    for _ in range(10):  # A chain of causes can contain a cycle.
        if link is None:
            break
        if isinstance(link, ExchangeError):
            return NoReply(sent=sent, cause=str(link), permanent=link.permanent)
        if isinstance(link, ssl.SSLCertVerificationError):
            return NoReply(sent=sent, cause=_certificate_problem(link), permanent=True)
        if cause := _network_problem(link):
            return NoReply(sent=sent, cause=cause)
        if isinstance(link, BaseExceptionGroup):
            link = link.exceptions[0]
        else:
            link = link.__cause__ or link.__context__
    return NoReply(sent=sent, cause=f"the exchange failed ({type(error).__name__})")


def _certificate_problem(error: ssl.SSLCertVerificationError) -> str:
    if getattr(error, "verify_code", None) in _WRONG_HOST_CODES:
        return "the TLS certificate is for another host"
    return f"the TLS certificate does not verify: {getattr(error, 'verify_message', 'untrusted')}"


def _network_problem(error: BaseException) -> str | None:
    if isinstance(error, TimeoutError):
        return TIMED_OUT
    if isinstance(error, socket.gaierror):
        return "the host name could not be resolved"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'reason', None) or type(error).__name__})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return None
