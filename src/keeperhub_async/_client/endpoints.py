"""Checks the API key and the URLs, and builds the HTTP request for each command of the core."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, urlsplit

import attrs

from keeperhub_core import ConfigurationError, InvalidTransfer
from keeperhub_core._shared import check_unquoted, hide_secrets, parse_chain, parse_node_urls
from keeperhub_core.machine import CallNode, CallService, NoReply, Reply

from .._transports import DEFAULT_PORTS, HttpRequest, is_loopback
from .._version import __version__

DEFAULT_BASE_URL = "https://app.keeperhub.com"

# KeeperHub is behind Cloudflare, which blocks the default User-Agent of HTTP libraries.
_HEADERS = (("User-Agent", f"keeperhub-sdk/{__version__}"), ("Accept", "application/json"))
_JSON = (("Content-Type", "application/json"),)


def _variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    check_unquoted(name, value)
    return value


def _split(url: object, name: str) -> SplitResult:
    check_unquoted(name, url)
    try:
        if isinstance(url, str) and url.isascii() and url.strip().isprintable():
            parts = urlsplit(url.strip())
            plain = " " not in url.strip() and parts.port != 0
            if plain and parts.scheme in DEFAULT_PORTS and parts.hostname:
                return parts
    except ValueError:
        pass
    # The value is not shown, because it may hold a secret or be an API key in the wrong place.
    raise ConfigurationError(f"{name} must be a URL that starts with https:// or http://")


def parse_base_url(base_url: str | None) -> str:
    """Normalise the URL, so that every spelling of one service finds the same tasks."""
    if base_url is None:
        base_url = _variable("KEEPERHUB_BASE_URL") or DEFAULT_BASE_URL
    parts = _split(base_url, "base_url")
    host = (parts.hostname or "").rstrip(".")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigurationError("base_url cannot hold a user name, a query or a fragment")
    if parts.scheme == "http" and not is_loopback(host):
        raise ConfigurationError("base_url must be https: plain HTTP would expose the API key")
    port = "" if parts.port in (None, DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    path = parts.path.rstrip("/").removesuffix("/api")
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}{path}"


def _parse_api_key(api_key: str | None) -> str:
    if api_key is None:
        names = ("KEEPERHUB_API_KEY", "KH_API_KEY")
        api_key = next(filter(None, map(_variable, names)), "")
    if not isinstance(api_key, str) or not (api_key := api_key.strip()):
        raise ConfigurationError("There is no API key: set KEEPERHUB_API_KEY, or pass api_key.")
    if not (api_key.isascii() and api_key.isprintable()) or any(c in api_key for c in " '\""):
        raise ConfigurationError("The API key holds a space, a quote or a stray character.")
    if api_key.startswith("wfb_"):
        raise ConfigurationError("That is a webhook key (wfb_); use an organisation key (kh_).")
    return api_key


def _parse_nodes(rpc_urls: Mapping[Any, str] | None) -> dict[int, str]:
    if rpc_urls is None:
        rpc_urls = parse_node_urls(_variable("KEEPERHUB_RPC_URLS"))
    if not isinstance(rpc_urls, Mapping):
        raise ConfigurationError("rpc_urls maps chains to URLs, such as {'base-sepolia': url}")
    nodes = {}
    for name, url in rpc_urls.items():
        try:
            chain = parse_chain(name)
        except InvalidTransfer:
            raise ConfigurationError(
                "each key of rpc_urls must be a supported chain's name or id, or a Chain"
            ) from None
        nodes[chain.id] = _split(url, f"the RPC URL of {chain.name}").geturl()
    return nodes


class Endpoints:
    """Holds the API key, and the URLs of the service and the nodes."""

    def __init__(
        self, api_key: str | None, base_url: str | None, rpc_urls: Mapping[Any, str] | None
    ) -> None:
        self.api_key = _parse_api_key(api_key)
        self.base_url = parse_base_url(base_url)
        self.nodes = _parse_nodes(rpc_urls)
        self._headers = (*_HEADERS, ("Authorization", f"Bearer {self.api_key}"))

    def check_allowed(self) -> None:
        """While a test has the sandbox fixture, refuse any service that is not a test's own."""
        allowed = os.environ.get("KEEPERHUB_TEST_URLS", "").split()
        if allowed and self.base_url not in map(parse_base_url, allowed):
            raise ConfigurationError(
                f"This client is for {self.base_url}, but the test uses the keeperhub_sandbox "
                "fixture, so it may reach only the URLs in KEEPERHUB_TEST_URLS. A client that was "
                "created earlier, such as on import, keeps its settings: create it in the test."
            )

    def request(self, command: CallService | CallNode) -> HttpRequest:
        self.check_allowed()
        if isinstance(command, CallNode):
            url = self.nodes[command.chain_id]
            return HttpRequest(method="POST", url=url, headers=_HEADERS + _JSON, body=command.body)
        return HttpRequest(
            method=command.method,
            url=self.base_url + command.path,
            headers=self._headers + command.headers + (_JSON if command.body else ()),
            body=command.body,
        )

    def without_key(self, answer: Reply | NoReply) -> Reply | NoReply:
        """Hide the API key in a reply, since an error page can echo it into an outcome."""
        if isinstance(answer, NoReply):
            return answer
        # Latin-1 maps each byte to one character, so the rest of the body is unchanged.
        text = hide_secrets(answer.body.decode("latin-1"), api_key=self.api_key)
        return attrs.evolve(answer, body=text.encode("latin-1"))
