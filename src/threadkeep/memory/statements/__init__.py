"""Statements: the spans of their messages in which users tell of themselves."""

from threadkeep.memory.statements.finder import Statement, find_statements

__all__ = ["Statement", "find_statements"]
