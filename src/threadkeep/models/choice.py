"""Chooses a model from its name."""

from threadkeep.errors import ConfigError
from threadkeep.models.base import Model


def resolve_model(model: Model | str | None) -> Model:
    if not isinstance(model, Model):
        raise ConfigError(f"Unknown model {model!r}.")
    return model
