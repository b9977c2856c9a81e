"""Tells text that may hold a password, a key or a card number. It errs on the side of yes."""

import re

from threadkeep.memory.statements.cue_words import Cued, read_cues

_SHAPES = re.compile(
    r"""
    \b(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|whsec)[-_][\w-]{8,}
    | \b(?:AKIA|ASIA|AIza|eyJ)[\w-]{10,}
    | -----BEGIN
    | ://[^\s/:@]+:[^\s/@]+@
    | (?i:(?:key|token|secret|pass|pwd?|pin)["']?\s?[=:]\s?["']?[^\s"']*[\d_!$#][^\s"']*)
    | \b(?:\d[ -]?){14,18}\d\b
    | \b\d{3}-\d\d-\d{4}\b
    | \b[A-Z]{2}\d\d(?:\ ?[A-Z\d]{4}){3,7}
    """,
    re.VERBOSE | re.ASCII,
)
_LONG_RUN = re.compile(r"[A-Za-z0-9+_=-]{20,}")
_CLASS_CHANGE = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]")
# "The door code is 4417", "my wifi key is tr0ub4dor", "I log in with hunter2".
_NAMED_VALUE = re.compile(
    r"\b(?:(?<!zip )(?<!post )(?<!postal )(?<!area )codes?|combination|key|token|secret|pin|pw"
    r"|pass(?! out)|alarm(?= is \d{4})|(?:log|sign) ?in|creds|(?:un|pad)?locks?|locker|keypad"
    r"|router|my safe|gets? into)\b[^.!?]{0,30}?(?:\d{4}|\d\d-\d\d-\d\d|[a-z]\d|\d[a-z]{3})",
    re.IGNORECASE,
)

_GIVEN_VALUE = re.compile(
    r"\b(?:(?<!zip )(?<!post )(?<!postal )(?<!area )(?<!error )(?<!exit )(?<!status )code"
    r"|combination|key|token|pin|pw|pass|log ?in|creds)(?: is| was|:| ?=) ?\S*\d",
    re.IGNORECASE,
)
_LIKE_A_PASSWORD = re.compile(r"[^\W\d_][!#$%&*@_]?\d|\d[^\W\d_]{3}|\d{4}")
_NAMES_ONE = frozenset(
    "card code combination key token pin pw login iban account number".split()  # noqa: SIM905
)


def gives_secret(text: str, by_user: bool) -> bool:
    """Whether a whole turn may give one away. Advice about passwords does not."""
    if spells_out_secret(text) or _GIVEN_VALUE.search(text):
        return True
    like_one = _LIKE_A_PASSWORD.search(text) is not None
    if not (like_one or by_user):
        return False
    cues = read_cues(text).cues
    return "secret" in cues and (like_one or not cues.isdisjoint(("me", "my")))


def asks_for_secret(request: Cued) -> bool:
    """As "What is my password?" does, and "How do I make a strong password?" does not."""
    names_one = "secret" in request.cues or not _NAMES_ONE.isdisjoint(request.words)
    # "What is the door code?" asks for one in particular too, as does just "door code".
    definite = "asks" in request.opening and "the" in request.words[:4]
    particular = definite or len(request.characters or request.words) <= 2
    particular |= not request.cues.isdisjoint(("my", "recap"))
    return names_one and particular and "advice" not in request.cues


def spells_out_secret(text: str) -> bool:
    """Whether it has something in the shape of a key, or of a card or account number."""
    return _SHAPES.search(text) is not None


def holds_secret(text: str, cued: Cued) -> bool:
    if "secret" in cued.cues or spells_out_secret(text) or _NAMED_VALUE.search(text):
        return True
    return any(len(_CLASS_CHANGE.findall(run)) >= 4 for run in _LONG_RUN.findall(text))
