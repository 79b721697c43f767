"""What is known about an execution, which is KeeperHub's record of a send that it accepted."""

from decimal import Decimal

import attrs

from .chains import Chain

_SOURCES = {"keeperhub": "KeeperHub", "chain": "the chain", "person": "a person"}


@attrs.frozen(kw_only=True)
class Receipt:
    """What the chain recorded about one transaction."""

    hash: str
    status: str
    """``success``, ``reverted``, or another word for a receipt that proves neither."""
    source: str = "keeperhub"
    """Who read the receipt: ``keeperhub``, or ``chain`` for your own node."""
    block_number: int | None = None
    gas_used: int | None = None


@attrs.frozen
class ExecutionSnapshot:
    """The state of an execution at one moment."""

    id: str
    """It is empty for a payment that the node showed, if no execution is known to have made it."""
    status: str
    hash: str | None = None
    link: str | None = None
    """KeeperHub's own link to the transaction in a block explorer."""
    receipts: tuple[Receipt, ...] = ()
    nonce: int | None = None
    deadline: int | None = None
    """What ends the transaction's chance to be mined, if the user's node saw it pending."""

    @property
    def has_inner_failure(self) -> bool:
        """Whether a transaction succeeded, but logged that a Safe's inner call failed."""
        return any(receipt.status == "safe_inner_failure" for receipt in self.receipts)

    @property
    def looks_paid(self) -> bool:
        """Whether a transaction seems to have succeeded, with or without proof of a payment."""
        return self.status == "completed" or self.has_inner_failure

    def explorer_link(self, chain: Chain | None) -> str | None:
        if self.hash and chain and chain.explorer_url:
            return f"{chain.explorer_url.rstrip('/')}/tx/{self.hash}"
        return self.link


@attrs.frozen
class Log:
    """One log of a transaction, in lower-case hex."""

    address: str
    topics: tuple[str, ...]
    data: str


@attrs.frozen
class Payment:
    """The evidence that a task was carried out."""

    vouched_by: str = attrs.field(validator=attrs.validators.in_(tuple(_SOURCES)))
    """``keeperhub``, ``chain`` or ``person``."""
    snapshot: ExecutionSnapshot | None = None
    received: Decimal | None = None
    remark: str = ""
    at: float = 0.0
    """When it was recorded, by the later of the local clock and the server's."""
    fee: Decimal | None = None
    """The gas fee in the native coin, if the wallet paid it and KeeperHub reported it."""
    payer: str | None = None
    """The account that the money left, if KeeperHub's trace or the node showed it."""
    logs: tuple[Log, ...] = ()
    """What a contract call's transaction logged, if the node was asked."""
    approved_by: str | None = None

    @property
    def source(self) -> str:
        """``vouched_by`` as it is written in a sentence."""
        return _SOURCES[self.vouched_by]
