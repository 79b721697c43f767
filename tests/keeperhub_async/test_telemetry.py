"""Each call is one span, its steps are events, and nothing secret or untrusted is exported."""

import json
import subprocess
import sys

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import Span, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import StaticSampler

from keeperhub_async import AsyncKeeperHub, KeeperHub, MemoryJournal
from keeperhub_async.testing import Fault, Revert, Sandbox
from keeperhub_core import ConfigurationError, ContractCall, ReadReverted, TaskConflict
from tests.support import OTHER, PAYEE, QUICK, at, client, invoice

every_client = pytest.mark.parametrize("flavour", ["sync", "asyncio", "trio"])


class Recorder:
    def __init__(self, sandbox):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = self.tracer_provider.get_tracer("host")
        self.settings = {
            "api_key": sandbox.api_key,
            "base_url": sandbox.url,
            "journal": MemoryJournal(),
            "policy": QUICK,
            "tracer_provider": self.tracer_provider,
            "meter_provider": MeterProvider([self._reader], shutdown_on_exit=False),
        }

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def counts(self, name, *keys):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        points = [p for each in scope.metrics if each.name == name for p in each.data.data_points]
        return {tuple(map(point.attributes.get, keys)): point.value for point in points}

    def everything(self):
        spans = "".join(span.to_json() for span in self.spans)
        return spans + self._reader.get_metrics_data().to_json()


@pytest.fixture
def sandbox():
    with Sandbox(poll_interval=0.01, rate_limit=None) as sandbox:
        yield sandbox


@pytest.fixture
def recorder(sandbox):
    return Recorder(sandbox)


@every_client
def test_a_call_is_a_span_and_its_steps_are_events(flavour, sandbox, recorder):
    steps = []
    sandbox.inject(Fault.REPLY_LOST)
    with client(flavour, **recorder.settings, on_step=steps.append) as hub:
        hub.transfer(invoice())
    (span,) = recorder.spans
    assert (span.name, span.status.is_ok) == ("keeperhub.transfer", True)
    assert dict(span.attributes) == {
        "keeperhub.task_id": "invoice-42",
        "keeperhub.chain": "base-sepolia",
        "keeperhub.outcome": "succeeded",
        "keeperhub.vouched_by": "keeperhub",
        "keeperhub.paid_earlier": False,
    }
    events = [(event.name, event.attributes["keeperhub.phase"]) for event in span.events]
    assert events == [(step.kind, step.phase) for step in steps]
    assert ("resending", "recover") in events


def test_a_span_is_named_after_its_method(recorder):
    with KeeperHub(**recorder.settings) as hub:
        hub.simulate(invoice(amount=101))
        hub.status(task_id="invoice-42")
        hub.balances()
    names = [span.name for span in recorder.spans]
    assert names == ["keeperhub.simulate", "keeperhub.status", "keeperhub.balances"]
    assert recorder.spans[0].attributes["keeperhub.passed"] is False
    assert recorder.spans[0].attributes["keeperhub.reason"] == "transfer_cap"


def test_outcomes_and_errors_are_counted_without_a_tracer(sandbox, recorder):
    with (
        recorder.tracer.start_as_current_span("host"),
        KeeperHub(**recorder.settings | {"tracer_provider": None}) as hub,
    ):
        for task_id in ("a", "b", "a"):
            hub.transfer(invoice(task_id))
        hub.transfer(invoice("c", amount=101))
        sandbox.inject(Fault.FAILED_NO_HASH_BUT_LANDED)
        hub.transfer(invoice("d"))
        with pytest.raises(TaskConflict):
            hub.transfer(invoice("a", amount=2))
    keys = [f"keeperhub.{key}" for key in ("outcome", "paid_earlier", "reason", "next_step")]
    assert recorder.counts("keeperhub.outcomes", *keys) == {
        ("succeeded", False, None, None): 2,
        ("succeeded", True, None, None): 1,
        ("failed", None, "transfer_cap", "fix"): 1,
        ("unknown", None, "unproven", "resolve"): 1,
    }
    errors = recorder.counts("keeperhub.errors", "keeperhub.method", "error.type")
    assert errors == {("transfer", "TaskConflict"): 1}
    (host,) = recorder.spans
    assert (host.events, dict(host.attributes)) == ((), {})


def assert_one_child_for_each_task(recorder, task_ids):
    *calls, host = recorder.spans
    assert sorted(span.attributes["keeperhub.task_id"] for span in calls) == task_ids
    for span in calls:
        assert span.parent.span_id == host.context.span_id
        assert [event.name for event in span.events].count("sending") == 1


