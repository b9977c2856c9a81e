"""Automatic recall for another framework's requests: which block of memory goes with which prompt.

A turn's quotes are kept by reference, and are shown again with its prompt in later requests. So
each request extends the one before, the text never enters a transcript, and erasure reaches it.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from threadkeep.context import citations
from threadkeep.context.record import Quote
from threadkeep.context.render import quotes_block, text_of
from threadkeep.hits import Hit
from threadkeep.messages import Message, Role
from threadkeep.recall.gather import Recall, Recaller
from threadkeep.recall.hit_cache import HitCache
from threadkeep.recall.refs import References
from threadkeep.scope import SessionKey
from threadkeep.search.items import said
from threadkeep.sessions import heads, log
from threadkeep.sessions.heads import Head
from threadkeep.store.user import ScopedView
from threadkeep.threads import after_fork
from threadkeep.values import Json

_EARLIER_MESSAGES = 6
_REMEMBERED_TURNS = 20_000

Quotes: TypeAlias = Mapping[int, Sequence[Quote]]
"""The quotes of a request's turns, by the index of each one's prompt."""


class Line(NamedTuple):
    """A message of a framework's request. One from the user, with text or not, is a prompt."""

    role: Role
    text: str


class RequestRecall:
    """Recall for one request of a conversation, which is stored as `session` if it is stored."""

    def __init__(
        self,
        view: ScopedView,
        session: str | None,
        lines: Sequence[Line],
        options: Recall | None,
        allowed: Callable[[Hit], bool] = lambda _: True,
    ) -> None:
        self._resources, self._scope, self._session = view.store._resources, view.scope, session
        self._lines, self._options, self._allowed = lines, options or Recall(), allowed
        self._references = References(lambda: self._resources.index, view.scope, session or "")

    def blocks(self) -> dict[int, str]:
        """The text to put before each prompt, by its index. This process remembers the quotes.

        Another process starts without them, and so sends again all that the latest prompt needs.
        """
        keys = self._turn_keys()
        if not keys:
            return {}
        quotes, latest = _remembered.get(keys), max(keys)
        under_way = any(line.role in ("assistant", "tool") for line in self._lines[latest:])
        if latest not in quotes or not under_way:
            quotes.pop(latest, None)
            quotes[latest] = self.gather(latest, quotes)
            _remembered.put(keys[latest], quotes[latest])
        return self.render(quotes)

    def gather(self, prompt: int, earlier: Quotes) -> list[Quote]:
        """The quotes for the prompt at that index, beyond those of the `earlier` turns."""
        held: dict[str, Quote] = {}
        numbered = 0
        for quote in (quote for index in sorted(earlier) for quote in earlier[index]):
            numbered = max(numbered, quote.number)
            if quote.outdated:
                held.pop(quote.ref, None)
            else:
                held[quote.ref] = quote
        hits = HitCache(self._references, find_stale=True)
        held = {ref: held[ref] for ref, hit in hits.get(list(held)).items() if hit}
        head, window_start = self._window()
        spoken = [line for line in self._lines[:prompt] if line.role in ("user", "assistant")]
        found = Recaller(self._resources.index, self._scope, self._options, head).gather(
            Message(*self._lines[prompt]),
            [Message(*line) for line in spoken[-_EARLIER_MESSAGES:]],
            window_start=window_start,
            held=held,
        )
        if head is None and self._session:  # The framework may have stored the prompt meanwhile.
            found.new = [new for new in found.new if not self._is_own_turn(new.hit)]
        recalled = citations.recalled(found, held, hits.stale, 0)
        chosen = [evidence for evidence in recalled.new if self._allowed(evidence.hit)]
        return [*recalled.notices, *citations.number(recalled, chosen, 0, numbered)]

    def render(self, quotes: Quotes) -> dict[int, str]:
        """Each turn's block, as its items read now."""
        hits = HitCache(self._references).get([q.ref for turn in quotes.values() for q in turn])
        return {
            index: quotes_block(text_of(quote, hits[quote.ref]) for quote in turn)
            for index, turn in quotes.items()
            if turn
        }

    def _is_own_turn(self, hit: Hit) -> bool:
        return hit.kind == "turn" and hit.session_id == self._session

    def _window(self) -> tuple[Head | None, int]:
        """The session, and the position from which the request holds its user's messages."""
        if not self._session:
            return None, 0
        with self._resources.db.read() as tx:
            if (head := heads.find(tx, SessionKey(self._scope, self._session))) is None:
                return None, 0
            entries = log.read_last(tx, head, len(self._lines))
        start, sent = head.revision + 1, {line.text for line in self._lines}
        for entry in reversed(entries):
            if entry.message.role == "user":
                if said(entry.message) not in sent:
                    break
                start = entry.position
        return head, start

    def _turn_keys(self) -> dict[int, bytes]:
        """For each prompt, a digest of its owner and of all the prompts up to it."""
        owner = (self._resources.db.label, self._scope, self._session, self._options)
        digest, keys = hashlib.sha256(repr((id(self._resources), owner)).encode()), {}
        for index, line in enumerate(self._lines):
            if line.role == "user":
                digest.update(f"{len(line.text)}:{line.text}".encode(errors="replace"))
                keys[index] = digest.digest()
        return keys


def text_in(content: Json) -> str:
    """The words of a message's content, which is a string or a list of typed blocks."""
    blocks = content if isinstance(content, list) else [content]
    texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
    return "\n".join(text for text in texts if text and isinstance(text, str))


def with_block(block: str, content: Json, kind: str) -> Json:
    """That content after a block of memory, which in a list has the type `kind`."""
    if isinstance(content, list):
        return [{"type": kind, "text": block}, *content]
    return f"{block}\n\n{content}"


class _Remembered:
    """The quotes of the turns that this process has served most recently."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._turns: OrderedDict[bytes, Sequence[Quote]] = OrderedDict()

    def get(self, keys: Mapping[int, bytes]) -> dict[int, Sequence[Quote]]:
        with self._lock:
            known = {index: key for index, key in keys.items() if key in self._turns}
            for key in known.values():
                self._turns.move_to_end(key)
            return {index: self._turns[key] for index, key in known.items()}

    def put(self, key: bytes, quotes: Sequence[Quote]) -> None:
        with self._lock:
            self._turns[key] = quotes
            if len(self._turns) > _REMEMBERED_TURNS:
                self._turns.popitem(last=False)


_remembered = _Remembered()
after_fork(_remembered.reset)
