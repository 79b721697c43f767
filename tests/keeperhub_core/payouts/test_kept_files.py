"""Files as teams really keep them, with columns that the payment does not use."""

from decimal import Decimal

import pytest

from keeperhub_core import ConfigurationError, InvalidTransfer, SupportedToken
from keeperhub_core._shared import parse_chain
from keeperhub_core.payouts import InvalidPayouts, read_payouts
from keeperhub_core.payouts._shared import WARNING_KINDS

USDC = parse_chain("base-sepolia").usdc
A, B, C, DAI, OTHER = ("0x" + pair * 20 for pair in ("1a", "2b", "3c", "da", "7e"))
HASH = "0x" + "9f" * 32
LISTED = [
    SupportedToken(address=DAI, symbol="DAI", decimals=2, is_stablecoin=True),
    SupportedToken(address=OTHER, symbol="TWIN", decimals=18, is_stablecoin=False),
    SupportedToken(address=C, symbol="twin", decimals=18, is_stablecoin=False),
]


def find_tokens(name):
    return [token for token in LISTED if name in (token.symbol.upper(), token.address)]


def read(text, **options):
    options = {"chain": "base-sepolia", "token": "USDC", "find_tokens": find_tokens} | options
    return read_payouts(text.encode(), batch="dec", **options)


def amounts(file):
    return {row.transfer.recipient: str(row.transfer.amount) for row in file.rows}


def problem(text, **options):
    with pytest.raises(InvalidPayouts) as caught:
        read(text, **options)
    (only,) = caught.value.problems
    return only


def with_column(header, first, second):
    return f"wallet,amount,{header}\n{A},5,{first}\n{B},6,{second}\n"


@pytest.mark.parametrize(
    ("header", "marked", "due"),
    [
        ("Status", "Paid", "Pending"),
        ("Status", "PAID", "UNPAID"),
        ("Payment status", "Canceled by payee", ""),
        ("Grant state", "paid 3 March", "not paid"),
        ("Status", "Do not pay", "to be paid"),
        ("Status", "on hold", "approved"),
        ("Status", "pending - cancelled", "open"),
        ("Status", "not to be paid", "not yet paid"),
        ("Status", "to be cancelled", "ready to pay"),
        ("Do not pay", "x", ""),
        ("Exclude", "x", ""),
        ("Payout sent", "yes", "no"),
        ("Paid?", "yes", "no"),
        ("Paid", "TRUE", "FALSE"),
        ("Paid", "\u2705", "-"),
        ("Date paid", "2027-01-05", ""),
        ("Already paid", "5", "0.00"),
        ("Progress", "Rejected", "Reviewing"),
        ("Reason", "cancelled", "damaged"),
        ("Notes", "Logo design - already paid", "paid leave in May"),
        ("Notes", "paid via bank", "to be paid on Friday"),
        ("Name", "Al (do not pay)", "Bo"),
    ],
)
def test_a_row_that_is_marked_as_paid_or_cancelled_is_refused(header, marked, due):
    text = with_column(header, due, marked)
    found, name = problem(text), header.partition(",")[0]
    assert (found.lines, name in found.cause) == ((3,), True)
    assert "--ignore-column" in found.cure
    assert amounts(read(text, ignore_columns=[name])) == {A: "5", B: "6"}


