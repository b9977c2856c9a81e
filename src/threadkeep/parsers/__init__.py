"""Turns bytes into Markdown, and Markdown into chunks. Nothing here touches the database."""

from threadkeep.parsers.formats import Parser, parse, register_parser
from threadkeep.parsers.parsed import DocumentPart, Heading, Parsed

__all__ = ["DocumentPart", "Heading", "Parsed", "Parser", "parse", "register_parser"]
