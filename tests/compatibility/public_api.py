"""Describes the public API and the command line, and finds what a later version broke.

``first_release.jsonl`` is the description of the first release (commit e8eb035). It is committed,
so the check needs no git history. It was written with::

    git worktree add /tmp/first-release e8eb035
    PYTHONPATH=/tmp/first-release/src python tests/compatibility/public_api.py
"""

import enum
import importlib
import inspect
import json
import re
import typing
from pathlib import Path

import click
import griffe

BASELINE = Path(__file__).with_name("first_release.jsonl")
PUBLIC_MODULES = [
    "keeperhub_core",
    "keeperhub_core.machine",
    "keeperhub_core.testing",
    "keeperhub_async",
    "keeperhub_async.testing",
    "keeperhub_agentkit",
]
PROTOCOL_METHODS = {
    *("__init__", "__call__", "__iter__", "__len__", "__bool__"),
    *("__enter__", "__exit__", "__aenter__", "__aexit__"),
}


def read_baseline(path=BASELINE):
    entries = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    if not entries:
        raise ValueError(f"The baseline {path} is empty.")
    return entries


def describe_object(path, value):
    """One entry for a function, a class or a value.

    ``keeps`` lists what a later version may add to, but may not take from.
    """
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:-1]]
        exceptions = bases if issubclass(value, BaseException) else []
        return {"path": path, "kind": "class", "keeps": [f"base {name}" for name in exceptions]}
    if inspect.isroutine(value):
        parameters = [
            [each.name, each.kind.name.lower(), _default(each)]
            for each in inspect.signature(value).parameters.values()
        ]
        keeps = ["async" if inspect.iscoroutinefunction(value) else "not async"]
        return {"path": path, "kind": "function", "parameters": parameters, "keeps": keeps}
    keeps = [f"value {value.value}"] if isinstance(value, enum.Enum) else []
    if typing.get_origin(value) is typing.Literal:
        keeps = [f"value {each}" for each in typing.get_args(value)]
    return {"path": path, "kind": "attribute", "keeps": keeps}


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    if parameter.default == {}:
        return "NOTHING"  # This is how attrs shows the same default, written as ``factory=dict``.
    # An object's repr holds its address, or its fields, which a later version may add to.
    return re.sub(r"(?<=\w)\(.*| at 0x\w+", "", repr(parameter.default))


def describe_module(name, loader, known_paths=()):
    """The entries of a module's public names, and of the members of its public classes.

    griffe follows each class into the private module that defines it, and finds inherited members
    and those that ``__init__`` assigns. Signatures come from the running code, since attrs writes
    ``__init__`` only then. A name in ``known_paths`` counts even if it has left ``__all__``.
    """
    module = importlib.import_module(name)
    known = [path.removeprefix(f"{name}.") for path in known_paths]
    exported = {*module.__all__, *(each for each in known if hasattr(module, each))}
    for public_name in sorted(exported):
        value = getattr(module, public_name)
        yield describe_object(f"{name}.{public_name}", value)
        if inspect.isclass(value):
            members = set(loader.modules_collection[f"{name}.{public_name}"].all_members)
            if inspect.isfunction(value.__init__) and not issubclass(value, enum.Enum):
                members.add("__init__")
            for member in sorted(members):
                if member in PROTOCOL_METHODS or not member.startswith("_"):
                    path = f"{name}.{public_name}.{member}"
                    yield describe_object(path, getattr(value, member, None))


def describe_command(path, command):
    """The entries of a command and its subcommands: flags, arguments, and what is required."""
    keeps, requires = [], []
    for position, parameter in enumerate(command.params):
        is_option = isinstance(parameter, click.Option)
        if is_option:
            names = parameter.opts + parameter.secondary_opts
        else:
            position = sum(isinstance(each, click.Argument) for each in command.params[:position])
            names = [f"argument {position + 1}"]
        for name in names:
            keeps.append(f"{name} (switch)" if is_option and parameter.is_flag else name)
            keeps += [f"{name}={choice}" for choice in getattr(parameter.type, "choices", ())]
            if parameter.multiple or parameter.nargs == -1:
                keeps.append(f"{name} (repeatable)")
        if parameter.required:
            requires.append(names[0])
    yield {"path": path, "kind": "command", "keeps": keeps, "requires": requires}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from describe_command(f"{path} {name}", command.get_command(context, name))


def describe_project(known_paths=()):
    from keeperhub_cli._main import keeperhub

    loader = griffe.GriffeLoader()
    for name in PUBLIC_MODULES:
        if "." not in name:
            loader.load(name, try_relative_path=False)
    entries = [
        entry for name in PUBLIC_MODULES for entry in describe_module(name, loader, known_paths)
    ]
    return entries + list(describe_command("keeperhub", keeperhub))


def _as_griffe_module(entries):
    """One flat module of the entries, so that griffe compares them by their public paths."""
    module = griffe.Module("api", filepath=Path("api"))
    for entry in entries:
        name = entry["path"].replace(".", ":")
        if entry["kind"] == "function":
            parameters = [
                griffe.Parameter(parameter, kind=PARAMETER_KINDS[kind], default=default)
                for parameter, kind, default in entry["parameters"]
            ]
            member = griffe.Function(name, parameters=griffe.Parameters(*parameters))
        else:
            member = (griffe.Class if entry["kind"] == "class" else griffe.Attribute)(name)
        module.set_member(name, member)
    return module


PARAMETER_KINDS = {
    "positional_only": griffe.ParameterKind.positional_only,
    "positional_or_keyword": griffe.ParameterKind.positional_or_keyword,
    "var_positional": griffe.ParameterKind.var_positional,
    "keyword_only": griffe.ParameterKind.keyword_only,
    "var_keyword": griffe.ParameterKind.var_keyword,
}


def breaking_changes(old, new):
    """A sentence for each way in which a program written for ``old`` could fail on ``new``."""
    found = []
    for breakage in griffe.find_breaking_changes(_as_griffe_module(old), _as_griffe_module(new)):
        parameter = breakage.old_value or breakage.new_value
        detail = f" ({parameter.name})" if isinstance(parameter, griffe.Parameter) else ""
        found.append(f"{breakage.obj.name.replace(':', '.')}: {breakage.kind.value}{detail}")
    current = {entry["path"]: entry for entry in new}
    for before in old:
        path = before["path"]
        after = current.get(path, before)
        found += [f"{path}: lost {fact}" for fact in before["keeps"] if fact not in after["keeps"]]
        found += [
            f"{path}: now requires {name}"
            for name in after.get("requires", ())
            if name not in before["requires"]
        ]
    return found


if __name__ == "__main__":
    BASELINE.write_text("".join(json.dumps(entry) + "\n" for entry in describe_project()), "utf-8")
