"""Facts, entities and past turns."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from msgspec.structs import replace
from pydantic import AwareDatetime, Field

from threadkeep.errors import ConflictError
from threadkeep.hits import Hits
from threadkeep.memory import Entity, Fact, Forgotten
from threadkeep.memory.records import Status
from threadkeep.server import shapes
from threadkeep.server.access import Readable, Who, Writable
from threadkeep.server.parameters import PAGE, After, Body, Limit, Words
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.routes.search import Search
from threadkeep.server.shapes import Found, Listing
from threadkeep.store.finding import filtered

router = APIRouter(prefix="/api", tags=["memory"], route_class=RecordRoute)


class _FactFields(Body):
    key: str | None = None
    """What it is about. Only the latest fact with a key holds."""
    category: str | None = None
    importance: Annotated[float, Field(ge=0, le=1)] | None = None
    pinned: bool | None = None
    """Whether it reaches the model on every turn."""
    entities: list[str] | None = None
    metadata: dict[str, Any] | None = None
    expires_at: AwareDatetime | None = None


class NewFact(_FactFields):
    text: str


class FactChange(_FactFields):
    """Only what is given changes, and null clears a field."""

    text: str | None = None
    expected_version: int | None = None


class EntityChange(Body):
    """Only what is given changes."""

    name: str | None = None
    type: str | None = None
    aliases: list[str] | None = None
    description: str | None = None
    attributes: dict[str, Any] | None = None
    """Merged in. A value of null removes its key."""
    expected_version: int | None = None


class MemorySearch(Search):
    kind: list[Literal["turn", "fact", "entity"]] | None = None
    category: str | None = None
    session: str | None = None
    entity: str | None = None
    metadata: dict[str, Any] | None = None
    """A filter, such as {"year": {"$gte": 2024}}."""
    as_of: AwareDatetime | None = None
    proposals: bool | None = None
    corrections: bool | None = None
    """Put before each hit whatever was said later and may replace it."""


@router.post("/memory/search")
def search_memory(owner: Readable, caller: Who, body: MemorySearch) -> Found:
    """The facts, entities and past turns that best match."""
    return body.run(owner.memory.search, caller)


class ProfileChange(Body):
    ref: str
    """That of a statement, a turn or a fact, or a fact's id."""
    action: Literal["pin", "exclude", "unpin"]
    """`exclude` takes it out of the profile, and `unpin` undoes either."""


@router.get("/memory/profile")
def get_profile(owner: Readable, caller: Who) -> Found:
    """What every request of the user carries, in order."""
    hits = owner.memory.profile()
    # As in a search, an agent may be limited to some of what the app shares.
    return shapes.found(Hits(hit for hit in hits if caller.admin or not hit.shared), caller)


@router.get("/memory/profile/excluded")
def get_excluded(owner: Readable, caller: Who) -> Found:
    """What has been taken out of the profile. The action `unpin` puts an item back."""
    return shapes.found(Hits(owner.memory.excluded()), caller)


@router.post("/memory/profile")
def change_profile(owner: Writable, caller: Who, body: ProfileChange) -> Found:
    """Pin an item to the profile, or take it out. Returns the new profile."""
    memory = owner.memory
    {"pin": memory.pin, "exclude": memory.exclude, "unpin": memory.unpin}[body.action](body.ref)
    return get_profile(owner, caller)


@router.get("/memory/facts")
def list_facts(
    owner: Readable,
    status: Literal[Status, "any"] = "active",
    category: str | None = None,
    q: Words = "",
    limit: Limit = PAGE,
    after: After = None,
) -> Listing[Fact]:
    """Facts, newest first. `q` is looked for in their text, key, category and entities."""
    wanted = None if status == "any" else status
    fetch = partial(owner.memory.list, status=wanted, category=category)
    page = filtered(fetch, lambda f: [f.text, f.key, f.category, *f.entities], q, limit, after)
    return shapes.listing(page)


@router.post("/memory/facts")
def add_fact(owner: Writable, body: NewFact) -> Fact:
    """Remember a fact. An exact repeat changes nothing."""
    return owner.memory.add(**body.given())


@router.get("/memory/facts/{fact_id}")
def get_fact(owner: Readable, fact_id: str) -> Fact:
    """A fact's latest version, whatever its status."""
    return existing(owner.memory.get(fact_id), f"fact {fact_id!r}")


@router.patch("/memory/facts/{fact_id}")
def update_fact(owner: Writable, fact_id: str, body: FactChange) -> Fact:
    """Change a fact, as a new version."""
    return owner.memory.update(fact_id, **body.given())


@router.delete("/memory/facts/{fact_id}")
def forget_fact(
    owner: Writable, caller: Who, fact_id: str, expected_version: int | None = None
) -> Forgotten:
    """Erase a fact with all its versions. The result names the transcripts that hold its words."""
    if (fact := owner.memory.get(fact_id)) and expected_version not in (None, fact.version):
        raise ConflictError(
            f"The fact is at version {fact.version}, not {expected_version}. Read it again."
        )
    forgotten = owner.memory.forget(fact_id)
    # A group's fact may be in other users' transcripts too.
    seen = (each for each in forgotten.transcripts if caller.admin or each.user == caller.user)
    return replace(forgotten, transcripts=tuple(seen))


@router.get("/memory/facts/{fact_id}/history")
def get_fact_history(owner: Readable, fact_id: str) -> list[Fact]:
    """Every version of a fact, oldest first."""
    return existing(owner.memory.history(fact_id), f"fact {fact_id!r}")


@router.post("/memory/facts/{fact_id}/{change}")
def review_fact(
    owner: Writable,
    fact_id: str,
    change: Literal["confirm", "retract", "restore", "undo"],
    expected_version: int | None = None,
) -> Fact:
    """Vouch for a fact, take it out of recall, bring it back, or undo a model's change to it."""
    fact: Fact = getattr(owner.memory, change)(fact_id, expected_version=expected_version)
    return fact


@router.get("/memory/entities")
def list_entities(
    owner: Readable, q: Words = "", limit: Limit = PAGE, after: After = None
) -> Listing[Entity]:
    """Entities, by name."""
    fetch = owner.memory.entities.list
    page = filtered(fetch, lambda e: [e.name, e.type, e.description, *e.aliases], q, limit, after)
    return shapes.listing(page)


@router.get("/memory/entity")
def get_entity(owner: Readable, name: str) -> Entity:
    """The entity with this name, alias or id."""
    return existing(owner.memory.entities.get(name), f"entity {name!r}")


@router.patch("/memory/entity")
def update_entity(owner: Writable, name: str, body: EntityChange) -> Entity:
    """Correct an entity, as a new version."""
    given = body.given()
    renamed = given.pop("name", None)
    return owner.memory.entities.add(get_entity(owner, name).name, rename=renamed, **given)


@router.delete("/memory/entity", status_code=204)
def erase_entity(owner: Writable, name: str) -> None:
    """Erase an entity. Its facts stay, without the link."""
    existing(owner.memory.entities.forget(name), f"entity {name!r}")
