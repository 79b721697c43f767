"""Whose certificates are trusted."""

import functools
import os
import ssl


def tls_context() -> ssl.SSLContext:
    """The verifying context. Loading the roots is slow, so it is made once and on first need."""
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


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
