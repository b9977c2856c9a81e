"""Turns bytes into Markdown, and Markdown into chunks. Nothing here touches the database."""

from threadkeep.parsing.formats import Parser, parse, register_parser
from threadkeep.parsing.parsed import Heading, Parsed

__all__ = ["Heading", "Parsed", "Parser", "parse", "register_parser"]
