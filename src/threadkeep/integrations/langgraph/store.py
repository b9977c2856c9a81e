"""LangGraph's long-term store, with Threadkeep's search."""

from collections.abc import Iterable, Iterator, Sequence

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
from threadkeep.filters import check_filter, compile_filter
from threadkeep.framework_state.json_items import Change, Namespace, Shelf
from threadkeep.integrations.langgraph.users import user_of
from threadkeep.integrations.owners import view_of
from threadkeep.store.app import Store
from threadkeep.values import Json, check_count, check_seconds, clean_json


class MemoryStore(BaseStore):
    """The items of `user`, or of the running graph's `configurable.user_id`, or of no user.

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
        self._store, self._user = view_of(store, user).store, user
        self._shared = {shared} if isinstance(shared, str) else set(shared)
        self._fields = [fields] if isinstance(fields, str) else fields
        self.ttl_config = ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads come first and see none of the puts."""
        user = user_of(var_child_runnable_config.get(), self._user)
        results: list[Result] = []
        changes: dict[str | None, list[Change]] = {}
        for op in ops:
            validate_op_namespace(op)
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
            self._shelf(owner).change(owned)
        return results

    abatch = awaitable(batch)  # type: ignore[arg-type]

    def _owner(self, namespace: Namespace, user: str | None) -> str | None:
        return None if namespace and namespace[0] in self._shared else user

    def _shelf(self, owner: str | None) -> Shelf:
        return Shelf(self._store._resources.index, view_of(self._store, owner).scope)

    def _change(self, op: PutOp) -> Change:
        if op.value is None:
            return Change(op.namespace, op.key, None)
        value = clean_json(dict(op.value), "The value")
        paths = self._fields if op.index is None else op.index or ()
        if paths is None:
            texts = list(_strings(value))
        else:
            texts = [text for path in paths for text in get_text_at_path(value, path)]
        lifetime = None if op.ttl is None else round(check_seconds(op.ttl * 60, "ttl") * 1e6)
        return Change(op.namespace, op.key, value, "\n".join(texts), lifetime)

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
