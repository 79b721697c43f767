import csv
import io
import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keeperhub_core import ConfigurationError, InvalidTransfer, KeeperHubError
from keeperhub_core._shared import parse_chain
from keeperhub_core.payouts import InvalidPayouts, read_payouts
from keeperhub_core.payouts._text import MAX_BYTES, MAX_ROWS
from tests.needs import need
from tests.paths import SHARED

CHAIN = parse_chain("base-sepolia")
USDC = CHAIN.usdc
A, B, OTHER = ("0x" + pair * 20 for pair in ("1a", "2b", "7e"))
SAMPLES = SHARED / "payouts"


def read(text, token="USDC", batch="dec", chain=CHAIN):
    data = text if isinstance(text, bytes) else text.encode()
    return read_payouts(data, batch=batch, chain=chain, token=token)


def pays(text, token="USDC"):
    transfers = [row.transfer for row in read(text, token).rows]
    return [(each.recipient, each.amount, each.token) for each in transfers]


def problems(text, token="USDC"):
    with pytest.raises(InvalidPayouts) as caught:
        read(text, token)
    return caught.value.problems


def assert_refused(text, line, words, token="USDC"):
    (problem,) = problems(text, token)
    assert problem.line == line
    assert words in str(problem)
    assert problem.cure


def table(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def with_amounts(*amounts):
    return table(("recipient", "amount"), *zip((A, B), amounts, strict=False))


def with_reference(reference):
    return table(("reference", "recipient", "amount"), (reference, A, 5))


def task_id_of(reference):
    return read(with_reference(reference)).rows[0].transfer.task_id


@pytest.mark.parametrize(
    "text",
    [
        f"recipient,amount\n{A},7.25\n{B},30",
        f"\ufeffrecipient,amount\r\n{A},7.25\r\n{B},30\r\n",
        f"recipient,amount\r{A},7.25\r{B},30\r",
        f"sep=;\nPayee;Value\n{A};7,25\n{B};30\n",
        f"Amount (USDC)\tWallet Address\n7.25\t{A}\n30\t{B}\n",
        f"to|USDC\n{A}|7.25\n{B}|30\n",
        f'"recipientAddress", "AMOUNT"\n"{A}", "7,25"\n"{B}", "30.00"\n',
        f"Grants, round 4;;\nPaid from {OTHER};;\n;;\n;Wallet;Payout\n;{A};7.25\n;;\n;{B};30\n",
        f'Recipient,Wallet,Amount,Note\nZoë,{A},7.25,"logo,\nicons"\nDai,{B},30\n',
        f"id,address,amount,hours\n1,{A},7.25,1\n2,{B},30,10\n",
        f"to,amount,,\n\u200b{A}\xa0,7.25 USDC,,\nto,amount,,\n'0x{B[2:].upper()},+30,,\n",
        f"to,amount,Currency,Network\n{A},7.25,usdc,Base Sepolia\n{B},30,{USDC},84532\n",
        f"to,amount,note\n# first half\n{A},7.25,was 7 EUR\n{B},30,\n",
        f"to,amount,remarks\n{A},7.25,checked\n,,checked\n{B},30,checked\n",
        f"{A} 7.25\n\n{B} = 30\n",
        f'December 2025 payouts\n"{A}";"7,25";\n{B}\t30\n',
        f'"{A},7.25"\n{B}, 30 USDC\n',
    ],
)
def test_the_ways_of_saving_a_file_give_the_same_transfers(text):
    file = read(text)
    assert file.scheme == "recipient"
    assert pays(text) == [(A, Decimal("7.25"), USDC), (B, 30, USDC)]
    assert [row.transfer.task_id for row in file.rows] == [
        f"dec:84532:to:{A}:{USDC}",
        f"dec:84532:to:{B}:{USDC}",
    ]


def test_rows_keep_their_lines_and_references():
    file = read(f'sep=,\nTask ID,to,amount,note\n\nINV-1,{A},1,"a\nb"\n007,{A},2\n')
    assert file.scheme == "reference"
    assert [(row.line, row.reference, row.transfer.task_id) for row in file.rows] == [
        (4, "INV-1", "dec:84532:ref:inv-1"),
        (6, "007", "dec:84532:ref:7"),
    ]


def test_a_file_may_pay_several_tokens():
    text = f"token_type,token_address,receiver,amount,id\nerc20,{OTHER},{A},2\nnative,,{A},0.5,\n"
    assert pays(text, None) == [(A, 2, OTHER), (A, Decimal("0.5"), "native")]
    row = read(f"to,amount,token\n{A},1,eth", None).rows[0]
    assert row.transfer.task_id == f"dec:84532:to:{A}:native"


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        ("1,234.56", "1234.56"),
        ("1.234,56", "1234.56"),
        ("1\u202f234,5", "1234.5"),
        ("1'234", "1234"),
        ("1,234,567", "1234567"),
        ("0,125", "0.125"),
        ("1234.567", "1234.567"),
        (".5", "0.5"),
        ("1E-06", "0.000001"),
        ("2,5e-3", "0.0025"),
        ("1.23E-04", "0.000123"),
        ('="12.50"', "12.5"),
        ("USDC 4", "4"),
    ],
)
def test_amounts(cell, amount):
    assert pays(with_amounts(cell)) == [(A, Decimal(amount), USDC)]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("1,000", "could be 1 or 1000"),
        ("1.125", "write 1.1250 or 1125"),
        ("1.23457E+11", "rounded"),
        ("1E+08", "rounded"),
        ("1.25E+01", "rounded"),
        ("1.251E+03", "rounded"),
        ("1.23E-02", "rounded"),
        ("$5", "may not be USDC"),
        ("5 USD", "may not be USDC"),
        ("5k", "may not be USDC"),
        ("5%", "may not be USDC"),
        ("(5)", "negative"),
        ("5-", "negative"),
        ("\u22125", "negative"),
        ("0", "not above zero"),
        ("0.0000001", "too many decimals"),
        ("12,34,56", "not a number"),
        ("1.2.2025", "not a number"),
        ("12 5", "not a number"),
        ("#DIV/0!", "not a number"),
        ("", "no amount"),
    ],
)
def test_refused_amounts(cell, words):
    assert_refused(with_amounts(cell), 2, words)


