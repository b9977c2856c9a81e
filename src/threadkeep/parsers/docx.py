"""Word documents, by way of HTML."""

import io
import re

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.extras import needs_extra
from threadkeep.parsers.parsed import Parsed, check_limit

# Word keeps both an encrypted .docx and an old .doc in this kind of container.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_BODY = "word/document.xml"
_LATE_ROW = re.compile(rb'<w:gridBefore w:val="([1-9][0-9]?)" ?/>.{0,2000}?</w:trPr>', re.DOTALL)
_STYLES = "p[style-name='Title'] => h1:fresh"


def parse_docx(data: bytes) -> Parsed:
    with needs_extra("documents", "Reading DOCX files"):
        import mammoth
    from threadkeep.parsers.html import parse_html

    if data.startswith(_COMPOUND_FILE):
        if _ENCRYPTED in data:
            raise DocumentError("it needs a password. Save a copy without.", "password_required")
        raise DocumentError("the old .doc format is unsupported. Save it as .docx.", "unsupported")
    _check_archive(data)
    try:
        html = mammoth.convert_to_html(
            _with_full_rows(data),
            style_map=_STYLES,
            include_embedded_style_map=False,
            convert_image=mammoth.images.img_element(lambda image: {}),
        ).value
    except RecursionError:
        raise DocumentError("its nesting is too deep.", "too_deep") from None
    parsed = parse_html(html)
    if not parsed.text and "<img" in html:
        raise DocumentError("it has pictures but no text layer. Run OCR on it.", "no_text_layer")
    return parsed


def _with_full_rows(data: bytes) -> io.BytesIO:
    """Give a row that starts late an empty cell. mammoth would move its cells to other columns."""
    import zipfile

    filled = rb'\g<0><w:tc><w:tcPr><w:gridSpan w:val="\1"/></w:tcPr></w:tc>'
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        body, rows = _LATE_ROW.subn(filled, archive.read(_BODY) if _BODY in names else b"")
        if not rows:
            return io.BytesIO(data)
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for name in filter(_is_markup, dict.fromkeys(names)):
                copy.writestr(name, body if name == _BODY else archive.read(name))
    return buffer


def _is_markup(name: str) -> bool:
    return name.endswith((".xml", ".rels"))


def _check_archive(data: bytes) -> None:
    """Check the limits in one streaming pass, before anything is unpacked into memory."""
    import zipfile
    from xml.parsers import expat

    depth = elements = paragraphs = 0

    def enter(name: str, _: object) -> None:
        nonlocal depth, elements, paragraphs
        depth, elements = depth + 1, elements + 1
        paragraphs += name.rpartition(":")[2] == "p"
        check_limit(depth, limits.DOCUMENT_NESTING, "levels of nesting", "too_deep")
        check_limit(elements, limits.DOCUMENT_ELEMENTS, "elements")
        check_limit(paragraphs, limits.DOCUMENT_PARAGRAPHS, "paragraphs and table cells")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse_doctype(*_: object) -> None:
        raise DocumentError("it is corrupt: Word documents declare no XML entities.", "corrupt")

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        unpacked = sum(member.file_size for member in members)
        check_limit(unpacked, limits.DOCUMENT_UNPACKED_BYTES, "unpacked bytes")
        if any(member.flag_bits & 1 for member in members):
            raise DocumentError("it needs a password. Save a copy without.", "password_required")
        parts = [member for member in members if _is_markup(member.filename)]
        markup = sum(part.file_size for part in parts)
        check_limit(markup, limits.DOCUMENT_CHARACTERS * 2, "unpacked bytes of XML")
        for part in parts:
            if part.file_size:
                parser = expat.ParserCreate()
                parser.StartElementHandler, parser.EndElementHandler = enter, leave
                parser.EntityDeclHandler = refuse_doctype
                with archive.open(part) as stream:
                    while block := stream.read(limits.MB):
                        parser.Parse(block)
