"""Turns a failed import of an optional dependency into an error that names the extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadkeep.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that `purpose` needs."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra: install threadkeep[{extra}]. ({error})"
        ) from error
