"""Transactions on SQLite and PostgreSQL. No other package knows which one it is using."""

import os
import re

from threadkeep.db.base import Database, Query, Row, Tx, marks
from threadkeep.db.migrate import migrate
from threadkeep.db.sqlite import Sqlite
from threadkeep.errors import ConfigError
from threadkeep.extras import needs_extra

__all__ = ["Database", "Query", "Row", "Tx", "marks", "open_database"]

# Each of these would be a valid name for a file, and the data would go there unnoticed.
_MISTYPED = re.compile(
    r"""["'\s]*(
        :memory\b | memory:$ | [a-z][\w+]+:/ | (postgres(ql)?|sqlite3?|file)(\+\w+)?(:|;?//)
        | (host|hostaddr|dbname|user|port|service)\s*= | [^/\\]+:[^/\\]*@ | localhost:\d
        | [\w.-]+:\d{4,5}(/|$) | \$\{?\w+\}?$
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def open_database(url: str | os.PathLike[str], *, create: bool = True) -> Database:
    """Open a SQLite path, `:memory:` or a PostgreSQL URL, and bring its schema up to date."""
    database = _connect(url, create)
    try:
        migrate(database, create)
        if isinstance(database, Sqlite):
            database.resume_scrub()
    except BaseException:
        database.close()
        raise
    return database


def _connect(url: str | os.PathLike[str], create: bool) -> Database:
    target = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(target, str) or not target.strip() or "\0" in target:
        raise ConfigError("Name the database: a file path, ':memory:' or a postgresql:// URL.")
    scheme, separator, rest = target.partition("://")
    if not separator:
        if target != ":memory:" and _MISTYPED.match(target):
            # The text is not repeated, since it may hold a password.
            raise ConfigError(
                "The database's name looks like a mistyped address. Write ':memory:', "
                "sqlite:///path or postgresql://user:password@host:port/database. "
                "If it is a file's name, put ./ in front."
            )
        return Sqlite(target, create)
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest != "/":
        if re.search(r"\?\w+=", rest):
            raise ConfigError(
                "The database's address looks mistyped: a sqlite:// URL takes no options. "
                "If they are part of a file's name, give its path alone."
            )
        return Sqlite(rest[1:], create)
    if scheme.lower().partition("+")[0] in ("postgres", "postgresql"):
        with needs_extra("postgres", "PostgreSQL"):
            from threadkeep.db.postgres import Postgres
        return Postgres(f"postgresql://{rest}")
    raise ConfigError(
        f"Cannot open a {scheme}:// URL like this one. Use a file path, sqlite:///path, "
        "':memory:' or a postgresql:// URL."
    )
