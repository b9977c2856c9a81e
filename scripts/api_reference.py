"""Writes docs/api.md from the public names and their docstrings. A test fails when it is stale."""

import inspect
import re
from pathlib import Path

import threadkeep
import threadkeep.testing

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every name here imports from `threadkeep`, and is fully typed. `help(name)` has the whole docstring.
A method marked † has an awaitable form with an `a` in front.
`scripts/api_reference.py` writes this page.
"""
FIRST = ["Store", "User", "Session", "State", "Agent", "RunHandle", "Memory", "Knowledge"]


def reached_through_views():
    """Classes that a program uses but never names."""
    with threadkeep.Store(":memory:", embedder=None) as store:
        return {
            "store.runs": type(store.runs),
            "memory.entities": type(store.memory.entities),
            "session.context": type(store.session().context),
            "threadkeep.testing.FunctionModel": threadkeep.testing.FunctionModel,
        }


def summary(thing):
    text = " ".join((thing.__doc__ or "").strip().partition("\n\n")[0].split())
    return text.replace("|", "\\|")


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


def members(kind):
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("threadkeep"):
            found |= {name: value for name, value in vars(base).items() if name[0] != "_"}
    twins = {value.__wrapped__ for value in found.values() if is_twin(value)}
    for name, value in found.items():
        if isinstance(value, property):
            yield f"`{name}`", summary(value)
        elif inspect.isfunction(value) and not is_twin(value):
            yield call(name, value) + " †" * (value in twins), summary(value)
        elif isinstance(value, classmethod):
            yield call(name, value.__func__), summary(value)


def is_twin(value):
    asynchronous = inspect.iscoroutinefunction(value) or inspect.isasyncgenfunction(value)
    return asynchronous and hasattr(value, "__wrapped__")


def fields(kind):
    names = getattr(kind, "__struct_fields__", None) or getattr(kind, "__dataclass_fields__", ())
    return [f"`{name}`" for name in names if name[0] != "_"]


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def render():
    public = {name: getattr(threadkeep, name) for name in [*FIRST, *sorted(threadkeep.__all__)]}
    sections, values, functions, errors = [], [], [], []
    for name, thing in (public | reached_through_views()).items():
        if not inspect.isclass(thing):
            if inspect.isfunction(thing) or isinstance(thing, threadkeep.Tool):
                functions.append([call(name, thing), summary(thing)])
        elif issubclass(thing, Exception):
            errors.append([f"`{name}`", f"`{thing.__base__.__name__}`", summary(thing)])
        elif fields(thing):
            extras = [shown for shown, _ in members(thing)]
            values.append([f"`{name}`", ", ".join(fields(thing) + extras), summary(thing)])
        else:
            rows = list(members(thing))
            made = vars(thing).get("__init__")
            internal = {"store", "db", "index", "blobs", "resources", "args"}
            if made and list(inspect.signature(made).parameters)[1] not in internal:
                rows.insert(0, (call(name, made), ""))
            sections.append(f"## {name}\n\n{summary(thing)}\n\n{table(['Member', ''], rows)}")
    sections += [
        f"## Values\n\n{table(['Name', 'Has', ''], values)}",
        f"## Functions\n\n{table(['Call', ''], functions)}",
        f"## Errors\n\n{table(['Error', 'Is a', ''], errors)}",
    ]
    return "\n".join([INTRODUCTION, *(f"{section}\n" for section in sections)]).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