def test_other_rows_prove_a_decimal_mark_but_never_a_thousand():
    assert pays(with_amounts("1.125", "0.5"))[0][1] == Decimal("1.125")
    assert pays(with_amounts("1,125", "0,5"))[0][1] == Decimal("1.125")
    assert_refused(with_amounts("1,000", "2,000.50"), 2, "could be 1 or 1000")
    assert_refused(with_amounts("1.000", "0,5"), 2, "could be 1 or 1000")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (f"to,amount,Payout currency\n{A},5,x", 2, "may name a token"),
        (f"to,amount,decimals\n{A},5,18", 2, "decimals of USDC are 6"),
        (f"to,amount,via\n{A},5,Polygon", 2, "'Polygon'"),
        (f"to,amount,what\n{A},5,PEPE", 2, "'PEPE'"),
        (f"to,,amount\n{A},{OTHER},5", 2, "column 2"),
        (f"to,amount,total\n{A},5,6", 1, "could be the amount"),
        (f"to,wallet,amount\n{A},{B},5", 1, "could be the recipient"),
        (f"to,Amount (€)\n{A},5", 1, "may not be USDC"),
        (f"to,amount_wei\n{A},5", 1, "may not be USDC"),
        (f"to,ETH\n{A},5", 1, "may not be USDC"),
        (f"All in EUR\nto,amount\n{A},5", 1, "names EUR"),
        (f"to,amount,token\n{A},5,native", 2, "--token says USDC"),
        (f"to,amount,token\n{A},5,", 2, "names no token"),
        (f"to,amount,token\n{A},5,DAI", 2, "not a token"),
        (f"to,amount,chain\n{A},5,base", 2, "may not be base-sepolia"),
        (f"token_type,token,to,amount\nnative,USDC,{A},5", 2, "token type is native"),
        (f"token_type,token,to,amount,id\nnft,{OTHER},{A},,3", 2, "NFTs"),
        (f"token_address,to,amount,id\n{USDC},{A},1,3", 2, "NFTs"),
        (f"to,amount\n{USDC},5", 2, "token's own contract"),
        (f"to,amount\n{A},5\nTotal,6", 3, "totals row"),
        (f"name,to,amount\nAl,{A},5\nTotal,{B},5", 3, "totals row"),
        (f"to,amount\n{A},5\n,5", 3, "no recipient"),
        (f"to,amount\n{A},1,000", 2, "extra cell"),
        (f"to,amount,note\n{A},12,50", 2, "split into two cells"),
        (f"to,amount,batch\n{A},1,000", 2, "split into two cells"),
        (f"to,amount,ref\n{A},1,500,", 2, "split into two cells"),
        (f'to,amount\n{A},"1"5', 2, "cannot be read as CSV"),
        (f'to,amount,note\n{A},5,"open\n{B},6,shut"', 2, "swallowed"),
        (f"{A},5\nto,amount\n{B},6", 1, "above the header"),
        (f"{A[:-1]},5\n{B},6", 1, "not an address"),
        (f"{A[2:]} 5\n{B} 6", 1, "not an address"),
        (f"alice 5\n{B} 6", 1, "not an address"),
        (f"{A}\n{B} 6", 1, "no amount"),
        (f"to,owed\n{B},6", 1, "needs a header"),
        (f"{A},12,5", 1, "several cells"),
        (f"{A} 5 100", 1, "several cells"),
        (f"{A},1,000", 1, "could be 1 or 1000"),
        (f"{A} 5\n0x{A[2:].upper()} 6", 2, "lines 1 and 2"),
        (f"ref,to,amount\nx1,{A},5\n,{B},6", 3, "no reference"),
        (f"ref,to,amount\n07,{A},5\n7,{B},6", 3, "lines 2 and 3"),
        ("to,amount\n", None, "no payments"),
        ("", None, "no payments"),
        (f"name,to,amount\nZoë,{A},5".encode("cp1252"), 2, "CSV UTF-8"),
        (f"{A},5".encode("utf-16"), 1, "CSV UTF-8"),
        (f"{A},5".encode("utf-16-le"), None, "CSV UTF-8"),
    ],
)
def test_refused_files(text, line, words):
    assert_refused(text, line, words)


