"""The core does no I/O, imports point down, and packages use only each other's public names."""

import ast
import graphlib

import pytest

from tests.paths import ROOT

SOURCE = ROOT / "src"
PACKAGES = [
    "keeperhub_core",
    "keeperhub_async",
    "keeperhub_agentkit",
    "keeperhub_console",
    "keeperhub_cli",
    "keeperhub_pytest",
]
# Each imports only those after it. The modules that gather them for users stand above them all.
CORE_LAYERS = [
    "_worker",
    "_lifecycle",
    "_lookups",
    "_limits",
    "_runtime",
    "_task",
    "_operations",
    "_wire",
    "_values",
]
ABOVE_THE_LAYERS = ["", "machine", "_machine", "_queue", "_shared", "payouts", "testing"]
FRONT_ENDS = ["keeperhub_cli", "keeperhub_console"]
SHARED_HELPERS = ["keeperhub_core._shared", "keeperhub_core.payouts._shared"]
PAYOUTS = "keeperhub_core.payouts"
SANDBOX = ["keeperhub_core.testing", "keeperhub_async.testing"]

# What the core may import. An allowlist also refuses ways to do I/O that nobody foresaw.
PURE = """
    __future__ abc attrs base64 bisect cattrs collections contextlib copy Crypto.Hash csv
    dataclasses datetime decimal difflib enum eth_abi fractions functools h11 hashlib heapq
    inspect io.StringIO ipaddress itertools json keeperhub_core math operator re string tomllib
    types typing unicodedata urllib.parse zlib
""".split()  # noqa: SIM905
# Reading a file of settings is the one exception. No machine ever does it.
FILE_READER = {"keeperhub_core._values.files": ["os.PathLike", "pathlib.Path"]}
# A workbook is unpacked from bytes in memory.
UNPACKER = {"keeperhub_core.payouts._workbook": ["io.BytesIO", "openpyxl", "warnings", "zipfile"]}
IMPURE_FUNCTIONS = {"open", "print", "input", "exec", "eval", "__import__", "breakpoint"}
CLOCKS = {"now", "utcnow", "today"}


class Module:
    """A source file's syntax tree, and the full dotted name of everything that it imports."""

    def __init__(self, path, text):
        *package, stem = path.removesuffix(".py").split("/")
        self.name = ".".join(package if stem == "__init__" else [*package, stem])
        self.top_level = package[0]
        self.nodes = list(ast.walk(ast.parse(text)))
        self.imports = []
        for node in self.nodes:
            if isinstance(node, ast.Import):
                self.imports += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = package[: len(package) - node.level + 1] if node.level else ()
                source = ".".join(filter(None, (*parent, node.module)))
                self.imports += [f"{source}.{alias.name}" for alias in node.names]


def within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def is_private(name):
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def upward_imports(module):
    if module.name == "keeperhub_async.__main__":  # ``python -m keeperhub_async`` runs the command.
        return []
    higher = PACKAGES[PACKAGES.index(module.top_level) + 1 :]
    return [name for name in module.imports if within(name, higher)]


def upward_imports_in_the_core(module):
    def height(name):
        """A part that is in neither list raises an error, so a new folder must be given a place."""
        part = name.removeprefix("keeperhub_core").removeprefix(".").partition(".")[0]
        return 0 if part in ABOVE_THE_LAYERS else -1 - CORE_LAYERS.index(part)

    if module.top_level != "keeperhub_core" or (own := height(module.name)) == 0:
        return []
    inside = [name for name in module.imports if within(name, ["keeperhub_core"])]
    return [name for name in inside if height(name) > own]


def io_in_the_core(module):
    if module.top_level != "keeperhub_core":
        return []
    called = [node.func for node in module.nodes if isinstance(node, ast.Call)]
    allowed = PURE + (FILE_READER | UNPACKER).get(module.name, [])
    return [name for name in module.imports if not within(name, allowed)] + [
        ast.unparse(function)
        for function in called
        if getattr(function, "id", None) in IMPURE_FUNCTIONS
        or getattr(function, "attr", None) in CLOCKS
    ]


def client_code_in_the_sandbox(module):
    """A sandbox that shared code with the client would agree with the client's mistakes."""
    if not within(module.name, SANDBOX):
        return []
    return [name for name in module.imports if within(name, PACKAGES) and not within(name, SANDBOX)]


