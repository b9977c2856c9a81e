"""What a model may do with memory, through whichever tool or protocol it reaches it."""

from collections.abc import Callable

from threadkeep.awaiting import awaitable
from threadkeep.errors import InvalidInputError
from threadkeep.hits import Hit, Hits
from threadkeep.memory import fields, finding, versions
from threadkeep.memory.api import Memory
from threadkeep.memory.changes import Editor
from threadkeep.memory.fields import FactOptions, Fields
from threadkeep.memory.versions import Version
from threadkeep.scope import SessionKey, check_id
from threadkeep.sessions import heads
from threadkeep.values import Json, check_count

_MOST_HITS = 20
HIT_CHARACTERS = 1_500
# A model that asks can judge a near miss, so the bar is lower than that of a turn's recall.
_SEARCH: finding.SearchOptions = {"wait": 10, "min_relevance": 0.35}


class ModelMemory:
    """One user's memory, for a model. It destroys nothing, and changes nothing that is confirmed.

    Results are JSON, and errors are worded for the model. `session` is the id of the
    conversation: facts name its latest message as their source, and a private one writes none.
    """

    def __init__(self, memory: Memory, session: str | SessionKey | None = None) -> None:
        if isinstance(session, str):
            session = SessionKey(memory.scope, check_id(session, "session id"))
        self._index, self._scope, self._session = memory.index, memory.scope, session

    def save(self, text: str, key: str | None = None, category: str | None = None) -> Json:
        """Remember a fact. One with the `key` of an earlier fact supersedes it."""
        # Models fill in an optional string with an empty one.
        options: FactOptions = {}
        if key:
            options["key"] = key
        if category:
            options["category"] = category
        return self._edit(text, options, Editor.add)

    def correct(self, id: str, text: str) -> Json:
        """Replace a fact's words. The old ones stay in its history."""
        return self._edit(text, {}, lambda editor, said: editor.update(_shown(editor, id), said))

    def forget(self, id: str) -> Json:
        """Retract a fact. The host can restore it, or erase it for good."""
        return self._edit(None, {}, lambda editor, _: editor.retract(_shown(editor, id)))

    def search(self, query: str, k: int = 5) -> list[Json]:
        """The facts, entities and past turns that best match the words, in any order."""
        return [_for_model(hit) for hit in self.hits(query, k)]

    def hits(self, query: str, k: int = 5) -> Hits:
        """What `search` finds, as hits."""
        k = min(check_count(k, "k", 1), _MOST_HITS)
        asker = finding.Asker(self._session.name if self._session else None, skip_latest=True)
        return finding.find(self._index, self._scope, query, k, _SEARCH, asker)

    def _edit(
        self, text: str | None, options: FactOptions, change: Callable[[Editor, Fields], Version]
    ) -> Json:
        if not self._scope.user:
            raise InvalidInputError("This conversation has no user, so it cannot change memory.")
        with self._index.db.write() as tx:
            editor = Editor(tx, self._scope, "model")
            said = fields.checked(tx, self._scope, text, options)
            # Another framework may store a conversation only once its first turn is over.
            if (key := self._session) and (key.head or key.private or heads.find(tx, key)):
                head = fields.writing_session(tx, key)
                said["source_entry"] = fields.latest_user_entry(tx, head)
            fact = change(editor, said)
        return {"id": fact.id, "version": fact.version, "status": fact.status}

    asave = awaitable(save)
    acorrect = awaitable(correct)
    aforget = awaitable(forget)
    asearch = awaitable(search)
    ahits = awaitable(hits)


def _shown(editor: Editor, id: str) -> str:
    """`id`, if it names a fact that a model can know of."""
    if versions.current(editor.tx, editor.scope, id).status in ("proposed", "rejected"):
        raise versions.not_found(id)
    return id


def _for_model(hit: Hit) -> Json:
    text = hit.text
    if len(text) > HIT_CHARACTERS:
        text = text[:HIT_CHARACTERS] + "…"
    editable = hit.kind == "fact" and not hit.confirmed
    shown = {
        "kind": hit.kind,
        "id": hit.id if hit.kind == "fact" else None,
        "text": text,
        "date": hit.at and hit.at.date().isoformat(),
        "key": hit.key,
        "said_by": hit.name or hit.role,
        "saved_by": hit.kind == "fact" and ("model" if editable else "application"),
        "relevance": round(hit.score, 2),
    }
    return {name: value for name, value in shown.items() if value not in (None, False)}
