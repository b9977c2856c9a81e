"""Whose items a scope may read: its own, its groups' and the app's.

Membership is never cached, so that its end takes effect at once in every process.
"""

from collections.abc import Iterable

from threadkeep.db import Tx
from threadkeep.scope import Scope, check_id


def groups_of(tx: Tx, scope: Scope, only: bool | Iterable[str] = True) -> list[Scope]:
    """A user's groups, stored and carried, by id. `only` keeps all, none or those that it names."""
    if only is False or not scope.user or scope.group is not None:
        return []
    sql = "SELECT user_id FROM tk_members WHERE app = ? AND member = ?"
    groups = {Scope(scope.app, owner) for (owner,) in tx.all(sql, (scope.app, scope.user))}
    groups.update(map(scope.of_group, scope.carried))
    if only is not True:
        names = [only] if isinstance(only, str) else only
        groups &= {scope.of_group(check_id(name, "group id")) for name in names}
    return sorted(groups, key=lambda group: group.user)


def readable(
    tx: Tx, scope: Scope, *, groups: bool | Iterable[str] = True, shared: bool = True
) -> list[Scope]:
    """The scope itself, then its groups, then the app."""
    app = [scope.shared] if shared and scope.user else []
    return [scope, *groups_of(tx, scope, groups), *app]
