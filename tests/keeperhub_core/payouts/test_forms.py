"""JSON, lists, totals and invoice numbers."""

from decimal import Decimal

import pytest

from keeperhub_core._shared import parse_chain
from keeperhub_core.payouts import InvalidPayouts, read_payouts

USDC = parse_chain("base-mainnet").usdc
A, B, C = ("0x" + pair * 20 for pair in ("1a", "2b", "3c"))


def read(text, **options):
    options = {"chain": "base-mainnet", "token": "USDC"} | options
    return read_payouts(text.encode(), batch="dec", **options)


def transfers(text, **options):
    return [row.transfer for row in read(text, **options).rows]


@pytest.mark.parametrize(
    "text",
    [
        f'[{{"receiver": "{A}", "amount": "1.125"}}, {{"amount": 30, "receiver": "{B}"}}]',
        f'\ufeff [["{A}", 1.125], ["{B}", 3e1]]',
        f'{{"{A}": 1.125, "{B}": "30"}}',
        f'{{"chainId": 8453, "payments": [["to", "value"], ["{A}", 1.125], ["{B}", 30]]}}',
        f'Here is the list:\n\n```json\n[["{A}", 1.125], ["{B}", 30]]\n```\n',
        f'// From: {C}\n# December\n{{"{A}": 1.125, "{B}": 30}}',
        f"```csv\nto,amount\n{A},1.1250\n{B},30\n```",
        f"to,amount\n{A},1.125E+00\n{B},3.000e+01",
        f"// Writers\n{A},1.1250 // Al\n//Designers, and others\n{B},30",
        f"1.1250,{A}\n30 USDC {B}",
        f"token_address,receiver,amount,decimals\n{USDC},{A},1.1250,6\n{USDC},{B},30,",
        f"to,amount,network\n{A},1.1250,Base\n{B},30,Base network",
        f"[Final] grants\nto,amount\n{A},1.1250\n{B},30",
    ],
)
def test_each_form_gives_the_transfers_of_a_plain_table(text):
    assert transfers(text) == transfers(f"to,amount\n{A},1.1250\n{B},30")


def test_a_json_number_is_exact():
    (transfer,) = transfers(f'[["{A}", 0.123456789012345678]]', token="native")
    assert transfer.amount == Decimal("0.123456789012345678")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'[{{"to": "{A}", "amount": 5}},\n]', "not valid JSON"),
        (f'[{{"to": "{A}", "amount": 5, "amount": 6}}]', "'amount' twice"),
        (f'// May\n\n[["{A}", 5]\n["{B}", 5]]', "line 4: .*not valid JSON"),
        (f'```json\n[["{A}", 5]]\n```\n```json\n[["{B}", 5]]\n```', "not valid JSON"),
        (f'// Network: Polygon\n[["{A}", 5]]', "another chain"),
        (f'{{"polygon": [["{A}", 5]]}}', "another chain"),
        (f'{{"paid": [["{A}", 5]]}}', "already paid"),
        (f'[["{A}", "1.000"], ["{B}", "2.500,50"]]', "could be 1 or 1000"),
        (f'{{"{A}": 5, "{A}": 6}}', "twice"),
        (f'{{"paid": [["{A}", 5]], "due": [["{B}", 6]]}}', "exactly one list"),
        (f'{{"chainId": 137, "payments": [["{A}", 5]]}}', "another chain"),
        (f'[{{"to": "{A}", "amount": 5, "paid": true}}]', "already paid"),
        (f'[{{"to": "{A}", "amount": NaN}}]', "not a number"),
        (f'[{{"to": "{A}", "amount": 1e999999}}]', "not a number"),
        (f'[{{"who": "{A}", "amount": 5}}]', "--column recipient=who"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no payments"),
        ("[{}]", "needs a header"),
        (f"1,{A}\n2,{B}", "may not be amounts"),
        (f"1,000,{A}", "could be 1 or 1000"),
        (f"Al,{A},5\nBo,{B},6", "--column recipient=2"),
        (f"{A},5 // already paid", "already paid"),
        (f"to,amount\n# {A},5\n{B},6", "not an address"),
        (f"to,amount,network\n{A},5,Base Sepolia", "may not be base-mainnet"),
    ],
    ids=lambda value: value[:30],
)
def test_refused_forms(text, words):
    with pytest.raises(InvalidPayouts, match=words):
        read(text)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"to,amount\n{A},1000\n{B},250\nTotal,TOTAL", [4]),
        (f"to,amount\n{A},1000\n{B},250\n,TOTAL", [4]),
        (f"name,to,amount,Approved\nTotal,,TOTAL,\nAl,{A},1000,yes\nBo,{B},250,yes", [2]),
        (
            f"to,amount\n{A},1000\nSubtotal,1000\n{B},250\nSubtotal,250\nGrand total,TOTAL",
            [3, 5, 6],
        ),
        (f"{A} 1000\n{B} 250\nTotal: TOTAL", [3]),
        (f'[["{A}", 1000], ["{B}", 250], ["Total", TOTAL]]', [3]),
    ],
)
def test_a_totals_row_is_skipped_only_if_it_adds_up(text, lines):
    file = read(text.replace("TOTAL", "1250"))
    assert [row.transfer.amount for row in file.rows] == [1000, 250]
    assert [each.line for each in file.skipped if each.is_total] == lines
    with pytest.raises(InvalidPayouts, match="totals row, but the rows add up to"):
        read(text.replace("TOTAL", "1251"))


