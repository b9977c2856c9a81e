"""Rewrites the markup of office files so that their readers report what they would otherwise blur.

Of a run's style, anydoc gives only bold, italic and struck. Search has no use for the first two,
so they are cleared and made to carry what it does need: italic stands for raised text, and bold
for text that is hidden. Form fields and symbols become the characters that they show. Subscripts,
and text that Word moves off its line, are put between the signs that `marks.settled` reads.
"""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from threadkeep.parsers import marks
from threadkeep.parsers.archives import is_markup, open_package

if TYPE_CHECKING:
    from zipfile import ZipFile

SLIDE_MARK = "\ue000slide\ue000"
"""The text of the paragraph that opens each slide."""
HIDDEN_SLIDE_MARK = f"{SLIDE_MARK}hidden"

_Rule: TypeAlias = tuple[str, str | Callable[[re.Match[str]], str]]

_OFF = r'\s+w:val="(?:0|false|off)"'
_WINGDINGS = {
    0xFE: "☒",
    0xFD: "☒",
    0x78: "☒",
    0xFC: "✓",
    0xFB: "✗",
    0xA8: "☐",
    0x6F: "☐",
    0x71: "☐",
}
_SYMBOLS = {
    "Wingdings": _WINGDINGS,
    "Wingdings 2": {0x52: "☒", 0x53: "☒", 0x54: "☒", 0x50: "✓", 0x4F: "✗", 0xA3: "☐", 0x2A: "☐"},
    "Symbol": {
        **dict(enumerate("ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", ord("A"))),
        **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", ord("a"))),
        **dict(enumerate("°±″≥×∝∂•÷≠≡≈", 0xB0)),
        0x2D: "−",
        0xA3: "≤",
        0xA5: "∞",
        0xAE: "→",
        0xD6: "√",
        0xE5: "∑",
    },
}


def _word_symbol(match: re.Match[str]) -> str:
    font, code = re.search(r'font="([^"]*)"', match[0]), re.search(r'char="(\w{2,4})"', match[0])
    number = int(code[1], 16) & 0xFF if code else 0
    return f"<w:t>{_SYMBOLS.get(font[1] if font else '', {}).get(number, '�')}</w:t>"


def _word_heading(match: re.Match[str]) -> str:
    return f'{match[0]}<w:outlineLvl w:val="{int(match[1]) - 1}"/>'


def _word_field(match: re.Match[str]) -> str:
    """An old-style checkbox or drop-down list, which shows no text of its own."""
    field = match[0]
    if "<w:checkBox" in field:
        state = re.search(r"<w:checked\b[^>]*", field) or re.search(r"<w:default\b[^>]*", field)
        shown = marks.checkbox(bool(state and not re.search(_OFF, state[0])))
    else:
        entries = re.findall(r'<w:listEntry w:val="([^"]*)"', field)
        chosen = re.search(r'<w:result w:val="(\d+)"', field)
        shown = "".join(entries[int(chosen[1]) if chosen else 0 :][:1])
    return f'<w:t xml:space="preserve">{shown} </w:t>{field}' if shown else field


def _shift(properties: str) -> str:
    """The sign for text that these properties of a run or a style move off its line, if any."""
    if re.search(r'w:val="subscript"|text-position="(?:sub|-[1-9])', properties):
        return marks.LOWERED
    moved = re.search(r'<w:position w:val="(-?)(\d{1,4})', properties)
    # In half points. Converters nudge ordinary text by a point.
    if not moved or int(moved[2]) < 3 or '"superscript"' in properties:
        return ""
    return marks.LOWERED if moved[1] else marks.RAISED


def _shifting(kind: str, styles: Mapping[str, str]) -> _Rule:
    """The rule for the shifted runs of a DOCX or an ODT. `styles` has the sign of each style."""

    def marked(match: re.Match[str]) -> str:
        style = re.search(r'(?:<w:rStyle w:val|text:style-name)="([^"]*)"', match[1])
        sign = _shift(match[1]) or (styles.get(style[1], "") if style else "")
        return f"{match[1]}{sign}{match[2]}{sign}"

    word = r"(<w:rPr>(?:(?!</?w:(?:rPr|r)>).)*+</w:rPr>\s*(?:<w:\w+/>\s*)*<w:t\b[^<>]*(?<!/)>)"
    opening = word if kind == "docx" else r"(<text:span\s[^<>]*(?<!/)>)"
    return f"{opening}([^<]+)", marked


def _shifted_styles(package: "ZipFile") -> dict[str, str]:
    style = (
        r'<(w:style|style:style)\s[^<>]*?(?:w:styleId|style:name)="([^"]*)"(?:(?!</?\1[\s>]).)*+'
    )
    return {
        match[2]: _shift(match[0])
        for name in ("word/styles.xml", "styles.xml", "content.xml")
        if name in package.namelist()
        for match in re.finditer(style, package.read(name).decode(errors="replace"), re.DOTALL)
    }


def _shown_sections(match: re.Match[str]) -> str:
    """The markup without its hidden sections, which may hold others."""
    kept, depth = [], 0
    for piece in re.split(r"(</?text:section(?:\s[^<>]*)?(?<!/)>)", match[0]):
        opens = re.fullmatch(r"<text:section(?:\s[^<>]*)?(?<!/)>", piece)
        if opens and (depth or 'text:display="none"' in piece):
            depth += 1
        elif not depth:
            kept.append(piece)
        elif piece.startswith("</text:section"):
            depth -= 1
    return "".join(kept)


