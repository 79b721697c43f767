"""Mutation testing of the code that decides about money: ``python -m benchmarks.mutation``.

It runs mutmut on a copy of the project, and fails unless the mutants that survive are exactly those
that ``equivalent_mutants.txt`` explains. See docs/how-it-works/mutation.md.
"""

import argparse
import ast
import contextlib
import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
EQUIVALENT = Path(__file__).with_name("equivalent_mutants.txt")
TARGETS = [
    "_lifecycle/*.py",
    "_operations/transfer.py",
    "_task/approval_commands.py",
    "_task/approvals.py",
    "_task/decisions.py",
    "_task/events.py",
    "_task/record.py",
    "_values/time.py",
    "_values/transfer.py",
]
TESTS = [
    "tests/keeperhub_core/lifecycle",
    "tests/keeperhub_core/test_values.py",
    "tests/keeperhub_async/client",
    "-k",
    "keeperhub_core or virtual",
]
SETTINGS = """
[tool.pytest.ini_options]
pythonpath = ["."]
addopts = "--import-mode=importlib --disable-plugin-autoload --assert=plain --tb=no"
markers = ["anyio", "slow", "sockets"]

[tool.mutmut]
source_paths = ["src"]
only_mutate = {targets}
also_copy = ["benchmarks", "docs"]
pytest_add_cli_args_test_selection = {tests}
use_git_change_detection = false
"""


class Prepare(ast.NodeTransformer):
    """Rewrites a module so that mutmut changes its properties, and leaves its prose alone.

    mutmut skips properties and f-strings, so each property becomes a method, and each sentence
    becomes an f-string.
    """

    def without_docstring(self, node):
        node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
        return self.generic_visit(node)

    visit_Module = without_docstring  # As an f-string, it could not precede a __future__ import.

    def visit_FunctionDef(self, node):
        self.without_docstring(node)
        if [ast.unparse(each) for each in node.decorator_list] != ["property"]:
            return node
        name, node.name, node.decorator_list = node.name, f"get_{node.name}", []
        return [node, *ast.parse(f"{name} = property(lambda self: self.{node.name}())").body]

    def visit_JoinedStr(self, node):
        return node

    def visit_Constant(self, node):
        is_prose = isinstance(node.value, str) and re.search(r"[a-z,] [a-z'A-Z]", node.value)
        return ast.JoinedStr([node]) if is_prose else node


def copy_project(folder, patterns):
    for name in ("src", "tests", "benchmarks", "docs"):
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, ignore=skip, dirs_exist_ok=True)
    paths = [path for each in patterns for path in (folder / "src/keeperhub_core").glob(each)]
    if not paths:
        sys.exit(f"No file in keeperhub_core matches {' '.join(patterns)}.")
    for path in paths:
        path.write_text(ast.unparse(Prepare().visit(ast.parse(path.read_text()))))
    targets = [str(path.relative_to(folder)) for path in paths]
    settings = SETTINGS.format(targets=json.dumps(targets), tests=json.dumps(TESTS))
    (folder / "pyproject.toml").write_text(settings)
    return {module_name(path.relative_to(folder / "src").with_suffix("").parts) for path in paths}


def module_name(parts):
    return "/".join(parts[1:])


def results(folder):
    """Yields each mutant's name with a description of its change, or False if it was killed."""
    for meta in sorted(folder.glob("mutants/src/**/*.py.meta")):
        tree = ast.parse(meta.with_suffix("").read_text())
        functions = {f.name: f for f in ast.walk(tree) if isinstance(f, ast.FunctionDef)}
        for name, code in json.loads(meta.read_text())["exit_code_by_key"].items():
            survived = code in (0, 5, 33, None)  # It passed, or no test ran it.
            yield name, survived and describe(name, functions)


def describe(name, functions):
    module, _, mutant = name.rpartition(".")
    stem = mutant.rpartition("__mutmut_")[0]
    before, after = (
        re.findall(r"\w+|\s+|.", " ".join(ast.unparse(functions[each].body).split()))
        for each in (f"{stem}__mutmut_orig", mutant)
    )
    edits = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    edits = [edit for edit in edits if edit[0] != "equal"] or [("", 0, 0, 0, 0)]
    (_, start, _, _, _), (_, _, end, _, new_end) = edits[0], edits[-1]
    parts = before[max(start - 12, 0) : start], before[start:end], after[start:new_end]
    left, old, new, right = map("".join, (*parts, before[end : end + 8]))
    function = re.split("^x_|\u01c1", stem)[-1]
    return f"{module_name(module.split('.'))}.{function}: {left}[{old} => {new}]{right}".strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--again", type=Path, help="work here, and retry only earlier survivors")
    parser.add_argument(
        "files", nargs="*", default=TARGETS, help="mutate only these files of keeperhub_core"
    )
    arguments = parser.parse_args()
    again = arguments.again
    with contextlib.nullcontext(again) if again else tempfile.TemporaryDirectory() as folder:
        folder = Path(folder)
        names = [name for name, survivor in results(folder) if survivor]
        modules = copy_project(folder, arguments.files)
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        command = [sys.executable, "-m", "mutmut", "run", *names]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        mutants = dict(results(folder))

    survivors = [survivor for survivor in mutants.values() if survivor]
    lines = EQUIVALENT.read_text().splitlines()
    explained = {line for line in lines if line.partition(".")[0] in modules}
    print(f"{len(mutants)} mutants, {len(mutants) - len(survivors)} killed")
    for survivor in survivors:
        if survivor not in explained:
            print("Survived:", survivor)
    for line in sorted(explained - set(survivors)):
        print("No longer survives:", line)
    return set(survivors) != explained


if __name__ == "__main__":
    sys.exit(main())
