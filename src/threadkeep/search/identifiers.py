"""Terms for what must match exactly or in parts: versions, ids, names in code, and file names.

The analyser reads "4.2.8" and "2.8.4" as the same three words, and `maxRetryDelay` as one. The
terms made here are stored beside its terms, and do not count towards an item's length.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from msgspec import Struct

from threadkeep.search import analyser

_LETTER = analyser.SPACED_LETTER
_COMPOUND = re.compile(rf"(?<!{_LETTER}){_LETTER}++(?:(?:[.-]|_++){_LETTER}++)++")
_JOINED = re.compile(r"[._-]\w")
_DASHES = str.maketrans("\u2010\u2011\u2012\u2013\u2212", "-----")
_LONGEST = 128
# SKU-45 is SKU45, and max_size is maxSize, but 1-23 is not 12-3.
_OPTIONAL_JOINT = re.compile(r"(?<!\d)[-_]+|[-_]+(?!\d)|^v(?=\d+\.\d)")
_DOTTED_NUMBER = re.compile(r"(?<!\d)\d++(?:\.\d++)++")
_VERSION = re.compile(r"\d+(?:\.\d+){2,}")
_PROSE = re.compile(r"[^\W_]+-[^\W\d_]+|\w(?:\.[^\W\d])+|\d+-\w+-old")  # "30-day", "e.g".
_FILE_NAME = re.compile(r"[^/\\]+\.[A-Za-z][A-Za-z0-9]{0,7}")

_HUMP = re.compile(r"(?<=[a-zß-ÿа-я0-9])(?=[A-ZÀ-ÞА-Я])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_HAS_HUMP = re.compile(r"[a-zß-ÿа-я0-9][A-ZÀ-ÞА-Я]|[A-Z]{2}[a-z]{2}")
_WORD = re.compile(rf"{_LETTER}+")


def text_terms(text: str) -> Counter[int]:
    """The terms of a text's dotted and dashed ids, and of the words inside its camelCase."""
    text = _normalised(text)
    terms = Counter(_term(id) for whole in _compounds(text) for id in _with_inner_ids(whole))
    for parts in _camel_case(text):
        terms.update(analyser.term_counts(" ".join(parts)))
    return terms


def heading_terms(headings: Iterable[str]) -> Counter[int]:
    """The terms by which the section on an id ranks above those that only mention it."""
    wholes = _compounds(_normalised("\n".join(headings)))
    return Counter({_heading_term(id) for whole in wholes for id in _with_inner_ids(whole)})


def file_terms(path: str) -> Counter[int]:
    """The terms by which a query can name a file. There are none if `path` has no extension."""
    name = _normalised(re.split(r"[/\\]", path)[-1])
    if not _FILE_NAME.fullmatch(name):
        return Counter()
    stem = name.rpartition(".")[0]
    terms = {*analyser.term_counts(name), *text_terms(stem), _file_term(name.casefold())}
    terms.update(_file_term(id) for id in _compounds(name))  # Of "Q3 report.pdf", "report.pdf".
    return Counter(terms)


class Identifiers(Struct, frozen=True):
    """The identifiers in a query, as terms."""

    required: dict[int, float]
    """Keywords like any other, each with its share of a word. An item is lacking without them."""
    optional: dict[int, float]
    """These only rank an item higher: it may write "SKU-45" as "SKU 45"."""
    exact: set[int]
    """Those that are ids, as opposed to hyphenated words."""
    files: set[int]
    unsure: set[int]
    """The terms of words that are no keywords: "v2.8.4" starts with "v2", and "2.8.4" with "2"."""


def query_identifiers(text: str, most: int = 16) -> Identifiers:
    text = _normalised(text)
    found = Identifiers({}, {}, set(), set(), set())
    for id in list(dict.fromkeys(_compounds(text)))[-most:]:
        term, is_id = _term(id), _is_id(id)
        if _VERSION.fullmatch(id.removeprefix("v")):
            found.required[term] = 2.0  # It also stands for its first word.
            found.unsure.update(analyser.terms_of(id.partition(".")[0]))
        else:
            found.optional[term] = 1.0 if is_id else 0.25
        if is_id:
            found.exact.update((term, _heading_term(id)))
            found.optional[_heading_term(id)] = 0.5
        if _FILE_NAME.fullmatch(id):
            found.files.add(_file_term(id))
            found.optional[_file_term(id)] = 1.0
        for number in _VERSION.findall(id):
            if number != id.removeprefix("v"):
                found.optional[_term(number)] = 1.0
    for parts in list(_camel_case(text))[-most:]:
        # "JavaScript" and "iPhone" are names, and do not ask about Java or phones.
        if len(parts) > 2 or (len(parts[0]) > 1 and parts[0].islower()):
            found.exact.add(_term("".join(parts).casefold()))
            terms = analyser.term_counts(" ".join(parts))
            found.required.update(dict.fromkeys(terms, min(2 / len(terms), 1.0) if terms else 0))
    return found


def _normalised(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_DASHES)


def _compounds(text: str) -> list[str]:
    if not _JOINED.search(text):
        return []
    # The pattern is slow, so it is spared the plain words.
    found = _COMPOUND.findall(" ".join(filterfalse(str.isalnum, text.split())))
    return [id.casefold() for id in found if len(id) <= _LONGEST]


def _is_id(compound: str) -> bool:
    parts = compound.split("-")
    phrase = all(map(str.isalpha, parts)) and any(map(analyser.is_stop_word, parts[:-1]))
    return not phrase and not _PROSE.fullmatch(compound)


def _with_inner_ids(id: str) -> set[str]:
    """An id, and those inside it: "INV-20-7.pdf" holds "INV-20-7", and "app-4.2.8" "4.2.8"."""
    if "." not in id:
        return {id}
    dashed = [run for run in id.split(".") if not run.isalnum()]
    return {id.removeprefix("v") if id[1].isdigit() else id, *dashed, *_DOTTED_NUMBER.findall(id)}


def _camel_case(text: str) -> Iterator[list[str]]:
    if _HAS_HUMP.search(text := " ".join(filterfalse(str.islower, text.split()))):
        for word in _WORD.findall(text):
            if not word.islower() and len(word) <= _LONGEST and _HAS_HUMP.search(word):
                yield _HUMP.split(word)


def _term(id: str) -> int:
    joined = _OPTIONAL_JOINT.sub("", id).replace("_", "-")
    return analyser.terms_of(joined)[0] if joined.isalnum() else analyser.term(joined)


def _heading_term(id: str) -> int:
    return analyser.term("#" + _OPTIONAL_JOINT.sub("", id))


def _file_term(name: str) -> int:
    return analyser.term("/" + _OPTIONAL_JOINT.sub("", name))
