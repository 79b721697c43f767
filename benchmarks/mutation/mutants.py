"""Makes the mutants of some modules with mutmut, and describes each of them."""

import ast
import random
import re
from typing import NamedTuple

import libcst
from mutmut.mutation.file_mutation import combine_mutations_to_source, create_mutations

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


def mutate(paths, sample=None, seed=None):
    """Overwrites files under ``src`` with versions that hold all their mutants, or a sample.

    Returns the mutants that were written, and how many there were to choose from.
    """
    found = {path: find_mutations(path) for path in paths}
    every = [id(each) for _, mutations, _ in found.values() for each in mutations]
    chosen = set(random.Random(seed).sample(every, min(sample or len(every), len(every))))
    mutants = []
    for path, (module, mutations, ignored) in found.items():
        if mutations := [each for each in mutations if id(each) in chosen]:
            mutants += write_mutants(path, combine_mutations_to_source(module, mutations, *ignored))
    return mutants, len(every)


def find_mutations(path):
    """Returns the parsed module, the changes worth making to it, and what mutmut must ignore."""
    # Unparsing also puts each statement on one line.
    source = ast.unparse(Prepare().visit(ast.parse(path.read_text())))
    module, mutations, *ignored = create_mutations(str(path), source)

    def is_worth_trying(mutation):
        if not isinstance(mutation.contained_by_top_level_function, libcst.FunctionDef):
            return False  # mutmut can switch a mutant on only inside a function.
        versions = map(module.code_for_node, (mutation.original_node, mutation.mutated_node))
        return not FALSE_FOR_FALSE.search(describe(*versions))

    return module, list(filter(is_worth_trying, mutations)), ignored


def write_mutants(path, mutated):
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
    return mutants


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