def test_a_token_is_never_assumed():
    assert_refused(f"{A} 5\n{B} 6", None, "--token", token=None)
    with pytest.raises(InvalidTransfer, match="token"):
        read(f"{A} 5", token="dollars")


def test_one_report_holds_every_problem_and_crosses_processes():
    with pytest.raises(KeeperHubError) as caught:
        read(f"ref,to,amount\n1-2,bob.eth,-1\nx,{A},5,6\n,{B},0.1234567\n")
    error = pickle.loads(pickle.dumps(caught.value))
    assert [(problem.line, problem.value) for problem in error.problems] == [
        (2, "bob.eth"),
        (2, "1-2"),
        (2, "-1"),
        (3, "6"),
        (4, ""),
        (4, "0.1234567"),
    ]
    assert str(error).splitlines() == [
        *map(str, error.problems),
        "In Python, --round-down is round_down=True.",
    ]


def test_limits():
    assert_refused(b" " * (MAX_BYTES + 1), None, "16 MiB")
    assert_refused("x\n" * 2 * MAX_ROWS, None, "50,000 rows")
    assert_refused(f"{A} 5\n" * (MAX_ROWS + 1), None, "50,000 rows")


@pytest.mark.parametrize(
    ("folded", "spellings"),
    [
        ("42", ["42", "0042", "'0042", '="042"', "\uff14\uff12"]),
        ("inv-7 b", ["INV-7 B", " inv-7\xa0 b ", "inv\u20137 b", "in\u200bv-7 b\ufeff"]),
        ("#12", ["#12"]),
        ("may", ["May"]),
        ("payroll-2025-12", ["Payroll-2025-12"]),
    ],
)
def test_a_reference_has_one_task_id_however_it_is_spelled(folded, spellings):
    assert {task_id_of(each) for each in spellings} == {f"dec:84532:ref:{folded}"}