@pytest.mark.parametrize(
    ("header", "first", "second", "warnings"),
    [
        ("Status", "Pending", "Approved", ["status"]),
        ("Status", "Awaiting payment", "Approved", []),
        ("Status,Tx hash", "Pending,", "pending,", []),
        ("State", "Ohio", "Texas", []),
        ("Paid hours", "8", "4", []),
        ("Notes", "paid leave in May", "sent invoice late", []),
        ("Start date", "2020-01-01", "2021-06-01", []),
        ("Cliff", "0", "0", []),
        ("Status", "Completed", "Pending", ["status"]),
        ("Status", "Ask finance", "Pending", ["status"]),
        ("Status", "Awaiting payment", "-", []),
        ("Status", "Awaiting approval", "Pending", ["status"]),
        ("Status", "\u274c", "Pending", ["status"]),
        ("Approved", "TRUE", "FALSE", ["status"]),
        ("Approved", "\u2705", "\u274c", ["status"]),
        ("Approved", "yes", "", ["status"]),
        ("Approved by", "Finance", "Board", []),
        ("Total paid", "5", "0", ["status"]),
        ("Paid so far", "0", "0.00", []),
        ("Payment done?", "yes", "no", ["status"]),
        ("Tasks completed", "3", "4", []),
        ("Approved", "yes", "pending", ["status"]),
        ("Approved", "5 Jan", "maybe", ["status"]),
        ("Approved by", "Finance", "TBD", ["status"]),
        ("KYC", "passed", "failed", ["status"]),
        ("Notes", "pending KYC", "Logo", ["status"]),
        ("Duration", "1 year", "1 year", ["schedule"]),
        ("Original tx", HASH, f"https://explorer.test/tx/{HASH}", ["transaction_hashes"]),
        ("Period start,Period end", "1 May,7 May", "1 May,7 May", ["schedule"]),
        ("startTime,duration", "1800000000,86400", "1800000000,86400", ["schedule"]),
    ],
)
def test_a_doubtful_column_is_refused_until_it_is_ignored_or_allowed(
    header, first, second, warnings
):
    text = with_column(header, first, second)
    if warnings:
        assert "--ignore-column" in problem(text).cure
    file = read(text, allow=warnings)
    assert amounts(file) == {A: "5", B: "6"}
    assert [warning.kind for warning in file.warnings] == warnings
    assert read(text, ignore_columns=header.split(",")).warnings == ()


def test_no_allowed_kind_pays_a_row_that_a_column_shows_to_be_paid():
    for header, paid, due in [("Status", "Paid", "due"), ("Status,Tx", f"Done,{HASH}", "due,")]:
        assert problem(with_column(header, due, paid), allow=WARNING_KINDS).lines == (3,)


@pytest.mark.parametrize("header", ["Cliff", "vestingPeriod", "Unlock date", "Vesting (months)"])
def test_vesting_is_refused(header):
    assert "vesting" in problem(with_column(header, "12", "12")).cause


def test_a_column_that_lost_the_choice_is_still_checked():
    text = f"wallet,amount,Payment\n{A},5,paid\n"
    assert "says 'paid'" in problem(text, columns={"amount": "amount"}).cause
    for column, cell in [("Amount paid", "5"), ("Pay?", "no")]:
        text = f"wallet,amount,{column}\n{A},5,{cell}"
        assert "not due now" in problem(text, columns={"amount": "amount"}).cause
    text, columns = f"wallet,amount,token,currency\n{A},5,USDC,EUR", {"token": "token"}
    assert "--ignore-column currency" in problem(text, columns=columns).cure
    assert amounts(read(text, columns=columns, ignore_columns=["currency"])) == {A: "5"}


def test_a_column_of_money_counts_although_a_cell_is_not_a_number():
    text = f"wallet,Total,Award\n{A},30,60\n{B},10,20\n{C},1,n/a"
    assert "--column amount=Award" in problem(text).cure


@pytest.mark.parametrize(
    "header", ["Gross amount,Net payable", "Fee amount,Award", "Amount,Remaining"]
)
def test_any_amount_beside_another_sum_of_money_is_refused_until_one_is_chosen(header):
    text = f"wallet,{header}\n{A},30,20"
    assert "--column amount=" in problem(text).cure
    assert read(text, columns={"amount": "2"}).warnings == ()


@pytest.mark.parametrize("header", ["Reward (OP)", "AWARD (ARB)", "Fee in pesos"])
def test_a_chosen_amount_is_refused_for_a_word_in_the_place_of_a_unit(header):
    assert "may not be USDC" in problem(f"to,{header}\n{A},5", columns={"amount": "2"}).cause


def test_an_unfinished_first_row_is_not_taken_for_the_header():
    columns = {"recipient": "2", "amount": "3"}
    for first in ("Al,,,no", "Al,tbd,tbd,no"):
        with pytest.raises(InvalidPayouts, match=r"(?s)line 2: .*says 'yes'"):
            read(f"Member,Send here,Fee,Paid?\n{first}\nBo,{A},5,yes", columns=columns)