def test_a_totals_row_may_sum_other_columns_too():
    text = f"name,to,hours,amount\nAl,{A},3,30\nBo,{B},7,70\nTotal,,10,TOTAL"
    assert len(transfers(text.replace("TOTAL", "100"))) == 2
    with pytest.raises(InvalidPayouts, match="totals row, but the rows add up to 100"):
        read(text.replace("TOTAL", "10"))


@pytest.mark.parametrize(
    "text",
    [
        f"Total: 108 USDC\nname,to,converted,amount\nAl,{A},32,30\nBo,{B},76,70\nTotal,,108,100",
        f"name,to,amount\nAl,{A},30\nBo,{B},700\nTotal: 100 USDC,,730",
    ],
)
def test_no_other_figure_of_a_totals_row_excuses_a_wrong_total(text):
    with pytest.raises(InvalidPayouts, match="a total that the rows do not add up to"):
        read(text)


def test_a_totals_row_may_sum_an_empty_column_but_not_name_another_token():
    assert len(transfers(f"name,to,hours,amount\nAl,{A},,30\nBo,{B},,70\nTotal,,0,100")) == 2
    with pytest.raises(InvalidPayouts, match="--allow unit"):
        read(f"name,to,hours,amount\nAl,{A},3,30\nBo,{B},7,70\nTotal,,100 ETH,100")


def test_each_token_may_have_its_own_total():
    text = f"to,amount,token\n{A},5,USDC\n{B},1,ETH\n{C},6,USDC\nTotal,11,USDC\nTotal,1,ETH"
    assert len(transfers(text, token=None)) == 3


def test_a_second_payment_that_lacks_its_address_is_no_total():
    for last in (",,5", "Total Design,,5"):
        with pytest.raises(InvalidPayouts, match="no recipient"):
            read(f"name,to,amount\nAl,{A},5\n{last}")


@pytest.mark.parametrize(
    "header", ["Invoice", "Invoice no.", "Invoice #", "inv_number", "invoiceId"]
)
def test_invoice_numbers_are_references_unless_the_batch_began_without(header):
    text = f"{header},to,amount\n1001,{A},5\n1002,{B},6"
    first = read(text).rows[0]
    assert (first.transfer.task_id, first.reference_is_invoice) == ("dec:8453:ref:1001", True)
    first = read(text, scheme="recipient").rows[0]
    assert (first.transfer.task_id, first.invoice) == (f"dec:8453:to:{A}:{USDC}", "1001")
    assert not first.reference_is_invoice


@pytest.mark.parametrize("second", ["", "1001", "2027-001", "received"])
def test_invoice_numbers_that_cannot_be_references_do_not_block_a_new_batch(second):
    assert read(f"Invoice,to,amount\n1001,{A},5\n{second},{B},6").scheme == "recipient"


def test_a_row_keeps_its_name_note_and_invoice():
    text = (
        "ref,Invoice,First name,Last name,Project name,to,amount,Notes\n"
        f"po-1,77,Al,Ng,Atlas,{A},5,Logo\nINV42,,,,,{B},6,\ninvest-1,,,,,{C},7,"
    )
    assert [(r.payee, r.memo, r.invoice, r.reference_is_invoice) for r in read(text).rows] == [
        ("Al Ng", "Logo", "77", False),
        (None, None, "INV42", True),
        (None, None, None, False),
    ]
