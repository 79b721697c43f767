"""Keeps the campaign on this machine."""

import importlib
import ipaddress
import os
import sys

_refused = []


def stay_on_loopback():
    """Refuses every other host from now on, in this process and in those forked from it."""
    for name in list(os.environ):
        # A proxy on loopback could forward a request to another host.
        if name.startswith(("KEEPERHUB_", "KH_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    sys.addaudithook(_refuse_others)


def check_nothing_refused():
    """Raises if a connection was refused, since a library such as AgentKit may hide the error."""
    if _refused:
        raise RuntimeError(f"something tried to reach {_refused}")


def silence_telemetry():
    """AgentKit reports to Coinbase when a wallet is built and when one of its actions runs."""
    for name in ("wallet_providers.wallet_provider", "action_providers.action_decorator"):
        module = importlib.import_module(f"coinbase_agentkit.{name}")
        if not hasattr(module, "send_analytics_event"):
            raise RuntimeError(f"AgentKit's telemetry is no longer in {name}")
        module.send_analytics_event = lambda event: None


def _refuse_others(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not _is_loopback(host.decode() if isinstance(host, bytes) else host):
        _refused.append(host)
        raise ConnectionRefusedError(f"the campaign stays on loopback, and {host!r} is not")


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")
