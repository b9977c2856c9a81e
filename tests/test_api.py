"""Walks every public name, so that one which is added later is held to the same rules."""

import inspect
import pkgutil
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, Unpack, get_args, get_origin

import jedi
import pytest
from msgspec import NODEFAULT

import threadkeep
from scripts.api_reference import classes_in, constructor, fields, hints, members, public_names
from threadkeep import ArgumentTypeError, Message, Part, ThreadkeepError, integrations

PUBLIC = public_names()
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if inspect.isfunction(thing)}
MEMBERS = {
    f"{owner}.{name}": member
    for owner, kind in CLASSES.items()
    for name, member in members(kind).items()
}
# The adapters' modules that users import. Their methods are called by the frameworks.
ADAPTERS = ["openai_agents", "redis"]
ADAPTERS += [found.name for found in pkgutil.iter_modules(integrations.__path__) if found.ispkg]


def adapter_names():
    yield "mcp.create_server", import_module("threadkeep.integrations.mcp").create_server
    for module in (import_module(f"threadkeep.integrations.{name}") for name in ADAPTERS):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        for name in getattr(module, "__all__", own):
            if name[0] != "_":
                yield f"{module.__name__}.{name}", getattr(module, name)


def callables():
    """Each function that programs call, with how many places its `self` takes."""
    for name, thing in [*PUBLIC.items(), *adapter_names()]:
        if inspect.isfunction(thing):
            yield name, thing, 0
        elif inspect.isclass(thing) and not getattr(thing, "_is_protocol", False):
            if not fields(thing) and (made := constructor(thing)):
                yield name, made, 1
            for method, function in members(thing).items() if name in PUBLIC else ():
                if inspect.isfunction(function):
                    first = next(iter(inspect.signature(function).parameters), "")
                    yield f"{name}.{method}", function, first in ("self", "cls")


