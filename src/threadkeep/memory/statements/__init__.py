"""Statements: the spans of their messages in which users tell of themselves."""