@pytest.mark.parametrize(
    "reference",
    [
        *("1234567890123456", "1.2E+15", "12e3", "1.10", "1,001", "5%", "TRUE", "=A1", "#REF!"),
        *("2025-12", "1/2/2025", "Dec-25", "MAR1", "10:30 AM", "2025-12-01T10:00:00Z"),
        *("Zoë", "Zo\xc3\xab", "Zo?"),
    ],
)
def test_a_reference_that_saving_may_rewrite_is_refused_before_and_after(reference):
    assert_refused(with_reference(reference), 2, "restore the reference that it ran with")


def test_a_results_file_cannot_be_paid_as_new_work():
    assert_refused(f"task_id,to,amount\n{task_id_of('inv-1')},{A},5", 2, "pay again")


@pytest.mark.parametrize("batch", ["", "a:1", "Dec", "dec ", "dec\n", "é", "-x", "x" * 65])
def test_a_batch_name_has_one_spelling_and_no_colon(batch):
    with pytest.raises(ConfigurationError, match="lower-case"):
        read(f"{A} 5", batch=batch)


def test_the_longest_parts_still_make_a_task_id():
    (row,) = read(with_reference("r" * 160), batch="b" * 64).rows
    assert row.transfer.task_id == f"{'b' * 64}:84532:ref:{'r' * 160}"
    assert_refused(with_reference("r" * 161), 2, "over 160")


@given(
    units=st.dictionaries(st.integers(1, 10**9), st.integers(1, 10**15), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    zeros=st.integers(0, 3),
    random=st.randoms(use_true_random=False),
)
def test_sorting_and_saving_change_no_task(units, delimiter, mark, quoting, end, zeros, random):
    rows = [
        ("0" * zeros + str(number), A, f"{count // 10**6}{mark}{count % 10**6:06}", "a, b")
        for number, count in units.items()
    ]
    random.shuffle(rows)
    order = random.sample(range(4), 4)
    cells = ([row[at] for at in order] for row in [("Reference", "To", "Amount", "Note"), *rows])
    file = read(table(*cells, delimiter=delimiter, quoting=quoting, lineterminator=end))
    assert {row.transfer.task_id: row.transfer.amount * 10**6 for row in file.rows} == {
        f"dec:84532:ref:{number}": count for number, count in units.items()
    }


PIECES = [A, B, "to", "amount", "ref", "token", "USDC", "5", "000", "E-", *',;\t"\n .=#']


@given(
    st.sampled_from(["", "to,amount\n", "ref;to;amount;note\n"]),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=25),
)
def test_any_text_gives_distinct_tasks_or_printable_problems(header, pieces):
    try:
        rows, found = read(header + "".join(pieces)).rows, ()
    except InvalidPayouts as error:
        rows, found = (), error.problems
    assert rows or found
    assert len({row.transfer.task_id for row in rows}) == len(rows)
    assert all(problem.cure and str(problem).isprintable() for problem in found)


def test_sample_files():
    need(SAMPLES.is_dir(), "the sample payout files")
    files = json.loads((SAMPLES / "expected.json").read_text())["files"]
    assert files
    for name, expected in files.items():
        data = (SAMPLES / name).read_bytes()
        token = None if b"token" in data.splitlines()[0] else "USDC"
        if "pays" in expected:
            assert pays(data, token) == [
                (to, Decimal(amount), asset or "native") for to, amount, asset in expected["pays"]
            ], name
        else:
            lines = [int(word) for word in expected["refused"].split(":")[0].split() if word < "a"]
            found = problems(data, token)
            assert found[-1].line == lines[-1], name
            assert len(found) == (lines[-1] - 1 if " to " in expected["refused"] else 1), name
