"""Builds small files of the formats that the parsers read."""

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
    return zipped({"word/document.xml": body, **(extra or {})})


def pdf(*pages, password=None, fields=(), to_unicode=None):
    """Each page is a list of lines, or a content stream. A line is text, or text and its size.

    `fields` are the dictionaries of the first page's form widgets. `to_unicode` is the font's CMap.
    """
    key, trailer = _encryption(password) if password else (None, "")
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    widgets = " ".join(f"{4 + 2 * len(pages) + number} 0 R" for number in range(len(fields)))
    form = f"/AcroForm<</Fields[{widgets}]/DR<</Font<</F 3 0 R>>>>>>" if fields else ""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{form}>>".encode(),
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for lines in pages:
        number = len(objects) + 2
        sized = [(line, 10) if isinstance(line, str) else line for line in lines]
        shown = "".join(f"/F {size} Tf 0 -{size + 4} Td ({text}) Tj " for text, size in sized)
        stream = (lines if isinstance(lines, str) else f"BT 40 800 Td {shown}ET").encode()
        if key:
            stream = _rc4(md5(key + number.to_bytes(5, "little")).digest()[:10], stream)
        page = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"{page}/Contents {number} 0 R/Annots[{widgets * (number == 5)}]>>".encode())
        objects.append(b"<</Length %d>>stream\n%s\nendstream" % (len(stream), stream))
    objects += [f"<</Type/Annot/Subtype/Widget/F 4/DA(/F 9 Tf){f}>>".encode() for f in fields]
    if to_unicode:
        objects.append(f"<</Length {len(to_unicode)}>>stream\n{to_unicode}\nendstream".encode())
        objects[2] = objects[2].replace(b">>", b"/ToUnicode %d 0 R>>" % len(objects))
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


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{escape(text)}</w:t></w:r>'


def xlsx(sheets, change=None):
    """Each sheet is a list of rows. `change` is given the workbook before it is saved."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def xls(sheets):
    """A cell is a value, or a value and an xlwt style."""
    import xlwt

    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for row, cells in enumerate(rows):
            for column, value in enumerate(cells):
                sheet.write(row, column, *(value if isinstance(value, tuple) else [value]))
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


_OFFICE = "http://schemas.openxmlformats.org"


def _relationships(*links):
    listed = "".join(
        f'<Relationship Id="r{number}" Target="{target}" '
        f'Type="{_OFFICE}/officeDocument/2006/relationships/{kind}"/>'
        for number, (kind, target) in enumerate(links)
    )
    return f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{listed}</Relationships>'


def pptx(*slides):
    """A slide is a title, the runs of its body and its notes. Any of them may be empty."""
    spaces = (
        f'xmlns:p="{_OFFICE}/presentationml/2006/main" xmlns:a="{_OFFICE}/drawingml/2006/main" '
        f'xmlns:r="{_OFFICE}/officeDocument/2006/relationships"'
    )

    def page(tag, **shapes):
        tree = "".join(
            f'<p:sp><p:nvSpPr><p:cNvPr id="2" name=""/><p:cNvSpPr/><p:nvPr><p:ph type="{kind}"/>'
            f"</p:nvPr></p:nvSpPr><p:txBody><a:p>"
            f"{text if '<' in text else f'<a:r><a:t>{text}</a:t></a:r>'}</a:p></p:txBody></p:sp>"
            for kind, text in shapes.items()
            if text
        )
        return f"<p:{tag} {spaces}><p:cSld><p:spTree>{tree}</p:spTree></p:cSld></p:{tag}>"

    numbers = range(len(slides))
    listed = "".join(f'<p:sldId id="{256 + n}" r:id="r{n}"/>' for n in numbers)
    files = {
        "_rels/.rels": _relationships(("officeDocument", "ppt/presentation.xml")),
        "ppt/presentation.xml": (
            f"<p:presentation {spaces}><p:sldIdLst>{listed}</p:sldIdLst></p:presentation>"
        ),
        "ppt/_rels/presentation.xml.rels": _relationships(
            *(("slide", f"slides/slide{n}.xml") for n in numbers)
        ),
    }
    for n, (title, body, notes) in enumerate(slides):
        files[f"ppt/slides/slide{n}.xml"] = page("sld", title=title, body=body)
        files[f"ppt/notesSlides/notes{n}.xml"] = page("notes", body=notes)
        link = ("notesSlide", f"../notesSlides/notes{n}.xml")
        files[f"ppt/slides/_rels/slide{n}.xml.rels"] = _relationships(link)
    return zipped(files)


def odt(body, styles=""):
    spaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for prefix, name in zip(
            ("office", "text", "style", "table", "fo"),
            ("office", "text", "style", "table", "xsl-fo-compatible"),
            strict=True,
        )
    )
    content = (
        f"<office:document-content {spaces}><office:automatic-styles>{styles}"
        f"</office:automatic-styles><office:body><office:text>{body}</office:text></office:body>"
        "</office:document-content>"
    )
    return zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def epub(*chapters, css=""):
    """The chapters are stored in reverse, so that only the spine gives their order."""
    names = [f"part {len(chapters) - number}.xhtml" for number in range(len(chapters))]
    items = "".join(f'<item id="{name}" href="{name.replace(" ", "%20")}"/>' for name in names)
    spine = "".join(f'<itemref idref="{name}"/>' for name in names)
    files = {
        "META-INF/container.xml": '<container><rootfile full-path="book/a.opf"/></container>',
        "book/a.opf": f"<package><title>Guide</title>{items}<spine>{spine}</spine></package>",
        "book/a.css": css,
    }
    for name, body in sorted(zip(names, chapters, strict=True)):
        files[f"book/{name}"] = f"<html><head><title/></head><body>{body}</body></html>"
    return zipped(files)


def scan(text, kind="PNG"):
    """A picture of a few lines of text, in one of Pillow's formats. "PDF" is one of them."""
    from PIL import Image, ImageDraw

    image = Image.new("L", (1000, 300), "white")
    ImageDraw.Draw(image).text((40, 40), text, fill="black", font_size=40)
    image.save(buffer := io.BytesIO(), kind, resolution=300)
    return buffer.getvalue()