def payouts_in_the_rest_of_the_core(module):
    if module.top_level != "keeperhub_core" or within(module.name, [PAYOUTS]):
        return []
    return [name for name in module.imports if within(name, [PAYOUTS])]


def private_imports(module):
    allowed = [module.top_level, *SHARED_HELPERS]
    return [
        name
        for name in module.imports
        if within(name, PACKAGES) and not within(name, allowed) and is_private(name)
    ]


def private_attributes_in_a_front_end(module):
    if not within(module.name, FRONT_ENDS):
        return []
    return [
        ast.unparse(node)
        for node in module.nodes
        if isinstance(node, ast.Attribute)
        and is_private(node.attr)
        and ast.unparse(node.value) not in ("self", "cls", "os")
    ]


def import_cycle(modules):
    """One cycle among these modules, or None. Imports under TYPE_CHECKING or in functions count."""
    names = {module.name for module in modules}

    def defining_module(name):
        return name if name in names else name.rpartition(".")[0]

    graph = {module.name: set(map(defining_module, module.imports)) for module in modules}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def modules():
    found = [
        Module(path.relative_to(SOURCE).as_posix(), path.read_text("utf-8"))
        for path in SOURCE.rglob("*.py")
    ]
    assert {module.top_level for module in found} == set(PACKAGES)
    return found


@pytest.mark.parametrize(
    "rule",
    [
        upward_imports,
        upward_imports_in_the_core,
        io_in_the_core,
        client_code_in_the_sandbox,
        payouts_in_the_rest_of_the_core,
        private_imports,
        private_attributes_in_a_front_end,
    ],
)
def test_the_source_has_no(rule, modules):
    assert {module.name: rule(module) for module in modules if rule(module)} == {}


def test_the_core_has_no_import_cycle(modules):
    assert import_cycle([each for each in modules if each.top_level == "keeperhub_core"]) is None


@pytest.mark.parametrize(
    ("rule", "path", "text"),
    [
        (io_in_the_core, "keeperhub_core/a.py", "import time"),
        (io_in_the_core, "keeperhub_core/a.py", "def f():\n from os import environ"),
        (io_in_the_core, "keeperhub_core/a.py", "import urllib.request"),
        (io_in_the_core, "keeperhub_core/a.py", "from datetime import datetime\ndatetime.now()"),
        (io_in_the_core, "keeperhub_core/a.py", "open('x')"),
        (upward_imports, "keeperhub_core/a.py", "import keeperhub_async"),
        (upward_imports, "keeperhub_async/a.py", "from keeperhub_agentkit import Tool"),
        (upward_imports_in_the_core, "keeperhub_core/_wire/a.py", "from .._task import codec"),
        (upward_imports_in_the_core, "keeperhub_core/_values/a/b.py", "from ... import _lookups"),
        (
            upward_imports_in_the_core,
            "keeperhub_core/_lifecycle/a.py",
            "from ..machine import Core",
        ),
        (client_code_in_the_sandbox, "keeperhub_core/testing/a.py", "from .. import Transfer"),
        (payouts_in_the_rest_of_the_core, "keeperhub_core/a.py", "from .payouts import Plan"),
        (private_imports, "keeperhub_async/a.py", "from keeperhub_core._values import chains"),
        (private_imports, "keeperhub_async/a.py", "from keeperhub_core.machine import _helper"),
        (private_imports, "keeperhub_agentkit/a.py", "import keeperhub_async._client"),
        (private_imports, "keeperhub_cli/a.py", "from keeperhub_async._journals import sqlite"),
        (private_attributes_in_a_front_end, "keeperhub_cli/a.py", "hub._core"),
        (private_attributes_in_a_front_end, "keeperhub_cli/a.py", "self.hub._core"),
    ],
)
def test_each_rule_can_fail(rule, path, text):
    assert rule(Module(path, text))


def test_a_cycle_is_found_through_type_checking_imports():
    first = Module("keeperhub_core/a.py", "if TYPE_CHECKING:\n from .b import B")
    second = Module("keeperhub_core/b.py", "from . import a")
    assert set(import_cycle([first, second])) == {"keeperhub_core.a", "keeperhub_core.b"}
