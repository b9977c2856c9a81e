"""The period of days that a text names.

Only phrases that can be nothing but a date count as one: "may", "sat" and "in 2048 tokens" do not.
"""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import product
from typing import NamedTuple

from msgspec import Struct

DAY = 86_400_000_000
"""In microseconds."""

_EPOCH = date(1970, 1, 1)


def _split(words: str) -> list[str]:
    return words.split()


_MONTHS = _split(
    "january february march april may june july august september october november december"
)
_WEEKDAYS = _split("monday tuesday wednesday thursday friday saturday sunday")
_SHORT_WEEKDAYS = _split("mon tue tues wed thu thur thurs fri")
_ORDINALS = _split(
    """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
)
_ORDINALS += [*(f"twenty {unit}" for unit in _ORDINALS[:9]), "thirtieth", "thirty first"]
_NUMBERS = _split(
    """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty"""
)
_COUNTS = {word: number for number, word in enumerate(_NUMBERS, 1)}
_COUNTS |= {"thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
_COUNTS |= {
    f"{tens}{gap}{unit}": _COUNTS[tens] + _COUNTS[unit]
    for tens, gap, unit in product(("twenty", "thirty", "forty"), " -", _NUMBERS[:9])
}
_COUNTS |= {"a couple of": 2, "couple of": 2, "a couple": 2, "a few": 3, "few": 3, "a": 1}
_UNIT_DAYS = {"day": 1, "week": 7, "fortnight": 14, "month": 30, "year": 365}

# The commonest phrases of other languages, which are read as their English.
_TRANSLATIONS = {
    "day before yesterday": "vorgestern anteayer avant-hier anteontem позавчера 前天 一昨日",
    "yesterday": "gestern ayer hier_soir d'hier ontem вчера 昨天 昨日",
    "today": "heute hoy esta_mañana aujourd'hui hoje сегодня 今天 今日",
    "morning": "la_mañana",
    "day after tomorrow": """übermorgen pasado_mañana après-demain depois_de_amanhã послезавтра
        明後日""",
    "tomorrow": "mañana demain amanhã завтра 明天 明日",
    "two weeks ago": "vorletzte_woche vorletzten_woche 上上周 先々週",
    "last week": """letzte_woche letzten_woche vergangene_woche semana_pasada semaine_dernière
        semana_passada прошлой_неделе 上周 上个星期 先週""",
    "this week": "diese_woche esta_semana cette_semaine этой_неделе 这周 本周 今週",
    "next week": """nächste_woche próxima_semana semana_que_viene semaine_prochaine semana_que_vem
        следующей_неделе 下周 来週""",
    "last month": "letzten_monat mes_pasado mois_dernier mês_passado прошлом_месяце 上个月 先月",
    "next month": """nächsten_monat próximo_mes mois_prochain próximo_mês следующем_месяце 下个月
        来月""",
}
_ENGLISH = {
    phrase.replace("_", " "): english
    for english, phrases in _TRANSLATIONS.items()
    for phrase in phrases.split()
}
_SPACED = "|".join(phrase for phrase in _ENGLISH if phrase < "\u3000")
_UNSPACED = "|".join(phrase for phrase in _ENGLISH if phrase > "\u3000")
_FOREIGN = re.compile(rf"\b(?:{_SPACED})\b|{_UNSPACED}")
_FOREIGN_WORDS = frozenset(re.findall(r"\w+", _SPACED))
# In German, "hier" is "here".
_FRENCH_YESTERDAY = re.compile(r"\b(?:parlé|dit|discuté|demandé|fait)\b[^.?!]{0,20}\bhier\b")

_FULL = "|".join(_MONTHS)
_MONTH = rf"(?P<month>{_FULL}|(?:{'|'.join(month[:3] for month in _MONTHS)}|sept)\b\.?)"
_NOT_A_UNIT = (
    r"(?![:.,]\d| ?(?:%|[ap]m\b|ms\b|[kmg]b\b|px\b|rpm\b|"
    r"(?!was\b|has\b|this\b|does\b)[a-z]{2,}s\b))"
)
_SPELLED = "|".join(word.replace(" ", "[ -]") for word in reversed(_ORDINALS))
_DAY = rf"(?P<day>\d\d?(?:st|nd|rd|th)|\d\d?{_NOT_A_UNIT}|{_SPELLED})"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})"
_UNIT = rf"(?P<unit>{'|'.join(_UNIT_DAYS)})"
_WEEKDAY = rf"(?P<weekday>{'|'.join(_WEEKDAYS + _SHORT_WEEKDAYS)})"
_NO_VERB = r"(?<!\bit )(?<!will )(?<!\bto )(?<!ould )(?<!they )(?<!\bcan )"
_TO = r"(?: (?:to|through|thru|until|till|and) | ?[-–] ?)(?:the )?"
_BEFORE_MONTH = "in|during|early|late|mid|last|this|next|since|from|between|until|through|to|and|of"

_VERB_MAY = re.compile(rf"\bmay(?= (?!{_SPELLED}|to\b|and\b|through\b)[a-zA-Z])")
_LETTERS, _DIGIT = re.compile("[a-z]+"), re.compile(r"\d")
_MONTH_WORDS = frozenset((*_MONTHS, *(month[:3] for month in _MONTHS), "sept"))
_RELATIVE_WORDS = frozenset(
    _split("yesterday today tonight tomorrow night morning afternoon evening weekend")
).union(_WEEKDAYS, _SHORT_WEEKDAYS, _UNIT_DAYS, (f"{unit}s" for unit in _UNIT_DAYS))
_CALENDAR = tuple(
    (
        _MONTH_WORDS if _FULL in pattern else frozenset("0"),
        re.compile(rf"(?<![a-z\d./]){pattern}(?![a-z\d])"),
    )
    for pattern in (
        rf"{_YEAR}[-/年](?P<month>\d\d?)[-/月](?P<day>\d\d?)日?",
        rf"(?<!version )(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<day>1[3-9]|[23]\d)/(?P<month>\d\d?)/{_YEAR}",
        rf"(?P<month>\d\d?)/(?P<day>1[3-9]|[23]\d)/{_YEAR}",
        r"(?P<month>\d\d?)月(?P<day>\d\d?)[日号]",
        rf"(?P<first>\d\d?)(?:st|nd|rd|th)?{_TO}{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?",
        rf"{_MONTH} (?P<first>\d\d?)(?:st|nd|rd|th)?{_TO}{_DAY}(?:,? {_YEAR})?",
        rf"{_MONTH} (?:the )?{_DAY}(?:,? ?{_YEAR})?",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"(?P<before>{_BEFORE_MONTH})[ -](?P<month>{_FULL})(?!'s)",
        rf"(?P<before>in|during|since|early|late|last|next) {_MONTH}(?!['’]s)",
        rf"(?:in|during) {_YEAR}{_NOT_A_UNIT}",
        r"(?:on|since) the (?P<day>\d\d?(?:st|nd|rd|th))(?= ?(?:[?.!,]|$))",
    )
)
_RELATIVE = re.compile(
    r"\b(?:(?P<near>day before yesterday|day after tomorrow|yesterday|today|tonight|tomorrow"
    r"|last night|this (?:morning|afternoon|evening))"
    rf"|{_COUNT} {_UNIT}s? (?:ago|back)"
    rf"|in {_COUNT.replace('count', 'ahead')} {_UNIT.replace('unit', 'units')}s?"
    r"|(?:(?:the|this|these) (?P<rolling>last|previous|next|coming)|(?:this )?past"
    rf"|{_NO_VERB}(?P<way>last|next)(?= (?!a\b)\w+ (?:of )?\w+s\b))"
    rf" (?:{_COUNT.replace('count', 'many')} )?{_UNIT.replace('unit', 'span')}s?(?! of)"
    r"|(?:(?<!the )(?P<which>last|this|next)(?: past| coming)?|(?P<on>on|over the|at the|since"
    r"|(?:about|say|said|discuss|from|between|to|and|through)(?= \w+day\b(?!['’]s))))"
    rf" (?:{_WEEKDAY}|(?P<whole>weekend|week|month|year)))\b"
)
# A pattern is slow to try, so each comes with the words of which a match must have one.
_PATTERNS = (*_CALENDAR, (_RELATIVE_WORDS, _RELATIVE))
_NEAR = {"day before yesterday": -2, "yesterday": -1, "last night": -1, "tomorrow": 1}
_NEAR |= {"day after tomorrow": 2}
_JOINS = re.compile(rf"(?:{_TO}| )?")
_YEAR_OF_MONTH = re.compile(
    rf"\b((?:{_FULL})(?: \d\d?(?:st|nd|rd|th)?)?),? (?:of )?(last|this|next) year\b"
)
_STEPS = {"last": -1, "this": 0, "next": 1}
_SINCE = re.compile(r"\bsince (?:the )?$")


class Period(Struct, frozen=True):
    """From `start` up to `end`, in microseconds. With no year named, it comes round each year."""

    start: int
    end: int
    yearly: bool = False


class _Days(NamedTuple):
    """From `first` up to `end`, as the characters at `place` name them."""

    first: date
    end: date
    yearly: bool = False
    place: tuple[int, int] = (0, 0)


def named_period(text: str, now: int, utc_offset: int = 0, ahead: bool = False) -> Period | None:
    """The first period that `text` names, in the days of someone `utc_offset` seconds east of UTC.

    `now` is in microseconds. "In May" and "on Friday" are the latest, or with `ahead` the next.
    """
    text = (_VERB_MAY.sub("", text) if "may" in text else text).lower()
    words = _words(text)
    if not (text.isascii() and words.isdisjoint(_FOREIGN_WORDS)):
        text = _FOREIGN.sub(lambda phrase: f" {_ENGLISH[phrase[0]]} ", text.replace("’", "'"))
        text = _FRENCH_YESTERDAY.sub("yesterday", text)
        words = _words(text)
    if not (patterns := [pattern for clues, pattern in _PATTERNS if not words.isdisjoint(clues)]):
        return None
    shift = utc_offset * 1_000_000
    try:
        today = _EPOCH + timedelta((now + shift) // DAY)
        if "year" in words:  # "May of last year" is read as "May 2024".
            text = _YEAR_OF_MONTH.sub(lambda m: f"{m[1]} {today.year + _STEPS[m[2]]}", text)
        named = sorted(_named(text, patterns, today, ahead), key=_place)
        if (days := _span(text, named, today)) is None:
            return None
    except (ValueError, OverflowError):  # The 31st of February.
        return None
    start, end = ((day - _EPOCH).days * DAY - shift for day in (days.first, days.end))
    return Period(start, end, days.yearly)


def _words(text: str) -> set[str]:
    """The runs of ASCII letters, and a "0" if there is any digit."""
    return {*_LETTERS.findall(text), "0" if _DIGIT.search(text) else ""}


def _place(days: _Days) -> tuple[int, int]:
    return days.place


def _named(text: str, patterns: list[re.Pattern[str]], today: date, ahead: bool) -> Iterator[_Days]:
    taken: list[tuple[int, int]] = []
    for pattern in patterns:
        for _, match in zip(range(4), pattern.finditer(text), strict=False):
            if not any(start < match.end() and match.start() < end for start, end in taken):
                parts = {name: value for name, value in match.groupdict().items() if value}
                read = _relative if pattern is _RELATIVE else _calendar
                if days := read(parts, today, ahead):
                    taken.append(match.span())
                    yield days._replace(place=match.span())


def _span(text: str, named: list[_Days], today: date) -> _Days | None:
    """The first that is named, or all from it to the second: "from May 3rd to June 9th"."""
    if not named:
        return None
    first, (start, end) = named[0], named[0].place
    if len(named) > 1 and _JOINS.fullmatch(text, end, named[1].place[0]):
        begins, last = first.first, named[1]
        if first.yearly:  # Its year is the one in which it comes before the second.
            begins = begins.replace(year=last.first.year)
            begins = begins.replace(year=begins.year - (begins > last.first))
        elif begins > last.first and text.startswith(("from ", "between "), start):
            begins -= timedelta(7)  # A weekday, which must come before the second.
        return _Days(min(begins, last.first), max(last.end, begins + timedelta(1)))
    if _SINCE.search(text, 0, start) or text.startswith("since ", start):
        return _Days(first.first, max(first.end, today + timedelta(1)))
    return first


def _calendar(parts: dict[str, str], today: date, ahead: bool) -> _Days | None:
    year, yearly = int(parts.get("year", today.year)), "year" not in parts
    if parts.keys() == {"day"}:
        day = _day_number(parts["day"])
        step = (day < today.day) if ahead else -(day > today.day)
        return _days(_month(year, today.month + step).first.replace(day=day), 1)
    if "month" not in parts:
        return _Days(date(year, 1, 1), date(year + 1, 1, 1)) if year <= today.year + 10 else None
    name = parts["month"]
    month = int(name) if name.isdigit() else [m[:3] for m in _MONTHS].index(name[:3]) + 1
    last = _day_number(parts["day"]) if "day" in parts else None
    if yearly:
        named, before = (month, last or today.day), parts.get("before")
        if ahead or before == "next":
            year += named < (today.month, today.day)
        elif before != "this":
            year -= named > (today.month, today.day) or (before, month) == ("last", today.month)
    if last is None:
        return _month(year, month)._replace(yearly=yearly)
    first = min(int(parts.get("first", last)), last)
    return _Days(date(year, month, first), date(year, month, last) + timedelta(1), yearly)


def _day_number(word: str) -> int:
    if word[0].isdigit():
        return int(word.rstrip("stndrh"))
    return _ORDINALS.index(word.replace("-", " ")) + 1


def _relative(parts: dict[str, str], today: date, ahead: bool) -> _Days | None:
    if "near" in parts:
        return _days(today + timedelta(_NEAR.get(parts["near"], 0)), 1)
    if "count" in parts:
        return _around(today, -_number(parts["count"]), parts["unit"])
    if "ahead" in parts:  # "I read it in two days" names no time.
        return _around(today, _number(parts["ahead"]), parts["units"]) if ahead else None
    if "span" in parts:
        count = _number(parts.get("many", "1")) * _UNIT_DAYS[parts["span"]]
        coming = parts.get("rolling", parts.get("way")) in ("next", "coming")
        return _days(today if coming else today - timedelta(count), count + 1)
    step = _STEPS.get(parts.get("which", ""))
    whole, monday = parts.get("whole"), today - timedelta(today.weekday())
    if whole in (None, "weekend"):
        weekday = [name[:3] for name in _WEEKDAYS].index(parts.get("weekday", "sat")[:3])
        if step == 0 and not ahead:
            first = monday + timedelta(weekday)
        elif step == 1 or (ahead and step != -1):
            first = today + timedelta((weekday - today.weekday()) % 7 or 7 * bool(step))
        else:
            first = today - timedelta((today.weekday() - weekday) % 7 or 7)
        return _days(first, 2 if whole else 1)
    if step is None:
        return None
    if whole == "week":
        return _days(monday + timedelta(7 * step), 7)
    if whole == "month":
        return _month(today.year, today.month + step)
    return _Days(date(today.year + step, 1, 1), date(today.year + step + 1, 1, 1))


def _around(today: date, count: int, unit: str) -> _Days:
    """Half a unit to each side. "Two months ago" may also mean all of that calendar month."""
    size = _UNIT_DAYS[unit]
    days = _days(today + timedelta(count * size - size // 2), size)
    if unit != "month":
        return days
    month = _month(today.year, today.month + count)
    return _Days(min(days.first, month.first), max(days.end, month.end))


def _number(word: str) -> int:
    return int(word) if word.isdigit() else _COUNTS[word]


def _month(year: int, month: int) -> _Days:
    """`month` may lie outside the year."""
    first, end = (date(year + (m - 1) // 12, (m - 1) % 12 + 1, 1) for m in (month, month + 1))
    return _Days(first, end)


def _days(first: date, count: int) -> _Days:
    return _Days(first, first + timedelta(count))
