"""Finds the period that a query names. Only phrases that can be nothing but a date count."""

import re
from datetime import UTC, date, datetime, timedelta

from msgspec import Struct

DAY = 86_400_000_000
_EPOCH = date(1970, 1, 1)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_FULL = "january|february|march|april|may|june|july|august|september|october|november|december"
_MONTH = rf"(?P<month>{_FULL}|(?:{'|'.join(_MONTHS)}|sept)\b\.?)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_PART = "(?:end|start|beginning|week|month)"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_COUNTS = "a one two three four five six seven eight nine ten".split()  # noqa: SIM905
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}

_VERB_MAY = re.compile(r"\bmay(?= [a-zA-Z])")
_HINT = re.compile(rf"\d|yesterday|today|last|ago|this|{_FULL}")
_CALENDAR = tuple(
    re.compile(rf"\b{pattern}\b")
    for pattern in (
        rf"{_YEAR}[-/年](?P<month>\d\d?)[-/月](?P<day>\d\d?)日?",
        rf"{_DAY} (?:of )?{_MONTH},? ?{_YEAR}",
        rf"{_MONTH} {_DAY}(?:, ?| ){_YEAR}",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"(?:on|of) (?:the )?{_DAY} (?:of )?{_MONTH}",
        rf"(?:on|of) {_MONTH} {_DAY}",
        rf"(?:in|during|early|late|mid|last|{_PART} of) (?P<month>{_FULL})",
        rf"(?:in|during) {_YEAR}(?! ?(?:ms|[kmg]b|[a-z]{(3,)}s)\b)",
    )
)
_RELATIVE = re.compile(
    r"\b(?:(?P<near>yesterday|today)"
    rf"|(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)}) (?P<units>day|week|month|year)s? ago"
    rf"|(?<!the )(?P<which>last|this) (?P<unit>week|month|year|{'|'.join(_WEEKDAYS)}))\b"
)


class Period(Struct, frozen=True):
    """From `start` up to `end`, in microseconds. With no year named, it comes round each year."""

    start: int
    end: int
    yearly: bool = False


def named_period(text: str, now: int) -> Period | None:
    """The first period that `text` names, where `now` is in microseconds and days are UTC's."""
    text = _VERB_MAY.sub("", text).lower() if "may" in text else text.lower()
    if not _HINT.search(text):
        return None
    today = datetime.fromtimestamp(now // 1_000_000, UTC).date()
    for pattern in _CALENDAR:
        if match := pattern.search(text):
            try:
                return _calendar(match.groupdict(), today)
            except ValueError:  # The 31st of February.
                return None
    match = _RELATIVE.search(text)
    return _relative(match.groupdict(), today) if match else None


def _calendar(parts: dict[str, str], today: date) -> Period:
    year, yearly = int(parts.get("year", today.year)), "year" not in parts
    if "month" not in parts:
        return _period(date(year, 1, 1), 365)
    name = parts["month"]
    month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
    if "day" in parts:
        return _period(date(year, month, int(parts["day"])), 1, yearly)
    return _month(date(year, month, 1), yearly)


def _relative(parts: dict[str, str], today: date) -> Period:
    if parts["near"]:
        return _period(today - timedelta(parts["near"] == "yesterday"), 1)
    if word := parts["count"]:
        count = int(word) if word.isdigit() else max(_COUNTS.index(word), 1)
        unit = _UNIT_DAYS[parts["units"]]
        return _period(today - timedelta(count * unit + unit // 2), unit)
    unit_name, back = parts["unit"], parts["which"] == "last"
    if unit_name == "week":
        return _period(today - timedelta(today.weekday() + 7 * back), 7)
    if unit_name == "month":
        return _month((today.replace(day=1) - timedelta(back)).replace(day=1))
    if unit_name == "year":
        return _period(date(today.year - back, 1, 1), 365)
    days = today.weekday() - _WEEKDAYS.index(unit_name)
    return _period(today - timedelta((days % 7 or 7) if back else days), 1)


def _month(first: date, yearly: bool = False) -> Period:
    return _period(first, ((first + timedelta(31)).replace(day=1) - first).days, yearly)


def _period(first: date, days: int, yearly: bool = False) -> Period:
    start = (first - _EPOCH).days * DAY
    return Period(start, start + days * DAY, yearly)
