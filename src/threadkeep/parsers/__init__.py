"""Turns bytes into Markdown, and Markdown into chunks. Nothing here touches the database."""

from threadkeep.parsers.formats import Parser, parse, register_parser
from threadkeep.parsers.parsed import Heading, Parsed, Part

__all__ = ["Heading", "Parsed", "Parser", "Part", "parse", "register_parser"]
