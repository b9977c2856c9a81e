"""HTML to Markdown, keeping headings, lists, tables, links, formulas and what forms hold."""

import re

import turbohtml
from turbohtml import Document, Element, Markdown, Text

from threadkeep import limits
from threadkeep.parsers import marks, tables
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.text import tidy

_NOT_CONTENT = "nav, script, style, svg, template, title, [role=navigation], rp, annotation-xml"
_HEADINGS = "h1, h2, h3, h4, h5, h6"
_NOTE_MARKS = r":is([epub\:type~=noteref], [role~=doc-noteref]):not(sup, sup *, :has(sup))"
_CONTAINERS = ("div", "section", "blockquote", "ul", "ol", "table")
_WIDEST_SPAN = 64
_HEAD_BYTES = 4_096
_SELF_CLOSED = re.compile(r"<(?!br\b|hr\b)([A-Za-z][\w:-]*+)([^<>]*?)/>")
_STRIKING = re.compile(r"text-decoration(?:-line)?\s*:[^;}]{0,80}line-through", re.IGNORECASE)
_RAISING = re.compile(r"vertical-align\s*:\s*super", re.IGNORECASE)
_LOWERING = re.compile(r"vertical-align\s*:\s*sub", re.IGNORECASE)
_HIDING = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_FORMULAS = {
    "msup": "{0}^{1}",
    "msub": "{0}_{1}",
    "msubsup": "{0}_{1}^{2}",
    "munder": "{0}_{1}",
    "mover": "{0}^{1}",
    "munderover": "{0}_{1}^{2}",
    "mfrac": "{0}/{1}",
    "mroot": "{0}^(1/{1})",
}


def html_to_markdown(html: str, styles: str = "", *, xhtml: bool = False) -> Parsed:
    """Read a page as a browser would. `styles` is the CSS that it links to."""
    check_limit(html.count("<") - html.count("</"), limits.DOCUMENT_ELEMENTS, "elements")
    html = _SELF_CLOSED.sub(r"<\1\2></\1>", html) if xhtml else html
    page = turbohtml.parse(_escape_unclosed(html))
    _check_nesting(page)
    title = page.select_one("title:not(svg *)")
    metadata = {"title": " ".join(title.text.split())} if title and title.text.strip() else {}
    _apply_styles(page, "\n".join([styles, *(style.text for style in page.select("style"))]))
    page.remove(_NOT_CONTENT)
    for mark in page.select(_NOTE_MARKS):  # An e-book reader raises them with no style to say so.
        mark.wrap_children(Element("sup"))
    for element in page.select("[hidden], [style]"):
        # It is kept, since a click may show it, but must not join the text that is shown.
        if "hidden" in element.attrs or _HIDING.search(element.attr("style") or ""):
            element.insert(0, Text(" "))
            element.append(Text(" "))
    for formula in page.select("math:not(math *)"):
        formula.replace_with(Text(f" ${_formula(formula)}$ "))
    for field in page.select("input, select, button, textarea, img"):
        field.replace_with(Text(f" {_field_value(field)} "))
    for block in page.select("center, legend"):
        block.tag = "div"
    _flatten_layout(page)
    for element in reversed(page.select("table, ol")):  # The innermost first.
        text = _table(element) if element.tag == "table" else _numbered_list(element)
        element.replace_with(written := Element("x-markdown"))
        written.text = text
    markdown = marks.settled(page.to_markdown(_OPTIONS))
    return Parsed(tidy(re.sub(r"\n{3,}", "\n\n", markdown)), metadata)


def declared_charset(data: bytes) -> str | None:
    """The encoding that a page's `<meta>` names, unless it is one that is found without it."""
    name = (turbohtml.parse(data[:_HEAD_BYTES]).encoding or "").lower()
    return None if name.startswith(("utf", "windows-1252")) else name


def _escape_unclosed(html: str) -> str:
    """Make text of what opens and never closes, which would swallow the rest of the page."""
    for opening, closing in (("<!--", "-->"), ("<", ">")):
        closed, end, rest = html.rpartition(closing)
        html = closed + end + rest.replace(opening, f"&lt;{opening[1:]}")
    return html


def _check_nesting(page: Document) -> None:
    """Unclosed styling tags nest without end in old pages, and do no harm."""
    for leaf in page.select(", ".join(f"{tag}:not(:has(> {tag}))" for tag in _CONTAINERS)):
        depth = sum(getattr(above, "tag", "") in _CONTAINERS for above in leaf.ancestors)
        check_limit(depth + 1, limits.DOCUMENT_NESTING, "levels of nesting", "too_deep")


def _apply_styles(page: Document, css: str) -> None:
    """Put the text that CSS strikes, raises or lowers into the tags that say so."""
    rules = [rule.split("{")[-2:] for rule in re.sub(r"(?s)/\*.*?(\*/|$)", "", css).split("}")]
    for effect, tag in ((_STRIKING, "s"), (_RAISING, "sup"), (_LOWERING, "sub")):
        chosen = {tag for tag in page.select("[style]") if effect.search(tag.attr("style") or "")}
        for rule in rules:
            if len(rule) == 2 and effect.search(rule[1]) and ":hover" not in rule[0]:
                try:
                    chosen.update(page.select(rule[0].rpartition(";")[2]))
                except ValueError:  # A browser also skips a rule that it cannot read.
                    continue
        for element in chosen:
            whole = element.tag in ("table", "tbody", "tr", "ul", "ol")
            for holder in element.select("td, th, li") if whole else [element]:
                if holder.tag != tag:
                    holder.wrap_children(Element(tag))


