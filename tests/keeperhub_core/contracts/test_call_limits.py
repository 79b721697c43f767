"""Limits are no looser through a contract call than through a transfer."""

from decimal import Decimal

import attrs
import pytest

from keeperhub_core import AllowedCall, Budget, CountLimit, Limits, Succeeded, Transfer
from keeperhub_core._shared import approve_command
from keeperhub_core._task.codec import decode, encode
from keeperhub_core.machine import UseJournal
from keeperhub_core.testing import Fault
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.harness.worker import VirtualWorker, submit
from tests.support import PAYEE, sends
from tests.vault import CHAIN, DEPOSIT, TIP, USDC, VAULT, add_vault, call

TOKEN = "0x" + "a1" * 20
NFT = "0x" + "b2" * 20
STRANGER = "0x" + "e5" * 20
TRANSFER = "transfer(address,uint256)"
TRANSFER_FROM = "transferFrom(address,address,uint256)"
APPROVE = "approve(address,uint256)"
FUNCTIONS = [TRANSFER, TRANSFER_FROM, APPROVE, "increaseAllowance(address,uint256)"]
AND_CALL = "transferAndCall(address,uint256,bytes)"
VARIANTS = [AND_CALL, "transferFromAndCall(address,address,uint256,bytes)"]
CALLS = [
    *(AllowedCall(contract=c, function=f) for c in ("USDC", TOKEN, NFT) for f in FUNCTIONS),
    *(AllowedCall(contract=c, function=f) for c in ("USDC", TOKEN) for f in VARIANTS),
    AllowedCall(contract=VAULT, function=TIP),
    AllowedCall(contract=VAULT, function=DEPOSIT),
]
UNIT = Decimal("0.001")
"""The tests count in thousandths, which the sandbox's wallet has enough of in every asset."""


def limits(**fields):
    return Limits(**{"calls": CALLS} | fields)


@attrs.frozen
class Way:
    """One way of spending ``token`` through a call."""

    token: str
    function: str

    @property
    def recipient(self):
        return VAULT if self.token == "native" else PAYEE

    def call(self, amount, task_id="t"):
        if self.token == "native":
            return call(TIP, [], task_id, value=Decimal(amount) * UNIT)
        units = int(Decimal(amount) * UNIT * 10 ** (6 if self.token == "USDC" else 18))
        owner = [STRANGER] if "From" in self.function else []
        data = [b"order"] if self.function in VARIANTS else []
        return call(self.function, [*owner, PAYEE, units, *data], task_id, contract=self.token)

    def transfer(self, amount, task_id="transfer"):
        fields = {"chain": CHAIN, "recipient": self.recipient, "token": self.token}
        return Transfer(task_id=task_id, amount=amount * UNIT, **fields)

    def amounts(self, amount):
        return {self.token: amount * UNIT}

    def budget(self, amount, **more):
        return [Budget(token=self.token, amount=amount * UNIT, window="1h", **more)]


WAYS = [Way("native", TIP), *(Way(t, f) for t in ("USDC", TOKEN) for f in FUNCTIONS)]
WAYS += [Way("USDC", VARIANTS[1]), Way(TOKEN, AND_CALL)]
every_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: f"{way.token:.6}-{way.function}")


@pytest.fixture
def driver():
    driver = Driver()
    service = driver.service
    add_vault(service)
    service.add_token(CHAIN, TOKEN)
    service.add_contract(CHAIN, NFT, {TRANSFER_FROM: None})
    variants = {f"{each} payable": None for each in VARIANTS}
    for token in (USDC, TOKEN):  # This stands in for an owner who has approved the wallet.
        service.add_contract(CHAIN, token, {f"{TRANSFER_FROM} returns (bool)": True} | variants)
    return driver


@pytest.fixture
def hub(driver):
    return VirtualClient(driver)


def reason(outcome):
    return None if isinstance(outcome, Succeeded) else outcome.reason


@every_way
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda way: {"max_per_transfer": way.amounts(5)}, "not_allowed"),
        (lambda way: {"daily_budget": way.amounts(5)}, "not_allowed"),
        (lambda way: {"ask_above": way.amounts(5)}, "awaiting_approval"),
        (lambda way: {"ask_above_total": way.budget(5)}, "awaiting_approval"),
    ],
    ids=["cap", "budget", "threshold", "total"],
)
def test_an_amount_limit_holds_to_the_last_unit(driver, hub, way, rule, expected):
    given = limits(**rule(way))
    assert reason(hub.call(way.call("5.001"), limits=given)) == expected
    assert sends(driver.service) == []
    assert reason(hub.call(way.call(5, "exact"), limits=given)) is None