def test_a_table_without_a_header_keeps_its_rows_and_its_thousands():
    columns = {"recipient": "2", "amount": "3"}
    assert amounts(read(f"1,{A},5\n2,{B},3", columns=columns)) == {A: "5", B: "3"}
    assert "its comma split" in problem(f"Al,{A},1,500\nBo,{B},1,200", columns=columns).cause


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Votes,Total,Prize", "7,7,50"),
        ("Quantity,Price,Cost", "2,25,50"),
        ("Total,Fee,Award", "55,5,50"),
        ("Grant,Score,Sum", "50,3,9"),
    ],
)
def test_a_weak_amount_beside_money_is_refused_until_one_is_chosen(header, cells):
    text = f"wallet,{header}\n{A},{cells}\n"
    money = header.split(",")[cells.split(",").index("50")]
    assert f"--column amount={money}" in problem(text).cure
    assert amounts(read(text, columns={"amount": money.lower()})) == {A: "50"}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Hours,Rate,Total", "2,25,50"),
        ("Hours,Fee,Total", "2,25,50"),
        ("Total,Fee,Hours", "50,25,2"),
        ("Stipend,Bonus,Total", "50,,50"),
        ("Earned,Fee,Total", "52.5,2.5,50"),
        ("Grant ID,Total", "17,50"),
        ("Total,Award", "50,50"),
    ],
)
def test_a_total_that_the_other_columns_explain_is_paid(header, cells):
    assert amounts(read(f"wallet,{header}\n{A},{cells}\n")) == {A: "50"}


@pytest.mark.parametrize(
    ("header", "warnings"),
    [
        ("Bounty Amount", []),
        ("GRANT AMOUNT (USDC)", []),
        ("March 2027 amount", []),
        ("Hackathon amount", ["amount_header"]),
    ],
)
def test_a_word_in_the_amounts_header_is_not_a_unit(header, warnings):
    text = f"to,{header}\n{A},5"
    assert [warning.kind for warning in read(text, allow=warnings).warnings] == warnings
    assert read(text, columns={"amount": header}).warnings == ()


@pytest.mark.parametrize(
    "header",
    ["Grant amount (USD)", "sek_amount", "PEPE amount", "Amount in pesos", "raw amount"],
)
def test_a_unit_in_the_amounts_header_is_refused(header):
    assert "may not be USDC" in problem(f"to,{header}\n{A},5").cause


def test_choosing_a_column_does_not_turn_dollars_into_usdc():
    assert "may not be USDC" in problem(f"to,Fee (USD)\n{A},5", columns={"amount": "2"}).cause


def test_a_missing_column_is_named_with_the_flag_that_chooses_it():
    text = f"Report for May\nMember;Send here;Fee earned\nAl;{A};5\n"
    with pytest.raises(InvalidPayouts) as caught:
        read(text)
    assert [(each.line, each.cure) for each in caught.value.problems] == [
        (2, 'choose one with --column recipient="Send here"'),
        (2, 'choose one with --column amount="Fee earned"'),
    ]
    file = read(text, columns={"recipient": "send here", "amount": "3"})
    assert amounts(file) == {A: "5"}
    assert file.columns == {"recipient": "Send here", "amount": "Fee earned"}
    assert (file.other_columns, file.rows[0].other_cells) == (("Member",), ("Al",))


def test_a_column_of_addresses_is_suggested_whatever_its_header():
    with pytest.raises(InvalidPayouts, match='--column recipient="Pay to"'):
        read(f"Pay to,Amount\n{A},5")


def test_a_header_that_a_shell_would_run_is_suggested_by_its_number():
    assert problem(f"wallet,`id` x\n{A},5").cure.endswith("--column amount=2")


