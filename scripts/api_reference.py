"""Writes docs/api.md from the public names and their docstrings. A test fails when it is stale."""

import inspect
import re
import sys
from collections import ChainMap
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_origin, get_type_hints, is_typeddict

import numpy.typing

import threadkeep

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every name here imports from `threadkeep` unless it shows another module, and is fully typed.
A method marked † has an awaitable form with an `a` in front.
An argument of the wrong type raises `ArgumentTypeError`, and changes nothing.
`scripts/api_reference.py` writes this page.
"""
FIRST = ["Store", "User", "Session", "State", "Agent", "RunHandle", "Memory", "Knowledge"]
MODULES = ["threadkeep.server", "threadkeep.testing"]
# The library imports numpy only when it is needed, so annotations name it in quotes.
_NUMPY = {"np": numpy, "NDArray": numpy.typing.NDArray}


@cache
def public_names():
    """What the library exports, by the name under which the reference shows it."""
    found = {name: getattr(threadkeep, name) for name in [*FIRST, *sorted(threadkeep.__all__)]}
    for module in map(import_module, MODULES):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return found


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "threadkeep"


def members(kind):
    """The public methods and properties of a class, by name."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        found |= {name: value for name, value in vars(base).items() if name[0] != "_"}
    found = {name: getattr(value, "__func__", value) for name, value in found.items()}
    return {
        name: value
        for name, value in found.items()
        if inspect.isfunction(value) or isinstance(value, property)
    }


def fields(kind):
    names = getattr(kind, "__struct_fields__", None) or getattr(kind, "__dataclass_fields__", ())
    return [name for name in names if name[0] != "_"]


def hints(thing):
    """The annotations of a function, or of a class's fields, with quoted names looked up."""
    found = {}
    for part in reversed(thing.__mro__) if inspect.isclass(thing) else [inspect.unwrap(thing)]:
        names = ChainMap(vars(sys.modules[part.__module__]), public_names(), _NUMPY)
        holder = SimpleNamespace(__annotations__=getattr(part, "__annotations__", {}))
        found |= get_type_hints(holder, {}, names) if is_ours(part) else {}
    return found


def classes_in(hint):
    """The library's own classes that an annotation mentions."""
    inner = hint if isinstance(hint, list) else get_args(hint)
    if is_typeddict(hint):
        inner = hints(hint).values()
    elif inspect.isclass(kind := get_origin(hint) or hint) and is_ours(kind):
        yield kind
    for part in inner:
        yield from classes_in(part)


def constructor(kind):
    """`__init__`, if programs call it. One that takes an internal type is the library's to call."""
    made = getattr(kind, "__init__", None)
    if not inspect.isfunction(made) or not is_ours(made) or issubclass(kind, Exception | list):
        return None
    exported = [*public_names().values(), kind]
    try:
        taken = [found for hint in hints(made).values() for found in classes_in(hint)]
    except NameError:  # A type that is neither public nor loaded.
        return None
    internal = [k for k in taken if k not in exported and not getattr(k, "_is_protocol", False)]
    return None if internal else made


def paragraphs(thing):
    """A docstring as Markdown. Each entry of an indented list, such as `Args:`, is an item."""
    for block in inspect.cleandoc(thing.__doc__ or "").split("\n\n"):
        lead, *entries = (" ".join(part.split()) for part in re.split(r"\n {4}(?! )", block))
        if lead != "Args:":
            yield lead
        if entries:
            yield "\n".join("- " + re.sub(r"^([a-z_, ]+):", r"`\1`:", entry) for entry in entries)


def summary(thing):
    """The whole docstring, as one cell of a table."""
    return "\n".join(paragraphs(thing)).replace("\n", "<br>").replace("|", "\\|")


def call(name, function):
    shown, starred = [], False
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "cls") or parameter.name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not starred:
            shown.append("*")
        starred = starred or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        plain = parameter.replace(annotation=parameter.empty)
        shown.append(re.sub(r"=<.*>$", "=...", str(plain)))
    return f"`{name}({', '.join(shown)})`"


def member_rows(kind):
    found = members(kind)
    for name, value in found.items():
        if isinstance(value, property):
            yield f"`{name}`", summary(value)
        elif not (name[0] == "a" and name[1:] in found):
            yield call(name, value) + " †" * (f"a{name}" in found), summary(value)


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def render():
    sections, values, functions, errors = [], [], [], []
    for name, thing in public_names().items():
        if not inspect.isclass(thing):
            if inspect.isfunction(thing) or isinstance(thing, threadkeep.Tool):
                functions.append([call(name, thing), summary(thing)])
        elif issubclass(thing, Exception):
            errors.append([f"`{name}`", f"`{thing.__base__.__name__}`", summary(thing)])
        elif fields(thing):
            has = [f"`{field}`" for field in fields(thing)] + [row[0] for row in member_rows(thing)]
            values.append([f"`{name}`", ", ".join(has), summary(thing)])
        else:
            rows = list(member_rows(thing))
            made = f"\n\n{call(name, made)}" if (made := constructor(thing)) else ""
            listed = f"\n\n{table(['Member', ''], rows)}" if rows else ""
            first, *rest = paragraphs(thing)
            sections.append("\n\n".join([f"## {name}", first + made, *rest]) + listed)
    sections += [
        f"## Values\n\n{table(['Name', 'Has', ''], values)}",
        f"## Functions\n\n{table(['Call', ''], functions)}",
        f"## Errors\n\n{table(['Error', 'Is a', ''], errors)}",
    ]
    return "\n".join([INTRODUCTION, *(f"{section}\n" for section in sections)]).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