@every_way
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda way: {"recipients": [STRANGER, USDC, TOKEN]}, "not_allowed"),
        (lambda way: {"blocked_recipients": [way.recipient]}, "not_allowed"),
        (lambda way: {"tokens": [NFT]}, "not_allowed"),
        (lambda way: {"max_per_transfer": {NFT: 1}}, "not_allowed"),
        (lambda way: {"chains": ["base-mainnet"]}, "not_allowed"),
        (lambda way: {"ask_new_recipients": True}, "awaiting_approval"),
        (lambda way: {"recipients": [way.recipient], "tokens": [way.token]}, None),
    ],
    ids=["recipients", "blocked", "tokens", "capped-tokens", "chains", "new", "allowed"],
)
def test_a_list_treats_a_call_as_it_treats_a_transfer(hub, way, rule, expected):
    given = limits(**rule(way))
    assert reason(hub.call(way.call(1), limits=given)) == expected
    assert reason(hub.transfer(way.transfer(2), limits=given)) == expected


@every_way
def test_calls_and_transfers_draw_on_one_budget(hub, way):
    given = limits(budgets=way.budget(10, per_recipient=True))
    assert reason(hub.call(way.call(4, "made under no limits"))) is None
    assert reason(hub.transfer(way.transfer(7), limits=given)) == "over_budget"
    assert reason(hub.transfer(way.transfer(5), limits=given)) is None
    assert hub.simulate(way.call("1.001"), limits=given).reason == "over_budget"
    assert reason(hub.call(way.call("1.001"), limits=given)) == "over_budget"
    assert reason(hub.call(way.call(1), limits=given)) is None


@every_way
def test_an_unresolved_call_keeps_its_share_of_the_budget(driver, hub, way):
    driver.service.inject(Fault.UNCONFIRMED)
    assert hub.call(way.call(6), deadline=5).outcome == "unknown"
    driver.wait(7200)
    assert hub.transfer(way.transfer(5), limits=limits(budgets=way.budget(10))).reason == (
        "over_budget"
    )


@every_way
def test_a_call_that_lands_after_a_refused_attempt_counts_in_full(driver, hub, way):
    driver.service.inject(Fault.LANDS_AFTER_A_DAY)
    hub.call(way.call(6))
    driver.wait(25 * 3600)
    hub.resolve("t", declare="unpaid", note="checked")
    assert reason(hub.call(way.call(6), limits=Limits())) == "not_allowed"
    driver.wait(2 * 3600)
    assert reason(hub.status(task_id="t")) is None
    given = limits(budgets=way.budget(10))
    assert reason(hub.transfer(way.transfer(5), limits=given)) == "over_budget"


@every_way
def test_a_call_is_a_duplicate_of_the_same_call_or_transfer(hub, way):
    is_transfer = way.function in (TRANSFER, AND_CALL)
    hub.transfer(way.transfer(3, "first")) if is_transfer else hub.call(way.call(3, "first"))
    outcome = hub.call(way.call(3), limits=limits(duplicate_window=600))
    assert (outcome.reason, outcome.related_task_id) == ("duplicate", "first")


@pytest.mark.parametrize(("amount", "expected"), [(3, "duplicate"), (4, None)])
def test_a_variant_that_was_stored_without_decimals_holds_its_repeat(driver, hub, amount, expected):
    def as_earlier_releases_stored_it(stored):
        record = decode(stored.document)
        operation = attrs.evolve(record.operation, token_decimals=None)
        return encode(attrs.evolve(record, operation=operation))

    way = Way(TOKEN, AND_CALL)
    assert reason(hub.call(way.call(3, "inv-42"))) is None
    driver.store.use(UseJournal(task_id="inv-42", timeout=1, change=as_earlier_releases_stored_it))
    assert reason(hub.call(way.call(amount, "INV-42"))) == expected


def test_a_call_that_sends_both_a_token_and_the_coin_needs_a_person(hub):
    work = call(f"{AND_CALL} payable", [PAYEE, 10**9, b""], contract="USDC", value="0.001")
    assert reason(hub.call(work, limits=limits())) == "not_allowed"
    asks = Limits(calls=[AllowedCall(contract="USDC", function=AND_CALL, ask=True)])
    assert reason(hub.call(work, limits=asks)) == "awaiting_approval"


