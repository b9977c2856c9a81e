"""Helpers for testing programs that use Threadkeep."""

from threadkeep.testing.function_model import FunctionModel

__all__ = ["FunctionModel"]
