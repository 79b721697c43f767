"""Which proxy the environment names for an origin."""

import ipaddress
import os

from ._exchange import Origin, is_loopback


class Proxies:
    """HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, as they stood when this was made."""

    def __init__(self) -> None:
        self._by_scheme = {
            scheme: _setting(f"{scheme}_proxy") or _setting("all_proxy")
            for scheme in ("http", "https")
        }
        self._exempt = _setting("no_proxy").lower().replace(",", " ").split()

    def for_origin(self, origin: Origin) -> str | None:
        proxy = self._by_scheme[origin.scheme]
        if not proxy or is_plain_loopback(origin):
            return None
        if any(_covers(entry, origin) for entry in self._exempt):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def is_plain_loopback(origin: Origin) -> bool:
    """Such traffic holds the key in the clear, so no proxy may see it."""
    return origin.scheme == "http" and is_loopback(origin.host)


def _setting(name: str) -> str:
    if name == "http_proxy" and "REQUEST_METHOD" in os.environ:
        # Under CGI, a visitor's Proxy header arrives as HTTP_PROXY.
        return os.environ.get(name, "").strip()
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _covers(entry: str, origin: Origin) -> bool:
    """An entry is ``*``, an address, a network, or a domain with its subdomains."""
    if entry == "*":
        return True
    entry = entry.removeprefix(f"{origin.scheme}://")
    for name in (entry, entry.removesuffix(f":{origin.port}")):
        try:
            network = ipaddress.ip_network(name.strip("[]"), strict=False)
            if ipaddress.ip_address(origin.host) in network:
                return True
        except ValueError:
            if f".{origin.host}".endswith(f".{name.lstrip('*.')}"):
                return True
    return False
