"""The account of one model call."""

from msgspec import Struct

from threadkeep.hits import Hit
from threadkeep.sessions.history import History
from threadkeep.sessions.log import Entry


class ContextReport(Struct, frozen=True):
    """The budget of a request, and how many tokens of it were used."""

    budget: int
    used: int


class Review(Struct, frozen=True):
    """What a reply tells about the model call that ended its run."""

    report: ContextReport | None = None
    sources: tuple[Hit, ...] = ()
    grounded: bool = False


def review(history: History, response: Entry) -> Review:
    """Read the account of a past call from its response's record."""
    import msgspec

    return Review(msgspec.json.decode(response.record or b"null", type=ContextReport | None))
