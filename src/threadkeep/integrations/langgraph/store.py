"""LangGraph's long-term store, with Threadkeep's search."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
    validate_op_namespace,
)

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError
from threadkeep.filters import check_filter, compile_filter
from threadkeep.framework_state.json_items import Change, Namespace, Shelf
from threadkeep.integrations.langgraph.users import Users
from threadkeep.integrations.owners import view_of
from threadkeep.store.app import Store
from threadkeep.values import Json, check_count, check_seconds, clean_json


class MemoryStore(BaseStore):
    """Each user's items, apart from every other's. It finds its user as the `Checkpointer` does.

    Args:
        shared: The first labels of the namespaces that all users have in common.
        fields: The paths in each value to search. By default, all its strings.
        ttl: LangGraph's `default_ttl` and `refresh_on_read`.
    """

    supports_ttl = True

    @checked
    def __init__(
        self,
        store: Store,
        *,
        user: str | None = None,
        shared: Sequence[str] = (),
        fields: Sequence[str] | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        self._store, self._users = store, Users(store, user)
        self._shared = {shared} if isinstance(shared, str) else set(shared)
        self._fields = [fields] if isinstance(fields, str) else fields
        self.ttl_config = ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads come first and see none of the puts."""
        config = var_child_runnable_config.get()
        in_graph = config is not None and "__pregel_runtime" in config.get("configurable", {})
        caller = self._users.of(config)
        results: list[Result] = []
        changes: dict[str | None, list[Change]] = {}
        for op in ops:
            validate_op_namespace(op)
            user = caller
            if user is not None:
                self._claim_strays(op, user)
            elif not in_graph:
                user = self._user_named_by(op)
            if isinstance(op, PutOp):
                changes.setdefault(self._owner(op.namespace, user), []).append(self._change(op))
                results.append(None)
            elif isinstance(op, GetOp):
                results.append(self._get(op, user))
            elif isinstance(op, SearchOp):
                results.append(self._search(op, user))
            else:
                results.append(self._namespaces(op, user))
        for owner, owned in changes.items():
            self._shelf(owner).change(owned, by_guest=in_graph and caller is None)
        return results

    abatch = awaitable(batch)  # type: ignore[arg-type]

    def _claim_strays(self, op: Op, user: str) -> None:
        """Items that were put with no user would be invisible to `op`. Take them over, or raise.

        By LangGraph's convention, an item whose namespace or key has a user's id is that user's.
        """
        prefix, key = _place(op)
        if self._owner(prefix, user) is None:
            return
        nobody = self._shelf(None)
        strays = nobody.strays(prefix, key, self._shared)
        if own := [stray for stray in strays if user in (*stray.namespace, stray.key)]:
            nobody.hand_over(own, self._shelf(user))
        if not isinstance(op, PutOp) and len(own) < len(strays):
            namespace = next(stray.namespace for stray in strays if stray not in own)
            raise InvalidInputError(
                f"Items under {namespace[:1]} were put with no user, so {user!r} cannot see them. "
                f"If they are for everyone, use MemoryStore(store, shared=[{namespace[0]!r}]). "
                "Otherwise delete them, and put them with MemoryStore(store, user=...)."
            )

    def _user_named_by(self, op: Op) -> str | None:
        """Outside a graph: the user who has items there, and whose id is a label or the key."""
        prefix, key = _place(op)
        if prefix and prefix[0] in self._shared:
            return None
        nobody = self._shelf(None)
        if not nobody.holders(prefix) or (key is not None and nobody.get(prefix, key)):
            return None
        named = nobody.holders(prefix, among=[*prefix, *filter(None, [key])])
        if len(named) != 1:
            raise InvalidInputError(
                f"Users have items of their own under {prefix}, and no graph is running to say "
                "whose you mean. Use MemoryStore(store, user=...)."
            )
        return named[0]

    def _owner(self, namespace: Namespace, user: str | None) -> str | None:
        return None if namespace and namespace[0] in self._shared else user

    def _shelf(self, owner: str | None) -> Shelf:
        return Shelf(self._store._resources.index, view_of(self._store, owner).scope)

    def _change(self, op: PutOp) -> Change:
        if op.value is None:
            return Change(op.namespace, op.key, None)
        value = clean_json(dict(op.value), "The value")
        paths = self._fields if op.index is None else op.index or ()
        lifetime = None if op.ttl is None else round(check_seconds(op.ttl * 60, "ttl") * 1e6)
        text, shared = searchable_text(value, paths), op.namespace[0] in self._shared
        return Change(op.namespace, op.key, value, text, lifetime, shared)

    def _get(self, op: GetOp, user: str | None) -> Item | None:
        shelf = self._shelf(self._owner(op.namespace, user))
        if (found := shelf.get(op.namespace, op.key)) is None:
            return None
        if op.refresh_ttl:
            shelf.renew([found])
        times = {"created_at": found.created_at, "updated_at": found.updated_at}
        return Item(value=found.value, key=found.key, namespace=found.namespace, **times)

    def _search(self, op: SearchOp, user: str | None) -> list[SearchItem]:
        count = check_count(op.offset, "offset") + check_count(op.limit, "limit")
        wanted = compile_filter(check_filter(op.filter)) if op.filter else None
        owner = self._owner(op.namespace_prefix, user)
        places = [(owner, op.namespace_prefix)]
        if owner is not None and not op.namespace_prefix:
            places += [(None, (label,)) for label in self._shared]
        found = [
            (owner, document)
            for owner, prefix in places
            for document in self._shelf(owner).search(prefix, op.query, wanted, count)
        ]
        found.sort(key=lambda pair: (pair[1].score or 0, pair[1].updated_at), reverse=True)
        page = found[op.offset : count]
        for owner in {owner for owner, _ in page} if op.refresh_ttl else ():
            self._shelf(owner).renew([document for its, document in page if its == owner])
        return [
            SearchItem(d.namespace, d.key, d.value, d.created_at, d.updated_at, d.score)
            for _, d in page
        ]

    def _namespaces(self, op: ListNamespacesOp, user: str | None) -> list[Namespace]:
        found = {
            namespace[: op.max_depth]
            for owner in ({user, None} if self._shared else {user})
            for namespace in self._shelf(owner).namespaces()
            if self._owner(namespace, user) == owner
            and all(_fits(namespace, condition) for condition in op.match_conditions or ())
        }
        return sorted(found)[op.offset : op.offset + op.limit]


def searchable_text(value: dict[str, Json], paths: Sequence[str] | None) -> str:
    """The texts at these paths of an item's value, or all its strings."""
    if paths is None:
        return "\n".join(_strings(value))
    return "\n".join(text for path in paths for text in get_text_at_path(value, path))


def _place(op: Op) -> tuple[Namespace, str | None]:
    """The namespace within which an operation stays, and its key if it has one."""
    if isinstance(op, GetOp | PutOp):
        return op.namespace, op.key
    if isinstance(op, SearchOp):
        return op.namespace_prefix, None
    paths = (each.path for each in op.match_conditions or () if each.match_type == "prefix")
    return tuple(takewhile(lambda label: label != "*", next(paths, ()))), None


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _fits(namespace: Namespace, condition: MatchCondition) -> bool:
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(a in ("*", b) for a, b in pairs)