def _formula(element: Element) -> str:
    """MathML in a line: its own TeX if it has any."""
    if element.tag == "math":
        tex = element.select_one("annotation[encoding*=tex]")
        if source := (tex.text if tex else element.attr("alttext")):
            return source.strip()
    children = [child for child in element.children if isinstance(child, Element)]
    if not children:
        return "" if element.tag == "annotation" else element.text.strip()
    terms = list(map(_formula, children))
    if (form := _FORMULAS.get(element.tag)) and len(terms) == form.count("{"):
        return form.format(
            *(term if term.isalnum() or len(term) == 1 else f"({term})" for term in terms)
        )
    joined = {"mtable": "; ", "mtr": ", "}.get(element.tag, "").join(terms)
    return f"√({joined})" if element.tag == "msqrt" else joined


def _field_value(field: Element) -> str:
    kind = (field.attr("type") or "").lower()
    if field.tag == "img":
        return field.attr("alt") or ""
    if field.tag == "select":
        return ", ".join(option.text.strip() for option in field.select("option[selected]")) or (
            " / ".join(option.text.strip() for option in field.select("option"))
        )
    if field.tag != "input":
        return field.text
    if kind in ("checkbox", "radio"):
        return marks.checkbox("checked" in field.attrs)
    return "" if kind in ("hidden", "password", "submit") else field.attr("value") or ""


def _flatten_layout(page: Document) -> None:
    """Make plain blocks of the tables that only lay out a page: those with sections in a cell."""
    layout = f"table:has(:is({_HEADINGS}):not(:last-child)), table[role=presentation]"
    for table in page.select(layout):
        rows = _rows(table)
        cells = [cell for row in rows for cell in _children(row, "td", "th")]
        for part in (*_children(table, "thead", "tbody", "tfoot"), *rows, *cells, table):
            part.tag = "div"


def _children(element: Element, *tags: str) -> list[Element]:
    return [child for child in element.children if isinstance(child, Element) and child.tag in tags]


def _rows(table: Element) -> list[Element]:
    groups = [group for tag in ("thead", "tbody", "tfoot") for group in _children(table, tag)]
    return [row for group in groups for row in _children(group, "tr")]


def _number(element: Element, attribute: str, default: int) -> int:
    value = (element.attr(attribute) or "").strip()
    return int(value) if re.fullmatch(r"-?[0-9]{1,8}", value) else default


def _inner_markdown(element: Element) -> str:
    element.tag = "div"
    return marks.settled(element.to_markdown(_OPTIONS))


def _table(table: Element) -> str:
    """A cell that spans columns is written once. One that spans rows labels each of them."""
    grid: list[list[str]] = []
    covered: dict[int, int] = {}  # For a column, the row up to which a cell from above covers it.
    labels: dict[int, str] = {}
    for number, row in enumerate(_rows(table)):
        cells: list[str] = []
        grid.append(cells)
        for cell in _children(row, "td", "th"):
            while covered.get(len(cells), 0) > number:
                cells.append(labels.get(len(cells), ""))
            width = min(max(_number(cell, "colspan", 1), 1), _WIDEST_SPAN)
            spanned = [_inner_markdown(cell), *[""] * (width - 1)]
            if (height := _number(cell, "rowspan", 1)) > 1 and len(cells) < _WIDEST_SPAN:
                labels |= dict(enumerate(map(tables.merged_label, spanned), len(cells)))
                covered |= dict.fromkeys(range(len(cells), len(cells) + width), number + height)
            cells += spanned
    captions = [_inner_markdown(caption) for caption in _children(table, "caption")]
    nested = table.closest("td, th") is not None
    return "\n\n".join([*captions, tables.inner_table(grid) if nested else tables.table(grid)])


def _numbered_list(element: Element) -> str:
    """The items with the numbers or letters that a browser shows, by which people cite them."""
    styled = re.search(r"(lower|upper)-(alpha|latin|roman)", element.attr("style") or "")
    style = element.attr("type") or "1"
    if styled:
        style = "i" if styled[2] == "roman" else "a"
        style = style.upper() if styled[1] == "upper" else style
    step, lines = -1 if "reversed" in element.attrs else 1, []
    number = _number(element, "start", len(_children(element, "li")) if step < 0 else 1)
    for child in element.children:
        if isinstance(child, Element) and child.tag == "li":
            number = _number(child, "value", number)
            text = re.sub(r"\n{2,}", "\n", _inner_markdown(child))
            lines.append(marks.list_item(f"{marks.list_label(number, style)}.", text))
            number += step
        elif isinstance(child, Element | Text):
            lines.append(child.to_markdown(_OPTIONS))
    return "\n".join(filter(str.strip, lines))


def _link(element: Element, text: str) -> str:
    target, label = element.attr("href") or "", text.strip()
    if target.startswith("#") and len(label) == 1 and not label.isalnum():
        return ""  # The "¶" by which a heading links to itself.
    return marks.link(text, target)


_OPTIONS = Markdown(
    inline=Markdown.Inline(strong="", emphasis=""),
    escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
    converters={
        "a": _link,
        "rt": lambda _, text: f"({text})",
        "sub": lambda _, text: marks.lowered(text),
        "sup": lambda _, text: marks.raised(text),
        "x-markdown": lambda element, _: f"\n\n{element.text}\n\n",
    },
)
