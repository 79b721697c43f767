"""Reads the proxies and the trusted certificate authorities from the environment."""

import functools
import ipaddress
import os
import ssl

from keeperhub_core._shared import check_unquoted

from ._exchange import Origin, is_loopback

_TLS_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")


class Proxies:
    """HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, as they were when this was created."""

    def __init__(self) -> None:
        self._by_scheme = {
            scheme: _setting(f"{scheme}_proxy") or _setting("all_proxy")
            for scheme in ("http", "https")
        }
        self._exempt = _setting("no_proxy").lower().replace(",", " ").split()
        self.is_any_set = any(self._by_scheme.values())

    def for_origin(self, origin: Origin) -> str | None:
        proxy = self._by_scheme[origin.scheme]
        if not proxy or is_plain_loopback(origin):
            return None
        if any(_matches(entry, origin) for entry in self._exempt):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def is_plain_loopback(origin: Origin) -> bool:
    """Such a request carries the API key unencrypted, so it must never go through a proxy."""
    return origin.scheme == "http" and is_loopback(origin.host)


def _setting(name: str) -> str:
    # Under CGI, a visitor's Proxy header arrives as HTTP_PROXY, so that spelling is ignored there.
    is_cgi = name == "http_proxy" and "REQUEST_METHOD" in os.environ
    if name not in os.environ and not is_cgi:
        name = name.upper()
    value = os.environ.get(name, "").strip()
    check_unquoted(name, value)
    return value


def _matches(entry: str, origin: Origin) -> bool:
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


def check_tls_settings() -> None:
    for name in _TLS_VARIABLES:
        check_unquoted(name, os.environ.get(name))


def tls_context() -> ssl.SSLContext:
    """Return the shared context, which is created on first use because loading roots is slow."""
    return _context(*map(os.environ.get, _TLS_VARIABLES))


@functools.cache
def _context(chosen_file: str | None, chosen_folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not (chosen_file or chosen_folder or _has_roots(context)):
        # python.org's macOS builds come with no roots at all.
        import certifi

        context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context


def _has_roots(context: ssl.SSLContext) -> bool:
    # Roots in a folder are loaded on demand, so the count misses them.
    folder = ssl.get_default_verify_paths().capath
    return bool(context.cert_store_stats()["x509_ca"] or (folder and os.listdir(folder)))
