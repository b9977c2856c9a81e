"""Reads the numbers in a text however they are spelled, to check a claim against its quote.

"2", "two", "second" and "February" all give 2. Text arrives casefolded and in NFKC.
"""

import re
import unicodedata
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal


def _numbered(*rows: str, start: int = 1, step: int = 1) -> dict[str, int]:
    """Each row counts upwards. A slash parts the spellings of one number."""
    return {
        word: start + step * place
        for row in rows
        for place, spellings in enumerate(row.split())
        for word in spellings.split("/")
    }


_ENGLISH = _numbered(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen",
    start=0,
) | _numbered("twenty thirty forty fifty sixty seventy eighty ninety", start=20, step=10)
_WORDS = (
    _numbered(
        "ein/eine/einen/eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
        "un/uno/una dos tres cuatro cinco seis siete ocho nueve diez once doce",
        "une deux trois quatre cinq six sept huit neuf dix onze douze",
        "um/uma dois/duas três quatro cinco seis sete oito nove dez onze doze",
        "один/одна два/две/двое три/трое четыре/четверо пять шесть семь восемь девять десять",
        "first/single second/twice/couple/pair/both/twins third fourth fifth sixth seventh eighth "
        "ninth tenth eleventh twelfth/dozen thirteenth fourteenth fifteenth sixteenth "
        "seventeenth eighteenth nineteenth twentieth",
    )
    | {"thirtieth": 30}
    | _ENGLISH
)
_MONTHS = _numbered(
    "january/jan february/feb march/mar april/apr may june/jun july/jul august/aug "
    "september/sep/sept october/oct november/nov december/dec",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
)
_SCALES = {"hundred": 100, "k": 1_000, "grand": 1_000, "thousand": 1_000, "million": 10**6}
_DAYS_FROM_NOW = {"yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1}

_FIGURE = r"\d{1,20}(?:[.,'’]\d{1,20}| \d{3}(?!\d)){0,6}"
_TOKEN = re.compile(rf"{_FIGURE}|[a-zß-ÿа-яё]+|[〇一二两三四五六七八九十百千万]{{1,12}}")
_DIGITS = re.compile(r"\d{1,20}")
_GROUPED = re.compile(r"\d{1,3}(?:[.,'’ ]\d{2,3})*[.,'’ ]\d{3}")
_ISO_MONTH = re.compile(r"\b\d{4}-(\d\d)\b")
_AFTERNOON = re.compile(r"\b(\d{1,2})(?:[:.]\d\d)? ?p\.?m\b")
_HOUR = re.compile(r"(?<=\d):00\b")


def agree(claim: str, evidence: str, said_on: date | None = None) -> bool:
    """Whether every number and month of `claim` is in `evidence`, in any spelling."""
    known = values(evidence, said_on)
    named = _months(evidence)
    if named and not {int(month) for month in _ISO_MONTH.findall(claim)} <= named:
        return False  # It has the day and the month the wrong way round.
    # "One" and "may" are too often no number and no month.
    spelled = {_ENGLISH.get(word, 1) for word in _TOKEN.findall(claim)} - {1}
    if not (spelled <= known or _runs(claim) <= known) or not _months(claim) - {5} <= known:
        return False
    return all(
        known & _readings(figure) or set(map(int, _DIGITS.findall(figure))) <= known
        for figure in re.findall(_FIGURE, _HOUR.sub("", claim))
    )


def values(text: str, said_on: date | None = None) -> set[Decimal | int]:
    """Every number that `text` can be read as giving."""
    found: set[Decimal | int] = {*map(int, _DIGITS.findall(text))}
    found |= _runs(text) | _months(text)
    found |= {int(hour) % 12 + 12 for hour in _AFTERNOON.findall(text)}
    for token in _TOKEN.findall(text):
        found |= _readings(token)
        if said_on and token in _DAYS_FROM_NOW:
            day = said_on + timedelta(_DAYS_FROM_NOW[token])
            found |= {day.year, day.month, day.day}
        if said_on and (token in _MONTHS or token == "year"):  # The year goes without saying.
            found |= {said_on.year - 1, said_on.year, said_on.year + 1}
    return found


def _months(text: str) -> set[int]:
    return {_MONTHS[token] for token in _TOKEN.findall(text) if token in _MONTHS}


def _readings(token: str) -> set[Decimal | int]:
    """What one token may mean: "1,200" is 1200 in London and 1.2 in Paris."""
    if token in _WORDS:
        return {_WORDS[token]}
    if not token[0].isdecimal():
        return {_ideographic(token)} if token[0] >= "〇" else set()
    found: set[Decimal | int] = set()
    if token.isdecimal() or _GROUPED.fullmatch(token):
        found.add(int("".join(_DIGITS.findall(token))))
    if fraction := re.fullmatch(r"(.+)[.,](\d+)", token):
        found.add(Decimal(f"{''.join(_DIGITS.findall(fraction[1]))}.{fraction[2]}"))
    return found


def _ideographic(numeral: str) -> int:
    total = digit = 0
    for character in numeral.replace("两", "二"):
        value = int(unicodedata.numeric(character))
        if value < 10:
            digit = digit * 10 + value
        elif value < 10_000:
            total, digit = total + (digit or 1) * value, 0
        else:
            total, digit = (total + digit or 1) * value, 0
    return total + digit


def _runs(text: str) -> set[Decimal | int]:
    """The numbers that take several tokens, such as "two hundred and five" and "1.5k"."""
    return set(_totals([token for token in _TOKEN.findall(text) if token != "and"]))


def _totals(tokens: list[str]) -> Iterator[Decimal | int]:
    thousands: Decimal | int = 0
    rest: Decimal | int = 0
    for token in [*tokens, "."]:
        if (scale := _SCALES.get(token)) == 100:
            rest = (rest or 1) * 100
        elif scale:
            thousands, rest = thousands + (rest or 1) * scale, 0
        else:
            value = min(_readings(token), default=None)
            # "Thirty five" is one number, and "five thirty" is two.
            joins = value is not None and not rest % (10 if value < 10 else 100)
            if not (joins and token in _WORDS):
                yield from filter(None, [thousands + rest])
                thousands = rest = 0
            rest += value or 0
