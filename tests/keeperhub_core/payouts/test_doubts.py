"""The one check of the text that is not paid from, and the advice that its refusals give."""

import re

import pytest

from keeperhub_core import ConfigurationError
from keeperhub_core.payouts import InvalidPayouts, read_payouts
from keeperhub_core.payouts._shared import WARNING_KINDS

A, B, OTHER = ("0x" + pair * 20 for pair in ("1a", "2b", "7e"))
ROWS = f"{A},5\n{B},6"


def read(text, **options):
    options = {"chain": "base-mainnet", "token": "USDC"} | options
    return read_payouts(text.encode(), batch="dec", **options)


def refusal(text, **options):
    with pytest.raises(InvalidPayouts) as caught:
        read(text, **options)
    return str(caught.value)


def with_text(text):
    """The text as a title, as each kind of comment, and as a row with only a note."""
    return [
        f'"{text}"\nto,amount\n{ROWS}',
        f"to,amount\n{A},5\n# {text}\n{B},6",
        f"{A},5\n// {text}\n{B},6",
        f'to,amount,note\n{A},5\n,,"{text}"\n{B},6',
    ]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Network: Polygon", "chain"),
        ("chain id = 137", "chain"),
        ("Rewards on Arbitrum One", "chain"),
        ("OP Mainnet payouts", "chain"),
        ("BNB Chain", "chain"),
        ("Base Sepolia rehearsal", "chain"),
        ("Network: Moonriver", "unit"),
        ("token: ARB", "unit"),
        ("Payout token: Wibble", "unit"),
        (f"token: {OTHER}", "unit"),
        ("All amounts in WBL", "unit"),
        ("$WBL rewards", "unit"),
        ("USDC.e payouts", "unit"),
        ("amounts in base units", "unit"),
        ("already paid", "paid"),
        ("January (PAID)", "paid"),
        ("these were sent last week", "paid"),
        ("not to be paid", "paid"),
        ("cancelled grants", "paid"),
        ("pending KYC", "status"),
        ("Approved: no", "status"),
        ("done", "status"),
        ("Payments completed on 1 Dec", "status"),
        ("DRAFT - do not use", "paid"),
        ("Payroll (DRAFT)", "status"),
        ("Chain 137", "chain"),
        ("Payment method: Wire", "paid"),
        ("Payment type: Wire", "paid"),
        ("Payout mode = company check", "paid"),
        ("December ACH run", "paid"),
        ("SEPA payments", "paid"),
        ("To be paid by bank transfer", "paid"),
        ("Total: 99", "amount_header"),
        ("Grand total 11.50 USDC", "amount_header"),
        ("Amounts in 000s", "unit"),
        (f"tx: 0x{'9f' * 32}", "transaction_hashes"),
        ("vesting over two years", "vesting"),
    ],
)
def test_a_title_or_comment_is_refused_until_its_kind_is_allowed(text, kind):
    for file in with_text(text) if "0x" not in text else with_text(text)[:3]:
        assert f'--allow {kind} is allow=["{kind}"]' in refusal(file)
        assert f"--allow {kind}" in refusal(file, allow=set(WARNING_KINDS) - {kind})
        allowed = read(file, allow=[kind])
        assert (len(allowed.rows), [each.kind for each in allowed.warnings]) == (2, [kind])


@pytest.mark.parametrize(
    "text",
    [
        "ACME DAO payroll, January 2027 (FINAL)",
        "Network: Base",
        "Token: USDC on Base",
        "Paid in USDC",
        "To be paid on Friday",
        "not yet paid",
        "still to pay",
        "Base salaries and a 10% bonus",
        "Approved by: Finance",
        "Status: approved",
        "Status: Final",
        "Chain 8453",
        "Supply chain 2027",
        "Payment method: USDC",
        "Payment type: Salary",
        "Method: crypto",
        "Please check the cash flow first",
        "Total: 11.00 USDC",
        "Total: 2",
        "Total hours: 40",
        "Ethereum addresses from the form",
    ],
)
def test_text_that_agrees_is_skipped_and_shown(text):
    for file in map(read, with_text(text)):
        (skipped,) = file.skipped
        assert (len(file.rows), file.warnings) == (2, ())
        assert text.split()[-1] in skipped.text


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("Name", "Dai"),
        ("Vendor", "ACME"),
        ("Vendor", "Paid Media Ltd"),
        ("Company", "Void Labs"),
        ("Team", "Polygon"),
        ("Dept", "OPS"),
        ("Business unit", "Sales"),
        ("Email", "paid@example.com"),
        ("Notes", "Refund for the cancelled order"),
        ("Notes", "Optimism governance report, part 2"),
        ("Notes", "invoice was sent late"),
        ("Notes", "50 EUR at the day's rate"),
        ("Notes", "Sent invoice by email"),
        ("Notes", "Paid leave"),
        ("Notes", "Paid from the marketing budget"),
        ("Cost centre", "OPS"),
        ("Cost code", "4100"),
        ("Country code", "USA"),
        ("Project", "APOLLO"),
        ("Pay grade", "3"),
        ("Contact method", "Email"),
        ("Payment type", "SALARY"),
        ("Expense type", "Bank fees"),
        ("Notes", "Refund of PayPal fees"),
        ("Notes", "please check"),
        ("Vendor", "Stripe"),
        ("IBAN", "DE00 1234"),
        ("Notes", "total: 40"),
        ("Grant", "Round 3"),
        ("Base", "4"),
        ("Tax %", "19%"),
        ("Due date", "2027-01-31"),
        ("Payment date", "1/31/2027"),
        ("Invoice date", "31 Jan 2027"),
        ("Invoice no", "2027-001"),
        ("Payout currency", "USDC"),
        ("Payout network", "Base"),
    ],
)
def test_an_ordinary_column_needs_no_flag(header, cell):
    assert read(f'to,amount,{header}\n{A},5.5,"{cell}"').warnings == ()


