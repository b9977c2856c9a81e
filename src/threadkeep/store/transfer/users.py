"""Lists an app's users. No table holds them: a user exists while they have data."""

from threadkeep.db import Tx
from threadkeep.paging import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, check_id
from threadkeep.store.transfer.catalogue import USER_TABLES


def list_users(tx: Tx, app: str, limit: int | None, after: str | None) -> Page[str]:
    """User ids in the order of their bytes."""
    size = fetch_size(limit)
    start = "" if after is None else check_id(read_cursor(after, str), "cursor")
    found: set[str] = set()
    for table in USER_TABLES:
        # One index probe for each user, however many rows they have.
        following = f"SELECT user_id FROM {table} WHERE app = ? AND user_id > "
        first = "ORDER BY user_id LIMIT 1"
        rows = tx.all(
            f"WITH RECURSIVE users (seen, n) AS (SELECT ({following} ? {first}), 1 UNION ALL "
            f"SELECT ({following} users.seen {first}), n + 1 FROM users "
            "WHERE seen IS NOT NULL AND n < ?) SELECT seen FROM users WHERE seen IS NOT NULL",
            (app, start, app, size),
        )
        found.update(id for (id,) in rows)
    return page_of(sorted(found), limit, str, str)


def has_data(tx: Tx, scope: Scope) -> bool:
    return any(
        tx.one(
            f"SELECT 1 FROM {table} WHERE app = ? AND user_id = ? LIMIT 1", (scope.app, scope.user)
        )
        for table in USER_TABLES
    )
