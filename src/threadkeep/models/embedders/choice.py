"""Turns the `embedder=` argument into an embedder. Nothing is loaded until it is used."""

import os
import re
from typing import TypeAlias

from threadkeep.errors import ConfigError
from threadkeep.models.embedders.base import Embedder, EmbedFunction, FunctionEmbedder

EmbedderArgument: TypeAlias = str | os.PathLike[str] | Embedder | EmbedFunction | None

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def resolve_embedder(argument: EmbedderArgument) -> Embedder | None:
    if argument is None or isinstance(argument, Embedder):
        return argument
    if isinstance(argument, os.PathLike):
        return _local(os.fspath(argument))
    if callable(argument):
        return FunctionEmbedder(argument)
    if not isinstance(argument, str):
        raise _unknown(argument)
    provider, _, model = argument.partition(":")
    if provider == "local":
        return _local(model or None)
    if argument == "multilingual":
        from threadkeep.models.embedders.model_files import MULTILINGUAL

        return _local(MULTILINGUAL)
    if provider == "hashing" and (not model or model.isdecimal()):
        from threadkeep.models.embedders.hashing import HashingEmbedder

        return HashingEmbedder(int(model)) if model else HashingEmbedder()
    # One letter before a colon is a drive.
    if model and re.fullmatch(r"[\w-]{2,}", provider):
        from threadkeep.models.embedders.remote import remote_embedder

        return remote_embedder(argument)
    return _local(argument)


def _local(source: str | None) -> Embedder:
    from threadkeep.models.embedders.local import LocalEmbedder

    if source is None:
        return LocalEmbedder()
    if not _HUB_NAME.fullmatch(source) and not os.path.isdir(os.path.expanduser(source)):  # noqa: PTH111, PTH112 - these accept any string
        raise _unknown(source)
    return LocalEmbedder(source)


def _unknown(argument: object) -> ConfigError:
    return ConfigError(
        f"Cannot use {argument!r} as an embedder. Give 'local', 'multilingual', an existing "
        "folder or the hub name of an ONNX model, a string such as "
        "'openai:text-embedding-3-small', a function, or None."
    )
