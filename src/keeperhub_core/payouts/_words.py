"""Splits text into words, and holds the word lists that several modules use."""

import re
import unicodedata

from .._values.chains import CHAINS


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNITS = word_set(
    "usdc usdbc usdt usds usde pyusd eurc dai gho weth steth wbtc cbbtc btc ether matic xdai sol "
    "arb aave crv ldo mkr grt snx pepe shib doge xrp trx busd tusd frax lusd usdg "
    "usd eur gbp chf jpy cny inr cad aud brl sek nok dkk pln mxn sgd hkd nzd zar ngn krw "
    "dollar dollars euro euros peso pesos rupees yen wei gwei cent cents thousands millions"
) | {chain.coin.lower() for chain in CHAINS if chain.coin}
# Month names, in the languages that spreadsheets most often write dates in.
MONTHS = word_set(
    "jan feb mar apr may jun jul aug sep sept oct nov dec january february march april june july "
    "august september october november december "
    "januar februar mrz mai juni juli okt oktober dez dezember "
    "janv janvier fevr mars avr avril juin juil juillet aout septembre octobre novembre decembre "
    "ene enero febrero marzo abr abril mayo junio julio ago agosto septiembre octubre noviembre "
    "dic diciembre fev set out gen mag giu lug ott mrt mei maj"
)
_WORD = re.compile(r"[^\W_]+|\S")
_CAMEL = re.compile("(?<=[a-z]{2})(?=[A-Z])")


def words_of(text: str) -> list[str]:
    """Split text into lower-case words without accents. A currency or percent sign is a word."""
    if not text.isascii():
        text = "".join(
            char
            for char in unicodedata.normalize("NFKD", text)
            if unicodedata.category(char) not in ("Mn", "Cf")
        )
    found = _WORD.findall(_CAMEL.sub(" ", text).casefold())
    return [word for word in found if word.isalnum() or is_unit(word) or word == "%"]


def is_unit(word: str) -> bool:
    return word in UNITS or (len(word) == 1 and unicodedata.category(word) == "Sc")
