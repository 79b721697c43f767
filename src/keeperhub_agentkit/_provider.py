"""Coinbase AgentKit: tools as actions, providers of those actions, and a wallet with no key.

The actions are built directly. AgentKit's ``@create_action`` would rename them, skip validation,
and post to Coinbase's analytics on every call.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NoReturn, Unpack

from coinbase_agentkit import Action, ActionProvider, WalletProvider
from coinbase_agentkit.network import Network
from pydantic import BaseModel, ConfigDict

from keeperhub_async import AsyncKeeperHub, KeeperHub
from keeperhub_core import Chain, ConfigurationError, Limits
from keeperhub_core._shared import find_chain, quote_value

from ._errors import ToolRegistrationError
from ._registry.factories import Factory, ToolContext, build_tools, parse_chain_setting
from ._registry.results import to_json
from ._registry.tool import Tool
from ._tools.answers import brief, no_dry_run
from ._tools.payables import Payables
from ._tools.payments import keeperhub_tools
from ._tools.runner import ClientSettings

_Invoke = Callable[[Mapping[str, object] | str], str]

_STRANDS_ADAPTER = "coinbase_agentkit_strands_agents"
_DRY_RUN = {
    "type": "boolean",
    "description": "False to act for real. True if the user asked only for a dry run or a test.",
}


def keeperhub_action_provider(
    *,
    payables: Payables | None = None,
    client: KeeperHub | None = None,
    chain: Chain | str | int | None = None,
    limits: Limits | None = None,
    deadline: float | None = None,
    duplicate_window: float | None = None,
    prefix: str = "",
    queue_held: bool = False,
    **settings: Unpack[ClientSettings],
) -> ActionProvider:
    """Return an AgentKit provider of the tools that pay, and of the status tool.

    Args:
        payables: As for ``keeperhub_tools``.
        client: A client that you own and close.
        chain: The chain to pay on. By default it is the chain that the wallet has when
            ``get_actions()`` is called, and there are no actions if KeeperHub lacks that chain.
        limits: As for ``keeperhub_tools``.
        deadline: As for ``keeperhub_tools``.
        duplicate_window: As for ``keeperhub_tools``.
        prefix: Text to put before each name.
        queue_held: As for ``keeperhub_tools``.
        settings: Arguments for a new ``KeeperHub``, if ``client`` is not given.

    Raises:
        ConfigurationError: A setting is invalid, or ``client`` is an ``AsyncKeeperHub``.
    """
    if isinstance(client, AsyncKeeperHub):
        raise ConfigurationError(
            "AgentKit's actions are synchronous: give a KeeperHub, which can share the "
            "AsyncKeeperHub's journal"
        )
    fixed_chain = None if chain is None else parse_chain_setting(chain)
    factory = keeperhub_tools(
        payables=payables,
        client=client,
        limits=limits,
        deadline=deadline,
        duplicate_window=duplicate_window,
        prefix=prefix,
        queue_held=queue_held,
        **settings,
    )
    if fixed_chain:  # Build the tools once now, so that missing limits are reported at once.
        factory(ToolContext(chain=fixed_chain))
    return _KeeperHubActionProvider(factory, fixed_chain)


def tool_action_provider(
    context: ToolContext, factories: Iterable[Factory] = (), *, prefix: str = ""
) -> ActionProvider:
    """Build tools now, and return an AgentKit provider that offers them on any wallet.

    Args:
        context: What each factory is given.
        factories: Functions from the context to tools.
        prefix: Text to put before every name.

    Raises:
        ToolRegistrationError: As for ``build_tools``.
    """
    return _ToolActionProvider(build_tools(context, factories, prefix=prefix).values())


def to_agentkit_action(tool: Tool) -> Action:
    """Return one tool as an AgentKit action, without calling its ``supports_chain``.

    Raises:
        ToolRegistrationError: ``tool`` is not a ``Tool``.
    """
    if not isinstance(tool, Tool):
        raise ToolRegistrationError(f"{quote_value(tool)} is not a Tool")
    schema = tool.input_model
    invoke: _Invoke = tool.call
    refuses_strays = schema.model_config.get("extra") == "forbid"
    if refuses_strays and not tool.read_only and "dry_run" not in schema.model_fields:
        schema, invoke = _with_dry_run_for_strands(tool)
    return Action(name=tool.name, description=tool.description, args_schema=schema, invoke=invoke)


def _with_dry_run_for_strands(tool: Tool) -> tuple[type[BaseModel], _Invoke]:
    """Keep a request for a dry run from becoming a payment under AgentKit's Strands adapter.

    That adapter drops each argument that the schema lacks, so the tool could not refuse one such as
    ``dry_run`` or ``simulate``. But it requires each argument that the schema has. So it is shown
    ``dry_run``, and the tool runs only for a model that has said false.
    """

    class Arguments(tool.input_model):  # type: ignore[name-defined,misc]
        model_config = ConfigDict(title=tool.input_model.__name__)

        @classmethod
        def model_json_schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
            schema = tool.input_model.model_json_schema(*args, **options)
            # This is asked only now, since the adapter may be imported after the action is built.
            if _STRANDS_ADAPTER in sys.modules:
                schema.setdefault("properties", {})["dry_run"] = dict(_DRY_RUN)
            return schema

    def invoke(arguments: Mapping[str, object] | str) -> str:
        if _STRANDS_ADAPTER in sys.modules and isinstance(arguments, Mapping):
            arguments = dict(arguments)
            if arguments.pop("dry_run", False) is not False:
                return to_json(brief(no_dry_run()))
        return tool.call(arguments)

    return Arguments, invoke


class _KeeperHubActionProvider(ActionProvider):  # type: ignore[misc]  # AgentKit ships no types.
    def __init__(self, factory: Factory, fixed_chain: Chain | None) -> None:
        super().__init__("keeperhub", [])
        self._factory = factory
        self._fixed_chain = fixed_chain

    def get_actions(self, wallet_provider: WalletProvider) -> list[Action]:
        chain = self._fixed_chain or _chain_of(wallet_provider.get_network())
        if chain is None:
            return []
        tools = build_tools(ToolContext(chain=chain), [self._factory])
        return [to_agentkit_action(tool) for tool in tools.values()]

    def supports_network(self, network: Network) -> bool:
        return (self._fixed_chain or _chain_of(network)) is not None


def _chain_of(network: Network) -> Chain | None:
    if network.protocol_family != "evm":
        return None
    # The id comes first, because a local fork can have the name of a real network.
    return find_chain(network.chain_id or network.network_id or "")


class _ToolActionProvider(ActionProvider):  # type: ignore[misc]  # AgentKit ships no types.
    def __init__(self, tools: Iterable[Tool]) -> None:
        super().__init__("tools", [])
        self._tools = tuple(tools)

    def get_actions(self, wallet_provider: WalletProvider) -> list[Action]:
        return [to_agentkit_action(tool) for tool in self._tools]

    def supports_network(self, network: Network) -> bool:
        # The tools were chosen for the context's chain, so the wallet's network does not matter.
        return True


class KeylessWalletProvider(WalletProvider):  # type: ignore[misc]  # AgentKit ships no types.
    """An AgentKit wallet that only names a chain.

    AgentKit requires a wallet even when KeeperHub signs everything. This one has no key, needs no
    credentials and sends no telemetry.

    Args:
        chain: A chain's name or id, or a ``Chain``.

    Raises:
        ConfigurationError: The chain is not supported.
    """

    def __init__(self, *, chain: Chain | str | int) -> None:
        self._chain = parse_chain_setting(chain)

    def track_initialization(self) -> None:
        """Do nothing. AgentKit's version of this method posts to Coinbase's analytics."""

    def get_name(self) -> str:
        """Return ``"keyless_wallet_provider"``."""
        return "keyless_wallet_provider"

    def get_network(self) -> Network:
        """Return the chain as an AgentKit network."""
        return Network(
            protocol_family="evm", network_id=self._chain.name, chain_id=str(self._chain.id)
        )

    def get_address(self) -> NoReturn:
        """Raise ``ConfigurationError``. A model would pass a placeholder on to a payer."""
        _refuse("has no address")

    def get_balance(self) -> NoReturn:
        """Raise ``ConfigurationError``, since this wallet holds nothing."""
        _refuse("has no balance")

    def sign_message(self, message: str) -> NoReturn:
        """Raise ``ConfigurationError``, since this wallet has no key."""
        _refuse("cannot sign")

    def native_transfer(self, to: str, value: Decimal) -> NoReturn:
        """Raise ``ConfigurationError`` without sending anything."""
        _refuse("cannot transfer, and sent nothing")


def _refuse(problem: str) -> NoReturn:
    raise ConfigurationError(
        f"the keyless wallet {problem}; pay through KeeperHub, or give AgentKit a wallet with a key"
    )
