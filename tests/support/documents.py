"""Builds small DOCX and PDF files."""

import io
import zipfile
from hashlib import md5
from xml.sax.saxutils import escape

_W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_PASSWORD_PAD = bytes.fromhex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a")


def paragraph(text, style=None):
    properties = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{properties}<w:r><w:t>{escape(text)}</w:t></w:r></w:p>"


def cell(content, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{content}</w:tc>"


def table(*rows):
    return "<w:tbl>" + "".join(f"<w:tr>{''.join(row)}</w:tr>" for row in rows) + "</w:tbl>"


def docx(*blocks, prolog="", extra=None):
    body = f'{prolog}<w:document xmlns:w="{_W}"><w:body>{"".join(blocks)}</w:body></w:document>'
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"word/document.xml": body, **(extra or {})}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def pdf(*pages, password=None):
    """Each page is a list of lines. A line is text, or text and its type size."""
    key, trailer = _encryption(password) if password else (None, "")
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for lines in pages:
        number = len(objects) + 2
        sized = [(line, 10) if isinstance(line, str) else line for line in lines]
        shown = "".join(f"/F {size} Tf 0 -{size + 4} Td ({text}) Tj " for text, size in sized)
        stream = f"BT 40 800 Td {shown}ET".encode()
        if key:
            stream = _rc4(md5(key + number.to_bytes(5, "little")).digest()[:10], stream)
        page = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"{page}/Contents {number} 0 R>>".encode())
        objects.append(b"<</Length %d>>stream\n%s\nendstream" % (len(stream), stream))
    data, offsets = bytearray(b"%PDF-1.4\n"), []
    for number, content in enumerate(objects, 1):
        offsets.append(f"{len(data):010} 00000 n \n")
        data += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    size = len(objects) + 1
    end = f"trailer<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{len(data)}\n%%EOF"
    return bytes(data) + f"xref\n0 {size}\n0000000000 65535 f \n{''.join(offsets)}{end}".encode()


def _encryption(password):
    """The key and the trailer entries of the standard security handler, revision 2."""
    padded, owner, file_id = (password.encode() + _PASSWORD_PAD)[:32], bytes(32), bytes(16)
    key = md5(padded + owner + (-4).to_bytes(4, "little", signed=True) + file_id).digest()[:5]
    user = _rc4(key, _PASSWORD_PAD)
    handler = f"/Filter/Standard/V 1/R 2/P -4/O<{owner.hex()}>/U<{user.hex()}>"
    return key, f"/Encrypt<<{handler}>>/ID[<{file_id.hex()}><{file_id.hex()}>]"


def _rc4(key, data):
    box, j = list(range(256)), 0
    for i in range(256):
        j = (j + box[i] + key[i % len(key)]) % 256
        box[i], box[j] = box[j], box[i]
    result, j = bytearray(), 0
    for count, byte in enumerate(data, 1):
        i = count % 256
        j = (j + box[i]) % 256
        box[i], box[j] = box[j], box[i]
        result.append(byte ^ box[(box[i] + box[j]) % 256])
    return bytes(result)
