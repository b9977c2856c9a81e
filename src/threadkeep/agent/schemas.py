"""JSON Schemas and validation for tool arguments and structured output, through pydantic."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args

import msgspec
import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from threadkeep.errors import ConfigError, InvalidInputError, ToolError
from threadkeep.values import Json

_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats a field's name, at a cost in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Arguments(msgspec.Struct, frozen=True):
    """A call's checked arguments, and one spelling of them that equal calls share."""

    values: dict[str, Any]
    canonical: bytes


class Parameters:
    """A function's parameters. Those annotated with `context_type` are hidden from the model."""

    def __init__(self, function: Callable[..., object], name: str, context_type: type) -> None:
        self._function = function
        self._context_names: list[str] = []
        self._names: dict[str, str] = {}
        try:
            self._signature = inspect.signature(function, eval_str=True)
            self._model = self._make_model(name, context_type)
            self.schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            reason = str(error).partition("\n")[0]
            raise ConfigError(f"Cannot describe the parameters of {name!r}: {reason}") from error
        del self.schema["title"]

    def _make_model(self, name: str, context_type: type) -> type[pydantic.BaseModel]:
        # Fields get neutral names, because a parameter may be called `schema` or `_id`.
        fields: dict[str, Any] = {}
        config = pydantic.ConfigDict(extra="forbid")
        for parameter in self._signature.parameters.values():
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            if hint is context_type or context_type in get_args(hint):
                self._context_names.append(parameter.name)
            elif parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                self._names[field := f"field_{len(fields)}"] = parameter.name
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[hint, pydantic.Field(alias=parameter.name)], default)
        return pydantic.create_model(name, __config__=config, **fields)

    def check(self, arguments: dict[str, Json] | str) -> Arguments:
        """Validate what a model sent. The error is written for the model to act on."""
        data = (arguments or "{}") if isinstance(arguments, str) else msgspec.json.encode(arguments)
        try:
            checked = self._model.model_validate_json(data)
        except pydantic.ValidationError as error:
            raise InvalidInputError(f"Invalid arguments: {_explain(error)}") from error
        values = {name: getattr(checked, field) for field, name in self._names.items()}
        given = checked.model_dump(by_alias=True, exclude_unset=True, exclude_defaults=True)
        canonical = msgspec.json.encode(to_json(_sets_in_order(given)), order="sorted")
        return Arguments((checked.model_extra or {}) | values, canonical)

    def bind(self, arguments: Arguments, context: object) -> Callable[[], object]:
        values = arguments.values | dict.fromkeys(self._context_names, context)
        positional = [
            values.pop(name)
            for name, parameter in self._signature.parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return partial(self._function, *positional, **values)


class Output:
    """The type of an agent's answer. Providers want an object, so any other is wrapped in one."""

    def __init__(self, type: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(type)
            self._wrapped = "properties" not in self._adapter.json_schema()
            if self._wrapped:
                wrapper = pydantic.create_model("Answer", value=(type, ...))
                self._adapter = pydantic.TypeAdapter(wrapper)
            self.schema = self._adapter.json_schema(schema_generator=_WithoutTitles)
        except Exception as error:  # Of a value that is no type, pydantic may raise anything.
            reason = str(error).partition("\n")[0]
            raise ConfigError(f"Cannot use {type!r} as an output type: {reason}") from error

    def parse(self, text: str) -> Any:
        fenced = _FENCED.fullmatch(text)
        try:
            value = self._adapter.validate_json(fenced[1] if fenced else text)
        except pydantic.ValidationError as error:
            raise InvalidInputError(_explain(error)) from error
        return value.value if self._wrapped else value


def to_json(value: object) -> Json:
    """What a tool returned, as JSON. An object that has no such form becomes its `str()`."""
    data = pydantic_core.to_jsonable_python(value, bytes_mode="base64", fallback=_describe)
    return msgspec.json.decode(pydantic_core.to_json(data, inf_nan_mode="strings"))


def _describe(value: object) -> str:
    """An exception's text may hold a password, also when it is returned, as `gather` may do."""
    hidden = isinstance(value, BaseException) and not isinstance(value, ToolError)
    return type(value).__name__ if hidden else str(value)


def _sets_in_order(value: object) -> object:
    """A set's order differs from one process to the next, and a call's digest must not."""
    if isinstance(value, dict):
        return {key: _sets_in_order(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sets_in_order(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((to_json(_sets_in_order(item)) for item in value), key=repr)
    return value


def _explain(error: pydantic.ValidationError) -> str:
    problems = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
        for problem in problems
    )