def test_each_item_of_a_batch_is_a_child_of_the_callers_span(recorder):
    with (
        KeeperHub(**recorder.settings) as hub,
        recorder.tracer.start_as_current_span("host") as host,
    ):
        for _ in hub.transfer_many(map(invoice, "abc")):
            assert trace.get_current_span() is host
    assert_one_child_for_each_task(recorder, ["a", "b", "c"])


@pytest.mark.anyio
async def test_each_item_of_an_async_batch_is_a_child_of_the_callers_span(recorder):
    async with AsyncKeeperHub(**recorder.settings) as hub:
        with recorder.tracer.start_as_current_span("host") as host:
            async for _ in hub.transfer_many(map(invoice, "abc")):
                assert trace.get_current_span() is host
    assert_one_child_for_each_task(recorder, ["a", "b", "c"])


@pytest.mark.anyio
async def test_a_cancelled_call_ends_its_span_and_claims_no_outcome(recorder):
    with anyio.CancelScope() as scope:
        async with AsyncKeeperHub(**recorder.settings, on_step=at("sending", scope.cancel)) as hub:
            await hub.transfer(invoice())
    (span,) = recorder.spans
    name = anyio.get_cancelled_exc_class().__name__
    assert dict(span.attributes) == {"keeperhub.task_id": "invoice-42", "error.type": name}
    assert not span.status.is_ok
    assert recorder.counts("keeperhub.errors", "error.type") == {(name,): 1}
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_no_secret_and_no_text_from_a_server_or_an_exception_is_exported(sandbox, recorder):
    def refuse(context):
        raise Revert("text-from-a-contract")

    sandbox.add_contract("base-sepolia", OTHER, {"claim() returns (uint256)": refuse})
    claim = {"chain": "base-sepolia", "contract": OTHER, "function": "claim() returns (uint256)"}
    node = {"rpc_urls": {"polygon-amoy": f"{sandbox.url}/node-secret"}, "require_chain": True}
    with KeeperHub(**recorder.settings) as hub, KeeperHub(**recorder.settings, **node) as checked:
        assert "text-from-a-contract" in hub.call(ContractCall(task_id="claim", **claim)).detail
        with pytest.raises(ReadReverted, match="text-from-a-contract"):
            hub.read(**claim)
        paid = hub.transfer(invoice())
        checked.transfer(invoice("checked", chain="polygon-amoy"), deadline=0.3)
    exported = recorder.everything()
    assert len(recorder.spans) == 4
    assert '"error.type": "ReadReverted"' in exported
    hidden = [sandbox.api_key, sandbox.url, "node-secret", "text-from-a-contract", "Traceback"]
    hidden += [paid.execution_id, paid.transaction_hash, PAYEE]
    assert [text for text in hidden if text in exported] == []


@pytest.mark.parametrize(
    "broken",
    [
        (StaticSampler, "should_sample"),
        (Span, "add_event"),
        (Span, "set_attributes"),
        (Span, "end"),
    ],
    ids=lambda broken: broken[1],
)
def test_an_error_in_opentelemetry_does_not_hide_a_payment(broken, recorder, caplog, monkeypatch):
    monkeypatch.setattr(*broken, lambda *_, **__: 1 / 0)
    with KeeperHub(**recorder.settings) as hub:
        assert hub.transfer(invoice()).outcome == "succeeded"
    assert "OpenTelemetry raised an error" in caplog.text
    assert trace.get_current_span() is trace.INVALID_SPAN


@pytest.mark.parametrize("name", ["tracer_provider", "meter_provider"])
@pytest.mark.parametrize("wrong", [True, False])
def test_a_provider_of_the_wrong_type_is_refused(name, wrong, recorder):
    with pytest.raises(ConfigurationError, match=f"{name} must be an OpenTelemetry"):
        KeeperHub(**recorder.settings | {name: wrong})


@pytest.mark.slow
def test_opentelemetry_is_imported_only_when_asked_for_and_a_missing_extra_is_named(sandbox):
    code = f"""
import sys
from keeperhub_async import KeeperHub
settings = {json.dumps({"api_key": sandbox.api_key, "base_url": sandbox.url})}
KeeperHub(**settings).balances()
assert "opentelemetry" not in sys.modules
sys.modules["opentelemetry"] = None
KeeperHub(**settings, tracer_provider=object())
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.endswith('the extra "otel": pip install "keeperhub-sdk[otel]"\n')