@pytest.mark.parametrize("note", ["please pay on Polygon", "Logo; pay in EUR", "network: Gnosis"])
def test_a_note_is_checked_like_a_title(note):
    text = f"to,amount,note\n{A},5,{note}"
    assert "--ignore-column note" in refusal(text, allow=WARNING_KINDS)
    assert len(read(text, ignore_columns=["note"]).rows) == 1


@pytest.mark.parametrize(
    ("header", "due", "doubtful"),
    [
        ("Notes", "paid in USDC", "paid in USDC on 1 Dec"),
        ("Notes", "paid from the Safe", "Paid from the Safe last week"),
        ("Notes", "", "paid through Deel"),
        ("Notes", "", "fully paid"),
        ("Notes", "", "hold until January"),
        ("Notes", "", "duplicate of row 2"),
        ("Notes", "", "KYC not done"),
        ("Notes", "", "pay on Arbitrum instead"),
        ("Receipt", "", "https://basescan.org/tx/0x9f9f..."),
        ("Status", "Approved", "Pending"),
        ("Status", "Approved", ""),
        ("Status", "Pending", "Paid"),
        ("Approved", "\u2705", "\u23f3"),
        ("Approved", "\u2714\ufe0f", "\u2718"),
        ("Approved", "1 Dec 2026", "??"),
        ("Approved by", "Finance", "n/a"),
        ("Include?", "TRUE", "FALSE"),
        ("Signed off", "yes", "no"),
        ("Blocked", "no", "yes"),
        ("Payment method", "Crypto", "Wire"),
        ("Payment method", "On-chain transfer", "Off-chain"),
        ("Payment method", "Wallet", "Google Wallet"),
        ("Payment type", "Salary", "Wire"),
        ("Payment type", "Bonus", "Same-day ACH"),
        ("paymentType", "Invoice", "Paper check"),
        ("Mode of payment", "USDC", "SEPA credit transfer"),
        ("Type", "Grant", "Credit card"),
        ("Paid via", "Crypto", "Cheque"),
        ("How", "Wallet", "Cash"),
        ("Notes", "Wireframes", "Logo; please pay by international wire"),
        ("Notes", "", "prefers PayPal"),
        ("Notes", "Wired magazine", "wired 3 Dec"),
        ("Notes", "Wire fee sent back", "wire sent"),
        ("Notes", "Cheque printer", "cheque 1042 processed"),
        ("Notes", "", "Wire instead of USDC"),
        ("Notes", "Fix pay by card button", "pay by bank transfer this month"),
        ("Wire?", "no", "yes"),
        ("Paid?", "pending", "OK"),
        ("Name", "Sent Mail Inc", "Hosting (paid)"),
        ("Pay via", "USDC on Base", "PayPal"),
        ("Employment status", "Full-time", "Terminated"),
    ],
)
def test_a_row_that_may_not_be_due_is_refused_until_it_is_deleted(header, due, doubtful):
    first = f"to,amount,{header}\n{A},5,{due}"
    assert refusal(f"{first}\n{B},6,{doubtful}").startswith("line 3: ")
    assert read(first).warnings == ()


def test_a_total_in_json_must_be_the_sum():
    text = f'{{"total": %s, "payments": [["{A}", 5], ["{B}", 6.5]]}}'
    assert "the rows do not add up to" in refusal(text % "99")
    assert "the rows do not add up to" in refusal(text % '"2,000.50"')
    assert len(read(text % "11.5").rows) == 2


def test_a_sign_off_is_checked_like_a_title():
    table = f"name,to,amount\nHosting,{A},5\nPrinting,{B},6\n"
    assert len(read(table + "Prepared by,Finance,\nDate:,2027-01-31,").skipped) == 2
    assert "--allow status" in refusal(table + "Approved by,pending,")
    assert "no recipient" in refusal(table + "Designed by Studio,,7")


def test_a_recipients_header_may_name_only_this_chain():
    for header in ("Base address", "ETH address", "Ethereum wallet"):
        assert len(read(f"{header},amount\n{ROWS}").rows) == 2
    assert "--allow chain" in refusal(f"Polygon address,amount\n{ROWS}")
    assert len(read(f"Polygon address,amount\n{ROWS}", allow=["chain"]).rows) == 2


@pytest.mark.parametrize(
    ("field", "header", "cell"),
    [
        ("amount", "percent of pool", "62.5"),
        ("amount", "Pool %", "62.5"),
        ("amount", "Cut", "62.5%"),
        ("amount", "Share", "62.5"),
        ("amount", "Fee (USD)", "62.5"),
        ("amount", "Earned", "$62.5"),
        ("amount", "Already paid", "62.5"),
        ("recipient", "Safe on Polygon", B),
    ],
)
def test_only_a_column_that_would_be_accepted_is_suggested(field, header, cell):
    other, good = (f"to,{A}", "5") if field == "amount" else ("amount,5", A)
    label, value = other.split(",")
    alone = f"{label},{header}\n{value},{cell}"
    assert "--column" not in refusal(alone)
    assert refusal(alone, columns={field: header})
    both = f"{label},{header},Thing\n{value},{cell},{good}"
    assert set(re.findall(r"--column (\w+=\S+)", refusal(both))) == {f"{field}=Thing"}
    assert len(read(both, columns={field: "Thing"}, ignore_columns=[header]).rows) == 1


def test_an_unknown_kind_is_refused():
    with pytest.raises(ConfigurationError, match="'everything' is not one of"):
        read(ROWS, allow=["everything"])
