"""Tells text that may hold a password, a key or a card number. It errs on the side of yes."""

import re

from threadkeep.memory.statements.cue_words import Cued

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
    r"\b(?:(?<!zip )(?<!post )(?<!postal )(?<!area )code|combination|key|token|secret|pin|pw|pass"
    r"|log ?in|creds)\b[^.!?]{0,30}?(?:\d{4}|[a-z]\d|\d[a-z]{3})",
    re.IGNORECASE,
)


def spells_out_secret(text: str) -> bool:
    """Whether it has something in the shape of a key, or of a card or account number."""
    return _SHAPES.search(text) is not None


def holds_secret(text: str, cued: Cued) -> bool:
    if "secret" in cued.cues or spells_out_secret(text) or _NAMED_VALUE.search(text):
        return True
    return any(len(_CLASS_CHANGE.findall(run)) >= 4 for run in _LONG_RUN.findall(text))
