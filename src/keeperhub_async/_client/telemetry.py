"""Reports calls and health to OpenTelemetry. It is imported only if there is a provider.

Apart from the task id, the namespace and the chain's name, which the caller chose, every exported
text is one of the SDK's own fixed words. Messages, ids that KeeperHub issued and the text of
exceptions stay out, because they can hold a server's text or part of a URL.
"""

import contextlib
from collections.abc import Iterator
from typing import get_args

from keeperhub_core import ConfigurationError, Failed, Outcome, Simulation, Step, Succeeded, Unknown

from .._version import __version__
from .driver import Observer, log
from .health import ProblemKind, read_backlog
from .journal_client import JournalClient

try:
    from opentelemetry import context, metrics, trace
except ImportError as error:
    raise ConfigurationError(
        'Tracing and metrics need the extra "otel": pip install "keeperhub-sdk[otel]"'
    ) from error

_SCOPE = "keeperhub-sdk"


class Telemetry:
    """One client's tracer and counters."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
    ) -> None:
        if not isinstance(tracer_provider, trace.TracerProvider | None):
            raise ConfigurationError("tracer_provider must be an OpenTelemetry TracerProvider")
        if not isinstance(meter_provider, metrics.MeterProvider | None):
            raise ConfigurationError("meter_provider must be an OpenTelemetry MeterProvider")
        self.tracer = tracer_provider.get_tracer(_SCOPE, __version__) if tracer_provider else None
        meter = (meter_provider or metrics.NoOpMeterProvider()).get_meter(_SCOPE, __version__)
        self.outcomes = meter.create_counter(
            "keeperhub.outcomes", unit="{call}", description="Calls that returned an outcome."
        )
        self.errors = meter.create_counter(
            "keeperhub.errors", unit="{call}", description="Calls that raised or were cancelled."
        )

    @contextlib.contextmanager
    def observe(self, method: str) -> Iterator[Observer]:
        """Wrap one call in a span. A cancelled call has no last step, so a hook cannot do this."""
        call = _TracedCall(self, method)
        try:
            call.start()
            yield call
        except BaseException as error:
            call.fail(error)
            raise
        finally:
            call.end()


def add_gauges(journal: JournalClient, provider: metrics.MeterProvider | None) -> None:
    """If the journal cannot be read, the gauges have no value, which is not the same as zero."""
    provider = metrics.get_meter_provider() if provider is None else provider
    if not isinstance(provider, metrics.MeterProvider):
        raise ConfigurationError("meter_provider must be an OpenTelemetry MeterProvider")
    namespace = {"keeperhub.namespace": journal.namespace} if journal.namespace else {}

    def backlog(_: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
        for state, count in read_backlog(journal).items():
            yield metrics.Observation(count, {"keeperhub.state": state, **namespace})

    def problems(_: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
        found = journal.health().problems
        counts = {each.kind: len(each.task_ids) + len(each.execution_ids) for each in found}
        for kind in get_args(ProblemKind):
            yield metrics.Observation(counts.get(kind, 0), {"keeperhub.problem": kind, **namespace})

    # A meter keeps only the first gauge of each name, so each namespace has a meter of its own.
    meter = provider.get_meter(f"{_SCOPE} {journal.namespace or ''}".strip(), __version__)
    meter.create_observable_gauge(
        "keeperhub.backlog", [backlog], unit="{task}", description="Tasks that are not over."
    )
    meter.create_observable_gauge(
        "keeperhub.problems", [problems], unit="{task}", description="Tasks that need a person."
    )


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    """A sampler or a provider that raises must not stop a payment or hide its outcome."""
    try:
        yield
    except Exception:
        log.exception("OpenTelemetry raised an error. The call continues.")


class _TracedCall(Observer):
    def __init__(self, telemetry: Telemetry, method: str) -> None:
        self._telemetry, self._method = telemetry, method
        self._span: trace.Span = trace.INVALID_SPAN
        self._cleanup = contextlib.ExitStack()

    @_logging_errors()
    def start(self) -> None:
        if tracer := self._telemetry.tracer:
            self._span = tracer.start_span(f"keeperhub.{self._method}", kind=trace.SpanKind.CLIENT)
            self._cleanup.callback(self._span.end)
            token = context.attach(trace.set_span_in_context(self._span))
            self._cleanup.callback(context.detach, token)

    @_logging_errors()
    def step(self, step: Step) -> None:
        if step.task_id:
            self._span.set_attribute("keeperhub.task_id", step.task_id)
        self._span.add_event(step.kind, {"keeperhub.phase": str(step.phase)})

    @_logging_errors()
    def finish(self, result: object) -> None:
        if isinstance(result, Simulation):
            self._span.set_attribute("keeperhub.passed", result.passed)
            if result.reason:
                self._span.set_attribute("keeperhub.reason", str(result.reason))
        elif isinstance(result, Succeeded | Failed | Unknown):
            attributes = _describe(result)
            self._span.set_attributes(attributes)
            self._telemetry.outcomes.add(1, {"keeperhub.method": self._method, **attributes})

    @_logging_errors()
    def fail(self, error: BaseException) -> None:
        attributes = {"error.type": type(error).__name__}
        self._span.set_attributes(attributes)
        self._span.set_status(trace.StatusCode.ERROR)
        self._telemetry.errors.add(1, {"keeperhub.method": self._method, **attributes})

    @_logging_errors()
    def end(self) -> None:
        self._cleanup.close()


def _describe(outcome: Outcome) -> dict[str, str | bool]:
    """Return attributes that each have few values, as those of a counter must."""
    attributes: dict[str, str | bool] = {"keeperhub.outcome": outcome.outcome}
    if outcome.operation:
        attributes["keeperhub.chain"] = outcome.operation.chain.name
    if isinstance(outcome, Succeeded):
        attributes["keeperhub.vouched_by"] = outcome.vouched_by
        attributes["keeperhub.paid_earlier"] = outcome.paid_earlier
    else:
        attributes["keeperhub.reason"] = str(outcome.reason)
        attributes["keeperhub.next_step"] = outcome.next_step
    return attributes
