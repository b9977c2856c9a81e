"""HTML to Markdown, keeping headings, lists, tables and links."""

from collections import Counter, defaultdict
from typing import Any

from bs4 import BeautifulSoup, CData, Declaration, ProcessingInstruction, Tag
from markdownify import MarkdownConverter

from threadkeep import limits
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.text import tidy

# Styling would split words and phrases, and old pages seldom close it.
_STYLING = {"b", "big", "em", "font", "i", "small", "span", "strong", "u"}
_NOT_CONTENT = {"nav", "script", "style", "svg", "template", "title"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_PLAIN_BLOCKS = {
    *("address", "aside", "center", "details", "fieldset", "figure", "footer", "form"),
    *("header", "legend", "main", "option", "summary"),
}
_CELLS = {"td", "th"}
_ROW_GROUPS = {"thead", "tbody", "tfoot"}
_BLOCKS = {"blockquote", "div", "dl", "hr", "ol", "p", "pre", "section", "table", "ul", *_HEADINGS}
# HTML lets these end tags be left out: a tag, what it closes, and what it does not look past.
_IMPLIED_ENDS = {
    **dict.fromkeys(_BLOCKS, ({"p"}, _CELLS | _BLOCKS | {"li", "dd"})),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl"})),
    **dict.fromkeys(_CELLS, (_CELLS, {"tr", "table"})),
    **dict.fromkeys(_ROW_GROUPS, (_ROW_GROUPS, {"table"})),
    "a": ({"a"}, _CELLS),
    "li": ({"li"}, {"ul", "ol", "table"}),
    "option": ({"option"}, {"select"}),
    "tr": ({"tr"}, {"table"}),
}
_WIDEST_SPAN = 64


def parse_html(html: str) -> Parsed:
    check_limit(html.count("<") - html.count("</"), limits.DOCUMENT_ELEMENTS, "elements")
    # The doctype keeps the parser from warning about input that looks like a URL or like XML.
    soup = _Tree("<!doctype html>" + _escape_unclosed(html), "html.parser")
    title = next((tag for tag in soup.find_all("title") if not tag.find_parent("svg")), None)
    metadata = {"title": " ".join(title.get_text().split())} if title and title.text.strip() else {}
    _flatten_layout(soup)
    return Parsed(tidy(_Converter().convert_soup(soup)), metadata)


def _escape_unclosed(html: str) -> str:
    """Make text of what opens and never closes. The parser would scan to the end for each."""
    for opening, closing in (("<!--", "-->"), ("<", ">")):
        closed, end, rest = html.rpartition(closing)
        html = closed + end + rest.replace(opening, f"&lt;{opening[1:]}")
    return html


class _Tree(BeautifulSoup):
    """Closes tags where a browser would, and stops at the limit of nesting."""

    def handle_starttag(self, name: str, *args: Any, **kwargs: Any) -> Tag | None:
        if name in _STYLING:
            return None
        if name in _IMPLIED_ENDS:
            closed, boundary = _IMPLIED_ENDS[name]
            for tag in reversed(self.tagStack):
                if tag.name in closed:
                    self.handle_endtag(tag.name)
                if tag.name in closed or tag.name in boundary:
                    break
        check_limit(len(self.tagStack), limits.DOCUMENT_NESTING, "levels of nesting", "too_deep")
        return super().handle_starttag(name, *args, **kwargs)


def _flatten_layout(soup: BeautifulSoup) -> None:
    """Make plain blocks of the tables that only lay out a page: those with sections in a cell."""
    for heading in soup.find_all(_HEADINGS):
        if heading.find_next_sibling() is None:
            continue
        for table in heading.find_parents("table"):
            parts = [table]
            for part in parts:
                if part.name not in _CELLS:
                    parts += part.find_all({"tr", *_CELLS, *_ROW_GROUPS}, recursive=False)
                part.name = "div"


def _span(cell: Tag, attribute: str, most: int) -> int:
    value = str(cell.get(attribute, "")).strip()
    return min(int(value), most) or 1 if value.isdecimal() and len(value) < 9 else 1


class _Converter(MarkdownConverter):
    """markdownify, but for row spans, and for long lists and tables in linear time."""

    def __init__(self) -> None:
        super().__init__(
            heading_style="atx",
            escape_asterisks=False,
            escape_underscores=False,
            sup_symbol="^",
            wrap=True,
            wrap_width=None,
        )
        self._seen: Counter[int] = Counter()
        """The items of each list, the rows of each table and the columns of each row, so far."""
        self._covered: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """For each table, the row up to which a cell from above covers a column."""

    def process_element(self, node: Any, parent_tags: set[str]) -> str:
        if node.name in _NOT_CONTENT or type(node) in (CData, Declaration, ProcessingInstruction):
            return ""
        if node.name and node.get("role") == "navigation":
            return ""
        text: str = super().process_element(node, parent_tags)  # type: ignore[misc]
        if node.name in _PLAIN_BLOCKS:
            return f" {text} " if "_inline" in parent_tags else f"\n\n{text.strip()}\n\n"
        return text

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        target, label = str(el.get("href", "")), text.strip()
        if target.startswith("#") and len(label) == 1 and not label.isalnum():
            return ""  # The "¶" by which a heading links to itself.
        if not target.startswith(("http://", "https://")) or "_noformat" in parent_tags:
            return text
        if label in ("", target) or "\n" in label:
            return text
        return text.replace(label, f"[{label}]({target})", 1)

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {alt} " if (alt := el.get("alt")) else ""

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"^{text}" if text.strip() else text

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        bullet = "- "
        if el.parent is not None and el.parent.name == "ol":
            bullet = f"{_span(el.parent, 'start', 10**8) + self._seen[id(el.parent)]}. "
            self._seen[id(el.parent)] += 1
        first, *rest = text.strip().split("\n")
        lines = [bullet + first, *(line and " " * len(bullet) + line for line in rest)]
        return "\n".join(lines) + "\n" if first else ""

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        table, row = id(_table_of(el)), id(el.parent)
        covered, number = self._covered[table], self._seen[table]
        start = column = self._seen[row]
        while covered.get(column, 0) > number:
            column += 1
        self._seen[row] = end = column + _span(el, "colspan", _WIDEST_SPAN)
        if (rows := _span(el, "rowspan", 10**8)) > 1 and column < _WIDEST_SPAN:
            covered.update(dict.fromkeys(range(column, end), number + rows))
        content = " ".join(text.split())
        if "_inline" in parent_tags:  # Markdown has no table within a table.
            return f" {content};" if content else ""
        content = content.replace("|", r"\|")
        return " |" * (column - start) + f" {content}" + " |" * (end - column)

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        table = id(_table_of(el))
        self._seen[table] += 1
        if "_inline" in parent_tags:
            return f"{text.removesuffix(';')} /"
        rule = "|" + " --- |" * self._seen[id(el)] + "\n" if self._seen[table] == 1 else ""
        return f"|{text}\n{rule}"

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n{text.strip().removesuffix(' /')}\n\n"


def _table_of(tag: Tag) -> Tag:
    return next((parent for parent in tag.parents if parent.name == "table"), tag.parent or tag)
