"""Memory as a program sees it, and the part of it that a model may use."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Unpack, cast, get_args

from msgspec.structs import replace

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.db import Tx
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.hits import Hit, Hits
from threadkeep.memory import entities, extraction, facts, profile, search, turn_index, versions
from threadkeep.memory.corrections import with_corrections
from threadkeep.memory.facts import Editor, FactOptions, Fields
from threadkeep.memory.forgetting import erase, journal, preview, similar, traces
from threadkeep.memory.records import (
    Author,
    Entity,
    Extraction,
    Fact,
    ForgetPreview,
    Forgetting,
    Forgotten,
    Status,
)
from threadkeep.memory.search import SearchOptions
from threadkeep.memory.sight import Asker
from threadkeep.memory.versions import Version
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.search import Index
from threadkeep.sessions import forks, heads
from threadkeep.values import Json, check_count, clean_text, to_micros

_Entities = list[Entity]


@checked
class Entities:
    """People, projects and systems. Names match whatever their case, accents and punctuation."""

    def __init__(self, index: Index, scope: Scope) -> None:
        self._index, self._scope, self._db = index, scope, index.db

    def add(
        self,
        name: str,
        *,
        type: str | None = None,
        aliases: str | Iterable[str] | None = None,
        description: str | None = None,
        attributes: dict[str, Json] | None = None,
        expected_version: int | None = None,
        rename: str | None = None,
    ) -> Entity:
        """Make an entity, or change what is given of the one with this name or alias.

        `aliases` replaces the earlier ones. `attributes` is merged in, and None removes a key.
        `rename` gives it another name, under which it keeps its facts.
        """
        with self._db.write() as tx:
            given = (type, aliases, description, attributes, expected_version, rename)
            return entities.declare(tx, self._scope, entities.save(tx, self._scope, name, *given))

    def get(self, name: str) -> Entity | None:
        """The entity with this name, alias or id."""
        with self._db.read() as tx:
            return entities.find(tx, self._scope, name)

    def list(
        self, *, type: str | None = None, limit: int | None = None, after: str | None = None
    ) -> Page[Entity]:
        """Entities, by name."""
        where, params = "name > ?", ["" if after is None else read_cursor(after, str)]
        if type is not None:
            where += " AND type = ?"
            params.append(check_id(type, "entity's type"))
        with self._db.read() as tx:
            where += " ORDER BY name LIMIT ?"
            found = entities.select(tx, self._scope, where, [*params, fetch_size(limit)])
        return page_of(found, limit, lambda entity: entity, lambda entity: entity.name)

    def search(self, query: str, k: int = 10, *, type: str | None = None) -> _Entities:
        """The entities that best match by name, description or attributes."""
        options: search.SearchOptions = {"kind": "entity", "category": type, "shared": False}
        options["groups"] = False
        hits = search.find(self._index, self._scope, query, k, options, Asker())
        with self._db.read() as tx:
            return [e for h in hits for e in entities.select(tx, self._scope, "id = ?", (h.id,))]

    def forget(self, name: str) -> bool:
        """Erase an entity, and say whether it existed. Its facts stay, without the link."""
        with self._db.write() as tx:
            versions.lock(tx, self._scope)
            if entity := entities.find(tx, self._scope, name):
                tx.owe_scrub()
                entities.erase(tx, self._scope, entity.id)
        erase.remove_copies(self._db)
        return entity is not None

    aadd = awaitable(add)
    aget = awaitable(get)
    alist = awaitable(list)
    asearch = awaitable(search)
    aforget = awaitable(forget)


_Facts = list[Fact]
_Hits = list[Hit]


@checked
class Memory:
    """A user's facts, entities and past turns, or the facts and entities that an app shares."""

    def __init__(self, index: Index, scope: Scope, copies: erase.Copies) -> None:
        self.index, self.scope, self._db, self._copies = index, scope, index.db, copies

    def __repr__(self) -> str:
        if self.scope.group is not None:
            return f"Memory(app={self.scope.app!r}, group={self.scope.group!r})"
        return f"Memory(app={self.scope.app!r}, user={self.scope.user or None!r})"

    @property
    def entities(self) -> Entities:
        """The people, places and things that facts are about."""
        return Entities(self.index, self.scope)

    def add(self, text: str, **options: Unpack[FactOptions]) -> Fact:
        """Remember a fact. An exact repeat changes nothing.

        The options are `key`, `category`, `importance`, `metadata`, `expires_at`, `pinned`,
        `entities`, `source` and `at`. A fact with the `key` of an earlier one supersedes it, and
        keeps its id and, unless they are given, its category, importance, pin and entities.
        """
        return self.add_many([text], **options)[0]

    def add_many(self, texts: Iterable[str], **options: Unpack[FactOptions]) -> _Facts:
        """Remember several facts with the same options, all of them or none."""
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise InvalidInputError("add_many() takes a list of texts. For one, use add().")
        checked = [clean_text(text, "A fact") for text in texts]
        given = cast(FactOptions, {name: v for name, v in options.items() if v is not None})
        with self._db.write() as tx:
            editor = Editor(tx, self.scope)
            shared = facts.checked(tx, self.scope, None, given)
            added = [editor.add(shared | facts.checked(tx, self.scope, t, {})) for t in checked]
            return versions.describe(tx, self.scope, added)

    def search(
        self,
        query: str,
        k: int = 10,
        *,
        corrections: bool = False,
        **options: Unpack[SearchOptions],
    ) -> Hits:
        """The best `k` facts, entities and past turns. It sees everything committed before it.

        The filters are `kind`, `category`, `metadata`, `session`, `entity`, `since`, `until`,
        `as_of`, `shared`, `groups` and `proposals`. The bounds are `min_relevance`,
        `max_characters`, `max_candidates` and `wait`. See `SearchOptions` for the rest.

        With `corrections`, each hit comes after whatever was said later and may replace it. Those
        come on top of `k`, whatever the filters.
        """
        hits = search.find(self.index, self.scope, query, k, options, Asker())
        if corrections:
            return with_corrections(self.index, self.scope, hits, Asker(), options.get("wait"))
        return hits

    def profile(self, room: int = profile.ROOM) -> _Hits:
        """What every request of this user carries, in order: pinned facts, facts and statements.

        `room` is in characters, as in `Recall(profile=...)`.
        """
        return profile.hits(self.index, self.scope, check_count(room, "room"))

    def pin(self, item: Hit | str) -> None:
        """Keep a statement or a fact in the profile. Give its hit, its `ref` or a fact's id."""
        profile.mark(self.index, self.scope, item, "pin")

    def exclude(self, item: Hit | str) -> None:
        """Take a statement or a fact out of the profile. It is still recalled when it matters."""
        profile.mark(self.index, self.scope, item, "exclude")

    def excluded(self) -> _Hits:
        """The statements and facts that `exclude` has taken out of the profile."""
        return profile.excluded(self.index, self.scope)

    def unpin(self, item: Hit | str) -> None:
        """Undo `pin` or `exclude`, so that the item's own worth decides again."""
        profile.mark(self.index, self.scope, item, "unpin")

    def get(
        self, id: str | None = None, *, key: str | None = None, as_of: datetime | None = None
    ) -> Fact | None:
        """The fact with this id, whatever its status, or the one that holds under this key."""
        if (id is None) == (key is None):
            raise InvalidInputError("Give either a fact's id or key=.")
        with self._db.read() as tx:
            where, params = _holding(as_of, None if key is None else "active", tx.now)
            column, what = ("id", "fact id") if key is None else ("key", "fact's key")
            params.append(check_id(cast(str, id if key is None else key), what))
            found = versions.select(tx, self.scope, f"{where} AND {column} = ?", params)
            return next(iter(versions.describe(tx, self.scope, found)), None)

    def list(
        self,
        *,
        status: Status | None = "active",
        category: str | None = None,
        author: Author | None = None,
        changed_by: Author | None = None,
        entity: str | Entity | None = None,
        pinned: bool | None = None,
        as_of: datetime | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Page[Fact]:
        """Facts, the newest first. `status=None` lists those of every status."""
        for name in (author, changed_by):
            if name is not None and name not in get_args(Author):
                raise InvalidInputError(f"{name!r} is not 'host', 'model' or 'extraction'.")
        equal = {
            "category": category if category is None else check_id(category, "category"),
            "author": author,
            "changed_by": changed_by,
            "pinned": pinned if pinned is None else int(bool(pinned)),
        }
        with self._db.read() as tx:
            where, params = _holding(as_of, status, tx.now)
            for column, value in equal.items():
                if value is not None:
                    where += f" AND {column} = ?"
                    params.append(value)
            if entity is not None:
                where += (
                    " AND (id, version) IN (SELECT fact, version FROM tk_fact_entities "
                    f"WHERE {versions.OWNER} AND entity = ?)"
                )
                linked = entities.find(tx, self.scope, entity)
                params += [self.scope.app, self.scope.user, linked.id if linked else ""]
            if after is not None:
                where += " AND (created_at, id, version) < (?, ?, ?)"
                params += read_cursor(after, tuple[int, str, int])
            where += " ORDER BY created_at DESC, id DESC, version DESC LIMIT ?"
            found = versions.select(tx, self.scope, where, [*params, fetch_size(limit)])
            page = page_of(found, limit, lambda v: v, lambda v: (v.created_at, v.id, v.version))
            return Page(versions.describe(tx, self.scope, page), page.next)

    def history(self, id: str) -> _Facts:
        """Every version of a fact, the oldest first."""
        with self._db.read() as tx:
            return versions.describe(tx, self.scope, versions.history(tx, self.scope, id))

    def update(
        self,
        id: str,
        text: str | None = None,
        *,
        expected_version: int | None = None,
        **options: Unpack[FactOptions],
    ) -> Fact:
        """Change what is given, as a new version. None clears an option.

        With `expected_version`, raise `ConflictError` if someone else has changed it since.
        """
        return self._edit(
            lambda editor: editor.update(
                id, facts.checked(editor.tx, self.scope, text, options), expected_version
            )
        )

    def confirm(self, id: str, *, expected_version: int | None = None) -> Fact:
        """Vouch for a proposal or for a model's fact. No model can change it afterwards.

        A proposal whose key is taken supersedes that fact, and takes its id.
        """
        return self._edit(lambda editor: editor.confirm(id, expected_version))

    def retract(self, id: str, *, expected_version: int | None = None) -> Fact:
        """Take a fact out of recall, or reject a proposal. `restore` brings either back."""
        return self._edit(lambda editor: editor.retract(id, expected_version))

    def restore(self, id: str, *, expected_version: int | None = None) -> Fact:
        """Bring back a retracted fact, with what was forgotten with it, or a rejected proposal."""
        return self._edit(
            lambda e: journal.undo_for(e.tx, e.scope, e.restore(id, expected_version))
        )

    def undo(self, id: str, *, expected_version: int | None = None) -> Fact:
        """Take back a model's latest change to a fact. Call it again for the one before."""
        return self._edit(lambda e: journal.undo_for(e.tx, e.scope, e.undo(id, expected_version)))

    def forget(self, id: str | Hit) -> Forgotten:
        """Erase a fact with all its versions, or forget a statement or a turn, given its hit.

        The messages that said it and the answers that repeated it leave recall, and Threadkeep's
        own copies are erased. Transcripts stay: the result names those that still hold the words,
        and what is `similar` in meaning.
        """
        return erase.forget(self.index, self.scope, _id_of(id), self._copies)

    def preview_forget(self, id: str | Hit) -> ForgetPreview:
        """Say what `forget` would erase and take out of recall. Nothing changes."""
        return preview.preview(self._db, self.scope, check_id(_id_of(id), "fact id"))

    def forget_turn(self, session_id: str, position: int) -> None:
        """Take one message out of recall for good. It stays in its transcript."""
        key = SessionKey(self.scope, check_id(session_id, "session id"))
        with self._db.write() as tx:
            forks.lock_family(tx, self.scope)
            head = facts.existing_session(tx, key)
            turn_index.forget(tx, self.scope, [facts.entry_at(tx, head, position)])

    def forgettings(
        self, *, limit: int | None = None, after: str | None = None
    ) -> Page[Forgetting]:
        """What users, models and `forget` have taken out of recall, the latest first."""
        with self._db.read() as tx:
            lags = turn_index.behind(tx, self.scope) if self.scope.user else []
        turn_index.catch_up(self._db, self.scope, lags)  # That is when a user's request is heard.
        with self._db.read() as tx:
            return journal.listing(tx, self.scope, limit, after)

    def unforget(self, id: str) -> None:
        """Bring back the messages and facts of one of `forgettings()`."""
        with self._db.write() as tx:
            if not journal.undo(tx, self.scope, id):
                raise NotFoundError(f"There is no forgetting {id!r}. List them to find its id.")

    def extractions(
        self, *, limit: int | None = None, after: str | None = None
    ) -> Page[Extraction]:
        """The receipts of extraction, by session and then by run, the latest first."""
        with self._db.read() as tx:
            return extraction.of_scope(tx, self.scope, limit, after)

    def catch_up(self, *, progress: Callable[[int, int], object] | None = None) -> None:
        """Index and embed now what the next search would have to, as after an import."""
        with self._db.read() as tx:
            lags = turn_index.behind(tx, self.scope) if self.scope.user else []
        turn_index.catch_up(self._db, self.scope, lags)
        self.index.fill(turn_index.collection_of(self.scope), progress=progress)
        self.index.fill(turn_index.statements_of(self.scope), mirror=False)

    def _edit(self, change: Callable[[Editor], Version]) -> Fact:
        with self._db.write() as tx:
            return versions.describe(tx, self.scope, [change(Editor(tx, self.scope))])[0]

    aadd = awaitable(add)
    aprofile = awaitable(profile)
    apin = awaitable(pin)
    aexclude = awaitable(exclude)
    aexcluded = awaitable(excluded)
    aunpin = awaitable(unpin)
    aadd_many = awaitable(add_many)
    asearch = awaitable(search)
    aget = awaitable(get)
    alist = awaitable(list)
    ahistory = awaitable(history)
    aupdate = awaitable(update)
    aconfirm = awaitable(confirm)
    aretract = awaitable(retract)
    arestore = awaitable(restore)
    aundo = awaitable(undo)
    aforget = awaitable(forget)
    apreview_forget = awaitable(preview_forget)
    aforgettings = awaitable(forgettings)
    aunforget = awaitable(unforget)
    aforget_turn = awaitable(forget_turn)
    aextractions = awaitable(extractions)
    acatch_up = awaitable(catch_up)


def _id_of(item: str | Hit) -> str:
    if isinstance(item, str):
        return item
    return (item.ref if item.kind == "turn" else item.id) or ""


def _holding(as_of: datetime | None, status: Status | None, now: int) -> tuple[str, list[Any]]:
    """The condition for the versions that had this status at a time, or have it now."""
    if status is not None and status not in get_args(Status):
        known = ", ".join(get_args(Status))
        raise InvalidInputError(f"Unknown status {status!r}. Use None or one of: {known}.")
    moment = now if as_of is None else to_micros(as_of)
    if status == "superseded":
        return "status = 'active' AND valid_to <= ?", [moment]
    where, params = "valid_to IS NULL", list[Any]()
    if as_of is not None:
        where, params = "valid_from <= ? AND (valid_to IS NULL OR valid_to > ?)", [moment] * 2
    if status in ("active", "expired"):
        expiry = (
            "(expires_at IS NULL OR expires_at > ?)" if status == "active" else "expires_at <= ?"
        )
        return f"{where} AND status = 'active' AND {expiry}", [*params, moment]
    return (where, params) if status is None else (f"{where} AND status = ?", [*params, status])


_MOST_HITS = 20
HIT_CHARACTERS = 1_500
# A model that asks can judge a near miss, so the bar is lower than that of a turn's recall.
_SEARCH: search.SearchOptions = {"wait": 10, "min_relevance": 0.35}
_NARROWING = {"kind", "category", "metadata", "session", "entity", "since", "until", "as_of"}


@checked
class ModelMemory:
    """One user's memory, for a model. It destroys nothing, and changes nothing that is confirmed.

    Results are JSON, and errors are worded for the model. `session` is the id of the
    conversation: facts name its latest message as their source, and a private one writes none.
    `within` narrows its searches, with options of `Memory.search`.
    """

    def __init__(
        self,
        memory: Memory,
        session: str | SessionKey | None = None,
        *,
        within: search.SearchOptions | None = None,
    ) -> None:
        if isinstance(session, str):
            session = SessionKey(memory.scope, check_id(session, "session id"))
        self._index, self._scope, self._session = memory.index, memory.scope, session
        self._options: search.SearchOptions = {**_SEARCH, **(within or {})}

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

    def forget(self, id: str = "", text: str = "") -> Json:
        """Take out of recall the fact or statement with this `id`, or whatever says `text`.

        The messages that said or repeated it go too. The host can undo that, or erase it for good.
        """
        db, scope, retracted = self._index.db, self._scope, list[Version]()
        if not id and not text.strip():
            raise InvalidInputError("forget needs the fact's `id`, or the user's words as `text`.")
        with db.write() as tx:
            editor, request = Editor(tx, scope, "model"), self._latest_message(tx)
            if erase.is_ref(id):
                target = erase.statement(tx, scope, id)
            elif id.startswith("fact_") or not text.strip():
                retracted = [editor.retract(_shown(editor, id))]
                target = erase.about(retracted)
            else:
                target = traces.Target(texts=(clean_text(text),), loose=True)
        result = _status(retracted[0]) if retracted else {"status": "forgotten"}
        if scope.group is not None:
            return result
        if request:  # It is likely to name the thing, as is its answer. Its other statements stay.
            target = replace(target, request=request, sources={request: [(0, 0)]} | target.sources)
        found = traces.find(db, scope, target)
        if not (retracted or found.facts or found.stated):
            if near := self._similar(target.texts):
                return {"status": "nothing forgotten", **near}
            raise NotFoundError("Nothing in memory says that. Search, and give the user's words.")
        with db.write() as tx:
            kept = journal.record(tx, scope, "model", found, request, retracted)
        if kept:
            note = "The application keeps a fact that says this. Tell the user so."
            result |= {"status": "partly forgotten", "note": note}
        return result | self._similar(target.texts)

    def search(self, query: str, k: int = 5) -> list[Json]:
        """The facts, entities and past turns that best match the words, in any order.

        Each comes after whatever was said later and may replace it.
        """
        hits = self.hits(query, k)
        numbers = {hit.ref: number for number, hit in enumerate(hits, 1)}
        return [_for_model(hit, [numbers[ref] for ref in hit.later_than]) for hit in hits]

    def profile(self) -> list[Json]:
        """What matters most about the user, in order."""
        shared, groups = self._options.get("shared", True), self._options.get("groups", True)
        return [
            _for_model(hit)
            for hit in profile.hits(self._index, self._scope, profile.ROOM)
            if (shared or not hit.shared)
            and (hit.group is None or groups is True or hit.group in (groups or ()))
        ]

    def hits(self, query: str, k: int = 5) -> Hits:
        """What `search` finds, as hits."""
        k = min(check_count(k, "k", 1), _MOST_HITS)
        asker, options = self._asker(), self._options
        hits = search.find(self._index, self._scope, query, k, options, asker)
        if not _NARROWING.isdisjoint(options):  # A correction might lie outside that.
            return hits
        return with_corrections(self._index, self._scope, hits, asker, options.get("wait"))

    def _asker(self) -> Asker:
        return Asker(self._session.name if self._session else None, skip_latest=True)

    def _similar(self, texts: tuple[str, ...]) -> dict[str, Json]:
        hits = similar.find(self._index, self._scope, texts, self._asker())
        near = [_for_model(hit) for hit in hits if hit.kind != "fact" or not hit.confirmed]
        advice = "Forget each of these that gives the same thing away, and leave the others."
        return {"still_remembered": near, "next": advice} if near else {}

    def _edit(
        self, text: str | None, options: FactOptions, change: Callable[[Editor, Fields], Version]
    ) -> Json:
        with self._index.db.write() as tx:
            editor, source = Editor(tx, self._scope, "model"), self._latest_message(tx)
            said = facts.checked(tx, self._scope, text, options)
            return _status(change(editor, said | ({"source_entry": source} if source else {})))

    def _latest_message(self, tx: Tx) -> int | None:
        """The user's latest entry in the conversation. It raises if that may not change memory."""
        if not self._scope.user:
            raise InvalidInputError("This conversation has no user, so it cannot change memory.")
        # Another framework may store a conversation only once its first turn is over.
        if (key := self._session) and (key.head or key.private or heads.find(tx, key)):
            return facts.latest_user_entry(tx, facts.writing_session(tx, key))
        return None

    asave = awaitable(save)
    acorrect = awaitable(correct)
    aforget = awaitable(forget)
    asearch = awaitable(search)
    ahits = awaitable(hits)


def _status(fact: Version) -> dict[str, Json]:
    return {"id": fact.id, "version": fact.version, "status": fact.status}


def _shown(editor: Editor, id: str) -> str:
    """`id`, if it names a fact that a model can know of."""
    if versions.current(editor.tx, editor.scope, id).status in ("proposed", "rejected"):
        raise versions.not_found(id)
    return id


def _for_model(hit: Hit, later_than: list[int] | None = None) -> Json:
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
        "belongs_to": hit.belongs_to,
        "said_by": hit.name or hit.role,
        "saved_by": hit.kind == "fact" and ("model" if editable else "application"),
        "later_than_results": later_than or None,
        "relevance": round(hit.score, 2),
    }
    return {name: value for name, value in shown.items() if value not in (None, False)}
