"""Whose items a scope may read: its own, its groups' and the app's.

Membership is never cached, so that its end takes effect at once in every process.
"""

from collections.abc import Iterable, Sequence

from threadkeep.db import Query, Row, Tx, marks
from threadkeep.scope import Scope, check_id

_OF_GROUP = "app = ? AND user_id = ?"
_JOINED = "SELECT user_id FROM tk_members WHERE app = ? AND member = ?"


def _has_groups(scope: Scope) -> bool:
    return bool(scope.user) and scope.group is None


def groups_queries(scope: Scope) -> list[Query]:
    """What `groups_of` asks."""
    return [(_JOINED, (scope.app, scope.user))] if _has_groups(scope) else []


def groups_of(tx: Tx, scope: Scope) -> list[Scope]:
    """A user's groups, stored and carried, by id."""
    if not _has_groups(scope):
        return []
    groups = {Scope(scope.app, owner) for (owner,) in tx.all(_JOINED, (scope.app, scope.user))}
    groups.update(map(scope.of_group, scope.carried))
    return sorted(groups, key=lambda group: group.user)


def readable(
    tx: Tx, scope: Scope, *, groups: bool | Iterable[str] = True, shared: bool = True
) -> list[Scope]:
    """The scope itself, then its groups, then the app."""
    joined = [] if groups is False else groups_of(tx, scope)
    return among(scope, joined, groups=groups, shared=shared)


def among(
    scope: Scope, joined: list[Scope], *, groups: bool | Iterable[str] = True, shared: bool = True
) -> list[Scope]:
    """`readable`, given the scope's groups. `groups` keeps all, none or those that it names."""
    if groups is not True and _has_groups(scope):
        names = () if groups is False else [groups] if isinstance(groups, str) else groups
        named = {scope.of_group(check_id(name, "group id")) for name in names}
        joined = [group for group in joined if group in named]
    return [scope, *joined, *([scope.shared] if shared and scope.user else [])]


def of_readable(scope: Scope, select: str, params: Sequence[object]) -> Query:
    """A query for every owner that the scope may read. `select` ends in the owner's column.

    The rows of a group that is both stored and carried come twice.
    """
    carried = scope.carried if _has_groups(scope) else ()
    named = [scope.user, "", *(scope.of_group(id).user for id in carried)]
    sql, values = f"{select} IN ({marks(named)})", (*params, *named)
    if not _has_groups(scope):
        return sql, values
    return f"{sql} UNION ALL {select} IN ({_JOINED})", (*values, *params, scope.app, scope.user)


def add_member(tx: Tx, group: Scope, user: str, may_write: bool) -> Row:
    """Add a member or set their right, and return them as `members` does."""
    return tx.all(
        "INSERT INTO tk_members (app, user_id, member, may_write, added_at) "
        "VALUES (?, ?, ?, ?, ?) ON CONFLICT (app, user_id, member) "
        "DO UPDATE SET may_write = excluded.may_write RETURNING member, may_write, added_at",
        (group.app, group.user, user, int(may_write), tx.now),
    )[0]


def remove_member(tx: Tx, group: Scope, user: str) -> bool:
    sql = f"DELETE FROM tk_members WHERE {_OF_GROUP} AND member = ? RETURNING member"
    return bool(tx.all(sql, (group.app, group.user, user)))


def members(tx: Tx, group: Scope, after: str, count: int) -> list[Row]:
    """Each member's id, whether they may write, and when they were added, in the order of ids."""
    return tx.all(
        f"SELECT member, may_write, added_at FROM tk_members WHERE {_OF_GROUP} "
        "AND member > ? ORDER BY member LIMIT ?",
        (group.app, group.user, after, count),
    )


def may_write(tx: Tx, group: Scope, user: str) -> bool:
    """Whether a user is a member of a group who may write to it."""
    sql = f"SELECT may_write FROM tk_members WHERE {_OF_GROUP} AND member = ?"
    return bool(tx.value(sql, (group.app, group.user, user)))


def erase_memberships(tx: Tx, scope: Scope) -> None:
    """End all the memberships of a user, or all those in a group."""
    column = "member" if scope.group is None else "user_id"
    tx.run(f"DELETE FROM tk_members WHERE app = ? AND {column} = ?", (scope.app, scope.user))
