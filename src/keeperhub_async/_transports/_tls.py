"""Decides which certificate authorities are trusted."""

import functools
import os
import ssl

from keeperhub_core.parsing import check_unquoted

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")


def check_tls_settings() -> None:
    for name in _VARIABLES:
        check_unquoted(name, os.environ.get(name))


def tls_context() -> ssl.SSLContext:
    """Return the shared context, which is created on first use because loading roots is slow."""
    return _context(*map(os.environ.get, _VARIABLES))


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