def test_an_allowance_can_be_set_right_after_it_was_cleared(hub):
    way, given = Way(TOKEN, APPROVE), limits(duplicate_window=600)
    assert reason(hub.call(way.call(0, "clear"), limits=given)) is None
    assert reason(hub.call(way.call(5, "set"), limits=given)) is None
    assert reason(hub.call(way.call(0, "clear again"), limits=given)) == "duplicate"


def test_clearing_an_allowance_does_not_make_the_spender_a_known_recipient(hub):
    way = Way("USDC", APPROVE)
    assert reason(hub.call(way.call(0))) is None
    outcome = hub.transfer(way.transfer(1), limits=limits(ask_new_recipients=True))
    assert reason(outcome) == "awaiting_approval"


def json_abi(*names):
    inputs = [{"name": names[0], "type": "address"}, {"name": names[1], "type": "uint256"}]
    return [{"type": "function", "name": "transfer", "inputs": inputs, "outputs": []}]


@pytest.mark.parametrize(
    "spelling",
    [
        {"function": "function transfer(address payable dst, uint wad) external returns (bool)"},
        {"function": "transfer(address amount, uint256 to) payable returns (uint256)"},
        {"function": "transfer", "abi": json_abi("a", "b"), "args": {"b": 6 * 10**6, "a": PAYEE}},
        {"function": "transfer", "abi": {"abi": json_abi("", "")}},
        {"contract": "0x036CbD53842c5426634e7929541eC2318f3dCF7e"},
        {"contract": " usdc ", "chain": 84532},
    ],
)
def test_another_spelling_meets_the_same_cap(hub, spelling):
    work = call(**{"function": TRANSFER, "args": [PAYEE, 6 * 10**6], "contract": USDC} | spelling)
    outcome = hub.call(work, limits=limits(max_per_transfer={"USDC": 5}))
    assert "more than 5 USDC" in outcome.message


@pytest.mark.parametrize(
    ("entries", "allowed"),
    [
        ([], False),
        ([{}], True),
        ([{"chain": CHAIN, "function": "deposit(uint amount) payable"}], True),
        ([{"chain": "base-mainnet"}], False),
        ([{"function": "deposit(uint128)"}, {"contract": TOKEN}], False),
        ([{"contract": "USDC"}], False),
    ],
)
def test_only_a_listed_function_of_a_listed_contract_is_allowed(hub, entries, allowed):
    calls = [AllowedCall(**{"contract": VAULT, "function": DEPOSIT} | each) for each in entries]
    assert reason(hub.call(call(), limits=Limits(calls=calls))) == (
        None if allowed else "not_allowed"
    )


def test_another_signature_with_an_allowed_selector_is_refused(hub):
    work = call("many_msg_babbage(bytes1)", [b"\x00"], contract="USDC")
    assert work.calldata[:4] == Way("USDC", TRANSFER).call(1).calldata[:4]
    assert reason(hub.call(work, limits=limits())) == "not_allowed"


@pytest.mark.parametrize(("client", "own"), [(Limits(), limits()), (limits(), Limits())])
def test_the_clients_limits_and_the_calls_own_must_both_allow_it(driver, client, own):
    assert reason(VirtualClient(driver, limits=client).call(call(), limits=own)) == "not_allowed"


def test_a_blocked_contract_is_refused_even_if_it_is_listed(hub):
    assert reason(hub.call(call(), limits=limits(blocked_recipients=[VAULT]))) == "not_allowed"


def test_a_call_that_spends_nothing_counts_only_as_one_more_payment(hub):
    given = limits(
        recipients=[], max_per_transfer={"USDC": 1}, count_limits=[CountLimit(count=1, window="1h")]
    )
    assert reason(hub.call(call(args=[10**9]), limits=given)) is None
    assert reason(hub.call(call(task_id="second"), limits=given)) == "over_budget"


def test_a_token_without_decimals_cannot_pass_an_amount_limit(hub):
    work = call(TRANSFER_FROM, [STRANGER, PAYEE, 1], contract=NFT)
    assert reason(hub.call(work, limits=limits(max_per_transfer={NFT: 5}))) == "not_allowed"
    assert reason(hub.call(work, limits=limits(recipients=[STRANGER]))) == "not_allowed"
    assert reason(hub.call(work, limits=limits(recipients=[PAYEE]))) is None


