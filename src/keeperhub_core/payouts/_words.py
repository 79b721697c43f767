"""Words that suggest an asset, a unit, a chain, a date or a status."""

import re
import unicodedata

from .._values.chains import CHAINS


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNITS = word_set(
    "usdc usdbc usdt usds usde pyusd eurc dai gho weth steth wbtc cbbtc btc ether matic xdai sol "
    "usd eur gbp chf jpy cny inr cad aud brl dollar dollars euro euros "
    "wei gwei cent cents thousands millions"
) | {chain.coin.lower() for chain in CHAINS if chain.coin}
NETWORKS = word_set("mainnet testnet sepolia solana gnosis bsc tron") | {
    chain.name.partition("-")[0] for chain in CHAINS
}
# Month names, in the languages that spreadsheets most often write dates in.
MONTHS = word_set(
    "jan feb mar apr may jun jul aug sep sept oct nov dec january february march april june july "
    "august september october november december "
    "januar februar mrz mai juni juli okt oktober dez dezember "
    "janv janvier fevr mars avr avril juin juil juillet aout septembre octobre novembre decembre "
    "ene enero febrero marzo abr abril mayo junio julio ago agosto septiembre octubre noviembre "
    "dic diciembre fev set out gen mag giu lug ott mrt mei maj"
)
PAID = word_set("paid sent settled disbursed transferred executed refunded bezahlt pagado paye")
NOT_PAYABLE = PAID | word_set(
    "cancelled canceled void voided rejected declined denied withdrawn hold skip skipped exclude "
    "excluded storniert cancelado annule"
)
"""Statuses that say that a row is paid, or must not be paid."""
DONE = word_set("done complete completed confirmed success succeeded successful processed closed")
"""Statuses that may describe either the payment or the work that it pays for."""
PAYABLE = word_set(
    "pending unpaid unsent due open owed outstanding approved accepted ready new todo tbd queued "
    "awaiting payable active ok no n false none"
)
STATUS_WORDS = NOT_PAYABLE | DONE | PAYABLE | word_set("yes true")
_WORD = re.compile(r"[^\W_]+|\S")
_CAMEL = re.compile("(?<=[a-z]{2})(?=[A-Z])")


def words_of(text: str) -> list[str]:
    """Split text into lower-case words without accents. A currency or percent sign is a word."""
    bare = "".join(
        char
        for char in unicodedata.normalize("NFKD", text)
        if unicodedata.category(char) not in ("Mn", "Cf")
    )
    found = _WORD.findall(_CAMEL.sub(" ", bare).casefold())
    return [word for word in found if word.isalnum() or is_unit(word) or word == "%"]


def is_unit(word: str) -> bool:
    return word in UNITS or (len(word) == 1 and unicodedata.category(word) == "Sc")