def _excel_run(match: re.Match[str]) -> str:
    """A run of a cell's text that has a style of its own."""
    text = marks.raised(match[2]) if '"superscript"' in match[1] else match[2]
    text = marks.lowered(text) if '"subscript"' in match[1] else text
    struck = re.search(r'<strike\b(?!\s+val="(?:0|false)")', match[1])
    return match[1] + (marks.struck(text) if struck else text)


_WORD: Sequence[_Rule] = (
    (r"(</?w:)(?:b|i|bCs|iCs)(?=[\s/>])", r"\1noProof"),
    (r"(</?w:)vanish(?=[\s/>])", r"\1b"),
    (r'<w:vertAlign w:val="superscript"\s*(?:/>|></w:vertAlign>)', "<w:i/>"),
    # Word knows its own headings even where a file does not define their styles.
    (r'<w:pStyle w:val="Heading([1-6])"\s*/>', _word_heading),
    (r"<w:noBreakHyphen\s*/>", "<w:t>-</w:t>"),
    (r"<w:sym\s[^<>]*/>", _word_symbol),
    (r"<w:fldChar\s[^<>]*>\s*<w:ffData>(?:(?!</?w:ffData>).)*+</w:ffData>", _word_field),
    (r"<w:ruby>(?:(?!<w:ruby(?:Base)?>).)*+<w:rubyBase>", "</w:r>"),
    (r"</w:rubyBase>\s*</w:ruby>", "<w:r>"),
)
_SLIDE_OPENER = (
    '<p:sp><p:nvSpPr><p:cNvPr id="0" name=""/><p:cNvSpPr/><p:nvPr/></p:nvSpPr><p:spPr/>'
    "<p:txBody><a:bodyPr/><a:p><a:r><a:t>{}</a:t></a:r></a:p></p:txBody></p:sp>"
)
_POWERPOINT: Sequence[_Rule] = (
    (r'\s[bi]="(?:[01]|true|false|on|off)"(?=[^<>]*>)', ""),
    (r'\sbaseline="[1-9][0-9.%]*"(?=[^<>]*>)', ' i="1"'),
    (
        r'(<a:rPr\s[^<>]*baseline="-[1-9](?:(?!<a:(?:t|r|rPr)\b).)*+<a:t>)([^<]*)',
        lambda match: match[1] + marks.lowered(match[2]),
    ),
)
_OPENDOCUMENT: Sequence[_Rule] = (
    (r"<(office:annotation)(?=[\s>])(?:(?!</?\1[\s>]).)*+</\1>", ""),
    (r"<text:section\s.*", _shown_sections),
    (r'\sfo:font-(?:style|weight)="[^"]*"', ""),
    (r'\sstyle:text-position="(?:super|[1-9])[^"]*"', ' fo:font-style="italic"'),
    (r'\stext:display="none"', ' fo:font-weight="bold"'),
)
_RTF_WORDS = {"b": "noproof", "i": "noproof", "v": "b", "super": "i", "deleted": "b"}
_RTF_WORDS |= {"nosupersub": "i0", "up": "i"}
_RTF_LOWERED = rf"{{\uc0\u{ord(marks.LOWERED) - 0x10000} }}"
_RTF: Sequence[_Rule] = (
    # Every control word is matched, so that an escaped backslash never starts one.
    (r"\\(?:\\|([a-z]+))", lambda m: "\\" + _RTF_WORDS[m[1]] if m[1] in _RTF_WORDS else m[0]),
    (
        r"\\\\|(\\(?:sub|dn[1-9]\d*)\b"
        r"(?:\s*\\(?!nosupersub|plain|i0|dn0|par\b|u\d)[a-z]+-?\d*)*+\s+)(\d+)",
        lambda m: f"{m[1]}{_RTF_LOWERED}{m[2]}{_RTF_LOWERED}" if m[1] else m[0],
    ),
)


_EXCEL: Sequence[_Rule] = (
    (r"(<r><rPr>(?:(?!</?rPr>).)*+</rPr><t\b[^<>]*>)([^<]*)", _excel_run),
    # A sheet that declares no size would be parsed twice, to find one that is never used.
    ("<sheetData>", '<dimension ref="A1"/><sheetData>'),
)
_RULES = {"docx": _WORD, "pptx": _POWERPOINT, "xlsx": _EXCEL, "odt": _OPENDOCUMENT}


def rewritten(data: bytes, kind: str) -> bytes:
    """A file of this kind, which has also been checked against the limits of its package."""
    import zipfile

    if kind == "rtf":
        return _rewrite(kind, "", data, _RTF)
    with open_package(data) as package, zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        rules = _RULES[kind]
        if kind in ("docx", "odt"):
            rules = [_shifting(kind, _shifted_styles(package)), *rules]
        for name in dict.fromkeys(package.namelist()):
            content = package.read(name)
            copy.writestr(
                name, _rewrite(kind, name, content, rules) if is_markup(name) else content
            )
    return buffer.getvalue()


def _rewrite(kind: str, name: str, markup: bytes, rules: Sequence[_Rule]) -> bytes:
    if kind == "pptx" and "/slides/" in name:
        hidden = re.search(rb'<p:sld\s[^<>]*\bshow="(?:0|false)"', markup)
        opener = _SLIDE_OPENER.format(HIDDEN_SLIDE_MARK if hidden else SLIDE_MARK)
        rules = [*rules, (r"<p:spTree(?:\s[^<>]*)?>", lambda match: match[0] + opener)]
    text = markup.decode(errors="surrogateescape")
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text, flags=re.DOTALL)
    return text.encode(errors="surrogateescape")
