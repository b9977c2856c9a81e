"""Checks the type of each argument of a public call against its annotation.

Put `@checked` on a public function or class, and call `check_fields` in the `__post_init__` of a
public Struct. Whether a value of the right type makes sense is left to the code that uses it.
Annotations are read at the first call, so importing costs nothing.
"""

import numbers
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from inspect import iscoroutinefunction, isfunction, signature, unwrap
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from threadkeep.errors import ArgumentTypeError

T = TypeVar("T")


def checked(target: T) -> T:
    """Make a function, or a class's constructor and public methods, refuse a wrong type."""
    if not isinstance(target, type):
        return cast(T, _checking(target))
    for name, member in list(vars(target).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod | staticmethod):
            setattr(target, name, type(member)(_checking(member.__func__)))
        elif isfunction(member):
            setattr(target, name, _checking(member))
    return target


def check_fields(value: object) -> None:
    """Refuse a Struct or a dataclass if one of its fields holds a wrong type."""
    kind: Any = type(value)
    for name, rule in _field_rules(kind).items():
        if type(field := getattr(value, name)) not in rule.exact:
            rule.check(field, name, kind.__name__)


class _Rule(NamedTuple):
    """What one annotation allows."""

    wanted: str
    """Completes "It must be ..."."""
    fits: Callable[[Any], bool]
    exact: frozenset[type] = frozenset()
    """Classes whose instances always fit, which spares most arguments the call of `fits`."""
    later: "Callable[[], _Rule] | None" = None
    """Gives the real rule, where making it would import a module."""

    def check(self, value: object, name: str, owner: str) -> None:
        if self.later is not None:
            self.later().check(value, name, owner)
        elif not self.fits(value):
            raise ArgumentTypeError(
                f"`{name}` of {owner} must be {self.wanted}, not {self._describe(value)}."
            )

    def _describe(self, value: object) -> str:
        # A value can be a secret, so it is shown only where it is a wrong choice of a few words.
        if value is None or (isinstance(value, str) and self.wanted.startswith("'")):
            return repr(value)[:60]
        if isinstance(value, list | tuple) and self.fits([]):
            wrong = next(item for item in value if not self.fits([item]))
            return f"a list that holds {type(wrong).__name__}"
        if isinstance(value, dict) and self.fits({}):
            key = next(key for key in value if not self.fits({key: value[key]}))
            return f"a dict that maps {type(key).__name__} to {type(value[key]).__name__}"
        return type(value).__name__


_ANYTHING = _Rule("anything", lambda _: True)
_WORDS: dict[object, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    bytes: "bytes",
    os.PathLike: "a path",
    Callable: "a function",
}