@pytest.mark.parametrize("work", [call(), WAYS[0].call(1), WAYS[1].call(1), WAYS[-1].call(1)])
@pytest.mark.parametrize("is_on_the_client", [True, False])
def test_an_approve_callback_is_neither_handed_a_call_nor_passed(driver, work, is_on_the_client):
    asked = []
    both = [limits(approve=lambda *given: asked.append(given) or True), limits()]
    client, own = both if is_on_the_client else reversed(both)
    outcome = VirtualClient(driver, limits=client).call(work, limits=own)
    assert (reason(outcome), asked, sends(driver.service)) == ("not_allowed", [], [])


ALWAYS_ASK = limits(calls=[*CALLS, AllowedCall(contract=VAULT, function=DEPOSIT, ask=True)])


def approve(driver, hub, task_id):
    fingerprint = hub.show(task_id).approval.fingerprint
    decision = {"fingerprint": fingerprint, "by": "finance", "note": None}
    driver.store.use(approve_command(task_id, now=driver.now.wall, timeout=1, **decision))


def test_a_call_that_always_asks_is_held_until_that_very_call_is_approved(driver, hub):
    assert reason(hub.call(call(), limits=ALWAYS_ASK)) == "awaiting_approval"
    assert reason(hub.call(call())) == "awaiting_approval"
    approve(driver, hub, "deposit-7")
    assert reason(hub.call(call(args=[101]), limits=ALWAYS_ASK)) == "awaiting_approval"
    assert sends(driver.service) == []
    approve(driver, hub, "deposit-7")
    assert reason(hub.call(call(args=[101]), limits=ALWAYS_ASK)) is None
    assert [made.args for made in driver.service.calls] == [(101,)]


def test_an_approval_does_not_take_a_call_past_a_callback(driver, hub):
    hub.call(call(), limits=ALWAYS_ASK)
    approve(driver, hub, "deposit-7")
    assert reason(hub.call(call(), limits=limits(approve=lambda *_: True))) == "not_allowed"


def test_calls_in_a_limits_file(hub, tmp_path):
    (tmp_path / "limits.toml").write_text(f"""
        max_per_transfer = {{ USDC = "0.005" }}
        [[calls]]
        contract = "USDC"
        function = "approve(address spender, uint256 amount)"
        [[calls]]
        contract = "{VAULT}"
        function = "deposit(uint256)"
        chain = "{CHAIN}"
        ask = true
    """)
    given, way = Limits.from_file(tmp_path / "limits.toml"), Way("USDC", APPROVE)
    calls = [way.call(6), Way("USDC", TRANSFER).call(1), way.call(5), call()]
    reasons = [reason(hub.call(each, limits=given)) for each in calls]
    assert reasons == ["not_allowed", "not_allowed", None, "awaiting_approval"]


@pytest.mark.parametrize(("amount", "is_repeat"), [(3, True), (4, False)])
def test_an_approval_from_before_the_decimals_were_read_covers_no_repeat(
    driver, hub, amount, is_repeat
):
    way = Way(TOKEN, TRANSFER)
    hub.call(way.call(3, "inv-42"))
    driver.wait(60)
    submit(driver, way.call(amount, "INV-42"), hold=True, by="Ada")
    approve(driver, hub, "INV-42")
    VirtualWorker(driver)
    driver.wait(60)
    if is_repeat:
        assert (hub.show("INV-42").state, len(driver.service.payments)) == ("held", 1)
        assert "'inv-42' is the same payment" in hub.show("INV-42").approval.reasons[0]
        approve(driver, hub, "INV-42")
        driver.wait(60)
    assert hub.show("INV-42").state == "paid"


def test_submitting_a_held_repeat_keeps_its_decimals_so_one_approval_is_enough(driver, hub):
    way = Way(TOKEN, TRANSFER)
    hub.call(way.call(3, "inv-42"))
    assert reason(hub.call(way.call(3, "INV-42"))) == "duplicate"
    submit(driver, way.call(3, "INV-42"))
    assert hub.show("INV-42").approval.spending.amount == 3 * UNIT
    approve(driver, hub, "INV-42")
    assert reason(hub.call(way.call(3, "INV-42"))) is None
