import dataclasses
import enum
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

from keeperhub_agentkit import ToolResultError
from tests.keeperhub_agentkit.support import tool

WEI = 10**18 + 1
results = []
GIVE = tool(function=lambda _: results.pop())


def read_back(result):
    """The result as a strict reader sees it, after a trip through UTF-8."""
    results.append(result)
    return json.loads(GIVE.call({"who": ""}).encode().decode(), parse_constant=pytest.fail)


class Unit(enum.IntEnum):
    ETHER = 10**18


@attrs.frozen
class Receipt:
    gas: int


@dataclasses.dataclass
class Block:
    receipts: list


class Pair(NamedTuple):
    left: int
    right: int


class Leg(BaseModel):
    model_config = ConfigDict(frozen=True)
    wei: int


class Route(BaseModel):
    legs: frozenset[Leg]
    note: str = Field("private", exclude=True)


class Report(BaseModel):
    data: bytes
    ratio: float
    anything: Any
    key: SecretStr
    note: str = Field("private", exclude=True)

    @computed_field
    def wei(self) -> int:
        return WEI


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (None, None),
        ("text", "text"),
        ([True, 1.5], [True, 1.5]),
        ([2**53 - 1, 2**53, -(2**53)], [2**53 - 1, "9007199254740992", "-9007199254740992"]),
        pytest.param(10**5000, "1" + "0" * 5000, id="beyond str()"),
        ([Decimal("1.50"), Decimal("1e-18")], ["1.50", "0.000000000000000001"]),
        ([Decimal("1e999999"), Decimal("NaN")], ["1E+999999", "NaN"]),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        ([b"\x00\xff", bytearray(b"a")], ["0x00ff", "0x61"]),
        ({10, 9, "a", None}, [9, 10, "a", None]),
        (Unit.ETHER, "1000000000000000000"),
        (datetime(2025, 1, 31, 1, 2, 3, 4, UTC), "2025-01-31T01:02:03.000004+00:00"),
        ((date(2025, 1, 31), time(1), timedelta(days=1)), ["2025-01-31", "01:00:00", "P1D"]),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ("é\ud800", "é\ud800"),
        ({1: 0, b"a": 0, (1, 2): 0}, {"1": 0, "0x61": 0, "[1, 2]": 0}),
        (Pair(1, 2), {"left": 1, "right": 2}),
        (Block([Receipt(WEI)]), {"receipts": [{"gas": str(WEI)}]}),
        (Route(legs={Leg(wei=WEI)}), {"legs": [{"wei": str(WEI)}]}),
        (
            Report(data=b"\xff", ratio=float("inf"), anything=Receipt(1), key="kh_secret"),
            {
                "data": "0xff",
                "ratio": "Infinity",
                "anything": {"gas": 1},
                "key": "**********",
                "wei": str(WEI),
            },
        ),
    ],
)
def test_results_lose_nothing(result, expected):
    assert read_back(result) == expected


@given(st.integers() | st.decimals(allow_nan=False))
def test_a_number_survives_a_reader_of_doubles(number):
    read = read_back(number)
    assert Decimal(read if isinstance(read, str) else float(read)) == number


def test_a_shared_value_is_fine_and_a_cycle_is_named():
    shared = []
    assert read_back([shared, shared]) == [[], []]
    shared.append(shared)
    with pytest.raises(ToolResultError, match=r"result\[0\] contains itself"):
        read_back(shared)


@pytest.mark.parametrize(
    ("result", "cause"),
    [({1: "a", "1": "b"}, "both written '1'"), (Receipt, "of type type"), (iter([]), "iterator")],
)
def test_what_would_be_lost_is_an_error(result, cause):
    with pytest.raises(ToolResultError, match=cause):
        read_back(result)