def test_a_table_without_a_header_is_read_by_numbers_and_loses_no_row():
    columns = {"recipient": "2", "amount": "3"}
    assert amounts(read(f"Al,{A},5\nBo,{B},6", columns=columns)) == {A: "5", B: "6"}
    for first in ("Al,al.eth,5", "Al,,5", "Al,to come,5 USDC"):
        assert problem(f"{first}\nBo,{B},6", columns=columns).line == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": {"amount": "fee"}}, "no column 'fee'"),
        ({"columns": {"reference": "9"}}, "no column '9'"),
        ({"ignore_columns": ["stauts"]}, "no column 'stauts'"),
        ({"columns": {"reference": "name"}, "ignore_columns": ["name"]}, "two purposes"),
        ({"ignore_columns": ["amount"]}, "a header for the amount"),
    ],
)
def test_a_wrong_choice_is_refused(options, words):
    assert words in problem(with_column("name", "Al", "Bo"), **options).cause


def test_an_unknown_field_is_refused():
    with pytest.raises(ConfigurationError, match="'sum' is not a field"):
        read(f"{A},5", columns={"sum": "2"})


@pytest.mark.parametrize(
    "text",
    [
        f"Name (optional),Wallet or ENS,Amount,Token\nAl,{A},5,USDC",
        f"token_type,token_address,receiver,amount,id\nerc20,basesep:{USDC},BaseSep:{A},5,0",
        f"{A},5,usdc",
        f"basesep:{A};5;{USDC}",
    ],
)
def test_other_spellings_of_a_row_have_its_task_id(text):
    (row,) = read(text, token=None).rows
    assert (row.transfer.task_id, row.transfer.amount) == (f"dec:84532:to:{A}:{USDC}", 5)


@pytest.mark.parametrize("prefix", ["base", "eth", "nowhere"])
def test_another_chains_prefix_is_refused(prefix):
    assert "does not name base-sepolia" in problem(f"to,amount\n{prefix}:{A},5").cause


def test_a_blank_token_is_native_only_if_the_flag_says_so():
    text = f"token_address,receiver,amount\n,{A},0.001"
    assert read(text, token="native").rows[0].transfer.token == "native"
    assert "--token native" in problem(text, token=None).cure
    assert "names no token" in problem(text).cause


def test_a_scripts_exponent_is_exact_and_a_spreadsheets_is_refused():
    assert read(f"{A},4.3219e-05", token=OTHER).rows[0].transfer.amount == Decimal("0.000043219")
    assert "rounded" in problem(f"{A},4.3219E-05", token=OTHER).cause


def test_a_symbol_gives_the_same_task_as_its_address():
    by_symbol, by_address = (read(f"{A},5,{name}", token=None) for name in ("dai", DAI))
    assert by_symbol.rows == by_address.rows
    assert by_symbol.symbols == {"DAI": LISTED[0]}
    assert read(f"to,DAI amount,token\n{A},5 DAI,{DAI}", token="DAI").rows[0].transfer.token == DAI
    assert "DAI has 2" in problem(f"{A},0.125", token="DAI").cause


def test_an_ambiguous_or_unlisted_symbol_is_refused():
    assert f"{OTHER} or {C}" in problem(f"{A},5,TWIN", token=None).cure
    with pytest.raises(InvalidTransfer, match="not a token that KeeperHub lists on polygon"):
        read(f"{A},5", token="ETH", chain="polygon-mainnet")


def test_rounding_down_reports_what_it_cut():
    file = read(f"{A},0.6666667,USDC\n{B},0.129,{DAI}", token=None, round_down=True)
    assert amounts(file) == {A: "0.666666", B: "0.12"}
    assert [row.rounded_off for row in file.rows] == [Decimal("7e-7"), Decimal("0.009")]
    assert "rounds to 0" in problem(f"{A},0.0000001", round_down=True).cure
    unlisted = read(f"{A},0.129", token=B, round_down=True)
    assert (amounts(unlisted), unlisted.warnings[0].kind) == ({A: "0.129"}, "unchecked")


def test_rows_with_the_same_problem_share_one_message():
    rows = [f"r{n},{A},{'1' if n in (3, 5) else f'{n}.1234567'}" for n in range(1, 300)]
    found = problem("\n".join(["ref,to,amount", *rows]))
    assert len(found.lines) == 297
    assert str(found).startswith("lines 2, 3, 5, 7-300 have the same problem. On line 2: 1.1234567")
