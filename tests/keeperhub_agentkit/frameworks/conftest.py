"""These tests need the current agent frameworks, which CI installs in a second environment."""

from importlib.util import find_spec

import pytest

from tests.needs import need


@pytest.fixture
def loops():
    for module in ("langchain", "langgraph", "agents", "pydantic_ai"):
        need(find_spec(module), "the extra 'dev-frameworks'")
    from tests.keeperhub_agentkit.frameworks import loops

    return loops


@pytest.fixture
def mcp():
    need(find_spec("mcp"), "the extra 'dev-frameworks'")
    import mcp

    return mcp


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "true")
