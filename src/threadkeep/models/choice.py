"""Chooses a model from its name."""

import os

from threadkeep.errors import ConfigError
from threadkeep.models.base import Model


def resolve_model(model: Model | str | None) -> Model:
    """A `Model` itself, or the one that a string or `THREADKEEP_MODEL` names. Uses no network."""
    if model is None:
        model = os.environ.get("THREADKEEP_MODEL", "").strip()
        if not model:
            raise ConfigError(
                "No model was given. Pass one, such as 'anthropic:claude-haiku-5-5' or "
                "'extractive', or set THREADKEEP_MODEL."
            )
    if isinstance(model, str):
        from threadkeep.models.extractive import ExtractiveModel

        if model.strip().lower() == ExtractiveModel.name:
            return ExtractiveModel()
        from threadkeep.models.provider import ProviderModel

        return ProviderModel(model)
    if isinstance(model, type) or not isinstance(model, Model):
        raise ConfigError(
            f"A model must be a string or have `name` and `respond`, but this is a "
            f"{type(model).__name__}. Wrap a function in threadkeep.testing.FunctionModel."
        )
    return model