class _Parameters:
    """The rules for the parameters of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.owner = function.__qualname__.removesuffix(".__init__")
        self.positional: list[tuple[str, _Rule]] = []
        self.named: dict[str, _Rule] = {}
        self.more_positional = ("", _ANYTHING)
        self.more_named: _Rule | None = _ANYTHING
        names = unwrap(function).__globals__
        for name, parameter in signature(function).parameters.items():
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            rule = _rule_for(hint, names)
            if get_origin(hint) is Unpack:
                self.named |= _field_rules(_resolve(get_args(hint)[0], names))
                self.more_named = None
            elif parameter.kind is parameter.VAR_KEYWORD:
                self.more_named = rule
            elif parameter.kind is parameter.VAR_POSITIONAL:
                self.more_positional = name, rule
            else:
                self.named[name] = rule
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    self.positional.append((name, rule))

    def check(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        positional = iter(self.positional)
        for value in args:
            name, rule = next(positional, self.more_positional)
            if rule is not _ANYTHING and type(value) not in rule.exact:
                rule.check(value, name, self.owner)
        for name, value in kwargs.items():
            if (found := self.named.get(name, self.more_named)) is None:
                known = ", ".join(known for known in self.named if known != "self")
                raise ArgumentTypeError(f"{self.owner} has no option `{name}`. It takes {known}.")
            if type(value) not in found.exact:
                found.check(value, name, self.owner)


def _checking(function: Any) -> Callable[..., Any]:
    parameters = cache(lambda: _Parameters(function))

    def call(*args: object, **kwargs: object) -> Any:
        parameters().check(args, kwargs)
        return function(*args, **kwargs)

    async def async_call(*args: object, **kwargs: object) -> Any:
        parameters().check(args, kwargs)
        return await function(*args, **kwargs)

    return wraps(function)(async_call if iscoroutinefunction(function) else call)


@cache
def _field_rules(kind: type) -> dict[str, _Rule]:
    return {
        name: _rule_for(hint, vars(sys.modules[base.__module__]))
        for base in reversed(kind.__mro__)
        for name, hint in getattr(base, "__annotations__", {}).items()
    }


def _rule_for(hint: object, names: dict[str, Any]) -> _Rule:
    """A name that its module imports only for type checkers is looked up when it is needed."""
    try:
        return _rule(_resolve(hint, names))
    except NameError:
        later = cache(lambda: _rule(_resolve_public(hint, names)))
        optional = isinstance(hint, str) and hint.endswith("| None")
        return _ANYTHING._replace(later=later, exact=frozenset({NoneType} if optional else ()))


def _resolve(hint: object, names: dict[str, Any]) -> Any:
    return get_type_hints(SimpleNamespace(__annotations__={"it": hint}), names)["it"]


def _resolve_public(hint: object, names: dict[str, Any]) -> Any:
    """Look a missing name up among the public ones. Any other allows anything."""
    try:
        return _resolve(hint, names)
    except NameError as error:
        found = getattr(sys.modules["threadkeep"], error.name or "", None)
        return Any if found is None else _resolve_public(hint, {**names, error.name or "": found})


def _rule(hint: Any) -> _Rule:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return _any_of([_rule(option) for option in inner])
    if kind is Literal:
        return _Rule(
            _either(map(repr, inner)),
            lambda value: any(isinstance(value, type(one)) and value == one for one in inner),
        )
    if kind in (Any, object) or not isinstance(kind, type):
        return _ANYTHING
    if kind is type:  # `list[int]` is a type to its user, though not to `isinstance`.
        return _Rule("a type", lambda value: isinstance(value, type) or bool(get_origin(value)))
    if kind in (dict, Mapping) or is_typeddict(kind):
        return _mapping(Mapping if kind is Mapping else dict, *map(_rule, inner))
    if kind in (list, tuple, set, frozenset, Sequence, Collection, Iterable):
        alike = inner and (kind is not tuple or inner[-1] is ...)
        return _listing(kind, _rule(inner[0]) if alike else _ANYTHING)
    if getattr(kind, "_is_protocol", False) and kind not in _WORDS:
        return _protocol(kind)
    name = kind.__name__
    wanted = _WORDS.get(kind) or f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"
    if kind in (int, float):
        number, exact = (numbers.Integral if kind is int else numbers.Real), frozenset({int, kind})
        return _Rule(wanted, lambda v: isinstance(v, number) and not isinstance(v, bool), exact)
    classes = (bytes, bytearray, memoryview) if kind is bytes else kind
    return _Rule(wanted, lambda value: isinstance(value, classes), frozenset({kind}))


def _any_of(rules: list[_Rule]) -> _Rule:
    if _ANYTHING in rules:
        return _ANYTHING
    return _Rule(
        _either(rule.wanted for rule in rules),
        lambda value: any(rule.fits(value) for rule in rules),
        frozenset().union(*(rule.exact for rule in rules)),
    )


def _listing(kind: type, item: _Rule) -> _Rule:
    def fits(value: Any) -> bool:
        # One string in place of a list of them is the usual mistake.
        if isinstance(value, str | bytes | Mapping):
            return False
        if isinstance(value, list | tuple | set | frozenset):
            return item is _ANYTHING or all(type(v) in item.exact or item.fits(v) for v in value)
        return isinstance(value, Iterable) and (kind is Iterable or not isinstance(value, Iterator))

    return _Rule("a list" if item is _ANYTHING else f"a list (each item {item.wanted})", fits)


def _mapping(kind: type[Any], key: _Rule = _ANYTHING, item: _Rule = _ANYTHING) -> _Rule:
    def fits(value: Any) -> bool:
        return isinstance(value, kind) and all(
            key.fits(k) and item.fits(v) for k, v in value.items()
        )

    keys = "" if key is _ANYTHING else f" (each key {key.wanted})"
    return _Rule(f"a dict{keys if item is _ANYTHING else f' (each value {item.wanted})'}", fits)


def _protocol(kind: type) -> _Rule:
    """Only methods are asked for: a protocol's attributes may be optional, or slow to read."""
    methods = [
        name
        for name, member in vars(kind).items()
        if isfunction(member) and (name == "__call__" or not name.startswith("_"))
    ]
    wanted = f"an object with {', '.join(f'`{name}`' for name in methods)} (see {kind.__name__})"
    return _Rule(
        _WORDS[Callable] if methods == ["__call__"] else wanted,
        lambda value: all(callable(getattr(value, name, None)) for name in methods),
    )


def _either(options: Iterable[str]) -> str:
    *others, last = dict.fromkeys(options)
    return f"{', '.join(others)} or {last}" if others else last
