"""The values of keeperhub-sdk, and its lifecycle without any I/O."""

from ._chains import Chain
from ._errors import InvalidTransfer, KeeperHubError
from ._transfer import Transfer

__all__ = ["Chain", "InvalidTransfer", "KeeperHubError", "Transfer"]
