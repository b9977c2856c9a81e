"""E-books: the chapters of an EPUB, in reading order."""

import posixpath
import re
from urllib.parse import unquote
from xml.etree import ElementTree

from threadkeep.errors import DocumentError
from threadkeep.parsers.archives import open_package
from threadkeep.parsers.html import html_to_markdown
from threadkeep.parsers.parsed import Parsed
from threadkeep.parsers.text import decode
from threadkeep.values import Json

_ENCRYPTION = "META-INF/encryption.xml"


def parse_epub(data: bytes) -> Parsed:
    with open_package(data) as package:
        names = set(package.namelist())
        container = ElementTree.fromstring(package.read("META-INF/container.xml"))
        path = container.findall(".//{*}rootfile")[0].attrib["full-path"]
        book = ElementTree.fromstring(package.read(path))
        files = {
            item.get("id"): posixpath.normpath(
                posixpath.join(posixpath.dirname(path), unquote(item.attrib["href"]))
            )
            for item in book.iterfind(".//{*}item")
        }
        order = dict.fromkeys(files[item.get("idref")] for item in book.iterfind(".//{*}itemref"))
        encrypted = package.read(_ENCRYPTION).decode() if _ENCRYPTION in names else ""
        if not order.keys().isdisjoint(map(unquote, re.findall(r'URI="([^"]*)"', encrypted))):
            raise DocumentError("it is locked with DRM.", "password_required")
        styles = "\n".join(decode(package.read(n)) for n in sorted(names) if n.endswith(".css"))
        chapters = [
            html_to_markdown(decode(package.read(name)), styles, xhtml=True).text
            for name in order
            if name in names
        ]
    labels = {"title": book.findtext(".//{*}title"), "author": book.findtext(".//{*}creator")}
    metadata: dict[str, Json] = {name: label.strip() for name, label in labels.items() if label}
    missing = [f"The chapter {name!r} is missing." for name in order if name not in names]
    return Parsed("\n\n".join(filter(None, chapters)), metadata, warnings=missing)