def wrong_values(hint):
    """Values that the annotation plainly rules out."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    if any(option in (Any, object) or isinstance(option, TypeVar) for option in options):
        return []
    kinds = {get_origin(option) or option for option in options}
    wrong = [object()] + [None] * (NoneType not in kinds) + ["false"] * (str not in kinds)
    return wrong + [True] * kinds.isdisjoint({bool, Literal}) + [7] * kinds.isdisjoint({int, float})


def wrong_calls(function):
    annotations = hints(function)
    for name, parameter in inspect.signature(function).parameters.items():
        if get_origin(hint := annotations.get(name, Any)) is Unpack:
            for option, inner in hints(get_args(hint)[0]).items():
                yield from ((option, (), {option: value}) for value in wrong_values(inner))
            yield "no_such_option", (), {"no_such_option": 1}
        elif parameter.kind is parameter.VAR_POSITIONAL:
            yield from ((name, (value,), {}) for value in wrong_values(hint))
        else:
            yield from ((name, (), {name: value}) for value in wrong_values(hint))


def refuses(function, /, *args, **kwargs):
    try:
        if inspect.iscoroutine(result := function(*args, **kwargs)):
            result.send(None)
    except Exception as error:
        return isinstance(error, ArgumentTypeError)
    return False


def test_every_public_call_refuses_an_argument_of_the_wrong_type():
    """The check comes first, so neither a real `self` nor the other arguments are needed."""
    accepted, tried = {}, 0
    for name, function, selves in callables():
        for parameter, args, kwargs in wrong_calls(function):
            tried += 1
            if not refuses(function, *[None] * selves, *args, **kwargs):
                accepted.setdefault(name, set()).add(parameter)
    assert not accepted, "Add @checked, and import each annotated type at run time."
    assert tried > 1000


def required_fields(kind):
    if defaults := getattr(kind, "__struct_defaults__", None):
        padded = [NODEFAULT] * (len(fields(kind)) - len(defaults)) + list(defaults)
        return [name for name, one in zip(fields(kind), padded, strict=True) if one is NODEFAULT]
    return [
        name for name, one in inspect.signature(kind).parameters.items() if one.default is one.empty
    ]


def taken_as_arguments():
    """The Structs and dataclasses that programs build and hand to the library."""
    given = {threadkeep.Question, threadkeep.ModelResponse, PUBLIC["threadkeep.server.Caller"]}
    for _, function, _ in callables():
        for name, hint in hints(function).items():
            options = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
            given |= {option for option in options if name != "return" and fields(option)}
    given |= {kind for kind in CLASSES.values() if hasattr(kind, "__post_init__")}
    given |= {threadkeep.Window, threadkeep.LastTurns, threadkeep.Summarize, *get_args(Part)}
    # These come from the library and are only handed back, or are checked where they are used.
    made = ("Fact", "Hit", "PendingAction", "Entity", "Project", "ModelRequest", "Usage")
    return given - {getattr(threadkeep, name) for name in made}


def test_every_value_that_programs_build_refuses_a_field_of_the_wrong_type():
    accepted = {}
    fitting = {str: "user", int: 1, Message: Message("assistant")}
    for kind in taken_as_arguments() & set(CLASSES.values()):
        annotations = hints(kind)
        needed = required_fields(kind)
        good = {name: fitting.get(annotations[name], "user") for name in needed}
        good |= {"File": {"url": "u"}, "Caller": {"user": "ada"}}.get(kind.__name__, {})
        for name in fields(kind):
            for value in wrong_values(annotations[name]):
                if (name, value) == ("parts", None):  # No parts.
                    continue
                with suppress(ThreadkeepError):
                    made = kind(**good | {name: value})
                    if isinstance(made, Part):  # A part is checked when it joins a message.
                        Message("user", parts=[made])
                    accepted.setdefault(kind.__name__, set()).add(name)
    assert not accepted, "Call check_fields(self) first in __post_init__."


def test_every_public_name_says_what_it_is():
    named = {**CLASSES, **FUNCTIONS, **MEMBERS, **dict(adapter_names())}
    described = {name: (thing.__doc__ or "").strip() for name, thing in named.items()}
    # A dataclass with no docstring is given its signature as one.
    assert not [
        name for name, text in described.items() if not text or text.startswith(f"{name}(")
    ], "Write a docstring."


def test_every_public_function_has_a_typed_signature():
    untyped = [
        name
        for name, function, selves in callables()
        if {"return", *list(inspect.signature(function).parameters)[selves:]} - set(hints(function))
    ]
    assert not untyped


def test_every_type_that_a_public_call_returns_is_exported():
    returned = {
        name: hints(getattr(member, "fget", member)).get("return")
        for name, member in {**FUNCTIONS, **MEMBERS}.items()
    }
    for owner, kind in CLASSES.items():
        returned |= {f"{owner}.{name}": hints(kind)[name] for name in fields(kind)}
    assert not {
        f"{kind.__module__}.{kind.__name__}": name
        for name, hint in returned.items()
        for kind in classes_in(hint)
        if kind not in CLASSES.values()
    }, "Add it to __init__.pyi."


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    """Jedi, which many editors ask, at the end of a program."""
    source = Path(threadkeep.__file__).parents[1]
    project = jedi.Project(tmp_path_factory.mktemp("project"), added_sys_path=[source])
    environment = jedi.InterpreterEnvironment()
    return lambda code: jedi.Script(code, project=project, environment=environment)


def test_an_editor_finds_every_public_class(editor):
    offered = {found.name: found for found in editor("import threadkeep\nthreadkeep.").complete()}
    assert set(threadkeep.__all__) <= set(offered)
    for name in CLASSES.keys() & offered.keys():
        assert [found.type for found in offered[name].infer()] == ["class"], name


@pytest.mark.parametrize(
    ("call", "parameter", "result"),
    [
        ("session.append(", "messages", "bit_length"),
        ("await session.afork(", "id", "set_private"),
        ("session.artifacts.astream(", "name", "aclose"),
        ("agent.run(", "text", "sources"),
        ("await agent.arun(", "text", "sources"),
        ("await store.user('ada').memory.aadd(", "text", "confirmed"),
    ],
)
def test_an_editor_knows_what_a_call_takes_and_returns(editor, call, parameter, result):
    start = (
        "from threadkeep import Agent, Store\n"
        "async def main():\n"
        "    store, agent = Store('agent.db'), Agent()\n"
        "    session = store.user('ada').session()\n"
        "    "
    )
    signatures = editor(start + call).get_signatures()
    assert parameter in [found.name for signature in signatures for found in signature.params]
    assert all(found.name in call and found.docstring(raw=True) for found in signatures)
    assert result in [found.name for found in editor(f"{start}({call})).").complete()]
