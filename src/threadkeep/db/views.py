"""What other packages may read of the sessions' tables, in queries that must join to them.

Only `sessions` names those tables. Both databases plan these subqueries as the tables themselves,
with their indexes, but nothing can be written through them. Give each an alias.
"""

SESSIONS = (
    "(SELECT id, app, user_id, name, private, parent, base, floor, revision, unindexed, updated_at "
    "FROM tk_sessions)"
)
ENTRIES = "(SELECT id, back_to, message FROM tk_entries)"
