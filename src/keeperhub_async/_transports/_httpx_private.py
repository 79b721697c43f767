"""Every use of httpx's private attributes. It has no public way to do either of these things."""

import httpx


def remove_proxies(client: httpx.Client | httpx.AsyncClient) -> None:
    """Make ``client``, which must be our own copy, connect directly instead of through a proxy."""
    client._mounts = {  # type: ignore[assignment]
        pattern: transport
        for pattern, transport in client._mounts.items()
        if "Proxy" not in type(getattr(transport, "_pool", None)).__name__
    }


def uses_standard_transport(client: httpx.Client | httpx.AsyncClient, url: httpx.URL) -> bool:
    """Tell whether httpx's own transport, which reports every write, would handle ``url``."""
    return type(client._transport_for_url(url)) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)
