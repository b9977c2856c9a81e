"""How every reader writes what plain text would blur: struck and raised text, and checkboxes."""

import re

_HARMLESS_RAISED = re.compile(r"st|nd|rd|th|[®™©*†‡]+|\[\w+\]")
RAISED, LOWERED = "\ufdd0", "\ufdd1"
"""Noncharacters that stand on both sides of text off its line, until `settled` takes them out."""
_SHIFTED = re.compile(f"([{RAISED}{LOWERED}])([^{RAISED}{LOWERED}]*)\\1")


def struck(text: str) -> str:
    """Marks crossed-out text, so that "40" replaced by "25" is not "4025"."""
    return "\n".join(
        line.replace(line.strip(), f"~~{line.strip()}~~", 1) if line.strip() else line
        for line in text.replace("~~", "").split("\n")
    )


def raised(text: str) -> str:
    """Marks an exponent or a footnote's number, so that it joins no number beside it."""
    core = text.strip()
    if not core or _HARMLESS_RAISED.fullmatch(core):
        return text
    return text.replace(core, f"^({core})" if " " in core else f"{RAISED}^{core}{RAISED}", 1)


def lowered(text: str) -> str:
    return f"{LOWERED}{text}{LOWERED}"


def settled(text: str) -> str:
    """Keeps shifted digits from the digits beside them, as in "10_12". "H2O" stays one word."""

    def written(match: re.Match[str]) -> str:
        (start, end), inner = match.span(), match[2]
        joins_before = text[start - 1 : start].isdigit() and re.match(r"[-−+]?\d", inner)
        joins_after = inner[-1:].isdigit() and text[end : end + 1].isdigit()
        sign = "^" if match[1] == RAISED else "_"
        return f"{sign if joins_before else ''}{inner}{' ' if joins_after else ''}"

    text = text.replace(RAISED * 2, "").replace(LOWERED * 2, "")
    return _SHIFTED.sub(written, text).replace(RAISED, "").replace(LOWERED, "")


def checkbox(checked: bool) -> str:
    return "☒" if checked else "☐"


def link(text: str, target: str) -> str:
    """Only a web address is worth its characters."""
    label = text.strip()
    if not target.startswith(("http://", "https://")) or label in ("", target) or "\n" in label:
        return text
    return text.replace(label, f"[{label}]({target})", 1)


def list_label(number: int, style: str) -> str:
    """An item's number in a style of HTML's: "1", "a", "A", "i" or "I"."""
    label = ""
    if style in ("a", "A") and number > 0:
        while number:
            number, letter = divmod(number - 1, 26)
            label = chr(ord("a") + letter) + label
    elif style in ("i", "I") and 0 < number < 4000:
        for value, numeral in _NUMERALS.items():
            count, number = divmod(number, value)
            label += numeral * count
    return (label.upper() if style.isupper() else label) or str(number)


_NUMERALS = {
    1000: "m",
    900: "cm",
    500: "d",
    400: "cd",
    100: "c",
    90: "xc",
    50: "l",
    40: "xl",
    10: "x",
    9: "ix",
    5: "v",
    4: "iv",
    1: "i",
}


def list_item(marker: str, text: str) -> str:
    first, *rest = text.strip().split("\n")
    indent = " " * min(len(marker) + 1, 4)
    return "\n".join([f"{marker} {first}", *(line and indent + line for line in rest)])
