"""Finds the object that an import path such as `tools:refund` names."""

import importlib
import sys
from operator import attrgetter
from pathlib import Path
from typing import Any

from threadkeep.errors import ConfigError


def import_object(path: str, folder: Path) -> Any:
    """Import `module:name`, looking in `folder` first."""
    module_name, _, name = path.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), *name.split(".")]):
        raise ConfigError(f"{path!r} is not an import path. Write it as module:name.")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise ConfigError(
            f"Cannot import {module_name}: {type(error).__name__}: {error}"
        ) from error
    try:
        return attrgetter(name)(module)
    except AttributeError:
        public = ", ".join(key for key in vars(module) if not key.startswith("_"))
        raise ConfigError(f"{module_name} has no {name!r}. It has: {public}.") from None
