"""Moved."""

from .._values.account import DEFAULT_TRANSFER_CAP as DEFAULT_TRANSFER_CAP
from .._values.account import Account as Account
from .._values.account import Balance as Balance
from .._values.account import DailyCap as DailyCap
from .._values.account import LookupFailed as LookupFailed
from .._values.account import SupportedToken as SupportedToken
