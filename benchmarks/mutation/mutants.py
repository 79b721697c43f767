"""Makes the mutants of one module with mutmut, and describes each of them."""

import ast
import re
from typing import NamedTuple

from mutmut.mutation.file_mutation import mutate_file_contents

FALSE_FOR_FALSE = re.compile(r"""\[(False => None|None => "")\]""")
"""These mutants put one false value for another. Most change nothing, and mypy refuses them."""


class Mutant(NamedTuple):
    name: str
    """The name by which mutmut switches it on."""
    description: str
    path: str
    line: int
    """The line that it changes, in the unchanged copy of its function."""
    function_lines: range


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


def mutate(path):
    """Overwrites a file under ``src`` with a version that holds its mutants, and returns them."""
    # Unparsing also puts each statement on one line.
    source = ast.unparse(Prepare().visit(ast.parse(path.read_text())))
    mutated = mutate_file_contents(str(path), source)
    path.write_text(mutated.code)
    lines = mutated.code.splitlines()
    nodes = ast.walk(ast.parse(mutated.code))
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    module = path.with_suffix("").parts[1:]

    def text_of(function):
        text = "\n".join(lines[function.lineno - 1 : function.end_lineno])
        return text.replace(function.name, "", 1)

    mutants = []
    for name in mutated.mutant_names:
        stem = name.rpartition("__mutmut_")[0]
        original = functions[f"{stem}__mutmut_orig"]
        before, after = text_of(original), text_of(functions[name])
        pairs = zip(before.splitlines(), after.splitlines(), strict=False)
        offset = next((index for index, (old, new) in enumerate(pairs) if old != new), 0)
        function = re.split("^x_|\u01c1", stem)[-1]
        mutants.append(
            Mutant(
                name=".".join([*module, name]),
                description=f"{'/'.join(module[1:])}.{function}: {describe(before, after)}",
                path=str(path.resolve()),
                line=original.lineno + offset,
                function_lines=range(original.lineno, original.end_lineno + 1),
            )
        )
    return [each for each in mutants if not FALSE_FOR_FALSE.search(each.description)]


def common_length(first, second):
    """Returns how many items at the start of two sequences are equal."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def describe(*versions):
    """Returns the change between two versions of a function, as ``context[old => new]context``."""
    before, after = (re.findall(r"\w+|\s+|.", " ".join(each.split())) for each in versions)
    start = common_length(before, after)
    same_at_end = common_length(before[start:][::-1], after[start:][::-1])
    end, new_end = len(before) - same_at_end, len(after) - same_at_end
    parts = before[max(start - 12, 0) : start], before[start:end], after[start:new_end]
    left, old, new, right = map("".join, (*parts, before[end : end + 8]))
    return f"{left}[{old} => {new}]{right}".strip()
