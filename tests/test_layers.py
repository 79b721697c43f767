"""The core does no I/O, and imports point down."""

import ast

import pytest

from tests.paths import ROOT

SOURCE = ROOT / "src"
PACKAGES = ["keeperhub_core", "keeperhub_async", "keeperhub_agentkit"]

# A list of what is allowed, so that a new way to do I/O is refused without being foreseen.
PURE = """
    __future__ abc attrs base64 bisect cattrs collections contextlib copy Crypto.Hash csv
    dataclasses datetime decimal difflib enum eth_abi fractions functools h11 hashlib heapq
    io.StringIO
    ipaddress itertools json keeperhub_core math operator re string typing unicodedata
    urllib.parse zlib
""".split()  # noqa: SIM905
IMPURE_FUNCTIONS = {"open", "print", "input", "exec", "eval", "__import__", "breakpoint"}
CLOCKS = {"now", "utcnow", "today"}


def imports(tree, package):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join(filter(None, (*parent, node.module)))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def violations(text, package):
    tree = ast.parse(text)
    names = list(imports(tree, package))
    found = [name for name in names if within(name, PACKAGES[PACKAGES.index(package[0]) + 1 :])]
    if package[0] == "keeperhub_core":
        found += [name for name in names if not within(name, PURE)]
        for call in (node.func for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if (
                getattr(call, "id", None) in IMPURE_FUNCTIONS
                or getattr(call, "attr", None) in CLOCKS
            ):
                found.append(ast.unparse(call))
    # Sharing code with the client, the model would agree with the client's mistakes.
    if package[1:2] == ("testing",):
        ours = ["keeperhub_core.testing", "keeperhub_async.testing"]
        found += [name for name in names if within(name, PACKAGES) and not within(name, ours)]
    return found


def test_the_source_keeps_its_layers():
    assert {path.name for path in SOURCE.glob("keeperhub_*") if path.is_dir()} == set(PACKAGES)
    found = {
        str(path): violations(path.read_text("utf-8"), path.relative_to(SOURCE).parts[:-1])
        for path in SOURCE.rglob("*.py")
    }
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("text", "package"),
    [
        ("import time", "keeperhub_core"),
        ("def f():\n from os import environ", "keeperhub_core"),
        ("import urllib.request", "keeperhub_core"),
        ("from datetime import datetime\ndatetime.now()", "keeperhub_core"),
        ("open('x')", "keeperhub_core"),
        ("import keeperhub_async", "keeperhub_core"),
        ("from keeperhub_agentkit import Tool", "keeperhub_async"),
        ("from .._transfer import Transfer", "keeperhub_core.testing"),
    ],
)
def test_the_check_can_fail(text, package):
    assert violations(text, tuple(package.split(".")))
