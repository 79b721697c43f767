"""Asks KeeperHub about the organisation, and a node about itself."""

import time

from keeperhub_core._wire import account, lookups
from keeperhub_core._wire.account import Balance, DailyCap
from keeperhub_core._wire.request_errors import RequestError
from keeperhub_core.machine import CallService, NoReply, Reply

from .._client.sync_client import KeeperHub

_LONGEST = 20.0


class Account:
    """Each question is asked once, and all of them share one deadline."""

    def __init__(self, hub: KeeperHub, deadline: float) -> None:
        self._hub = hub
        self._end = time.monotonic() + deadline

    @property
    def _timeout(self) -> float:
        return min(max(self._end - time.monotonic(), 0.001), _LONGEST)

    def _get(self, path: str) -> Reply | NoReply:
        return self._hub._exchange(CallService(method="GET", path=path, timeout=self._timeout))

    def wallet(self) -> str | RequestError | None:
        return lookups.read_wallet(self._get(lookups.USER_PATH))

    def balances(self) -> tuple[Balance, ...] | RequestError:
        return account.read_balances(self._get(account.BALANCES_PATH))

    def daily_cap(self) -> DailyCap | RequestError:
        return account.read_daily_cap(self._get(account.SPEND_CAP_PATH))
